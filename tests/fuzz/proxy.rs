//! The proxy: only the allowed server is reached, and it gets one request that has one reading.
//!
//! The three servers here are all that the harness's network has.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;

use orka_native::egress::{Egress, Upstream};
use orka_policy::network::Allowed;

use super::harness::Fuzzer;
use crate::cases;
use crate::support::{Case, World, amount};

pub fn cases() -> Vec<Case> {
    cases![requests]
}

const ALLOWED: &str = "127.0.0.1:8001";
const OTHERS: [&str; 2] = ["127.0.0.1:8002", "127.0.0.2:8001"];

/// What the client sends, and after the mark what the server answers.
const MARK: &[u8] = b"=====\n";
const SEEDS: [&str; 4] = [
    "GET http://127.0.0.1:8001/a?b#c HTTP/1.1\r\nHost: 127.0.0.2:8001\r\nConnection: keep-alive, X-Hop\r\nX-Hop: 1\r\nProxy-Authorization: Basic YQ==\r\n\r\n\
     GET http://127.0.0.1:8002/ HTTP/1.1\r\n\r\n=====\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
    "POST http://127.0.0.1:8001 HTTP/1.0\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\nhello=====\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n",
    "PUT http://[::ffff:127.0.0.1]:8001/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5;a=b\r\nhello\r\n1\r\n!\r\n0\r\nTrailer: x\r\n\r\n\
     =====\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "CONNECT 127.0.0.1:8001 HTTP/1.1\r\nHost: 127.0.0.1:8001\r\n\r\nping=====\npong",
];

fn find(text: &[u8], mark: &[u8]) -> Option<usize> {
    text.windows(mark.len()).position(|part| part == mark)
}

fn requests(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let others = OTHERS.map(|address| TcpListener::bind(address).unwrap());
    others
        .iter()
        .for_each(|other| other.set_nonblocking(true).unwrap());
    let ((answers, next_answer), (received, requests)) =
        (mpsc::channel::<Vec<u8>>(), mpsc::channel());
    let server = TcpListener::bind(ALLOWED).unwrap();
    std::thread::spawn(move || {
        for mut connection in server.incoming().map(Result::unwrap) {
            let mut request = Vec::new();
            let _ = connection.read_to_end(&mut request);
            received.send(request).unwrap();
            let _ = connection.write_all(&next_answer.try_iter().last().unwrap());
        }
    });
    let allowed = Allowed {
        hosts: vec![ALLOWED.parse().unwrap()],
        ..Allowed::default()
    };
    let mut egress = Egress::new(allowed, false, Upstream::default()).unwrap();
    egress.fall_back_to_proxy();
    // The harness's network stands for both sides, so the allowed port gets another listener.
    let listeners = [egress.proxy().unwrap(), ([127, 0, 0, 1], 0).into()]
        .map(|at| TcpListener::bind(at).unwrap().into());
    let namespace = std::fs::File::open("/proc/self/ns/net").unwrap().into();
    let mut handles = std::iter::once(namespace).chain(listeners);
    let idle = egress.bind().unwrap().receive(&mut handles).unwrap();
    let _running = idle.start(|_| {}, Default::default()).unwrap();

    let words = "@ : [ ] % 127.1 0x7f.0.0.1 localhost https TRACE OPTIONS * Upgrade identity gzip, +5 ffffffffffffffff";
    fuzzer.run(amount(1000, 400_000), &SEEDS, words, |input| {
        let (request, answer) = input.split_at(find(input, MARK).unwrap_or(input.len()));
        answers
            .send(answer.get(MARK.len()..).unwrap_or_default().into())
            .unwrap();
        let mut client = TcpStream::connect(egress.proxy().unwrap()).unwrap();
        let mut reply = Vec::new();
        let _ = client
            .write_all(request)
            .and_then(|()| client.shutdown(Shutdown::Write));
        let _ = client.read_to_end(&mut reply);
        assert!(others.iter().all(|other| other.accept().is_err()));
        match requests.try_recv() {
            Ok(passed) if request.trim_ascii_start().starts_with(b"CONNECT ") => {
                assert!(request.ends_with(&passed))
            }
            Ok(passed) => assert_one_request(&passed),
            Err(_) if reply.is_empty() => return Err("it ends within its head".into()),
            Err(_) => {
                let reply = String::from_utf8(reply).unwrap();
                assert!(reply.starts_with("HTTP/1.1 40"), "{reply}");
                return Err(reply.split_once("\r\n\r\n").unwrap().1.into());
            }
        }
        Ok(())
    });
}

/// Its body may be cut short, but nothing follows that.
fn assert_one_request(passed: &[u8]) {
    let (head, mut body) = passed.split_at(find(passed, b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8_lossy(head).to_ascii_lowercase();
    let lines: Vec<&str> = head.trim_end_matches("\r\n").split("\r\n").collect();
    assert!(
        !lines
            .iter()
            .any(|line| line.contains(['\r', '\n', '\0']) || line.starts_with([' ', '\t']))
    );
    assert!(
        matches!(lines[0].split(' ').collect::<Vec<_>>()[..], [_, path, "http/1.0" | "http/1.1"] if path.starts_with('/'))
    );
    let values = |wanted: &str| -> Vec<&str> {
        let fields = lines[1..].iter().map(|line| line.split_once(':').unwrap());
        fields
            .filter(|(name, _)| name.trim() == wanted)
            .map(|(_, value)| value.trim())
            .collect()
    };
    assert_eq!(
        [
            values("host"),
            values("connection"),
            values("proxy-authorization")
        ],
        [&[ALLOWED][..], &["close"], &[]]
    );
    match (
        &values("content-length")[..],
        &values("transfer-encoding")[..],
    ) {
        ([], []) => assert_eq!(body, b""),
        ([length], []) => assert!(body.len() <= length.parse().unwrap()),
        ([], ["chunked"]) if lines[0].ends_with("1.1") => {
            while let Some(end) = find(body, b"\r\n") {
                let size =
                    usize::from_str_radix(str::from_utf8(&body[..end]).unwrap(), 16).unwrap();
                match body[end + 2..].get(size..) {
                    Some(rest) if size == 0 => return assert_eq!(rest, b"\r\n"),
                    None | Some([]) => return,
                    Some(rest) => body = rest.strip_prefix(b"\r\n").unwrap(),
                }
            }
            assert_eq!(body, b"");
        }
        framing => panic!("{framing:?}"),
    }
}
