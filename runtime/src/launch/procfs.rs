//! The host's procfs, through a handle that is known to be real and outlasts the change of root.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::failure::{self, During, Step};
use crate::rootfs;
use crate::sandbox::{Process, Sandbox};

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
        self.namespace_of("self", name)
    }

    pub(super) fn namespace_of(&self, process: &str, name: &str) -> Result<OwnedFd> {
        let directory = self.open_file(&format!("{process}/ns"), OFlags::PATH)?;
        rustix::fs::openat(directory, name, OFlags::CLOEXEC, Mode::empty())
    }

    /// Reads a file that fits `buffer`.
    pub(super) fn read<'a>(&self, path: &str, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let length = rustix::io::read(self.open_file(path, OFlags::RDONLY)?, &mut *buffer)?;
        Ok(&buffer[..length])
    }

    /// Sets the SELinux context of the files that this process creates.
    pub(super) fn set_file_label(&self, sandbox: &Sandbox) -> failure::Result<()> {
        let set = |label| {
            self.write("thread-self/attr/fscreate", label)
                .during_on(Step::Label, label)
        };
        sandbox.file_label.as_ref().map_or(Ok(()), set)
    }

    /// Sets the labels of the next program that this process, or a child of it, runs.
    pub(super) fn set_exec_labels(&self, process: &Process) -> failure::Result<()> {
        if let Some(label) = &process.exec_label {
            self.write("thread-self/attr/exec", label)
                .during_on(Step::Label, label)?;
            if process.new_keyring {
                self.write("thread-self/attr/keycreate", label)
                    .during_on(Step::Label, label)?;
            }
        }
        if let Some(profile) = &process.apparmor_profile {
            let request = [b"exec ", profile.as_bytes()].concat();
            self.write(
                "thread-self/attr/apparmor/exec",
                OsStr::from_bytes(&request),
            )
            .during_on(Step::Label, profile)?;
        }
        Ok(())
    }

    /// Each takes effect in the namespace of its kind that this process is in.
    pub(super) fn set_sysctls(&self, sysctls: &[(String, String)]) -> failure::Result<()> {
        for (name, value) in sysctls {
            let path = format!("sys/{name}");
            let written = self.write(&path, value).or_else(|errno| match errno {
                // The host guards its `/proc/sys` with mounts, which a new instance has none of.
                Errno::XDEV | Errno::ROFS => {
                    Self(rootfs::detached_procfs().map_err(|_| errno)?).write(&path, value)
                }
                _ => Err(errno),
            });
            written.during_on(Step::Sysctl, name.replace('/', "."))?;
        }
        Ok(())
    }
}
