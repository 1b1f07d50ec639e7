//! What is made, what is removed, and what is left alone.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use orka_runtime::cgroup::{Cgroup, Limits, Placement, Request};

use crate::fixture::*;
use crate::probe::{NOBODY, Probe};

fn at(path: impl AsRef<Path>, limits: Limits) -> Request {
    let placement = Placement::Path(path.as_ref().into());
    Request { placement, limits }
}

pub fn planning_makes_nothing(driver: Driver) {
    let cgroup = Planned::new(&driver.request(pids(5)));
    assert!(!cgroup.is_empty() && cgroup.existing().is_empty());
}

pub fn a_refused_value_is_named_and_leaves_nothing(driver: Driver) {
    let mut limits = pids(5);
    limits.cpu.cpus = Some("4000".into());
    let request = driver.request(limits);
    let cgroup = Planned::new(&request);
    let probe = Probe::start();
    let created = cgroup.create(&request);
    let error = created.and_then(|attacher| attacher.attach(probe.pid()));
    assert_mentions(error.unwrap_err(), "cannot enforce cpu.cpus");
    cgroup.remove().unwrap();
    assert!(cgroup.existing().is_empty());
}

pub fn another_containers_cgroup_is_left_alone(driver: Driver) {
    let request = driver.request(pids(5));
    let crashed = Planned::new(&request);
    let (mut probe, cgroup) = launch(&request);
    assert_mentions(Cgroup::plan(&request).unwrap_err(), "has processes");
    let late = crashed.create(&request);
    assert!(
        late.and_then(|late| late.attach(Probe::start().pid()))
            .is_err()
    );
    crashed.kill().unwrap();
    crashed.remove().unwrap();
    assert_eq!(probe.ask("spin 0"), "ok");
    assert_eq!(cgroup.pids().unwrap(), [probe.pid()]);
}

pub fn only_what_was_made_is_removed(_: Driver) {
    let top = unique_name();
    let request = at(format!("{top}/parent/leaf"), pids(5));
    let (probe, cgroup) = launch(&request);
    drop(probe);
    cgroup.remove().unwrap();
    assert!(
        !cgroup
            .paths()
            .any(|path| path.ancestors().nth(2).unwrap().exists())
    );

    // Someone else makes the cgroup, after one plan and before another.
    let request = at(&top, pids(5));
    let early = Planned::new(&request);
    early
        .paths()
        .for_each(|path| std::fs::create_dir_all(path).unwrap());
    early.remove().unwrap();
    let (mut probe, late) = launch(&request);
    late.remove().unwrap();
    probe.wait();
    early
        .paths()
        .for_each(|path| std::fs::remove_dir(path).unwrap());
}

pub fn a_crash_right_after_mkdir_is_cleaned_up(driver: Driver) {
    let cgroup = Planned::new(&driver.request(pids(5)));

    let mut builder = std::fs::DirBuilder::new();
    builder
        .recursive(true)
        .mode(0o1755)
        .create(cgroup.paths().next().unwrap())
        .unwrap();
    cgroup.remove().unwrap();
    assert!(cgroup.existing().is_empty());
}

pub fn concurrent_containers_share_a_new_parent(_: Driver) {
    let parent = unique_name();
    let first = Planned::new(&at(format!("{parent}/first"), pids(5)));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..30 {
                    let request = at(format!("{parent}/{}", unique_name()), pids(5));
                    let cgroup = Planned::new(&request);
                    cgroup.create(&request).unwrap();
                    assert_eq!(cgroup.read("pids.max", "pids.max"), "5");
                }
            });
        }
    });
    first.remove().unwrap();
    assert!(!first.paths().any(|path| path.parent().unwrap().exists()));
}

pub fn nesting_deeper_than_a_path_is_removed(driver: Driver) {
    use rustix::fs::{Mode, OFlags};
    let (_probe, cgroup) = driver.launch(pids(5));
    let top = cgroup.file("pids.max", "pids.max").with_file_name("");
    let mut directory = rustix::fs::open(top, OFlags::CLOEXEC, Mode::empty()).unwrap();
    let name = "n".repeat(200);
    for _ in 0..30 {
        rustix::fs::mkdirat(&directory, &name, Mode::RWXU).unwrap();
        directory = rustix::fs::openat(&directory, &name, OFlags::CLOEXEC, Mode::empty()).unwrap();
    }
    cgroup.remove().unwrap();
    assert!(cgroup.existing().is_empty());
}

pub fn bad_paths_are_refused(_: Driver) {
    for path in ["", "/", "/./", "a/../../b", "a\nb"] {
        let error = Cgroup::plan(&at(path, Limits::default())).unwrap_err();
        assert_mentions(error, "cannot use the cgroup path");
    }
}

pub fn lacking_rights_matters_only_with_a_limit(_: Driver) {
    let mut probe = Probe::start();
    assert_eq!(probe.ask("become-nobody"), "ok");
    let name = unique_name();
    assert!(Planned::stored(&probe.ask(&format!("create-unlimited {name}"))).is_empty());
    let refusal = probe.ask(&format!("create-limited {name}"));
    assert_mentions(refusal, "cannot enforce pids.limit");
    assert_mentions(probe.ask("create-automatic"), "cannot enforce pids.limit");
}

/// A probe running as nobody in `leaf`, a child of a cgroup that was delegated to nobody.
fn delegated(driver: Driver) -> (Probe, Planned, std::path::PathBuf) {
    let (mut probe, outer) = driver.launch(pids(20));
    let top = outer.file("pids.max", "pids.max").with_file_name("");
    let leaf = top.join("leaf");
    std::fs::create_dir(&leaf).unwrap();
    std::fs::write(leaf.join("cgroup.procs"), probe.pid().to_string()).unwrap();
    std::os::unix::fs::chown(&leaf, Some(NOBODY), None).unwrap();
    outer
        .delegate_to(rustix::process::Uid::from_raw(NOBODY))
        .unwrap();
    assert_eq!(probe.ask("become-nobody"), "ok");
    (probe, outer, leaf)
}

pub fn automatic_stays_under_the_callers_limits(driver: Driver) {
    let (mut probe, _outer, leaf) = delegated(driver);
    let inner = Planned::stored(&probe.ask("create-automatic"));
    let parent = if is_v2() {
        leaf.parent().unwrap()
    } else {
        &leaf
    };
    let parents: Vec<_> = inner.paths().filter_map(Path::parent).collect();
    assert_eq!(parents, [parent]);
    let handle = serde_json::to_string(&inner.0).unwrap();
    if is_v2() {
        // Leaving `leaf` would now escape a limit.
        std::fs::write(leaf.join("pids.max"), "9").unwrap();
        assert_mentions(probe.ask("create-automatic"), "cannot enforce pids.limit");
    }
    assert_eq!(probe.ask(&format!("enter {handle}")), "ok");
    assert_eq!(inner.pids().unwrap(), [probe.pid()]);
}

pub fn a_dead_launchers_cgroup_is_swept(driver: Driver) {
    let (mut launcher, outer, leaf) = delegated(driver);
    let mut next = Probe::start();
    let attacher = outer.attacher_beside(launcher.pid()).unwrap();
    attacher.attach(next.pid()).unwrap();
    let left = Planned::stored(&launcher.ask("create-automatic"));
    let _first = Planned::stored(&next.ask("create-automatic"));
    assert_eq!(left.existing().len(), 1, "{leaf:?}");
    drop(launcher);
    let _second = Planned::stored(&next.ask("create-automatic"));
    assert!(left.existing().is_empty());
}

pub fn a_parent_with_processes_is_not_made_threaded(driver: Driver) {
    let (_probe, parent) = driver.launch(pids(5));
    let path = parent.paths().next().unwrap();
    let request = at(
        Path::new("/")
            .join(path.strip_prefix("/sys/fs/cgroup").unwrap())
            .join("child"),
        pids(5),
    );
    let error = Planned::new(&request).create(&request).unwrap_err();
    assert_mentions(error, "cannot enforce pids.limit");
    assert_eq!(parent.read("", "cgroup.type"), "domain");
}

pub fn a_frozen_parent_is_refused(_: Driver) {
    let name = unique_name();
    let request = at(&name, Limits::default());
    let parent = Planned::new(&request);
    parent.create(&request).unwrap();
    parent.freeze().unwrap();
    let request = at(format!("{name}/child"), Limits::default());
    let error = Planned::new(&request).create(&request).unwrap_err();
    assert_mentions(error, "frozen");
}
