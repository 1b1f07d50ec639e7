//! `checkpoint` and `restore`, which leave the work on processes to CRIU.
//!
//! CRIU saves and rebuilds everything that belongs to the container alone. Our part is to name what
//! is *external* to it when it is saved, and to supply that again when it is restored: the bind
//! mounts, the namespaces that it has joined, its standard streams and its cgroup.

mod checkpoint;
mod external;
mod protobuf;
mod restore;
mod rpc;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_host::user_file::make_private_directory;
use orka_runtime::cgroup;
use orka_runtime::sandbox::Kinds;
use rustix::io::DupFlags;

use crate::annotations;
use crate::error::{Attempt, Error, Result};
use crate::record::Record;
use protobuf::Message;
use rpc::field;

pub use checkpoint::CheckpointOptions;
pub use restore::RestoreOptions;

/// The file among the images that names the container's standard streams, as runc and crun write it.
const STREAMS_FILE: &str = "descriptors.json";

/// Read if no annotation names another, since users of runc and crun keep their settings there.
const CONFIG_FILE: &str = "/etc/criu/runc.conf";

/// What CRIU does about the cgroups that it finds in the images. The numbers are CRIU's.
#[derive(Clone, Copy, Debug, Default)]
pub enum CgroupMode {
    Ignore = 0,
    #[default]
    Soft = 3,
    Full = 4,
    Strict = 5,
}

/// The options that `checkpoint` and `restore` share. The switches are those of criu(8).
#[derive(Debug, Default)]
pub struct CriuOptions {
    pub images: PathBuf,
    /// Where CRIU's log goes, if not among the images.
    pub work: Option<PathBuf>,
    pub cgroup_mode: CgroupMode,
    pub tcp_established: bool,
    pub external_unix_sockets: bool,
    pub shell_job: bool,
    pub file_locks: bool,
    pub auto_dedup: bool,
    pub lazy_pages: bool,
}

/// The options for one request, with the directories that they name by descriptor.
struct Request {
    options: Message,
    log: PathBuf,
    directories: [(PathBuf, OwnedFd); 2],
}

impl CriuOptions {
    fn request(&self, record: &Record, log_name: &str) -> Result<Request> {
        if cgroup::is_rootless() {
            return Err(Error::new("checkpoint and restore need root, as CRIU does"));
        }
        if !Kinds::from_bits_retain(record.namespaces).contains(Kinds::CLONE_NEWNS) {
            return Err(Error::field(
                "linux.namespaces",
                "CRIU needs a mount namespace; add one",
            ));
        }
        let work = self.work.as_ref().unwrap_or(&self.images);
        let open = |path: &PathBuf| {
            File::open(path)
                .on("open", path)
                .map(|file| (path.clone(), OwnedFd::from(file)))
        };
        let images = open(&self.images)?;
        make_private_directory(work).on("create", work)?;
        let directories = [images, open(work)?];
        let mut options = Message::default();
        options
            .number(field::IMAGES_DIR_FD, directories[0].1.as_raw_fd())
            .number(field::WORK_DIR_FD, directories[1].1.as_raw_fd())
            .number(field::LOG_LEVEL, 4)
            .text(field::LOG_FILE, log_name)
            .number(field::NOTIFY_SCRIPTS, true)
            .number(field::ORPHAN_PTS_MASTER, true)
            .number(field::MANAGE_CGROUPS, true)
            .number(field::MANAGE_CGROUPS_MODE, self.cgroup_mode as i32)
            // Interfaces are the engine's to set up, in a namespace of ours as in a joined one.
            .number(field::EMPTY_NS, libc::CLONE_NEWNET)
            .number(field::TCP_ESTABLISHED, self.tcp_established)
            .number(field::EXT_UNIX_SK, self.external_unix_sockets)
            .number(field::SHELL_JOB, self.shell_job)
            .number(field::FILE_LOCKS, self.file_locks)
            .number(field::AUTO_DEDUP, self.auto_dedup)
            .number(field::LAZY_PAGES, self.lazy_pages);
        let config = record.annotations.get(annotations::CRIU_CONFIG);
        let config = config.map_or(CONFIG_FILE, String::as_str);
        if Path::new(config).exists() {
            options.text(field::CONFIG_FILE, config);
        }
        Ok(Request {
            options,
            log: work.join(log_name),
            directories,
        })
    }
}

impl Request {
    /// Opens the directories again under the same numbers, in this thread's mount namespace. CRIU
    /// mounts things in its work directory, which it cannot do in another namespace than its own.
    fn reopen_directories(&mut self) -> io::Result<()> {
        self.directories.iter_mut().try_for_each(|(path, old)| {
            Ok(rustix::io::dup3(File::open(path)?, old, DupFlags::CLOEXEC)?)
        })
    }

    /// The error for a request that CRIU has failed, with the first errors in its log.
    fn failure(&self, attempt: &str) -> Error {
        let log = File::open(&self.log).into_iter();
        let lines = log.flat_map(|log| {
            BufReader::new(log)
                .split(b'\n')
                .map_while(std::result::Result::ok)
        });
        let errors = lines.filter_map(|line| {
            Some(
                String::from_utf8_lossy(&line)
                    .split_once("Error ")?
                    .1
                    .to_owned(),
            )
        });
        let errors: Vec<String> = errors.take(3).collect();
        let cause = match errors.as_slice() {
            [] => "try `criu check`".to_owned(),
            _ => errors.join("; "),
        };
        Error::new(format_args!(
            "criu failed to {attempt} the container: {cause}; its log is {}",
            self.log.display()
        ))
    }
}
