//! Files that have appeared during a run at a path that could not get a private copy, because
//! nothing was there to mount on.
//!
//! A file that the command is certain to have made becomes a held change, and is removed from the
//! host. Any other may be the user's, so it is only reported.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::files::{self, Item};
use crate::git::format::id::Id;
use crate::store::{self, Change, Changes, StoreLock};

/// More files below one path are not looked at, and the path itself is named.
const MOST_FILES: usize = 1000;

#[derive(Default)]
pub(crate) struct Appeared {
    /// The records of the changes that are held now.
    pub(crate) held: Vec<PathBuf>,
    /// The files that stay on the host.
    pub(crate) doubtful: Vec<PathBuf>,
}

/// Holds or lists each file at or below the real `path` that is not `is_harmless`. The stores are
/// in `root`.
pub(crate) fn hold_or_list(
    path: &Path,
    root: &Path,
    is_harmless: &dyn Fn(&Path) -> bool,
    is_commands: &dyn Fn(&Path) -> bool,
) -> io::Result<Appeared> {
    let (mut appeared, mut budget) = (Appeared::default(), 0..MOST_FILES);
    let mut pending = Vec::from_iter(files::kind(path)?.map(|kind| (path.to_owned(), kind)));
    while let Some((file, kind)) = pending.pop() {
        if budget.next().is_none() {
            appeared.doubtful.push(path.to_owned());
            break;
        } else if kind == FileType::Directory {
            // Skip a work tree that an agent has added: its files are not settings.
            if file == path || !files::exists(&file.join(".git"))? {
                pending.extend(files::list(&file)?);
            }
        } else if !is_harmless(&file) {
            match is_commands(&file) {
                true => appeared.held.push(hold(&file, path, root)?),
                false => appeared.doubtful.push(file),
            }
        }
    }
    Ok(appeared)
}

/// Moves `file` to the store that `directory` gets in later runs, so that those runs see it.
fn hold(file: &Path, directory: &Path, root: &Path) -> io::Result<PathBuf> {
    let store = root.join(store::name_for_directory(directory)?);
    let (lock, changes) = (StoreLock::take(&store)?, Changes::of(&store));
    let change = Change::of_item(file, Item::at(file)?, Id::default());
    lock.record_host_path(directory)?;
    changes.hold(&change)?;
    files::remove(file).map(|()| changes.record_of(&change))
}
