//! Each layer, shown to stop something that works without it.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::cases;
use crate::support::needs::{
    LANDLOCK, LANDLOCK_SCOPES, LANDLOCK_SOCKETS, Need, PODMAN_PROFILE, PYTHON, STRACE,
};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        namespaces_are_new,
        no_capabilities_remain,
        root_cannot_use_the_kernels_files.root_only(),
        root_cannot_change_the_hosts_null.root_only(),
        the_environment_is_an_allow_list,
        init_gives_nothing_away,
        descriptors_are_withheld_unless_kept,
        a_directory_is_never_passed,
        user_namespaces_are_refused_under_every_profile.needs(Need::File(PODMAN_PROFILE)),
        keyrings_are_refused_under_every_profile
            .needs(PYTHON)
            .needs(Need::File(PODMAN_PROFILE)),
        a_profile_file_is_applied,
        a_bad_profile_stops_the_launch,
        landlock_stops_a_way_around_the_mounts
            .needs(PYTHON)
            .needs(LANDLOCK),
        redirected_streams_reopen_only_as_they_were_opened.needs(LANDLOCK),
        abstract_sockets_are_scoped
            .needs(PYTHON)
            .needs(LANDLOCK_SCOPES),
        a_socket_in_a_read_only_directory_is_closed
            .needs(PYTHON)
            .needs(LANDLOCK_SOCKETS),
        signals_are_scoped.needs(LANDLOCK_SCOPES),
        net_none_leaves_loopback_only.needs(PYTHON),
        a_layer_that_fails_stops_the_launch
            .needs(STRACE)
            .needs(LANDLOCK)
            .seconds(300),
    ]
}

fn namespaces_are_new(world: &World) {
    let script = "cd /proc/self/ns && readlink user mnt pid ipc uts cgroup net";
    let host = world.host(script).ok();
    for (options, expected) in [(&[][..], &[][..]), (&["--net", "host"], &["net"])] {
        let inside = world.sandbox(options, script).ok();
        let shared = inside.lines().filter(|namespace| host.contains(namespace));
        assert_eq!(Vec::from_iter(shared.map(|name| &name[..3])), expected);
    }
    assert_eq!(
        world.sandbox(&[], "echo /proc/[0-9]*").ok(),
        "/proc/1 /proc/2"
    );
}

fn no_capabilities_remain(world: &World) {
    let script = "{ cat /proc/self/status; grep -v ^CapPrm /proc/1/status; } |
        grep -E '^(Cap|NoNewPrivs)' | cut -f2 | sort -u";
    assert_ne!(world.host(script).ok(), "0000000000000000\n1");
    assert_eq!(world.sandbox(&[], script).ok(), "0000000000000000\n1");
    // Init keeps CAP_WAKE_ALARM, unused, so that the command cannot trace it.
    let of_init = world.sandbox(&[], "grep ^CapPrm /proc/1/status | cut -f2");
    assert_eq!(of_init.ok(), "0000000800000000");
}

fn root_cannot_use_the_kernels_files(world: &World) {
    let writable = "find /proc -path '/proc/[0-9]*' -prune -o -type f -writable -print";
    let without_capabilities = world
        .command("setpriv")
        .args(["--bounding-set=-all", "sh", "-c", writable])
        .run();
    assert!(
        without_capabilities
            .stdout
            .contains("/proc/sys/kernel/core_pattern")
    );
    assert_eq!(world.sandbox(&[], writable).stdout, "");
    world
        .sandbox(&[], "chmod 444 /proc/version")
        .fails(1, &["Read-only"]);
    assert_ne!(world.host("head -c9 /proc/vmallocinfo").ok(), "");
    assert_eq!(
        world.sandbox(&[], "cat /proc/vmallocinfo /proc/keys").ok(),
        ""
    );
}

fn the_environment_is_an_allow_list(world: &World) {
    let variables = [
        ("TOKEN", "secret"),
        ("LC_TOKEN", "secret"),
        ("PASSED", "yes"),
        ("TERM", "vt100"),
        ("LC_TIME", "C"),
    ];
    let options = [
        "--env", "PASSED", "--env", "SET=a=b", "--env", "EMPTY=", "--env", "ABSENT", "--env",
        "LANG=C",
    ];
    let environment = world.sandboxed(&options, "env").envs(variables).run().ok();
    let lines: Vec<&str> = environment.lines().collect();
    for expected in [
        "PASSED=yes",
        "SET=a=b",
        "EMPTY=",
        "TERM=vt100",
        "LC_TIME=C",
        "LANG=C",
    ] {
        assert!(lines.contains(&expected), "{expected} in {lines:?}");
    }
    assert!(
        !environment.contains("secret") && !environment.contains("ABSENT"),
        "{lines:?}"
    );
}

fn init_gives_nothing_away(world: &World) {
    let script =
        "cat /proc/*/environ /proc/*/cmdline /proc/1/task/1/environ 2>/dev/null | tr '\\0' '\\n'";
    assert!(
        world
            .shell(script)
            .env("TOKEN", "hunter2")
            .run()
            .stdout
            .contains("hunter2")
    );
    let found = world
        .sandboxed(&["--shadow", "hunter2"], script)
        .env("TOKEN", "hunter2")
        .run()
        .stdout;
    assert!(
        found.contains("sandbox-init") && !found.contains("hunter2"),
        "{found}"
    );
    for entry in ["mem", "exe", "root/usr", "cwd", "fd/0"] {
        world
            .sandbox(&[], &format!("cat /proc/1/{entry}"))
            .fails(1, &["Permission denied"]);
    }
}

fn descriptors_are_withheld_unless_kept(world: &World) {
    world.write("~/secret", "text");
    let run = |launcher: &str, script: &str| {
        world.host(&format!(
            "{launcher} sh -c '{script}' 3<~/secret 9<~/secret"
        ))
    };
    assert_eq!(run("", "cat <&9").ok(), "text");
    assert_eq!(run("orka-run --", "ls /proc/$$/fd").ok(), "0\n1\n2");
    assert_eq!(
        run("orka-run --keep-fd 9 --", "ls /proc/$$/fd; cat /dev/fd/9").ok(),
        "0\n1\n2\n9\ntext"
    );
    run("orka-run --keep-fd 4 --", "true").fails(125, &["descriptor 4", "Bad file descriptor"]);
    assert_eq!(
        world
            .host("orka-run -- sh -c 'readlink /proc/$$/fd/0 /proc/$$/fd/2' <&- 2>&-")
            .ok(),
        "/dev/null\n/dev/null"
    );
}

fn a_directory_is_never_passed(world: &World) {
    world.write("~/secret", "text");
    assert_eq!(world.host("cat /proc/self/fd/0/../secret <.").ok(), "text");
    world
        .host("orka-run -- cat /proc/self/fd/0/../secret <.")
        .fails(125, &["descriptor 0", "leads out"]);
    world
        .host("orka-run --keep-fd 3 -- true 3<.")
        .fails(125, &["descriptor 3"]);
}

fn user_namespaces_are_refused_under_every_profile(world: &World) {
    world.host("unshare -U true").ok();
    for profile in ["default", "minimal", PODMAN_PROFILE] {
        world
            .sandbox(&["--seccomp-profile", profile], "unshare -U true")
            .fails(1, &["Operation not permitted"]);
    }
}

fn keyrings_are_refused_under_every_profile(world: &World) {
    const GET_KEYRING_ID: i32 = 0;
    const USER_KEYRING: i32 = -4;
    let call = format!("{}, {GET_KEYRING_ID}, {USER_KEYRING}, 1", libc::SYS_keyctl);
    let script =
        format!("python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall({call}) > 0)'");
    assert_eq!(world.host(&script).ok(), "True");
    for profile in ["default", "minimal", PODMAN_PROFILE] {
        assert_eq!(
            world.sandbox(&["--seccomp-profile", profile], &script).ok(),
            "False",
            "{profile}"
        );
    }
}

fn a_profile_file_is_applied(world: &World) {
    let profile = r#"{"defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [{"names": ["mkdir", "mkdirat", "mkdri"], "action": "SCMP_ACT_ERRNO", "errnoRet": 122}]}"#;
    world.write(
        "~/profile.json",
        format!("\u{feff}{}", profile.replace('\n', "\r\n")),
    );
    world.sandbox(&[], "mkdir one").ok();
    world
        .sandbox(&["--seccomp-profile", "../profile.json"], "mkdir two")
        .fails(1, &["quota exceeded", "mkdri"]);
}

fn a_bad_profile_stops_the_launch(world: &World) {
    world.write("broken.json", "{\n\"defaultAction\": \"SCMP_ACT_ALOW\"}");
    world.write("notify.json", r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdirat"], "action": "SCMP_ACT_NOTIFY"}]}"#);
    for (profile, words) in [
        (
            "broken.json",
            &["broken.json", "line 2", "SCMP_ACT_ALOW"][..],
        ),
        ("notify.json", &["SCMP_ACT_NOTIFY"]),
        ("strict", &["strict", "default, minimal"]),
        ("/dev/zero", &["limit"]),
    ] {
        world
            .sandbox(&["--seccomp-profile", profile], "touch ran")
            .fails(125, words);
    }
    assert!(!world.path("ran").exists());
}

/// A process outside hands the command an open directory, which no mount can hide.
fn landlock_stops_a_way_around_the_mounts(world: &World) {
    world.write("~/private/secret", "text");
    world.write(
        "receive.py",
        "import os, socket
_, [directory], _, _ = socket.recv_fds(socket.socket(fileno=0), 1, 1)
print(open(os.open('secret', os.O_RDONLY, dir_fd=directory)).read())",
    );
    world.write(
        "send.py",
        "import os, socket, subprocess, sys
ours, theirs = socket.socketpair()
socket.send_fds(ours, [b'x'], [os.open('../private', os.O_RDONLY)])
sys.exit(subprocess.call(sys.argv[1:], stdin=theirs))",
    );
    assert_eq!(
        world.host("python3 send.py python3 receive.py").ok(),
        "text"
    );
    world
        .host("python3 send.py orka-run -- python3 receive.py")
        .fails(1, &["PermissionError"]);
}

fn redirected_streams_reopen_only_as_they_were_opened(world: &World) {
    world.write("~/input", "text");
    world
        .host("orka-run -- sh -c 'cat /dev/stdin >/dev/stdout' <~/input >~/output")
        .ok();
    assert_eq!(world.read("~/output"), "text");
    world.host("sh -c 'echo >>/dev/stdin' <~/input").ok();
    world
        .host("orka-run -- sh -c 'echo >/dev/stdin' <~/input")
        .fails(2, &["Permission denied"]);
    assert_eq!(world.read("~/input"), "text\n");
}

fn abstract_sockets_are_scoped(world: &World) {
    let name = world.text("socket");
    let _listener =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let script =
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"\\0{name}\")'");
    world.host(&script).ok();
    world
        .sandbox(&["--net", "host"], &script)
        .fails(1, &["PermissionError"]);
}

fn a_socket_in_a_read_only_directory_is_closed(world: &World) {
    world.host("mkdir ~/s").ok();
    let _listener = UnixListener::bind(world.path("~/s/s")).unwrap();
    let anyone = std::fs::Permissions::from_mode(0o777);
    std::fs::set_permissions(world.path("~/s/s"), anyone).unwrap();
    let python = |code: &str| format!("python3 -c 'from socket import *; {code}'");
    let connect = python("socket(AF_UNIX).connect(\"/run/s/s\")");
    world.sandbox(&["--rw", "../s:/run/s"], &connect).ok();
    world.sandbox(&["--ro", "../s/s:/run/s/s"], &connect).ok();
    world
        .sandbox(&["--ro", "../s:/run/s"], &connect)
        .fails(1, &["PermissionError"]);
    let own =
        "s = socket(AF_UNIX); s.bind(\"/tmp/s\"); s.listen(); socket(AF_UNIX).connect(\"/tmp/s\")";
    world.sandbox(&[], &python(own)).ok();
}

/// A PID namespace alone does not stop `kill 0` from reaching the caller's process group.
fn signals_are_scoped(world: &World) {
    let run = |launcher: &str| {
        let script = format!("trap 'echo reached' URG; {launcher} sh -c 'kill -URG 0'; true");
        world.host(&script).ok()
    };
    assert_eq!(run("unshare -Upf"), "reached");
    assert_eq!(run("orka-run --"), "");
}

fn net_none_leaves_loopback_only(world: &World) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!(
        "python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {}))'",
        listener.local_addr().unwrap().port()
    );
    world.sandbox(&["--net", "host"], &connect).ok();
    world
        .sandbox(&["--net", "none"], &connect)
        .fails(1, &["ConnectionRefusedError"]);
    let own = "python3 -c 'import socket; s = socket.create_server((\"127.0.0.1\", 0)); socket.create_connection(s.getsockname())' && wc -l </proc/net/route";
    assert!(
        world
            .sandbox(&["--net", "none"], own)
            .ok()
            .parse::<u32>()
            .unwrap()
            <= 1
    );
}

/// Fails each use of each call that applies a protection, one at a time.
fn a_layer_that_fails_stops_the_launch(world: &World) {
    world.write(".env", "secret");
    world.write(".orkashadow", ".env\n");
    let calls = [
        ("capset", "capset"),
        ("prctl", "cannot"),
        ("landlock_create_ruleset", "Landlock"),
        ("landlock_restrict_self", "Landlock"),
        ("pivot_root", "root"),
        ("umount2", "root"),
        ("close_range", "descriptor"),
        ("mount_setattr", "cannot"),
        ("move_mount", "cannot"),
    ];
    // Root has some fifty more mounts of the same kind under /proc.
    for (call, word) in calls
        .into_iter()
        .filter(|(call, _)| !(world.is_root() && call.contains("mount_") | call.contains("_mount")))
    {
        for nth in 1.. {
            let inject = format!("inject={call}:error=EIO:when={nth}");
            let mut strace = world.command("strace");
            let ran = strace
                .args([
                    "-fo../trace",
                    "-e",
                    &format!("trace={call}"),
                    "-e",
                    &inject,
                    "orka-run",
                    "--",
                    "echo",
                    "ran",
                ])
                .run();
            if !world.read("~/trace").contains("INJECTED") {
                assert!(nth > 1, "{call} is never used");
                break;
            }
            ran.fails(125, &[word]);
            // The last `close_range` is init's own, after the command has started.
            assert!(
                ran.stdout.is_empty() || (call == "close_range" && nth > 1),
                "{inject}"
            );
        }
    }
}

/// A node of the test's own stands in for `/dev/null`.
fn root_cannot_change_the_hosts_null(world: &World) {
    let mode_after = |prefix: &str| {
        let change = format!("{prefix} chmod 600 /dev/stdin <~/null");
        let script = format!("mknod -m 666 ~/null c 1 3 && {change}; stat -c %a ~/null; rm ~/null");
        world.host(&script).ok()
    };
    assert_eq!(mode_after(""), "600");
    assert_eq!(mode_after("orka-run --"), "666");
}
