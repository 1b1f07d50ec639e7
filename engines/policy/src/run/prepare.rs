//! Readying a view for a run, whatever has become of it since the last.

use std::io::{self, ErrorKind};
use std::time::Duration;

use orka_runtime::Printable;
use orka_runtime::failure::describe;

use super::{Progress, Run};
use crate::Error;
use crate::files::{self, record};
use crate::git::sync::tidy::reclaim;
use crate::private::{self, About, Layout, Lease, StoreLock, View};
use crate::sync::{Context, Occasion, Summary};
use crate::trees::Trees;

impl Run<'_> {
    /// `None` if the host's side is damaged, so that the copy stays empty.
    pub(super) fn prepare(&mut self, view: &View) -> io::Result<Option<Lease>> {
        let (lease, hidden) = (Lease::take(&view.layout)?, self.protection.hidden);
        let (abandoned, summary) = (view.abandoned_siblings()?, view.summary()?);
        let is_from_earlier_boot = summary.as_ref().is_some_and(Summary::is_from_earlier_boot);
        let is_current = |summary: Summary| {
            summary.hidden == hidden && !summary.is_outdated && summary.holds_for(|_| true)
        };
        if abandoned.is_empty()
            && !lease.follows_a_kill
            && !is_from_earlier_boot
            && summary.is_some_and(is_current)
        {
            return Ok(Some(lease));
        }

        let lock = StoreLock::take(&view.layout.store)?;
        abandoned
            .into_iter()
            .try_for_each(|layout| self.recover(layout, &lock))?;
        let (is_idle, is_new) = (lease.try_exclusive()?, !view.has_been_filled()?);
        // After a power cut, any file that was written shortly before may be empty.
        let must_rebuild = is_idle
            && (is_new
                || is_from_earlier_boot
                    && (!lease.follows_a_kill || self.rescue(&view.layout, &lock)?));
        let mut errors = if must_rebuild {
            self.rebuild(view, &lock)?
        } else {
            self.update(view, &lock, is_idle, lease.follows_a_kill)?
        };
        if is_new {
            // Only disk space is at stake.
            let _ = private::prune(&self.protection.root, &view.layout.store);
        }

        let is_unusable = is_new
            && is_idle
            && errors
                .iter()
                .any(|error| error.kind() != ErrorKind::ResourceBusy);
        if is_unusable {
            files::remove_tree(&view.layout.view)?;
            lease.remove_marker()?;
        }
        // A full disk on the host's side must not keep the user from starting what would free it.
        let is_fatal = |error: &io::Error| {
            files::is_failure(error)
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
            (self.notify)(&format!(
                "{} {state}: {}",
                Printable(view.place.host()),
                describe(error)
            ));
        }
        // The last pass may well fail for these too, and a passing one need not.
        let lasting = errors
            .iter()
            .filter(|error| !files::is_failure(error) && error.kind() != ErrorKind::ResourceBusy);
        self.known_errors.extend(lasting.map(ToString::to_string));
        match is_unusable {
            true => view.place.make_mount_sources(&view.layout).map(|()| None),
            false => lease.into_shared().map(Some),
        }
    }

    /// Makes a pass. A view that turns out to be outdated, or wrecked by a command, is made anew.
    fn update(
        &self,
        view: &View,
        lock: &StoreLock,
        is_idle: bool,
        follows_a_kill: bool,
    ) -> io::Result<Vec<io::Error>> {
        if is_idle && follows_a_kill {
            reclaim(&view.layout.copy(), &view.place)?;
        }
        let report = self.pass_to_the_end(
            view,
            lock,
            is_idle,
            Some(self.protection.hidden),
            Duration::ZERO,
        )?;
        let is_outdated = report.is_outdated;
        let errors = Progress::default().take(report, self.notify);
        let is_commands_doing = |error: &io::Error| {
            let is_damage = !files::is_failure(error)
                || matches!(
                    error.kind(),
                    ErrorKind::FileTooLarge | ErrorKind::IsADirectory | ErrorKind::AlreadyExists
                );
            is_damage && files::subject_of(error).is_some_and(|path| view.is_private(path))
        };
        if !is_idle || !errors.iter().all(is_commands_doing) || errors.is_empty() && !is_outdated {
            return Ok(errors);
        }
        if let Some(error) = errors.first() {
            (self.notify)(&format!(
                "made the sandbox's copy of {} anew ({})",
                Printable(view.place.host()),
                describe(error)
            ));
        }
        self.rebuild(view, lock)
    }

    /// Makes the view from nothing. An old one stays meanwhile, since the new can share its packs.
    fn rebuild(&self, view: &View, lock: &StoreLock) -> io::Result<Vec<io::Error>> {
        let old = view.layout.store.join("old");
        files::remove_tree(&old)?;
        if files::exists(&view.layout.view)? {
            std::fs::rename(&view.layout.view, &old).map_err(|error| files::about(&old, error))?;
        }
        let report = self.pass_to_the_end(
            view,
            lock,
            true,
            Some(self.protection.hidden),
            Duration::ZERO,
        );
        files::remove_tree(&old)?;
        Ok(Progress::default().take(report?, self.notify))
    }

    /// Delivers what a killed run with other options has left, and removes its view.
    fn recover(&self, layout: Layout, lock: &StoreLock) -> io::Result<()> {
        let lease = Lease::take(&layout)?;
        if lease.try_exclusive()? && self.rescue(&layout, lock)? {
            files::remove_tree(&layout.view)?;
            lease.remove_marker()?;
        }
        Ok(())
    }

    /// Delivers the work in an idle view, and changes nothing in it. Returns whether all has crossed.
    fn rescue(&self, layout: &Layout, lock: &StoreLock) -> io::Result<bool> {
        let Some(About { place, trees }) = record::load(&layout.view.join("about"))? else {
            return Ok(true);
        };
        let view = View {
            place,
            layout: layout.clone(),
        };
        if !view.has_been_filled()? {
            return Ok(true);
        }
        reclaim(&layout.copy(), &view.place)?;
        let follows_power_cut = view
            .summary()?
            .is_none_or(|summary| summary.is_from_earlier_boot());
        let context = Context {
            trees: Trees(&trees),
            ..self.context()
        };
        let report = view.synchronize(
            lock,
            context,
            Occasion::Recovery { follows_power_cut },
            None,
        )?;
        let error = Progress::default().take(report, self.notify).pop();
        Ok(error
            .map(|error| (self.notify)(&Error::Deliver(error).to_string()))
            .is_none())
    }
}
