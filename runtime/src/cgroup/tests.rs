//! The translation of limits.

use super::apply::check_grantable;
use super::settings::translate;
use super::{Limits, Throttle, Version};

fn written(version: Version, change: impl Fn(&mut Limits)) -> String {
    let mut limits = Limits::default();
    change(&mut limits);
    match translate(&limits, version) {
        Ok(settings) => (settings.iter())
            .map(|setting| format!("{}={};", setting.file, setting.value))
            .collect(),
        Err(error) => error.operation,
    }
}

#[test]
fn shares_become_weights() {
    for (shares, weight) in [(1, 1), (2, 1), (512, 59), (1024, 100), (262_144, 10_000)] {
        let files = written(Version::V2, |limits| limits.cpu.shares = Some(shares));
        assert_eq!(files, format!("cpu.weight={weight};"));
    }
}

#[test]
fn swap_is_counted_apart_on_v2() {
    for (limit, swap, expected) in [
        (100, 300, "memory.max=100;memory.swap.max=200;"),
        (100, 100, "memory.max=100;memory.swap.max=0;"),
        (100, -1, "memory.max=100;memory.swap.max=max;"),
        (100, 0, "memory.max=100;"),
        (-1, 0, "memory.max=max;memory.swap.max=max;"),
        (100, 50, "enforce memory.swap"),
        (0, 50, "enforce memory.swap"),
        (-2, 0, "enforce memory.limit"),
    ] {
        let change = |limits: &mut Limits| {
            (limits.memory.limit, limits.memory.swap) = (Some(limit), Some(swap));
        };
        assert_eq!(written(Version::V2, change), expected);
    }
}

#[test]
fn dockers_zeroes_ask_for_nothing() {
    let mut limits = Limits::default();
    (limits.cpu.shares, limits.block_io.weight) = (Some(0), Some(0));
    limits.memory.disable_oom_killer = Some(false);
    for version in [Version::V1, Version::V2] {
        let settings = translate(&limits, version).unwrap();
        assert!(settings.iter().all(|setting| !setting.restricts));
    }
}

#[test]
fn throttles_follow_the_version() {
    let change = |limits: &mut Limits| {
        let (major, minor, rate) = (8, 16, 500);
        limits.block_io.write_iops = vec![Throttle { major, minor, rate }];
    };
    let v1 = "blkio.throttle.write_iops_device=8:16 500;";
    assert_eq!(written(Version::V1, change), v1);
    assert_eq!(written(Version::V2, change), "io.max=8:16 wiops=500;");
}

#[test]
fn a_huge_rate_of_operations_does_not_wrap_around() {
    let files = written(Version::V1, |limits| {
        let (major, minor, rate) = (8, 0, (1 << 32) + 1);
        limits.block_io.read_bps = vec![Throttle { major, minor, rate }];
        limits.block_io.read_iops = vec![Throttle { major, minor, rate }];
    });
    assert_eq!(
        files,
        "blkio.throttle.read_bps_device=8:0 4294967297;blkio.throttle.read_iops_device=8:0 4294967295;"
    );
}

#[test]
fn a_cpuset_that_v2_would_ignore_is_refused() {
    let parent = tempfile::tempdir().unwrap();
    let own = parent.path().join("own");
    std::fs::create_dir(&own).unwrap();
    std::fs::write(parent.path().join("cpuset.cpus.effective"), "0-1,4\n").unwrap();
    std::fs::write(own.join("cpuset.cpus.effective"), "6\n").unwrap();
    for (list, is_granted) in [("4", true), ("1-2", true), ("6", true), ("2-3,5", false)] {
        let mut limits = Limits::default();
        limits.cpu.cpus = Some(list.into());
        let settings = translate(&limits, Version::V2).unwrap();
        assert_eq!(
            check_grantable(&settings[0], &own).is_ok(),
            is_granted,
            "{list}"
        );
    }
}

#[test]
fn what_a_version_lacks_is_refused_by_name() {
    let swappiness = |limits: &mut Limits| limits.memory.swappiness = Some(0);
    assert_eq!(written(Version::V1, swappiness), "memory.swappiness=0;");
    assert_eq!(
        written(Version::V2, swappiness),
        "enforce memory.swappiness"
    );
    for (version, file) in [
        (Version::V1, "memory.high"),
        (Version::V2, "../memory.high"),
        (Version::V2, ".."),
        (Version::V2, "cgroup.procs"),
    ] {
        let unified = |limits: &mut Limits| limits.unified = [(file.into(), "1".into())].into();
        assert_eq!(
            written(version, unified),
            format!("enforce unified {file:?}")
        );
    }
}
