//! `features`: what this runtime recognises, in the specification's form.

use orka_seccomp::Arch;
use serde_json::{Value, json};

use crate::lower::{hooks, mount_options};
use crate::{SPEC_VERSION, annotations};

/// As the specification has it, this says nothing of what the running kernel supports.
pub fn features() -> Value {
    let prefixed = |prefix: &str, names: &str| {
        names
            .split(' ')
            .map(|name| format!("{prefix}{name}"))
            .collect::<Vec<_>>()
    };
    let mut capabilities: Vec<_> = caps::all().into_iter().collect();
    capabilities.sort_unstable_by_key(caps::Capability::index);
    let flags = prefixed(
        "SECCOMP_FILTER_FLAG_",
        "TSYNC LOG SPEC_ALLOW WAIT_KILLABLE_RECV",
    );
    json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": SPEC_VERSION,
        "hooks": hooks::NAMES,
        "mountOptions": mount_options::names(),
        "linux": {
            "namespaces": prefixed("", "cgroup ipc mount network pid time user uts"),
            "capabilities": capabilities.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "cgroup": { "v1": true, "v2": true, "systemd": true, "systemdUser": true, "rdma": true },
            "seccomp": {
                "enabled": true,
                "actions": prefixed("SCMP_ACT_", "ALLOW ERRNO KILL KILL_PROCESS KILL_THREAD LOG NOTIFY TRACE TRAP"),
                "operators": prefixed("SCMP_CMP_", "EQ GE GT LE LT MASKED_EQ NE"),
                "archs": Arch::NATIVE.family().iter().map(|arch| arch.name()).collect::<Vec<_>>(),
                "knownFlags": flags,
                "supportedFlags": flags,
            },
            "apparmor": { "enabled": true },
            "selinux": { "enabled": true },
            "intelRdt": { "enabled": false },
            "netDevices": { "enabled": true },
            "mountExtensions": { "idmap": { "enabled": true } },
            "memoryPolicy": {
                "modes": prefixed("MPOL_", "DEFAULT BIND INTERLEAVE WEIGHTED_INTERLEAVE PREFERRED PREFERRED_MANY LOCAL"),
                "flags": prefixed("MPOL_F_", "NUMA_BALANCING RELATIVE_NODES STATIC_NODES"),
            },
        },
        "potentiallyUnsafeConfigAnnotations": annotations::UNSAFE,
    })
}
