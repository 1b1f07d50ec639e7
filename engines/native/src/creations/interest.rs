//! Which of the names that the command creates matter: those at a watched path, and those that a shadow
//! pattern matches.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use orka_host::descriptor::{are_same_file, path_of};
use orka_host::host_path::{below, join};
use orka_policy::View;
use orka_policy::shadow::{PATTERN_FILE, PathMatcher};
use rustix::fs::{self, Mode, OFlags, ResolveFlags};

use super::caller::{CallerPath, CallingThread};

/// Past this many names of directories, the files in further ones are not known to be the command's.
const MOST_DIRECTORY_NAMES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub(super) struct Interest {
    /// Real host paths.
    pub(super) watched: Vec<PathBuf>,
    patterns: PathMatcher,
    /// Where each tree shows, innermost first, with its host path if writes reach that.
    trees: Vec<(PathBuf, Option<PathBuf>)>,
    /// The names of the matching directories that the command has made. All that is in one matches too.
    directory_names: BTreeSet<OsString>,
}

/// The directory that a name is to be created in.
pub(super) struct Parent {
    pub(super) handle: OwnedFd,

    /// Whether the name would be shadowed, or is that of a pattern file.
    pub(super) is_match: bool,
}

/// Opens `path` below `directory` as it is, unless a mount or a link is in the way.
pub(super) fn open_below(
    directory: &OwnedFd,
    path: impl AsRef<Path>,
) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(directory, path.as_ref(), flags, Mode::empty(), resolve)
}

impl Interest {
    pub(super) fn add_patterns(&mut self, view: &View) {
        self.patterns = view.shadows.search().matcher();
        let trees = view.trees.iter();
        self.trees = trees
            .map(|tree| {
                (
                    tree.dest.clone(),
                    tree.writable.then(|| tree.host.real.clone()),
                )
            })
            .collect();
        self.trees
            .sort_by_key(|(dest, _)| std::cmp::Reverse(dest.as_os_str().len()));
    }

    pub(super) fn note_directory(&mut self, name: &OsStr) {
        if self.directory_names.len() < MOST_DIRECTORY_NAMES {
            self.directory_names.insert(name.to_owned());
        }
    }

    /// The test that nearly every call ends at, before any lookup.
    pub(super) fn may_matter(&self, name: &[u8]) -> bool {
        !self.watched.is_empty() || !self.directory_names.is_empty() || self.may_match(name)
    }

    fn may_match(&self, name: &[u8]) -> bool {
        !self.trees.is_empty() && (name == PATTERN_FILE.as_bytes() || self.patterns.may_hide(name))
    }

    /// `None` if `path` does not matter.
    pub(super) fn parent_of(
        &self,
        caller: CallingThread,
        path: &CallerPath,
        is_directory: bool,
    ) -> Option<Parent> {
        let (directory, name) = (path.absolute.parent()?, path.absolute.file_name()?);
        let watched = self.watched_parent(caller, path);
        let may_match = self.may_match(name.as_encoded_bytes())
            || directory
                .iter()
                .any(|name| self.directory_names.contains(name));
        let is_watched = watched.is_some();
        let handle = watched.or_else(|| may_match.then(|| caller.open(path, directory))?)?;
        let is_match = may_match && self.matches(&handle, name, is_directory);
        (is_watched || is_match).then_some(Parent { handle, is_match })
    }

    /// Whether `name` in `directory`, which was opened through the sandbox's mounts, is a match.
    pub(super) fn matches(&self, directory: &OwnedFd, name: &OsStr, is_directory: bool) -> bool {
        let on_host = || {
            let inside = std::fs::read_link(path_of(directory)).ok()?;
            let (rest, host) = self
                .trees
                .iter()
                .find_map(|(dest, host)| Some((below(&inside, dest)?, host)))?;
            Some(join(host.as_ref()?, rest).join(name))
        };
        on_host().is_some_and(|path| {
            name == PATTERN_FILE || self.patterns.reason_for(&path, is_directory).is_some()
        })
    }

    /// The directory that `path` is in, if it is at or below a watched path. Only a path with the
    /// last name of one costs a lookup. Comparing inodes then finds it through any mount.
    fn watched_parent(&self, caller: CallingThread, path: &CallerPath) -> Option<OwnedFd> {
        let open_if_same = |ancestor: &Path, watched: &PathBuf| {
            let (above, on_host) = (ancestor.parent()?, watched.parent()?);
            let directory = caller.open(path, above)?;
            let rest = path.absolute.parent()?.strip_prefix(above).ok()?;
            are_same_file(fs::fstat(&directory), fs::stat(on_host))
                .then(|| open_below(&directory, Path::new(".").join(rest)).ok())?
        };
        path.absolute.ancestors().find_map(|ancestor| {
            let name = ancestor.file_name();
            (self.watched.iter())
                .filter(|watched| watched.file_name() == name)
                .find_map(|watched| open_if_same(ancestor, watched))
        })
    }
}
