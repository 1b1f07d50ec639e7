//! Knowing for certain that the command, and not the host, made a file.
//!
//! A seccomp filter holds each call that creates a name. If the name is at or below a watched
//! path, or a shadow pattern matches it, a thread of the launcher creates it exclusively in the
//! command's place, and records the inode.
//!
//! The kernel carries out every other call as usual, and so it does after any error. This
//! is therefore no security boundary: a command can make a file that is not recorded.
//!
//! A filter chain can have only one listener, so the same thread records the command's lookups for
//! `--explain`, and announces its calls of `listen`.

mod call;
mod caller;
mod creator;
mod inode;
mod interest;
mod lookups;
pub(crate) mod news;
mod restricted;
mod supervisor;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use orka_host::waiting;
use orka_policy::View;
use orka_runtime::failure::{During, Result, Step};
use orka_runtime::sandbox::{Action, Source};
use orka_runtime::{Child, Sandbox};
use rustix::event::EventfdFlags;

use crate::listen_calls::ListenCalls;
use call::Held;
use interest::Interest;
use news::Link;
use supervisor::Seen;

pub(crate) use inode::Inode;
pub(crate) use lookups::{Lookups, Use};

/// What the command of one launch made at or below some host paths.
#[derive(Debug, Default)]
pub struct Creations {
    interest: Interest,
    held: Held,
    pub(crate) listen_calls: Arc<ListenCalls>,
    records_lookups: bool,
    seen: OnceLock<Seen>,
}

impl Creations {
    /// Watches these real host paths wherever they show in `sandbox`, whose mounts must be final.
    /// Unless a writable bind holds one of them, the sandbox stays as it is.
    pub fn watch(paths: &[PathBuf], sandbox: &mut Sandbox) -> Self {
        // The supervisor is outside the command's Landlock domain, which allows writes only here.
        let is_writable = |path: &&PathBuf| {
            sandbox.filesystem.iter().any(|operation| {
                matches!(&operation.action, Action::Bind(bind) if bind.is_writable()
                    && matches!(&bind.source, Source::Path(tree) | Source::Resolved(tree)
                        if path.starts_with(tree)))
            })
        };
        let mut creations = Self::default();
        creations.interest.watched = paths.iter().filter(is_writable).cloned().collect();
        if !creations.interest.watched.is_empty() {
            creations.hold(Held::All, sandbox);
        }
        creations
    }

    /// Also tells the shadow watcher which matching files are the command's.
    pub(crate) fn record_matches(&mut self, view: &View, sandbox: &mut Sandbox) {
        if view.trees.iter().any(|tree| tree.writable) {
            self.interest.add_patterns(view);
            // The built-in patterns match no directory.
            let has_patterns = view.shadows.trees_with_patterns().next().is_some();
            self.hold(
                if has_patterns {
                    Held::All
                } else {
                    Held::AllButMkdir
                },
                sandbox,
            );
        }
    }

    fn hold(&mut self, held: Held, sandbox: &mut Sandbox) {
        if held > self.held {
            self.held = held;
            sandbox.supervision.notifying_filter = call::filter(held, &[]);
        }
    }

    /// Also records each path that the command looks up, which slows every such call.
    pub(crate) fn record_lookups(&mut self, sandbox: &mut Sandbox) {
        self.records_lookups = true;
        let calls = Vec::from_iter(lookups::calls());
        sandbox.supervision.notifying_filter = call::filter(self.held, &calls);
    }

    /// For a second launch, after one whose command never ran.
    pub(crate) fn forget(&mut self) {
        self.seen.take();
    }

    /// `None` until [`Supervising`] is dropped, and if there was no listener to record them with.
    pub(crate) fn lookups(&self) -> Option<&Lookups> {
        self.seen.get()?.lookups.as_ref()
    }

    /// Answers the command's calls until the result is dropped. `None` if it makes none.
    ///
    /// This waits until the command starts, so call it after any pause of the set-up. Call it from
    /// the thread that has spawned `child`, whose blocked signals the new one must inherit.
    pub fn supervise(&self, child: &mut Child<'_>) -> Result<Option<Supervising<'_>>> {
        self.supervise_and_tell(child, Arc::default(), &[])
    }

    /// As [`Creations::supervise`], with a `link` to the shadow watcher. It may wait until `child`
    /// is five milliseconds old, but not once one of `sources` has input.
    pub(crate) fn supervise_and_tell(
        &self,
        child: &mut Child<'_>,
        link: Arc<Link>,
        sources: &[BorrowedFd<'_>],
    ) -> Result<Option<Supervising<'_>>> {
        if child.sandbox().supervision.notifying_filter.is_none() {
            return Ok(None);
        }
        let listener = child.receive_listener()?;
        // A thread takes a twentieth of a launch, and a short command that creates nothing needs none.
        if let Some(listener) = listener.as_ref().map(AsFd::as_fd)
            && (child.ends_at_once_and_leaves_idle(&[&[listener], sources].concat())?
                || supervisor::has_hung_up(listener))
        {
            return Ok(None);
        }
        let stop = rustix::event::eventfd(0, EventfdFlags::CLOEXEC).during(Step::Supervise)?;
        let sandbox = child.pidfd().try_clone_to_owned().during(Step::Supervise)?;
        let stopper = Arc::new(Stopper { stop, sandbox });
        let (interest, own) = (self.interest.clone(), stopper.clone());
        let records_lookups = self.records_lookups;
        let listen_calls = (self.held > Held::None).then(|| self.listen_calls.clone());
        let supervise = move || {
            let listen_calls = listen_calls.as_deref();
            // The command's calls would otherwise wait for ever, or fail with `ENOSYS`.
            supervisor::run(
                listener,
                &own.stop,
                interest,
                &link,
                listen_calls,
                records_lookups,
            )
            .inspect_err(|_| own.stop_all())
        };
        let thread = std::thread::Builder::new()
            .spawn(supervise)
            .during(Step::Supervise)?;
        Ok(Some(Supervising {
            creations: self,
            thread: Some(thread),
            stopper,
        }))
    }

    /// Whether the inode now at `host_path` is one that the command created at a watched path, or
    /// renamed to one. That says nothing of who wrote to it since, or of a directory's entries.
    ///
    /// It is false until [`Supervising`] is dropped, and so in a process that was forked earlier.
    /// It takes no lock, and does not follow a link at the end of the path.
    pub fn made(&self, host_path: &Path) -> bool {
        self.seen.get().is_some_and(|Seen { made, .. }| {
            matches!(Inode::at(host_path), Ok(Some(inode)) if made.inodes.contains(&inode))
        })
    }
}

/// The supervisor's thread. Dropping it kills the sandbox, which could not create a file without it.
#[derive(Debug)]
pub struct Supervising<'a> {
    creations: &'a Creations,
    thread: Option<JoinHandle<Result<Seen>>>,
    stopper: Arc<Stopper>,
}

#[derive(Debug)]
struct Stopper {
    /// An eventfd that ends the thread.
    stop: OwnedFd,
    /// A pidfd of the sandbox's first process.
    sandbox: OwnedFd,
}

impl Stopper {
    fn stop_all(&self) {
        // Without the listener, a command that is still dying would see its calls fail with `ENOSYS`.
        if rustix::process::pidfd_send_signal(&self.sandbox, rustix::process::Signal::KILL).is_ok()
        {
            let _ = waiting::for_any([self.sandbox.as_fd()], None);
        }
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
    }
}

impl Supervising<'_> {
    /// Ends the thread, and returns the failure for which it has killed the sandbox, if there was one.
    pub fn finish(&mut self) -> Result<()> {
        if let Some(thread) = self.thread.take() {
            self.stopper.stop_all();
            let _ = self
                .creations
                .seen
                .set(thread.join().unwrap_or(Ok(Seen::default()))?);
        }
        Ok(())
    }
}

impl Drop for Supervising<'_> {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
