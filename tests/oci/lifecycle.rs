//! The verbs, and the statuses between them.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::cases;
use crate::support::needs::{Need, PYTHON};
use crate::support::{Case, Run, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        a_container_passes_through_each_status,
        a_container_without_a_process_holds_its_namespaces,
        run_gives_the_status_and_forwards_signals,
        exec_joins_the_container,
        exec_takes_a_process_file_and_detaches,
        containers_and_processes_are_listed.needs(Need::Program("ps")),
        a_terminal_is_relayed_and_resized,
        the_relay_loses_nothing.needs(PYTHON),
        a_terminal_is_sent_to_a_socket_with_a_long_path.needs(PYTHON),
        descriptors_are_passed_only_when_asked_for,
        state_is_kept_where_the_caller_expects,
        features_are_accepted,
    ]
}

fn a_container_passes_through_each_status(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("annotations", json!({ "a": "b" }))
        .script("trap 'exit' 37; echo started; while :; do sleep 0.01; done");
    bundle.detach("create --pid-file pid one").ok();
    let state = bundle.state("one");
    assert_eq!(state["pid"].to_string(), world.read("pid"));
    assert_eq!(
        (
            &state["status"],
            &state["bundle"],
            &state["annotations"]["a"]
        ),
        (&json!("created"), &json!(world.text("")), &json!("b"))
    );
    assert_eq!(world.read("log"), "");
    bundle.call("create one").fails(1, &["already exists"]);

    // A change after `create` has no effect.
    bundle.script("echo changed").call("start one").ok();
    assert_eq!(bundle.state("one")["status"], "running");
    eventually("it speaks", || world.read("log") == "started\n");
    bundle.call("start one").fails(1, &["is running"]);
    bundle
        .call("delete one")
        .fails(1, &["is running", "--force"]);
    bundle.call("kill one RTMIN+3").ok();
    bundle.await_status("one", "stopped");
    assert_eq!(bundle.state("one")["pid"], 0);
    bundle
        .call("kill one 9")
        .fails(1, &["container not running"]);
    bundle.call("delete one").ok();
    bundle.call("state one").fails(1, &["does not exist"]);
    bundle.call("delete one").fails(1, &["does not exist"]);
    bundle.call("delete --force one").ok();
    bundle.assert_nothing_left();
}

fn a_container_without_a_process_holds_its_namespaces(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("process", Value::Null).detach("create one").ok();
    assert_eq!(bundle.state("one")["status"], "created");
    bundle
        .call("start one")
        .fails(0, &["process: it is missing"]);
    bundle.await_status("one", "stopped");
}

fn run_gives_the_status_and_forwards_signals(world: &World) {
    let mut bundle = Bundle::new(world);
    assert_eq!(bundle.run("exit 42").status, 42);
    let unset = "run --console-socket= --pidfd-socket= --pid-file= one";
    assert_eq!(bundle.call(unset).status, 42);
    bundle.script("trap 'exit 5' TERM; echo ready; while :; do sleep 0.01; done");
    let mut running = bundle.command("run --keep one").start();
    assert_eq!(running.line(), "ready");
    running.signal(Signal::TERM);
    assert_eq!(running.finish().status, 5);
    assert_eq!(bundle.state("one")["status"], "stopped");
    bundle.call("delete one").ok();

    let mut running = bundle.command("run one").start();
    assert_eq!(running.line(), "ready");
    bundle.call("delete --force one").ok();
    assert_eq!(running.finish().status, 137);
    bundle.assert_nothing_left();
}

fn exec_joins_the_container(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.push("process.env", json!("A=container"));
    bundle.start("one");
    let same = "for kind in $(ls /proc/1/ns); do test $(readlink /proc/1/ns/$kind) = $(readlink /proc/$$/ns/$kind) || echo $kind; done; \
        cmp /proc/1/cgroup /proc/self/cgroup; echo $A $B $PWD";
    assert_eq!(
        bundle.exec("-e B=b --cwd /tmp one", same).ok(),
        "container b /tmp"
    );
    assert_eq!(bundle.exec("-e A=changed one", "echo $A; exit 9").status, 9);
    let unstarted = bundle.call("exec --pid-file missing/pid one echo ran");
    unstarted.fails(255, &["missing/pid"]);
    assert_eq!(unstarted.stdout, "");
    assert_eq!(bundle.call("exec one echo --tty -e").ok(), "--tty -e");
    bundle.call("exec one missing").fails(
        255,
        &["exec: \"missing\": executable file not found in $PATH"],
    );
    bundle
        .call("exec one /etc/passwd")
        .fails(255, &["exec: \"/etc/passwd\": permission denied"]);
    assert_eq!(bundle.state("one")["status"], "running");
    bundle.call("kill one KILL").ok();
    bundle.await_status("one", "stopped");
    bundle
        .call("exec one true")
        .fails(255, &["container not running"]);
}

fn exec_takes_a_process_file_and_detaches(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.start("one");
    let script =
        "echo $HOME; grep -E 'CapBnd|Cpus_allowed_list' /proc/self/status; exec /bin/sleep 100";
    let process = json!({ "args": ["/bin/sh", "-c", script], "cwd": "/", "execCPUAffinity": { "initial": "0", "final": "0" } });
    world.write("process.json", process.to_string());
    bundle
        .detach("exec --detach --pid-file pid --process process.json one")
        .ok();
    eventually("it speaks", || {
        world.read("log") == "/root\nCapBnd:\t0000000000000000\nCpus_allowed_list:\t0\n"
    });
    assert!(
        bundle
            .call("ps --format json one")
            .ok()
            .contains(&world.read("pid"))
    );
    // The first process has no handler, so only the second is ended.
    bundle.call("kill --all one TERM").ok();
    eventually("one is left", || {
        !bundle.call("ps --format json one").ok().contains(',')
    });
    assert_eq!(bundle.state("one")["status"], "running");
}

fn containers_and_processes_are_listed(world: &World) {
    let mut bundle = Bundle::new(world);
    assert_eq!(bundle.call("list --format json").ok(), "[]");
    let pid = bundle.start("b");
    bundle.detach("create a").ok();
    assert_eq!(bundle.call("list -q").ok(), "a\nb");
    let listed: Value = serde_json::from_str(&bundle.call("list -f json").ok()).unwrap();
    assert_eq!(
        (&listed[0]["status"], &listed[1]["pid"]),
        (&json!("created"), &json!(pid))
    );
    let table = bundle.call("list").ok();
    let row = |index| {
        table
            .lines()
            .nth(index)
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert_eq!(
        row(0),
        ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"]
    );
    assert_eq!(
        row(2)[..4],
        ["b", &pid.to_string(), "running", &world.text("")]
    );
    assert_eq!(bundle.call("ps --format json b").ok(), format!("[{pid}]"));
    let processes = bundle.call("ps b -e -o pid,args").ok();
    assert_eq!(
        processes.split_whitespace().collect::<Vec<_>>(),
        ["PID", "COMMAND", &pid.to_string(), "/bin/sleep", "100"]
    );
    bundle.call("delete a").ok();
    assert_eq!(bundle.call("list -q").ok(), "b");
}

fn a_terminal_is_relayed_and_resized(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("process.terminal", json!(true));
    bundle.script("tty; echo console >/dev/console; read line; echo got $line; until stty size | grep '40 99'; do sleep 0.01; done");
    let mut terminal = Terminal::start(bundle.command("run one"));
    assert_eq!(terminal.expect("console"), "/dev/pts/0\r\nconsole");
    terminal.type_text("text\r");
    terminal.expect("got text");
    terminal.resize(40, 99);
    terminal.expect("40 99");
    eventually("it has ended", || bundle.call("list -q").ok().is_empty());
    assert_eq!(bundle.run("seq 20000").ok().lines().count(), 20000);
}

fn a_terminal_is_sent_to_a_socket_with_a_long_path(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("process.terminal", json!(true))
        .set("process.consoleSize", json!({ "height": 7, "width": 9 }))
        .script("stty size");
    bundle.call("create one").fails(1, &["--console-socket"]);
    let directory = "d".repeat(150);
    world.write(format!("{directory}/file"), "");
    let receive = "import os, socket
server = socket.socket(socket.AF_UNIX); server.bind('socket'); server.listen(); print(flush=True)
master, pidfd = (socket.recv_fds(server.accept()[0], 99, 1)[1][0] for _ in 'ab')
print(open(master).readline().strip(), [line for line in open(f'/proc/self/fdinfo/{pidfd}') if line.startswith('Pid')] != [])";
    let mut receiver = world
        .command("python3")
        .args(["-c", receive])
        .current_dir(world.path(&directory))
        .start();
    receiver.line();
    bundle
        .detach(&format!(
            "run -d --console-socket {directory}/socket --pidfd-socket {directory}/socket one"
        ))
        .ok();
    assert_eq!(receiver.finish().ok(), "7 9 True");
}

fn descriptors_are_passed_only_when_asked_for(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .script("ls /proc/1/fd; echo $LISTEN_PID $LISTEN_FDS $LISTEN_FDNAMES")
        .save();
    let run = |variables, options| {
        let script = format!(
            "exec env {variables} orka-run --root state run {options} one 3</dev/null 4</dev/null 5</dev/null"
        );
        world.host(&script).ok().replace('\n', " ")
    };
    assert_eq!(run("", ""), "0 1 2");
    assert_eq!(
        run("LISTEN_FDS=1 LISTEN_PID=1", "--preserve-fds 1"),
        "0 1 2 3"
    );
    assert_eq!(
        run(
            "LISTEN_FDS=1 LISTEN_PID=$$ LISTEN_FDNAMES=web",
            "--preserve-fds 1"
        ),
        "0 1 2 3 4 1 1 web"
    );
    // None of the runtime's own takes the place of one that is closed.
    let closed = "orka-run --root state run --preserve-fds 5 one 3<&- 4<&- 5<&- 6<&- 7<&-";
    assert_eq!(world.host(closed).ok(), "0\n1\n2");
}

fn state_is_kept_where_the_caller_expects(world: &World) {
    Bundle::new(world).script("true").save();
    let session = world.text("~/session");
    world
        .orka_run(&["run", "--keep", "one"])
        .env("XDG_RUNTIME_DIR", &session)
        .run()
        .ok();
    let root = if world.is_root() { "/run" } else { &session };
    assert_eq!(
        world.host(&format!("stat -c %a {root}/orka-run/one")).ok(),
        "700"
    );
    if !world.is_root() {
        world
            .orka_run(&["list"])
            .env("XDG_RUNTIME_DIR", "")
            .run()
            .fails(1, &["XDG_RUNTIME_DIR", "--root"]);
    }
}

fn features_are_accepted(world: &World) {
    let mut bundle = Bundle::new(world);
    let features: Value = serde_json::from_str(&bundle.call("features").ok()).unwrap();
    let (linux, seccomp) = (&features["linux"], &features["linux"]["seccomp"]);
    let list = |value: &Value| value.as_array().unwrap().clone();
    let actions = list(&seccomp["actions"])
        .into_iter()
        .filter(|action| action != "SCMP_ACT_NOTIFY");
    let rules = actions.flat_map(|action| {
        let rule = move |op| json!({ "names": ["acct"], "action": action, "args": [{ "index": 0, "value": 1, "op": op }] });
        list(&seccomp["operators"]).into_iter().map(rule)
    });
    let rules: Vec<Value> = rules.collect();
    bundle.set("ociVersion", features["ociVersionMax"].clone());
    bundle.set("linux.seccomp", json!({
        "defaultAction": "SCMP_ACT_ALLOW", "architectures": seccomp["archs"], "flags": seccomp["supportedFlags"], "syscalls": rules,
    }));
    bundle.set(
        "linux.namespaces",
        list(&linux["namespaces"])
            .iter()
            .map(|kind| json!({ "type": kind }))
            .collect(),
    );
    if world.is_root() {
        let identity = json!([{ "containerID": 0, "hostID": 0, "size": 100 }]);
        bundle
            .set("linux.uidMappings", identity.clone())
            .set("linux.gidMappings", identity);
    }
    bundle.set(
        "process.capabilities.bounding",
        linux["capabilities"].clone(),
    );
    // A word that is not understood would go to the filesystem, which would refuse it.
    let special = [
        "bind",
        "rbind",
        "idmap",
        "ridmap",
        "remount",
        "mand",
        "copy-symlink",
        "src-nofollow",
        "dest-nofollow",
    ];
    for option in list(&features["mountOptions"])
        .iter()
        .filter_map(Value::as_str)
        .filter(|option| !special.contains(option))
    {
        bundle.mount("tmpfs", "tmpfs", &format!("/tmp/{option}"), option);
    }
    let ran = bundle.run("grep CapBnd /proc/self/status");
    assert_eq!(
        (ran.ok().as_str(), ran.stderr.as_str()),
        ("CapBnd:\t000001ffffffffff", "")
    );
}

fn the_relay_loses_nothing(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle.set("process.terminal", json!(true));
    let reopen = "exec </dev/null >/dev/null 2>&1; sleep 0.1; echo again >/dev/console";
    assert_eq!(bundle.run(reopen).ok(), "again");

    bundle.script("echo; read most; seq $most").save();
    let slow_caller = "import os, subprocess, time
(stdin, feed), (drain, stdout) = os.pipe(), os.pipe()
os.set_blocking(stdin, False); os.set_blocking(stdout, False)
run = subprocess.Popen('timeout -s KILL 100 orka-run --root state run one'.split(), stdin=stdin, stdout=stdout)
os.close(stdout); os.read(drain, 2); os.write(feed, b'30000\\n'); time.sleep(0.2)
print(len(open(drain).read().split()), run.wait())";
    let mut caller = world.command("python3");
    assert_eq!(caller.args(["-c", slow_caller]).run().ok(), "30001 0");
}
