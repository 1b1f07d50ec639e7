//! One pass over a private copy, which carries what has changed on either side to the other.
//!
//! A pass consists of *parts*, such as the refs or one index. Each part saves a *base*: the state
//! that the two sides last agreed on. Comparing each side with the base tells which of them has
//! changed. A part also stamps the files that it reads, and is skipped for as long as none of them
//! changes.
//!
//! For example, the command commits on `main`, and the next pass finds this:
//!
//! ```text
//!          base   host   copy
//! main     A      A      B       only the copy has changed, so the host gets B
//! topic    C      D      C       only the host has changed, so the copy gets D
//! ```
//!
//! The part for the refs makes both updates, and then saves B and D as its base. If it is killed
//! before that, the next pass finds the two sides equal and only saves the base. The part for the
//! hooks does not run, because its stamps show no change.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::files::{StagingLog, Stamps, boot_time, bytes_of, record};
use crate::store::{Change, Changes};

/// The state of the copy, which decides what a pass may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PassMode {
    /// A command may be using the copy.
    InUse,
    /// No command is using the copy.
    Idle,
    /// A killed run has left the copy. Its work is delivered, and nothing is imported. After a
    /// power cut, a file may be empty or missing although the command did not make it so. Only
    /// objects, refs and the index are delivered then.
    Recovery { follows_power_cut: bool },
}

/// What a pass saves so that the next one can be skipped, wholly or in part.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// By the path of the part's base.
    parts: BTreeMap<Vec<u8>, Part>,
    pub(crate) has_failed: bool,
    /// See [`Report::is_outdated`].
    pub(crate) is_outdated: bool,
    /// A digest of the shadowed paths that the copy's exclude and attribute rules were written for.
    /// For an agent's home, one of its rules and additions.
    pub(crate) hidden: u64,
    /// When the machine had last started, in seconds since 1970.
    boot_time: u64,
}

#[derive(Serialize, Deserialize)]
struct Part {
    stamps: Stamps,
    /// Whether the part has postponed work until another part has run or the copy is idle.
    is_waiting: bool,
}

impl Checkpoint {
    /// Whether a pass would find nothing new in the files that are `wanted`.
    pub(crate) fn is_current_for(&self, wanted: impl Fn(&Path) -> bool) -> bool {
        !self.has_failed
            && !self.parts.is_empty()
            && Stamps::all_unchanged(self.parts.values().map(|part| &part.stamps), wanted)
    }

    /// Whether the machine has restarted since. Setting the clock can look like a restart, which
    /// only costs time.
    pub(crate) fn is_from_earlier_boot(&self) -> bool {
        self.boot_time.abs_diff(boot_time()) > 5
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.parts.values().any(|part| part.is_waiting)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.parts.values().flat_map(|part| part.stamps.paths())
    }
}

/// The outcome of a pass.
#[derive(Default)]
pub(crate) struct Report {
    /// For the user, a line each.
    pub(crate) notices: Vec<String>,
    /// The records of the changes that it has begun to hold.
    pub(crate) held: BTreeSet<PathBuf>,
    pub(crate) has_delivered_commits: bool,
    /// One for each part that failed.
    pub(crate) errors: Vec<io::Error>,
    /// The copy has objects that the host has since repacked or pruned, so it is to be made anew when idle.
    pub(crate) is_outdated: bool,
}

pub(crate) struct Pass<'a> {
    pub(crate) context: Context<'a>,
    pub(crate) mode: PassMode,
    pub(crate) staging: StagingLog,
    /// Run every part, whatever its stamps say.
    pub(crate) is_forced: bool,
    pub(crate) report: RefCell<Report>,
    before: RefCell<Checkpoint>,
    after: RefCell<Checkpoint>,
    is_part_waiting: std::cell::Cell<bool>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        context: Context<'a>,
        mode: PassMode,
        staging: StagingLog,
        before: Checkpoint,
        hidden: u64,
    ) -> Self {
        Self {
            context,
            mode,
            staging,
            is_forced: hidden != before.hidden,
            report: RefCell::new(Report {
                is_outdated: before.is_outdated,
                ..Report::default()
            }),
            before: RefCell::new(before),
            after: RefCell::new(Checkpoint {
                hidden,
                boot_time: boot_time(),
                ..Checkpoint::default()
            }),
            is_part_waiting: false.into(),
        }
    }

    /// Whether the host's changes are to be carried into the copy.
    pub(crate) fn imports(&self) -> bool {
        !matches!(self.mode, PassMode::Recovery { .. })
    }

    /// Whether a command may be using the copy.
    pub(crate) fn is_in_use(&self) -> bool {
        self.mode == PassMode::InUse
    }

    pub(crate) fn follows_power_cut(&self) -> bool {
        self.mode
            == PassMode::Recovery {
                follows_power_cut: true,
            }
    }

    /// Runs the part whose base is the record `base`, unless nothing has changed for it. Its failure
    /// does not stop the others.
    pub(crate) fn part<T: Serialize + DeserializeOwned + Default>(
        &self,
        base: &Path,
        work: impl FnOnce(&mut Stamps, &mut T) -> io::Result<()>,
    ) {
        let key = bytes_of(base).to_vec();
        let known = self.before.borrow_mut().parts.remove(&key);
        let part = known
            .filter(|known| !self.is_forced && !known.is_waiting && known.stamps.are_unchanged());
        let run = || {
            let mut stamps = Stamps::default();
            self.is_part_waiting.set(false);
            match self.imports() {
                true => record::update(base, |base| work(&mut stamps, base)),
                false => work(&mut stamps, &mut record::load(base)?.unwrap_or_default()),
            }?;
            Ok(Part {
                stamps,
                is_waiting: self.is_part_waiting.get(),
            })
        };
        if let Some(part) = self.attempt(part.map_or_else(run, Ok)) {
            self.after.borrow_mut().parts.insert(key, part);
        }
    }

    /// Records files that were read outside any part, so that a change to them causes another pass.
    pub(crate) fn depend_on(&self, key: &Path, stamps: Stamps) {
        self.add_part(key, stamps, false);
    }

    fn add_part(&self, key: &Path, stamps: Stamps, is_waiting: bool) {
        let parts = &mut self.after.borrow_mut().parts;
        parts.insert(bytes_of(key).to_vec(), Part { stamps, is_waiting });
    }

    /// Makes the parts whose bases are in `directory` run, whatever their stamps say.
    pub(crate) fn forget_below(&self, directory: &Path) {
        self.before
            .borrow_mut()
            .parts
            .retain(|base, _| !base.starts_with(bytes_of(directory)));
    }

    /// Notes an error, and goes on.
    pub(crate) fn attempt<T>(&self, outcome: io::Result<T>) -> Option<T> {
        outcome
            .map_err(|error| self.report.borrow_mut().errors.push(error))
            .ok()
    }

    /// Marks the running part as unfinished. It runs again in each later pass, and the copy gets a
    /// pass when it becomes idle.
    pub(crate) fn wait(&self) {
        self.is_part_waiting.set(true);
    }

    /// As [`Pass::wait`], outside any part.
    pub(crate) fn wait_for_idle(&self, key: &Path) {
        self.add_part(key, Stamps::default(), true);
    }

    /// Records `change` as held, and notes it so that the user is told.
    pub(crate) fn hold(&self, changes: &Changes, change: &Change) -> io::Result<()> {
        let record = changes.record_of(change);
        self.report.borrow_mut().held.insert(record);
        changes.hold(change)
    }

    pub(crate) fn say(&self, notice: String) {
        self.report.borrow_mut().notices.push(notice);
    }

    pub(crate) fn finish(self) -> (Checkpoint, Report) {
        let (mut checkpoint, report) = (self.after.into_inner(), self.report.into_inner());
        (checkpoint.has_failed, checkpoint.is_outdated) =
            (!report.errors.is_empty(), report.is_outdated);
        (checkpoint, report)
    }
}
