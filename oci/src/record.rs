//! What later commands need to know about a container, as stored in its `state.json`.
//!
//! An older release may have written the file, so a field that is added must have a default.

use std::collections::BTreeMap;
use std::path::PathBuf;

use orka_runtime::Sandbox;
use orka_runtime::cgroup::Cgroup;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    /// In RFC 3339's form.
    pub created: String,
    pub annotations: BTreeMap<String, String>,
    pub hooks: Option<oci_spec::runtime::Hooks>,
    pub cgroup: Cgroup,
    pub has_process: bool,
    /// The clone flags of the namespaces that it does not share with its launcher.
    pub namespaces: i32,
    /// Whether its first process is PID 1 of a new namespace, so that the others die with it.
    pub is_pid_one: bool,
    /// For a container without a mount namespace: the mount that `rootfs` was on before.
    pub covered_mount: Option<u64>,
    /// `memory.checkBeforeUpdate`.
    #[serde(default)]
    pub checks_memory_updates: bool,
    /// Whether it has a directory for the socket that `NOTIFY_SOCKET` names.
    #[serde(default)]
    pub notifies: bool,
    /// The inode of each standard stream that was a pipe, which `restore` has to replace.
    #[serde(default)]
    pub pipes: Option<[Option<u64>; 3]>,
    pub inherited: Inherited,
}

/// What `exec` takes over from the container.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Inherited {
    /// Set if there is a filter.
    pub filter_flags: Option<u32>,
    pub agent: Option<SeccompAgent>,
    pub selinux_label: Option<String>,
    pub apparmor_profile: Option<String>,
    pub personality: Option<u32>,
    /// The mode and the nodes.
    pub memory_policy: Option<(i32, Vec<usize>)>,
    pub new_keyring: bool,
}

/// The program that answers the system calls for which the filter says `SCMP_ACT_NOTIFY`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SeccompAgent {
    pub socket: PathBuf,
    pub metadata: Option<String>,
}

impl Record {
    /// Keeps the caller's supplementary groups if Podman's `--group-add keep-groups` asks for that.
    pub(crate) fn adjust_groups(&self, sandbox: &mut Sandbox) {
        if self
            .annotations
            .get(crate::annotations::KEEP_GROUPS)
            .is_some_and(|value| value != "0")
        {
            sandbox.credentials.groups = None;
        }
    }
}
