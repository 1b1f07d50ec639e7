//! Readying a copy for a run, whatever has become of it since the last.

use std::io::{self, ErrorKind};
use std::time::Duration;

use orka_host::{Printable, describe};

use super::Run;
use super::deliver::Progress;
use crate::Error;
use crate::context::Context;
use crate::copies::{Original, PrivateCopy, make_usable};
use crate::files;
use crate::store::{self, Layout, StoreLock};
use crate::sync::Checkpoint;
use crate::trees::Trees;

impl Run<'_> {
    pub(super) fn prepare_copies(&mut self) -> Result<(), Error> {
        for copy in &self.view.copies.copies {
            let prepared = match self.prepare(copy) {
                // It stays covered, in case another repository has taken its place.
                Err(_) if copy.is_orphaned().is_ok_and(|is_lost| is_lost) => copy
                    .original
                    .make_mount_sources(&copy.layout)
                    .map(|()| None),
                other => other,
            };
            self.copies.extend(
                prepared
                    .map_err(Error::Prepare)?
                    .map(|was_unfinished| (copy, was_unfinished)),
            );
        }
        Ok(())
    }

    /// Returns whether an earlier run had left work in the copy. `None` if the host's side is
    /// damaged, so that the copy stays empty.
    fn prepare(&mut self, copy: &PrivateCopy) -> io::Result<Option<bool>> {
        let (store, hidden) = (&copy.layout.store, copy.digest(self.view.copies.hidden)?);
        // A run that took the copy for idle before our record was written may still be changing it.
        StoreLock::wait_for(store)?;
        let checkpoint = copy.checkpoint()?;
        let is_from_earlier_boot = checkpoint
            .as_ref()
            .is_some_and(Checkpoint::is_from_earlier_boot);
        let is_current = |checkpoint: Checkpoint| {
            checkpoint.hidden == hidden
                && !checkpoint.is_outdated
                && checkpoint.is_current_for(|_| true)
        };
        if !is_from_earlier_boot
            && store::undelivered_in(store)?.is_empty()
            && checkpoint.is_some_and(is_current)
        {
            return Ok(Some(false));
        }
        let lock = StoreLock::take(store)?;
        let (is_idle, is_new) = (
            !self.is_used_by_others(&copy.layout)?,
            !copy.has_been_filled()?,
        );
        let (own, others): (Vec<_>, Vec<_>) = store::undelivered_in(store)?
            .into_iter()
            .partition(|layout| layout.directory == copy.layout.directory);
        others
            .iter()
            .try_for_each(|layout| self.deliver_and_remove(layout, &lock))?;
        let follows_a_kill = !own.is_empty();
        // Another run may have made it anew while we waited for the lock.
        let is_from_earlier_boot = is_from_earlier_boot
            && copy
                .checkpoint()?
                .is_none_or(|checkpoint| checkpoint.is_from_earlier_boot());
        // After a power cut, any file that was written shortly before may be empty.
        // But a home has data that is nowhere else, and its settings are checked by parsing them.
        let must_rebuild = is_idle
            && (is_new
                || is_from_earlier_boot
                    && !matches!(copy.original, Original::Home(_))
                    && (!follows_a_kill || self.rescue(&copy.layout, &lock)?));
        let mut errors = if must_rebuild {
            self.rebuild(copy, &lock)?
        } else {
            self.update(copy, &lock, is_idle, follows_a_kill)?
        };
        if is_new {
            // Only disk space is at stake.
            let _ = store::prune(&self.view.copies.root, store, &|layout| {
                Ok(layout.directory == copy.layout.directory || self.is_used_by_others(layout)?)
            });
        }

        let is_unusable = is_new
            && is_idle
            && errors
                .iter()
                .any(|error| error.kind() != ErrorKind::ResourceBusy);
        if is_unusable {
            files::remove_tree(&copy.layout.directory)?;
            copy.layout.mark_delivered()?;
        }
        // A full disk on the host's side must not keep the user from starting what would free it.
        let is_fatal = |error: &io::Error| {
            files::is_system_failure(error)
                && (is_new
                    || matches!(
                        error.kind(),
                        ErrorKind::FileTooLarge | ErrorKind::OutOfMemory
                    ))
        };
        if let Some(position) = errors.iter().position(is_fatal) {
            return Err(errors.swap_remove(position));
        }
        if let Some(error) = errors.first() {
            let state = if is_unusable {
                "is hidden"
            } else {
                "is not up to date in the sandbox"
            };
            self.notify(&format!(
                "{} {state}: {}",
                Printable(copy.original.host()),
                describe(error)
            ));
        }
        // The last pass may well fail for these too, and a passing one need not.
        let lasting = errors.iter().filter(|error| {
            !files::is_system_failure(error) && error.kind() != ErrorKind::ResourceBusy
        });
        self.known_errors.extend(lasting.map(ToString::to_string));
        match is_unusable {
            true => copy
                .original
                .make_mount_sources(&copy.layout)
                .map(|()| None),
            false => Ok(Some(follows_a_kill)),
        }
    }

    /// Makes a pass. A copy that turns out to be outdated, or wrecked by a command, is made anew.
    fn update(
        &self,
        copy: &PrivateCopy,
        lock: &StoreLock,
        is_idle: bool,
        follows_a_kill: bool,
    ) -> io::Result<Vec<io::Error>> {
        if is_idle && follows_a_kill {
            make_usable(&copy.layout.copy(), &copy.original)?;
        }
        let report = self.pass_to_the_end(
            copy,
            lock,
            is_idle,
            Some(copy.digest(self.view.copies.hidden)?),
            Duration::ZERO,
        )?;
        let is_outdated = report.is_outdated;
        let errors = Progress::default().take(report, self.notifier());
        let is_commands_doing = |error: &io::Error| {
            let is_damage = !files::is_system_failure(error)
                || matches!(
                    error.kind(),
                    ErrorKind::FileTooLarge | ErrorKind::IsADirectory | ErrorKind::AlreadyExists
                );
            is_damage && files::path_in_error(error).is_some_and(|path| copy.is_private(path))
        };
        if !is_idle || !errors.iter().all(is_commands_doing) || errors.is_empty() && !is_outdated {
            return Ok(errors);
        }
        if let Some(error) = errors.first() {
            self.notify(&format!(
                "made the sandbox's copy of {} anew ({})",
                Printable(copy.original.host()),
                describe(error)
            ));
        }
        self.rebuild(copy, lock)
    }

    /// Makes the copy from nothing. An old one stays meanwhile, since the new can share its packs.
    fn rebuild(&self, copy: &PrivateCopy, lock: &StoreLock) -> io::Result<Vec<io::Error>> {
        let old = copy.layout.store.join("old");
        files::remove_tree(&old)?;
        if files::exists(&copy.layout.directory)? {
            std::fs::rename(&copy.layout.directory, &old)
                .map_err(|error| files::error_at(&old, error))?;
        }
        let report = self.pass_to_the_end(
            copy,
            lock,
            true,
            Some(copy.digest(self.view.copies.hidden)?),
            Duration::ZERO,
        );
        files::remove_tree(&old)?;
        Ok(Progress::default().take(report?, self.notifier()))
    }

    /// Delivers what a killed run with other options has left, and removes its copy.
    fn deliver_and_remove(&self, layout: &Layout, lock: &StoreLock) -> io::Result<()> {
        if !self.is_used_by_others(layout)? && self.rescue(layout, lock)? {
            files::remove_tree(&layout.directory)?;
            layout.mark_delivered()?;
        }
        Ok(())
    }

    /// Delivers the work in an idle copy, and changes nothing in it. Returns whether all has crossed.
    fn rescue(&self, layout: &Layout, lock: &StoreLock) -> io::Result<bool> {
        let Some((copy, trees)) = PrivateCopy::load(layout)? else {
            return Ok(true);
        };
        make_usable(&layout.copy(), &copy.original)?;
        let context = Context {
            trees: Trees(&trees),
            ..self.context()
        };
        let report = copy.recover(lock, context)?;
        let error = Progress::default().take(report, self.notifier()).pop();
        Ok(error
            .map(|error| self.notify(&Error::Deliver(error).to_string()))
            .is_none())
    }
}
