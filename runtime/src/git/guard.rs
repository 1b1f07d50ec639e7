//! Keeping the command from the files that make the host's git run programs.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};

use super::aside;
use super::baseline::Baseline;
use super::config::{Config, DEEPEST_INCLUDE, Setting};
use super::files;
use super::lease::Leases;
use super::masks::Rules;
use super::repository::{self, Repository};
use super::{Content, Replacement, Trees};
use crate::failure::{Printable, describe};
use crate::shadow::{Reason, Shadows};

/// Gathers the guards and replacements for one launch.
pub(super) struct Guards<'a> {
    pub(super) shadows: &'a mut Shadows,
    pub(super) trees: Trees<'a>,
    pub(super) home: &'a Path,
    /// Whether the host may be changed, which a dry run does not do.
    pub(super) is_real: bool,
    pub(super) baseline: Baseline,
    pub(super) leases: Leases,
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
    pub(super) fn freeze_target(&mut self, path: &Path) -> io::Result<Option<PathBuf>> {
        let Some(found) = files::resolve(path)? else {
            self.baseline.absent.push(path.to_owned());
            return Ok(None);
        };
        found
            .links
            .into_iter()
            .for_each(|link| self.freeze(link.path));
        found
            .left
            .into_iter()
            .for_each(|directory| self.shadows.pin(directory));
        self.freeze(found.real.clone());
        Ok(Some(found.real))
    }

    /// Guards what the configuration of `repository` names, and shows it without credentials.
    pub(super) fn configuration(
        &mut self,
        repository: &Repository,
        users_hooks: &[Setting],
    ) -> io::Result<()> {
        let mut hooks = users_hooks.to_vec();
        let file = repository.common_dir.join("config");
        self.config_file(file, &repository.config, &mut hooks, 0)?;
        if has_worktree_config(repository) {
            let file = repository.git_dir.join("config.worktree");
            let config = Config::read_if_usable(&file)?;
            self.config_file(file, &config, &mut hooks, 0)?;
        }
        // Even where the git directory is hidden, its hooks may lead into the work tree.
        let own = repository.common_dir.join("hooks");
        match files::kind(&own)? {
            Some(FileType::Symlink) => self.hooks(&own)?,
            Some(_) => self.linked_hooks(&own)?,
            None => {}
        }
        let home = self.home;
        for directory in hooks
            .iter()
            .filter_map(|setting| setting.path(&repository.work_tree, home))
        {
            // Husky's stubs in `.husky/_` run the scripts beside that directory.
            if let Some(outer) = directory.parent().filter(|_| directory.ends_with("_")) {
                self.freeze_target(outer)?;
            }
            self.hooks(&directory)?;
        }
        Ok(())
    }

    fn hooks(&mut self, directory: &Path) -> io::Result<()> {
        let real = self.freeze_target(directory)?;
        real.map_or(Ok(()), |real| self.linked_hooks(&real))
    }

    fn config_file(
        &mut self,
        file: PathBuf,
        config: &Config,
        hooks: &mut Vec<Setting>,
        depth: usize,
    ) -> io::Result<()> {
        for setting in &config.settings {
            if setting.is("core", "hookspath") {
                hooks.push(setting.clone());
            } else if depth < DEEPEST_INCLUDE
                && let Some(included) = setting.included(&file, self.home)
                && let Some(real) = self.freeze_target(&included)?
                && self.done.insert(real.clone())
            {
                let config = Config::read_if_usable(&real)?;
                self.config_file(real, &config, hooks, depth + 1)?;
            }
        }
        self.withhold_credentials(file, config);
        Ok(())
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
    fn linked_hooks(&mut self, directory: &Path) -> io::Result<()> {
        for (path, kind) in files::usable(files::list(directory))?.unwrap_or_default() {
            if kind == FileType::Symlink {
                self.freeze_target(&path)?;
            }
        }
        Ok(())
    }

    /// Guards the git directories of `repository`. One that cannot be guarded becomes read-only.
    pub(super) fn git_dirs(
        &mut self,
        repository: &Repository,
        shown: &BTreeSet<&Path>,
    ) -> io::Result<()> {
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
                self.other_worktrees(repository, shown)?;
            }
            let entries = files::usable(files::list(directory))?;
            for (path, _) in entries
                .iter()
                .flatten()
                .filter(|(path, _)| is_old_config(path))
            {
                let reason = Reason::Policy("it may hold git's credentials");
                self.shadows.hide(path.clone(), reason)?;
            }
            if !self.trees.can_write(directory) {
                continue;
            }
            let is_rebase = |(path, _): &(PathBuf, _)| path.ends_with("rebase-merge");
            let may_be_rebasing = entries.as_ref().is_none_or(|all| all.iter().any(is_rebase));
            self.baseline.note_lines(directory, may_be_rebasing)?;
            let entries = entries.ok_or(io::ErrorKind::PermissionDenied.into());
            if let Err(error) =
                entries.and_then(|entries| self.git_dir(directory, entries, repository))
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
        Ok(())
    }

    fn git_dir(
        &mut self,
        directory: &Path,
        entries: Vec<(PathBuf, FileType)>,
        repository: &Repository,
    ) -> io::Result<()> {
        let is_common = directory == repository.common_dir;
        let mut wanted =
            Vec::from_iter(has_worktree_config(repository).then_some("config.worktree"));
        wanted.extend(if is_common {
            ["config", "hooks"]
        } else {
            ["commondir", "gitdir"]
        });
        self.shadows.pin(directory.to_owned());
        for (path, kind) in entries {
            let name = path.file_name().unwrap_or_default();
            let position = wanted.iter().position(|wanted| name == *wanted);
            let is_wanted = position
                .map(|position| wanted.swap_remove(position))
                .is_some();
            if is_wanted && kind == FileType::Symlink {
                self.freeze_target(&path)?;
            } else if is_wanted || kind == FileType::Symlink || name == "config.worktree" {
                self.freeze(path);
            }
        }
        for name in wanted {
            // Empty, these mean to git what their absence does.
            self.make(&directory.join(name), name == "hooks")?;
            self.freeze(directory.join(name));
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
    fn other_worktrees(
        &mut self,
        repository: &Repository,
        shown: &BTreeSet<&Path>,
    ) -> io::Result<()> {
        let common_dir = &repository.common_dir;
        let linked = files::usable(repository::worktrees(common_dir))?.unwrap_or_else(|| {
            self.freeze(common_dir.join("worktrees"));
            Vec::new()
        });
        for other in linked.iter().chain([common_dir]) {
            if shown.contains(other.as_path()) {
                continue;
            }
            if other != common_dir {
                self.freeze(other.clone());
            }
            let (file, modules) = (other.join("config.worktree"), other.join("modules"));
            if has_worktree_config(repository) {
                self.withhold_credentials(file.clone(), &Config::read_if_usable(&file)?);
            }
            if files::exists(&modules)? {
                self.baseline.known.insert(modules.clone());
                self.shadows
                    .hide(modules, Reason::Policy("it belongs to another worktree"))?;
            }
        }
        Ok(())
    }

    /// Shows an `info` directory that has `rules` in it as well.
    pub(super) fn info(&mut self, common_dir: &Path, rules: &Rules) -> io::Result<()> {
        let info = common_dir.join("info");
        let is_directory = match files::kind(&info)? {
            None => self.trees.can_write(&info) && self.make(&info, true).is_ok(),
            kind => kind == Some(FileType::Directory),
        };
        if !is_directory || self.shadows.covering(&info).is_some() {
            // Without the rules a mask could get into the index.
            self.shadows.keep(common_dir.to_owned());
            return Ok(());
        }
        let original = |name: &str| {
            let file = info.join(name);
            if self.shadows.covering(&file).is_some() {
                Ok(Vec::new())
            } else {
                files::text(&file)
            }
        };
        let mut entries = vec![
            ("exclude", rules.exclude_file(&original("exclude")?)),
            (
                "attributes",
                rules.attributes_file(&original("attributes")?),
            ),
        ];
        entries.extend(
            Some(("sparse-checkout", original("sparse-checkout")?))
                .filter(|(_, text)| !text.is_empty()),
        );
        self.replacements.push(Replacement {
            path: info,
            content: Content::Directory(entries),
        });
        Ok(())
    }
}

/// Whether `path` is a configuration file that an audit has set aside.
fn is_old_config(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"config.") && name.ends_with(aside::SUFFIX.as_bytes())
}

fn has_worktree_config(repository: &Repository) -> bool {
    repository
        .config
        .last("extensions", "worktreeconfig")
        .is_some()
}
