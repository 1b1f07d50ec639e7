//! An HTTP server on loopback that does as a case says: a faulty registry, a token service, a proxy.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::fixture::Image;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// By name in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
}

pub struct Mock {
    /// `127.0.0.1:PORT`.
    pub address: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Each connection takes one request, and is closed when `answer` returns.
    pub fn start(answer: impl Fn(&Request, &TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            address: listener.local_addr().unwrap().to_string(),
            seen: Arc::default(),
        };
        let (seen, answer) = (mock.seen.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let (seen, answer) = (seen.clone(), answer.clone());
                std::thread::spawn(move || match read_request(&client) {
                    Some(request) => {
                        seen.lock().unwrap().push(request.clone());
                        answer(&request, &client);
                    }
                    None => reply(&client, 400, &[], b""),
                });
            }
        });
        mock
    }

    /// A registry with `image` under every name, for the requests that `intercept` leaves to it.
    pub fn registry(
        image: &Image,
        intercept: impl Fn(&Request, &TcpStream) -> bool + Send + Sync + 'static,
    ) -> Self {
        let (manifest, blobs) = (image.manifest(), image.blobs());
        Self::start(move |request, client| {
            if !intercept(request, client) {
                let last = request
                    .target
                    .rsplit('/')
                    .next()
                    .unwrap()
                    .split('?')
                    .next()
                    .unwrap();
                reply(client, 200, &[], blobs.get(last).unwrap_or(&manifest));
            }
        })
    }

    pub fn name(&self) -> String {
        format!("{}/app", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    /// How many requests had `word` in their target.
    pub fn count(&self, word: &str) -> usize {
        self.requests()
            .iter()
            .filter(|request| request.target.contains(word))
            .count()
    }
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

fn read_request(client: &TcpStream) -> Option<Request> {
    let mut input = BufReader::new(client);
    input
        .fill_buf()
        .ok()?
        .first()
        .filter(|byte| byte.is_ascii_uppercase())?;
    let mut lines = input
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let field = |line: String| {
        line.split_once(": ")
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers: HashMap<_, _> = lines.filter_map(field).collect();
    let (mut words, mut body) = (first.split(' ').map(str::to_owned), String::new());
    let length = headers
        .get("content-length")
        .map_or(0, |length| length.parse().unwrap());
    input.take(length).read_to_string(&mut body).ok()?;
    Some(Request {
        method: words.next()?,
        target: words.next()?,
        headers,
        body,
    })
}

pub fn reply(client: &TcpStream, status: u16, headers: &[&str], body: &[u8]) {
    reply_in_part(client, status, headers, body, body.len());
}

/// Promises all of `body`, and sends so many bytes of it.
pub fn reply_in_part(
    mut client: &TcpStream,
    status: u16,
    headers: &[&str],
    body: &[u8],
    sent: usize,
) {
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    let head = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n",
        body.len()
    );
    // The client may have given up.
    let _ = client.write_all(&[head.as_bytes(), &body[..sent]].concat());
}
