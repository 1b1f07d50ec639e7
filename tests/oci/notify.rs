//! `NOTIFY_SOCKET`, with the case in the service manager's place.

use std::os::unix::net::UnixDatagram;

use serde_json::json;

use super::bundle::Bundle;
use crate::cases;
use crate::support::needs::PYTHON;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        start_returns_once_the_container_is_ready.needs(PYTHON),
        run_relays_all_along.needs(PYTHON),
        nobody_waits_for_a_container_that_has_ended,
    ]
}

/// A bundle whose process sends each of `messages`, and then runs `rest`.
fn sending<'a>(world: &'a World, messages: &str, rest: &str) -> Bundle<'a> {
    let mut bundle = Bundle::new(world);
    let program = format!(
        "import os, socket, time
for message in {messages}: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(message.encode(), os.environ['NOTIFY_SOCKET'])
{rest}"
    );
    bundle
        .with_host_programs()
        .set("process.args", json!(["/usr/bin/python3", "-c", program]));
    bundle.save();
    bundle
}

fn managed(world: &World, words: &str) -> std::process::Command {
    world.shell(&format!(
        "NOTIFY_SOCKET=$PWD/manager exec orka-run --root state {words} >>log 2>&1"
    ))
}

fn receive(manager: &UnixDatagram) -> String {
    let mut buffer = [0; 256];
    let length = manager.recv(&mut buffer).unwrap();
    String::from_utf8_lossy(&buffer[..length]).into_owned()
}

fn start_returns_once_the_container_is_ready(world: &World) {
    let bundle = sending(
        world,
        r"['STATUS=warming', 'MAINPID=1\nREADY=1']",
        "time.sleep(100)",
    );
    let manager = UnixDatagram::bind(world.path("manager")).unwrap();
    managed(world, "create one").run().ok();
    for (id, words) in [("one", "start one"), ("two", "run -d two")] {
        let starting = managed(world, words).start();
        let messages = [(); 3].map(|()| receive(&manager));
        starting.finish().ok();
        let ready = format!("MAINPID={}\nREADY=1\n", bundle.state(id)["pid"]);
        assert_eq!(messages, ["STATUS=warming\n", &ready, "BARRIER=1"]);
        bundle.call(&format!("delete --force {id}")).ok();
    }
    bundle.assert_nothing_left();
}

fn run_relays_all_along(world: &World) {
    let bundle = sending(world, "['READY=1', 'FDSTORE=1', 'WATCHDOG=1']", "exit(3)");
    let manager = UnixDatagram::bind(world.path("manager")).unwrap();
    assert_eq!(managed(world, "run one").run().status, 3);
    assert_eq!(
        [(); 2].map(|()| receive(&manager)),
        ["READY=1\n", "WATCHDOG=1\n"]
    );
    bundle.assert_nothing_left();
}

fn nobody_waits_for_a_container_that_has_ended(world: &World) {
    let mut bundle = Bundle::new(world);
    assert_eq!(bundle.run("echo [$NOTIFY_SOCKET]").ok(), "[]");
    assert_eq!(managed(world, "run one").run().status, 1);
    assert!(
        world
            .read("log")
            .contains("cannot connect to NOTIFY_SOCKET")
    );
    let _manager = UnixDatagram::bind(world.path("manager")).unwrap();
    managed(world, "run -d one").run().ok();
    assert!(world.read("log").ends_with("[/run/notify/notify.sock]\n"));
}
