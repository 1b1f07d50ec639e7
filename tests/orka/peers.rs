//! A small HTTP server for stand-ins on loopback, and a stand-in npm registry.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::STAND_IN;
use crate::support::World;

/// The heads of the requests that a stand-in has got.
pub type Heads = Arc<Mutex<Vec<String>>>;

/// Gives a content type and a body for a request's path and body.
pub type Answer = dyn Fn(&str, &[u8]) -> (&'static str, Vec<u8>) + Send + Sync;

/// Returns the port.
pub fn serve(address: &str, tls: Option<Arc<ServerConfig>>, answer: Arc<Answer>) -> (u16, Heads) {
    let listener = TcpListener::bind(address).unwrap();
    let (port, heads) = (listener.local_addr().unwrap().port(), Heads::default());
    let log = heads.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (tls, answer, log) = (tls.clone(), answer.clone(), log.clone());
            std::thread::spawn(move || match tls {
                None => converse(stream, &*answer, &log),
                Some(tls) => {
                    let stream = StreamOwned::new(ServerConnection::new(tls).unwrap(), stream);
                    converse(stream, &*answer, &log)
                }
            });
        }
    });
    (port, heads)
}

fn converse(mut stream: impl Read + Write, answer: &Answer, log: &Heads) -> Option<()> {
    let mut reader = BufReader::new(&mut stream);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    log.lock().unwrap().push(head.join("\n"));
    let header = |name: &str| {
        head.iter()
            .find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.to_owned()))
    };
    let length = header("content-length: ").and_then(|length| length.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let (kind, body) = answer(head.first()?.split(' ').nth(1)?, &body);
    // Codex tries a WebSocket first, and this status makes it go on without one.
    let status = header("upgrade: ").map_or("200 OK", |_| "426 Upgrade Required");
    write!(stream, "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).ok()?;
    stream.write_all(&body).ok()
}

/// Has versions 1.0.0 and 2.0.0 of any package: the stand-in for each agent, with its version in `$version`.
pub fn registry(world: &World) -> u16 {
    const VERSIONS: [&str; 2] = ["1.0.0", "2.0.0"];
    let bin = json!({"pi": "agent", "claude": "agent", "codex": "agent"});
    for version in VERSIONS {
        world.write(
            "~/npm/package/package.json",
            json!({"name": "agent", "version": version, "bin": bin}).to_string(),
        );
        world.write_program(
            "~/npm/package/agent",
            STAND_IN.replacen('\n', &format!("\nversion={version}\n"), 1),
        );
        world
            .host(&format!("cd ~/npm && tar -czf {version}.tgz package"))
            .ok();
    }
    let directory = world.path("~/npm");
    let origin = Arc::new(std::sync::OnceLock::new());
    let own = origin.clone();
    let answer = move |path: &str, _: &[u8]| {
        if path.ends_with(".tgz") {
            return (
                "application/gzip",
                std::fs::read(directory.join(&path[1..])).unwrap(),
            );
        }
        let name = path[1..].replace("%2f", "/");
        let versions = VERSIONS.map(|version| {
            let tarball = format!("http://127.0.0.1:{}/{version}.tgz", own.wait());
            (
                version,
                json!({"name": name, "version": version, "bin": bin, "dist": {"tarball": tarball}}),
            )
        });
        let package = json!({"name": name, "dist-tags": {"latest": VERSIONS[1]}, "versions": Value::from_iter(versions)});
        ("application/json", package.to_string().into())
    };
    let (port, _) = serve("127.0.0.1:0", None, Arc::new(answer));
    *origin.get_or_init(|| port)
}
