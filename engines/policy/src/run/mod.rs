//! A run's private copies: filled before the command starts, kept in step while it runs, and
//! delivered when it has ended. This is the only writer to the host.

mod prepare;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use orka_runtime::Printable;
use orka_runtime::host_path::below;
use orka_runtime::shadow::Shadows;

use crate::files::{self, record};
use crate::held::{Change, appeared};
use crate::private::{self, Lease, Place, StoreLock, View};
use crate::sync::{Context, Occasion, Report};
use crate::trees::Trees;
use crate::wakeup::Wakeup;
use crate::{Error, Protection, git};

/// How long the last pass waits for a git on the host to let go of a lock.
const PATIENCE: Duration = Duration::from_secs(2);
/// The pause before a pass is tried again, or repeated because a file had only just changed.
const RETRY: Duration = Duration::from_millis(25);
const MOST_NAMED: usize = 5;

#[derive(Debug)]
pub struct Run<'a> {
    protection: &'a Protection,
    shadows: &'a Shadows,
    views: Vec<(&'a View, Lease)>,
    started: SystemTime,
    notify: fn(&str),
    /// The errors that the launch has told of, and gone on in spite of.
    known_errors: BTreeSet<String>,
    is_finished: AtomicBool,
}

/// What the passes of a run have to tell at its end.
#[derive(Debug, Default)]
pub struct Progress {
    said: BTreeSet<String>,
    held: BTreeSet<PathBuf>,
    has_delivered_commits: bool,
    /// Whether any pass was needed, so that the copies may need tidying.
    has_passed: bool,
}

impl Progress {
    /// Returns the errors in `report`.
    fn take(&mut self, mut report: Report, notify: fn(&str)) -> Vec<io::Error> {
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

impl Protection {
    /// Brings the copies up to date. `notify` gets what the user should hear during the run; it is
    /// called from another thread and from a forked process, so it must take no lock.
    pub fn begin<'a>(&'a self, shadows: &'a Shadows, notify: fn(&str)) -> Result<Run<'a>, Error> {
        let mut run = Run {
            protection: self,
            shadows,
            views: Vec::new(),
            started: SystemTime::now(),
            notify,
            known_errors: BTreeSet::new(),
            is_finished: AtomicBool::new(false),
        };
        for view in &self.views {
            let lease = match run.prepare(view) {
                // It stays covered, in case another repository has taken its place.
                Err(_) if view.has_lost_its_place().is_ok_and(|is_lost| is_lost) => {
                    view.place.make_mount_sources(&view.layout).map(|()| None)
                }
                other => other,
            };
            let lease = lease.map_err(Error::Prepare)?;
            run.views.extend(lease.map(|lease| (view, lease)));
        }
        Ok(run)
    }
}

impl<'a> Run<'a> {
    fn context(&self) -> Context<'a> {
        Context {
            shadows: self.shadows,
            trees: Trees(&self.protection.trees),
            git_dirs: &self.protection.git_dirs,
            substitutes: &self.protection.substitutes,
            records: &self.protection.records,
            notify: self.notify,
        }
    }

    /// A pass before or after the command. It is repeated while a lock is in the way, for `patience`.
    fn pass_to_the_end(
        &self,
        view: &View,
        lock: &StoreLock,
        is_idle: bool,
        hidden: Option<u64>,
        patience: Duration,
    ) -> io::Result<Report> {
        let occasion = if is_idle {
            Occasion::Idle
        } else {
            Occasion::InUse
        };
        let deadline = Instant::now() + patience.max(4 * RETRY);
        let mut report = view.synchronize(lock, self.context(), occasion, hidden)?;
        while report
            .errors
            .iter()
            .any(|error| error.kind() == io::ErrorKind::ResourceBusy)
            && Instant::now() < deadline
        {
            std::thread::sleep(RETRY);
            let mut next = view.synchronize(lock, self.context(), occasion, hidden)?;
            report.notices.append(&mut next.notices);
            report.held.append(&mut next.held);
            report.errors = next.errors;
        }
        Ok(report)
    }

    /// What [`Run::finish`] needs, if a forked process is to call it.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.views.iter().map(|(_, lease)| lease.descriptor())
    }

    /// Calls `wait`, which is to return when the sandbox has ended, while a thread carries changes both ways.
    pub fn keep_in_step<T>(
        &self,
        progress: &mut Progress,
        wait: impl FnOnce() -> T,
    ) -> Result<T, Error> {
        if self.views.is_empty() {
            return Ok(wait());
        }
        let (stopped, stop) = io::pipe().map_err(Error::Prepare)?;
        std::thread::scope(|scope| {
            // Signals are for the thread that supervises the command. A new thread inherits the mask.
            let signals = files::BlockedSignals::new()?;
            std::thread::Builder::new().spawn_scoped(scope, || {
                Wakeup::new(stopped).and_then(|wakeup| self.follow(wakeup, progress))
            })?;
            drop(signals);
            let ended = wait();
            // Closing is not enough, since a forked process may have the pipe open too.
            let _ = rustix::io::write(&stop, &[0]);
            Ok(ended)
        })
        .map_err(Error::Prepare)
    }

    /// Returns when the run ends. An error here is met again, and told, by the last pass.
    fn follow(&self, mut wakeup: Wakeup, progress: &mut Progress) -> Option<()> {
        let (mut watches, mut failures) = (BTreeSet::new(), 0);
        loop {
            let (started, mut summaries, mut has_failed) = (Instant::now(), Vec::new(), false);
            for (view, _) in &self.views {
                let mut summary = view.summary().ok().flatten();
                if !summary
                    .as_ref()
                    .is_some_and(|summary| summary.holds_for(|_| true))
                {
                    let pass =
                        |lock| view.synchronize(&lock, self.context(), Occasion::InUse, None);
                    let report = StoreLock::take(&view.layout.store).and_then(pass);
                    has_failed |=
                        !report.is_ok_and(|report| progress.take(report, self.notify).is_empty());
                    summary = view.summary().ok().flatten();
                }
                summaries.extend(summary);
            }
            failures = if has_failed { failures + 1 } else { 0 };
            let has_new_watches = wakeup.watch(
                summaries.iter().flat_map(|summary| summary.paths()),
                &mut watches,
            );
            // A slow pass must not take a whole processor from the command.
            wakeup.rest(started.elapsed().min(10 * RETRY))?;
            wakeup.wait((has_new_watches || has_failed).then(|| RETRY * (1 << failures.min(5))))?;
        }
    }

    /// Delivers the rest of the command's work, and says what is held or looks dangerous. Call it
    /// once nothing of the sandbox is left. `is_commands` says which files the command is certain
    /// to have made.
    pub fn finish(
        &self,
        mut progress: Progress,
        is_commands: &dyn Fn(&Path) -> bool,
    ) -> Result<(), Error> {
        if self.is_finished.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let mut outcome = Ok(());
        for (view, lease) in &self.views {
            outcome = outcome.and(match self.deliver(view, lease, &mut progress) {
                Err(_)
                    if view.has_lost_its_place().is_ok_and(|is_lost| is_lost)
                        && !view.place.may_have_commits(&view.layout) =>
                {
                    Self::leave(lease)
                }
                other => other,
            });
            lease.release();
        }
        self.protection
            .watched
            .iter()
            .for_each(|path| self.settle(path, is_commands, &mut progress));
        self.name_held(&progress.held);
        if progress.has_delivered_commits && self.protection.user.signs_commits {
            (self.notify)(
                "the sandbox has no signing key, so its commits are not signed; to sign the last one, run: git commit --amend --no-edit",
            );
        }
        let survey = &self.protection.survey;
        git::inspect::after_run(survey, self.context(), self.started)
            .iter()
            .for_each(|notice| (self.notify)(notice));
        if self.protection.is_root_temporary && outcome.is_ok() {
            outcome = files::remove_tree(&self.protection.root);
        }
        outcome.map_err(Error::Deliver)
    }

    fn deliver(&self, view: &View, lease: &Lease, progress: &mut Progress) -> io::Result<()> {
        let summary = view.summary()?.filter(|summary| !summary.is_waiting());
        let is_settled = || {
            summary
                .as_ref()
                .is_some_and(|summary| summary.holds_for(|path| view.is_private(path)))
        };
        if !progress.has_passed && is_settled() {
            // A run that is left removes the marker in our place. One that has just gone may have been killed.
            if !lease.try_exclusive_and_leave() {
                return Ok(());
            } else if is_settled() {
                return lease.remove_marker();
            }
            lease.share()?;
        }
        let lock = StoreLock::take(&view.layout.store)?;
        let is_idle = lease.try_exclusive()?;
        if is_idle {
            git::sync::tidy::reclaim(&view.layout.copy(), &view.place)?;
        }
        let report = self.pass_to_the_end(view, &lock, is_idle, None, PATIENCE)?;
        let errors = progress.take(report, self.notify);
        let is_whole = errors.is_empty();
        if let Some(error) = errors
            .into_iter()
            .find(|error| !self.known_errors.contains(&error.to_string()))
        {
            return Err(error);
        }
        if is_idle && is_whole {
            view.place.tidy(&view.layout, self.context())?;
            lease.remove_marker()?;
        }
        Ok(())
    }

    /// For a view that has nothing to deliver, and nowhere to deliver it. The last run lets it be pruned.
    fn leave(lease: &Lease) -> io::Result<()> {
        match lease.try_exclusive_and_leave() {
            true => lease.remove_marker(),
            false => Ok(()),
        }
    }

    fn name_held(&self, records: &BTreeSet<PathBuf>) {
        let changes = records
            .iter()
            .filter_map(|file| record::load::<Change>(file).ok().flatten());
        let name = |change: Change| {
            let path = below(change.path(), &self.protection.project).unwrap_or(change.path());
            match &change.content {
                crate::held::Content::Setting { key, .. } => {
                    let key = git::settings::without_logins(&key.name());
                    format!("{} in {}", Printable(files::path_of(&key)), Printable(path))
                }
                crate::held::Content::Item { .. } => Printable(path).to_string(),
            }
        };
        let mut names = Vec::from_iter(changes.map(name).collect::<BTreeSet<_>>());
        if names.len() > MOST_NAMED {
            let more = names.drain(MOST_NAMED - 1..).count();
            names.push(format!("and {more} more"));
        }
        if !names.is_empty() {
            (self.notify)(&format!(
                "kept in the sandbox, because the host would run or obey them: {}; orka-run held shows them, and orka-run trust PATH delivers them",
                names.join(", ")
            ));
        }
    }

    fn settle(&self, path: &Path, is_commands: &dyn Fn(&Path) -> bool, progress: &mut Progress) {
        let is_committed = |file: &Path| git::inspect::is_committed(&self.protection.survey, file);
        let doubtful =
            match appeared::settle(path, &self.protection.root, &is_committed, is_commands) {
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
            (self.notify)(&format!(
                "{}{others} is new since the run began, and could make the agent run programs outside the sandbox; if you did not make it, read it first",
                Printable(file)
            ));
        }
    }
}

impl Place {
    /// What an engine mounts has to exist, even if it stays empty.
    fn make_mount_sources(&self, layout: &private::Layout) -> io::Result<()> {
        match self {
            Self::Git(_) => git::sync::make_mount_sources(layout),
            Self::Directory(_) => files::make_directory(&layout.copy()).map(drop),
        }
    }

    /// Whether a command has stored objects since the view was last tidied.
    fn may_have_commits(&self, layout: &private::Layout) -> bool {
        matches!(self, Self::Git(git) if git.is_writable)
            && git::sync::tidy::has_own_objects(&layout.copy()).unwrap_or(true)
    }

    /// Frees what the host now has as well. The view must be idle, and all its work delivered.
    fn tidy(&self, layout: &private::Layout, context: Context<'_>) -> io::Result<()> {
        match self {
            Self::Git(git) => git::sync::tidy::drop_delivered_objects(git, layout, context),
            // It is a repository from now on, and gets another kind of copy.
            Self::Directory(directory) if files::exists(&directory.host.join(".git"))? => {
                files::remove_tree(&layout.view)
            }
            Self::Directory(_) => Ok(()),
        }
    }
}
