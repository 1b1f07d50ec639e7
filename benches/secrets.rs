//! What the broker of secrets costs: at launch, for each request and in bulk.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;

use rustls::{ServerConnection, StreamOwned};

use crate::cases;
use crate::measure::{Contender, compare};
use crate::support::certificates::{make_certificates, server_config};
use crate::support::needs::Need;
use crate::support::{Case, World};

const DOWNLOAD_BYTES: usize = 1 << 30;
const REQUESTS: usize = 2000;

pub fn cases() -> Vec<Case> {
    let needs = [Need::Program("curl"), Need::Program("openssl")];
    let all = cases![launch, requests, download].into_iter();
    all.map(|case| needs.into_iter().fold(case.user_only(), Case::needs))
        .collect()
}

fn launch(world: &World) {
    let contenders = [
        ("No secret", &[][..]),
        ("`--secret`", &["--secret", "TOKEN@example.test"]),
    ];
    let contenders = contenders
        .map(|(label, options)| Contender::new(label, [with_token(world, options, &["true"])]));
    compare("`true`", contenders.into());
}

fn requests(world: &World) {
    let title = format!("curl makes {REQUESTS} requests on one connection");
    compare_curl(world, &title, &format!("100?[1-{REQUESTS}]"));
}

fn download(world: &World) {
    compare_curl(
        world,
        "curl downloads 1 GiB over TLS",
        &DOWNLOAD_BYTES.to_string(),
    );
}

fn with_token(world: &World, options: &[&str], words: &[&str]) -> Command {
    let mut command = world.orka_run(&[options, &["--"], words].concat());
    command.env("TOKEN", "ghp_0123456789abcdefghijklmnopqrstuvwxyz");
    command
}

fn compare_curl(world: &World, title: &str, resource: &str) {
    make_certificates(world, "localhost");
    world.host("cp ~/ca.crt .").ok();
    let (listener, config) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        server_config(world),
    );
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            client.set_nodelay(true).unwrap();
            let _ = answer(StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                client,
            ));
        }
    });
    let script = format!(
        r#"exec curl -fsS -H "Authorization: $TOKEN" 'https://{address}/{resource}' >/dev/null"#
    );
    let contender = |label, options: &[&str]| {
        let mut command = with_token(world, options, &["sh", "-c", &script]);
        command.env("CURL_CA_BUNDLE", world.path("ca.crt"));
        Contender::new(label, [command])
    };
    let contenders = vec![
        contender(
            "Direct, with the value in clear",
            &["--net", "host", "--env", "TOKEN"],
        ),
        contender(
            "Through the broker",
            &["--secret", &format!("TOKEN@{address}")],
        ),
    ];
    compare(title, contenders);
}

/// Answers each `GET /N` with N bytes that have no pattern to speed up a search.
fn answer(stream: impl Read + Write) -> io::Result<()> {
    let mut state = 1_u64;
    let block = Vec::from_iter((0..1 << 16).map(|_| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 56) as u8
    }));
    let mut stream = BufReader::new(stream);
    loop {
        let head = (&mut stream).lines().map_while(Result::ok);
        let head: String = head.take_while(|line| !line.is_empty()).collect();
        let length = head
            .split(['/', '?', ' '])
            .nth(2)
            .and_then(|number| number.parse().ok());
        let length: usize = length.ok_or(io::ErrorKind::UnexpectedEof)?;
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n");
        stream
            .get_mut()
            .write_all(&[head.as_bytes(), &block[..length % block.len()]].concat())?;
        for _ in 0..length / block.len() {
            stream.get_mut().write_all(&block)?;
        }
    }
}
