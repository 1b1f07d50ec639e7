//! Forwarded ports, and how connections carry bytes and end.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::{Resource, Signal};

use super::network_lab::{self as lab, SITE, greet, python, serve};
use crate::cases;
use crate::support::{Case, Ran, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    lab::equipped(cases![
        bulk_data_and_half_close_pass_both_ways,
        the_last_bytes_arrive,
        a_slow_peer_gets_the_last_bytes_too.user_only(),
        a_stuck_peer_does_not_hold_the_exit.user_only(),
        a_cut_connection_is_not_taken_for_a_finished_one,
        a_connection_past_the_limit_fails_and_says_why.user_only(),
        closed_connections_do_not_use_up_the_limit.user_only(),
        a_host_port_is_forwarded_in,
        a_port_is_published_on_loopback_while_the_launcher_lives,
    ])
}

fn read_all(mut socket: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).unwrap();
    bytes
}

fn bulk_data_and_half_close_pass_both_ways(world: &World) {
    lab::enter(world);
    let echo_at_the_end = |mut client: TcpStream| {
        let received = read_all(&client);
        client.write_all(&received).unwrap();
    };
    let _servers = ["127.0.0.2:443", "127.0.0.1:8000"].map(|at| serve(at, echo_at_the_end));
    let _web = serve("127.0.0.2:80", |client| {
        let mut reader = BufReader::new(&client);
        assert!(lab::read_head(&mut reader).contains("Expect: 100-continue"));
        (&client)
            .write_all(b"HTTP/1.1 100 Continue\r\n\r\n")
            .unwrap();
        let mut body = vec![0; 20_000_003];
        reader.read_exact(&mut body).unwrap();
        (&client)
            .write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat())
            .unwrap();
    });
    let script = "data = os.urandom(20_000_003)
for s in connect('site.test', 443), socket.create_connection(('127.0.0.1', 8000)):
    s.sendall(data)
    s.shutdown(socket.SHUT_WR)
    print(rest(s) == data)
open('/tmp/data', 'wb').write(data)
print(os.popen('curl -sT /tmp/data --expect100-timeout 999 site.test | cmp - /tmp/data && echo True').read())";
    let options = [&SITE[..], &["--allow-port", "8000"]].concat();
    assert_eq!(python(world, &options, script).ok(), "True\nTrue\nTrue");

    lab::deny_raw_sockets();
    let tunnel = r"def connect(*to):
    s = socket.create_connection(os.environ['http_proxy'][7:].split(':'))
    s.sendall(b'CONNECT site.test:443 HTTP/1.1\r\n\r\n')
    assert s.recv(99).endswith(b'established\r\n\r\n')
    return s
";
    assert_eq!(
        python(world, &options, &format!("{tunnel}{script}")).ok(),
        "True\nTrue\nTrue"
    );
}

fn the_last_bytes_arrive(world: &World) {
    lab::enter(world);
    let count_late = |client| {
        std::thread::sleep(Duration::from_millis(100));
        read_all(&client).len()
    };
    let (site, port) = (
        serve("127.0.0.2:443", count_late),
        serve("127.0.0.1:8000", count_late),
    );
    let script = "connect('site.test', 443).sendall(bytes(30_000_000)); os._exit(0)";
    assert_eq!(python(world, &SITE, script).stderr, "");
    assert_eq!(site.recv().unwrap(), 30_000_000);

    let script = "for n in 1 2 3 4 5 6 7 8; do echo last >/dev/tcp/127.0.0.1/8000; done";
    for _ in 0..5 {
        world
            .orka_run(&["--allow-port", "8000", "--", "bash", "-c", script])
            .run()
            .ok();
    }
    assert_eq!(port.iter().take(40).sum::<usize>(), 200);
}

fn a_slow_peer_gets_the_last_bytes_too(world: &World) {
    lab::enter(world);
    let site = serve("127.0.0.2:443", |mut client| {
        let mut piece = [0; 32_000];
        for _ in 0..30 {
            client.read_exact(&mut piece).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        }
        30 * piece.len() + read_all(&client).len()
    });
    let fill_the_buffers = "s = connect('site.test', 443); s.settimeout(0.1); sent = 0
try:
    while True: sent += s.send(bytes(100_000))
except TimeoutError: print(sent)";
    let ran = python(world, &SITE, fill_the_buffers);
    assert_eq!(site.recv().unwrap().to_string(), ran.ok(), "{}", ran.stderr);
}

fn a_stuck_peer_does_not_hold_the_exit(world: &World) {
    lab::enter(world);
    let _never_reads = TcpListener::bind("127.0.0.2:443").unwrap();
    let idle = python(world, &SITE, "s = connect('site.test', 443); s.send(b'a')");
    assert_eq!((idle.status, idle.stderr.as_str()), (0, ""));
    let flood = "s = connect('site.test', 443); s.settimeout(0.2)
try: s.sendall(bytes(200_000_000))
except TimeoutError: exit(3)";
    python(world, &SITE, flood).fails(3, &["gave up on a connection"]);
}

fn a_cut_connection_is_not_taken_for_a_finished_one(world: &World) {
    lab::enter(world);
    // Closing with a byte unread resets the connection.
    let _site = serve("127.0.0.2:443", |client| client.peek(&mut [0]).unwrap());
    let script = "s = connect('site.test', 443); s.send(b'a'); rest(s)";
    python(world, &SITE, script).fails(1, &["ConnectionResetError"]);
}

/// The server closes nothing.
fn serve_for_ever(world: &World) {
    lab::enter(world);
    let listener = TcpListener::bind("127.0.0.2:443").unwrap();
    std::thread::spawn(move || Vec::from_iter(listener.incoming()));
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    rustix::process::setrlimit(Resource::Nofile, limit).unwrap();
}

fn with_descriptors(world: &World, limit: &str, script: &str) -> Ran {
    let python = lab::python_command(world, &SITE, script);
    let mut command = world.command("prlimit");
    command
        .arg(format!("--nofile={limit}"))
        .arg(python.get_program())
        .args(python.get_args())
        .run()
}

fn a_connection_past_the_limit_fails_and_says_why(world: &World) {
    serve_for_ever(world);
    let script = "held = [connect('site.test', 443) for _ in range(400)]
print(attempt('site.test', 443))
held.pop().close()
print(attempt('site.test', 443))";
    let ran = with_descriptors(world, "1024:1024", script);
    assert_eq!(ran.ok(), "ECONNREFUSED\nopen");
    ran.fails(0, &["its limit of 400 open connections"]);
    let raised = with_descriptors(world, "1024:2048", script);
    assert_eq!(
        (raised.ok().as_str(), raised.stderr.as_str()),
        ("open\nopen", "")
    );
}

fn closed_connections_do_not_use_up_the_limit(world: &World) {
    serve_for_ever(world);
    let script = "print({attempt('site.test', 443) for _ in range(900)})";
    let ran = with_descriptors(world, "1024:1024", script);
    assert_eq!((ran.ok().as_str(), ran.stderr.as_str()), ("{'open'}", ""));
}

fn a_host_port_is_forwarded_in(world: &World) {
    lab::enter(world);
    // The last is where the proxy would be.
    let _servers = [
        "127.0.0.1:80",
        "[::1]:8000",
        "127.0.0.1:8001",
        "127.0.0.1:63128",
    ]
    .map(|at| serve(at, greet));
    let ports = ["80", "80", "8000", "8002", "63128"]
        .map(|port| ["--allow-port", port])
        .concat();
    let script = "curl -gs localhost [::1]:80 127.0.0.1:8000 localhost:63128; curl -s localhost:8001; echo $?; curl -s localhost:8002 || echo closed";
    let ran = world.sandbox(&[&ports[..], &SITE].concat(), script);
    assert_eq!(ran.ok(), "hello\nhello\nhello\nhello\n7\nclosed");
}

fn a_port_is_published_on_loopback_while_the_launcher_lives(world: &World) {
    lab::enter(world);
    let script = "import socket
print('started', flush=True); input()
servers = [socket.create_server(('127.0.0.1', 8000)), socket.create_server(('::1', 8001), family=socket.AF_INET6)]
print('listening', flush=True)
for server in servers:
    client = server.accept()[0]
    client.sendall(client.makefile('rb').read() * 3_000_000)
    client.close()";
    let start = || {
        let options = [
            "--publish",
            "8000",
            "--publish",
            "8001",
            "--",
            "python3",
            "-c",
            script,
        ];
        let mut running = world.orka_run(&options).start();
        assert_eq!(running.line(), "started");
        running
    };
    let listening = || {
        world
            .host("ss -Hltn | awk '{ print $4 }' | sort | xargs")
            .ok()
    };
    let mut running = start();
    assert_eq!(listening(), "127.0.0.1:8000 127.0.0.1:8001");
    let early = TcpStream::connect("127.0.0.1:8000").and_then(|mut early| early.read(&mut [0]));
    assert!(early.is_err());
    running.send("");
    assert_eq!(running.line(), "listening");
    for port in [8000, 8001] {
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(b"abc").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert!(read_all(&client) == b"abc".repeat(3_000_000));
    }
    assert_eq!(running.finish().stderr, "");
    assert_eq!(listening(), "");

    for (signal, status) in [(Signal::TERM, 143), (Signal::KILL, -9)] {
        let mut running = start();
        running.send("");
        assert_eq!(running.line(), "listening");
        running.signal(signal);
        assert_eq!(running.finish().status, status);
        eventually("the ports were free", || listening().is_empty());
    }
}
