//! A run: all that is written to the host for a job, apart from the command's own work.
//!
//! [`Run::begin`] takes a [record], creates what the plan calls for, opens the run in the
//! trust journals and brings the private copies up to date. [`Run::finish`] delivers the command's
//! work and undoes the rest. If the run is killed in between, the record lets a later launch finish
//! it: see [`recovery`].

mod deliver;
mod in_use;
mod links;
mod prepare;
mod record;
mod recovery;
mod scratch;
mod wakeup;
mod watching;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use orka_host::{FileError, Outcome, Printable, host_path};

use crate::copies::PrivateCopy;
use crate::etc::EtcCopy;
use crate::store::Layout;
use crate::trust;
use crate::trust::journal::{self, Journal, Time};
use crate::{Caller, Error, PackageCache, PendingWrite, View, files, git};
use deliver::Progress;
use links::Links;
use record::{Duties, RunRecord};

pub(crate) use in_use::{CachesInUse, is_written_to, with_idle_record};

/// A file's stamp can be this far behind the clock, in nanoseconds.
const STAMP_LAG: Time = 50_000_000;

/// A job that has begun. An engine runs the command, and must then call [`Run::finish`].
#[derive(Debug)]
pub struct Run<'a> {
    view: &'a View,
    /// `None` if the run leaves nothing to do, or the caller has nowhere to keep records.
    record: Option<RunRecord>,
    start: Time,
    journals: Vec<Journal>,
    links: Links,
    /// The private copies that are ready, each with whether an earlier run has left work in it.
    copies: Vec<(&'a PrivateCopy, bool)>,
    /// The directory of each of the view's scratch trees, or none at all.
    scratch: Vec<PathBuf>,
    lost_writes: OnceLock<Vec<PathBuf>>,
    started: SystemTime,
    /// The id of the process that began it.
    launcher: u32,
    /// The errors that the launch has told of, and gone on in spite of.
    known_errors: BTreeSet<String>,
    progress: Mutex<Progress>,
    is_finished: AtomicBool,
    is_forked: AtomicBool,
}

impl<'a> Run<'a> {
    /// Readies the host for the job that `view` was planned for.
    pub fn begin(view: &'a View) -> Result<Self, Error> {
        view.pending_writes
            .iter()
            .try_for_each(PendingWrite::apply)?;
        view.copies.discovery.overview.cache.save();
        view.etc.iter().try_for_each(EtcCopy::create_if_missing)?;
        let mut run = Self {
            view,
            record: None,
            start: 0,
            journals: Vec::new(),
            links: Links::read(&view.unprotected_links),
            copies: Vec::new(),
            scratch: Vec::new(),
            lost_writes: OnceLock::new(),
            started: SystemTime::now(),
            launcher: std::process::id(),
            known_errors: BTreeSet::new(),
            progress: Mutex::default(),
            is_finished: AtomicBool::new(false),
            is_forked: AtomicBool::new(false),
        };
        if let Some(snapshot) = &view.snapshot {
            snapshot.take(run.context()).map_err(Error::Snapshot)?;
        }
        // What is delivered is a command's work too, so the journals are opened first.
        let begun = run.open_record().and_then(|()| run.prepare_copies());
        begun.inspect_err(|_| run.close_record(view.copies.copies.iter()))?;
        view.package_cache.iter().for_each(PackageCache::note_use);
        run.provide_scratch();
        Ok(run)
    }

    /// Brings the copy of `/etc` up to date. If it [needs that](EtcCopy::needs_check), call this before the command starts.
    pub fn check_etc(&self) -> Result<(), Error> {
        Ok(self.view.etc.iter().try_for_each(EtcCopy::update)?)
    }

    /// Finishes the runs that were killed. [`Run::begin`] does so too. Call this before
    /// [`crate::plan`] if the plan depends on paths that such a run had to keep free.
    pub fn finish_killed(caller: &Caller) -> Result<(), Error> {
        let (records, notify) = (caller.records(), caller.notify);
        let state = records.directory();
        let recover = |duties: &Duties| recovery::finish_killed(duties, &records, notify);
        let finished = record::recover_all(&state.join(record::DIRECTORY), &recover)
            .and_then(|()| recovery::finish_killed_before_0_3(&state.join("vacant-v1"), notify));
        match finished {
            Err(error) if records.can_be_kept() => Err(FileError::of("read", state)(error).into()),
            _ => Ok(()),
        }
    }

    /// Delivers the rest of the command's work, and says what is held or looks dangerous. Call it
    /// once nothing of the sandbox is left, with the engine's result.
    ///
    /// `is_commands` says which files the command is certain to have made. If both the engine and
    /// the delivery have failed, the user is told of the second error and the first is returned.
    pub fn finish<E: From<Error> + Display>(
        &self,
        ran: Result<Outcome, E>,
        is_commands: &dyn Fn(&Path) -> bool,
    ) -> Result<Outcome, E> {
        if self.is_finished.swap(true, Ordering::Relaxed) {
            return ran;
        }
        let (view, mut progress) = (self.view, self.progress());
        self.forget_shadowed();
        let delivery = self.deliver_copies(&mut progress);
        view.copies
            .watched
            .iter()
            .for_each(|path| self.hold_appeared(path, is_commands, &mut progress));
        self.report(&progress);
        self.empty_scratch();
        self.close_record(delivery.unfinished.into_iter());
        drop(delivery.locks);

        let suspicious =
            git::inspect::after_run(&view.copies.discovery, self.context(), self.started);
        suspicious.iter().for_each(|notice| self.notify(notice));
        view.copies.discovery.overview.cache.save();
        self.links.restore(self.notifier());
        let mut errors = delivery.errors;
        if view.copies.is_root_temporary && errors.is_empty() {
            errors.extend(files::remove_tree(&view.copies.root).err());
        }

        let mut errors = errors.into_iter().map(Error::Deliver);
        let result =
            ran.and_then(|outcome| errors.next().map_or(Ok(outcome), |error| Err(error.into())));
        errors.for_each(|error| self.notify(&error.to_string()));
        if let (Some(root), Ok(Outcome::Exited(1..=128))) = (&view.copies.outer_work_tree, &result)
        {
            self.notify(&format!(
                "the rest of the repository at {}, with its git data, is outside the sandbox; --repo shows it",
                Printable(root)
            ));
        }
        result
    }

    /// [`Run::finish`], for a forked process whose parent has been killed. The caller's own code
    /// cannot safely run there, so messages go to standard error.
    pub fn finish_in_fork(&self) {
        self.is_forked.store(true, Ordering::Relaxed);
        let killed = Outcome::Exited(128 + libc::SIGKILL as u8);
        if let Err(error) = self.finish::<Error>(Ok(killed), &|_| false) {
            orka_host::say(error);
        }
    }

    /// What a forked process has to keep open if it is to call [`Run::finish_in_fork`].
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let journals = self.journals.iter().map(|journal| journal.file.as_fd());
        self.record.iter().map(AsFd::as_fd).chain(journals)
    }

    fn notifier(&self) -> fn(&str) {
        match self.is_forked.load(Ordering::Relaxed) {
            true => |line| orka_host::say(line),
            false => self.view.notify,
        }
    }

    fn notify(&self, line: &str) {
        self.notifier()(line);
    }

    fn recover(&self, killed: &Duties) -> bool {
        recovery::finish_killed(killed, &self.view.copies.records, self.notifier())
    }

    fn other_runs(&self) -> io::Result<Vec<Duties>> {
        let recover = |killed: &Duties| self.recover(killed);
        self.record
            .as_ref()
            .map_or(Ok(Vec::new()), |record| record.others(&recover))
    }

    /// Whether another run uses the copy. If none does, none will until its store is unlocked.
    fn is_used_by_others(&self, layout: &Layout) -> io::Result<bool> {
        let directory = layout.directory.as_os_str();
        Ok(self
            .other_runs()?
            .iter()
            .any(|run| run.copies.iter().any(|copy| copy == directory)))
    }

    fn duties(&self) -> Result<Duties, Error> {
        let view = self.view;
        let bytes = |paths: &[PathBuf]| paths.iter().map(OsString::from).collect();
        let mut journals = Vec::new();
        for tree in &view.writable {
            journals.extend(host_path::target_status(tree)?.map(|tree| tree.ino()));
        }
        let packages = view
            .package_cache
            .iter()
            .map(|cache| cache.directory.as_path());
        let caches = packages.chain(view.etc.iter().map(EtcCopy::directory));
        Ok(Duties {
            start: 0,
            caches: caches
                .filter_map(Path::file_name)
                .map(OsString::from)
                .collect(),
            journals,
            copies: view
                .copies
                .copies
                .iter()
                .filter(|_| view.copies.are_shared())
                .map(|copy| copy.layout.directory.clone().into())
                .collect(),
            must_not_exist: Vec::new(),
            watched: bytes(&view.copies.watched),
            scratch: (!view.scratch.is_empty()).then(OsString::new),
        })
    }

    fn open_record(&mut self) -> Result<(), Error> {
        let (mut duties, records) = (self.duties()?, &self.view.copies.records);
        if duties == Duties::default() {
            return Ok(());
        }
        let directory = records.directory().join(record::DIRECTORY);
        let failed = |path: &Path| {
            let path = path.to_owned();
            move |source| trust::Error::Write { path, source }
        };
        // Every run that the search for records misses has a later start than this.
        let searched_at = journal::now() - STAMP_LAG;
        let (record, is_alone) =
            match RunRecord::claim(&directory, &|killed| self.recover(killed), &|name| {
                drop(files::remove_tree(&self.view.scratch_root.join(name)))
            }) {
                // Where no records can be kept, every file is suspect, and no copy is shared.
                Err(_) if !records.can_be_kept() && !self.view.copies.are_shared() => return Ok(()),
                claimed => claimed.map_err(failed(&directory))?,
            };
        let record = self.record.insert(record);
        // Stamps lag behind the clock, so the start is one of them.
        self.start = record
            .stamp()
            .map_err(failed(&directory))?
            .min(journal::now());
        duties.start = self.start;
        duties.scratch = duties
            .scratch
            .map(|_| self.view.scratch_root.join(record.name()).into());
        record.write(&duties).map_err(failed(&directory))?;
        for inode in duties.journals {
            let path = records.journal_of(inode);
            match self.open_journal(path.clone(), is_alone.then_some(searched_at)) {
                Err(_) if !records.can_be_kept() => break,
                opened => self.journals.push(opened.map_err(failed(&path))?),
            }
        }
        Ok(())
    }

    fn open_journal(&self, path: PathBuf, alone_at: Option<Time>) -> io::Result<Journal> {
        let mut journal = Journal::open(path)?;
        // Our record is in place by now, so of two runs at most one finds no other that uses the journal.
        let uses_it = |run: &Duties| {
            let records = &self.view.copies.records;
            run.start == 0
                || run
                    .journals
                    .iter()
                    .any(|&inode| records.journal_of(inode) == journal.path)
        };
        if journal.needs_compacting()? && !self.other_runs()?.iter().any(uses_it) {
            journal.compact(self.start)?;
        }
        journal.begin(self.start, alone_at)?;
        Ok(journal)
    }

    /// Does the duties in the record, and lets go of it. `unfinished` copies may still hold work.
    fn close_record(&self, unfinished: impl Iterator<Item = &'a PrivateCopy>) {
        let unmarked = unfinished
            .filter(|copy| copy.layout.mark_undelivered().is_err())
            .count();
        let Some(record) = &self.record else { return };
        let end = journal::now();
        // A failure leaves the run open in a journal, which can only make later ones hide more.
        if record.stamp().is_ok() {
            self.journals
                .iter()
                .for_each(|journal| drop(journal.end(self.start, end)));
        }
        record.release(unmarked == 0);
    }
}
