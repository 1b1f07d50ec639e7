//! `spec`: a configuration to start from.

use orka_runtime::cgroup::{Host, Version};
use serde_json::{Value, json};

use crate::SPEC_VERSION;

/// A configuration that runs a shell in the bundle's `rootfs`. The `rootless` one needs no
/// privilege. It shares the host's network, because it could not connect a new network namespace to
/// anything.
pub fn template(rootless: bool) -> Value {
    let words = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
    let mount = |destination: &str, kind: &str, options: &str| json!({ "destination": destination, "type": kind, "source": kind, "options": words(options) });
    let capabilities = words("CAP_AUDIT_WRITE CAP_KILL CAP_NET_BIND_SERVICE");
    let terminals = format!(
        "nosuid noexec newinstance ptmxmode=0666 mode=0620{}",
        if rootless { "" } else { " gid=5" }
    );
    let mut namespaces = vec![
        "pid",
        "ipc",
        "uts",
        "mount",
        if rootless { "user" } else { "network" },
    ];
    // Engines and other runtimes make a cgroup namespace only on cgroup v2.
    if Host::detect().is_ok_and(|host| host.version == Version::V2) {
        namespaces.push("cgroup");
    }
    let namespaces: Vec<_> = namespaces
        .iter()
        .map(|kind| json!({ "type": kind }))
        .collect();
    let mut config = json!({
        "ociVersion": SPEC_VERSION,
        "process": {
            "terminal": true,
            "user": { "uid": 0, "gid": 0 },
            "args": ["sh"],
            "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "TERM=xterm"],
            "cwd": "/",
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            "rlimits": [{ "type": "RLIMIT_NOFILE", "hard": 1024, "soft": 1024 }],
            "noNewPrivileges": true,
        },
        "root": { "path": "rootfs", "readonly": true },
        "hostname": "orka-run",
        "mounts": [
            mount("/proc", "proc", "nosuid noexec nodev"),
            mount("/dev", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
            mount("/dev/pts", "devpts", &terminals),
            mount("/dev/shm", "tmpfs", "nosuid noexec nodev mode=1777 size=65536k"),
            mount("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
            mount("/sys", "sysfs", "nosuid noexec nodev ro"),
            mount("/sys/fs/cgroup", "cgroup", "nosuid noexec nodev relatime ro"),
        ],
        "linux": {
            "namespaces": namespaces,
            "maskedPaths": words(
                "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug \
                 /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware"
            ),
            "readonlyPaths": words("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"),
        },
    });
    let linux = &mut config["linux"];
    if rootless {
        let as_root = |id: u32| json!([{ "containerID": 0, "hostID": id, "size": 1 }]);
        linux["uidMappings"] = as_root(rustix::process::geteuid().as_raw());
        linux["gidMappings"] = as_root(rustix::process::getegid().as_raw());
    } else {
        linux["resources"] = json!({ "devices": [{ "allow": false, "access": "rwm" }] });
    }
    config
}
