//! The host trees that the user asked for: the current directory and the job's shares.

use std::path::{Component, Path, PathBuf};

use orka_runtime::Printable;
use orka_runtime::host_path::{self, Resolved, is_within};

use crate::{Caller, Error, Job, Share};

#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub(super) host: Resolved,
    pub(super) dest: PathBuf,
    pub(super) writable: bool,
}

pub(super) fn resolve(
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
    let current = &caller.current_directory;
    if trees.iter().any(|tree| tree.dest == *current) {
        return Ok(trees);
    }
    match reason_not_to_mount(caller) {
        None => {
            let host = Resolved { real: current.clone(), links: Vec::new() };
            trees.push(Tree { host, dest: current.clone(), writable: true });
        }
        Some(_) if trees.iter().any(|tree| is_within(current, &tree.host.real)) => {}
        Some(reason) => notices.push(format!(
            "the current directory {} is not mounted, because it {reason}; to mount it, add --ro . or --rw .",
            Printable(current)
        )),
    }
    Ok(trees)
}

fn resolve_share(share: &Share, caller: &Caller) -> Result<Tree, Error> {
    let host = host_path::resolve(&caller.current_directory.join(&share.host));
    let mut host = host.map_err(|source| Error::Share {
        path: share.host.clone(),
        source,
    })?;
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
    })
}

fn reason_not_to_mount(caller: &Caller) -> Option<&'static str> {
    let current = &caller.current_directory;
    // The account's home counts too: a program that changes HOME does not move the secrets.
    let holds =
        |home: &Path| host_path::resolve(home).is_ok_and(|home| is_within(&home.real, current));
    let other_home = caller
        .account_home
        .as_deref()
        .filter(|&home| home != caller.home);
    if current.parent().is_none() || holds(&caller.home) || other_home.is_some_and(holds) {
        Some("holds your whole home directory")
    } else if ["/proc", "/sys", "/dev"]
        .iter()
        .any(|kernel| is_within(current, Path::new(kernel)))
        && !is_within(current, Path::new("/dev/shm"))
    {
        Some("belongs to the kernel")
    } else {
        None
    }
}
