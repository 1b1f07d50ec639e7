//! Cgroups on the real kernel. Each test runs once per driver that it applies to, in cgroups of
//! its own. `tests/guest/run` provides cgroup v2 and systemd on a machine without them.

mod enforcement;
mod fixture;
mod ownership;
mod probe;
mod systemd;

use std::path::Path;

use fixture::Driver::{self, Automatic, Cgroupfs, Systemd};
use libtest_mimic::{Arguments, Trial};

/// What a test needs beyond its driver.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    /// Devices, cpuset and other users are not for the unprivileged.
    Root,
    RootOnV2,
}

const ALL: &[Driver] = &[Cgroupfs, Systemd, Automatic];
const OCI: &[Driver] = &[Cgroupfs, Systemd];

macro_rules! trials {
    ($($test:path: $drivers:expr, $needs:ident;)*) => {
        [$(trials(stringify!($test), $test, $drivers, Needs::$needs)),*].into_iter().flatten()
    };
}

fn main() -> std::process::ExitCode {
    if std::env::args().nth(1).as_deref() == Some(probe::ARGUMENT) {
        probe::serve();
        return std::process::ExitCode::SUCCESS;
    }
    let trials = trials! {
        enforcement::memory_limit_kills: ALL, Nothing;
        enforcement::pids_limit_refuses_until_raised: ALL, Nothing;
        enforcement::cpu_quota_throttles: ALL, Nothing;
        enforcement::cpuset_pins: OCI, Root;
        enforcement::memory_and_swap_move_both_ways: OCI, Nothing;
        enforcement::statistics_count: OCI, Nothing;
        enforcement::device_rules_refuse_and_are_replaced: OCI, Root;
        enforcement::freezing_holds_signals_back: OCI, Nothing;
        enforcement::removal_ends_frozen_processes_in_sub_cgroups: OCI, Nothing;
        enforcement::the_view_shows_the_containers_own_cgroup: OCI, Nothing;
        enforcement::io_throttles_are_set_and_lifted: OCI, Root;
        enforcement::v2_files_are_written_or_named: OCI, RootOnV2;
        ownership::a_parent_with_processes_is_not_made_threaded: &[Cgroupfs], RootOnV2;
        ownership::planning_makes_nothing: ALL, Nothing;
        ownership::a_refused_value_is_named_and_leaves_nothing: OCI, Root;
        ownership::another_containers_cgroup_is_left_alone: OCI, Nothing;
        ownership::only_what_was_made_is_removed: &[Cgroupfs], Root;
        ownership::a_crash_right_after_mkdir_is_cleaned_up: &[Cgroupfs], Root;
        ownership::concurrent_containers_share_a_new_parent: &[Cgroupfs], Root;
        ownership::nesting_deeper_than_a_path_is_removed: OCI, Nothing;
        ownership::a_frozen_parent_is_refused: &[Cgroupfs], Root;
        ownership::bad_paths_are_refused: &[Cgroupfs], Nothing;
        ownership::lacking_rights_matters_only_with_a_limit: &[Cgroupfs], Root;
        ownership::automatic_stays_under_the_callers_limits: &[Cgroupfs], Root;
        ownership::a_dead_launchers_cgroup_is_swept: &[Cgroupfs], Root;
        systemd::limits_and_properties_survive_a_reload: &[Systemd], Nothing;
        systemd::an_unknown_property_is_named: &[Systemd], Nothing;
        systemd::a_scope_ends_with_its_last_process: &[Systemd], Nothing;
    };
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

fn trials(name: &str, test: fn(Driver), drivers: &[Driver], needs: Needs) -> Vec<Trial> {
    let trial = |&driver| {
        let name = format!("{name}::{}", format!("{driver:?}").to_lowercase());
        let run = move || {
            test(driver);
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(!can_run(driver, needs))
    };
    drivers.iter().map(trial).collect()
}

fn can_run(driver: Driver, needs: Needs) -> bool {
    let has_controllers = match std::fs::read_to_string("/sys/fs/cgroup/cgroup.controllers") {
        Ok(controllers) => controllers.contains("memory"),
        Err(_) => Path::new("/sys/fs/cgroup/memory/tasks").exists(),
    };
    let is_writable =
        rustix::fs::access("/sys/fs/cgroup/cgroup.procs", rustix::fs::Access::WRITE_OK)
            .or_else(|_| rustix::fs::access("/sys/fs/cgroup/pids", rustix::fs::Access::WRITE_OK));
    let has_systemd = Path::new("/run/systemd/system").exists();
    let has_user_manager = std::env::var_os("XDG_RUNTIME_DIR")
        .is_some_and(|directory| Path::new(&directory).join("systemd/private").exists());
    has_controllers
        && (needs != Needs::RootOnV2 || fixture::is_v2())
        && match (is_writable.is_ok(), driver) {
            (true, Systemd) => has_systemd,
            // On v1, systemd prunes and empties cgroups that it does not know of.
            (true, Cgroupfs) => !has_systemd || fixture::is_v2(),
            (true, Automatic) => true,
            (false, Cgroupfs) => false,
            (false, _) => needs == Needs::Nothing && has_user_manager && fixture::is_v2(),
        }
}
