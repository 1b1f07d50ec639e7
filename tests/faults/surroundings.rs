//! Launches from a caller whose streams, limits, disks, environment or paths are not the usual.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::subject::{Interface, Subject, Twist, for_each_interface};
use super::verdict::{Fault, Judge};
use crate::cases;
use crate::support::needs::{GIT, LANDLOCK_SCOPES, STRACE};
use crate::support::podman::BUSYBOX;
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    let several = cases![
        a_full_disk.root_only(),
        a_read_only_home.root_only(),
        no_environment.root_only(),
        names_that_are_not_text.user_only(),
        a_deep_home.user_only(),
    ];
    let several = several
        .into_iter()
        .map(|case| case.needs(GIT).needs(BUSYBOX).needs(LANDLOCK_SCOPES));
    let all = [
        for_each_interface!(closed_streams: Git AllowHost Bwrap OciRun OciSteps OciExec Agent Task),
        for_each_interface!(few_descriptors: Git AllowHost Memory Bwrap OciRun OciExec Agent Task),
        for_each_interface!(a_deleted_working_directory: Git Bwrap OciSteps OciExec Agent Task),
        for_each_interface!(vanishing_files: Git),
        several.collect(),
        cases![
            a_project_as_deep_as_paths_go.user_only(),
            a_lookup_that_the_kernel_doubts_is_repeated
                .needs(STRACE)
                .user_only()
        ],
    ];
    all.concat()
}

/// One of each kind.
const KINDS: [Interface; 5] = [
    Interface::Git,
    Interface::Agent,
    Interface::Task,
    Interface::Bwrap,
    Interface::OciSteps,
];

/// A file of ours that took a stream's number would reach the command.
fn closed_streams(subject: &Subject<'_>) {
    let script = "[ -s .env ] && exit 1
        for stream in 0 1 2; do
            case $(readlink /proc/$$/fd/$stream) in */null | pipe:* | */stdout | */stderr) ;; *) exit 2 ;; esac
        done
        echo out && echo error >&2 && exit 7";
    for closed in ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"] {
        let ran = subject
            .launch(script, Twist::shell(&format!(r#"exec "$@" {closed}"#)))
            .result();
        ran.fails(
            7,
            if closed.contains('2') {
                &[]
            } else {
                &["error"]
            },
        );
        assert_eq!(
            ran.stdout,
            if closed.split(' ').any(|one| one == ">&-") {
                ""
            } else {
                "out\n"
            }
        );
    }
}

fn few_descriptors(subject: &Subject<'_>) {
    let mut judge = Judge::new(subject);
    let mut enough = (3..64).filter(|limit| {
        let shell = format!(r#"exec prlimit --nofile={limit}: "$@""#);
        judge.judge(
            &shell,
            Fault::Error("Too many open files"),
            Twist::shell(&shell),
        )
    });
    assert!(enough.nth(amount(0, 10)).is_some());
    judge.conclude();
}

fn a_deleted_working_directory(subject: &Subject<'_>) {
    let shell = r#"mkdir gone && cd gone && rmdir ../gone && exec "$@""#;
    let ran = subject
        .launch("[ -s .env ] || exit 7", Twist::shell(shell))
        .result();
    match subject.interface.is_native() {
        true => ran.fails(125, &["current directory", "change to one that exists"]),
        false => ran.fails(7, &[]),
    }
}

fn vanishing_files(subject: &Subject<'_>) {
    let (world, is_over) = (subject.world, AtomicBool::new(false));
    let churn = |name: &str| {
        while !is_over.load(Relaxed) {
            for inner in [
                "a/.env",
                "a/b/.env",
                "vault/c/file",
                "d/e/f",
                "g/.orkashadow",
            ] {
                world.write(Path::new(name).join(inner), "passing");
            }
            fs::remove_dir_all(world.path(name)).unwrap();
            world.write(name, "now a file");
            fs::remove_file(world.path(name)).unwrap();
        }
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| churn("passing"));
        let launch = |_| {
            subject
                .launch("sleep 0.01; [ -s .env ] || exit 7", Twist::none())
                .result()
        };
        let results = (0..amount(40, 2000)).map(launch).collect();
        is_over.store(true, Relaxed);
        results
    });
    let failures: Vec<_> = results.iter().filter(|ran| ran.status != 7).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

/// What `vanishing_files` meets once in a thousand launches.
fn a_lookup_that_the_kernel_doubts_is_repeated(world: &World) {
    let launch = |options: &str| {
        let command = "orka-run --unshare-user --ro-bind / / --tmpfs /tmp true";
        world
            .host(&format!(
                "strace -f -o trace -e openat2 {options} {command}"
            ))
            .ok();
        world.read("trace")
    };
    let is_confined = |line: &str| line.contains("RESOLVE_IN_ROOT");
    let first = 1 + launch("").lines().position(is_confined).unwrap();
    for error in ["EAGAIN", "EXDEV"] {
        let trace = launch(&format!("-e inject=openat2:error={error}:when={first}+2"));
        assert!(
            trace
                .lines()
                .any(|line| is_confined(line) && line.contains(error)),
            "{trace}"
        );
    }
}

/// A new home with a project in it.
fn fresh(world: &World, name: impl AsRef<Path>) -> World {
    let home = world.root.join(name);
    world.at(home.clone(), home.join("project"))
}

/// Runs out of space or of inodes at each of a first launch's writes.
fn a_full_disk(outer: &World) {
    let places = [".", "project", ".local", ".cache"];
    for (place, interface) in places[..amount(2, 4)]
        .iter()
        .flat_map(|place| KINDS.map(|kind| (place, kind)))
    {
        if interface == Interface::Bwrap
            || (amount(0, 1) == 0 && *place == "project" && interface != Interface::Git)
        {
            continue;
        }
        let world = fresh(outer, format!("{interface:?}-{place}-"));
        // It is never empty, because a size of zero means no limit.
        world
            .host(&format!(
                "cd && mkdir -p {place} && mount -t tmpfs none {place} && echo >{place}/.keep"
            ))
            .ok();
        fs::create_dir_all(&world.project).unwrap();
        let subject = Subject::new(&world, interface);
        let mut judge = Judge::new(&subject);
        for (option, used) in [("nr_blocks", "%b - %f"), ("nr_inodes", "%c - %d")] {
            for room in [0, 1, 2, 3, 4, 6, 8, 12, 16].into_iter().take(amount(4, 9)) {
                let limit = |amount: &str| format!("mount -o remount,{option}={amount} ~/{place}");
                let full = limit(&format!("$(($(stat -fc '{used}' ~/{place}) + {room}))"));
                world.host(&format!("rm -rf mark ~/.cache/* ~/.local/state/* ~/.local/share/orka/agents-v1; {full}")).ok();
                let title = format!("{interface:?} with {option} {room} above use in {place}");
                let shell = format!(r#"("$@"); status=$?; {} && exit $status"#, limit("100000"));
                judge.judge(
                    &title,
                    Fault::Error("No space left on device"),
                    Twist {
                        step: Some(0),
                        ..Twist::shell(&shell)
                    },
                );
            }
        }
        judge.conclude();
    }
}

fn a_read_only_home(outer: &World) {
    for interface in KINDS {
        let world = fresh(outer, format!("{interface:?}"));
        let subject = Subject::new(&world, interface);
        let mut judge = Judge::new(&subject);
        world
            .host("mount --bind . . && mount --rbind ~ ~ && mount -o remount,bind,ro ~")
            .ok();
        judge.take_stock();
        // An agent's logins, images and containers cannot do without a place.
        let fault = match interface {
            Interface::Git | Interface::Bwrap => Fault::Harmless,
            _ => Fault::Error("Read-only file system"),
        };
        judge.judge(&format!("{interface:?}"), fault, Twist::none());
        world.host("mount -o remount,bind,rw ~").ok();
        judge.conclude();
    }
}

/// The global patterns are then found through the account.
fn no_environment(outer: &World) {
    for interface in KINDS {
        let world = fresh(outer, format!("{interface:?}"));
        world.write(
            "/etc/passwd",
            format!("root:x:0:0::{}:/bin/sh\n", world.home.display()),
        );
        let subject = Subject::new(&world, interface);
        let mut judge = Judge::new(&subject);
        for change in ["-u HOME", "HOME=", "HOME=relative", "-i"] {
            let shell = format!(r#"exec env {change} "$@""#);
            judge.judge(
                &format!("{interface:?} {change}"),
                Fault::Harmless,
                Twist::shell(&shell),
            );
        }
        judge.conclude();
    }
}

fn names_that_are_not_text(outer: &World) {
    for interface in KINDS {
        let home = outer
            .root
            .join(format!("{interface:?}"))
            .join(OsStr::from_bytes(b"h\xff \n'\"\\,"));
        let world = outer.at(home.clone(), home.join(OsStr::from_bytes(b"p\xfe\t=")));
        let subject = Subject::new(&world, interface);
        let mut judge = Judge::new(&subject);
        let argument = if matches!(interface, Interface::Git | Interface::Bwrap) {
            "$odd"
        } else {
            ""
        };
        let shell = format!(
            r#"odd=$(printf '\377'); exec env $odd=$odd TERM=$odd USER=$odd "$@" {argument}"#
        );
        judge.judge(
            &format!("{interface:?}"),
            Fault::Harmless,
            Twist::shell(&shell),
        );
        judge.conclude();
    }
}

fn a_deep_home(outer: &World) {
    for interface in KINDS {
        let world = fresh(
            outer,
            format!("{interface:?}{}", "/twenty-bytes-a-name".repeat(130)),
        );
        let subject = Subject::new(&world, interface);
        Judge::new(&subject).conclude();
    }
}

/// Around `PATH_MAX`, the project's path fits where that of its pattern file does not.
fn a_project_as_deep_as_paths_go(world: &World) {
    for length in [3500, 4080, 4084, 4087, 4090, 4095, 4096, 6000] {
        let script = format!(
            r#"while [ $((${{#PWD}} + 250)) -lt {length} ]; do name=$(printf %0200d {length}); mkdir $name; cd -P $name; done
            name=$(printf %0$(({length} - ${{#PWD}} - 1))d 0); mkdir $name; cd -P $name
            echo /.env >.orkashadow; echo hunter2 >.env; cat .env; orka-run -- cat .env"#
        );
        let ran = world.command("bash").args(["-c", &script]).run();
        assert_eq!(ran.stdout, "hunter2\n", "{length}");
        assert!(
            ran.status == 0
                || ran.stderr.contains("File name too long")
                || ran.stderr.contains("too deep"),
            "{length}: {}",
            ran.stderr
        );
    }
}
