//! The watcher's first thread, which answers each change at once and never searches a tree.
//!
//! It does one small thing at a time, and reads the events again in between. So however much else is
//! going on, a secret that has been saved waits only for the step that is under way.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use orka_host::{Printable, waiting};
use orka_policy::Run;
use orka_policy::shadow::{self, Mount, PathMatcher, Reason};
use orka_runtime::failure::{During, Step};

use super::Error;
use super::directories::{Directories, Level};
use super::events::{Arrival, Events};
use super::messages::Messages;
use super::own_files::OwnFiles;
use super::pace::Pace;
use super::reconciler::{MountReconciler, Restored};
use super::searcher::{Queues, Task};
use super::tree_roots::TreeRoots;

/// How long less urgent work may keep this thread from the events.
const LONGEST_STEP: Duration = Duration::from_micros(250);
/// Each secret file costs a watch, which shows a new hard link to it in a directory that has none.
const MOST_WATCHED_SECRETS: usize = 256;

pub(super) struct Responder<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) mounts: MountReconciler<'a>,
    pub(super) matcher: PathMatcher,
    pub(super) roots: TreeRoots<'a>,
    pub(super) directories: &'a Directories<'a>,
    pub(super) own_files: &'a OwnFiles<'a>,
    pub(super) events: Events<'a>,
    pub(super) queues: &'a Queues,
    pub(super) messages: Messages<'a>,
    pub(super) procfs: Option<&'a OwnedFd>,
    pub(super) watched_secrets: BTreeSet<PathBuf>,
}

impl Responder<'_> {
    /// Watches what matters most, before any search begins.
    pub(super) fn start(&mut self, trees: &[PathBuf]) -> Result<(), Error> {
        // A project's root is the likeliest place for its first secret.
        trees
            .iter()
            .for_each(|tree| self.directories.watch(tree, Level::Secret));
        self.mounts.watch_mounts(Path::new("/"));
        self.restore(Path::new("/"))?;
        Ok(self.mounts.keep_substitutes()?)
    }

    /// Returns when the process behind the pidfd `sandbox` has ended. `news` is from the supervisor.
    pub(super) fn run(
        &mut self,
        sandbox: BorrowedFd<'_>,
        news: Option<BorrowedFd<'_>>,
    ) -> Result<(), Error> {
        let (mut pace, mut is_busy) = (Pace::default(), false);
        let signals = self.directories.signals.descriptor();
        let sources = [
            None,
            self.events.inotify,
            signals,
            news,
            Some(self.queues.has_tasks.as_fd()),
        ];
        let sources = sources.map(|source| source.unwrap_or(sandbox));
        let mut started = Instant::now();
        loop {
            let recount = self.own_files.next_recount();
            let pause = recount.map(|due| due.saturating_duration_since(Instant::now()));
            let limit = is_busy.then_some(Duration::ZERO).or(pause);
            let ready = waiting::for_any(sources, limit).during(Step::UpdateMounts)?;
            let [has_ended, _, has_signals, has_news, has_tasks] = ready;
            pace.note_round(started.elapsed());
            started = Instant::now();
            if has_tasks {
                let _ = rustix::io::read(&self.queues.has_tasks, &mut [0; 8]);
            }
            if has_news {
                self.own_files.update();
            }
            if has_signals {
                self.look_at_all_in(&self.directories.signals.changed())?;
            }
            let had_events = self.serve_urgent()?;
            is_busy = self.serve_others()?;
            if has_ended && !(had_events && started.elapsed() < LONGEST_STEP) {
                self.messages.finish();
                return Ok(());
            }
            if let Some(procfs) = self
                .procfs
                .filter(|_| recount.is_some() && !ready.contains(&true))
            {
                self.own_files.recount(procfs);
            }
            if let Some(rest) = pace.rest(started.elapsed()).filter(|_| !is_busy) {
                waiting::for_any([sandbox], Some(rest)).during(Step::UpdateMounts)?;
            }
        }
    }

    /// Returns whether there were any events.
    fn serve_urgent(&mut self) -> Result<bool, Error> {
        let had_events = self.events.read().during(Step::UpdateMounts)?;
        let mut paths = Vec::new();
        while let Some(arrival) = self.events.urgent.pop_front() {
            self.note_arrival(&arrival)?;
            paths.push(arrival.path);
        }
        for path in std::mem::take(&mut self.events.taken_over) {
            // The command may have put another file there since.
            if let Some(reason) = self.matcher.reason_for(&path, false)
                && !self.own_files.contain(&path)
            {
                self.hide(&path, Mount::EmptyFile, &reason, Cause::HostsWrite)?;
            }
            paths.push(path);
        }
        if std::mem::take(&mut self.events.has_overflowed) {
            self.events.openings = Default::default();
            self.own_files.forget_files();
            self.mounts.watch_mounts(Path::new("/"));
            self.restore(Path::new("/"))?;
            self.look_at_all_in(&self.directories.guarded())?;
            paths = vec!["/".into()];
        }
        paths.append(&mut self.events.changed);
        self.queues.search(paths);
        Ok(had_events)
    }

    /// Works for a moment on the other directories' arrivals and on the searches' results. Returns
    /// whether there may be more.
    fn serve_others(&mut self) -> Result<bool, Error> {
        let (started, mut paths) = (Instant::now(), Vec::new());
        let is_busy = loop {
            if !self.events.urgent.is_empty() || started.elapsed() > LONGEST_STEP {
                break true;
            } else if let Some(arrival) = self.events.ordinary.pop_front() {
                self.note_arrival(&arrival)?;
                paths.push(arrival.path);
            } else if let Some(task) = self.queues.next_task() {
                self.carry_out(task)?;
            } else {
                break !self.events.changed.is_empty() || !self.events.taken_over.is_empty();
            }
        };
        self.queues.search(paths);
        self.mounts.sweep()?;
        Ok(is_busy)
    }

    /// For directories in which something has arrived, but it is not known what.
    fn look_at_all_in(&mut self, directories: &[PathBuf]) -> Result<(), Error> {
        for directory in directories {
            self.restore(directory)?;
            for entry in directory
                .read_dir()
                .into_iter()
                .flatten()
                .map_while(Result::ok)
            {
                if entry.file_type().is_ok_and(|kind| kind.is_file())
                    && self.matcher.may_hide(entry.file_name().as_encoded_bytes())
                {
                    self.note_arrival(&Arrival {
                        path: entry.path(),
                        is_directory: false,
                        draft_of: None,
                    })?;
                }
            }
        }
        self.queues.search(directories.to_vec());
        Ok(())
    }

    /// Covers a file that a pattern matches. Links and directories need a search.
    fn note_arrival(
        &mut self,
        Arrival {
            path,
            is_directory,
            draft_of,
        }: &Arrival,
    ) -> Result<(), Error> {
        if *is_directory {
            self.mounts.forget_pins(path);
            self.mounts.watch_mounts(path);
        }
        if self.mounts.has_mounts_in(path) {
            self.restore(path)?;
        }
        let original = draft_of.as_ref().unwrap_or(path);
        let name = original.file_name().unwrap_or_default().as_encoded_bytes();
        let reason = (!is_directory && self.matcher.may_hide(name))
            .then(|| self.matcher.reason_for(original, false))
            .flatten();
        self.roots.check(path, reason.is_some())?;
        if let Some(reason) = reason
            && path.symlink_metadata().is_ok_and(|found| found.is_file())
            && !self.own_files.contain(original)
        {
            self.hide(path, Mount::EmptyFile, &reason, Cause::Arrival(original))?;
        }
        Ok(())
    }

    fn carry_out(&mut self, task: Task) -> Result<(), Error> {
        match task {
            // The command may have replaced the file since the search saw it.
            Task::Hide(path, _) if self.own_files.contain(&path) => {}
            Task::Hide(path, hidden) => {
                let reason = hidden.reason.clone();
                self.hide(&path, hidden.into_mount(), &reason, Cause::Arrival(&path))?;
            }
            Task::Guard(path, guard) => self.mounts.guard(&path, guard)?,
            Task::Match(matcher) => self.matcher = matcher,
            Task::Say(line) => self.messages.say(line),
            Task::Fail(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn restore(&mut self, within: &Path) -> Result<(), Error> {
        for Restored {
            host,
            dest,
            is_shadow,
        } in self
            .mounts
            .restore(within, |path| self.own_files.contain(path))?
        {
            let doubt = if is_shadow {
                self.check_exposure(&host, &host)?
            } else {
                ""
            };
            self.messages.say(format!(
                "protected {} again after it was replaced{doubt}",
                Printable(&dest)
            ));
        }
        Ok(())
    }

    fn hide(
        &mut self,
        path: &Path,
        mount: Mount,
        reason: &Reason,
        cause: Cause<'_>,
    ) -> Result<(), Error> {
        let is_file = matches!(mount, Mount::EmptyFile);
        let shown_at = self.mounts.hide(path, mount)?;
        if is_file && reason.is_secret() {
            self.watch_secret(path);
        }
        let Some(dest) = shown_at else {
            self.events.openings.take(path);
            return Ok(());
        };
        let dest = Printable(&dest);
        let secret = match cause {
            Cause::Arrival(original) => original,
            Cause::HostsWrite => path,
        };
        let doubt = if is_file {
            self.check_exposure(path, secret)?
        } else {
            ""
        };
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let line = match cause {
            Cause::HostsWrite => Some(format!(
                "shadowed {dest}, which the command had made, because the host has written to it: {reason}{doubt}"
            )),
            _ if self.own_files.are_incomplete() => Some(format!(
                "shadowed {dest}, which appeared during the run: {reason}; the command may have made it, but that cannot be told here"
            )),
            // An editor makes several copies at each save.
            _ if secret != path
                || shadow::is_copy_of(name, |original| self.matcher.may_hide(original)) =>
            {
                None
            }
            _ => Some(format!(
                "shadowed {dest}, which appeared during the run: {reason}{doubt}"
            )),
        };
        line.into_iter().for_each(|line| self.messages.say(line));
        self.run.note_shadowed(path);
        Ok(())
    }

    fn watch_secret(&mut self, path: &Path) {
        if self.watched_secrets.len() == MOST_WATCHED_SECRETS
            && self
                .watched_secrets
                .first()
                .is_some_and(|first| !first.exists())
        {
            self.watched_secrets.retain(|secret| secret.exists());
        }
        if self.watched_secrets.len() < MOST_WATCHED_SECRETS || self.watched_secrets.contains(path)
        {
            self.watched_secrets.insert(path.to_owned());
            self.directories.watch_secret(path);
        }
    }

    /// Tells the user to rotate `secret` if `path`, which has just been covered, was opened before that.
    /// Returns what to add to a message if that cannot be ruled out.
    fn check_exposure(&mut self, path: &Path, secret: &Path) -> Result<&'static str, Error> {
        let was_opened = self
            .events
            .was_opened(path, self.procfs)
            .during(Step::UpdateMounts)?;
        if was_opened == Some(true) {
            self.messages.report_exposed(secret);
        }
        Ok(was_opened.map_or(
            "; a command that was waiting for it may have read it first",
            |_| "",
        ))
    }
}

/// Why a path needs a cover only now.
#[derive(Clone, Copy)]
enum Cause<'a> {
    /// It is new, and is this secret or a draft of it.
    Arrival(&'a Path),
    HostsWrite,
}
