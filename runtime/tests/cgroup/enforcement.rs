//! Limits and operations, seen from a process inside.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use orka_runtime::cgroup::{DeviceKind, DeviceRule, Host, Limits, Throttle, View};

use crate::fixture::*;
use crate::probe::Probe;

pub fn memory_limit_kills(driver: Driver) {
    assert_eq!(Probe::start().ask("allocate 48"), "ok");
    let (mut probe, cgroup) = driver.launch(memory(16));
    // systemd removes a scope as soon as it is empty.
    assert_eq!(probe.ask("fork"), "ok");
    let mut watch = cgroup.watch_oom().unwrap().unwrap();
    assert_eq!(probe.ask("allocate 4"), "ok");
    assert!(!watch.wait(Duration::from_millis(10)).unwrap());
    assert_eq!(probe.ask("allocate 48"), "");
    assert_eq!(probe.wait().signal(), Some(9));
    assert!(watch.wait(Duration::from_secs(5)).unwrap());
    assert!(cgroup.oom_kills().unwrap() >= 1);
    cgroup.remove().unwrap();
    assert!(!watch.wait(Duration::from_secs(5)).unwrap());
}

pub fn pids_limit_refuses_until_raised(driver: Driver) {
    let (mut probe, cgroup) = driver.launch(pids(2));
    assert_eq!(probe.ask("fork"), "ok");
    assert_mentions(probe.ask("fork"), "temporarily unavailable");
    cgroup.update(&pids(-1)).unwrap();
    assert_eq!(probe.ask("fork"), "ok");
    assert_eq!(cgroup.pids().unwrap().len(), 3);
}

pub fn cpu_quota_throttles(driver: Driver) {
    let mut limits = Limits::default();
    (limits.cpu.quota, limits.cpu.period) = (Some(1000), Some(10_000));
    let (mut probe, cgroup) = driver.launch(limits);
    assert_eq!(probe.ask("spin 200"), "ok");
    assert!(cgroup.stats().unwrap().cpu.throttling.throttled_periods > 0);

    let mut period = Limits::default();
    period.cpu.period = Some(20_000);
    cgroup.update(&period).unwrap();
    let expected = if is_v2() { "1000 20000" } else { "1000" };
    assert_eq!(cgroup.read("cpu.cfs_quota_us", "cpu.max"), expected);
}

pub fn cpuset_pins(driver: Driver) {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..1024).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let mut limits = Limits::default();
    limits.cpu.cpus = Some(cpu.to_string());
    let (probe, _cgroup) = driver.launch(limits);
    let pinned = rustix::thread::sched_getaffinity(Some(probe.pid())).unwrap();
    assert!(pinned.count() == 1 && pinned.is_set(cpu));
}

pub fn memory_and_swap_move_both_ways(driver: Driver) {
    let (_probe, cgroup) = driver.launch(memory(32));
    for mebibytes in [64, 24] {
        cgroup.update(&memory(mebibytes)).unwrap();
        let limit = cgroup.read("memory.limit_in_bytes", "memory.max");
        assert_eq!(limit, (mebibytes << 20).to_string());
    }
    let mut total = Limits::default();
    total.memory.swap = Some(40 << 20);
    cgroup.update(&total).unwrap();
    let swap: u64 = if super::fixture::is_v2() { 16 } else { 40 };
    assert_eq!(
        cgroup.read("memory.memsw.limit_in_bytes", "memory.swap.max"),
        (swap << 20).to_string()
    );
}

pub fn statistics_count(driver: Driver) {
    let (mut probe, cgroup) = driver.launch(Limits {
        pids: Some(7),
        ..memory(64)
    });
    assert_eq!(probe.ask("allocate 8"), "ok");
    assert_eq!(probe.ask("fork"), "ok");
    let stats = serde_json::to_value(cgroup.stats().unwrap()).unwrap();
    assert_eq!(stats["pids"], serde_json::json!({"current": 2, "limit": 7}));
    assert_eq!(stats["memory"]["usage"]["limit"], 64 << 20);
    assert!(stats["memory"]["usage"]["usage"].as_u64().unwrap() > 0);
    assert!(stats["cpu"]["usage"]["total"].as_u64().unwrap() > 0);

    let mut tiny = Limits::default();
    (tiny.memory.limit, tiny.memory.check_before_update) = (Some(4096), true);
    assert_mentions(cgroup.update(&tiny).unwrap_err(), "bytes are in use");
}

pub fn device_rules_refuse_and_are_replaced(driver: Driver) {
    const KMSG: &str = "/dev/kmsg";
    let kmsg = |allow, access: &str| DeviceRule {
        allow,
        kind: Some(DeviceKind::Char),
        major: Some(1),
        minor: Some(11),
        access: access.into(),
    };
    let may = |probe: &mut Probe| {
        assert_eq!(probe.ask("write /dev/null"), "ok");
        ["read", "write"].map(|verb| probe.ask(&format!("{verb} {KMSG}")) == "ok")
    };
    assert_eq!(may(&mut Probe::start()), [true, true]);
    let (mut probe, cgroup) = driver.launch(deny_all());
    assert_eq!(may(&mut probe), [false, false]);
    for (rules, expected) in [
        (
            vec![DeviceRule::for_all(false), kmsg(true, "rw")],
            [true, true],
        ),
        (
            vec![DeviceRule::for_all(false), kmsg(true, "r")],
            [true, false],
        ),
        (
            vec![kmsg(true, "rw"), DeviceRule::for_all(false)],
            [false, false],
        ),
        (vec![kmsg(false, "r")], [false, true]),
        (vec![DeviceRule::for_all(true)], [true, true]),
    ] {
        cgroup.update(&devices(rules.clone())).unwrap();
        assert_eq!(may(&mut probe), expected, "{rules:?}");
    }

    let many = (0..999).map(|number| DeviceRule {
        kind: None,
        major: Some(200 + number % 7),
        minor: Some(number),
        ..kmsg(false, "rw")
    });
    let rules = many.chain([kmsg(false, "w")]).collect();
    cgroup.update(&devices(rules)).unwrap();
    assert_eq!(may(&mut probe), [true, false]);
}

pub fn freezing_holds_signals_back(driver: Driver) {
    let (mut probe, cgroup) = driver.launch(pids(10));
    assert!(!cgroup.is_frozen().unwrap());
    cgroup.freeze().unwrap();
    cgroup.signal(libc::SIGCONT).unwrap();
    assert!(cgroup.is_frozen().unwrap());
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| probe.ask("spin 0"));
        std::thread::sleep(Duration::from_millis(100));
        let answered = asking.is_finished();
        cgroup.thaw().unwrap();
        assert!(!answered);
        assert_eq!(asking.join().unwrap(), "ok");
    });
    assert_eq!(probe.ask("fork"), "ok");
    cgroup.signal(libc::SIGTERM).unwrap();
    assert_eq!(probe.wait().signal(), Some(15));
    eventually(|| cgroup.pids().unwrap().is_empty());
}

pub fn removal_ends_frozen_processes_in_sub_cgroups(driver: Driver) {
    let (mut probe, cgroup) = driver.launch(pids(10));
    assert_eq!(probe.ask("fork"), "ok");
    let subs = (cgroup
        .paths()
        .filter(|path| !path.join("cpuset.effective_cpus").exists()))
    .map(|path| path.join("a/b"))
    .collect::<Vec<_>>();
    for sub in &subs {
        std::fs::create_dir_all(sub).unwrap();
        std::fs::write(sub.join("cgroup.procs"), probe.pid().to_string()).unwrap();
    }

    let second = Probe::start();
    let attacher = cgroup.attacher_beside(probe.pid()).unwrap();
    attacher.attach(second.pid()).unwrap();
    let cgroups = |probe: &Probe| std::fs::read_to_string(format!("/proc/{}/cgroup", probe.pid()));
    assert_eq!(cgroups(&second).unwrap(), cgroups(&probe).unwrap());
    assert_eq!(cgroup.pids().unwrap().len(), 3);

    for state in subs.iter().map(|sub| sub.join("freezer.state")) {
        let _ = std::fs::write(state, "FROZEN");
    }
    cgroup.freeze().unwrap();
    cgroup.remove().unwrap();
    assert_eq!(probe.wait().signal(), Some(9));
    assert!(cgroup.existing().is_empty());
    cgroup.remove().unwrap();
}

pub fn the_view_shows_the_containers_own_cgroup(driver: Driver) {
    let (_probe, cgroup) = driver.launch(pids(7));
    let directory = match cgroup.view(&Host::detect().unwrap()) {
        View::Unified(directory) => directory,
        View::Hierarchies(entries) => {
            let pids = entries.into_iter().find(|entry| entry.name == "pids");
            pids.unwrap().directory
        }
    };
    let most = std::fs::read_to_string(directory.join("pids.max")).unwrap();
    assert_eq!(most, "7\n");
}

pub fn io_throttles_are_set_and_lifted(driver: Driver) {
    let disks = std::fs::read_dir("/sys/block").unwrap();
    let read = |disk: &std::fs::DirEntry, name| std::fs::read_to_string(disk.path().join(name));
    let disk = (disks
        .flatten()
        .find(|disk| read(disk, "size").unwrap() != "0\n"))
    .unwrap();
    let numbers = read(&disk, "dev").unwrap();
    let (major, minor) = numbers.trim().split_once(':').unwrap();
    let mut limits = Limits::default();
    limits.block_io.read_bps = vec![Throttle {
        major: major.parse().unwrap(),
        minor: minor.parse().unwrap(),
        rate: 1 << 20,
    }];
    let (_probe, cgroup) = driver.launch(limits.clone());
    let throttles = || cgroup.read("blkio.throttle.read_bps_device", "io.max");
    assert_mentions(throttles(), "1048576");
    limits.block_io.read_bps[0].rate = 0;
    cgroup.update(&limits).unwrap();
    assert_eq!(throttles(), "");
}

pub fn v2_files_are_written_or_named(driver: Driver) {
    let unified = |file: &str, value: &str| Limits {
        unified: [(file.into(), value.into())].into(),
        ..Limits::default()
    };
    let mut limits = unified("memory.high", "32M");
    limits.hugepages = vec![("2MB".into(), 4 << 20)];
    (limits.cpu.shares, limits.block_io.weight) = (Some(512), Some(1000));
    let (_probe, cgroup) = driver.launch(limits);
    assert_eq!(cgroup.read("", "memory.high"), "33554432");
    assert_eq!(cgroup.read("", "cpu.weight"), "59");
    assert_eq!(cgroup.read("", "io.weight"), "default 10000");
    assert_eq!(cgroup.stats().unwrap().hugetlb["2MB"].limit, 4 << 20);
    for file in ["memory.nonsense", "nonsense.max"] {
        assert_mentions(cgroup.update(&unified(file, "1")).unwrap_err(), file);
    }
}
