//! The default network, and what an allow-list lets through. Every address here is the lab's own.

use std::io::{BufReader, Write};
use std::net::TcpListener;

use super::network_lab::{self as lab, SITE, greet, name_server, python, serve, serve_on};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    lab::equipped(cases![
        other_machines_are_reached_with_no_setting,
        the_host_and_the_metadata_services_are_refused,
        the_fallback_refuses_the_same.user_only(),
        a_connection_fails_as_it_does_outside.user_only(),
        a_server_inside_does_not_get_another_machines_connections.user_only(),
        a_proxy_on_the_hosts_loopback_is_used.user_only(),
        an_allow_list_needs_no_setting_and_lets_no_other_name_out,
        a_nested_sandbox_has_a_network.user_only(),
        without_network_namespaces_only_net_host_runs.user_only(),
        mistakes_are_named_before_the_command_runs,
        a_dry_run_lists_what_is_allowed,
    ])
}

const HOST: [&str; 2] = ["--net", "host"];

const ZONE: &str = "both.test 93.184.216.34 2606:2800::34
    six.test 2606:2800::34
    printer.corp.test 192.168.7.10
    itself.test 192.168.7.2
    cloud.test 169.254.169.254";

/// Returns once the host has a name server, and the far machines a web server on each of `ports`.
pub fn enter<const N: usize>(
    world: &World,
    has_ipv6: bool,
    ports: [&str; N],
) -> std::sync::mpsc::Receiver<String> {
    for listener in lab::enter_with_internet(world, has_ipv6, ports) {
        serve_on(listener, greet);
    }
    name_server(ZONE)
}

/// Prints what an attempt to connect to each of `targets` comes to.
fn attempts(targets: &str) -> String {
    format!("print(*(attempt(*to.rsplit(':', 1)) for to in '{targets}'.split()))")
}

/// Prints the code and the number of answers for a TXT question about each of `names`.
fn txt_questions(names: &str) -> String {
    format!(
        r"server = open('/etc/resolv.conf').read().split()[1]
for name in '{names}'.split():
    s = socket.socket(type=socket.SOCK_DGRAM); s.connect((server, 53))
    s.send(b'ab\1\0\0\1' + bytes(6) + b''.join(bytes([len(l)]) + l.encode() for l in name.split('.')) + b'\0\0\x10\0\1')
    reply = s.recv(512); print(reply[3] & 15, reply[7])"
    )
}

fn other_machines_are_reached_with_no_setting(world: &World) {
    let _names = enter(world, true, ["[::]:80", "[::]:5432"]);
    let urls = "both.test six.test printer 93.184.216.34:5432 [2606:2800::34] [fd07::10]:5432";
    let script = format!(
        "curl -gsS {urls} && curl -sS4 both.test && curl -sS6 both.test; env | grep -i proxy"
    );
    let ran = world.sandbox(
        &[],
        &format!("{script} || getent ahostsv4 both.test >/dev/null"),
    );
    assert_eq!(
        (ran.ok() + "\n", ran.stderr),
        ("hello\n".repeat(8), String::new())
    );
    assert_eq!(
        python(world, &[], &txt_questions("both.test absent.test")).ok(),
        "0 1\n3 0"
    );
    let over_tcp = world.sandbox(&["--env", "RES_OPTIONS=use-vc"], "curl -sS both.test");
    assert_eq!(over_tcp.ok(), "hello");
    let hosts_own_file = world.sandbox(
        &["--ro", "/etc/resolv.conf"],
        "grep -o 127.0.0.53 /etc/resolv.conf && curl -sS printer",
    );
    assert_eq!(hosts_own_file.ok(), "127.0.0.53\nhello");
    assert_eq!(
        world.sandbox(&[], "ls /proc/self/fd | xargs").ok(),
        "0 1 2 3"
    );
}

const ON_HOST: &str = "127.0.0.1:8000 localhost:8000 0.0.0.0:8000 127.9.9.9:8000 ::1:8000 192.168.7.2:8000 \
    ::ffff:192.168.7.2:8000 fd07::2:8000 itself.test:8000";
const METADATA: &str =
    "169.254.169.254:80 2852039166:80 ::ffff:169.254.169.254:80 cloud.test:80 fd00:ec2::254:80";

fn the_host_and_the_metadata_services_are_refused(world: &World) {
    let _names = enter(world, true, ["[::]:80"]);
    let reached = serve("[::]:8000", drop);
    let all = |outcome, targets: &str| vec![outcome; targets.split(' ').count()].join(" ");
    for (targets, hint) in [
        (ON_HOST, "add --allow-port 8000, or use --net host"),
        (METADATA, "use --net host"),
    ] {
        let ran = python(world, &[], &attempts(targets));
        assert_eq!(ran.ok(), all("ECONNREFUSED", targets));
        assert!(
            ran.stderr.lines().count() > 1 && ran.stderr.lines().all(|line| line.ends_with(hint)),
            "{ran:#?}"
        );
        assert!(targets == METADATA || reached.try_iter().count() == 0);
        assert_eq!(
            python(world, &HOST, &attempts(targets)).ok(),
            all("open", targets)
        );
    }
    let script = attempts("localhost:8000 itself.test:8000 both.test:80 cloud.test:80");
    let with_port = python(world, &["--allow-port", "8000"], &script);
    assert_eq!(with_port.ok(), "open open open ECONNREFUSED");
    let only_port = python(world, &["--net", "none", "--allow-port", "8000"], &script);
    assert_eq!(only_port.ok(), "open unknown unknown unknown");

    // It ends before the launcher has started a thread.
    let brief = world
        .orka_run(&["--", "bash", "-c", ": </dev/tcp/127.0.0.1/8000"])
        .run();
    brief.fails(1, &["refused localhost:8000", "--allow-port 8000"]);
    assert_eq!(python(world, &[], &attempts("localhost:8001")).stderr, "");
}

fn the_fallback_refuses_the_same(world: &World) {
    let _names = enter(world, true, ["[::]:80"]);
    let _host = serve("[::]:8000", greet);
    let doctor = || world.orka_run(&["doctor"]).run().ok();
    assert!(doctor().contains("ok    network: a namespace of its own"));
    lab::deny_raw_sockets();
    assert!(doctor().contains("warn  network: a namespace of its own, and an HTTP proxy"));
    let urls = "both.test printer itself.test:8000 [fd07::2]:8000 127.0.0.2:8000 cloud.test [fd00:ec2::254]";
    let script =
        format!("for url in {urls}; do curl -gso /dev/null -w '%{{http_code}} ' $url; done");
    assert_eq!(world.sandbox(&HOST, &script).ok(), "200 ".repeat(7));
    let ran = world.sandbox(&[], &script);
    assert_eq!(ran.ok(), "200 200 403 403 403 403 403 ");
    ran.fails(0, &["--allow-port 8000", "metadata"]);
    python(world, &[], "connect('93.184.216.34', 80)")
        .fails(1, &["only programs that use http_proxy"]);
}

fn a_connection_fails_as_it_does_outside(world: &World) {
    let _names = enter(world, false, ["[::]:80"]);
    let script =
        attempts("both.test:80 93.184.216.34:81 2606:2800::34:80 six.test:80 absent.test:80")
            + "; print(socket.getaddrinfo('both.test', 80)[0][4][0])";
    for options in [&HOST[..], &[]] {
        let ran = python(world, options, &script);
        assert_eq!(
            ran.ok(),
            "open ECONNREFUSED ENETUNREACH ENETUNREACH unknown\n93.184.216.34"
        );
        assert_eq!(ran.stderr, "");
    }
    let udp = "attempt('both.test', 80); s = socket.socket(type=socket.SOCK_DGRAM); s.connect(('both.test', 123)); s.send(b'a'); s.recv(1)";
    python(world, &[], udp).fails(
        1,
        &["ConnectionRefusedError", "UDP does not leave", "--net host"],
    );
}

fn a_server_inside_does_not_get_another_machines_connections(world: &World) {
    let _names = enter(world, true, ["[::]:3000"]);
    let script = r"first = connect('both.test', 3000)
server = socket.create_server(('::', 3000), family=socket.AF_INET6, dualstack_ipv6=True)
for host in '93.184.216.34', 'six.test':
    s = connect(host, 3000); s.send(b'\r\n\r\n'); print(s.recv(12))";
    assert_eq!(
        python(world, &[], script).ok(),
        "b'HTTP/1.1 200'\nb'HTTP/1.1 200'"
    );
}

fn a_proxy_on_the_hosts_loopback_is_used(world: &World) {
    let _names = enter(world, true, ["[::]:22", "[::]:80"]);
    let asked = serve("127.0.0.1:3128", |mut client| {
        let head = lab::read_head(&mut BufReader::new(&client));
        client
            .write_all(b"HTTP/1.1 200 OK\r\n\r\nrelayed\n")
            .unwrap();
        head.lines().next().unwrap().to_owned()
    });
    let run = |options: &[&str], url: &str, script: &str| {
        let mut command = lab::python_command(world, options, script);
        command
            .env("http_proxy", url)
            .env("https_proxy", url)
            .env("no_proxy", "corp.test")
            .run()
    };
    let url = "http://127.0.0.1:3128";
    for (script, request) in [
        (
            "os.system('curl -s inner.test/a')",
            "GET http://inner.test/a HTTP/1.1",
        ),
        (
            "print(rest(connect('both.test', 443)).decode())",
            "CONNECT both.test:443 HTTP/1.1",
        ),
        (
            "print(rest(connect('inner.test', 22)).decode())",
            "CONNECT inner.test:22 HTTP/1.1",
        ),
    ] {
        assert_eq!(run(&[], url, script).ok(), "relayed");
        assert_eq!(asked.recv().unwrap(), request);
    }
    let direct = attempts("both.test:22 printer.corp.test:80 cloud.test:80 127.0.0.1:3128");
    assert_eq!(
        run(&[], url, &direct).ok(),
        "open open ECONNREFUSED ECONNREFUSED"
    );
    assert_eq!(asked.try_iter().count(), 0);

    let ssh = "print(rest(connect('both.test', 22)).decode())";
    assert_eq!(
        run(&["--allow-host", "both.test:22"], url, ssh).ok(),
        "relayed"
    );
    assert_eq!(asked.recv().unwrap(), "CONNECT both.test:22 HTTP/1.1");

    let socks = run(&[], "socks5://127.0.0.1:1080", &attempts("both.test:80"));
    assert_eq!(socks.ok(), "open");
    socks.fails(0, &["connecting directly", "http_proxy"]);
}

fn an_allow_list_needs_no_setting_and_lets_no_other_name_out(world: &World) {
    let asked = enter(world, true, ["[::]:22", "[::]:80"]);
    let _local = serve("127.0.0.1:8000", greet);
    let refused = attempts(
        "both.test:80 93.184.216.34:22 secret.both.test:22 printer.corp.test:80 site.test:80",
    );
    let questions = txt_questions("both.test secret.test");
    let rules = [
        "both.test:22",
        "six.test",
        "printer.corp.test",
        "127.0.0.1:8000",
    ];
    let options = rules.map(|rule| ["--allow-host", rule]).concat();

    let ran = python(world, &options, &format!("{refused}\n{questions}"));
    assert_eq!(
        ran.ok(),
        "ECONNREFUSED ECONNREFUSED unknown ECONNREFUSED unknown\n0 0\n3 0"
    );
    assert_eq!(
        ran.stderr.replace("orka-run: ", ""),
        "refused both.test:80: no --allow-host covers it
refused 93.184.216.34:22: no --allow-host covers it
refused secret.both.test: no --allow-host covers it
refused printer.corp.test:80: it resolves to a local or private address; if that is meant, add --allow-host 192.168.7.10:80
refused site.test: no --allow-host covers it
to allow the refused hosts, add --allow-host both.test --allow-host 93.184.216.34:22 --allow-host secret.both.test --allow-host site.test
"
    );
    assert!(asked.try_iter().all(|name| !name.contains("secret")));
    python(world, &[], &format!("{refused}\n{questions}")).ok();
    assert_eq!(
        asked
            .try_iter()
            .filter(|name| name == "secret.both.test" || name == "secret.test")
            .count(),
        2
    );

    let script = "curl -sS both.test:22 six.test 127.0.0.1:8000 && curl -sS6 six.test && getent hosts $(uname -n) >/dev/null && ! env | grep -i proxy";
    let ran = world.sandbox(&options, script);
    assert_eq!(
        (ran.ok() + "\n", ran.stderr),
        ("hello\n".repeat(4), String::new())
    );
}

fn a_nested_sandbox_has_a_network(world: &World) {
    let _names = enter(world, true, ["[::]:80"]);
    let programs = world.programs.to_str().unwrap();
    for options in [&[][..], &["--allow-host", "both.test"]] {
        let outer = [options, &["--allow-nested", "--ro", programs]].concat();
        let script = format!("orka-run {} -- curl -sS both.test", options.join(" "));
        assert_eq!(world.sandbox(&outer, &script).ok(), "hello");
    }
}

fn without_network_namespaces_only_net_host_runs(world: &World) {
    let run = |words: &str| {
        let script = format!("echo 0 >/proc/sys/user/max_net_namespaces && orka-run {words}");
        world
            .command("unshare")
            .args(["-Ur", "sh", "-c", &script])
            .run()
    };
    run("-- touch ran").fails(125, &["cannot create a network namespace", "--net host"]);
    assert!(!world.path("ran").exists());
    run("--net host -- true").ok();
    let doctor = run("doctor");
    assert!(
        doctor.status == 1 && doctor.stdout.contains("FAIL  network"),
        "{doctor:#?}"
    );
}

fn mistakes_are_named_before_the_command_runs(world: &World) {
    lab::enter(world);
    let _busy = TcpListener::bind("127.0.0.1:8000").unwrap();
    for (options, message) in [
        (
            "--publish 8000",
            "cannot publish port 8000: Address already in use",
        ),
        ("--publish 8001 --allow-port 8001", "both ways"),
        ("--net host --allow-host site.test", "leave out --net host"),
        ("--net host --allow-port 8001", "leave out --net host"),
        ("--net host --publish 8001", "leave out --net host"),
        (
            "--net internet --allow-host site.test",
            "leave out --net internet",
        ),
        ("--allow-port 0", "from 1 to 65535"),
        ("--publish 80:0", "from 1 to 65535"),
        ("--allow-host https://site.test/", "without a scheme"),
        ("--allow-host *site.test", "*.example.com"),
        ("--allow-host a.test,b.test", "repeat the option"),
    ] {
        let options: Vec<_> = options.split(' ').collect();
        world.sandbox(&options, "touch ran").fails(125, &[message]);
    }
    assert!(!world.path("ran").exists());
    world
        .orka_run(&[&SITE[..], &["--", "absent"]].concat())
        .run()
        .fails(127, &["not found"]);
}

fn a_dry_run_lists_what_is_allowed(world: &World) {
    let options = [
        "--dry-run",
        "--allow-host",
        "*.Site.test.",
        "--allow-port",
        "81",
        "--publish",
        "82",
    ];
    let text = world.sandbox(&options, "true").ok();
    for line in [
        "network: allow-list",
        "allowed host: *.site.test",
        "allowed port: 81",
        "published port: 82",
    ] {
        assert!(text.lines().any(|other| other.trim() == line), "{text}");
    }
}
