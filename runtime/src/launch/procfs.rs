//! The host's procfs, through a handle that is known to be real and outlasts the change of root.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::failure::{self, During, Step};
use crate::sandbox::Sandbox;

pub(super) struct Procfs(OwnedFd);

impl Procfs {
    pub(super) fn open() -> failure::Result<Self> {
        let open = || {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let directory = rustix::fs::open(c"/proc", flags, Mode::empty())?;
            let is_real = rustix::fs::fstatfs(&directory)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
            if is_real {
                Ok(Self(directory))
            } else {
                Err(Errno::MEDIUMTYPE)
            }
        };
        open().during_on(Step::FindSource, "/proc")
    }

    fn open_file(&self, path: &str, flags: OFlags) -> Result<OwnedFd> {
        // Not crossing mounts means that nothing laid over the file can take the write.
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
        rustix::fs::openat2(
            &self.0,
            path,
            flags | OFlags::CLOEXEC,
            Mode::empty(),
            resolve,
        )
    }

    pub(super) fn write(&self, path: &str, value: impl AsRef<OsStr>) -> Result<()> {
        rustix::io::write(
            self.open_file(path, OFlags::WRONLY)?,
            value.as_ref().as_bytes(),
        )
        .map(drop)
    }

    /// This process's namespace of the given name.
    pub(super) fn namespace(&self, name: &str) -> Result<OwnedFd> {
        let directory = self.open_file("self/ns", OFlags::PATH)?;
        rustix::fs::openat(directory, name, OFlags::CLOEXEC, Mode::empty())
    }

    /// Reads a file that fits `buffer`.
    pub(super) fn read<'a>(&self, path: &str, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let length = rustix::io::read(self.open_file(path, OFlags::RDONLY)?, &mut *buffer)?;
        Ok(&buffer[..length])
    }

    /// Sets the SELinux contexts of the files that this process creates and the program it runs.
    pub(super) fn set_labels(&self, sandbox: &Sandbox) -> failure::Result<()> {
        for (file, label) in [
            ("thread-self/attr/fscreate", &sandbox.file_label),
            ("thread-self/attr/exec", &sandbox.process.exec_label),
        ] {
            if let Some(label) = label {
                self.write(file, label).during_on(Step::Label, label)?;
            }
        }
        Ok(())
    }
}
