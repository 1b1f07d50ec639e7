//! What the caller of `create` or `run` asks for, besides what the bundle says.

use std::path::PathBuf;

use crate::CgroupManager;
use crate::process_io::ProcessIo;

/// The arguments of [`Runtime::create`](crate::Runtime::create) and
/// [`Runtime::run`](crate::Runtime::run).
#[derive(Debug, Default)]
pub struct CreateOptions {
    pub id: String,
    pub bundle: PathBuf,
    /// A file to read in place of the bundle's `config.json`.
    pub config: Option<PathBuf>,
    pub io: ProcessIo,
    pub cgroup_manager: CgroupManager,
    pub no_pivot: bool,
    pub no_new_keyring: bool,
}
