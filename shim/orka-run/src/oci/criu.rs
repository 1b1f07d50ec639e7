//! The `checkpoint` and `restore` verbs.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, ValueEnum};
use orka_oci::{CgroupMode, CheckpointOptions, CriuOptions, RestoreOptions};

use super::lifecycle::Create;
use super::{Invocation, VerbError, refusal};

#[derive(Debug, Args)]
struct Shared {
    /// The directory of the checkpoint's files
    #[arg(long, value_name = "DIR", default_value = "checkpoint")]
    image_path: PathBuf,
    /// The directory for CRIU's log [default: --image-path]
    #[arg(long, value_name = "DIR")]
    work_path: Option<PathBuf>,
    /// Allow open TCP connections
    #[arg(long)]
    tcp_established: bool,
    /// Allow Unix sockets whose peer is outside
    #[arg(long)]
    ext_unix_sk: bool,
    /// Allow a session and a terminal from outside
    #[arg(long)]
    shell_job: bool,
    /// Allow file locks
    #[arg(long)]
    file_locks: bool,
    /// Drop pages from earlier images once they are no longer needed
    #[arg(long)]
    auto_dedup: bool,
    /// Leave the memory to be fetched when it is first used
    #[arg(long)]
    lazy_pages: bool,
    /// What CRIU does about the cgroups in the checkpoint
    #[arg(long, value_name = "MODE", default_value = "soft")]
    manage_cgroups_mode: Mode,
    /// Has no effect: network interfaces are never saved
    #[arg(long, value_name = "KIND", value_parser = ["network"])]
    empty_ns: Option<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    Soft,
    Full,
    Strict,
    Ignore,
}

impl From<Shared> for CriuOptions {
    fn from(options: Shared) -> Self {
        Self {
            images: options.image_path,
            work: options.work_path,
            cgroup_mode: match options.manage_cgroups_mode {
                Mode::Soft => CgroupMode::Soft,
                Mode::Full => CgroupMode::Full,
                Mode::Strict => CgroupMode::Strict,
                Mode::Ignore => CgroupMode::Ignore,
            },
            tcp_established: options.tcp_established,
            external_unix_sockets: options.ext_unix_sk,
            shell_job: options.shell_job,
            file_locks: options.file_locks,
            auto_dedup: options.auto_dedup,
            lazy_pages: options.lazy_pages,
        }
    }
}

#[derive(Debug, Parser)]
#[command(about = "Save a container's processes to files with CRIU, and delete it")]
pub struct Checkpoint {
    #[command(flatten)]
    shared: Shared,
    /// Keep the container running
    #[arg(long)]
    leave_running: bool,
    /// Save only the memory, for a later checkpoint to build on, and keep it running
    #[arg(long)]
    pre_dump: bool,
    /// The files of an earlier --pre-dump, relative to --image-path
    #[arg(long, value_name = "DIR")]
    parent_path: Option<PathBuf>,
    /// Send the memory there, or with --lazy-pages serve it there
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = address)]
    page_server: Option<(String, u16)>,
    /// Write a zero byte here once lazy pages can be fetched
    #[arg(long, value_name = "FD")]
    status_fd: Option<i32>,
    /// Drop TCP connections that are not yet accepted
    #[arg(long)]
    tcp_skip_in_flight: bool,
    /// Let CRIU link open files back that have been removed
    #[arg(long)]
    link_remap: bool,
    /// The container's id
    id: String,
}

fn address(text: &str) -> Result<(String, u16), &'static str> {
    let parts = text.rsplit_once(':');
    parts
        .and_then(|(host, port)| {
            Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
        })
        .ok_or("give an address and a port, such as 192.0.2.1:2727")
}

pub fn checkpoint(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let given: Checkpoint = invocation.parse()?;
    let options = CheckpointOptions {
        criu: given.shared.into(),
        leave_running: given.leave_running,
        pre_dump: given.pre_dump,
        parent: given.parent_path,
        page_server: given.page_server,
        status_descriptor: given.status_fd,
        tcp_skip_in_flight: given.tcp_skip_in_flight,
        link_remap: given.link_remap,
    };
    invocation.runtime()?.checkpoint(&given.id, &options)?;
    Ok(0)
}

#[derive(Debug, Parser)]
#[command(
    about = "Make a running container from a bundle and a checkpoint, and wait for it as `run` does"
)]
pub struct Restore {
    #[command(flatten)]
    create: Create,
    #[command(flatten)]
    shared: Shared,
    /// Return once it runs
    #[arg(short, long)]
    detach: bool,
    /// Restore open TCP connections as closed
    #[arg(long)]
    tcp_close: bool,
    /// Use apparmor:NAME or selinux:LABEL in place of the saved one
    #[arg(long, value_name = "PROFILE")]
    lsm_profile: Option<String>,
    /// Use this SELinux context for the mounts in place of the saved one
    #[arg(long, value_name = "CONTEXT")]
    lsm_mount_context: Option<String>,
    /// Has no effect: this program never adopts processes
    #[arg(long)]
    no_subreaper: bool,
}

pub fn restore(invocation: &Invocation<'_>) -> Result<u8, VerbError> {
    let given: Restore = invocation.parse().map_err(|stop| match stop {
        // Podman restores into a pod only if this gets the answer that Go's parser would give.
        VerbError::Usage(error)
            if error.kind() == ErrorKind::InvalidValue
                && invocation.words[1..] == ["--lsm-mount-context"] =>
        {
            refusal("flag needs an argument: --lsm-mount-context")
        }
        other => other,
    })?;
    let options = RestoreOptions {
        criu: given.shared.into(),
        tcp_close: given.tcp_close,
        lsm_profile: given.lsm_profile,
        lsm_mount_context: given.lsm_mount_context,
    };
    let creation = given.create.into_creation(invocation, given.detach);
    Ok(invocation.runtime()?.restore(&creation, &options)?)
}
