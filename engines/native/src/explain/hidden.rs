//! From the paths that a command has looked up to a short list of what was hidden from it.
//!
//! ```text
//! ~/app/src/main.c       visible, so it is left out
//! ~/.toolrc              left out, since the host lacks it too
//! ~/.config              left out, since it was only on the way to the next two
//! ~/.config/tool/a.toml  \ --ro ~/.config/tool
//! ~/.config/tool/b.toml  /
//! ~/.ssh/id_ed25519      hidden on purpose, so it gets no flag
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orka_policy::Caller;
use rustix::fs::Access;

use super::credentials::risk_of;
use super::flag::Flag;
use super::locate::{Content, Locator};
use super::opened::OpenedShadow;
use super::rule::{self, Likeness};
use crate::creations::Use;

/// This bounds the time that is spent on reading the host's files.
const MOST_PATHS: usize = 2000;

/// Directories that hold the files of many programs, besides those directly below `/`. We never
/// suggest sharing one. A relative path is in the home.
const GENERAL: &str = ".config .cache .local .local/share .local/state .local/lib /var/lib /var/cache /var/log \
    /var/run /var/tmp /run/user /sys/class /sys/devices /sys/fs /sys/kernel /dev/shm";

/// A path that the host has and the sandbox hides. It may stand for several below it.
#[derive(Debug)]
pub(crate) struct HiddenPath {
    pub(crate) path: PathBuf,
    /// How many of the paths that were looked up it stands for.
    pub(crate) count: usize,
    /// It completes "PATH is ...".
    pub(crate) rule: String,
    /// Why it is hidden on purpose. It completes "it ...".
    pub(crate) risk: Option<&'static str>,
    pub(crate) flag: Option<Flag>,
}

#[derive(Debug, Default)]
pub(crate) struct HiddenPaths {
    pub(crate) paths: Vec<HiddenPath>,
    /// Whether there were more lookups than we could record or examine.
    pub(crate) is_truncated: bool,
}

pub(crate) struct Search<'a> {
    pub(crate) locator: Locator<'a>,
    pub(crate) caller: &'a Caller,
    /// The real path of the home.
    pub(crate) home: &'a Path,
}

impl Search<'_> {
    /// The shadows among `lookups` are added to `shadows`, and not to the result.
    pub(crate) fn run<'p>(
        &self,
        lookups: impl Iterator<Item = (&'p PathBuf, &'p Use)>,
        shadows: &mut Vec<OpenedShadow>,
    ) -> HiddenPaths {
        let (mut found, mut missed) = (HiddenPaths::default(), BTreeMap::<PathBuf, Use>::new());
        for (path, &wanted) in lookups.filter(|(path, _)| path.exists()) {
            if missed.len() + shadows.len() >= MOST_PATHS {
                found.is_truncated = true;
                break;
            }
            let (path, content) = self.locator.follow(path);
            let is_missed = match content {
                Content::Shadow(Some(shadow)) if wanted > Use::Examine => {
                    let shadow = OpenedShadow::new(shadow);
                    shadows.extend(Some(shadow).filter(|shadow| !shadows.contains(shadow)));
                    false
                }
                // Many files in /etc lose no more than an example, and most programs read some of them.
                Content::File(ours) => {
                    wanted > Use::Examine
                        && Likeness::of(ours, &path) == Likeness::WithoutCredentials
                        && (!path.starts_with("/etc") || risk_of(&path).is_some())
                }
                Content::Absent | Content::Private(_) | Content::LeftOutOfEtc => {
                    !self.is_too_wide(&path) && rustix::fs::access(&path, Access::READ_OK).is_ok()
                }
                _ => false,
            };
            if is_missed {
                let known = missed.entry(path).or_insert(wanted);
                *known = wanted.max(*known);
            }
        }

        let mut groups = BTreeMap::<&Path, Vec<(&Path, Use)>>::new();
        let mut in_order = missed.iter().peekable();
        while let Some((path, &wanted)) = in_order.next() {
            // What is in a directory sorts straight after it.
            let leads_on = in_order
                .peek()
                .is_some_and(|(next, _)| next.starts_with(path));
            if leads_on && wanted == Use::Examine {
                continue;
            }
            let top = path
                .ancestors()
                .take_while(|parent| !self.is_too_wide(parent) && self.is_missing(parent));
            groups
                .entry(top.last().unwrap_or(path))
                .or_default()
                .push((path, wanted));
        }
        for members in groups.values() {
            found.paths.extend(self.merge(members));
        }
        found
    }

    fn is_missing(&self, path: &Path) -> bool {
        matches!(
            self.locator.content_at(path),
            Content::Absent | Content::Private(_) | Content::LeftOutOfEtc
        )
    }

    /// Whether `path` is a directory that the sandbox has anyway, or one that many programs share.
    fn is_too_wide(&self, path: &Path) -> bool {
        let is_general = || {
            GENERAL
                .split_ascii_whitespace()
                .any(|name| self.home.join(name) == path)
        };
        // `/run/user/1000` has the sockets of the user's whole session.
        let is_below = |parent: &str| path.parent() == Some(Path::new(parent));
        self.locator.makes(path)
            || is_general()
            || is_below("/")
            || is_below("/home")
            || is_below("/run/user")
    }

    /// One entry for the directory that has all of `members`, unless that would show credentials too or
    /// make more writable than was written to.
    fn merge(&self, members: &[(&Path, Use)]) -> Vec<HiddenPath> {
        let (written, read): (Vec<_>, Vec<_>) = members
            .iter()
            .partition(|(_, wanted)| *wanted == Use::Write);
        let single = |&(path, wanted): &(&Path, Use)| self.describe(path, 1, wanted == Use::Write);
        let mut entries = Vec::from_iter(read.iter().map(single));
        let common = read.first().and_then(|(first, _)| {
            first
                .ancestors()
                .find(|parent| read.iter().all(|(path, _)| path.starts_with(parent)))
        });
        if let Some(common) = common.filter(|_| read.len() > 1) {
            let merged = self.describe(common, read.len(), false);
            let is_device = |entry: &HiddenPath| matches!(entry.flag, Some(Flag::Device(_)));
            if entries
                .iter()
                .all(|entry| entry.risk.is_some() == merged.risk.is_some() && !is_device(entry))
            {
                entries = vec![merged];
            }
        }
        entries.extend(written.iter().map(single));
        entries
    }

    fn describe(&self, path: &Path, count: usize, writable: bool) -> HiddenPath {
        let content = self.locator.content_at(path);
        let risk = match content {
            Content::File(_) => Some("is a copy with its credentials cut out"),
            _ => risk_of(path),
        };
        let flag = || Flag::to_show(path, writable, &self.locator, self.caller);
        HiddenPath {
            path: path.to_owned(),
            count,
            rule: rule::in_words(path, &content, self.home),
            risk,
            flag: risk.is_none().then(flag).flatten(),
        }
    }
}
