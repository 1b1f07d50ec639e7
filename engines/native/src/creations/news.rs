//! What the supervisor tells the shadow watcher about the command's files.
//!
//! The watcher is another process, and hears of each new file from inotify. The news that the command
//! has made it must not come later. So the supervisor says that it is [busy](News::Busy) before it acts,
//! and a watcher that meets that name waits for the result.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use orka_host::descriptor::path_of;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::inode::Inode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum News {
    /// The supervisor may be about to create a name with this [digest](digest_of), or to open a file.
    Busy(u64),
    /// The command has made this inode, which has this watch, and may have it open for writing.
    Made {
        inode: Inode,
        watch: i32,
        is_open: bool,
    },
    /// It has opened that inode for writing once more.
    Opened(Inode),
    Idle,
    /// The supervisor could not act for the command.
    Declined,
}

pub(crate) fn digest_of(name: &OsStr) -> u64 {
    let mut digest = DefaultHasher::new();
    name.hash(&mut digest);
    digest.finish()
}

const LENGTH: usize = size_of::<u128>();

impl News {
    fn encode(self) -> [u8; LENGTH] {
        let (kind, watch, number) = match self {
            Self::Busy(name) => (0, 0, name),
            Self::Made {
                inode,
                watch,
                is_open,
            } => (1 + u32::from(is_open), watch, inode.0),
            Self::Opened(inode) => (3, 0, inode.0),
            Self::Idle => (4, 0, 0),
            Self::Declined => (5, 0, 0),
        };
        (u128::from(kind) << 96 | u128::from(watch as u32) << 64 | u128::from(number)).to_ne_bytes()
    }

    fn decode(bytes: [u8; LENGTH]) -> Self {
        let all = u128::from_ne_bytes(bytes);
        let (watch, inode) = ((all >> 64) as i32, Inode(all as u64));
        match all >> 96 {
            0 => Self::Busy(inode.0),
            kind @ (1 | 2) => Self::Made {
                inode,
                watch,
                is_open: kind == 2,
            },
            3 => Self::Opened(inode),
            4 => Self::Idle,
            _ => Self::Declined,
        }
    }
}

/// What the supervisor and the watcher share. It is made when one of them first needs it, which in a
/// short run is never.
#[derive(Debug, Default)]
pub(crate) struct Link(OnceLock<Ends>);

#[derive(Debug)]
struct Ends {
    inotify: rustix::io::Result<OwnedFd>,
    pipe: Option<(PipeReader, PipeWriter)>,
}

impl Link {
    fn ends(&self) -> &Ends {
        self.0.get_or_init(|| {
            let never_blocks =
                |end: BorrowedFd<'_>| rustix::fs::fcntl_setfl(end, OFlags::NONBLOCK).is_ok();
            Ends {
                inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK),
                pipe: io::pipe().ok().filter(|(reader, writer)| {
                    never_blocks(reader.as_fd()) && never_blocks(writer.as_fd())
                }),
            }
        })
    }

    /// The watcher's instance, to which the supervisor adds a watch for each of the command's files.
    pub(crate) fn inotify(&self) -> rustix::io::Result<BorrowedFd<'_>> {
        self.ends()
            .inotify
            .as_ref()
            .map(AsFd::as_fd)
            .map_err(|errno| *errno)
    }

    /// Readable when there is news.
    pub(crate) fn reader(&self) -> Option<BorrowedFd<'_>> {
        self.ends().pipe.as_ref().map(|(reader, _)| reader.as_fd())
    }

    /// Watches the inode behind `file`, and returns the watch's number.
    pub(super) fn watch(&self, file: BorrowedFd<'_>, events: WatchFlags) -> Option<i32> {
        let path = path_of(file);
        inotify::add_watch(self.inotify().ok()?, path, events | WatchFlags::MASK_ADD).ok()
    }

    /// Waits for room in the pipe, unless `stop` gets input.
    pub(super) fn send(&self, news: News, stop: &OwnedFd) {
        let Some((_, writer)) = &self.ends().pipe else {
            return;
        };
        while let Err(Errno::AGAIN | Errno::INTR) = rustix::io::write(writer, &news.encode()) {
            let mut polled = [
                PollFd::new(writer, PollFlags::OUT),
                PollFd::new(stop, PollFlags::IN),
            ];
            if rustix::event::poll(&mut polled, None).is_ok() && !polled[1].revents().is_empty() {
                return;
            }
        }
    }

    /// Calls `each` with all the news that has been sent.
    pub(crate) fn receive(&self, mut each: impl FnMut(News)) {
        let mut buffer = [0; 64 * LENGTH];
        while let Some(Ok(length @ 1..)) = self
            .reader()
            .map(|reader| rustix::io::read(reader, &mut buffer))
        {
            let (whole, _) = buffer[..length].as_chunks();
            whole.iter().for_each(|&bytes| each(News::decode(bytes)));
        }
    }
}

impl Drop for Link {
    /// Closing the last descriptor of an instance with watches blocks for many milliseconds.
    fn drop(&mut self) {
        let instance = self.0.take().and_then(|ends| ends.inotify.ok());
        instance
            .into_iter()
            .for_each(orka_host::dispose::in_background);
    }
}
