//! Keeping shadows in place while the host changes the trees under a running sandbox.
//!
//! A process of ours does it, outside the sandbox's PID namespace and the caller's session, where
//! neither the command nor Ctrl-Z can stop it. It sees the host's files and mounts in the
//! sandbox's namespace. If it fails, or is killed, the sandbox ends.
//!
//! For example, an editor on the host saves `.env` by renaming a new file over it, and the kernel
//! drops the mount that was on the old one. inotify reports the rename. The [`responder`] finds that the
//! sandbox shows the host's file there, and mounts an empty one on it. It then asks the [`openings`]
//! whether anyone was quicker. Last, the [`searcher`] looks for other names that the new file has.

mod directories;
mod error;
mod events;
mod messages;
mod mount_table;
mod openings;
mod own_files;
mod pace;
mod quota;
mod reconciler;
mod responder;
mod searcher;
mod signals;
mod tree_roots;

pub use error::Error;
pub(crate) use messages::rotation_advice;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use orka_host::waiting;
use orka_policy::{Run, View};
use orka_runtime::failure::{During, Step};
use orka_runtime::sandbox::{Handle, Kinds, Sandbox};
use orka_runtime::sys::{self, Urgency};
use orka_runtime::{Child, LiveRoot};
use rustix::event::EventfdFlags;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, Signal};

use crate::creations::news::Link;
use directories::Directories;
use events::Events;
use messages::Messages;
use mount_table::MountTable;
use own_files::OwnFiles;
use quota::Quota;
use reconciler::MountReconciler;
use responder::Responder;
use searcher::{Queues, Searcher};
use tree_roots::TreeRoots;

/// What [`Watcher::start`] needs among the sandbox's handles.
pub const HANDLES: [Handle; 2] = [Handle::Namespace(Kinds::CLONE_NEWNS), Handle::Staging];

/// How long the launcher waits for the watcher to go through the last events.
const LAST_EVENTS: Duration = Duration::from_secs(1);

/// The watching process. Dropping this ends it.
#[derive(Debug)]
pub struct Watcher {
    /// `None` once it has been reaped.
    process: Option<Pid>,

    /// The launcher's end of a socket, whose closing tells the process that the launcher has died.
    launcher_socket: OwnedFd,
    /// Kept until the process has ended, which would otherwise have to wait for inotify to close.
    _link: Arc<Link>,
}

/// What the watching process works with.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct WatcherConfig<'a> {
    pub view: &'a View,
    /// If the launcher is killed, the watching process finishes this in its place.
    pub run: &'a Run<'a>,
    pub(crate) link: &'a Arc<Link>,
}

impl Watcher {
    /// Starts watching, if the sandbox asks for that and does not end at once. `received` is what is
    /// left of its handles, if they have been taken.
    pub fn start(
        child: &mut Child<'_>,
        received: Option<Vec<OwnedFd>>,
        config: WatcherConfig<'_>,
    ) -> Result<Option<Self>, Error> {
        if !child.sandbox().supervision.handles.ends_with(&HANDLES) || child.ends_at_once()? {
            return Ok(None);
        }
        let handles = received.map_or_else(|| child.handles(), Ok)?;
        let handles = <[_; 2]>::try_from(handles).map_err(|_| Error::Lost)?;
        // These are made now if they do not exist yet, so that both processes have them.
        let shared = [config.link.inotify().ok(), config.link.reader()];
        let (sandbox, init) = (child.sandbox(), child.pidfd());
        let (launcher_socket, far_end) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )
        .during(Step::UpdateMounts)?;
        let run = || {
            let kept = handles
                .iter()
                .map(AsFd::as_fd)
                .chain([init, far_end.as_fd()])
                .chain(shared.into_iter().flatten())
                .chain(config.run.descriptors());
            let kept = kept.map(|descriptor| descriptor.as_raw_fd()).collect();
            // SAFETY: this runs in the forked process, which never returns from this closure. It
            // uses only the descriptors in `kept`, among which are those that `config` needs.
            #[allow(unsafe_code)]
            let closed = unsafe { sys::close_all_except(kept) }.during(Step::Descriptors);
            let watched = closed
                .map_err(Error::from)
                .and_then(|()| watch(sandbox, init, &far_end, handles, config));
            let Err(error) = watched else {
                return 0;
            };
            let _ = rustix::process::pidfd_send_signal(init, Signal::KILL);
            orka_host::say(error);
            1
        };
        // SAFETY: the watcher shares no lock or mutable state with the launcher's other threads, and
        // calls no code of the caller's.
        #[allow(unsafe_code)]
        let process = unsafe { sys::fork(run) }.during(Step::UpdateMounts)?;
        let watch = Self {
            process: Some(process),
            launcher_socket,
            _link: config.link.clone(),
        };
        child.die_with(
            rustix::process::pidfd_open(process, PidfdFlags::empty()).during(Step::UpdateMounts)?,
        );
        Ok(Some(watch))
    }

    /// The secrets that were opened while they had no cover. Call it once the sandbox has ended.
    pub fn exposed_files(&self) -> Vec<PathBuf> {
        let (mut received, mut buffer) = (Vec::new(), [0; 4096]);
        // Each path ends in a NUL, and an empty one ends the list.
        while received != b"\0" && !received.ends_with(b"\0\0") {
            let is_ready =
                waiting::for_any([&self.launcher_socket], Some(LAST_EVENTS)) == Ok([true]);
            match is_ready.then(|| rustix::io::read(&self.launcher_socket, &mut buffer)) {
                Some(Ok(length @ 1..)) => received.extend(&buffer[..length]),
                _ => break,
            }
        }
        let paths = received
            .split(|&byte| byte == 0)
            .filter(|path| !path.is_empty());
        paths.map(|path| OsStr::from_bytes(path).into()).collect()
    }

    /// Checks, once the sandbox has been killed, that this was not because the watcher failed.
    pub fn finish(mut self) -> Result<(), Error> {
        self.reap().then_some(()).ok_or(Error::Lost)
    }

    /// Waits for the process, and says whether it had seen the sandbox through.
    fn reap(&mut self) -> bool {
        let Some(process) = self.process.take() else {
            return true;
        };
        if rustix::net::send(&self.launcher_socket, &[0], SendFlags::NOSIGNAL).is_err() {
            let _ = rustix::process::kill_process(process, Signal::KILL);
        }
        waiting::reap(process).is_ok_and(|status| status.exit_status() == Some(0))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some(process) = self.process {
            let _ = rustix::process::kill_process(process, Signal::KILL);
        }
        self.reap();
    }
}

fn watch(
    sandbox: &Sandbox,
    init: BorrowedFd<'_>,
    launcher_socket: &OwnedFd,
    handles: [OwnedFd; 2],

    config: WatcherConfig<'_>,
) -> Result<(), Error> {
    rustix::process::setsid().during(Step::Session)?;
    rustix::thread::set_name(c"sandbox-watch").during(Step::UpdateMounts)?;

    let [mounts, stage] = handles;
    let directories = Directories::new(config.link.inotify(), Quota::new());
    let root = LiveRoot::join(sandbox, mounts, stage)?;
    let root_mount = root.root_mount();

    respond_and_search(sandbox, root, &directories, init, launcher_socket, config)?;
    // The parent's pid would not tell: the sandbox dies with the first of the launcher's threads,
    // and that changes only with the last.
    let heard = rustix::io::retry_on_intr(|| rustix::io::read(launcher_socket, &mut [0u8; 1]));
    // The connection is reset if the launcher has died before reading all that we sent.
    if heard == Err(rustix::io::Errno::CONNRESET) || heard.during(Step::UpdateMounts)? == 0 {
        // What has a mount on it in our namespace could not be renamed or removed.
        root_mount.detach().during(Step::UpdateMounts)?;
        config.run.finish_in_fork();
    }
    Ok(())
}

/// Runs the watcher's two threads until the process behind the pidfd `init` has ended.
fn respond_and_search(
    sandbox: &Sandbox,
    root: LiveRoot<'_>,
    directories: &Directories<'_>,
    init: BorrowedFd<'_>,
    launcher_socket: &OwnedFd,
    config: WatcherConfig<'_>,
) -> Result<(), Error> {
    let WatcherConfig { view, run, link } = config;
    let (search, procfs) = (view.shadows.search(), root.processes());

    let own_files = &OwnFiles::new(link, directories);
    let has_tasks = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
    let queues = &Queues::new(has_tasks.during(Step::UpdateMounts)?);
    let mut responder = Responder {
        run,
        mounts: MountReconciler::new(MountTable::of(&sandbox.filesystem, view), directories, root),
        matcher: search.matcher(),
        roots: TreeRoots::of(&view.shadows),
        directories,
        own_files,
        events: Events::new(link.inotify().ok(), directories, own_files),
        queues,
        messages: Messages::new(launcher_socket.as_fd()),
        procfs: procfs.as_ref(),
        watched_secrets: BTreeSet::new(),
    };
    let _ = sys::set_urgency(Urgency::High);
    responder.start(search.trees())?;
    let searcher = Searcher {
        search: search.clone(),
        run,
        queues,
        directories,
        own_files,
        procfs: procfs.as_ref(),
        pattern_files: BTreeSet::new(),
    };
    std::thread::scope(|scope| {
        let search = || {
            let _ = sys::set_urgency(Urgency::Low);
            searcher.run();
        };
        std::thread::Builder::new()
            .spawn_scoped(scope, search)
            .during(Step::UpdateMounts)?;
        let result = responder.run(init, link.reader());
        // The sandbox must not outlast a failure by the time that the other thread takes to stop.
        if result.is_err() {
            let _ = rustix::process::pidfd_send_signal(init, Signal::KILL);
        }
        queues.stop();
        result
    })
}
