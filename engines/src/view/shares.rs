//! The host trees that the user asked for: the current directory and the job's shares.

use std::path::{Component, Path, PathBuf};

use orka_runtime::Printable;
use orka_runtime::host_path::{self, Resolved, is_within};

use crate::{Caller, Error, Job, Project, Share};

#[derive(Clone, Debug)]
pub(crate) struct Tree {
    pub(crate) host: Resolved,
    pub(crate) dest: PathBuf,
    /// Whether writes reach the host.
    pub(crate) writable: bool,
    /// Whether it takes writes all the same, into an overlay.
    pub(crate) discards_writes: bool,
}

/// The real paths of the trees whose writes reach the host.
pub(crate) fn writable(trees: &[Tree]) -> Vec<&Path> {
    trees
        .iter()
        .filter(|tree| tree.writable)
        .map(|tree| tree.host.real.as_path())
        .collect()
}

pub(crate) fn resolve(
    job: &Job,
    caller: &Caller,
    notices: &mut Vec<String>,
) -> Result<Vec<Tree>, Error> {
    let mut trees: Vec<Tree> = Vec::new();
    for share in &job.shares {
        let tree = resolve_share(share, caller)?;
        trees.retain(|earlier| earlier.dest != tree.dest);
        trees.push(tree);
    }
    let current = project_of(job, caller)?;
    match reason_not_to_mount(current, caller)? {
        _ if job.project == Project::Absent || trees.iter().any(|tree| tree.dest == current) => {}
        None => {
            let host = Resolved { real: current.to_owned(), ..Resolved::default() };
            trees.push(Tree { host, dest: current.to_owned(), writable: job.project == Project::Writable, discards_writes: false });
        }
        Some(_) if trees.iter().any(|tree| is_within(current, &tree.host.real)) => {}
        Some(reason) => notices.push(format!(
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
pub(crate) fn project_of<'a>(job: &Job, caller: &'a Caller) -> Result<&'a Path, Error> {
    let current = caller.current_directory.as_path();
    if !job.whole_repository || job.project == Project::Absent {
        return Ok(current);
    }
    for directory in current.ancestors() {
        if host_path::status(&directory.join(".git"))?.is_some() {
            return match reason_not_to_mount(directory, caller)? {
                None => Ok(directory),
                Some(reason) => Err(Error::Refused(format!(
                    "--repo: the repository at {} {reason}; leave that option out",
                    Printable(directory)
                ))),
            };
        }
    }
    Err(Error::Refused(format!(
        "--repo: {} is in no git repository; leave that option out",
        Printable(current)
    )))
}

/// Finds a path that the user named. A link that a sandbox may have planted could lead anywhere,
/// so it is followed only within its own directory.
pub(crate) fn find(path: &Path, caller: &Caller) -> Result<Resolved, Error> {
    let found = host_path::resolve(&caller.current_directory.join(path));
    let found = found.map_err(|source| Error::Share {
        path: path.to_owned(),
        source,
    })?;
    refuse_planted(path, found, caller)
}

pub(crate) fn refuse_planted(
    path: &Path,
    found: Resolved,
    caller: &Caller,
) -> Result<Resolved, Error> {
    let records = caller.records();
    let leads_away = |link: &Path| {
        !link
            .parent()
            .is_some_and(|directory| is_within(&found.real, directory))
    };
    match found
        .links
        .iter()
        .find(|link| leads_away(&link.path) && records.suspects(&link.path))
    {
        Some(link) => Err(Error::PlantedLink {
            path: path.to_owned(),
            link: link.path.clone(),
            target: found.real,
        }),
        None => Ok(found),
    }
}

fn resolve_share(share: &Share, caller: &Caller) -> Result<Tree, Error> {
    let mut host = find(&share.host, caller)?;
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
    Ok(Tree {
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
