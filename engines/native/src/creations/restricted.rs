//! Which of the command's processes may be in a Landlock domain of their own making.
//!
//! The supervisor is outside such a domain, so acting for one of them could override it. The kernel does
//! not show who is in one. But only the process that made it, and its descendants, can be.

use super::caller::{CallingThread, Status};

/// Past this many living processes that have made a domain, every process counts as restricted.
const MOST_KNOWN: usize = 1000;
const DEEPEST: usize = 256;

#[derive(Default)]
pub(super) struct Restricted {
    /// By their ids in the launcher's PID namespace.
    makers: Vec<String>,
    /// Whether a process has ever made one.
    is_used: bool,
    is_lost: bool,
}

impl Restricted {
    /// `caller` is about to restrict itself.
    pub(super) fn add(&mut self, caller: CallingThread) {
        self.is_used = true;
        if self.makers.len() >= MOST_KNOWN {
            self.makers.retain(|process| Status::of(process).is_some());
        }
        match Status::of(caller.0)
            .as_ref()
            .and_then(|status| status.field("Tgid:"))
        {
            Some(process) if self.makers.len() < MOST_KNOWN => self.makers.push(process.to_owned()),
            _ => self.is_lost = true,
        }
    }

    pub(super) fn may_include(&self, caller: CallingThread) -> bool {
        self.is_lost || self.is_used && self.descends_freely(caller).is_none()
    }

    /// `Some` if its parents lead to the command itself, and none has made a domain. An orphan's lead to
    /// init instead, so its parent may have made one.
    fn descends_freely(&self, caller: CallingThread) -> Option<()> {
        let mut status = Status::of(caller.0)?;
        for _ in 0..DEEPEST {
            let process = status.field("Tgid:")?;
            if self.makers.iter().any(|maker| maker == process) {
                return None;
            }
            // The command is process 2 in the PID namespace just below the launcher's.
            if status.field("NStgid:")?.split_whitespace().nth(1)? == "2" {
                return Some(());
            }
            status = Status::of(status.field("PPid:")?)?;
        }
        None
    }
}
