//! From the paths that patterns picked to every name that their content goes by.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Stat};
use rustix::io::Errno;

use super::search::{self, DEEPEST, Directory, Finding, Selector};
use super::walk::{self, Entry};
use super::{Cover, Error, Hidden, Reason, os_name};
use crate::host_path::{self, is_within};
use crate::sandbox::ReplicaEntry;

/// A path in the trees that a hidden link leads through or to, whether or not anything is there.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lead {
    pub(crate) path: PathBuf,
    /// It is a further link, without which the next run would not find the target.
    pub(crate) is_link: bool,
    pub(crate) from: PathBuf,
    pub(crate) even_a_directory: bool,
}

/// Gathers what to hide in `trees`.
pub(super) struct Gatherer<'a> {
    trees: &'a [&'a Path],
    /// By the bytes of the path, which compare faster than its components.
    hidden: HashMap<OsString, Hidden>,
    /// Hidden files with several names, by inode number.
    linked: HashMap<u64, Vec<Linked>>,
    leads: Vec<Lead>,
    /// The directories that hidden links lead into and out of again.
    pub(super) left: Vec<PathBuf>,
}

struct Linked {
    device: rustix::fs::Dev,
    first_name: PathBuf,
    names_unseen: usize,
}

impl<'a> Gatherer<'a> {
    pub(super) fn new(trees: &'a [&'a Path]) -> Self {
        Self {
            trees,
            hidden: HashMap::new(),
            linked: HashMap::new(),
            leads: Vec::new(),
            left: Vec::new(),
        }
    }

    /// Hides `path`, and what it points at if it is a symbolic link.
    pub(super) fn hide(&mut self, path: PathBuf, reason: Reason) -> Result<(), Error> {
        let mut pending = vec![(path, reason)];
        while let Some((path, reason)) = pending.pop() {
            if !self.is_hidden(&path) {
                self.hide_one(path, reason, &mut pending)?;
            }
        }
        Ok(())
    }

    /// Hides what the link behind `lead` points at by now.
    pub(super) fn follow(&mut self, lead: &Lead) -> Result<(), Error> {
        self.target_of(&lead.from, lead.even_a_directory)?
            .map_or(Ok(()), |(target, reason)| self.hide(target, reason))
    }

    fn is_hidden(&self, path: &Path) -> bool {
        !self.hidden.is_empty()
            && path
                .ancestors()
                .any(|ancestor| self.hidden.contains_key(ancestor.as_os_str()))
    }

    fn hide_one(
        &mut self,
        path: PathBuf,
        reason: Reason,
        pending: &mut Vec<(PathBuf, Reason)>,
    ) -> Result<(), Error> {
        let status = match (rustix::fs::lstat(&path), path.parent()) {
            (Err(Errno::NOENT | Errno::NOTDIR), _) => return Ok(()),
            // The parent can be listed but not searched, so nothing can be mounted in it.
            (Err(Errno::ACCESS), Some(parent)) => {
                pending.push((parent.to_owned(), Reason::Unlistable));
                return Ok(());
            }
            (other, _) => other.map_err(|errno| Error::search(&path, errno))?,
        };
        let cover = match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => {
                let mut entries = Vec::new();
                if !matches!(reason, Reason::TooDeep) {
                    self.replicate(
                        walk::open_directory(CWD, &path),
                        &path,
                        0,
                        &mut entries,
                        pending,
                    )?;
                }
                Cover::Directory(entries)
            }
            FileType::Symlink => {
                pending.extend(self.target_of(&path, true)?);
                Cover::File
            }
            _ => {
                self.note_names(&status, || path.clone());
                Cover::File
            }
        };
        self.hidden.insert(path.into(), Hidden { cover, reason });
        Ok(())
    }

    /// What `link` points at, if the sandbox shows it by the user's wish. System files are no secret.
    fn target_of(
        &mut self,
        link: &Path,
        even_a_directory: bool,
    ) -> Result<Option<(PathBuf, Reason)>, Error> {
        let (way, exists) = match host_path::if_present(link, host_path::resolve(link)) {
            Ok(Some(way)) => (way, true),
            Ok(None) => (host_path::resolve_as_far_as_it_exists(link)?, false),
            Err(error) if error.source.raw_os_error() == Some(libc::ENAMETOOLONG) => {
                return Ok(None);
            }
            // A command could open the closed directory on the way, so that is hidden in its place.
            Err(error) if error.is_refusal() => {
                (host_path::resolve_as_far_as_it_exists(link)?, true)
            }
            Err(error) => return Err(error.into()),
        };
        let target = way.real;
        if is_within(link, &target) || (!even_a_directory && target.is_dir()) {
            return Ok(None);
        }
        let detours = way
            .left
            .into_iter()
            .filter(|directory| exists && !is_within(link, directory));
        self.left.extend(detours);
        let links = way.links.into_iter().map(|further| (further.path, true));
        for (path, is_link) in links.chain([(target.clone(), false)]) {
            if path != link && self.trees.iter().any(|tree| is_within(&path, tree)) {
                self.leads.push(Lead {
                    path,
                    is_link,
                    from: link.to_owned(),
                    even_a_directory,
                });
            }
        }
        let overlaps = |tree: &&Path| is_within(&target, tree) || is_within(tree, &target);
        let wanted = exists && self.trees.iter().any(overlaps);
        Ok(wanted.then(|| (target, Reason::Alias(link.to_owned()))))
    }

    fn note_names(&mut self, status: &Stat, path: impl FnOnce() -> PathBuf) {
        if status.st_nlink > 1 {
            let files = self.linked.entry(status.st_ino).or_default();
            match files.iter_mut().find(|file| file.device == status.st_dev) {
                Some(file) => file.names_unseen = file.names_unseen.saturating_sub(1),
                None => files.push(Linked {
                    device: status.st_dev,
                    first_name: path(),
                    names_unseen: status.st_nlink as usize - 1,
                }),
            }
        }
    }

    /// Lists the names below a hidden directory. Any part that cannot be listed is left empty.
    fn replicate(
        &mut self,
        opened: rustix::io::Result<OwnedFd>,
        path: &Path,
        depth: usize,
        entries: &mut Vec<ReplicaEntry>,
        pending: &mut Vec<(PathBuf, Reason)>,
    ) -> Result<(), Error> {
        let directory = match opened {
            Err(Errno::ACCESS | Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            other => other.map_err(|errno| Error::search(path, errno))?,
        };
        let mut subdirectories = Vec::new();
        let listed = walk::list(&directory, |entry| {
            let name = os_name(entry.name.to_bytes());
            if entry.kind == FileType::Directory {
                subdirectories.push(name.to_owned());
                return Ok(());
            }
            entries.push(ReplicaEntry {
                depth,
                name: name.to_owned(),
                is_directory: false,
            });
            if entry.kind == FileType::Symlink {
                // Not a directory: a hidden node_modules links to the project's own packages.
                pending.extend(self.target_of(&path.join(name), false)?);
                return Ok(());
            }
            match rustix::fs::statat(&directory, entry.name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(status) => self.note_names(&status, || path.join(name)),
                Err(Errno::NOENT | Errno::ACCESS) => {}
                Err(errno) => return Err(Error::search(path.join(name), errno)),
            }
            Ok(())
        });
        listed.map_err(|errno| Error::search(path, errno))??;
        for name in subdirectories {
            entries.push(ReplicaEntry {
                depth,
                name: name.clone(),
                is_directory: true,
            });
            if depth < DEEPEST {
                self.replicate(
                    walk::open_directory(&directory, &name),
                    &path.join(&name),
                    depth + 1,
                    entries,
                    pending,
                )?;
            }
        }
        Ok(())
    }

    /// Adds the other hard links to hidden files, and returns the outermost of all hidden paths,
    /// with the leads that lie inside none of them.
    pub(super) fn finish(mut self) -> Result<(BTreeMap<PathBuf, Hidden>, Vec<Lead>), Error> {
        if self
            .linked
            .values()
            .flatten()
            .any(|file| file.names_unseen > 0)
        {
            for &tree in self.trees {
                for finding in self.other_names_in(tree)? {
                    if let Finding::Hide(path, reason) = finding {
                        self.hide(path, reason)?;
                    }
                }
            }
        }
        let mut leads = std::mem::take(&mut self.leads);
        leads.retain(|lead| {
            lead.path
                .parent()
                .is_none_or(|parent| !self.is_hidden(parent))
        });
        // A directory sorts directly before what is in it.
        let mut outer: Option<PathBuf> = None;
        let mut hidden: BTreeMap<PathBuf, Hidden> = self
            .hidden
            .into_iter()
            .map(|(path, hidden)| (path.into(), hidden))
            .collect();
        hidden.retain(|path, _| {
            let is_inside = outer.as_ref().is_some_and(|outer| is_within(path, outer));
            if !is_inside {
                outer = Some(path.clone());
            }
            !is_inside
        });
        Ok((hidden, leads))
    }

    fn other_names_in(&self, tree: &Path) -> Result<Vec<Finding>, Error> {
        let status = rustix::fs::lstat(tree).map_err(|errno| Error::search(tree, errno))?;
        if FileType::from_raw_mode(status.st_mode) == FileType::Directory {
            return search::search(self, tree, ());
        }
        Ok(self
            .alias(&status)
            .map(|reason| Finding::Hide(tree.to_owned(), reason))
            .into_iter()
            .collect())
    }

    fn alias(&self, status: &Stat) -> Option<Reason> {
        let file = self
            .linked
            .get(&status.st_ino)?
            .iter()
            .find(|file| file.device == status.st_dev)?;
        Some(Reason::Alias(file.first_name.clone()))
    }
}

impl Selector for Gatherer<'_> {
    type Place = ();

    fn select(
        &self,
        (): &(),
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Reason>, Error> {
        if entry.kind == FileType::Directory || !self.linked.contains_key(&entry.inode) {
            return Ok(None);
        }
        Ok(
            match rustix::fs::statat(directory.handle, entry.name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(status) => self.alias(&status),
                Err(Errno::NOENT) => None,
                Err(_) => Some(Reason::Unlistable),
            },
        )
    }

    fn enter(&self, (): &(), directory: &Directory<'_>, name: &[u8]) -> Option<()> {
        (!self
            .hidden
            .contains_key(directory.path.join(os_name(name)).as_os_str()))
        .then_some(())
    }
}
