//! A network of the case's own, with only the servers that the case starts.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use orka_seccomp::{Action, Arch, Comparison, Condition, Profile, Rule, Syscall};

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
    enter_and(world, || ());
}

/// As [`enter`], on a kernel that denies raw sockets, so that sandboxes get the HTTP proxy.
pub fn enter_without_capture(world: &World) {
    enter(world);
    deny_raw_sockets();
}

/// It holds for this thread and the programs that it starts.
pub fn deny_raw_sockets() {
    let equal = |index, mask, value: i32| Condition {
        index,
        comparison: Comparison::MaskedEqual(mask),
        value: value as u64,
    };
    let rule = Rule {
        names: Vec::from_iter(Syscall::from_name("socket")),
        action: Action::Errno(libc::EPERM as _),
        conditions: vec![equal(0, 0xff, libc::AF_INET), equal(1, 0xf, libc::SOCK_RAW)],
    };
    let profile = Profile {
        rules: vec![rule],
        ..Profile::new(Action::Allow)
    };
    let program = profile.compile(Arch::NATIVE).unwrap();
    seccompiler::apply_filter(program.instructions()).unwrap();
}

/// The machines beyond the host: on the internet, on its own network, and two metadata services.
const FAR: &str = "93.184.216.34/32 2606:2800::34/128 192.168.7.10/24 fd07::10/64 169.254.169.254/32 fd00:ec2::254/128";

/// As [`enter`], with a cable to a second namespace that has the [`FAR`] addresses. The host is
/// 192.168.7.2 and, if `has_ipv6`, fd07::2. Returns a listener over there for each of `addresses`.
pub fn enter_with_internet<const N: usize>(
    world: &World,
    has_ipv6: bool,
    addresses: [&str; N],
) -> [TcpListener; N] {
    let listeners = enter_and(world, || {
        let namespace = || File::open("/proc/self/ns/net").unwrap();
        let host = namespace();
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        let path = format!("/proc/{}/fd/{}", std::process::id(), host.as_raw_fd());
        world.host(&format!("ip link add far up type veth peer near netns {path} && for at in {FAR}; do ip address add $at dev far nodad; done")).ok();
        let listeners = addresses.map(|address| TcpListener::bind(address).unwrap());
        let far = namespace();
        setns(host, CloneFlags::CLONE_NEWNET).unwrap();
        // The namespace must last as long as the case.
        std::mem::forget(far);
        world.host("ip link set near up && ip address add 192.168.7.2/24 dev near && ip route add default via 192.168.7.10").ok();
        if has_ipv6 {
            world
                .host(
                    "ip address add fd07::2/64 dev near nodad && ip route add default via fd07::10",
                )
                .ok();
        }
        listeners
    });
    world.write(
        "~/etc/resolv.conf",
        "nameserver 127.0.0.53\nsearch corp.test\n",
    );
    listeners
}

/// Calls `set_up` while this process still has power over the lab's network.
/// As [`enter`]. `set_up` runs while this process may still mount.
pub fn enter_and<T>(world: &World, set_up: impl FnOnce() -> T) -> T {
    let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
        .unwrap();
    map_ids(format!("0 {uid} 1"), format!("0 {gid} 1"));
    world.host("ip link set lo up").ok();
    stage(world, "hosts", HOSTS);
    stage(world, "resolv.conf", "nameserver 127.0.0.1\nsearch .\n");
    stage(world, "nsswitch.conf", "passwd: files\nhosts: files dns\n");
    let made = set_up();
    if !uid.is_root() {
        // The programs that the case starts are again an ordinary user's, with no power over the
        // lab's network, in which anybody may use the web's ports.
        std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "53").unwrap();
        unshare(CloneFlags::CLONE_NEWUSER).unwrap();
        map_ids(format!("{uid} 0 1"), format!("{gid} 0 1"));
    }
    made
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
    serve_on(TcpListener::bind(address).unwrap(), handle)
}

pub fn serve_on<T: Send + 'static>(
    listener: TcpListener,
    handle: fn(TcpStream) -> T,
) -> Receiver<T> {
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

/// The host's name server, on the lab's loopback. It reports the names whose IPv4 address it is asked
/// for. Each line of `zone` is a name and its addresses, and each such name has a TXT record too.
pub fn name_server(zone: &'static str) -> Receiver<String> {
    const TXT: u8 = 16;
    let (report, reports) = channel();
    for address in ["127.0.0.1:53", "127.0.0.53:53"] {
        let (socket, report) = (UdpSocket::bind(address).unwrap(), report.clone());
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((_, asker)) = socket.recv_from(&mut query) {
                let (mut labels, mut end) = (Vec::new(), 12);
                while let length @ 1.. = usize::from(query[end]) {
                    labels.push(String::from_utf8_lossy(&query[end + 1..][..length]));
                    end += 1 + length;
                }
                let (name, kind) = (labels.join("."), query[end + 2]);
                let known = zone
                    .lines()
                    .find_map(|line| line.trim().strip_prefix(&format!("{name} ")));
                let data = |text: &str| match (text.parse().unwrap(), kind) {
                    (IpAddr::V4(address), 1) => Some(address.octets().to_vec()),
                    (IpAddr::V6(address), 28) => Some(address.octets().to_vec()),
                    (IpAddr::V4(_), TXT) => Some(b"\x04text".to_vec()),
                    _ => None,
                };
                let mut reply = query[..end + 5].to_vec();
                let code = if known.is_some() { 0x80 } else { 0x83 };
                reply[2..12].copy_from_slice(&[0x81, code, 0, 1, 0, 0, 0, 0, 0, 0]);
                for data in known
                    .unwrap_or_default()
                    .split_whitespace()
                    .filter_map(data)
                {
                    reply[7] += 1;
                    // The name in the question, the type, class IN, no time to live, and the length.
                    reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 0, 0, data.len() as u8]);
                    reply.extend(data);
                }
                if matches!(kind, 1 | TXT) {
                    let _ = report.send(name);
                }
                socket.send_to(&reply, asker).unwrap();
            }
        });
    }
    reports
}

/// Runs a Python script in which `connect(host, port)` does that, `attempt(host, port)` says how that
/// ends, `proxy()` connects to the proxy, and `rest(socket)` reads to the end.
pub fn python(world: &World, options: &[&str], script: &str) -> Ran {
    python_command(world, options, script).run()
}

pub fn python_command(world: &World, options: &[&str], script: &str) -> Command {
    let prelude = "import errno, os, socket
def connect(*to): return socket.create_connection(to)
def attempt(*to):
    try: return connect(*to).close() or 'open'
    except socket.gaierror: return 'unknown'
    except OSError as error: return errno.errorcode[error.errno]
def proxy(): return connect(*os.environ['http_proxy'][7:].split(':'))
def rest(s): return s.makefile('rb').read()
";
    let script = format!("{prelude}{script}");
    world.orka_run(&[options, &["--", "python3", "-uc", &script]].concat())
}
