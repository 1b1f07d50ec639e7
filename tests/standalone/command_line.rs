//! Options, `--dry-run`, `doctor`, and advice when a launch fails.

use serde_json::Value;

use crate::cases;
use crate::support::needs::STRACE;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        misuse_is_explained,
        help_and_version_succeed,
        a_dry_run_describes_and_does_nothing,
        a_dry_run_as_json,
        names_cannot_drive_the_terminal,
        doctor_passes_here,
        user_namespaces_turned_off_are_explained,
        a_container_is_explained.needs(STRACE),
        apparmor_is_explained.needs(STRACE),
        an_old_kernel_is_refused,
        an_older_landlock_is_used_for_what_it_has.needs(STRACE),
    ]
}

fn misuse_is_explained(world: &World) {
    for (arguments, words) in [
        (&[][..], &["no command"][..]),
        (&["--"], &["no command"]),
        (&["--net", "none"], &["no command"]),
        (
            &["--shadow", "--discard-writes", "--", "true"],
            &["the pattern is missing"],
        ),
        (&["make", "test"], &["put -- before", "-- make"]),
        (
            &["--shadows", "x", "--", "true"],
            &["--shadows", "--shadow"],
        ),
        (&["--net", "some", "--", "true"], &["--net", "host, none"]),
        (
            &["--timeout", "soon", "--", "true"],
            &["--timeout", "1h30m"],
        ),
        (&["--timeout", "0", "--", "true"], &["above zero"]),
        (&["--timeout", "inf", "--", "true"], &["--timeout"]),
        (&["--json", "--", "true"], &["--dry-run"]),
        (&["-v", ".:/data", "--", "true"], &["use --ro or --rw"]),
        (
            &["--ro", ".", "/data", "--", "true"],
            &["one value", "PATH:DEST"],
        ),
        (&["--ro", ".", "make"], &["put -- before"]),
        (&["--ro=~/bin", "--", "true"], &["$HOME"]),
        (&["--ro", "", "--", "true"], &["--ro", "empty"]),
        (
            &["--rw", ".:/data:ro", "--", "true"],
            &["mount option", "--ro"],
        ),
    ] {
        world.orka_run(arguments).run().fails(125, words);
    }
    world.write_program("local.sh", "#!/bin/sh\n");
    world.write_program("crlf", "#!/bin/sh\r\n");
    world.write("plain", "");
    for (words, status, advice) in [
        (["--", "local.sh"], 127, "put ./ before"),
        (["--", "./crlf"], 127, "carriage return"),
        (["--", "ls -l"], 127, "sh -c"),
        (["--", "./plain"], 126, "chmod +x"),
        (["run", "make"], 1, "orka-run -- COMMAND"),
    ] {
        world.orka_run(&words).run().fails(status, &[advice]);
    }
    let unknown = world.sandbox(&["--volume"], "true");
    unknown.fails(125, &["--volume"]);
    assert!(!unknown.stderr.contains("-- --volume"), "{unknown:?}");
    world.write("--odd", "hidden");
    assert_eq!(
        world.sandbox(&["--shadow", "\\--odd"], "cat ./--odd").ok(),
        ""
    );
    let (host_path, nested) = (world.text("key"), format!(".{}", world.text("key")));
    let read_nested = || world.sandbox(&["--shadow", &host_path], &format!("cat {nested}"));
    world.write(&nested, "hidden");
    assert_eq!(read_nested().ok(), "");
    let nameless = world.sandbox(&["--env", "=hunter2"], "true");
    nameless.fails(125, &["--env needs a name"]);
    assert!(!nameless.stderr.contains("hunter2"));
}

fn help_and_version_succeed(world: &World) {
    assert!(
        world
            .orka_run(&["--help"])
            .run()
            .ok()
            .contains("--shadow <PATTERN>")
    );
    assert!(
        world
            .orka_run(&["--version"])
            .run()
            .ok()
            .contains(env!("CARGO_PKG_VERSION"))
    );
}

const DRY_RUN: [&str; 11] = [
    "--dry-run",
    "--env",
    "A=hunter2",
    "--env",
    "B",
    "--shadow",
    "vault/",
    "--net",
    "none",
    "--ro",
    "/usr/share/misc:/data",
];

fn dry_run(world: &World, extra: &[&str]) -> String {
    world.write(".env", "hunter2");
    world.write("vault/key", "hunter2");
    world.write(".orkashadow", "# Keys\n.e*\n");
    let before = world.host("find ~").ok();
    let output = world
        .sandboxed(&[&DRY_RUN, extra].concat(), "touch ran")
        .env("B", "hunter2")
        .run()
        .ok();
    assert_eq!(world.host("find ~").ok(), before);
    assert!(!output.contains("hunter2"), "{output}");
    output
}

fn a_dry_run_describes_and_does_nothing(world: &World) {
    let (output, project) = (dry_run(world, &[]), world.text(""));
    for expected in [
        format!("  rw        {project}\n"),
        "  ro        /data (from /usr/share/misc)\n".into(),
        format!("  {project}/.env: .e* ({project}/.orkashadow:2)\n"),
        format!("  {project}/vault/: vault/ (--shadow)\n"),
        "  network: none\n".into(),
        "  seccomp: default\n".into(),
        "  Landlock: ".into(),
    ] {
        assert!(output.contains(&expected), "no {expected:?} in {output}");
    }
}

fn a_dry_run_as_json(world: &World) {
    let plan: Value = serde_json::from_str(&dry_run(world, &["--json"])).unwrap();
    let entry = |list: &str, key: &str, value: &str| {
        plan[list]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry[key] == value)
            .unwrap()
    };
    assert_eq!(
        entry("shadowed", "path", &world.text(".env"))["pattern"],
        ".e*"
    );
    assert_eq!(
        entry("mounts", "dest", "/data")["source"],
        "/usr/share/misc"
    );
    assert_eq!(plan["layers"]["network"], "none");
    assert!(
        plan["environment"]
            .as_array()
            .unwrap()
            .contains(&"B".into())
    );
}

fn names_cannot_drive_the_terminal(world: &World) {
    world.write("\x1b[2J\n.key", "");
    let output = world
        .sandbox(&["--dry-run", "--shadow", "*.key"], "true")
        .ok();
    assert!(
        output.contains("\\u{1b}[2J\\n.key") && !output.contains('\x1b'),
        "{output}"
    );
}

fn doctor_passes_here(world: &World) {
    let report = world.orka_run(&["doctor"]).run().ok();
    assert!(
        report.contains("ok    sandbox") && report.contains("Landlock"),
        "{report}"
    );
    let profile = world.orka_run(&["doctor", "--apparmor-profile"]).run().ok();
    assert!(
        profile.contains(&format!("\"{}/orka-run\"", world.programs.display())),
        "{profile}"
    );
}

/// Checks that a launch and `doctor` give the same advice, after `setup` in a user namespace.
#[track_caller]
fn assert_advice(world: &World, setup: &str, words: &[&str]) {
    let run = |arguments| {
        world
            .command("unshare")
            .args(["-Urm", "sh", "-c", &format!("{setup} orka-run {arguments}")])
            .run()
    };
    run("-- true").fails(125, words);
    let doctor = run("doctor");
    assert_eq!(doctor.status, 1, "{doctor:?}");
    assert!(
        doctor.stdout.contains("FAIL") && words.iter().all(|word| doctor.stdout.contains(word)),
        "{doctor:?}"
    );
}

fn user_namespaces_turned_off_are_explained(world: &World) {
    assert_advice(
        world,
        "echo 0 >/proc/sys/user/max_user_namespaces &&",
        &["sysctl -w user.max_user_namespaces"],
    );
}

/// Docker's default profile refuses the clone; without that, its masks on /proc refuse the mount.
fn a_container_is_explained(world: &World) {
    let container = "mount -t tmpfs none /run && touch /run/.containerenv &&";
    assert_advice(
        world,
        &format!("{container} strace -fo/dev/null -einject=clone:error=EPERM"),
        &["seccomp=unconfined"],
    );
    assert_advice(
        world,
        &format!("{container} mount --bind /dev/null /proc/version &&"),
        &["/proc", "systempaths=unconfined"],
    );
}

/// AppArmor lets the namespace be made, and then refuses to let its capabilities be used.
fn apparmor_is_explained(world: &World) {
    let setup = "mount -t tmpfs none /proc/sys/kernel && echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns &&
        strace -fo/dev/null -einject=mount:error=EACCES";
    assert_advice(world, setup, &["AppArmor", "apparmor_parser"]);
}

fn an_old_kernel_is_refused(world: &World) {
    assert_advice(
        world,
        "setarch --uname-2.6",
        &["older than Linux 5.15", "2.6."],
    );
}

fn an_older_landlock_is_used_for_what_it_has(world: &World) {
    for (answer, expected) in [
        ("error=ENOSYS", "not in this kernel"),
        ("retval=1", "ABI 1; filesystem rules off"),
        (
            "retval=2",
            "ABI 2; filesystem rules on; signal and abstract socket scopes off",
        ),
    ] {
        let run = |arguments| {
            world.host(&format!("strace -o/dev/null -einject=landlock_create_ruleset:{answer}:when=1 orka-run {arguments}")).ok()
        };
        assert!(run("--dry-run -- true").contains(expected));
        assert!(run("doctor").contains(&format!("warn  Landlock: {expected}")));
        assert_eq!(
            run(
                "-- sh -c 'mkdir /tmp/a /tmp/b && touch /tmp/a/x && ln /tmp/a/x /tmp/b && echo ran'"
            ),
            "ran"
        );
    }
}
