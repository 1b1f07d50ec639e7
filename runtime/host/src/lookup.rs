//! Opening paths and listing directories, which each system does in its own way.

pub use system::{Entries, HANDLE, open_without_links, processors};

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::{AsFd, OwnedFd};

    use rustix::fs::{Mode, OFlags, ResolveFlags};

    pub use rustix::fs::RawDir as Entries;

    /// Opens a directory only to name things in it.
    pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

    /// Opens a path, and fails if it leads through a symbolic link.
    pub fn open_without_links(
        parent: impl AsFd,
        path: impl rustix::path::Arg,
        flags: OFlags,
        mode: Mode,
    ) -> rustix::io::Result<OwnedFd> {
        rustix::fs::openat2(parent, path, flags, mode, ResolveFlags::NO_SYMLINKS)
    }

    /// The standard library would read several files of the cgroup's to answer.
    pub fn processors() -> usize {
        rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize)
    }
}

#[cfg(target_os = "macos")]
mod system {
    use std::mem::MaybeUninit;
    use std::os::fd::{AsFd, OwnedFd};

    use rustix::fs::{Dir, DirEntry, Mode, OFlags};
    use rustix::io::Result;

    pub const HANDLE: OFlags = OFlags::DIRECTORY;

    #[derive(Debug)]
    pub struct Entries(Result<Dir>);

    impl Entries {
        pub fn new(directory: impl AsFd, _: &mut [MaybeUninit<u8>]) -> Self {
            Self(Dir::read_from(directory))
        }

        pub fn next(&mut self) -> Option<Result<DirEntry>> {
            self.0
                .as_mut()
                .map_or_else(|errno| Some(Err(*errno)), Dir::read)
        }
    }

    pub fn open_without_links(
        parent: impl AsFd,
        path: impl rustix::path::Arg,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd> {
        let no_links = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32);
        rustix::fs::openat(
            parent,
            path,
            flags.difference(OFlags::NOFOLLOW) | no_links,
            mode,
        )
    }

    pub fn processors() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }
}
