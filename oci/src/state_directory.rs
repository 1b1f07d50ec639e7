//! What is kept of a container between commands: one directory, named by its id.
//!
//! | File | Holds |
//! |---|---|
//! | `state.json` | The [`Record`]. Written once, atomically, before anything else is made, and removed last |
//! | `config.json`, `seccomp.bpf` | The configuration as it was, and its compiled filter, for `exec` |
//! | `creating`, then `init` | A symbolic link whose target is the first process's identity |
//! | `start` | The socket on which that process waits |
//! | `notify/notify.sock` | The socket that the container knows as `NOTIFY_SOCKET` |
//! | `criu-root` | Where CRIU finds the root during `restore`, in a mount namespace of its own |
//!
//! No file is ever rewritten, so readers take no lock. A command that changes the container holds
//! flock(2) on the directory.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_host::user_file::make_private_directory;
use orka_runtime::cgroup;
use orka_runtime::identity::Identity;
use rustix::fs::{AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::Runtime;
use crate::error::{Attempt, Error, Result};
use crate::record::Record;

const FORMAT: u32 = 1;

const RECORD: &str = "state.json";
const UNFINISHED_RECORD: &str = "state.new";
const UNFINISHED_INIT: &str = "creating";
const INIT: &str = "init";
const START: &str = "start";
pub(crate) const CONFIG: &str = "config.json";
pub(crate) const FILTER: &str = "seccomp.bpf";
pub(crate) const NOTIFY_DIRECTORY: &str = "notify";
pub(crate) const NOTIFY_SOCKET: &str = "notify/notify.sock";
pub(crate) const CRIU_ROOT: &str = "criu-root";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    container: T,
}

impl Runtime<'_> {
    /// The directory for containers' state unless the caller names one. The user id is not enough
    /// to choose it, because a rootless engine runs us as root of a user namespace.
    pub fn default_root() -> Result<PathBuf> {
        let session =
            std::env::var_os("XDG_RUNTIME_DIR").filter(|path| Path::new(path).is_absolute());
        match session.filter(|_| cgroup::is_rootless()) {
            Some(session) => Ok(Path::new(&session).join("orka-run")),
            None if rustix::process::geteuid().is_root() => Ok("/run/orka-run".into()),
            None => Err(Error::new(
                "there is no place for containers' state: set XDG_RUNTIME_DIR, or pass --root",
            )),
        }
    }
}

#[derive(Debug)]
pub(crate) struct StateDirectory {
    pub id: String,
    path: PathBuf,
    handle: OwnedFd,
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte);
    if matches!(id, "" | "." | "..") || id.len() > 200 || !id.bytes().all(is_allowed) {
        return Err(Error::new(format_args!(
            "invalid container id {id:?}: use 1 to 200 letters, digits and _+-. characters"
        )));
    }
    Ok(())
}

/// Fails if a container has this id. Without the directory's lock, one may still appear afterwards.
pub(crate) fn check_free(root: &Path, id: &str) -> Result<()> {
    check_id(id)?;
    let record = root.join(id).join(RECORD);
    match rustix::fs::stat(&record) {
        Ok(_) => Err(Error::AlreadyExists(id.to_owned())),
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
        Err(errno) => Err(errno).on("examine", &record),
    }
}

impl StateDirectory {
    pub(crate) fn open(root: &Path, id: &str) -> Result<Self> {
        check_id(id)?;
        let path = root.join(id);
        let handle = match rustix::fs::open(
            &path,
            OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Err(Errno::NOENT) => return Err(Error::NotFound(id.to_owned())),
            other => other.on("open", &path)?,
        };
        // The directory's files name hooks to run and processes to kill, so nobody else may be able
        // to change them.
        let status = rustix::fs::fstat(&handle).on("examine", &path)?;
        if status.st_uid != rustix::process::geteuid().as_raw() || status.st_mode & 0o022 != 0 {
            return Err(Error::field(
                path.display(),
                "another user owns it or can write to it; choose another --root",
            ));
        }
        Ok(Self {
            id: id.to_owned(),
            path,
            handle,
        })
    }

    /// Makes and locks the directory of a new container, and stores `record` in it.
    pub(crate) fn create_locked(root: &Path, id: &str, record: &Record) -> Result<Self> {
        // This cannot harm another container, whose directory is not empty. A command that is
        // waiting for the lock sees the removal and tries again.
        let remove_if_empty = |_: &Error| drop(std::fs::remove_dir(root.join(id)));
        let directory = loop {
            make_private_directory(&root.join(id)).on("create a directory in", root)?;
            match Self::open(root, id).and_then(|directory| directory.lock().map(|()| directory)) {
                // Another command removed the directory before we got the lock.
                Err(Error::NotFound(_)) => {}
                other => break other.inspect_err(remove_if_empty)?,
            }
        };
        check_free(root, id).inspect_err(remove_if_empty)?;
        if directory.has(CONFIG).inspect_err(remove_if_empty)? {
            return Err(Error::field(
                directory.path.display(),
                "it holds a bundle, and no container's state; choose another --root",
            ));
        }
        let json = serde_json::to_vec(&Versioned {
            format: FORMAT,
            container: record,
        });
        let written = json.to("store the container's state").and_then(|json| {
            directory.write(UNFINISHED_RECORD, &json)?;
            directory.rename(UNFINISHED_RECORD, RECORD)
        });
        match written {
            Ok(()) => Ok(directory),
            Err(error) => directory.remove().and(Err(error)),
        }
    }

    /// Waits for other commands on this container to finish.
    pub(crate) fn lock(&self) -> Result<()> {
        rustix::io::retry_on_intr(|| {
            rustix::fs::flock(&self.handle, FlockOperation::LockExclusive)
        })
        .on("lock", &self.path)?;
        self.check_exists()
    }

    /// [`lock`](Self::lock), but false if another command holds it.
    pub(crate) fn try_lock(&self) -> Result<bool> {
        match rustix::fs::flock(&self.handle, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Ok(false),
            other => other.on("lock", &self.path)?,
        }
        self.check_exists().map(|()| true)
    }

    fn check_exists(&self) -> Result<()> {
        match rustix::fs::fstat(&self.handle)
            .on("examine", &self.path)?
            .st_nlink
        {
            0 => Err(Error::NotFound(self.id.clone())),
            _ => Ok(()),
        }
    }

    pub(crate) fn unlock(&self) {
        let _ = rustix::fs::flock(&self.handle, FlockOperation::Unlock);
    }

    /// Whether another command holds the lock. If this one held it, the probe would release it.
    pub(crate) fn is_busy(&self) -> bool {
        let taken = rustix::fs::flock(&self.handle, FlockOperation::NonBlockingLockShared);
        self.unlock();
        taken == Err(Errno::WOULDBLOCK)
    }

    fn has(&self, name: &str) -> Result<bool> {
        match rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(false),
            other => other.map(|_| true).on("examine", &self.file(name)),
        }
    }

    fn rename(&self, old: &str, new: &str) -> Result<()> {
        rustix::fs::renameat(&self.handle, old, &self.handle, new).on("write", &self.file(new))
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        let write = || {
            File::from(rustix::fs::openat(
                &self.handle,
                name,
                flags,
                Mode::RUSR | Mode::WUSR,
            )?)
            .write_all(content)
        };
        write().on("write", &self.file(name))
    }

    pub(crate) fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        let mut read = || {
            File::from(rustix::fs::openat(
                &self.handle,
                name,
                OFlags::CLOEXEC,
                Mode::empty(),
            )?)
            .read_to_end(&mut content)
        };
        match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::NotFound(self.id.clone()))
            }
            other => other.on("read", &self.file(name)).map(|_| content),
        }
    }

    /// Reads the container's record. One in another release's format is not reported as damaged, so
    /// that `delete --force` leaves it alone.
    pub(crate) fn record(&self) -> Result<Record> {
        let json = self.read(RECORD)?;
        let damage = match serde_json::from_slice::<Versioned<Record>>(&json) {
            Ok(Versioned {
                format: FORMAT,
                container,
            }) => return Ok(container),
            other => other.err(),
        };
        let path = self.file(RECORD);
        match serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(&json) {
            Ok(Versioned { format, .. }) if format != FORMAT => Err(Error::field(
                path.display(),
                format_args!("its format is {format}; use the version of orka-run that wrote it"),
            )),
            _ => Err(Error::DamagedRecord {
                file: path,
                cause: damage.map(|error| error.to_string()).unwrap_or_default(),
            }),
        }
    }

    /// A path to `name` that fits in a socket address, however deep the directory is.
    pub(crate) fn short_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    pub(crate) fn start_socket(&self) -> PathBuf {
        self.short_path(START)
    }

    /// Makes a directory that any user of the container can search, whatever the umask.
    pub(crate) fn make_directory(&self, name: &str) -> Result<()> {
        let mode = Mode::from_raw_mode(0o755);
        rustix::fs::mkdirat(&self.handle, name, mode)
            .and_then(|()| rustix::fs::chmodat(&self.handle, name, mode, AtFlags::empty()))
            .on("create", &self.file(name))
    }

    pub(crate) fn record_init(&self, init: &Identity) -> Result<()> {
        rustix::fs::symlinkat(init.to_string(), &self.handle, UNFINISHED_INIT)
            .on("write", &self.file(UNFINISHED_INIT))
    }

    pub(crate) fn mark_created(&self) -> Result<()> {
        self.rename(UNFINISHED_INIT, INIT)
    }

    /// The first process, if there has been one, and whether `create` has finished.
    pub(crate) fn init(&self) -> Result<Option<(Identity, bool)>> {
        // `create` renames the first name to the second, so looking in this order cannot miss both.
        for name in [UNFINISHED_INIT, INIT] {
            let target = match rustix::fs::readlinkat(&self.handle, name, Vec::new()) {
                Err(Errno::NOENT) => continue,
                other => other.on("read", &self.file(name))?,
            };
            return Ok(Some((
                target
                    .to_string_lossy()
                    .parse()
                    .on("read", &self.file(name))?,
                name == INIT,
            )));
        }
        Ok(None)
    }

    /// Removes only files of ours, so a mistaken `--root` loses nothing.
    pub(crate) fn remove(&self) -> Result<()> {
        let names: &[&str] = if self.has(RECORD)? {
            &[
                NOTIFY_SOCKET,
                NOTIFY_DIRECTORY,
                CRIU_ROOT,
                START,
                INIT,
                UNFINISHED_INIT,
                FILTER,
                CONFIG,
                RECORD,
            ]
        } else {
            &[UNFINISHED_RECORD]
        };
        for name in names {
            let mut flags = AtFlags::empty();
            flags.set(
                AtFlags::REMOVEDIR,
                [NOTIFY_DIRECTORY, CRIU_ROOT].contains(name),
            );
            match rustix::fs::unlinkat(&self.handle, *name, flags) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno).on("remove", &self.file(name)),
            }
        }
        rustix::fs::rmdir(&self.path).on("remove", &self.path)
    }
}
