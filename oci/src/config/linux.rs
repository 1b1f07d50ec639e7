//! `linux`, and its `resources`, which are also the whole file that `update` takes.

use std::collections::BTreeMap;

use oci_spec::runtime::{
    LinuxBlockIo, LinuxCpu, LinuxDevice, LinuxHugepageLimit, LinuxIdMapping, LinuxMemory,
    LinuxMemoryPolicy, LinuxNamespace, LinuxNetwork, LinuxPersonality, LinuxRdma, LinuxTimeOffset,
};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Linux<'a> {
    pub namespaces: Option<Vec<LinuxNamespace>>,
    pub uid_mappings: Option<Vec<LinuxIdMapping>>,
    pub gid_mappings: Option<Vec<LinuxIdMapping>>,
    pub time_offsets: Option<BTreeMap<String, LinuxTimeOffset>>,
    pub sysctl: Option<BTreeMap<String, String>>,
    pub resources: Option<Resources>,
    pub cgroups_path: Option<String>,
    pub devices: Option<Vec<LinuxDevice>>,
    #[serde(borrow)]
    pub seccomp: Option<&'a RawValue>,
    pub rootfs_propagation: Option<String>,
    pub masked_paths: Option<Vec<String>>,
    pub readonly_paths: Option<Vec<String>>,
    pub mount_label: Option<String>,
    pub personality: Option<LinuxPersonality>,
    pub memory_policy: Option<LinuxMemoryPolicy>,
    pub intel_rdt: Option<&'a RawValue>,
    pub net_devices: Option<BTreeMap<String, NetDevice>>,
}

#[derive(Debug, Deserialize)]
pub struct NetDevice {
    pub name: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    pub devices: Option<Vec<DeviceRule>>,
    pub memory: Option<LinuxMemory>,
    pub cpu: Option<LinuxCpu>,
    pub pids: Option<Pids>,
    #[serde(rename = "blockIO")]
    pub block_io: Option<LinuxBlockIo>,
    pub hugepage_limits: Option<Vec<LinuxHugepageLimit>>,
    pub network: Option<LinuxNetwork>,
    pub rdma: Option<BTreeMap<String, LinuxRdma>>,
    pub unified: Option<BTreeMap<String, String>>,
}

/// Declared here because oci-spec's type reads a missing limit as zero.
#[derive(Debug, Deserialize)]
pub struct Pids {
    pub limit: Option<i64>,
}

#[derive(Debug, Deserialize)]
pub struct DeviceRule {
    pub allow: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub major: Option<i64>,
    pub minor: Option<i64>,
    pub access: Option<String>,
}
