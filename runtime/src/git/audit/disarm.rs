//! Taking what is dangerous out of one file that the audit has found.

use std::io;
use std::path::{Path, PathBuf};

use super::{Audit, is_out_of_reach};
use crate::git::baseline::lines;
use crate::git::config::{Config, Setting};
use crate::git::repository::Repository;
use crate::git::{aside, files};
use crate::host_path::is_within;

impl Audit<'_> {
    /// A configuration file that is all new.
    pub(super) fn config(&mut self, path: &Path) -> io::Result<()> {
        self.filter_settings(path, Setting::is_inert)
    }

    /// Whether `setting` of `file` names a work tree whose `.git` leads back, as a submodule's does.
    /// A checkout into any other directory could write hooks, or over a shadowed file.
    fn names_own_work_tree(&self, setting: &Setting, file: &Path) -> io::Result<bool> {
        let Some((named, git_dir)) = setting.value.as_deref().zip(file.parent()) else {
            return Ok(false);
        };
        let own = || {
            let Some(found) = files::resolve(&git_dir.join(files::path_of(named)))? else {
                return Ok(false);
            };
            let can_move = (found.links.iter()).any(|link| self.trees.can_write(&link.path));
            let back = files::usable(Repository::of(&found.real))?.flatten();
            Ok(!can_move && back.is_some_and(|back| back.git_dir == git_dir))
        };
        own().or_else(|error| {
            if is_out_of_reach(&error) {
                Ok(false)
            } else {
                Err(error)
            }
        })
    }

    pub(super) fn filter_settings(
        &mut self,
        path: &Path,
        may_stay: impl Fn(&Setting) -> bool,
    ) -> io::Result<()> {
        let Some(config) = files::usable(Config::read(path))? else {
            return self.set_aside(path, None);
        };
        // Git obeys only the last one.
        let own = match config.last("core", "worktree") {
            Some(last) if self.names_own_work_tree(last, path)? => Some(last),
            _ => None,
        };
        let may_stay = |setting: &&Setting| may_stay(setting) || own == Some(*setting);
        if config.settings.iter().all(|setting| may_stay(&setting)) {
            return Ok(());
        }
        let kept: Config = config.settings.iter().filter(may_stay).cloned().collect();
        self.set_aside(path, Some(&kept.render()))
    }

    /// Leaves in the file only the lines that are harmless or were there before.
    pub(super) fn filter_lines(
        &mut self,
        path: &Path,
        is_harmless: impl Fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        let is_users_link = |link: &PathBuf| is_within(path, link) && link.is_symlink();
        let text = match files::usable(files::read(path, files::LARGEST_TEXT))? {
            Some(text) => text.unwrap_or_default(),
            None if !files::exists(path)? || self.baseline.known.iter().any(is_users_link) => {
                return Ok(());
            }
            None => return self.set_aside(path, None),
        };
        let may_stay = |line: &&[u8]| is_harmless(line) || self.baseline.lines.contains(*line);
        if lines(&text).all(|line| may_stay(&line)) {
            return Ok(());
        }
        let kept: Vec<u8> = lines(&text)
            .filter(may_stay)
            .flat_map(|line| [line, b"\n"].concat())
            .collect();
        self.set_aside(path, Some(&kept))
    }

    pub(super) fn set_aside(&mut self, path: &Path, _instead: Option<&[u8]>) -> io::Result<()> {
        if self.trees.can_write(path) {
            self.notices.push(aside::report(path));
        }
        Ok(())
    }
}
