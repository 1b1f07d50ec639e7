//! Protecting the files in a work tree that the host's git runs or obeys: hooks directories, the
//! scripts that hooks link to, and included configuration.
//!
//! A directory gets a private copy, whose changes are held. A single file becomes read-only.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use rustix::fs::FileType;

use crate::git::discovery::Discovery;
use crate::git::format::config::{Config, DEEPEST_INCLUDE, Setting};
use crate::git::repository::Repository;
use crate::shadow::Shadows;
use crate::trees::Trees;
use crate::{files, store};

/// A file to show, read-only, in place of the one at the real host path `path`.
#[derive(Debug)]
pub struct Replacement {
    pub path: PathBuf,
    pub content: Vec<u8>,
}

/// Works out what to protect for one launch.
pub(crate) struct Protector<'a> {
    pub(crate) shadows: &'a mut Shadows,
    pub(crate) trees: Trees<'a>,
    pub(crate) home: &'a Path,
    /// The host's git directories that the command has only copies of.
    pub(crate) git_dirs: &'a [PathBuf],
    pub(crate) found: Protected,
}

#[derive(Default)]
pub(crate) struct Protected {
    /// The real directories to hold.
    pub(crate) directories: BTreeSet<PathBuf>,
    /// See [`crate::git::discovery::Discovery::watched`].
    pub(crate) watched: Vec<PathBuf>,
    pub(crate) replacements: Vec<Replacement>,
    pub(crate) notices: Vec<String>,
    included: BTreeSet<PathBuf>,
}

impl Protector<'_> {
    /// Whether the command can change the real `path`, and the user has not asked for that by name.
    fn is_exposed(&self, path: &Path) -> bool {
        self.trees.can_write(path)
            && !self.trees.has_writable_root(path)
            && !self
                .git_dirs
                .iter()
                .any(|git_dir| path.starts_with(git_dir))
    }

    fn make_read_only(&mut self, path: PathBuf) {
        if self.is_exposed(&path) {
            self.shadows.make_real_path_read_only(path);
        }
    }

    /// Keeps the command from redirecting `path`, and returns its real path. If nothing is there,
    /// the path is checked after the run instead.
    fn protect_symlink_chain(&mut self, path: &Path) -> io::Result<Option<PathBuf>> {
        let Some(found) = files::resolve(path)? else {
            self.found.watched.extend(
                self.trees
                    .can_write(&files::normalize(path))
                    .then(|| path.to_owned()),
            );
            return Ok(None);
        };
        found
            .links
            .into_iter()
            .for_each(|link| self.make_read_only(link.path));
        for directory in found.left {
            if self.is_exposed(&directory) {
                self.shadows.pin(directory);
            }
        }
        Ok(Some(found.real))
    }

    /// Makes the file that `path` leads to read-only. A single file cannot have a private copy,
    /// because programs could not rename another over the mount.
    pub(crate) fn make_target_read_only(&mut self, path: &Path) -> io::Result<Option<PathBuf>> {
        let real = self.protect_symlink_chain(path)?;
        real.iter()
            .for_each(|real| self.make_read_only(real.clone()));
        Ok(real)
    }

    /// Holds the directory that `path` leads to; anything else there becomes read-only.
    pub(crate) fn hold(&mut self, path: &Path) -> io::Result<Option<PathBuf>> {
        let Some(real) = self.protect_symlink_chain(path)? else {
            return Ok(None);
        };
        let holds_a_repository = self
            .git_dirs
            .iter()
            .any(|git_dir| git_dir.starts_with(&real));
        if holds_a_repository || !real.is_dir() {
            self.make_read_only(real.clone());
        } else if self.is_exposed(&real) && self.shadows.covering(&real).is_none() {
            self.found.watched.push(path.to_owned());
            self.found.directories.insert(real.clone());
        }
        Ok(Some(real))
    }

    /// Protects all the repositories in `discovery`, and records there what has to be checked after
    /// the run. A linked worktree that a command has added gets no mounts, so that a command can
    /// remove it again.
    pub(crate) fn repositories(
        &mut self,
        discovery: &mut Discovery,
        users_hooks: &[Setting],
    ) -> io::Result<()> {
        let mut free = Vec::new();
        for (repository, owner) in discovery.repositories.iter().zip(&discovery.owners) {
            let Repository {
                work_tree, git_dir, ..
            } = repository;
            if repository.is_linked()
                && !discovery.entered.contains(work_tree)
                && !self
                    .shadows
                    .hidden()
                    .any(|(path, _)| path.starts_with(work_tree))
                && files::exists(&store::worktree_record(&owner.store, git_dir)?)?
            {
                free.push(work_tree.join(".git"));
                discovery
                    .writable_pattern_files
                    .extend(self.shadows.release_pattern_files(work_tree));
                let hooks = users_hooks
                    .iter()
                    .chain(repository.config.last("core", "hookspath"));
                let hooks = hooks.filter_map(|setting| setting.path(work_tree, self.home));
                self.found
                    .watched
                    .extend(hooks.filter(|path| path.starts_with(work_tree)));
            } else {
                self.repository(repository, users_hooks)?;
            }
        }
        discovery
            .pointers
            .iter()
            .filter(|pointer| !free.contains(pointer))
            .for_each(|pointer| self.make_read_only(pointer.clone()));
        discovery.watched = std::mem::take(&mut self.found.watched);
        discovery.held.clone_from(&self.found.directories);
        Ok(())
    }

    /// Protects the files that the configuration of `repository` names.
    fn repository(&mut self, repository: &Repository, users_hooks: &[Setting]) -> io::Result<()> {
        let (mut hooks, work_tree) = (Vec::new(), &repository.work_tree);
        self.config_file(
            &repository.common_dir.join("config"),
            &repository.config,
            &mut hooks,
            0,
        )?;
        if repository
            .config
            .last("extensions", "worktreeconfig")
            .is_some()
        {
            let file = repository.git_dir.join("config.worktree");
            self.config_file(&file, &Config::read_if_usable(&file)?, &mut hooks, 0)?;
        }
        let own = repository.common_dir.join("hooks");
        match files::usable(files::list(&own))? {
            Some(entries) => self.linked_hooks(entries)?,
            None => self.hooks(&own)?,
        }
        // A command may have written this setting, so the directory that it names is not mounted
        // automatically.
        let last = hooks
            .last()
            .and_then(|setting| setting.path(work_tree, self.home));
        if let Some(outside) = last.filter(|path| {
            self.trees.contain(work_tree)
                && !self.trees.contain(&files::normalize(path))
                && path.is_dir()
        }) {
            let outside = Printable(outside);
            self.found.notices.push(format!("git's hooks in {outside} are outside the sandbox, and do not run; to run them, add --ro {outside}"));
        }
        let home = self.home;
        for directory in users_hooks
            .iter()
            .chain(&hooks)
            .filter_map(|setting| setting.path(work_tree, home))
        {
            // Husky's stubs in `.husky/_` run the scripts beside that directory.
            self.hooks(
                directory
                    .parent()
                    .filter(|_| directory.ends_with("_"))
                    .unwrap_or(&directory),
            )?;
        }
        // Protect Husky's directory even if no setting names it yet, because installing the
        // project's packages adds one.
        let husky = work_tree.join(".husky");
        if !self.found.directories.contains(&husky) && files::exists(&husky)? {
            self.hooks(&husky)?;
        }
        Ok(())
    }

    fn hooks(&mut self, directory: &Path) -> io::Result<()> {
        let entries = self
            .hold(directory)?
            .map(|real| files::usable(files::list(&real)))
            .transpose()?;
        self.linked_hooks(entries.flatten().unwrap_or_default())
    }

    /// A hook is often a link to a script in the work tree.
    fn linked_hooks(&mut self, entries: Vec<(PathBuf, FileType)>) -> io::Result<()> {
        let mut links = entries
            .into_iter()
            .filter(|(_, kind)| *kind == FileType::Symlink);
        links.try_for_each(|(link, _)| self.make_target_read_only(&link).map(drop))
    }

    fn config_file(
        &mut self,
        file: &Path,
        config: &Config,
        hooks: &mut Vec<Setting>,
        depth: usize,
    ) -> io::Result<()> {
        for setting in &config.settings {
            if setting.is("core", "hookspath") {
                hooks.push(setting.clone());
            } else if depth < DEEPEST_INCLUDE
                && let Some(included) = setting.included(file, self.home)
                && let Some(real) = self.make_target_read_only(&included)?
                && self.found.included.insert(real.clone())
            {
                let config = Config::read_if_usable(&real)?;
                self.config_file(&real, &config, hooks, depth + 1)?;
                let clean = config.without_credentials();
                if clean != config
                    && self.trees.contain(&real)
                    && self.shadows.covering(&real).is_none()
                {
                    self.found.replacements.push(Replacement {
                        path: real,
                        content: clean.render(),
                    });
                }
            }
        }
        Ok(())
    }
}
