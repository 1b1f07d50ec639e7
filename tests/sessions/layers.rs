//! A joined command has each layer of the sandbox's first command, and only the user can join.

use super::{EVALUATOR, ask, join, joining, start, start_listed};
use crate::cases;
use crate::support::needs::{LANDLOCK, LANDLOCK_SCOPES, PYTHON};
use crate::support::podman::BUSYBOX;
use crate::support::{Case, Run, World};
use crate::task::fixture;

pub fn cases() -> Vec<Case> {
    cases![
        it_is_confined_as_the_first_command_is,
        it_shares_the_cgroup_and_its_limit.root_only().enclosed(),
        a_profile_from_a_file_applies.user_only(),
        it_is_in_the_same_landlock_domain
            .needs(LANDLOCK)
            .needs(LANDLOCK_SCOPES)
            .needs(PYTHON),
        its_own_files_are_known_as_the_sandboxs.user_only(),
        it_has_placeholders_and_nothing_of_the_joiners.user_only(),
        root_in_an_image_has_the_same_capabilities.needs(BUSYBOX),
        its_parent_gives_nothing_away,
        no_sandbox_can_join_another,
    ]
}

const STATE: &str = "readlink /proc/self/ns/*; cat /proc/self/cgroup /proc/self/mountinfo /proc/self/limits | cksum; \
    grep -E '^(Cap|NoNewPrivs|Seccomp|Uid|Gid|Groups|Umask)' /proc/self/status; env | sort | cksum; ls /proc/self/fd; wc -c <.env";

fn it_is_confined_as_the_first_command_is(world: &World) {
    world.write(".env", "TOKEN=hunter2");
    let script = format!("echo $({STATE})");
    let outside = world.host(&script).ok();
    for options in [
        &[][..],
        &["--net", "host"],
        &["--net", "none"],
        &["--explain"],
    ] {
        let mut sandbox = start(world, options);
        let first = ask(&mut sandbox, STATE);
        assert!(first.ends_with(" 0") && first != outside, "{first}");
        // The joiner's umask, limits and open files must make no difference.
        let mut command =
            world.shell("umask 0; ulimit -n 99; exec orka exec -- sh -c \"$0\" 7<.env");
        assert_eq!(command.arg(&script).run().ok(), first);
        sandbox.finish().ok();
    }
}

fn it_shares_the_cgroup_and_its_limit(world: &World) {
    let _sandbox = start(world, &["--memory", "48m", "--pids", "6"]);
    let greedy = "exec dd if=/dev/zero of=/dev/null bs=96M count=1";
    world.host(greedy).ok();
    join(world, greedy).fails(137, &[]);
    // The first command, and two for each of these, leave room for a monitor and none for its command.
    let waiting = [(); 2].map(|()| {
        let mut joined = joining(world, "echo ready; read line; exit 0").start();
        assert_eq!(joined.line(), "ready");
        joined
    });
    join(world, "").fails(125, &["cannot start the command's process"]);
    for joined in waiting {
        joined.finish().ok();
    }
    join(world, "").ok();
}

fn a_profile_from_a_file_applies(world: &World) {
    let profile = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["uname"], "action": "SCMP_ACT_ERRNO"}]}"#;
    world.write("profile.json", profile);
    world.host("uname && unshare --user true").ok();
    let _sandbox = start(world, &["--seccomp-profile", "profile.json"]);
    for denied in ["uname", "unshare --user true"] {
        join(world, denied).fails(1, &["Operation not permitted"]);
    }
}

fn it_is_in_the_same_landlock_domain(world: &World) {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};
    let name = world.text("socket");
    let _listener =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let connect =
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"\\0{name}\")'");
    world.host(&connect).ok();
    world.write("~/kept", "");
    let first = format!("exec orka-run --net host --keep-fd 7 -- sh -c '{EVALUATOR}' 7<~/kept");
    let (mut sandbox, _) = start_listed(world, world.shell(&first));
    join(world, &connect).fails(1, &["Operation not permitted"]);
    // Only a process in the command's own domain can look at its descriptors.
    join(world, "cat /proc/2/fd/7").ok();
    join(world, "echo >/proc/2/fd/7").fails(2, &["Permission denied"]);

    sandbox.send("trap 'echo got it' USR1; echo trapped; sleep 1000 & wait");
    assert_eq!(sandbox.line(), "trapped");
    join(world, "grep -q ready /proc/2/cmdline && kill -USR1 2").ok();
    assert_eq!(sandbox.line(), "got it");
}

fn its_own_files_are_known_as_the_sandboxs(world: &World) {
    let mut sandbox = start(world, &["--shadow", "*.key"]);
    join(world, "echo own >own.key").ok();
    world.write("hosts.key", "secret");
    // The watcher takes events in their order, so by then it has decided about the first file.
    crate::support::eventually("the host's was shadowed", || {
        ask(&mut sandbox, "wc -c <hosts.key") == "0"
    });
    assert_eq!(join(world, "cat own.key hosts.key").ok(), "own");
}

fn it_has_placeholders_and_nothing_of_the_joiners(world: &World) {
    let mut command = world.sandboxed(&["--secret", "TOKEN@site.test"], EVALUATOR);
    command.env("TOKEN", "hunter2");
    let (mut sandbox, _) = start_listed(world, command);
    let placeholder = ask(&mut sandbox, "printenv TOKEN");
    let mut command = joining(
        world,
        "cat /proc/*/environ 2>/dev/null | grep -ac hunter; echo $TOKEN",
    );
    let ran = command
        .envs([("TOKEN", "hunter2"), ("EDITOR", "hunter3")])
        .run();
    assert_eq!(ran.ok(), format!("0\n{placeholder}"));
    assert!(!placeholder.is_empty());
}

fn root_in_an_image_has_the_same_capabilities(world: &World) {
    fixture::save(world, fixture::busybox(world), serde_json::json!({}));
    let image = world.text("~/image");
    let mut command = fixture::orka(world, &format!("image run -i --user 0 oci:{image} sh -c"));
    command.arg(EVALUATOR);
    let (mut sandbox, _) = start_listed(world, command);
    let state = "id; grep -E '^(Cap|NoNewPrivs|Seccomp)' /proc/self/status";
    let first = ask(&mut sandbox, state);
    assert!(!first.contains("CapEff: 0000000000000000"), "{first}");
    assert_eq!(join(world, &format!("echo $({state})")).ok(), first);
    join(world, "cat /proc/1/mem").fails(1, &["Permission denied"]);
}

fn its_parent_gives_nothing_away(world: &World) {
    let _sandbox = start(world, &[]);
    for entry in ["mem", "environ", "exe", "fd/3"] {
        join(world, &format!("cat /proc/$PPID/{entry}")).fails(1, &["Permission denied"]);
    }
    assert_eq!(join(world, "kill -TERM $PPID; echo on").ok(), "on");
    let killed = join(world, "kill -KILL $PPID; exec sleep 1000");
    killed.fails(137, &["has killed its parent"]);
    join(world, "").ok();
}

fn no_sandbox_can_join_another(world: &World) {
    let (state, programs) = (world.text("~/.local/state"), world.programs.display());
    let sandbox = format!(
        "orka-run --ro {programs} --ro {state}/orka/sandboxes-v1:/tmp/orka/sandboxes-v1 --env XDG_STATE_HOME=/tmp"
    );
    for network in ["internet", "host"] {
        let (mut target, id) = start_listed(world, world.sandboxed(&["--net", network], EVALUATOR));
        let attempt = format!("orka exec {id} -- touch /tmp/entered");
        // The last has neither a network namespace nor Landlock.
        for wrapper in [
            &format!("{sandbox} --net none --"),
            &format!("{sandbox} --net host --"),
            "orka-run --bind / /",
        ] {
            let ran = world.host(&format!("{wrapper} {attempt}"));
            ran.fails(125, &["only from outside every sandbox"]);
        }
        assert_eq!(ask(&mut target, "ls /tmp | grep -c entered"), "0");
        world.host(&attempt).ok();
        assert_eq!(ask(&mut target, "ls /tmp | grep -c entered"), "1");
        target.finish().ok();
    }
}
