//! A network of the case's own, with only loopback and the servers that the case starts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::mpsc::{Receiver, channel};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::support::needs::Need;
use crate::support::{Case, Ran, Run, World};

const HOSTS: &str = "\
127.0.0.1 localhost
::1 localhost
127.0.0.2 site.test a.site.test b.a.site.test other.test
127.0.0.3 proxy.test
";

/// Allows `site.test`, and the loopback address that it has.
pub const SITE: [&str; 4] = ["--allow-host", "site.test", "--allow-host", "127.0.0.2"];

/// Adds what every case in the lab needs.
pub fn equipped(cases: Vec<Case>) -> Vec<Case> {
    let equip = |case| {
        ["ip", "curl", "python3"]
            .map(Need::Program)
            .into_iter()
            .fold(case, Case::needs)
    };
    cases.into_iter().map(equip).collect()
}

/// Moves this process, which has no threads yet, into the lab.
pub fn enter(world: &World) {
    let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
        .unwrap();
    map_ids(format!("0 {uid} 1"), format!("0 {gid} 1"));
    world.host("ip link set lo up").ok();
    stage(world, "hosts", HOSTS);
    stage(world, "resolv.conf", "nameserver 127.0.0.1\nsearch .\n");
    stage(world, "nsswitch.conf", "passwd: files\nhosts: files dns\n");
    if !uid.is_root() {
        // The programs that the case starts are again an ordinary user's, with no power over the
        // lab's network, in which anybody may use the web's ports.
        std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "53").unwrap();
        unshare(CloneFlags::CLONE_NEWUSER).unwrap();
        map_ids(format!("{uid} 0 1"), format!("{gid} 0 1"));
    }
}

fn map_ids(users: String, groups: String) {
    for (file, text) in [
        ("uid_map", &*users),
        ("setgroups", "deny"),
        ("gid_map", &groups),
    ] {
        std::fs::write(format!("/proc/self/{file}"), text).unwrap();
    }
}

/// Covers `/etc/NAME` with `~/etc/NAME`, which the case may rewrite.
fn stage(world: &World, name: &str, content: &str) {
    let source = format!("~/etc/{name}");
    world.write(&source, content);
    let (source, dest, none) = (world.path(source), format!("/etc/{name}"), None::<&str>);
    mount(Some(&source), dest.as_str(), none, MsFlags::MS_BIND, none).unwrap();
}

/// Gives each connection a thread, and reports what `handle` returns.
pub fn serve<T: Send + 'static>(address: &str, handle: fn(TcpStream) -> T) -> Receiver<T> {
    let listener = TcpListener::bind(address).unwrap();
    let (report, reports) = channel();
    std::thread::spawn(move || {
        for client in listener.incoming() {
            let report = report.clone();
            std::thread::spawn(move || drop(report.send(handle(client.unwrap()))));
        }
    });
    reports
}

pub fn read_head(from: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && from.read_line(&mut head).unwrap() > 0 {}
    head
}

/// Answers one request with "hello", offers to take more, and returns all that it got.
pub fn greet(client: TcpStream) -> String {
    let mut reader = BufReader::new(&client);
    let mut received = read_head(&mut reader);
    let response = b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 6\r\n\r\nhello\n";
    (&client).write_all(response).unwrap();
    let _ = reader.read_to_string(&mut received);
    received
}

/// A name server that reports the names whose IPv4 address it is asked for. It gives `answers` in
/// turn, and then knows no name.
pub fn name_server(answers: &'static [[u8; 4]]) -> Receiver<String> {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    let (report, reports) = channel();
    std::thread::spawn(move || {
        let (mut answers, mut query) = (answers.iter(), [0; 512]);
        while let Ok((_, asker)) = socket.recv_from(&mut query) {
            let (mut labels, mut end) = (Vec::new(), 12);
            while let length @ 1.. = usize::from(query[end]) {
                labels.push(String::from_utf8_lossy(&query[end + 1..][..length]));
                end += 1 + length;
            }
            let mut reply = query[..end + 5].to_vec();
            reply[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0]);
            if query[end + 2] == 1 {
                let _ = report.send(labels.join("."));
                if let Some(address) = answers.next() {
                    reply[7] = 1;
                    // The name in the question, type A, class IN, no time to live, four bytes.
                    reply.extend(
                        [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]
                            .iter()
                            .chain(address),
                    );
                }
            }
            socket.send_to(&reply, asker).unwrap();
        }
    });
    reports
}

/// Runs a Python script in which `proxy()` connects to the proxy, `tunnel(to)` through it, and
/// `rest(socket)` reads to the end.
pub fn python(world: &World, options: &[&str], script: &str) -> Ran {
    let prelude = "import os, socket
def proxy(): return socket.create_connection(os.environ['http_proxy'][7:].split(':'))
def rest(s): return s.makefile('rb').read()
def tunnel(to):
    s = proxy()
    s.sendall(b'CONNECT %s HTTP/1.1\\r\\n\\r\\n' % to)
    head = b''
    while not head.endswith(b'\\r\\n\\r\\n'): head += s.recv(1)
    assert head.startswith(b'HTTP/1.1 200'), head
    return s
";
    let script = format!("{prelude}{script}");
    world
        .orka_run(&[options, &["--", "python3", "-c", &script]].concat())
        .run()
}
