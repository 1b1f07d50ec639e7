//! What the network allow-list costs, at launch and in bulk.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use crate::cases;
use crate::measure::{Contender, compare};
use crate::support::needs::Need;
use crate::support::{Case, World};

const DOWNLOAD_BYTES: usize = 1 << 30;

pub fn cases() -> Vec<Case> {
    cases![
        launch.user_only(),
        download.user_only().needs(Need::Program("curl"))
    ]
}

fn launch(world: &World) {
    let contenders = [
        ("`--net none`", ["--net", "none"]),
        ("`--allow-host`", ["--allow-host", "example.test"]),
        ("`--allow-port`", ["--allow-port", "8000"]),
    ];
    let contenders = contenders.map(|(label, [option, value])| {
        Contender::new(label, [world.orka_run(&[option, value, "--", "true"])])
    });
    compare("`true` with a private network", contenders.into());
}

fn download(world: &World) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        listener
            .incoming()
            .for_each(|client| send_zeros(client.unwrap()))
    });

    let (url, port) = (address.to_string(), address.port().to_string());
    let contender = |label, options: &[&str], flags| {
        let curl = ["--", "curl", flags, "-o", "/dev/null", &url];
        Contender::new(label, [world.orka_run(&[options, &curl].concat())])
    };
    let contenders = vec![
        contender("Direct, on the host's network", &[], "-fsS"),
        contender("`--allow-host`, CONNECT", &["--allow-host", &url], "-fsSp"),
        contender(
            "`--allow-host`, plain HTTP",
            &["--allow-host", &url],
            "-fsS",
        ),
        contender("`--allow-port`", &["--allow-port", &port], "-fsS"),
    ];
    compare("curl downloads 1 GiB from loopback", contenders);
}

fn send_zeros(mut client: TcpStream) {
    let mut request = BufReader::new(&client).lines();
    while !request.next().unwrap().unwrap().is_empty() {}
    write!(
        client,
        "HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD_BYTES}\r\n\r\n"
    )
    .unwrap();
    let block = vec![0; 1 << 20];
    for _ in 0..DOWNLOAD_BYTES / block.len() {
        client.write_all(&block).unwrap();
    }
}
