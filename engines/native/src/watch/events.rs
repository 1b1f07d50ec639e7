//! Reading inotify's events, and sorting them by what has to be done.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_policy::shadow::is_anonymous_draft;
use orka_runtime::failure::os_str;
use rustix::fs::inotify::{self, ReadFlags};
use rustix::fs::{AtFlags, CWD, Mode, StatxFlags};
use rustix::io::Errno;

use super::directories::{Directories, Level};
use super::openings::Openings;
use super::own_files::OwnFiles;
use crate::processes;

/// A name that has been created in a watched directory, or moved there.
pub(super) struct Arrival {
    pub(super) path: PathBuf,
    pub(super) is_directory: bool,
    /// The file that it may be about to replace, if its own name does not say.
    pub(super) draft_of: Option<PathBuf>,
}

pub(super) struct Events<'a> {
    pub(super) inotify: Option<BorrowedFd<'a>>,
    directories: &'a Directories<'a>,
    own_files: &'a OwnFiles<'a>,
    buffer: Vec<MaybeUninit<u8>>,
    pub(super) openings: Openings,
    /// Those in the directories that hold a secret or a mount.
    pub(super) urgent: VecDeque<Arrival>,
    pub(super) ordinary: VecDeque<Arrival>,
    /// The files that have been written to, or have a new name somewhere. Only a search can tell more.
    pub(super) changed: Vec<PathBuf>,
    /// The command's files that the host has written to.
    pub(super) taken_over: Vec<PathBuf>,
    pub(super) has_overflowed: bool,
}

impl<'a> Events<'a> {
    pub(super) fn new(
        inotify: Option<BorrowedFd<'a>>,
        directories: &'a Directories<'a>,
        own_files: &'a OwnFiles<'a>,
    ) -> Self {
        let (openings, urgent, ordinary, changed, taken_over, has_overflowed) = Default::default();
        let buffer = vec![MaybeUninit::uninit(); 64 * 1024];
        Self {
            inotify,
            directories,
            own_files,
            buffer,
            openings,
            urgent,
            ordinary,
            changed,
            taken_over,
            has_overflowed,
        }
    }

    /// Reads one buffer, so that a flood of events cannot put off the first. Returns whether there were any.
    pub(super) fn read(&mut self) -> rustix::io::Result<bool> {
        let Some(inotify) = self.inotify else {
            return Ok(false);
        };
        let (mut reader, mut is_first) = (inotify::Reader::new(inotify, &mut self.buffer), true);
        while is_first || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(false),
                other => other?,
            };
            if std::mem::take(&mut is_first) {
                self.own_files.update();
            }
            let (watch, kind, name) = (event.wd(), event.events(), event.file_name().map(os_str));
            self.has_overflowed |= kind.contains(ReadFlags::QUEUE_OVERFLOW);
            if name.is_none()
                && let Some(path) = self.own_files.note(watch, kind)
            {
                self.openings.restart(&path);
                self.taken_over.push(path);
            }
            if kind.contains(ReadFlags::IGNORED) {
                self.directories.forget(watch);
            }
            let is_directory = kind.contains(ReadFlags::ISDIR);
            let is_arrival = kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
            let paths =
                (is_arrival || !is_directory).then(|| self.directories.paths_of(watch, name));
            let Some((paths, level)) = paths.flatten() else {
                continue;
            };
            for path in paths {
                if level == Level::Secret && !is_directory {
                    self.openings.note(&path, kind, event.cookie());
                }
                if is_arrival {
                    let is_draft = kind.contains(ReadFlags::CREATE)
                        && name.is_some_and(|name| is_anonymous_draft(name.as_encoded_bytes()));
                    let open = path
                        .parent()
                        .filter(|_| is_draft)
                        .and_then(|directory| self.openings.open_in(directory));
                    let queue = if level == Level::Ordinary {
                        &mut self.ordinary
                    } else {
                        &mut self.urgent
                    };
                    queue.push_back(Arrival {
                        draft_of: open.map(PathBuf::from),
                        path,
                        is_directory,
                    });
                } else if kind.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::ATTRIB) {
                    self.changed.push(path);
                }
            }
        }
        Ok(true)
    }

    /// Whether `path`, which has just been covered, was opened before that. `None` if that cannot be told.
    /// `procfs` is the sandbox's.
    pub(super) fn was_opened(
        &mut self,
        path: &Path,
        procfs: Option<&OwnedFd>,
    ) -> rustix::io::Result<Option<bool>> {
        self.read()?;
        let when_covered = self.openings.count(path);
        let is_still_open = |procfs| {
            rustix::fs::lstat(path)
                .is_ok_and(|file| processes::any_has_open(procfs, &file, Mode::empty()))
        };
        let mut was_opened = when_covered
            .map_or_else(|| has_been_read(path), |count| count.has_stranger())
            || procfs.is_some_and(is_still_open);
        if let Some(when_covered) = when_covered.filter(|_| !was_opened) {
            // A reader may have closed it while we were looking for one.
            self.read()?;
            was_opened = self
                .openings
                .count(path)
                .is_some_and(|now| now.had_reader_at(when_covered));
        }
        if !self.urgent.iter().any(|arrival| arrival.path == path) {
            self.openings.take(path);
        }
        Ok((was_opened || when_covered.is_some()).then_some(was_opened))
    }
}

/// Whether the file has been read since it was last changed or renamed. Its access time misses a read
/// within the same tick of the clock, and with `noatime` every read.
fn has_been_read(path: &Path) -> bool {
    let wanted = StatxFlags::ATIME | StatxFlags::CTIME;
    rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, wanted).is_ok_and(|file| {
        (file.stx_atime.tv_sec, file.stx_atime.tv_nsec)
            > (file.stx_ctime.tv_sec, file.stx_ctime.tv_nsec)
    })
}
