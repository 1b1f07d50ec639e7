//! A secret's server on another machine, under each kind of network.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::OnceLock;

use rustls::{ServerConnection, StreamOwned};

use super::*;
use crate::cases;
use crate::support::certificates::server_config;

pub fn cases() -> Vec<Case> {
    let all = cases![
        it_is_reached_by_default_and_under_an_allow_list,
        it_is_reached_where_connections_cannot_be_captured,
        it_is_reached_through_the_users_proxy,
        it_is_reached_from_a_nested_sandbox,
    ];
    all.into_iter().map(Case::user_only).collect()
}

const SECRETS: &str = "--secret TOKEN@far.test --secret TOKEN@http://far.test:4000";

/// `near.test` has the same address, and no secret.
const SCRIPT: &str = "get https://far.test http://far.test:4000; get -s https://near.test; true";

fn say_what_came(stream: impl Read + Write) {
    let mut stream = BufReader::new(stream);
    let word = if lab::read_head(&mut stream).contains(VALUE) {
        "value"
    } else {
        "other"
    };
    let response =
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 6\r\n\r\n{word} ");
    stream.get_mut().write_all(response.as_bytes()).unwrap();
}

fn enter(world: &World) -> impl Sized {
    static CONFIG: OnceLock<std::sync::Arc<rustls::ServerConfig>> = OnceLock::new();
    let [secure, plain] = lab::enter_with_internet(world, true, ["[::]:443", "[::]:4000"]);
    make_certificates(world, "far.test near.test");
    CONFIG.get_or_init(|| server_config(world));
    lab::serve_on(plain, say_what_came);
    lab::serve_on(secure, |client| {
        let tls = ServerConnection::new(CONFIG.wait().clone()).unwrap();
        say_what_came(StreamOwned::new(tls, client));
    });
    lab::name_server("far.test 93.184.216.34 2606:2800::34\nnear.test 93.184.216.34")
}

fn it_is_reached_by_default_and_under_an_allow_list(world: &World) {
    let _names = enter(world);
    assert_eq!(
        sandboxed(world, SECRETS, SCRIPT).run().ok(),
        "value value other "
    );
    let options = format!("{SECRETS} --allow-host unused.test");
    assert_eq!(
        sandboxed(world, &options, SCRIPT).run().ok(),
        "value value "
    );
}

fn it_is_reached_where_connections_cannot_be_captured(world: &World) {
    let _names = enter(world);
    lab::deny_raw_sockets();
    let script = "get https://far.test https://near.test; get -f http://far.test:4000";
    let ran = sandboxed(world, SECRETS, script).run();
    ran.fails(22, &["far.test:4000 gets a secret"]);
    assert_eq!(ran.stdout, "value other ");
}

fn it_is_reached_through_the_users_proxy(world: &World) {
    let _names = enter(world);
    let asked = lab::serve("127.0.0.3:3128", |client| {
        let head = lab::read_head(&mut BufReader::new(&client));
        let server = TcpStream::connect("93.184.216.34:443").unwrap();
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        std::thread::spawn(move || io::copy(&mut from, &mut to));
        let _ = io::copy(&mut &server, &mut &client);
        head
    });
    let mut command = sandboxed(world, SECRETS, "get https://far.test");
    assert_eq!(
        command
            .env("https_proxy", "http://proxy.test:3128")
            .run()
            .ok(),
        "value "
    );
    assert!(asked.recv().unwrap().starts_with("CONNECT far.test:443 "));
}

fn it_is_reached_from_a_nested_sandbox(world: &World) {
    let _names = enter(world);
    let options = format!("{SECRETS} --allow-nested --ro {}", world.programs.display());
    world.write("inner", format!("{GET}\nget https://far.test"));
    let script = "orka-run --env TOKEN -- sh inner; INNER=$TOKEN orka-run --secret INNER@far.test -- sh -c 'TOKEN=$INNER sh inner'";
    assert_eq!(
        sandboxed(world, &options, script).run().ok(),
        "value value "
    );
}
