//! The host trees that the user asked for: the current directory and the job's shares.

use std::path::{Component, Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{self, Resolved, is_within};

use crate::{Caller, Error, Job, Project, Share};

/// A host file or directory that the sandbox shows because the user asked for it.
#[derive(Clone, Debug)]
pub struct MountedTree {
    pub host: Resolved,
    pub dest: PathBuf,
    /// Whether writes reach the host.
    pub writable: bool,
    /// Whether it takes writes all the same, into an overlay.
    pub discards_writes: bool,
}

/// The real paths of the trees whose writes reach the host.
pub fn writable(trees: &[MountedTree]) -> Vec<&Path> {
    trees
        .iter()
        .filter(|tree| tree.writable)
        .map(|tree| tree.host.real.as_path())
        .collect()
}

/// Where the host's real `path` shows, given each tree's real path and destination. If it shows at
/// its own place, that is the one.
pub fn place_of<'a>(
    path: &Path,
    trees: impl Iterator<Item = (&'a Path, &'a Path)>,
) -> Option<PathBuf> {
    trees
        .filter_map(|(host, dest)| Some(host_path::join(dest, host_path::below(path, host)?)))
        .min_by_key(|place| place != path)
}

/// The job's shares and its project. `notify` hears if the current directory is left out.
pub fn resolve(job: &Job, caller: &Caller, notify: fn(&str)) -> Result<Vec<MountedTree>, Error> {
    let mut trees: Vec<MountedTree> = Vec::new();
    for share in &job.shares {
        let tree = resolve_share(share, caller)?;
        trees.retain(|earlier| earlier.dest != tree.dest);
        trees.push(tree);
    }
    let current = project_of(job, caller)?;
    match reason_not_to_mount(current, caller)? {
        _ if job.project == Project::Absent || trees.iter().any(|tree| tree.dest == current) => {}
        None => {
            let host = Resolved {
                real: current.to_owned(),
                ..Resolved::default()
            };
            trees.push(MountedTree {
                host,
                dest: current.to_owned(),
                writable: job.project == Project::Writable,
                discards_writes: false,
            });
        }
        Some(_) if trees.iter().any(|tree| is_within(current, &tree.host.real)) => {}
        Some(reason) => notify(&format!(
            "the current directory {} is not mounted, because it {reason}; to mount it, add --ro . or --rw .",
            Printable(current)
        )),
    }
    for project in trees
        .iter_mut()
        .filter(|tree| job.discard_writes && tree.host.real == current)
    {
        (project.writable, project.discards_writes) = (false, true);
    }
    Ok(trees)
}

/// The current directory, or with `--repo` the root of the work tree that it is in.
pub fn project_of<'a>(job: &Job, caller: &'a Caller) -> Result<&'a Path, Error> {
    let current = caller.current_directory.as_path();
    if !job.whole_repository || job.project == Project::Absent {
        return Ok(current);
    }
    for directory in current.ancestors() {
        if host_path::status(&directory.join(".git"))?.is_some() {
            return match reason_not_to_mount(directory, caller)? {
                None => Ok(directory),
                Some(reason) => Err(Error::RepositoryTooWide {
                    path: directory.to_owned(),
                    reason,
                }),
            };
        }
    }
    Err(Error::NoRepository(current.to_owned()))
}

fn resolve_share(share: &Share, caller: &Caller) -> Result<MountedTree, Error> {
    let mut host = caller.find(&share.host)?;
    let dest = match &share.dest {
        None => host.real.clone(),
        Some(dest)
            if dest.is_absolute()
                && !dest.components().any(|part| part == Component::ParentDir) =>
        {
            host.links.clear();
            dest.components().collect()
        }
        Some(dest) => return Err(Error::Destination(dest.clone())),
    };
    Ok(MountedTree {
        host,
        dest,
        writable: share.writable,
        discards_writes: false,
    })
}

fn reason_not_to_mount(current: &Path, caller: &Caller) -> Result<Option<&'static str>, Error> {
    // The account's home counts too: a program that changes HOME does not move the secrets.
    let holds = |home: &Path| {
        let found = match host_path::if_present(home, host_path::resolve(home)) {
            // A command could open the closed directory on the way.
            Err(error) if error.is_refusal() => Some(host_path::resolve_as_far_as_it_exists(home)?),
            found => found?,
        };
        Ok::<_, Error>(found.is_some_and(|home| is_within(&home.real, current)))
    };
    let other_home = caller
        .account_home
        .as_deref()
        .filter(|&home| home != caller.home);
    let reason = if current.parent().is_none()
        || holds(&caller.home)?
        || other_home.map_or(Ok(false), holds)?
    {
        Some("holds your whole home directory")
    } else if ["/proc", "/sys", "/dev"]
        .iter()
        .any(|kernel| is_within(current, Path::new(kernel)))
        && !is_within(current, Path::new("/dev/shm"))
    {
        Some("belongs to the kernel")
    } else {
        None
    };
    Ok(reason)
}
