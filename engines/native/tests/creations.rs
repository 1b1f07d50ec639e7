//! Telling who made a file, in real sandboxes. The tests need no privilege.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use orka_host::Outcome;
use orka_native::creations::Creations;
use orka_runtime::sandbox::{
    Action, Bind, Credentials, Filesystem, IdMaps, Init, Kinds, Operation,
};
use orka_runtime::{Plan, Sandbox};
use tempfile::TempDir;

/// The project shows here, which is not its path on the host.
const INSIDE: &str = "/project";

struct Project(TempDir);

impl Project {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn sandbox(&self, script: &str) -> Sandbox {
        let mut sandbox = Sandbox::default();
        sandbox.namespaces.create = Kinds::CLONE_NEWUSER | Kinds::CLONE_NEWNS | Kinds::CLONE_NEWPID;
        let (uid, gid) = (1000, 1000);
        sandbox.namespaces.id_maps = IdMaps::Caller { uid, gid };
        let system = ["/usr", "/bin", "/lib", "/lib64", "/etc"].into_iter();
        let system = system.filter(|path| Path::new(path).exists());
        sandbox.filesystem = system.map(|path| bind(path, path, false)).collect();
        sandbox.filesystem.extend([
            Operation::new("/dev", Action::Bind(Bind::device("/dev", false))),
            Operation::new("/proc", Action::Mount(Filesystem::proc())),
            Operation::new("/tmp", Action::Scratch { mode: 0o1777 }),
            bind(std::env::current_exe().unwrap(), "/tests", false),
            bind(self.path(""), INSIDE, true),
        ]);
        sandbox.process.program = "/bin/sh".into();
        let script = format!("exec >log 2>&1 </dev/null\n{script}");
        sandbox.process.arguments = vec!["sh".into(), "-c".into(), script.into()];
        sandbox.process.workdir.candidates = vec![INSIDE.into()];
        sandbox.credentials = Credentials::powerless();
        sandbox.landlock.filesystem = true;
        sandbox.supervision.die_with_launcher = true;
        sandbox.supervision.init = Some(Init {
            timeout: Some(Duration::from_secs(60)),
            ..Init::default()
        });
        sandbox
    }

    fn launch(
        &self,
        mut sandbox: Sandbox,
        watched: &[&str],
        meanwhile: impl FnOnce(),
    ) -> Creations {
        let watched: Vec<_> = watched.iter().map(|name| self.path(name)).collect();
        let creations = Creations::watch(&watched, &mut sandbox);
        let has_filter = sandbox.supervision.notifying_filter.is_some();
        assert_eq!(has_filter, !watched.is_empty());
        let plan = Plan::new(sandbox).unwrap();
        let mut child = plan.spawn().unwrap();
        let supervising = creations.supervise(&mut child).unwrap();
        meanwhile();
        let outcome = child.wait().unwrap();
        drop(supervising);
        assert_eq!(outcome, Outcome::Exited(0), "{}", self.read("log"));
        creations
    }

    fn run(&self, script: &str, watched: &[&str]) -> Creations {
        self.launch(self.sandbox(script), watched, || {})
    }

    #[track_caller]
    fn expect(&self, creations: &Creations, made: bool, names: &[&str]) {
        for name in names {
            let (path, log) = (self.path(name), self.read("log"));
            assert!(path.symlink_metadata().is_ok(), "no {name}: {log}");
            assert_eq!(creations.made(&path), made, "{name}: {log}");
        }
    }
}

fn bind(source: impl Into<PathBuf>, dest: &str, writable: bool) -> Operation {
    Operation::new(dest, Action::Bind(Bind::of(source, writable)))
}

#[test]
fn what_the_command_makes_is_certain_and_as_without_the_filter() {
    let script = "
        umask 027
        echo 1 >a; echo 2 >>a
        (set -C; echo 3 >/project/b; echo 4 >b)
        mkdir -p d/e/f; mkdir d; mkdir d/slash/; mkdir d/dot/.; echo >d/file/; echo >d/no/file
        (cd d/e; echo 5 >g; echo 6 >../../c)
        (umask 277; echo 7 >d/read-only)
        echo 8 >new; mv new saved; echo 9 >new; mv new saved; mv missing saved
        ln -s a link; ln -s b link
        cp /bin/true d/program; d/program
        mkdir -m 500 d/closed; echo >d/closed/file
        mkdir other; echo >other/a
        find . ! -name log -printf '%p %y %m\\n' | sort; cat a b c saved d/e/g d/read-only";
    let (plain, project) = (Project::new(), Project::new());
    plain.run(script, &[]);
    let watched = ["a", "b", "c", "d", "saved", "link"];
    let creations = project.run(script, &watched);
    assert_eq!(project.read("log"), plain.read("log"));
    project.expect(&creations, true, &watched);
    let below = ["d/e/f", "d/e/g", "d/slash", "d/read-only", "d/program"];
    project.expect(&creations, true, &below);
    project.expect(&creations, false, &["other", "other/a"]);
}

#[test]
fn what_the_host_makes_or_replaces_is_not() {
    let project = Project::new();
    let script = "
        echo >replaced; echo >recreated; mkdir d; echo >ready
        until [ -e done ]; do sleep 0.01; done
        echo >>appended; echo >new; mv new overwritten; mkdir -p hosts";
    let hosts = [
        "replaced",
        "recreated",
        "appended",
        "overwritten",
        "d/file",
        "hosts",
    ];
    let meanwhile = || {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !project.path("ready").exists() && Instant::now() < deadline {
            std::thread::yield_now();
        }
        fs::remove_file(project.path("recreated")).unwrap();
        for name in ["recreated", "appended", "overwritten", "d/file", "saved"] {
            fs::write(project.path(name), "host").unwrap();
        }
        fs::rename(project.path("saved"), project.path("replaced")).unwrap();
        fs::create_dir(project.path("hosts")).unwrap();
        fs::write(project.path("done"), "").unwrap();
    };
    let watched = [&hosts[..], &["d"]].concat();
    let creations = project.launch(project.sandbox(script), &watched, meanwhile);
    project.expect(&creations, false, &hosts);
    project.expect(&creations, true, &["d"]);
}

#[test]
fn read_only_mounts_shadows_and_pins_hold() {
    let project = Project::new();
    for directory in ["frozen", "pinned"] {
        fs::create_dir(project.path(directory)).unwrap();
    }
    fs::write(project.path("pinned/secret"), "secret").unwrap();
    let mut sandbox = project.sandbox(
        "echo >frozen/a; mkdir frozen/a; ln -s x frozen/a; echo >new; mv new frozen/a
        echo >/view/a; mv pinned/secret a; mv pinned a; cat pinned/secret >seen",
    );
    sandbox.filesystem.extend([
        bind(project.path(""), "/view", false),
        bind(project.path("frozen"), "/project/frozen", false),
        Operation::new("/project/pinned/secret", Action::EmptyFile),
        Operation::new(INSIDE, Action::Pin(vec!["pinned".into()])),
    ]);
    project.launch(sandbox, &["a", "frozen/a"], || {});
    assert_eq!(fs::read_dir(project.path("frozen")).unwrap().count(), 0);
    assert!(!project.path("a").exists());
    assert_eq!(project.read("seen"), "");
}

#[test]
fn the_commands_own_landlock_rules_hold() {
    let project = Project::new();
    project.run("/tests --ignored --exact inside::landlock", &["a"]);
    assert!(project.read("log").contains("1 passed"));
}

#[test]
fn under_another_listener_the_command_runs_and_nothing_is_certain() {
    let project = Project::new();
    let mut sandbox = project.sandbox("/tests --ignored --exact inside::launch");
    sandbox.landlock.filesystem = false;
    project.launch(sandbox, &["a"], || {});
    assert!(project.read("log").contains("1 passed"));
}

#[test]
fn a_sandbox_that_cannot_write_to_a_watched_path_gets_no_filter() {
    let mut sandbox = Project::new().sandbox("");
    Creations::watch(&["/usr/a".into()], &mut sandbox);
    assert!(sandbox.supervision.notifying_filter.is_none());
}

/// The commands of the tests above. They do nothing outside a sandbox.
mod inside {
    use landlock::{AccessFs, Ruleset, RulesetAttr, RulesetStatus};

    use super::*;

    fn is_inside() -> bool {
        std::env::current_exe().unwrap() == Path::new("/tests")
    }

    #[test]
    #[ignore = "another test runs it in a sandbox"]
    fn landlock() {
        if is_inside() {
            let rules = Ruleset::default().handle_access(AccessFs::MakeReg).unwrap();
            let status = rules.create().unwrap().restrict_self().unwrap().ruleset;
            let is_enforced = status == RulesetStatus::FullyEnforced;
            assert_eq!(fs::File::create_new("a").is_err(), is_enforced);
        }
    }

    #[test]
    #[ignore = "another test runs it in a sandbox"]
    fn launch() {
        if is_inside() {
            let project = Project::new();
            project.expect(&project.run("echo >a", &["a"]), false, &["a"]);
        }
    }
}
