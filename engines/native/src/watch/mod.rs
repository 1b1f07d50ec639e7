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
use orka_policy::{View, shadow};
use orka_runtime::failure::{During, Failure, Step};
use orka_runtime::sandbox::{Handle, Kinds, Sandbox};
use orka_runtime::{Child, LiveRoot, advice, sys};
use rustix::fs::{Mode, OFlags};
use rustix::mount::UnmountFlags;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, Signal};

use directories::Directories;
use mount_table::MountTable;
use reconciler::MountReconciler;

/// What [`Watcher::start`] needs among the sandbox's handles.
pub const HANDLES: [Handle; 2] = [Handle::Namespace(Kinds::CLONE_NEWNS), Handle::Stage];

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
    /// What the launcher does once the sandbox has ended. If it is killed, the watching process
    /// does this in its place, with `descriptors` still open.
    pub finish: &'a dyn Fn(),
    pub descriptors: &'a [BorrowedFd<'a>],
    /// Called in a forked process, so it must take no lock.
    pub notify: fn(&str),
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
        .during(Step::Watch)?;
        let process =
            sys::fork(
                || match watch(sandbox, init, &far_end, handles, &directories, config) {
                    Ok(()) => 0,
                    Err(error) => {
                        let _ = sys::send_signal(init, libc::SIGKILL);
                        (config.notify)(&error.to_string());
                        1
                    }
                },
            );
        let process = process.during(Step::Watch)?;
        let watch = Self {
            process: Some(process),
            directories: Some(directories),
            launcher_socket,
        };
        child.die_with(
            rustix::process::pidfd_open(process, PidfdFlags::empty()).during(Step::Watch)?,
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
    let kept = handles
        .iter()
        .map(AsFd::as_fd)
        .chain([init, launcher_socket.as_fd()])
        .chain(directories.events())
        .chain(config.descriptors.iter().copied());
    sys::close_all_except(kept.map(|descriptor| descriptor.as_raw_fd()).collect())
        .during(Step::Descriptors)?;
    rustix::process::setsid().during(Step::Session)?;
    rustix::thread::set_name(c"sandbox-watch").during(Step::Watch)?;

    let [mounts, stage] = handles;
    let user = sys::owner_of_namespace(mounts.as_fd()).during_on(Step::Join, "user")?;
    let open_root =
        || rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).during(Step::Join);
    let host_root = open_root()?;
    nix::sched::setns(user, Kinds::CLONE_NEWUSER).during_on(Step::Join, "user")?;
    nix::sched::setns(mounts, Kinds::CLONE_NEWNS).during_on(Step::Join, "mnt")?;
    let sandbox_root = open_root()?;
    let root = LiveRoot::new(sandbox, open_root()?, stage)?;
    // Paths are the host's again, while mounts are made by descriptor in the sandbox.
    rustix::process::fchdir(host_root)
        .and_then(|()| rustix::process::chroot(c"."))
        .during(Step::Join)?;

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
    if heard.during(Step::Watch)? == 0 {
        // What has a mount on it in our namespace could not be renamed or removed.
        rustix::process::fchdir(sandbox_root)
            .and_then(|()| rustix::mount::unmount(c".", UnmountFlags::DETACH))
            .during(Step::Watch)?;
        (config.finish)();
    }
    Ok(())
}
