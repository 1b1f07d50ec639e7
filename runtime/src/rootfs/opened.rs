//! Learning which of the empty files and trees that cover host paths were opened.
//!
//! The launcher makes an inotify instance, set-up adds the watches, and the launcher reads the events
//! when the sandbox has ended. An event goes to the directory that a file is really in, whichever mount
//! it was opened through. So each watched empty file is a file of its own in one directory of the
//! staging tmpfs, named after the index of its operation:
//!
//! ```text
//! watch 1      41, 42           the files that operations 41 and 42 mount
//! watch 2, 3   a tree and its subdirectory, for the first operation that mounts a watched tree
//! ```
//!
//! The kernel numbers watches in order, which is how the launcher knows the trees'. Set-up therefore
//! makes all of them in advance, and stops at the first that fails. No failure here stops a launch.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use orka_host::descriptor::path_of;
use orka_host::tree::TreeEntry;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::mount;
use super::resolve::{Node, open_path};
use super::staging::Staging;
use crate::sandbox::{Action, Operation};

/// How many directories of one tree are watched, its top included.
const MOST_DIRECTORIES: usize = 8;
const WATCH_OF_FILES: i32 = 1;

/// `None` if nothing is to be watched, or the user has no instance left.
pub(crate) fn new_instance(operations: &[Operation]) -> Option<OwnedFd> {
    let is_wanted = operations.iter().any(|operation| operation.reports_opening);
    is_wanted.then(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())?
}

fn watched_trees(operations: &[Operation]) -> impl Iterator<Item = (usize, &[TreeEntry])> {
    (operations.iter().enumerate()).filter_map(|(index, operation)| match &operation.action {
        Action::EmptyTree(entries) if operation.reports_opening => Some((index, &entries[..])),
        _ => None,
    })
}

/// The paths of a tree's watched directories, relative to it.
fn watched_directories(entries: &[TreeEntry]) -> impl Iterator<Item = std::path::PathBuf> {
    let mut parents = Vec::new();
    let directories = entries.iter().filter(|entry| entry.is_directory);
    let below = directories.map(move |entry| {
        parents.truncate(entry.depth);
        parents.push(&entry.name);
        parents.iter().collect()
    });
    std::iter::once(".".into())
        .chain(below)
        .take(MOST_DIRECTORIES)
}

/// The covers that set-up has made and watches.
#[derive(Default)]
pub(super) struct WatchedCovers {
    files: Option<OwnedFd>,
    /// Each with the index of its operation.
    trees: Vec<(usize, OwnedFd)>,
}

impl WatchedCovers {
    pub(super) fn new(
        events: BorrowedFd<'_>,
        staging: &mut Staging,
        operations: &[Operation],
    ) -> Self {
        let mut covers = Self::default();
        let watch = |directory: &OwnedFd, flags| {
            inotify::add_watch(events, path_of(directory), WatchFlags::OPEN | flags)
        };
        let mut add_all = || -> rustix::io::Result<()> {
            let files = staging.new_directory(0o700)?;
            watch(&files, WatchFlags::empty())?;
            covers.files = Some(files);
            for (index, entries) in watched_trees(operations) {
                let tree = staging.new_empty_tree(entries)?;
                for directory in watched_directories(entries) {
                    watch(&open_path(&tree, directory)?, WatchFlags::ONESHOT)?;
                }
                covers.trees.push((index, tree));
            }
            Ok(())
        };
        let _ = add_all();
        covers
    }

    /// A detached mount of the watched cover for the operation with this index, if it has one.
    pub(super) fn mount_for(&self, index: usize, operation: &Operation) -> Option<OwnedFd> {
        match operation.action {
            _ if !operation.reports_opening => None,
            // Hard links would do, but tar and cp would then link their copies of these files too.
            Action::EmptyFile => {
                let (files, name) = (self.files.as_ref()?, index.to_string());
                let _ = Node::file(0o444).create(files, name.as_ref());
                mount::clone_tree(files, name).ok()
            }
            _ => {
                let (_, tree) = self.trees.iter().find(|(own, _)| *own == index)?;
                mount::clone_tree(tree, "").ok()
            }
        }
    }
}

/// The indices of the operations whose covers have been opened. The kernel bounds the queue.
pub(crate) fn read(events: &OwnedFd, operations: &[Operation]) -> Vec<usize> {
    let tree_of = |watch: i32| {
        watched_trees(operations)
            .flat_map(|(index, entries)| watched_directories(entries).map(move |_| index))
            .nth(usize::try_from(watch - WATCH_OF_FILES - 1).ok()?)
    };
    let (mut opened, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 1024]);
    let mut reader = inotify::Reader::new(events, &mut buffer);
    while let Ok(event) = reader.next() {
        let index = match event.wd() {
            _ if !event.events().contains(inotify::ReadFlags::OPEN) => None,
            WATCH_OF_FILES => (event.file_name()).and_then(|name| name.to_str().ok()?.parse().ok()),
            watch => tree_of(watch),
        };
        opened.extend(index.filter(|index| !opened.contains(index)));
    }
    opened
}
