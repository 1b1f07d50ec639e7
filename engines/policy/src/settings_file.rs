//! A project's `.orka.yaml`, after the command line has applied it to a job.

use std::path::PathBuf;

use orka_host::os_path;
use serde::{Deserialize, Serialize};

/// What planning has to know of a project's settings file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SettingsFile {
    /// Its directory is a real path.
    #[serde(with = "os_path")]
    pub path: PathBuf,
    /// Patterns as in [`crate::Job::shadows`], each with its line. Where the file's directory is shared,
    /// they are relative to it.
    pub shadows: Vec<(String, usize)>,
    /// Whether a later job could do more if the file were gone.
    pub confines: bool,
}
