//! What happens while a sandbox runs: its ports on the host, `orka allow`, `orka log`, and the terminal.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use super::network::enter;
use super::network_lab::{self as lab, greet, python_command, serve};
use crate::cases;

use crate::support::{Case, Ran, Run, Running, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    lab::equipped(cases![
        a_port_shows_on_the_host_while_the_command_listens,
        a_taken_port_is_named_and_the_command_goes_on.user_only(),
        allow_widens_a_running_sandbox_and_log_lists_it,
        no_sandbox_can_widen_one,
        nothing_is_drawn_over_a_full_screen_program.user_only(),
    ])
}

/// Starts a sandbox that evaluates each line that it is sent, and prints the value.
fn start(world: &World, options: &[&str]) -> Running {
    let script = "import sys
def listen(host, port):
    globals()[port] = socket.create_server((host, port), family=socket.AF_INET6 if ':' in host else socket.AF_INET)
    return 'listening'
for line in sys.stdin: print(eval(line))";
    let mut running = python_command(world, options, script).start();
    assert_eq!(ask(&mut running, "1"), "1");
    running
}

fn ask(running: &mut Running, expression: &str) -> String {
    running.send(expression);
    running.line()
}

fn orka(world: &World, words: &str) -> Ran {
    world
        .command(world.programs.join("orka"))
        .args(words.split(' '))
        .run()
}

fn listening(world: &World) -> String {
    world
        .host("ss -Hltn | awk '{ print $4 }' | sort | xargs")
        .ok()
}

fn assert_reaches(running: &mut Running, host: &str, port: u16) {
    let mut client = None;
    eventually("the port showed", || {
        client = TcpStream::connect((host, port)).ok();
        client.is_some()
    });
    assert_eq!(
        ask(
            running,
            &format!("globals()[{port}].accept()[0].send(b'hello')")
        ),
        "5"
    );
    let mut text = String::new();
    client.unwrap().read_to_string(&mut text).unwrap();
    assert_eq!(text, "hello");
}

fn a_port_shows_on_the_host_while_the_command_listens(world: &World) {
    lab::enter(world);
    let mut running = start(world, &[]);
    for (inside, outside, port) in [("0.0.0.0", "::1", 3000), ("::1", "127.0.0.1", 3001)] {
        ask(&mut running, &format!("listen('{inside}', {port})"));
        assert_reaches(&mut running, outside, port);
    }
    // A client of the command's own server that tries the other family first has missed nothing.
    assert_eq!(ask(&mut running, "attempt('::1', 3000)"), "ECONNREFUSED");
    ask(&mut running, "globals()[3001].close()");
    eventually("the port was free", || {
        listening(world) == "127.0.0.1:3000 [::1]:3000"
    });
    assert_eq!(running.finish().stderr, "");
    assert_eq!(listening(world), "");

    let mut listed = start(world, &["--allow-host", "site.test"]);
    ask(
        &mut listed,
        "listen('0.0.0.0', 3000), __import__('time').sleep(0.2)",
    );
    assert_eq!(listening(world), "");
}

fn a_taken_port_is_named_and_the_command_goes_on(world: &World) {
    lab::enter(world);
    let taken = TcpListener::bind("127.0.0.1:3000").unwrap();
    let mut running = start(world, &[]);
    ask(
        &mut running,
        "attempt('localhost', 3000), listen('127.0.0.1', 3000)",
    );
    eventually("it was noticed", || {
        orka(world, "log").stdout.contains("taken")
    });
    drop(taken);
    assert_reaches(&mut running, "127.0.0.1", 3000);
    assert_eq!(
        running.finish().stderr,
        "orka-run: the command listens on port 3000, which does not show on the host: it is taken there\n"
    );
}

fn allow_widens_a_running_sandbox_and_log_lists_it(world: &World) {
    let _names = enter(world, true, ["[::]:80"]);
    let _database = serve("127.0.0.1:5432", greet);
    orka(world, "log").fails(125, &["this project has no log"]);
    orka(world, "allow both.test").fails(125, &["no sandbox is running"]);
    orka(world, "allow https://both.test/").fails(125, &["without a scheme"]);

    let mut running = start(world, &["--allow-host", "six.test"]);
    let both = "attempt('both.test', 80), attempt('127.0.0.1', 5432)";
    assert_eq!(ask(&mut running, both), "('unknown', 'ECONNREFUSED')");
    eventually("it was logged", || {
        orka(world, "log").stdout.contains(":5432")
    });
    let said = orka(world, "allow both.test localhost:5432").ok();
    assert!(
        said.ends_with("(python3) can now reach both.test, localhost:5432"),
        "{said}"
    );
    assert_eq!(ask(&mut running, both), "('open', 'open')");

    let mut second = start(world, &["--allow-host", "six.test"]);
    assert_eq!(ask(&mut second, "attempt('both.test', 80)"), "unknown");
    orka(world, "allow @npm").fails(125, &["several sandboxes", "--sandbox ID"]);
    let id = said.split(' ').nth(2).unwrap();
    orka(world, &format!("allow --sandbox {id} 6379")).ok();
    second.finish();
    assert!(
        orka(world, "log")
            .ok()
            .starts_with(&format!("sandbox {id} (python3)"))
    );
    running.finish();

    let log = orka(world, &format!("log {id}")).ok();
    let mut lines = log.lines();
    assert!(lines.next().unwrap().ends_with(", ended"), "{log}");
    let mut events = Vec::from_iter(
        lines.map(|line| Vec::from_iter(line.split_whitespace().skip(1).take(2)).join(" ")),
    );
    events.sort();
    assert_eq!(
        events.join(", "),
        "allowed both.test, allowed localhost:5432, allowed localhost:6379, connected both.test:80, \
         connected localhost:5432, refused both.test, refused localhost:5432"
    );
    let last = world
        .host("mkdir below && cd below && orka log --json")
        .ok();
    let entry: serde_json::Value = serde_json::from_str(&last).unwrap();
    assert_eq!(
        [&entry["event"], &entry["subject"]],
        ["refused", "both.test"]
    );
}

fn no_sandbox_can_widen_one(world: &World) {
    let _names = enter(world, true, ["[::]:80"]);
    let mut running = start(world, &["--allow-host", "six.test"]);
    assert_eq!(ask(&mut running, "attempt('six.test', 80)"), "open");
    let (state, programs) = (
        world.text("~/.local/state"),
        world.programs.to_str().unwrap(),
    );
    let sandbox = format!(
        "orka-run --ro {programs} --ro {state}/orka/sandboxes-v1:/tmp/orka/sandboxes-v1 --env XDG_STATE_HOME=/tmp"
    );
    // The last has neither a network namespace nor Landlock, so the launcher itself must refuse.
    for wrapper in [
        &format!("{sandbox} --net none --"),
        &format!("{sandbox} --net host --"),
        "orka-run --bind / /",
    ] {
        world
            .host(&format!("{wrapper} orka allow both.test"))
            .fails(125, &["only from outside every sandbox"]);
    }
    assert_eq!(ask(&mut running, "attempt('both.test', 80)"), "unknown");
    orka(world, "allow both.test").ok();
    assert_eq!(ask(&mut running, "attempt('both.test', 80)"), "open");
}

fn nothing_is_drawn_over_a_full_screen_program(world: &World) {
    lab::enter(world);
    let _taken = ["127.0.0.1:3000", "127.0.0.1:5432"].map(|at| TcpListener::bind(at).unwrap());
    let script = "import tty
tty.setcbreak(0); attempt('localhost', 5432); server = socket.create_server(('', 3000))
os.read(0, 1); print('left the screen')";
    let mut terminal = Terminal::start(python_command(world, &[], script));
    eventually("both were noticed", || {
        let log = orka(world, "log").stdout;
        log.contains("taken") && log.contains("refused")
    });
    terminal.type_text("q");
    let before = terminal.expect("left the screen");
    assert!(!before.contains("orka-run"), "{before}");
    terminal.expect("refused localhost:5432");
    terminal.expect("port 3000");
}
