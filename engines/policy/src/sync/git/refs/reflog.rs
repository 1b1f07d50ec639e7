//! Merging the reflog of one ref.
//!
//! The command sees the host's entries without the logins in their URLs. The host keeps its
//! original entries, and gets a new one only if the commits that it names pass the check.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use super::Pair;
use crate::git::format::id::Id;
use crate::git::format::refs::LogEntry;
use crate::git::settings::without_logins;
use crate::sync::git::Repo;
use crate::sync::git::check::Check;

impl Repo<'_> {
    /// The host's log with the command's changes.
    pub(super) fn merged_log(&mut self, pair: &Pair<'_>) -> io::Result<Vec<LogEntry>> {
        let seen: HashSet<&LogEntry> = pair.redacted_log.iter().collect();
        let only_adds =
            digest(&pair.redacted_log) != pair.agreed.log_digest || self.pass.follows_power_cut();
        let (mut log, candidates) = match only_adds {
            true => (pair.host_log.clone(), pair.added()),
            false => (Vec::new(), pair.private_log.iter().collect()),
        };
        for entry in candidates {
            if !seen.contains(entry) {
                let may_be_logged = self.may_be_logged(entry.old)?
                    && self.may_be_logged(entry.new)?
                    && !entry.rest.contains(&0);
                log.extend(may_be_logged.then(|| entry.clone()));
            } else if pair.host_log == pair.redacted_log {
                log.push(entry.clone());
            } else {
                let original = pair.redacted_log.iter().position(|other| other == entry);
                log.extend(original.map(|position| pair.host_log[position].clone()));
            }
        }
        Ok(log)
    }

    fn may_be_logged(&mut self, id: Id) -> io::Result<bool> {
        Ok(id.is_null() || self.check_tip(id.into())? == Check::Passed)
    }
}

impl Pair<'_> {
    /// What `log` has after the agreed entries; `None` if it does not start with them.
    pub(super) fn beyond_base<'l>(&self, log: &'l [LogEntry]) -> Option<&'l [LogEntry]> {
        let (start, rest) = log.split_at_checked(self.agreed.log_length)?;
        (digest(start) == self.agreed.log_digest).then_some(rest)
    }

    /// The entries that the command has added and the host lacks.
    pub(super) fn added(&self) -> Vec<&LogEntry> {
        let seen: HashSet<&LogEntry> = self.redacted_log.iter().collect();
        let new = self
            .beyond_base(&self.private_log)
            .unwrap_or(&self.private_log);
        new.iter().filter(|entry| !seen.contains(entry)).collect()
    }
}

/// `log` as the command sees it. `git pull URL` logs the URL, with any token in it.
pub(super) fn without_credentials(log: &[LogEntry]) -> Vec<LogEntry> {
    log.iter()
        .map(|entry| LogEntry {
            rest: without_logins(&entry.rest),
            ..*entry
        })
        .collect()
}

/// Zero for an empty log.
pub(super) fn digest(log: &[LogEntry]) -> u64 {
    let mut hash = DefaultHasher::new();
    log.hash(&mut hash);
    if log.is_empty() { 0 } else { hash.finish() }
}
