//! Keeping shadows in place while the host changes the trees under a running sandbox.
//!
//! A process of ours does it, outside the sandbox's PID namespace and the caller's session, where
//! neither the command nor Ctrl-Z can stop it. It sees the host's files and mounts in the
//! sandbox's namespace. If it fails, or is killed, the sandbox ends.
//!
//! For example, an editor on the host saves `.env` by renaming a new file over it, and the kernel
//! drops the mount that was on the old one. inotify reports the rename. The watcher asks the shadow
//! search what that path should have, finds that the sandbox shows the host's file there, and
//! mounts an empty one on it.

mod directories;
mod mount_table;
mod pace;
mod reconciler;
mod tree_roots;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use orka_host::{Printable, waiting};
use orka_policy::{Run, View, shadow};
use orka_runtime::failure::{During, Failure, Step};
use orka_runtime::sandbox::{Handle, Kinds, Sandbox};
use orka_runtime::{Child, LiveRoot, advice, sys};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, Signal};

use directories::Directories;
use mount_table::MountTable;
use reconciler::MountReconciler;

/// What [`Watcher::start`] needs among the sandbox's handles.
pub const HANDLES: [Handle; 2] = [Handle::Namespace(Kinds::CLONE_NEWNS), Handle::Staging];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", advice::with_remedy(.0))]
    Mount(#[from] Failure),
    #[error(transparent)]
    Search(#[from] shadow::Error),
    #[error("{} was moved during the run; start again at its new place", Printable(.0))]
    Moved(PathBuf),
    #[error("ended the sandbox, because files that appear in it could no longer be shadowed")]
    Lost,
}

/// The watching process. Dropping this ends it.
#[derive(Debug)]
pub struct Watcher {
    /// `None` once it has been reaped.
    process: Option<Pid>,
    directories: Option<Directories>,
    /// The launcher's end of a socket, whose closing tells the process that the launcher has died.
    launcher_socket: OwnedFd,
}

/// What the watching process works with.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations)]
pub struct WatcherConfig<'a> {
    pub view: &'a View,
    /// If the launcher is killed, the watching process finishes this in its place.
    pub run: &'a Run<'a>,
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
        let directories = Directories::new();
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
                .chain(directories.events())
                .chain(config.run.descriptors());
            let kept = kept.map(|descriptor| descriptor.as_raw_fd()).collect();
            // SAFETY: this runs in the forked process, which never returns from this closure. It
            // uses only the descriptors in `kept`, among which are those that `config` needs.
            #[allow(unsafe_code)]
            let closed = unsafe { sys::close_all_except(kept) }.during(Step::Descriptors);
            let watched = closed
                .map_err(Error::from)
                .and_then(|()| watch(sandbox, init, &far_end, handles, &directories, config));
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
            directories: Some(directories),
            launcher_socket,
        };
        child.die_with(
            rustix::process::pidfd_open(process, PidfdFlags::empty()).during(Step::UpdateMounts)?,
        );
        Ok(Some(watch))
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
        if let Some(directories) = self.directories.take() {
            directories.discard();
        }
    }
}

fn watch(
    sandbox: &Sandbox,
    init: BorrowedFd<'_>,
    launcher_socket: &OwnedFd,
    handles: [OwnedFd; 2],
    directories: &Directories,
    config: WatcherConfig<'_>,
) -> Result<(), Error> {
    rustix::process::setsid().during(Step::Session)?;
    rustix::thread::set_name(c"sandbox-watch").during(Step::UpdateMounts)?;

    let [mounts, stage] = handles;
    let root = LiveRoot::join(sandbox, mounts, stage)?;
    let root_mount = root.root_mount();

    MountReconciler::new(
        config,
        MountTable::of(&sandbox.filesystem, config.view),
        directories,
        root,
    )
    .run(init)?;
    // The parent's pid would not tell: the sandbox dies with the first of the launcher's threads,
    // and that changes only with the last.
    let heard = rustix::io::retry_on_intr(|| rustix::io::read(launcher_socket, &mut [0u8; 1]));
    if heard.during(Step::UpdateMounts)? == 0 {
        // What has a mount on it in our namespace could not be renamed or removed.
        root_mount.detach().during(Step::UpdateMounts)?;
        config.run.finish_in_fork();
    }
    Ok(())
}
