//! Creating a name in the command's place, so that its inode is the command's for certain.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use orka_host::descriptor::path_of;
use orka_runtime::sys::notify;
use rustix::fs::inotify::WatchFlags;
use rustix::fs::{self, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::call::{self, Creation};
use super::caller::CallingThread;
use super::inode::Inode;
use super::interest::{Interest, Parent, open_below};
use super::news::{self, Link, News};
use super::restricted::Restricted;
use crate::processes;

/// This bounds the launcher's memory. Past it, the oldest are forgotten.
const MOST_INODES: usize = 100_000;

/// The inodes that the command has made.
#[derive(Debug, Default)]
pub(super) struct Made {
    pub(super) inodes: BTreeSet<Inode>,
    oldest_first: VecDeque<Inode>,
}

impl Made {
    fn insert(&mut self, inode: Inode) {
        if self.inodes.insert(inode) {
            self.oldest_first.push_back(inode);
        }
        if self.inodes.len() > MOST_INODES {
            self.oldest_first
                .pop_front()
                .map(|oldest| self.inodes.remove(&oldest));
        }
    }
}

pub(super) struct Creator<'a> {
    pub(super) listener: BorrowedFd<'a>,
    pub(super) interest: Interest,
    pub(super) link: &'a Link,
    pub(super) stop: &'a OwnedFd,
    pub(super) restricted: Restricted,
    pub(super) made: Made,
}

impl Creator<'_> {
    /// Returns the call's result, or `None` to have the kernel carry it out. That also covers every
    /// failure, so the command gets the kernel's own error.
    pub(super) fn carry_out(&mut self, call: &libc::seccomp_notif) -> Option<i32> {
        let caller = CallingThread(call.pid);
        if call::restricts_self(&call.data) {
            self.restricted.add(caller);
            return None;
        }
        let (path, creation) = call::decode(&call.data)?;
        let is_directory = matches!(creation, Creation::Directory(_));
        let path = caller.path(path, is_directory, |name| self.interest.may_matter(name))?;
        let (parent, name) = (
            self.interest.parent_of(caller, &path, is_directory)?,
            path.absolute.file_name()?,
        );
        let umask = caller
            .umask_if_same_user()
            .filter(|_| !self.restricted.may_include(caller));
        let Some(umask) = umask else {
            self.tell(&parent, News::Declined);
            return None;
        };
        rustix::process::umask(umask);
        self.tell(&parent, News::Busy(news::digest_of(name)));
        let result = self.create(call, creation, &parent, name);
        self.tell(&parent, News::Idle);
        result
    }

    fn tell(&self, parent: &Parent, news: News) {
        if parent.is_match {
            self.link.send(news, self.stop);
        }
    }

    fn create(
        &mut self,
        call: &libc::seccomp_notif,
        creation: Creation,
        parent: &Parent,
        name: &OsStr,
    ) -> Option<i32> {
        // All that was read under the caller's id is the caller's only if that still waits.
        let (caller, listener) = (CallingThread(call.pid), self.listener);
        let confirm = || notify::is_waiting(listener, call.id).then_some(());
        match creation {
            Creation::File(flags, mode) => {
                confirm()?;
                return self.open(call.id, parent, name, flags, mode);
            }
            Creation::Directory(mode) => {
                confirm()?;
                fs::mkdirat(&parent.handle, name, mode).ok()?;
                if parent.is_match {
                    self.interest.note_directory(name);
                }
            }
            Creation::Symlink(address) => {
                let text = caller.string(address)?;
                confirm()?;
                fs::symlinkat(text, &parent.handle, name).ok()?;
            }
            Creation::Rename(old, flags) => {
                let old = caller.path(old, false, |_| true)?;
                let old_parent = caller.open(&old, old.absolute.parent()?)?;
                confirm()?;
                return self.rename(
                    caller,
                    (&old_parent, old.absolute.file_name()?),
                    parent,
                    name,
                    flags,
                );
            }
        }
        if let Ok(made) = open_below(&parent.handle, name) {
            self.record(parent, &made, WatchFlags::empty(), false);
        }
        Some(0)
    }

    /// The watch tells the watcher when the host writes to `file`, and when that is gone.
    fn record(&mut self, parent: &Parent, file: &OwnedFd, events: WatchFlags, is_open: bool) {
        let Some(inode) = Inode::of(file) else {
            return self.tell(parent, News::Declined);
        };
        self.made.insert(inode);
        if parent.is_match {
            let watch = self
                .link
                .watch(file.as_fd(), events | WatchFlags::DELETE_SELF);
            self.tell(
                parent,
                watch.map_or(News::Declined, |watch| News::Made {
                    inode,
                    watch,
                    is_open,
                }),
            );
        }
    }

    fn open(
        &mut self,
        id: u64,
        parent: &Parent,
        name: &OsStr,
        flags: OFlags,
        mode: Mode,
    ) -> Option<i32> {
        // With either flag, the call would not open a regular file.
        if flags.intersects(OFlags::PATH | OFlags::DIRECTORY) {
            return None;
        }
        let is_writing = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        let create = || {
            fs::openat(
                &parent.handle,
                name,
                flags | OFlags::EXCL | OFlags::CLOEXEC,
                mode,
            )
        };
        let file = match flags.contains(OFlags::CREATE).then(create) {
            Some(Ok(file)) => {
                self.record(parent, &file, USE_OF_A_FILE, is_writing);
                file
            }
            Some(Err(Errno::EXIST)) if !flags.contains(OFlags::EXCL) && is_writing => {
                self.reopen(parent, name, flags)?
            }
            None => self.reopen(parent, name, flags)?,
            Some(Err(_)) => return None,
        };
        // The answer follows separately, once our copy is closed, which would give exec ETXTBSY.
        let close_on_exec = flags.contains(OFlags::CLOEXEC);
        let add = || notify::add_descriptor(self.listener, id, file.as_fd(), close_on_exec);
        rustix::io::retry_on_intr(add).ok()
    }

    /// Opens one of the command's files for writing. The watcher counts these, and takes any other
    /// writer for the host.
    fn reopen(&self, parent: &Parent, name: &OsStr, flags: OFlags) -> Option<OwnedFd> {
        let found = open_below(&parent.handle, name)
            .ok()
            .filter(|_| parent.is_match)?;
        let inode = Inode::of(&found).filter(|inode| self.made.inodes.contains(inode))?;
        (kind_of(&found)? == FileType::RegularFile).then_some(())?;
        let flags =
            flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW) | OFlags::CLOEXEC;
        let file = fs::open(path_of(&found), flags, Mode::empty()).ok()?;
        self.tell(parent, News::Opened(inode));
        Some(file)
    }

    /// The kernel refuses to rename a mount point only within the renamer's own mount namespace,
    /// so shadows and pins do not stop this thread. `open_below` refuses a file with a mount on it.
    /// A pin does not show, so no directory is renamed here.
    fn rename(
        &mut self,
        caller: CallingThread,
        (old_parent, old_name): (&OwnedFd, &OsStr),
        parent: &Parent,
        name: &OsStr,
        flags: RenameFlags,
    ) -> Option<i32> {
        let source = open_below(old_parent, old_name).ok()?;
        let inode = Inode::of(&source)?;
        // A secret that the host has just saved must not become the command's.
        let is_secret = !self.made.inodes.contains(&inode)
            && self.interest.matches(old_parent, old_name, false);
        if is_secret
            || kind_of(&source)? == FileType::Directory
            || !RenameFlags::NOREPLACE.contains(flags)
        {
            return None;
        }
        let flags = match open_below(&parent.handle, name) {
            Err(Errno::NOENT) => RenameFlags::NOREPLACE,
            target => self
                .made
                .inodes
                .contains(&Inode::of(target.ok()?)?)
                .then_some(flags)?,
        };
        fs::renameat_with(old_parent, old_name, &parent.handle, name, flags).ok()?;
        // The source may have been replaced before it was renamed.
        if open_below(&parent.handle, name).ok().and_then(Inode::of) == Some(inode) {
            let is_open = |status| {
                processes::has_open(CWD, &format!("/proc/{}", caller.0), &status, Mode::WUSR)
            };
            let is_open = parent.is_match && fs::fstat(&source).is_ok_and(is_open);
            self.record(parent, &source, USE_OF_A_FILE, is_open);
        }
        Some(0)
    }
}

const USE_OF_A_FILE: WatchFlags = WatchFlags::OPEN
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CLOSE);

fn kind_of(file: &OwnedFd) -> Option<FileType> {
    Some(FileType::from_raw_mode(fs::fstat(file).ok()?.st_mode))
}
