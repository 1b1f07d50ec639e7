//! The thread that answers the filter's notifications, and creates the watched names.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_runtime::PendingListener;
use orka_runtime::sys::notify;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{self, FileType, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::call::{self, Creation};
use super::caller::{CallerPath, CallingThread};
use super::inode::Inode;
use super::lookups::Lookups;

/// This bounds the launcher's memory. Further files are not recorded.
const MOST_INODES: usize = 100_000;

/// What the supervisor has seen of one launch.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) made: BTreeSet<Inode>,
    /// `None` if they were not wanted, or could not be recorded.
    pub(super) lookups: Option<Lookups>,
}

/// Returns once the sandbox has ended or `stop` has input.
pub(super) fn run(
    pending: PendingListener,
    stop: &OwnedFd,
    watched: &[PathBuf],
    records_lookups: bool,
) -> Seen {
    let is_prepared = prepare_thread().is_some();
    let mut may_act = is_prepared && !watched.is_empty();
    let Some(Some(listener)) = has_input(pending.as_fd(), stop).then(|| pending.receive()) else {
        return Seen::default();
    };
    let mut lookups = (is_prepared && records_lookups).then(Lookups::new);
    let listener = listener.as_fd();
    let _ = notify::wake_synchronously(listener);
    let mut supervisor = Supervisor {
        listener,
        watched,
        made: BTreeSet::new(),
    };
    while has_input(listener, stop) {
        let call = match notify::receive(listener) {
            Ok(call) => call,
            Err(Errno::NOENT | Errno::INTR) => continue,
            Err(_) => break,
        };
        if let Some(lookups) = &mut lookups {
            lookups.record(&call);
        }
        // Nothing shows which processes are in a Landlock domain of the command's own making, or
        // what it forbids, so acting for any of them could override it.
        may_act &= !call::restricts_self(&call.data) && supervisor.made.len() < MOST_INODES;
        let value = may_act.then(|| supervisor.create(&call)).flatten();
        // This fails only if the caller has been killed.
        let _ = rustix::io::retry_on_intr(|| notify::answer(listener, call.id, value));
    }
    Seen {
        made: supervisor.made,
        lookups,
    }
}

/// Gives this thread a umask of its own and no capabilities, which root's launcher would have.
fn prepare_thread() -> Option<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS).ok()?;
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none).ok()?;
    // In the procfs of another PID namespace, a caller's id would name some other process.
    let own = std::fs::read_link("/proc/self").ok()?;
    (own.as_os_str() == std::process::id().to_string().as_str()).then_some(())
}

/// Waits for input. It is false if `source` hangs up, or `stop` has some.
fn has_input(source: BorrowedFd<'_>, stop: &OwnedFd) -> bool {
    let mut polled =
        [&source, &stop.as_fd()].map(|one| PollFd::from_borrowed_fd(*one, PollFlags::IN));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None)).is_ok()
        && polled[0].revents().contains(PollFlags::IN)
        && polled[1].revents().is_empty()
}

/// Opens `path` below `directory` as it is, unless a mount or a link is in the way.
fn open_below(directory: &OwnedFd, path: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(directory, path.as_ref(), flags, Mode::empty(), resolve)
}

struct Supervisor<'a> {
    listener: BorrowedFd<'a>,
    watched: &'a [PathBuf],
    made: BTreeSet<Inode>,
}

impl Supervisor<'_> {
    /// Returns the call's result, or `None` to have the kernel carry it out. That also covers every
    /// failure, so the command gets the kernel's own error.
    fn create(&mut self, call: &libc::seccomp_notif) -> Option<i32> {
        let (caller, (path, creation)) = (CallingThread(call.pid), call::decode(&call.data)?);
        let path = caller.path(path, matches!(creation, Creation::Directory(_)))?;
        let (parent, name) = (
            self.watched_parent(caller, &path)?,
            path.absolute.file_name()?,
        );
        rustix::process::umask(caller.umask_if_same_user()?);
        // All that was read under the caller's id is the caller's only if that still waits.
        let listener = self.listener;
        let confirm = || notify::is_waiting(listener, call.id).then_some(());
        match creation {
            Creation::File(flags, mode) => {
                confirm()?;
                return self.open(call.id, &parent, name, flags, mode);
            }
            Creation::Directory(mode) => {
                confirm()?;
                fs::mkdirat(&parent, name, mode).ok()?;
            }
            Creation::Symlink(address) => {
                let text = caller.string(address)?;
                confirm()?;
                fs::symlinkat(text, &parent, name).ok()?;
            }
            Creation::Rename(old, flags) => {
                let old = caller.path(old, false)?;
                let old_parent = caller.open(&old, old.absolute.parent()?)?;
                confirm()?;
                return self.rename(&old_parent, old.absolute.file_name()?, &parent, name, flags);
            }
        }
        self.made
            .extend(open_below(&parent, name).ok().and_then(Inode::of));
        Some(0)
    }

    /// The directory that `path` is in, if it is at or below a watched path. Only a path with the
    /// last name of one costs a lookup. Comparing inodes then finds it through any mount.
    fn watched_parent(&self, caller: CallingThread, path: &CallerPath) -> Option<OwnedFd> {
        let open_if_same = |ancestor: &Path, watched: &PathBuf| {
            let (above, on_host) = (ancestor.parent()?, watched.parent()?);
            let directory = caller.open(path, above)?;
            let (shown, real) = (fs::fstat(&directory).ok()?, fs::stat(on_host).ok()?);
            let rest = path.absolute.parent()?.strip_prefix(above).ok()?;
            ((shown.st_dev, shown.st_ino) == (real.st_dev, real.st_ino))
                .then(|| open_below(&directory, Path::new(".").join(rest)).ok())?
        };
        path.absolute.ancestors().find_map(|ancestor| {
            let name = ancestor.file_name();
            (self.watched.iter())
                .filter(|watched| watched.file_name() == name)
                .find_map(|watched| open_if_same(ancestor, watched))
        })
    }

    fn open(
        &mut self,
        id: u64,
        parent: &OwnedFd,
        name: &OsStr,
        flags: OFlags,
        mode: Mode,
    ) -> Option<i32> {
        // With either flag, the call would not create a regular file.
        if flags.intersects(OFlags::PATH | OFlags::DIRECTORY) {
            return None;
        }
        let file = fs::openat(parent, name, flags | OFlags::EXCL | OFlags::CLOEXEC, mode).ok()?;
        self.made.extend(Inode::of(&file));
        // Only the call that creates a file may open it against its mode.
        let can_reopen = fs::fstat(&file).is_ok_and(|status| status.st_mode & 0o600 == 0o600);
        if can_reopen && !flags.contains(OFlags::EXCL) {
            return None;
        }
        // The answer follows separately, once our copy is closed, which would give exec ETXTBSY.
        let close_on_exec = flags.contains(OFlags::CLOEXEC);
        let add = || notify::add_descriptor(self.listener, id, file.as_fd(), close_on_exec);
        rustix::io::retry_on_intr(add).ok()
    }

    /// The kernel refuses to rename a mount point only within the renamer's own mount namespace,
    /// so shadows and pins do not stop this thread. `open_below` refuses a file with a mount on it.
    /// A pin does not show, so no directory is renamed here.
    fn rename(
        &mut self,
        old_parent: &OwnedFd,
        old_name: &OsStr,
        parent: &OwnedFd,
        name: &OsStr,
        flags: RenameFlags,
    ) -> Option<i32> {
        let source = open_below(old_parent, old_name).ok()?;
        let kind = FileType::from_raw_mode(fs::fstat(&source).ok()?.st_mode);
        if kind == FileType::Directory || !RenameFlags::NOREPLACE.contains(flags) {
            return None;
        }
        let inode = Inode::of(source)?;
        let flags = match open_below(parent, name) {
            Err(Errno::NOENT) => RenameFlags::NOREPLACE,
            target => self
                .made
                .contains(&Inode::of(target.ok()?)?)
                .then_some(flags)?,
        };
        fs::renameat_with(old_parent, old_name, parent, name, flags).ok()?;
        // The source may have been replaced before it was renamed.
        let arrived = open_below(parent, name).ok().and_then(Inode::of);
        self.made
            .extend(arrived.filter(|arrived| *arrived == inode));
        Some(0)
    }
}
