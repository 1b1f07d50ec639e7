//! Carrying changes between the private copies and the host: while the command runs, and when it
//! has ended.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use orka_host::Printable;
use orka_host::host_path::below;

use super::Run;
use super::wakeup::Wakeup;
use crate::Error;
use crate::context::Context;
use crate::copies::{Original, PrivateCopy};
use crate::files::{self, record};
use crate::git;
use crate::held::appeared;
use crate::store::{Change, StoreLock};
use crate::sync::{Checkpoint, PassMode, Report};
use crate::trees::Trees;

/// How long the last pass waits for a git on the host to let go of a lock.
const PATIENCE: Duration = Duration::from_secs(2);
/// The pause before a pass is tried again, or repeated because a file had only just changed.
const RETRY: Duration = Duration::from_millis(25);
const MOST_NAMED: usize = 5;

/// The result of the last pass over each copy.
#[derive(Default)]
pub(super) struct Delivery<'a> {
    /// The copies that still hold work, or that need a pass when they are idle.
    pub(super) unfinished: Vec<&'a PrivateCopy>,
    pub(super) errors: Vec<io::Error>,
    /// Keep these until the run's record is released. Otherwise two runs that end together could
    /// each leave a copy's last pass to the other.
    pub(super) locks: Vec<StoreLock>,
}

/// What the passes of a run have to tell at its end.
#[derive(Debug, Default)]
pub(super) struct Progress {
    said: BTreeSet<String>,
    held: BTreeSet<PathBuf>,
    has_delivered_commits: bool,
    /// Whether any pass was needed, so that the copies may hold objects to drop.
    has_passed: bool,
}

impl Progress {
    /// Returns the errors in `report`.
    pub(super) fn take(&mut self, mut report: Report, notify: fn(&str)) -> Vec<io::Error> {
        report
            .notices
            .iter()
            .filter(|notice| self.said.insert((*notice).clone()))
            .for_each(|notice| notify(notice));
        self.held.append(&mut report.held);
        self.has_delivered_commits |= report.has_delivered_commits;
        self.has_passed = true;
        report.errors
    }
}

impl<'a> Run<'a> {
    pub(super) fn context(&self) -> Context<'a> {
        let copies = &self.view.copies;
        Context {
            shadows: &self.view.shadows,
            trees: Trees(&copies.trees),
            git_dirs: &copies.git_dirs,
            substitutes: &copies.substitutes,
            records: &copies.records,
            notify: self.notifier(),
        }
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A pass before or after the command. It is repeated while a lock is in the way, for `patience`.
    pub(super) fn pass_to_the_end(
        &self,
        copy: &PrivateCopy,
        lock: &StoreLock,
        is_idle: bool,
        hidden: Option<u64>,
        patience: Duration,
    ) -> io::Result<Report> {
        let mode = if is_idle {
            PassMode::Idle
        } else {
            PassMode::InUse
        };
        let deadline = Instant::now() + patience.max(4 * RETRY);
        let mut report = copy.synchronize(lock, self.context(), mode, hidden)?;
        while report
            .errors
            .iter()
            .any(|error| error.kind() == io::ErrorKind::ResourceBusy)
            && Instant::now() < deadline
        {
            std::thread::sleep(RETRY);
            let mut next = copy.synchronize(lock, self.context(), mode, hidden)?;
            report.notices.append(&mut next.notices);
            report.held.append(&mut next.held);
            report.errors = next.errors;
        }
        Ok(report)
    }

    /// Calls `wait`, which is to return when the sandbox has ended, while a thread carries changes both ways.
    pub fn keep_in_step<T>(&self, wait: impl FnOnce() -> T) -> Result<T, Error> {
        if self.copies.is_empty() {
            return Ok(wait());
        }
        let (stopped, stop) = io::pipe().map_err(Error::Prepare)?;
        std::thread::scope(|scope| {
            // Signals are for the thread that supervises the command. A new thread inherits the mask.
            let signals = files::BlockedSignals::new()?;
            std::thread::Builder::new().spawn_scoped(scope, || {
                Wakeup::new(stopped).and_then(|wakeup| self.follow(wakeup, &mut self.progress()))
            })?;
            drop(signals);
            let ended = wait();
            // Closing alone is not enough, since a forked process may have the pipe open too.
            let _ = rustix::io::write(&stop, &[0]);
            drop(stop);
            Ok(ended)
        })
        .map_err(Error::Prepare)
    }

    /// Returns when the run ends. An error here is met again, and told, by the last pass.
    fn follow(&self, mut wakeup: Wakeup, progress: &mut Progress) -> Option<()> {
        let (mut watches, mut failures) = (BTreeSet::new(), 0);
        loop {
            let (started, mut checkpoints, mut has_failed) = (Instant::now(), Vec::new(), false);
            for (copy, _) in &self.copies {
                let mut checkpoint = copy.checkpoint().ok().flatten();
                if !checkpoint
                    .as_ref()
                    .is_some_and(|checkpoint| checkpoint.is_current_for(|_| true))
                {
                    let pass =
                        |lock| copy.synchronize(&lock, self.context(), PassMode::InUse, None);
                    let report = StoreLock::take(&copy.layout.store).and_then(pass);
                    has_failed |= !report
                        .is_ok_and(|report| progress.take(report, self.notifier()).is_empty());
                    checkpoint = copy.checkpoint().ok().flatten();
                }
                checkpoints.extend(checkpoint);
            }
            failures = if has_failed { failures + 1 } else { 0 };
            let has_new_watches = wakeup.watch(
                checkpoints.iter().flat_map(|checkpoint| checkpoint.paths()),
                &mut watches,
            );
            // A slow pass must not take a whole processor from the command.
            wakeup.rest(started.elapsed().min(10 * RETRY))?;
            wakeup.wait((has_new_watches || has_failed).then(|| RETRY * (1 << failures.min(5))))?;
        }
    }

    /// Makes the last pass over each copy that needs one.
    pub(super) fn deliver_copies(&self, progress: &mut Progress) -> Delivery<'a> {
        let mut delivery = Delivery::default();
        for &(copy, was_unfinished) in &self.copies {
            let is_finished =
                match self.deliver(copy, was_unfinished, progress, &mut delivery.locks) {
                    Ok(is_finished) => is_finished,
                    // It has nothing to deliver, and nowhere to deliver it, so it may be pruned.
                    Err(_)
                        if copy.is_orphaned().is_ok_and(|is_lost| is_lost)
                            && !copy.original.may_have_commits(&copy.layout) =>
                    {
                        copy.layout.mark_delivered().is_ok()
                    }
                    Err(error) => {
                        delivery.errors.push(error);
                        false
                    }
                };
            delivery.unfinished.extend((!is_finished).then_some(copy));
        }
        delivery
    }

    /// Returns false if the copy needs another pass later.
    fn deliver(
        &self,
        copy: &PrivateCopy,
        was_unfinished: bool,
        progress: &mut Progress,
        locks: &mut Vec<StoreLock>,
    ) -> io::Result<bool> {
        let is_in_step = |checkpoint: Checkpoint| {
            !checkpoint.is_waiting() && checkpoint.is_current_for(|path| copy.is_private(path))
        };
        if !progress.has_passed && !was_unfinished && copy.checkpoint()?.is_some_and(is_in_step) {
            return Ok(true);
        }
        let lock = StoreLock::take(&copy.layout.store)?;
        let is_idle = !self.is_used_by_others(&copy.layout)?;
        if is_idle {
            crate::copies::make_usable(&copy.layout.copy(), &copy.original)?;
        }
        let report = self.pass_to_the_end(copy, &lock, is_idle, None, PATIENCE)?;
        let errors = progress.take(report, self.notifier());
        let is_whole = errors.is_empty();
        if let Some(error) = errors
            .into_iter()
            .find(|error| !self.known_errors.contains(&error.to_string()))
        {
            return Err(error);
        }
        if is_idle && is_whole {
            copy.original.drop_delivered(&copy.layout, self.context())?;
            return copy.layout.mark_delivered().map(|()| true);
        }
        // Every run locks its repositories in the order of their paths, and other stores one at a
        // time after them, so this cannot deadlock.
        locks.extend(matches!(copy.original, Original::Git(_)).then_some(lock));
        Ok(is_whole
            && !copy
                .checkpoint()?
                .is_none_or(|checkpoint| checkpoint.is_waiting()))
    }

    /// Says what has stayed in the sandbox.
    pub(super) fn report(&self, progress: &Progress) {
        if self.view.copies.are_originals_temporary {
            return;
        }
        self.name_held(&progress.held);
        if progress.has_delivered_commits && self.view.copies.user.signs_commits {
            self.notify("the sandbox has no signing key, so its commits are not signed; pass --sign next time, or sign the last one with: git commit --amend --no-edit");
        }
    }

    fn name_held(&self, records: &BTreeSet<PathBuf>) {
        let changes = records
            .iter()
            .filter_map(|file| record::load::<Change>(file).ok().flatten());
        let name = |change: Change| {
            let path = below(change.path(), &self.view.copies.project).unwrap_or(change.path());
            match &change.content {
                crate::store::Content::Setting { key, .. } => {
                    let key = git::settings::without_logins(&key.name());
                    format!("{} in {}", Printable(files::path_of(&key)), Printable(path))
                }
                crate::store::Content::Key(change) => {
                    let key = change.keys.first().map_or("", String::as_str);
                    format!("{} in {}", Printable(key), Printable(path))
                }
                crate::store::Content::Item { .. } => Printable(path).to_string(),
            }
        };
        let mut names = Vec::from_iter(changes.map(name).collect::<BTreeSet<_>>());
        if names.len() > MOST_NAMED {
            let more = names.drain(MOST_NAMED - 1..).count();
            names.push(format!("and {more} more"));
        }
        if !names.is_empty() {
            self.notify(&format!(
                "kept in the sandbox, because the host would run or obey them: {}; orka-run held shows them, and orka-run trust PATH delivers them",
                names.join(", ")
            ));
        }
    }

    /// Holds, or names, what has appeared at the watched `path`.
    pub(super) fn hold_appeared(
        &self,
        path: &Path,
        is_commands: &dyn Fn(&Path) -> bool,
        progress: &mut Progress,
    ) {
        let is_committed =
            |file: &Path| git::inspect::is_committed(&self.view.copies.discovery, file);
        let doubtful = match appeared::hold_or_list(
            path,
            &self.view.copies.root,
            &is_committed,
            is_commands,
        ) {
            Ok(appeared) => {
                progress.held.extend(appeared.held);
                appeared.doubtful
            }
            Err(_) => vec![path.to_owned()],
        };
        if let Some(file) = doubtful.iter().min() {
            let others = if doubtful.len() > 1 {
                format!(" (and {} more)", doubtful.len() - 1)
            } else {
                String::new()
            };
            self.notify(&format!(
                "{}{others} is new since the run began, and could make the agent run programs outside the sandbox; if you did not make it, read it first",
                Printable(file)
            ));
        }
    }
}
