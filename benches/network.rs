//! What a network of the sandbox's own costs: at launch, for each connection, and in bulk.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::cases;
use crate::measure::{Contender, compare};
use crate::network_lab as lab;
use crate::support::{Case, World};

const DOWNLOAD_BYTES: usize = 1 << 30;

/// A machine in the lab, at the far end of a veth pair.
const FAR: &str = "93.184.216.34";

pub fn cases() -> Vec<Case> {
    let in_lab = lab::equipped(cases![download, connections]);
    in_lab
        .into_iter()
        .chain(cases![launch])
        .map(Case::user_only)
        .collect()
}

fn launch(world: &World) {
    let contenders = [
        ("`--net host`", ["--net", "host"]),
        ("`--net internet`", ["--net", "internet"]),
        ("`--net none`", ["--net", "none"]),
        ("`--allow-host`", ["--allow-host", "example.test"]),
        ("`--allow-port`", ["--allow-port", "8000"]),
    ];
    let contenders = contenders.map(|(label, [option, value])| {
        Contender::new(label, [world.orka_run(&[option, value, "--", "true"])])
    });
    compare("`true` in each network", contenders.into());
}

/// Times curl's fetching of `path` from a server that answers with `respond`.
fn compare_curl(world: &World, title: &str, path: &str, respond: fn(TcpStream)) {
    let [listener] = lab::enter_with_internet(world, false, ["0.0.0.0:80"]);
    lab::serve_on(listener, respond);
    let url = format!("{FAR}/{path}");
    let contender = |(label, options): (_, &[&str])| {
        let curl = ["--", "curl", "-fsS", "-o", "/dev/null", &url];
        Contender::new(label, [world.orka_run(&[options, &curl].concat())])
    };
    let networks = [
        ("`--net host`", &["--net", "host"][..]),
        ("The default", &[]),
        ("`--allow-host`", &["--allow-host", FAR]),
    ];
    compare(title, networks.map(contender).into());
}

fn download(world: &World) {
    compare_curl(world, "curl downloads 1 GiB", "", |client| {
        send_zeros(client, DOWNLOAD_BYTES)
    });
}

fn connections(world: &World) {
    compare_curl(
        world,
        "curl makes 1,000 connections, one after another",
        "[1-1000]",
        |client| send_zeros(client, 0),
    );
}

fn send_zeros(mut client: TcpStream, length: usize) {
    let mut request = BufReader::new(&client).lines();
    while !request.next().unwrap().unwrap().is_empty() {}
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    client.write_all(head.as_bytes()).unwrap();
    let block = vec![0; length.min(1 << 20)];
    for _ in 0..length >> 20 {
        client.write_all(&block).unwrap();
    }
}
