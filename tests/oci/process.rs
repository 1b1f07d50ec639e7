//! `process`, and the seccomp filter.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::cases;
use crate::support::needs::{Need, PYTHON};
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    let has_apparmor = Need::Condition("AppArmor", || {
        std::fs::exists("/sys/kernel/security/apparmor").unwrap()
    });
    let mut cases = cases![
        the_user_and_groups_are_set.root_only(),
        the_callers_groups_can_be_kept.root_only(),
        capabilities_are_exact,
        limits_and_scheduling_are_applied,
        the_callers_cpu_affinity_is_not_inherited.needs(Need::Program("taskset")),
        a_program_that_cannot_be_executed_ends_the_container,
        the_environment_is_the_configured_one,
        the_session_keyring_is_new.needs(PYTHON),
        the_filter_needs_no_new_privs_and_no_call_but_execve,
        an_agent_gets_the_listener.needs(PYTHON),
    ];
    // No peer that CI could install: the kernel has it on or not.
    if has_apparmor.is_met() {
        cases.extend(cases![
            an_apparmor_profile_confines
                .needs(Need::Program("apparmor_parser"))
                .root_only(),
            a_runtime_with_a_profile_can_signal_a_confined_container
                .needs(Need::Program("aa-exec"))
                .root_only()
        ]);
    }
    cases
}

fn the_user_and_groups_are_set(world: &World) {
    let mut bundle = Bundle::new(world);
    world.host("mkdir -m 700 rootfs/private").ok();
    bundle.set(
        "process.user",
        json!({ "uid": 1000, "gid": 7, "additionalGids": [8, 9], "umask": 0o077 }),
    );
    bundle.set("process.cwd", json!("/private"));
    let script = "id -u; id -G; umask; echo $HOME $(pwd) >/dev/stdout";
    assert_eq!(
        bundle.run(script).ok(),
        "1000\n7 8 9\n0077\n/home/some /private"
    );
    bundle.start("one");
    assert_eq!(
        bundle.exec("--user 5:6 -g 10 one", script).ok(),
        "5\n6 8 9 10\n0077\n/ /private"
    );
}

fn the_callers_groups_can_be_kept(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set(
        "process.user",
        json!({ "uid": 1000, "gid": 7, "additionalGids": [8] }),
    );
    for (id, groups) in [("0", "7 8"), ("1", "7 44 45")] {
        bundle.set("annotations", json!({ "run.oci.keep_original_groups": id }));
        bundle.start(id);
        bundle.script("id -G").save();
        for verb in ["run once".to_owned(), format!("exec {id} id -G")] {
            let call = format!("setpriv --groups 44,45 orka-run --root state {verb}");
            assert_eq!(world.host(&call).ok(), groups);
        }
    }
}

fn capabilities_are_exact(world: &World) {
    let mut bundle = Bundle::new(world);
    let sets = "echo $(grep ^Cap /proc/self/status | cut -c 21-)";
    let (kill, both) = (json!(["CAP_KILL"]), json!(["CAP_KILL", "CAP_CHOWN"]));
    bundle.set("process.capabilities", json!({ "bounding": both, "permitted": both, "effective": kill, "inheritable": kill, "ambient": kill }));
    assert_eq!(bundle.run(sets).ok(), "0020 0021 0021 0021 0020");
    if world.is_root() {
        assert_eq!(
            bundle.set("process.user.uid", json!(1)).run(sets).ok(),
            "0020 0020 0020 0021 0020"
        );
    }
    let ran = bundle
        .set(
            "process.capabilities",
            json!({ "bounding": ["CAP_NEW"], "ambient": kill }),
        )
        .run(sets);
    assert_eq!(ran.stdout, "0000 0000 0000 0000 0000\n");
    ran.fails(
        0,
        &[
            "warning",
            "\"CAP_NEW\": it is unknown",
            "ambient: leaving out \"CAP_KILL\"",
        ],
    );
}

fn limits_and_scheduling_are_applied(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("process.rlimits", json!([{ "type": "RLIMIT_NOFILE", "soft": 20, "hard": 30 }, { "type": "RLIMIT_CORE", "soft": 0, "hard": 0 }]));
    bundle.set("process.oomScoreAdj", json!(900));
    bundle.set(
        "process.scheduler",
        json!({ "policy": "SCHED_BATCH", "nice": 19, "flags": ["SCHED_FLAG_RESET_ON_FORK"] }),
    );
    bundle.set(
        "process.ioPriority",
        json!({ "class": "IOPRIO_CLASS_BE", "priority": 6 }),
    );
    bundle.set("linux.personality", json!({ "domain": "LINUX32" }));
    let script = "echo $(ulimit -Sn; ulimit -Hn; cat /proc/$$/oom_score_adj /proc/$$/personality; cut -d' ' -f19,41 /proc/$$/stat; ionice -p $$)";
    let expected = "20 30 900 00000008 19 3 best-effort: prio 6";
    assert_eq!(bundle.run(script).ok(), expected);
    bundle.start("one");
    assert_eq!(bundle.exec("one", script).ok(), expected);
    if std::fs::exists("/proc/self/numa_maps").unwrap() {
        bundle.set(
            "linux.memoryPolicy",
            json!({ "mode": "MPOL_BIND", "nodes": "0", "flags": ["MPOL_F_STATIC_NODES"] }),
        );
        let policy = "head -1 /proc/self/numa_maps | cut -d' ' -f2";
        assert_eq!(bundle.run(policy).ok(), "bind=static:0");
        bundle.start("two");
        assert_eq!(bundle.exec("two", policy).ok(), "bind=static:0");
    }
}

fn the_callers_cpu_affinity_is_not_inherited(world: &World) {
    let mut bundle = Bundle::new(world);
    let script = "grep Cpus_allowed_list /proc/self/status";
    let all = bundle.run(script).ok();
    let first: String = all
        .chars()
        .skip_while(|c| !c.is_ascii_digit())
        .take_while(char::is_ascii_digit)
        .collect();
    let pinned = |command: &str| world.host(&format!("taskset -c {first} {command}")).ok();
    assert_eq!(pinned(script), format!("Cpus_allowed_list:\t{first}"));
    assert_eq!(pinned("orka-run --root state run once"), all);
    bundle.start("one");
    assert_eq!(
        pinned(&format!("orka-run --root state exec one {script}")),
        all
    );
}

fn a_program_that_cannot_be_executed_ends_the_container(world: &World) {
    let mut bundle = Bundle::new(world);
    for (content, cause) in [
        ("#!/bin/sh\r\necho ran\r\n", "CRLF"),
        ("no format", "format error"),
    ] {
        world.write_program("rootfs/bin/odd", content);
        bundle.set("process.args", json!(["odd"]));
        bundle.call("run one").fails(1, &["odd", cause]);
        bundle.detach("create one").ok();
        bundle.call("start one").ok();
        bundle.await_status("one", "stopped");
        assert!(world.read("log").contains(cause));
        bundle.call("delete one").ok();
    }
}

fn the_environment_is_the_configured_one(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("process.env", json!(["A=1", "HOME=", "B=x=y", "A=2"]))
        .set("process.args", json!(["env"]));
    assert_eq!(bundle.call("run one").ok(), "A=2\nHOME=/root\nB=x=y");
    // Neither a pipe for accounts nor the caller's ignored signals reach it.
    world
        .host("rm rootfs/etc/passwd && mkfifo rootfs/etc/passwd")
        .ok();
    bundle
        .set("process.cwd", json!("/made/here"))
        .script("echo $HOME $(pwd); grep SigIgn /proc/self/status")
        .save();
    let output = world
        .host("trap '' HUP PIPE; orka-run --root state run one")
        .ok();
    let (place, ignored) = output.split_once("\nSigIgn:\t").unwrap();
    assert_eq!(
        (place, u64::from_str_radix(ignored, 16).unwrap() & 0x1001),
        ("/ /made/here", 0)
    );
}

fn the_session_keyring_is_new(world: &World) {
    let mut bundle = Bundle::new(world);
    let keyctl = format!(
        "import ctypes, os; keyctl = lambda *words: ctypes.CDLL(None).syscall({}, *words)",
        libc::SYS_keyctl
    );
    let print = format!("{keyctl}; print(keyctl(0, -3, 0), flush=True)");
    bundle
        .with_host_programs()
        .set("process.args", json!(["/usr/bin/python3", "-c", print]))
        .save();
    let script = format!(
        "{keyctl}; print(keyctl(1, None), flush=True); os.system('orka-run --root state run --no-new-keyring a; orka-run --root state run b')"
    );
    let output = world.command("python3").args(["-c", &script]).run().ok();
    let rings: Vec<&str> = output.lines().collect();
    assert!(rings[0] == rings[1] && rings[0] != rings[2], "{rings:?}");
}

fn denying(names: &[&str], action: &str) -> Value {
    json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{ "names": names, "action": action }] })
}

fn the_filter_needs_no_new_privs_and_no_call_but_execve(world: &World) {
    let mut bundle = Bundle::new(world);
    let script = "mkdir /dev/shm/$$ 2>&1 | grep -c permitted; echo $(grep -E 'NoNewPrivs|CapPrm' /proc/self/status)";
    bundle.set("process.noNewPrivileges", json!(false));
    assert_eq!(
        bundle.run(script).ok(),
        "0\nCapPrm: 0000000020000420 NoNewPrivs: 0"
    );
    let of_set_up = [
        "mkdir",
        "mkdirat",
        "capset",
        "setresuid",
        "setgroups",
        "accept4",
        "recvmsg",
        "sendmsg",
        "setsid",
        "chdir",
    ];
    bundle.set("linux.seccomp", denying(&of_set_up, "SCMP_ACT_ERRNO"));
    let expected = "1\nCapPrm: 0000000020000420 NoNewPrivs: 0";
    assert_eq!(bundle.run(script).ok(), expected);
    bundle
        .set("process.args", json!(["sleep", "100"]))
        .detach("create one")
        .ok();
    bundle.call("start one").ok();
    assert_eq!(bundle.exec("one", script).ok(), expected);
}

fn an_agent_gets_the_listener(world: &World) {
    let mut bundle = Bundle::new(world);
    let mut profile = denying(&["mkdir", "mkdirat"], "SCMP_ACT_NOTIFY");
    bundle
        .set("linux.seccomp", profile.clone())
        .run("true")
        .fails(1, &["listenerPath"]);
    // The rest of the filter holds too, and need not allow what set-up does while it waits.
    let denied =
        json!({ "names": ["symlink", "symlinkat", "accept4"], "action": "SCMP_ACT_ERRNO" });
    profile["syscalls"].as_array_mut().unwrap().push(denied);
    (profile["listenerPath"], profile["listenerMetadata"]) =
        (json!(world.text("agent")), json!("note"));
    bundle
        .set("linux.seccomp", profile)
        .run("echo ran")
        .fails(1, &["cannot connect to"]);

    let agent = "import errno, fcntl, json, socket, struct
server = socket.socket(socket.AF_UNIX); server.bind('agent'); server.listen(); print(flush=True)
for _ in range(2):
    message, (listener,), *_ = socket.recv_fds(server.accept()[0], 9999, 1)
    message = json.loads(message)
    print(message['state']['status'], flush=True)
    print(message['fds'], message['metadata'], message['state']['id'], message['pid'] == message['state']['pid'])
    request = fcntl.ioctl(listener, 0xc0502100, bytes(80))
    fcntl.ioctl(listener, 0xc0182101, request[:8] + struct.pack('qiI', 0, -errno.EMLINK, 0))";
    let mut agent = world.command("python3").args(["-c", agent]).start();
    agent.line();
    bundle
        .script("mkdir /a; exec sleep 100")
        .detach("create one")
        .ok();
    assert_eq!(agent.line(), "creating");
    bundle.call("start one").ok();
    let script = "ln -s a /dev/shm/b; mkdir /a";
    bundle
        .exec("one", script)
        .fails(1, &["not permitted", "Too many links"]);
    assert!(world.read("log").contains("Too many links"));
    assert_eq!(
        agent.finish().ok(),
        "['seccompFd'] note one True\nrunning\n['seccompFd'] note one False"
    );
}

fn an_apparmor_profile_confines(world: &World) {
    let mut bundle = Bundle::new(world);
    let script = "cat /proc/self/attr/current; cat /etc/passwd >/dev/null";
    assert_eq!(bundle.run(script).ok(), "unconfined");
    let name = format!("orka-test-{}", world.root.file_name().unwrap().display());
    world.write(
        "profile",
        format!(
            "profile {name} flags=(attach_disconnected) {{ file, signal, deny /etc/passwd r, }}\n"
        ),
    );
    bundle
        .set("process.apparmorProfile", json!(name))
        .run(script)
        .fails(1, &[&name]);
    world.host("apparmor_parser --skip-cache profile").ok();
    bundle.start("one");
    let results = [bundle.run(script), bundle.exec("one", script)];
    world.host("apparmor_parser --remove profile").ok();
    for ran in results {
        assert_eq!(ran.stdout, format!("{name} (enforce)\n"));
        ran.fails(1, &["Permission denied"]);
    }
}

fn a_runtime_with_a_profile_can_signal_a_confined_container(world: &World) {
    let mut bundle = Bundle::new(world);
    let name = format!("orka-test-{}", world.root.file_name().unwrap().display());
    let rules = "file, signal (receive) peer=unconfined,";
    world.write(
        "profile",
        format!(
            "profile {name} flags=(attach_disconnected) {{ {rules} }}\nprofile {name}-runtime flags=(unconfined) {{}}\n"
        ),
    );
    world.host("apparmor_parser --skip-cache profile").ok();
    let pid = bundle
        .set("process.apparmorProfile", json!(name))
        .start("one");
    let named = |words: &str| world.shell(&format!("exec aa-exec -p {name}-runtime -- {words}"));
    named(&format!("kill -CONT {pid}"))
        .run()
        .fails(1, &["Permission denied"]);
    for verb in ["kill one CONT", "kill --all one CONT", "delete --force one"] {
        named(&format!("orka-run --root state {verb}")).run().ok();
    }
    bundle.script("trap 'exit 5' TERM; echo; read line").save();
    let mut running = named("orka-run --root state run two").start();
    running.line();
    running.signal(Signal::TERM);
    eventually("it has ended", || bundle.call("list -q").ok().is_empty());
    assert_eq!(running.finish().status, 5);
    world.host("apparmor_parser --remove profile").ok();
}
