//! Which requests get the value, and what comes back.

use super::*;
use crate::cases;
use crate::support::podman::BUSYBOX;
use crate::task::fixture;

const WEBSOCKETS: Need = Need::File("/usr/lib/python3/dist-packages/websockets");

pub fn cases() -> Vec<Case> {
    let for_users = cases![
        no_other_site_gets_the_value,
        a_path_limits_the_secret,
        an_echo_is_blanked,
        the_server_is_verified,
        the_users_own_authorities_count,
        a_self_signed_server_can_be_trusted,
        other_hosts_are_left_alone,
        other_protocols_are_passed_on,
        events_stream_and_connections_are_kept,
        large_bodies_cross_whole,
        websockets_work.needs(WEBSOCKETS),
        a_server_on_loopback_gets_it,
        a_task_can_use_a_secret.needs(BUSYBOX),
    ];
    let for_users = for_users.into_iter().map(Case::user_only);
    for_users
        .chain(cases![only_headers_get_the_value])
        .collect()
}

fn only_headers_get_the_value(world: &World) {
    let _site = serve_site(world);
    let script = "echo $TOKEN; get --http2 https://site.test/page
        curl -sS -u me:$TOKEN https://site.test/page; curl -sS -u $TOKEN: https://SITE.test/page
        get -d $TOKEN https://site.test/page?$TOKEN";
    let ran = with_secret(world, script);
    assert_eq!(
        ran.ok(),
        format!("{PLACEHOLDER}\nhello\nhello\nhello\nhello")
    );
    assert_eq!(ran.stderr, "");
    let expected = [
        format!("site.test /page Bearer {VALUE}"),
        format!("site.test /page me:{VALUE}"),
        format!("SITE.test /page {VALUE}:"),
        format!("site.test /page?{PLACEHOLDER} Bearer {VALUE} {PLACEHOLDER}"),
    ];
    assert_eq!(requests(world), expected);
}

fn no_other_site_gets_the_value(world: &World) {
    let _site = serve_site(world);
    let scripts = [
        "get https://other.test/page",
        "get http://site.test/page",
        "get https://site.test/page -H 'Host: other.test'",
        "get https://site.test/page -H 'X-Forwarded-Host: other.test'",
        "get https://site.test/ --request-target https://other.test/page",
        "get https://other.test/page -H 'Host: site.test'",
        "get --location-trusted https://site.test/redirect",
    ];
    let options = format!("{SECRET} --allow-host site.test");
    for script in scripts {
        in_clear(world, script).ok();
        assert!(requests(world).last().unwrap().contains(VALUE), "{script}");
        sandboxed(world, &options, script).run().ok();
        let last = requests(world).pop().unwrap();
        assert!(
            last.contains(PLACEHOLDER) && !last.contains(VALUE),
            "{script}: {last}"
        );
    }
}

fn a_path_limits_the_secret(world: &World) {
    let _site = serve_site(world);
    let options = SECRET.replace("@site.test", "@https://site.test/team/");
    let script = "for path in team/a teams team/../page team/%2e%2e/page; do
        get --path-as-is -o /dev/null https://site.test/$path; done";
    let ran = sandboxed(world, &options, script).run();
    ran.fails(
        0,
        &[
            "placeholder of TOKEN",
            "only for https://site.test:443/team",
        ],
    );
    let has_value = Vec::from_iter(requests(world).iter().map(|line| line.contains(VALUE)));
    assert_eq!(has_value, [true, false, false, false]);
}

fn an_echo_is_blanked(world: &World) {
    let _site = serve_site(world);
    let script = "for path in echo bytes gzip; do
        get --compressed -D - https://site.test/$path | tr -d '\r' | grep Bearer; done";
    let clear = in_clear(world, script).ok();
    assert_eq!(clear.matches(VALUE).count(), 8);
    let ran = with_secret(world, script);
    assert_eq!(ran.ok(), clear.replace(VALUE, STARS));
    ran.fails(0, &["a response of site.test:443 held a secret"]);

    let script = "for user in a ab abc; do curl -sS -u $user:$TOKEN https://site.test/echo |
        cut -d' ' -f2 | tr '*' A | base64 -d | grep -ac 0123456789; done; true";
    assert_eq!(in_clear(world, script).ok(), "1\n1\n1");
    assert_eq!(with_secret(world, script).ok(), "0\n0\n0");

    let ran = with_secret(world, "get https://site.test/gzip");
    ran.fails(0, &["the command got it unpacked"]);
    assert!(ran.stdout.contains(STARS), "{ran:#?}");
    with_secret(world, "get -f https://site.test/brotli").fails(22, &["502", "compressed"]);
}

fn the_server_is_verified(world: &World) {
    make_certificates(world, "other.test");
    let _site = serve_site(world);
    let script = "get -kf -d data https://site.test/page";
    with_secret(world, script).fails(
        22,
        &["nothing was sent to site.test:443", "not valid for name"],
    );
    let mut command = sandboxed(
        world,
        &SECRET.replace("@site", "@other"),
        "get -kf https://other.test/page",
    );
    assert_eq!(requests(world), [""; 0]);
    assert_eq!(command.run().ok(), "hello");
    requests(world);
    command
        .env_remove("SSL_CERT_FILE")
        .run()
        .fails(22, &["no authority that you trust", "SSL_CERT_FILE"]);
    assert_eq!(requests(world), [""; 0]);
}

fn the_users_own_authorities_count(world: &World) {
    let _site = serve_site(world);
    world.host("cat ~/ca.key ~/ca.crt >~/both.pem").ok();
    let script = "get https://site.test/page && get https://other.test/port >/dev/null && ! grep PRIVATE $SSL_CERT_FILE";
    let mut command = sandboxed(world, SECRET, script);
    command
        .env_remove("SSL_CERT_FILE")
        .env("NODE_EXTRA_CA_CERTS", world.path("~/both.pem"));
    assert_eq!(command.run().ok(), "hello");
    world.write("~/.gitconfig", "[http]\r\n\tsslCAInfo = \"~/both.pem\"\r\n");
    assert_eq!(
        command.env_remove("NODE_EXTRA_CA_CERTS").run().ok(),
        "hello"
    );
}

fn a_self_signed_server_can_be_trusted(world: &World) {
    let script = "cd && for name in ca site; do
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site.test \
            -addext subjectAltName=DNS:site.test -keyout $name.key -out $name.crt; done";
    world.host(script).ok();
    let _site = serve_site(world);
    let script = "get -f https://site.test/page";
    with_secret(world, script).fails(22, &["nothing was sent"]);
    world.host("cp ~/site.crt ~/ca.crt").ok();
    assert_eq!(with_secret(world, script).ok(), "hello");
}

fn other_hosts_are_left_alone(world: &World) {
    let _site = serve_site(world);
    let script = "for url in https://site.test https://other.test '--connect-to ::site.test: https://other.test'; do
        curl -sv $url 2>&1 | grep -o 'issuer: CN=[a-z]*'; done
        openssl x509 -in $SSL_CERT_FILE -noout -ext nameConstraints | xargs";
    let expected = "issuer: CN=orka\nissuer: CN=lab\nissuer: CN=lab\nX509v3 Name Constraints: critical \
        Permitted: DNS:site.test Excluded: IP:0.0.0.0/0.0.0.0 IP:0:0:0:0:0:0:0:0/0:0:0:0:0:0:0:0";
    assert_eq!(with_secret(world, script).ok(), expected);
    let authority = || with_secret(world, "openssl x509 -in $SSL_CERT_FILE -noout -pubkey").ok();
    assert_ne!(authority(), authority());
}

fn other_protocols_are_passed_on(world: &World) {
    let _site = serve_site(world);
    let _greeter = lab::serve("127.0.0.1:2525", |mut client| {
        std::io::Write::write_all(&mut client, b"220 hello\n").unwrap()
    });
    let script = r#"python3 -c 'import socket; print(socket.create_connection(("127.0.0.1", 2525)).makefile().read(), end="")'
        openssl s_client -alpn h2 -connect site.test:443 </dev/null 2>&1 | grep ^issuer | tr -d ' '"#;
    let ran = sandboxed(
        world,
        &format!("{SECRET} --secret TOKEN@localhost:2525"),
        script,
    )
    .run();
    ran.fails(0, &["site.test:443 gets no secret", "HTTP/1.1"]);
    assert_eq!(ran.ok(), "220 hello\nissuer=CN=lab");
}

fn events_stream_and_connections_are_kept(world: &World) {
    let _site = serve_site(world);
    let script = "get -N https://site.test/events | { read line; echo $line; get https://site.test/release; grep data; }
        get https://site.test/port https://site.test/port https://site.test/port | uniq | wc -l
        get -I https://site.test/page https://site.test/page | grep -c 'Length: 6'
        get https://site.test/cut >/dev/null || echo cut";
    assert_eq!(
        with_secret(world, script).ok(),
        "data: first\ndata: second\n1\n2\ncut"
    );
}

fn large_bodies_cross_whole(world: &World) {
    let _site = serve_site(world);
    let digest = world
        .host("head -c 5M /dev/urandom | tee ~/site/large | sha256sum | cut -c-64")
        .ok();
    let script = "get https://site.test/large | tee large | sha256sum | cut -c-64
        get --expect100-timeout 100 --data-binary @large https://site.test/digest; echo
        get -X POST -T - https://site.test/digest <large";
    assert_eq!(with_secret(world, script).ok(), [&*digest; 3].join("\n"));
}

fn websockets_work(world: &World) {
    let _site = serve_site(world);
    // The second message ends as the secret starts, and must not wait for more.
    let script = r#"/usr/bin/python3 -c '
import asyncio, os, websockets
async def main():
    login = {"Authorization": "Bearer " + os.environ["TOKEN"]}
    async with websockets.connect("wss://site.test/socket", extra_headers=login) as socket:
        print(await socket.recv(), end="")
        await socket.send("hunt")
        print(await socket.recv())
asyncio.run(main())'"#;
    assert_eq!(
        with_secret(world, script).ok(),
        format!("Bearer {STARS} Bearer {STARS}\nhunt")
    );
    assert_eq!(
        requests(world),
        [format!("site.test /socket Bearer {VALUE}")]
    );
}

fn a_server_on_loopback_gets_it(world: &World) {
    let _site = serve_site(world);
    let options = "--secret TOKEN@http://localhost:8080 --secret TOKEN@127.0.0.1:8443";
    let script = "for url in http://localhost:8080 http://127.0.0.1:8080 https://localhost:8443 https://127.0.0.1:8443; do
        get $url/page; done";
    assert_eq!(
        sandboxed(world, options, script).run().ok(),
        ["hello"; 4].join("\n")
    );
    let ran = sandboxed(
        world,
        "--secret TOKEN@localhost:8080",
        "get -f http://localhost:8080/page",
    )
    .run();
    ran.fails(22, &["401", "only for https://localhost:8080"]);
}

fn a_task_can_use_a_secret(world: &World) {
    let _site = serve_site(world);
    let script =
        r#"echo $TOKEN; wget -qO- --header "Authorization: $TOKEN" http://127.0.0.1:8080/page"#;
    let spec = fixture::shell(script, serde_json::json!({}));
    let mut task = fixture::task(world, "--quiet --secret TOKEN@http://localhost:8080", spec);
    assert_eq!(
        task.env("TOKEN", VALUE).run().ok(),
        format!("{PLACEHOLDER}\nhello")
    );
}
