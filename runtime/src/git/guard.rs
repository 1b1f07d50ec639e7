//! Keeping the command from the files that make the host's git run programs.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};

use super::baseline::Baseline;
use super::config::{Config, DEEPEST_INCLUDE, Setting};
use super::files;
use super::lease::Placeholder;
use super::masks::Rules;
use super::repository::{self, Repository};
use super::{Content, Replacement, Trees};
use crate::failure::{Printable, describe};
use crate::host_path;
use crate::shadow::{Reason, Shadows};

/// Each holds a descriptor, of which a process often may have only 1024.
const MOST_WRITABLE_REPOSITORIES: usize = 500;

/// Gathers the guards and replacements for one launch.
pub(super) struct Guards<'a> {
    pub(super) shadows: &'a mut Shadows,
    pub(super) trees: Trees<'a>,
    pub(super) home: &'a Path,
    /// Whether the host may be changed, which a dry run does not do.
    pub(super) is_real: bool,
    pub(super) baseline: Baseline,
    pub(super) placeholders: Vec<Placeholder>,
    pub(super) replacements: Vec<Replacement>,
    pub(super) notices: Vec<String>,
    /// The git directories and configuration files that have been dealt with.
    pub(super) done: BTreeSet<PathBuf>,
}

impl Guards<'_> {
    /// Makes the real `path` read-only, unless the user has shared exactly that.
    pub(super) fn freeze(&mut self, path: PathBuf) {
        self.baseline.known.insert(path.clone());
        if self.trees.can_write(&path) && !self.trees.has_root(&path) {
            self.shadows.keep(path);
        }
    }

    /// Freezes what `path` leads to, or has the audit see to it that nothing comes to be there.
    pub(super) fn freeze_target(&mut self, path: &Path) -> Option<PathBuf> {
        let Ok(found) = host_path::resolve(path) else {
            self.baseline.absent.push(path.to_owned());
            return None;
        };
        found
            .links
            .into_iter()
            .for_each(|link| self.freeze(link.path));
        self.freeze(found.real.clone());
        Some(found.real)
    }

    /// Guards what the configuration of `repository` names, and shows it without credentials.
    pub(super) fn configuration(&mut self, repository: &Repository, users_hooks: &[Setting]) {
        let mut hooks = users_hooks.to_vec();
        self.config_file(
            repository.common_dir.join("config"),
            &repository.config,
            &mut hooks,
            0,
        );
        if has_worktree_config(repository) {
            let file = repository.git_dir.join("config.worktree");
            self.config_file(
                file.clone(),
                &Config::read(&file).unwrap_or_default(),
                &mut hooks,
                0,
            );
        }
        // Even where the git directory is hidden, its hooks may lead into the work tree.
        let own = repository.common_dir.join("hooks");
        match files::kind(&own) {
            Some(FileType::Symlink) => self.hooks(&own),
            Some(_) => self.linked_hooks(&own),
            None => {}
        }
        let home = self.home;
        for directory in hooks
            .iter()
            .filter_map(|setting| setting.path(&repository.work_tree, home))
        {
            // Husky's stubs in `.husky/_` run the scripts beside that directory.
            if let Some(outer) = directory.parent().filter(|_| directory.ends_with("_")) {
                self.freeze_target(outer);
            }
            self.hooks(&directory);
        }
    }

    fn hooks(&mut self, directory: &Path) {
        if let Some(real) = self.freeze_target(directory) {
            self.linked_hooks(&real);
        }
    }

    fn config_file(
        &mut self,
        file: PathBuf,
        config: &Config,
        hooks: &mut Vec<Setting>,
        depth: usize,
    ) {
        for setting in &config.0 {
            if setting.is("core", "hookspath") {
                hooks.push(setting.clone());
            } else if depth < DEEPEST_INCLUDE
                && let Some(included) = setting.included(&file, self.home)
                && let Some(real) = self.freeze_target(&included)
                && self.done.insert(real.clone())
            {
                self.config_file(
                    real.clone(),
                    &Config::read(&real).unwrap_or_default(),
                    hooks,
                    depth + 1,
                );
            }
        }
        self.withhold_credentials(file, config);
    }

    fn withhold_credentials(&mut self, file: PathBuf, config: &Config) {
        let clean = config.without_credentials();
        if clean != *config && self.trees.show(&file) && self.shadows.covering(&file).is_none() {
            self.replacements.push(Replacement {
                path: file,
                content: Content::File(clean.render()),
            });
        }
    }

    /// A hook is often a link to a script in the work tree.
    fn linked_hooks(&mut self, directory: &Path) {
        for (path, kind) in files::list(directory).unwrap_or_default() {
            if kind == FileType::Symlink {
                self.freeze_target(&path);
            }
        }
    }

    /// Guards the git directories of `repository`. One that cannot be guarded becomes read-only.
    pub(super) fn git_dirs(&mut self, repository: &Repository, all: &[&Repository]) {
        let Repository {
            git_dir,
            common_dir,
            ..
        } = repository;
        for directory in [common_dir, git_dir] {
            if !self.done.insert(directory.clone()) {
                continue;
            }
            if directory == common_dir {
                self.other_worktrees(repository, all);
            }
            if self.trees.can_write(directory)
                && let Err(error) = self.git_dir(directory, repository)
            {
                self.shadows.keep(directory.clone());
                if !matches!(
                    error.kind(),
                    io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem
                ) {
                    let (directory, cause) = (Printable(directory), describe(&error));
                    self.notices.push(format!(
                        "{directory} is read-only, because it cannot be guarded: {cause}"
                    ));
                }
            }
        }
        if self.trees.can_write(git_dir) {
            self.baseline.watch(repository);
        }
    }

    fn git_dir(&mut self, directory: &Path, repository: &Repository) -> io::Result<()> {
        if self.placeholders.len() == MOST_WRITABLE_REPOSITORIES {
            return Err(io::Error::other(format!(
                "there are more than {MOST_WRITABLE_REPOSITORIES} repositories"
            )));
        }
        let is_common = directory == repository.common_dir;
        let mut wanted =
            Vec::from_iter(has_worktree_config(repository).then_some("config.worktree"));
        wanted.extend(if is_common {
            ["config", "hooks"]
        } else {
            ["commondir", "gitdir"]
        });
        self.shadows.pin(directory.to_owned());
        self.baseline.note_lines(directory);
        for (path, kind) in files::list(directory)? {
            let name = path.file_name().unwrap_or_default();
            let position = wanted.iter().position(|wanted| name == *wanted);
            let is_wanted = position
                .map(|position| wanted.swap_remove(position))
                .is_some();
            if matches!(name.as_encoded_bytes().strip_prefix(b"config."), Some(rest) if rest.ends_with(b"untrusted"))
            {
                self.shadows
                    .hide(path, Reason::Policy("it may hold git's credentials"));
            } else if is_wanted && kind == FileType::Symlink {
                self.freeze_target(&path);
            } else if is_wanted || kind == FileType::Symlink || name == "config.worktree" {
                self.freeze(path);
            }
        }
        for name in wanted {
            // Empty, these mean to git what their absence does.
            self.make(&directory.join(name), name == "hooks")?;
            self.freeze(directory.join(name));
        }
        if is_common {
            if self.is_real {
                self.placeholders.push(Placeholder::put_in(directory)?);
            }
            self.freeze(directory.join(Placeholder::NAME));
        }
        Ok(())
    }

    fn make(&self, path: &Path, is_directory: bool) -> io::Result<()> {
        let made = match (self.is_real, is_directory) {
            (false, _) => Ok(()),
            (true, false) => files::open(path, OFlags::CREATE | OFlags::EXCL).map(drop),
            (true, true) => {
                let (parent, name) = files::parent_of(path)?;
                rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o777))
            }
        };
        Ok(made.or_else(|errno| {
            if errno == rustix::io::Errno::EXIST {
                Ok(())
            } else {
                Err(errno)
            }
        })?)
    }

    /// The worktrees that the sandbox does not show are not the command's to change, or to prune.
    fn other_worktrees(&mut self, repository: &Repository, all: &[&Repository]) {
        let common_dir = &repository.common_dir;
        let linked = repository::worktrees(common_dir).unwrap_or_else(|_| {
            self.freeze(common_dir.join("worktrees"));
            Vec::new()
        });
        for other in linked.iter().chain([common_dir]) {
            if all.iter().any(|shown| shown.git_dir == *other) {
                continue;
            }
            if other != common_dir {
                self.freeze(other.clone());
            }
            let (file, modules) = (other.join("config.worktree"), other.join("modules"));
            if has_worktree_config(repository) {
                self.withhold_credentials(file.clone(), &Config::read(&file).unwrap_or_default());
            }
            if files::kind(&modules).is_some() {
                self.baseline.known.insert(modules.clone());
                self.shadows
                    .hide(modules, Reason::Policy("it belongs to another worktree"));
            }
        }
    }

    /// Shows an `info` directory that has `rules` in it as well.
    pub(super) fn info(&mut self, common_dir: &Path, rules: &Rules) {
        let info = common_dir.join("info");
        if files::kind(&info).is_none() && self.trees.can_write(&info) {
            let _ = self.make(&info, true);
        }
        if files::kind(&info) != Some(FileType::Directory) || self.shadows.covering(&info).is_some()
        {
            // Without the rules a mask could get into the index.
            return self.shadows.keep(common_dir.to_owned());
        }
        let original = |name: &str| {
            let file = info.join(name);
            if self.shadows.covering(&file).is_some() {
                Vec::new()
            } else {
                files::text(&file)
            }
        };
        let mut entries = vec![
            ("exclude", rules.exclude_file(&original("exclude"))),
            ("attributes", rules.attributes_file(&original("attributes"))),
        ];
        entries.extend(
            Some(("sparse-checkout", original("sparse-checkout")))
                .filter(|(_, text)| !text.is_empty()),
        );
        self.replacements.push(Replacement {
            path: info,
            content: Content::Directory(entries),
        });
    }
}

fn has_worktree_config(repository: &Repository) -> bool {
    repository
        .config
        .last("extensions", "worktreeconfig")
        .is_some()
}
