//! Without the `native` feature: the part of a sandbox's description that shadows are stated in.

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Operation {
    pub dest: PathBuf,
    pub action: Action,
}

impl Operation {
    pub fn new(dest: impl Into<PathBuf>, action: Action) -> Self {
        Self {
            dest: dest.into(),
            action,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Rebind { read_only: bool },
    Shadow,
    Replica(Vec<ReplicaEntry>),
    Pin(Vec<PathBuf>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaEntry {
    pub depth: usize,
    pub name: OsString,
    pub is_directory: bool,
}
