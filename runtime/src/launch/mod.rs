//! The one launch path: [`Plan::spawn`] clones a child, which sets itself up and runs the command.
//!
//! ```text
//! launcher ── clone ──> child: namespaces, root, credentials ── vfork ──> command
//!    │                    └ stays as init, if there is one                 └ Landlock, seccomp, exec
//!    └ forwards signals, collects the status
//! ```
//!
//! Unless the sandbox asks for a pause, or needs the launcher to write its id maps or to have
//! systemd move it, the launcher and the child exchange no message.
//!
//! For example, `true` in a sandbox with an init takes one `clone`, which makes all the namespaces.
//! The child maps its own ids, builds the root and drops its capabilities, in the order that
//! `child.rs` lists. It then uses `vfork` to start `true`, and exits with its status, which the
//! launcher collects through a pidfd. Had a mount failed, the child would have sent the [`Failure`]
//! over the channel and exited, and [`Child::wait`] would have returned it.
//!
//! # Safety in child processes
//!
//! Set-up closes descriptors that it does not own, overwrites the program's arguments and clones
//! without the C library. The functions that do so are unsafe, and may be called only in a *child
//! process*: one that [`sys::clone`] or [`sys::fork`] has made to run this module's code. Such a
//! process has one thread, only borrows its [`Launch`], and exits without returning to the frames
//! that it copied from its parent. So nothing that those frames own is used or dropped in it.

mod adopt;
mod cgroups;
mod channel;
mod child;
mod command;
mod credentials;
mod descriptors;
mod foreground;
mod handles;
mod home;
mod hooks;
mod id_maps;
mod init;
mod join;
mod listener;
mod namespaces;
mod network;
mod observe;
mod pid_one;
mod procfs;
mod relay;
mod signals;
mod start;
mod supervise;
mod terminal;
mod tuning;

use rustix::process::{Pid, WaitId, WaitIdOptions};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use crate::cgroup::Attacher;
use crate::failure::{During, Failure, Result, Step};
use crate::identity::Identity;
use crate::plan::Plan;
use crate::rootfs::{self, Sources};
use crate::sandbox::{IdMaps, Pause, Sandbox};
use crate::sys;
use channel::{Channel, Report};
use signals::Blocked;

pub(crate) use id_maps::in_user_namespace;
pub use join::{Entrance, JoinEvent, JoinedCommand, Joiner};
pub use namespaces::NAMES as NAMESPACE_NAMES;
pub use observe::{Observed, OomKills, PeakMemory};
pub use signals::FORWARDED as FORWARDED_SIGNALS;
pub use start::Starting;

/// What the child inherits from the launcher besides the plan.
struct Launch<'a> {
    plan: &'a Plan,
    channel: Channel,
    signals: &'a Blocked,
    /// The launcher's ids, which a new user namespace hides until it has maps.
    caller: (u32, u32),
    attacher: Option<&'a Attacher>,
    start_socket: Option<OwnedFd>,
    listener_socket: Option<Channel>,
    open_events: Option<BorrowedFd<'a>>,
    /// The mounts that only the launcher could make.
    sources: Sources,
}

impl Launch<'_> {
    /// Whether the child must wait for [`Child::set_up_from_outside`].
    fn needs_launcher(&self) -> bool {
        matches!(self.plan.sandbox.namespaces.id_maps, IdMaps::Ranges(_))
            || self.attacher.is_some_and(Attacher::needs_pid)
    }
}

/// A sandbox's first process. Dropping it kills the sandbox.
///
/// The signals to forward stay blocked in the spawning thread while it exists; a program with
/// other threads must block them there too.
#[derive(Debug)]
pub struct Child<'a> {
    plan: &'a Plan,
    pid: Pid,
    pidfd: OwnedFd,
    channel: Channel,
    /// Where the listener of the notifying filter arrives.
    listener: Option<Channel>,
    /// Until when it can [end at once](Child::ends_at_once).
    short_until: Instant,
    /// The handles that the launcher has opened itself, as it made the network namespace.
    network_handles: Option<Vec<OwnedFd>>,
    signals: Blocked,
    /// A pidfd of a process that the sandbox dies with.
    dies_with: Option<OwnedFd>,
    /// While this is open, the sandbox's last process does not wait for the unmounting as it exits.
    mount_namespace: Option<OwnedFd>,
    /// Reaped, or left to live on.
    released: bool,
    /// The master of a terminal that follows the size of the launcher's.
    window: Option<OwnedFd>,
    /// Whether the launcher had the terminal when it started the sandbox, or last continued it.
    was_in_foreground: bool,
    /// The inotify instance that hears when a watched cover is opened.
    open_events: Option<OwnedFd>,
    cgroup: Option<cgroups::Temporary>,
}

impl Plan {
    /// Starts the sandbox without waiting for its set-up, whose failure [`Child::wait`] reports.
    ///
    /// It gives `SIGCHLD` its default disposition in the whole process, and blocks the signals to
    /// forward in this thread until the [`Child`] is dropped.
    #[allow(unsafe_code)]
    pub fn spawn(&self) -> Result<Child<'_>> {
        let supervision = &self.sandbox.supervision;
        let parent = if supervision.die_with_parent {
            supervise::watch_parent()?
        } else {
            None
        };
        let signals = Blocked::new(supervision)?;
        // A command in a session of its own cannot take our terminal.
        let was_in_foreground = !self.sandbox.process.new_session && foreground::is_ours();
        let (attacher, cgroup) = cgroups::prepare(&self.sandbox.cgroup)?;
        let sources = Sources::id_mapped(&self.sandbox, id_maps::namespace_with)?;
        let (ours, theirs) = Channel::pair()?;
        let sockets = supervision
            .notifying_filter
            .as_ref()
            .map(|_| Channel::pair());
        let (listener, listener_socket) = sockets.transpose()?.unzip();
        let caller = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        let open_events = rootfs::opened::new_instance(&self.sandbox.filesystem);
        let launch = Launch {
            plan: self,
            channel: theirs,
            signals: &signals,
            caller,
            attacher: attacher.as_ref(),
            start_socket: supervision
                .start_socket
                .as_deref()
                .map(start::listen)
                .transpose()?,
            listener_socket,
            open_events: open_events.as_ref().map(AsFd::as_fd),
            sources,
        };

        let needs_launcher = launch.needs_launcher();
        let mut ours = Some(ours);
        let (pid, pidfd) = if !relay::is_needed(&self.sandbox) && sys::is_single_threaded() {
            let run = |in_cgroup| {
                // The launcher's end must close with the launcher.
                drop(ours.take());
                let done = child::AlreadyDone {
                    in_cgroup,
                    relayed: false,
                };
                // SAFETY: this closure runs only in the process that is cloned below.
                unsafe { child::run(&launch, done) }
            };
            // SAFETY: there is no other thread, and the flags are those of namespaces.
            let cloned = unsafe {
                sys::clone_into(launch.cgroup_to_clone_into(), launch.clone_flags(), run)
            };
            drop(launch);
            cloned.during(Step::Clone)?
        } else {
            relay::spawn(launch, &mut ours)?
        };
        let channel = ours.expect("only children close the launcher's end");
        let mount_namespace = supervision
            .leave_mounts_to_kernel
            // SAFETY: the descriptor came from `CLONE_PIDFD` or pidfd_open(2).
            .then(|| unsafe { sys::mount_namespace_of(pidfd.as_fd()) }.ok())
            .flatten();
        let mut child = Child::new(self, (pid, pidfd), channel, signals);
        child.mount_namespace = mount_namespace;
        child.listener = listener;
        child.dies_with = parent;
        child.was_in_foreground = was_in_foreground;
        child.open_events = open_events;
        child.cgroup = cgroup;
        if needs_launcher {
            child.set_up_from_outside(attacher.as_ref())?;
        }
        if network::is_made_by_launcher(&self.sandbox) {
            child.make_network()?;
        }
        Ok(child)
    }
}

impl<'a> Child<'a> {
    fn new(
        plan: &'a Plan,
        (pid, pidfd): (Pid, OwnedFd),
        channel: Channel,
        signals: Blocked,
    ) -> Self {
        Self {
            plan,
            pid,
            pidfd,
            channel,
            listener: None,
            short_until: Instant::now() + supervise::SHORT_RUN,
            network_handles: None,
            signals,
            dies_with: None,
            mount_namespace: None,
            released: false,
            window: None,
            was_in_foreground: false,
            open_events: None,
            cgroup: None,
        }
    }

    /// The description that it was started from.
    pub fn sandbox(&self) -> &'a Sandbox {
        &self.plan.sandbox
    }

    /// A pidfd of the process.
    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    /// Its pid in the launcher's namespace.
    pub fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    /// A name for it that can be stored.
    pub fn identity(&self) -> Result<Identity> {
        Identity::of(self.pid, self.pidfd.as_fd()).during(Step::Supervise)
    }

    /// Leaves it running, to be reaped by whoever inherits the launcher's children.
    pub fn release(mut self) {
        self.released = true;
    }

    /// Writes the new child's id maps and has systemd move it, which it cannot do for itself.
    fn set_up_from_outside(&mut self, attacher: Option<&Attacher>) -> Result<()> {
        self.reach(Pause::Cloned)?;
        if let IdMaps::Ranges(ranges) = &self.plan.sandbox.namespaces.id_maps {
            id_maps::write(self.pid, ranges)?;
        }
        if let Some(attacher) = attacher.filter(|attacher| attacher.needs_pid()) {
            attacher.attach(self.pid)?;
        }
        self.resume()
    }

    /// Waits until set-up has stopped at `pause`, which the sandbox must list.
    pub fn reach(&mut self, pause: Pause) -> Result<()> {
        self.channel.await_pause(pause)
    }

    /// Lets set-up go on from the pause that it has reached.
    pub fn resume(&mut self) -> Result<()> {
        self.channel.send(&Report::Resume)
    }

    /// Waits for the process to end, and returns its status as a shell would.
    fn reap(&mut self) -> Result<u8> {
        let wait =
            || rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
        let status = rustix::io::retry_on_intr(wait).during(Step::Supervise)?;
        self.released = true;
        let status = status.ok_or_else(|| Failure::new(Step::Supervise, "", libc::ECHILD))?;
        Ok(signals::shell_status(
            status.exit_status(),
            status.terminating_signal(),
        ))
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        let kill = || sys::send_signal(self.pidfd.as_fd(), libc::SIGKILL);
        if !self.released && crate::apparmor::signal(kill).is_ok() {
            let _ = self.reap();
        }
        if self.was_in_foreground {
            foreground::take_back(self.pid);
        }
        // The last close of either would wait for the kernel, for some milliseconds.
        [self.mount_namespace.take(), self.open_events.take()]
            .into_iter()
            .flatten()
            .for_each(orka_host::dispose::in_background);
    }
}
