//! What systemd knows of a scope.

use std::process::Command;

use orka_runtime::cgroup::{Limits, Placement, Request, Session};

use crate::fixture::*;
use crate::probe::Probe;

fn systemctl(arguments: &[&str]) -> String {
    let is_system = std::fs::metadata("/run/systemd")
        .is_ok_and(|status| std::os::unix::fs::MetadataExt::uid(&status) == 0)
        && rustix::process::geteuid().is_root();
    let mut command = Command::new("systemctl");
    command.arg(if is_system { "--system" } else { "--user" });
    let output = command.args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn in_slice(name: &str, properties: &[(&str, &str)], limits: Limits) -> Request {
    let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
    let placement = Placement::Systemd {
        path: format!("orka-test.slice:test:{name}"),
        session: Session::OfCaller,
        properties: properties.iter().map(owned).collect(),
        sub_cgroup: None,
    };
    Request { placement, limits }
}

pub fn limits_and_properties_survive_a_reload(_: Driver) {
    let name = unique_name();
    let unit = format!("test-{name}.scope");
    let mut limits = memory(64);
    (limits.pids, limits.devices) = (Some(9), deny_all().devices);
    (limits.cpu.quota, limits.cpu.period) = (Some(25_000), Some(50_000));
    let properties = [("TimeoutStopSec", "7"), ("CollectMode", "'inactive'")];
    let (mut probe, cgroup) = launch(&in_slice(&name, &properties, limits));
    cgroup.update(&pids(5)).unwrap();

    systemctl(&["daemon-reload"]);
    let shown = format!("\n{}", systemctl(&["show", &unit]));
    for line in [
        "Slice=orka-test.slice",
        "Delegate=yes",
        "TasksMax=5",
        "MemoryMax=67108864",
        "CPUQuotaPerSecUSec=500ms",
        "TimeoutStopUSec=7s",
    ] {
        assert_mentions(&shown, &format!("\n{line}\n"));
    }
    assert_eq!(cgroup.read("pids.max", "pids.max"), "5");
    assert_eq!(
        cgroup.read("memory.limit_in_bytes", "memory.max"),
        "67108864"
    );
    assert_mentions(cgroup.read("cpu.cfs_quota_us", "cpu.max"), "25000");
    assert_ne!(probe.ask("read /dev/kmsg"), "ok");

    cgroup.remove().unwrap();
    eventually(|| systemctl(&["list-units", "--all", "--no-legend", &unit]).is_empty());
}

pub fn an_unknown_property_is_named(_: Driver) {
    let request = in_slice(&unique_name(), &[("Nonsense", "1")], pids(5));
    let cgroup = Planned::new(&request);
    let attacher = cgroup.create(&request).unwrap();
    assert!(attacher.attach_self(false).is_err());
    assert_mentions(
        attacher.attach(Probe::start().pid()).unwrap_err(),
        "Nonsense",
    );
}

pub fn a_scope_ends_with_its_last_process(driver: Driver) {
    let (probe, cgroup) = driver.launch(pids(5));
    let limit = cgroup.file("pids.max", "pids.max");
    drop(probe);
    eventually(|| !limit.exists());
}
