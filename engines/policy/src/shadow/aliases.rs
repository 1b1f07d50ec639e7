//! From the paths that patterns match to every name that their content goes by: the targets of
//! symbolic links, and the other hard links to a file.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use orka_host::host_path::is_within;
use orka_host::tree::TreeEntry;
use rustix::fs::{AtFlags, CWD, FileType, Stat};
use rustix::io::Errno;

use super::inodes::SecretInodes;
use super::links::{self, BeforeReading, Chain, Links, Reach, Role};
use super::select::{self, DEEPEST, Directory, Finding, Selector};
use super::walk::{self, Entry};
use super::{Cover, Error, Guard, Hidden, Reason, backups, os_name};
use crate::files;

/// Collects what to hide in `trees`.
pub(super) struct AliasResolver<'a> {
    trees: &'a [PathBuf],
    /// By the bytes of the path, which compare faster than its components.
    hidden: HashMap<OsString, Hidden>,
    /// Hidden files with several names, by inode number.
    linked: HashMap<u64, Vec<HardLinkedFile>>,
    before_reading: BeforeReading<'a>,
    /// The hidden links that have been followed.
    links: Links,
    /// What must stay as it is for those links to lead to the same targets.
    guarded: BTreeMap<PathBuf, Guard>,
    /// Gets every hidden file, if a watcher wants them.
    inodes: Option<&'a mut SecretInodes>,
}

struct HardLinkedFile {
    device: rustix::fs::Dev,
    first_name: PathBuf,
    names_unseen: usize,
}

impl<'a> AliasResolver<'a> {
    pub(super) fn new(
        trees: &'a [PathBuf],
        before_reading: BeforeReading<'a>,
        inodes: Option<&'a mut SecretInodes>,
    ) -> Self {
        Self {
            inodes,
            trees,
            hidden: HashMap::new(),
            linked: HashMap::new(),
            before_reading,
            links: Links::default(),
            guarded: BTreeMap::new(),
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

    /// Hides what the hidden `link` points at by now.
    pub(super) fn hide_target(&mut self, link: &Path, role: Role) -> Result<(), Error> {
        self.target_of(link, role)?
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
                    self.list_hidden_directory(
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
                pending.extend(self.target_of(&path, Role::Hidden)?);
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
    fn target_of(&mut self, link: &Path, role: Role) -> Result<Option<(PathBuf, Reason)>, Error> {
        let matters = |chain: &Chain| {
            let target = &chain.resolved.real;
            chain.reach != Reach::TooLong
                && !is_within(link, target)
                && (role == Role::Hidden || !target.is_dir())
        };
        let Some(Chain {
            mut resolved,
            reach,
        }) = self
            .links
            .follow(link, role, self.trees, self.before_reading, matters)?
        else {
            return Ok(None);
        };
        // Behind a closed directory, that directory is hidden in the target's place.
        let exists = reach != Reach::Missing;
        let is_shown = |path: &Path| self.trees.iter().any(|tree| is_within(path, tree));
        resolved
            .links
            .retain(|further| further.path != link && is_shown(&further.path));
        resolved
            .left
            .retain(|directory| exists && !is_within(link, directory));
        links::protect(&resolved, &mut self.guarded);
        let target = resolved.real;
        let overlaps = is_shown(&target) || self.trees.iter().any(|tree| is_within(tree, &target));
        Ok((exists && overlaps).then(|| (target, Reason::Alias(link.to_owned()))))
    }

    fn note_names(&mut self, status: &Stat, path: impl Fn() -> PathBuf) {
        if let Some(inodes) = &mut self.inodes {
            inodes.0.insert(status.st_ino, path());
        }
        if status.st_nlink > 1 {
            let files = self.linked.entry(status.st_ino).or_default();
            match files.iter_mut().find(|file| file.device == status.st_dev) {
                Some(file) => file.names_unseen = file.names_unseen.saturating_sub(1),
                None => files.push(HardLinkedFile {
                    device: status.st_dev,
                    first_name: path(),
                    names_unseen: status.st_nlink as usize - 1,
                }),
            }
        }
    }

    /// Lists the names below a hidden directory. Any part that cannot be listed is left empty.
    fn list_hidden_directory(
        &mut self,
        opened: rustix::io::Result<OwnedFd>,
        path: &Path,
        depth: usize,
        entries: &mut Vec<TreeEntry>,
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
            entries.push(TreeEntry {
                depth,
                name: name.to_owned(),
                is_directory: false,
            });
            if entry.kind == FileType::Symlink {
                pending.extend(self.target_of(&path.join(name), Role::InHiddenDirectory)?);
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
            entries.push(TreeEntry {
                depth,
                name: name.clone(),
                is_directory: true,
            });
            if depth < DEEPEST {
                self.list_hidden_directory(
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

    /// Adds the other hard links to hidden files, and returns the outermost of all hidden paths.
    /// What the hidden links depend on is added to `links` and `guarded`, unless it is hidden itself.
    pub(super) fn finish(
        mut self,
        links: &mut Links,
        guarded: &mut BTreeMap<PathBuf, Guard>,
    ) -> Result<BTreeMap<PathBuf, Hidden>, Error> {
        if self
            .linked
            .values()
            .flatten()
            .any(|file| file.names_unseen > 0)
        {
            for tree in self.trees {
                for finding in self.other_names_in(tree)? {
                    if let Finding::Hide(path, reason) = finding {
                        self.hide(path, reason)?;
                    }
                }
            }
        }
        self.hide_copies_of_aliases()?;
        links.absorb(std::mem::take(&mut self.links), |hop| {
            hop.parent().is_none_or(|parent| !self.is_hidden(parent))
        });
        for (path, guard) in std::mem::take(&mut self.guarded) {
            if guard == Guard::Pinned {
                guarded.entry(path).or_insert(guard);
            } else if !self.is_hidden(&path) {
                guarded.insert(path, guard);
            }
        }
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
        Ok(hidden)
    }

    /// An editor puts its copies beside a link's target, where no pattern matches them.
    fn hide_copies_of_aliases(&mut self) -> Result<(), Error> {
        let aliases = self
            .hidden
            .iter()
            .filter(|(_, hidden)| matches!(hidden.reason, Reason::Alias(_)));
        let directories = BTreeSet::from_iter(
            aliases.filter_map(|(path, _)| Some(Path::new(path).parent()?.to_owned())),
        );
        for directory in directories {
            for (path, _) in files::list_if_usable(&directory)
                .map_err(|error| Error::search(&directory, error))?
            {
                let original = backups::find_original(files::name_of(&path), &mut |original| {
                    let hidden = self
                        .hidden
                        .get(directory.join(os_name(original)).as_os_str())?;
                    matches!(hidden.reason, Reason::Alias(_))
                        .then(|| directory.join(os_name(original)))
                });
                original.map_or(Ok(()), |original| self.hide(path, Reason::Copy(original)))?;
            }
        }
        Ok(())
    }

    fn other_names_in(&self, tree: &Path) -> Result<Vec<Finding>, Error> {
        let status = rustix::fs::lstat(tree).map_err(|errno| Error::search(tree, errno))?;
        if FileType::from_raw_mode(status.st_mode) == FileType::Directory {
            return select::walk_tree(self, tree, ());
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

impl Selector for AliasResolver<'_> {
    type Place = ();

    fn is_watchers(&self) -> bool {
        self.before_reading.is_some()
    }

    fn select(
        &self,
        (): &(),
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Finding>, Error> {
        if entry.kind == FileType::Directory || !self.linked.contains_key(&entry.inode) {
            return Ok(None);
        }
        let reason =
            match rustix::fs::statat(directory.handle, entry.name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(status) => self.alias(&status),
                Err(Errno::NOENT) => None,
                Err(_) => Some(Reason::Unlistable),
            };
        Ok(reason.map(|reason| {
            Finding::Hide(directory.path.join(os_name(entry.name.to_bytes())), reason)
        }))
    }

    fn enter(&self, (): &(), directory: &Directory<'_>, name: &[u8]) -> Option<()> {
        (!self
            .hidden
            .contains_key(directory.path.join(os_name(name)).as_os_str()))
        .then_some(())
    }
}
