//! The user's own git configuration, and the little of it that carries over.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::config::{Config, DEEPEST_INCLUDE, Setting};
use super::files::{self, LARGEST_TEXT, bytes_of};
use super::repository::Repository;
use crate::user_file;

/// Where git finds the caller's configuration.
#[derive(Clone, Copy, Debug)]
pub struct Account<'a> {
    pub home: &'a Path,
    /// `XDG_CONFIG_HOME`, or its default.
    pub config_home: &'a Path,
    /// `GIT_CONFIG_GLOBAL`.
    pub global_file: Option<&'a OsStr>,
}

#[derive(Default)]
pub(super) struct UserConfig {
    /// The settings that apply in the project.
    applied: Config,
    /// The files that exist or are included.
    pub(super) files: Vec<PathBuf>,
    /// Every `core.hooksPath`, whatever the condition that it is included under.
    pub(super) hooks: Vec<Setting>,
}

impl UserConfig {
    pub(super) fn read(account: Account<'_>, project: Option<&Repository>) -> io::Result<Self> {
        let mut config = Self::default();
        let global = match account.global_file {
            Some(file) => vec![file.into()],
            None => vec![
                account.config_home.join("git/config"),
                account.home.join(".gitconfig"),
            ],
        };
        for file in [PathBuf::from("/etc/gitconfig")].into_iter().chain(global) {
            if file.is_absolute() && config.add(&file, account.home, project, true, 0)? {
                config.files.push(file);
            }
        }
        Ok(config)
    }

    /// Returns whether the file could be read.
    fn add(
        &mut self,
        file: &Path,
        home: &Path,
        project: Option<&Repository>,
        applies: bool,
        depth: usize,
    ) -> io::Result<bool> {
        let read = user_file::read(file, LARGEST_TEXT).map_err(|error| files::about(file, error));
        let Some((content, _)) = files::usable(read)? else {
            return Ok(false);
        };
        for setting in Config::parse(&content).unwrap_or_default().settings {
            if let Some(included) = setting.included(file, home) {
                let applies = applies
                    && setting.subsection.as_ref().is_none_or(|condition| {
                        project.is_some_and(|project| holds(condition, file, home, project))
                    });
                if depth < DEEPEST_INCLUDE && self.files.len() < 1000 {
                    self.files.push(included.clone());
                    self.add(&included, home, project, applies, depth + 1)?;
                }
            } else if setting.is("core", "hookspath") {
                self.hooks.push(setting);
            } else if applies {
                self.applied.settings.push(setting);
            }
        }
        Ok(true)
    }

    /// Who commits, and what a new repository's branch is called.
    pub(super) fn identity(&self) -> impl Iterator<Item = Setting> {
        let people = ["user", "author", "committer"].into_iter();
        let keys = people.flat_map(|section| [(section, "name"), (section, "email")]);
        keys.chain([("init", "defaultbranch")])
            .filter_map(|(section, key)| self.applied.last(section, key).cloned())
    }

    /// The file of patterns that the user has git ignore everywhere.
    pub(super) fn ignore_file(&self, account: Account<'_>) -> PathBuf {
        let chosen = self.applied.last("core", "excludesfile");
        chosen
            .and_then(|setting| setting.path(account.home, account.home))
            .unwrap_or_else(|| account.config_home.join("git/ignore"))
    }
}

/// Whether the `includeIf` condition in `file` is met.
fn holds(condition: &[u8], file: &Path, home: &Path, project: &Repository) -> bool {
    if let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") {
        let remotes = project
            .config
            .settings
            .iter()
            .filter(|setting| setting.section == "remote" && setting.key == "url");
        return remotes
            .filter_map(|remote| remote.value.as_deref())
            .any(|url| fits(pattern, url));
    }
    let any_case = condition.strip_prefix(b"gitdir/i:");
    let Some(pattern) = any_case.or(condition.strip_prefix(b"gitdir:")) else {
        return false;
    };
    let real = |path: &Path| bytes_of(&path.canonicalize().unwrap_or_default()).to_vec();
    let mut pattern = match pattern {
        [b'~', rest @ ..] => [&real(home), rest].concat(),
        [b'.', b'/', rest @ ..] => [&real(file.parent().unwrap_or(file)), &b"/"[..], rest].concat(),
        [b'/', ..] => pattern.to_vec(),
        _ => [b"**/", pattern].concat(),
    };
    if pattern.ends_with(b"/") {
        pattern.extend(b"**");
    }
    let git_dir = bytes_of(&project.git_dir);
    match any_case {
        Some(_) => fits(&pattern.to_ascii_lowercase(), &git_dir.to_ascii_lowercase()),
        None => fits(&pattern, git_dir),
    }
}

/// Matches `*`, `**` and `?`. Compiling a glob library's matcher would take a tenth of a launch.
fn fits(pattern: &[u8], text: &[u8]) -> bool {
    match pattern {
        [] => text.is_empty(),
        [b'*', b'*', rest @ ..] => {
            rest.strip_prefix(b"/").is_some_and(|rest| fits(rest, text))
                || (0..=text.len()).any(|skipped| fits(rest, &text[skipped..]))
        }
        [b'*', rest @ ..] => {
            let name = text
                .iter()
                .position(|&byte| byte == b'/')
                .unwrap_or(text.len());
            (0..=name).any(|skipped| fits(rest, &text[skipped..]))
        }
        [wanted, rest @ ..] => text.split_first().is_some_and(|(byte, text)| {
            (byte == wanted || *wanted == b'?' && *byte != b'/') && fits(rest, text)
        }),
    }
}
