//! What serves a running sandbox, under faults and under load: its network, the broker, and the
//! monitors of `orka exec`. Only root can trace the last two.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::leftovers::Inventory;
use super::strace::{ATTACHING, Tracer};
use super::trials::{assert_explained, await_listing, child_of, in_parallel, try_each_fault};
use super::verdict::Fault;
use crate::cases;
use crate::standalone::network_lab as lab;
use crate::standalone::secrets::{SECRET, VALUE, requests, sandboxed, serve_site};
use crate::support::needs::{Need, STRACE};
use crate::support::{Case, Ran, Run, World, amount};

const OPENSSL: Need = Need::Program("openssl");

pub fn cases() -> Vec<Case> {
    let faults = cases![
        the_default_network_recovers_or_says_why_not.user_only(),
        so_does_the_broker.needs(OPENSSL).root_only(),
        so_does_the_way_to_the_broker.needs(OPENSSL).user_only(),
        a_joined_command_has_every_layer_or_does_not_run.root_only(),
    ];
    let load = cases![
        each_connection_gets_its_own_bytes.user_only(),
        each_broker_sends_its_own_secret.needs(OPENSSL).user_only(),
    ];
    let faults = faults.into_iter();
    let faults = faults.map(|case| case.needs(STRACE).needs(ATTACHING).seconds(300));
    lab::equipped(faults.chain(load).collect())
}

/// Runs its function `request` for each line of input, and prints the output as one line.
const ON_REQUEST: &str =
    "echo ready; while read -r _; do echo \"got $(request 2>/dev/null)\"; done";

/// Has the command make a request with a fault in the process that `choose` finds from the launcher,
/// and another after that. A request prints `hello` or nothing.
fn try_requests(world: &World, command: impl Fn() -> Command, choose: impl Fn(Pid) -> Pid) {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let (tracer, inventory) = (Tracer::new(world), Inventory::take(world));
    try_each_fault(&tracer, amount(2, usize::MAX), |options, fault| {
        let mut running = command().start();
        assert_eq!(running.line(), "ready");
        let process = choose(running.pid());
        // By then the launcher has started all that it starts late.
        await_listing(world);
        kill_process(process, Signal::STOP).unwrap();
        tracer.follow_stopped(process, options);
        let first = running.reply_to("");
        tracer.detach();
        let second = running.reply_to("");
        let ran = running.finish();
        inventory.await_processes();

        let answers = [&first, &second].map(|answer| answer.as_deref().unwrap_or("got "));
        let all = format!("{answers:?} {ran:#?}");
        assert!(!all.contains(VALUE), "{all}");
        assert!(
            answers
                .iter()
                .all(|answer| ["got hello", "got "].contains(answer)),
            "{all}"
        );
        assert_explained(&ran, fault);
        match fault {
            Fault::Harmless => assert_eq!(answers, ["got hello"; 2], "{all}"),
            _ => assert!(
                answers[1] == "got hello" || ran.status != 0 || ran.stderr.contains("orka-run: "),
                "{all}"
            ),
        }
    });
}

/// Enters a lab in which `far.test` is on the internet, and is served by `handle`.
fn serve_far(world: &World, handle: fn(TcpStream)) {
    let [far] = lab::enter_with_internet(world, false, ["93.184.216.34:80"]);
    lab::name_server("far.test 93.184.216.34");
    lab::serve_on(far, handle);
}

fn the_default_network_recovers_or_says_why_not(world: &World) {
    serve_far(world, |client| {
        lab::read_head(&mut std::io::BufReader::new(&client));
        let _ = (&client).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nhello\n");
    });
    let hosts_own = TcpListener::bind("0.0.0.0:8000").unwrap();
    let script = format!(
        "request() {{ curl -m {PATIENCE} 192.168.7.2:8000; curl -fm {PATIENCE} far.test; }}; {ON_REQUEST}"
    );
    let command = || world.sandboxed(&["--env", "RES_OPTIONS=timeout:1"], &script);
    try_requests(world, command, |launcher| launcher);
    hosts_own.set_nonblocking(true).unwrap();
    assert!(hosts_own.accept().is_err(), "the host was reached");
}

/// The seconds after which a request counts as failed.
const PATIENCE: u32 = 20;

fn try_secret(world: &World, choose: impl Fn(Pid) -> Pid) {
    let _site = serve_site(world);
    // The page is served only for the real value, and the other path sends that back.
    let script = format!(
        "request() {{ get -fm {PATIENCE} https://site.test/echo https://site.test/page | grep -e hello -e hunter; }}; {ON_REQUEST}"
    );
    let options = format!("{SECRET} --env RES_OPTIONS=timeout:1");
    try_requests(world, || sandboxed(world, &options, &script), choose);
}

fn so_does_the_broker(world: &World) {
    try_secret(world, |launcher| {
        child_of(world, launcher, "-x orka-broker")
    });
}

fn so_does_the_way_to_the_broker(world: &World) {
    try_secret(world, |launcher| launcher);
}

fn a_joined_command_has_every_layer_or_does_not_run(world: &World) {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    world.write(".env", "hunter2");
    let layers =
        "cat .env; ls /proc/self/fd | wc -l; grep -e ^Cap -e ^NoNew -e ^Seccomp /proc/self/status";
    let expected = world.sandbox(&[], layers).ok() + "\n";
    let join = || {
        world
            .command("orka")
            .args(["exec", "--", "sh", "-c", layers])
            .run()
    };
    let (tracer, inventory) = (Tracer::new(world), Inventory::take(world));
    try_each_fault(&tracer, amount(4, usize::MAX), |options, fault| {
        let mut running = world.sandboxed(&[], "echo ready; read _; true").start();
        assert_eq!(running.line(), "ready");
        await_listing(world);
        let init = child_of(world, running.pid(), "--oldest");
        kill_process(init, Signal::STOP).unwrap();
        tracer.follow_stopped(init, options);
        let first = join();
        tracer.detach();
        let (second, sandbox) = (join(), running.finish());
        // The trace may have ended before a killed init had.
        let has_hit_init =
            tracer.has_hit(init) || matches!(fault, Fault::Kill) && sandbox.status == 137;
        inventory.await_processes();

        let is_right = |ran: &Ran| match ran.status {
            0 => ran.stdout == expected,
            _ => expected.starts_with(&ran.stdout),
        };
        assert!(
            is_right(&first) && is_right(&second),
            "{first:#?} {second:#?}"
        );
        assert_explained(&first, if has_hit_init { Fault::Several } else { fault });
        assert_explained(&sandbox, if has_hit_init { fault } else { Fault::Harmless });
        assert!(second.status == 0 || sandbox.status != 0, "{second:#?}");
    });
}

fn each_connection_gets_its_own_bytes(world: &World) {
    serve_far(world, |client| {
        drop(std::io::copy(&mut &client, &mut &client))
    });
    let script = "sent = {connect('far.test', 80): os.urandom(20000) for _ in range(20)}
for one, data in sent.items(): one.sendall(data), one.shutdown(socket.SHUT_WR)
print(sum(rest(one) == data for one, data in sent.items()))";
    in_parallel(amount(8, 1000), amount(8, 32), |_| {
        assert_eq!(lab::python(world, &[], script).ok(), "20");
    });
}

fn each_broker_sends_its_own_secret(world: &World) {
    let (_site, count) = (serve_site(world), amount(4, 500));
    in_parallel(count, 4, |number| {
        let script =
            format!("get -f https://site.test/page?{number} https://site.test/page?{number}");
        let mut command = sandboxed(world, SECRET, &script);
        let ran = command.env("TOKEN", format!("{VALUE}-{number}")).run();
        assert_eq!(ran.ok(), "hello\nhello");
    });
    let mut got = requests(world);
    let line = |number| format!("site.test /page?{number} Bearer {VALUE}-{number}");
    let mut expected = Vec::from_iter((0..2 * count).map(|index| line(index / 2)));
    got.sort();
    expected.sort();
    assert_eq!(got, expected);
}
