//! The HTTP proxy, which a sandbox gets where its connections cannot be captured.

use std::io::{BufReader, Write};

use super::network_lab::{self as lab, SITE, greet, name_server, python, serve};
use crate::cases;
use crate::support::needs::CC;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    lab::equipped(cases![
        only_allowed_hosts_and_ports_are_reached,
        the_proxy_is_the_only_way_out,
        a_private_address_needs_its_own_rule,
        an_address_is_allowed_in_plain_spellings_only,
        a_name_is_resolved_only_if_allowed,
        the_hosts_name_service_modules_are_not_loaded.needs(CC),
        a_connection_carries_one_request_for_one_host,
        a_broken_chunk_does_not_finish_the_body,
        bad_requests_are_answered_and_notices_are_bounded,
        the_sandboxs_own_loopback_is_direct,
        the_callers_proxy_is_used_and_its_password_stays_outside,
        interim_answers_of_the_callers_proxy_decide_nothing,
    ])
}

/// Prints a line for each URL: the status as plain HTTP, and the status of a CONNECT.
fn statuses(urls: &str) -> String {
    format!(
        "for url in {urls}; do curl -gso /dev/null -w '%{{http_code}} ' $url; curl -gpso /dev/null -w '%{{http_connect}}\\n' $url; done; true"
    )
}

fn only_allowed_hosts_and_ports_are_reached(world: &World) {
    lab::enter_without_capture(world);
    let _servers = ["127.0.0.2:80", "127.0.0.2:443", "127.0.0.2:81"].map(|at| serve(at, greet));
    assert_eq!(
        world
            .sandbox(&["--net", "host"], "curl -s other.test site.test:81")
            .ok(),
        "hello\nhello"
    );

    let ran = world.sandbox(
        &SITE,
        &statuses("site.test SITE.test.:443 other.test other.test:443 site.test:81 a.site.test"),
    );
    assert_eq!(
        ran.ok(),
        "200 200\n200 200\n403 403\n403 403\n403 403\n403 403"
    );
    let refused = |target| format!("orka-run: refused {target}: no --allow-host covers it\n");
    assert_eq!(
        ran.stderr,
        [
            "other.test:80",
            "other.test:443",
            "site.test:81",
            "a.site.test:80"
        ]
        .map(refused)
        .concat()
            + "orka-run: to allow the refused hosts, add --allow-host other.test --allow-host site.test:81 --allow-host a.site.test\n"
    );

    let wildcard = [
        "--allow-host",
        "*.Site.test:81",
        "--allow-host",
        "127.0.0.2",
    ];
    let ran = world.sandbox(
        &wildcard,
        &statuses("a.site.test:81 b.a.site.test:81 site.test:81 a.site.test"),
    );
    assert_eq!(ran.ok(), "200 200\n200 200\n403 403\n403 403");

    let ran = world.sandbox(&["--allow-host", "127.0.0.2:82"], &statuses("127.0.0.2:82"));
    assert_eq!(ran.ok(), "502 502");
    assert_eq!(
        ran.stderr,
        "orka-run: cannot reach 127.0.0.2:82: Connection refused\n"
    );
}

fn the_proxy_is_the_only_way_out(world: &World) {
    lab::enter_without_capture(world);
    let (_site, asked) = (serve("127.0.0.4:80", greet), name_server(""));
    let direct =
        "curl -s --noproxy '*' 127.0.0.4; echo $?; curl -s --noproxy '*' secret.test; true";
    assert_eq!(world.sandbox(&["--net", "host"], direct).ok(), "hello\n0");
    assert!(asked.try_iter().count() > 0);
    for options in [&SITE[..], &["--allow-port", "8000"], &["--publish", "8000"]] {
        assert_eq!(world.sandbox(options, direct).ok(), "7");
        assert_eq!(
            world.sandbox(options, "ls /proc/self/fd | xargs").ok(),
            "0 1 2 3"
        );
    }
    assert_eq!(asked.try_iter().count(), 0);
}

fn a_private_address_needs_its_own_rule(world: &World) {
    lab::enter_without_capture(world);
    let _servers = ["127.0.0.2:80", "[::1]:80"].map(|at| serve(at, greet));
    for (name, address) in [("site.test", "127.0.0.2:80"), ("localhost", "[::1]:80")] {
        let run = |other| {
            world.sandbox(
                &["--allow-host", name, "--allow-host", other],
                &statuses(name),
            )
        };
        let refused = run("127.0.0.2:81");
        assert_eq!(refused.ok(), "403 403");
        refused.fails(0, &[name, "local or private address", "add --allow-host"]);
        assert_eq!(run(address).ok(), "200 200");
    }
}

fn an_address_is_allowed_in_plain_spellings_only(world: &World) {
    lab::enter_without_capture(world);
    let _servers = ["127.0.0.1:80", "[::1]:80"].map(|at| serve(at, greet));
    let rule = ["--allow-host", "127.0.0.1"];
    assert_eq!(world.sandbox(&rule, "curl -s 127.0.0.1").ok(), "hello");
    let script = "
for host in b'127.0.0.1. [::ffff:7f00:1] [::1] localhost 127.1 0x7f000001 2130706433 0177.0.0.1'.split():
    s = proxy()
    s.sendall(b'CONNECT %s:80 HTTP/1.1\\r\\n\\r\\n' % host)
    print(int(s.recv(99).split()[1]), end=' ')";
    assert_eq!(
        python(world, &rule, script).ok(),
        "200 200 403 403 400 400 400 400 "
    );
}

fn a_name_is_resolved_only_if_allowed(world: &World) {
    lab::enter_without_capture(world);
    let (asked, _site) = (
        name_server("far.test 127.0.0.2"),
        serve("127.0.0.2:80", greet),
    );
    let options = ["--allow-host", "far.test", "--allow-host", "127.0.0.2"];
    let refused = world.sandbox(&options, &statuses("secret.far.test far.test:81"));
    assert_eq!(
        (refused.ok().as_str(), asked.try_iter().count()),
        ("403 403\n403 403", 0)
    );
    assert_eq!(world.sandbox(&options, "curl -s far.test").ok(), "hello");
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), ["far.test"]);
}

fn the_hosts_name_service_modules_are_not_loaded(world: &World) {
    lab::enter_without_capture(world);
    let _site = serve("127.0.0.2:80", greet);
    world.write(
        "module.c",
        "void _exit(int);\n__attribute__((constructor)) void loaded(void) { _exit(77); }",
    );
    world
        .host("cc -shared -fPIC -o libnss_fatal.so.2 module.c")
        .ok();
    world.write(
        "~/etc/nsswitch.conf",
        "hosts: fatal [NOTFOUND=return] files dns\n",
    );
    let run =
        |mut command: std::process::Command| command.env("LD_LIBRARY_PATH", &world.project).run();
    assert_eq!(run(world.shell("getent hosts site.test")).status, 77);
    assert_eq!(
        run(world.sandboxed(&SITE, "curl -s site.test")).ok(),
        "hello"
    );
}

fn a_connection_carries_one_request_for_one_host(world: &World) {
    lab::enter_without_capture(world);
    let site = serve("127.0.0.2:80", greet);
    for (sent, passed_on) in [
        (r"\r\n", "\r\n"),
        (
            r"Content-Length: 2\r\n\r\nab",
            "Content-Length: 2\r\n\r\nab",
        ),
        (
            r"Transfer-Encoding: chunked\r\n\r\n02;x=y\r\nab\r\n0\r\nHost: other.test\r\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
        ),
    ] {
        let script = format!(
            r"s = proxy()
s.sendall(b'PUT http://site.test/1 HTTP/1.1\r\nHost: other.test\r\n{sent}GET http://other.test/2 HTTP/1.1\r\n\r\n')
s.shutdown(socket.SHUT_WR)
print(rest(s).decode())"
        );
        let response = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nhello";
        assert_eq!(python(world, &SITE, &script).ok(), response);
        let start = "PUT /1 HTTP/1.1\r\nHost: site.test\r\nConnection: close\r\n";
        assert_eq!(site.recv().unwrap(), format!("{start}{passed_on}"));
    }
    let two = "curl -so /dev/null -o /dev/null -w '%{http_code} ' site.test other.test";
    assert_eq!(world.sandbox(&SITE, two).ok(), "200 403 ");
}

fn a_broken_chunk_does_not_finish_the_body(world: &World) {
    lab::enter_without_capture(world);
    let site = serve("127.0.0.2:80", greet);
    for (size, passed_on) in [("0", "0\r\n\r\n"), ("", ""), (";a=b", ""), (" ", "")] {
        let script = format!(
            r"s = proxy()
s.sendall(b'PUT http://site.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n{size}\r\n\r\n')
s.recv(1)"
        );
        python(world, &SITE, &script).ok();
        let request = site.recv().unwrap();
        let (_, body) = request.split_once("\r\n\r\n").unwrap();
        assert_eq!(body, format!("2\r\nab\r\n{passed_on}"), "{size:?}");
    }
}

fn bad_requests_are_answered_and_notices_are_bounded(world: &World) {
    lab::enter_without_capture(world);
    let script = r"
def status(request):
    s = proxy()
    s.sendall(request + b' HTTP/1.1\r\n\r\n')
    return int(rest(s).split()[1])
for request in b'GET /', b'GET http://site.test/' + b'a' * 9**7, b'CONNECT \x1b[2J:1', b'CONNECT \xc2\x9b2J:1', b'TRACE http://site.test/':
    print(status(request))
print({status(b'CONNECT host%d.test:443' % n) for n in range(200)})";
    let ran = python(world, &SITE, script);
    assert_eq!(ran.ok(), "400\n400\n400\n400\n400\n{403}");
    ran.fails(
        0,
        &[
            "too long",
            r"\u{9b}2J",
            "more connections were refused or failed",
        ],
    );
    assert_eq!(ran.stderr.lines().count(), 17);
    assert!(!ran.stderr.replace('\n', "").contains(char::is_control));
}

fn the_sandboxs_own_loopback_is_direct(world: &World) {
    lab::enter_without_capture(world);
    let _hosts = serve("127.0.0.1:8000", greet);
    world.write("page", "inside\n");
    let script = "(python3 -um http.server -b 127.0.0.1 8000 2>/dev/null &) | { read ready; curl -s localhost:8000/page 127.0.0.1:8000/page; }";
    let ran = world.sandbox(&SITE, script);
    assert_eq!(
        (ran.ok().as_str(), ran.stderr.as_str()),
        ("inside\ninside", "")
    );
}

fn the_callers_proxy_is_used_and_its_password_stays_outside(world: &World) {
    lab::enter_without_capture(world);
    let (_names, _site) = (name_server(""), serve("127.0.0.2:80", greet));
    let corporate = serve("127.0.0.3:3128", |mut client| {
        let head = lab::read_head(&mut BufReader::new(&client));
        let response = match head.split(' ').next().unwrap() {
            _ if !head.contains("Proxy-Authorization: Basic bWU6czNjckB0\r\n") => {
                "407 Who\r\n\r\n".to_owned()
            }
            "CONNECT" => "200 OK\r\n\r\n".to_owned(),
            "GET" => "200 OK\r\n\r\nrelayed\n".to_owned(),
            _ => format!("503 Failed\r\n\r\n{head}"),
        };
        write!(client, "HTTP/1.1 {response}").unwrap();
        if head.starts_with("CONNECT") {
            greet(client);
        }
        head.lines().next().unwrap().to_owned()
    });
    let run = |url, script: &str| {
        let more = [
            "--allow-host",
            "far.test",
            "--allow-host",
            "proxy.test",
            "--env",
            "HTTPS_PROXY",
        ];
        let mut command = world.sandboxed(&[&SITE[..], &more].concat(), script);
        command.env("HTTPS_PROXY", url).env("http_proxy", url).run()
    };
    let url = "http://me:s3cr%40t@proxy.test:3128/";
    let next = || corporate.recv().unwrap();
    assert_eq!(run(url, "curl -s far.test/a").ok(), "relayed");
    assert_eq!(next(), "GET http://far.test/a HTTP/1.1");
    assert_eq!(run(url, "curl -sp far.test:443").ok(), "hello");
    assert_eq!(next(), "CONNECT far.test:443 HTTP/1.1");
    assert_eq!(run(url, "curl -s site.test").ok(), "hello");
    assert_eq!(
        run(url, &statuses("other.test proxy.test")).ok(),
        "403 403\n403 403"
    );
    assert_eq!(corporate.try_iter().count(), 0);

    let seen = run(
        url,
        "curl -siX PUT far.test; env; cat /proc/*/environ /proc/*/cmdline; true",
    )
    .ok();
    assert!(
        seen.contains("503") && !seen.contains("s3cr") && !seen.contains("bWU6"),
        "{seen}"
    );
    let wrong = run("me:wrong@proxy.test:3128", &statuses("far.test"));
    assert_eq!(wrong.ok(), "502 502");
    wrong.fails(0, &["your proxy proxy.test:3128: it answered 407"]);
    let unusable = run("socks5://me:s3cret@proxy.test:3128", "true");
    unusable.fails(125, &["http_proxy", "only an http:// proxy"]);
    assert!(!unusable.stderr.contains("s3cr") && !wrong.stderr.contains("wrong"));
}

fn interim_answers_of_the_callers_proxy_decide_nothing(world: &World) {
    lab::enter_without_capture(world);
    let _names = name_server("");
    let _corporate = serve("127.0.0.3:3128", |mut client| {
        let head = lab::read_head(&mut BufReader::new(&client));
        let status = if head.contains("open.test") { 200 } else { 403 };
        let interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nA: b\r\n\r\n";
        let answer = format!("{interim}HTTP/1.1 {status} Final\r\n\r\n");
        client.write_all(answer.as_bytes()).unwrap();
        (status == 200).then(|| greet(client))
    });
    let run = |host| {
        world
            .sandboxed(&["--allow-host", host], &format!("curl -fsp {host}:443"))
            .env("https_proxy", "proxy.test:3128")
            .run()
    };
    assert_eq!(run("open.test").ok(), "hello");
    let closed = run("closed.test");
    assert!(
        closed.status != 0 && closed.stderr.contains("it answered 403"),
        "{closed:?}"
    );
}
