//! The stub as ssh: it joins its streams to those of the ssh that the launcher starts.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::Builder;
use std::time::Duration;

use orka_policy::network::parse_port;

use crate::logins::protocol::{self, Output, Request, SOCKET, SshRequest};

/// A master connection that ssh leaves running may keep its standard error open.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub(super) fn run(arguments: &[&OsStr]) -> io::Result<Output> {
    let mut request =
        parse(arguments).ok_or(io::Error::other("git does not give these arguments"))?;
    let version = std::env::var("GIT_PROTOCOL").ok();
    request.version = version.and_then(|text| text.strip_prefix("version=")?.parse().ok());
    let launcher = UnixStream::connect(SOCKET)?;
    protocol::send(&launcher, &Request::Ssh(request))?;
    if let Some([input, output, errors]) = protocol::receive_pipes(&launcher)? {
        let (done, wait) = mpsc::channel();
        // Rust's own standard output would wait for the end of each line.
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // ssh may end without reading all of its input, and its last words still matter then.
        nix::sys::signal::SigSet::from(nix::sys::signal::SIGPIPE).thread_block()?;
        Builder::new().spawn(|| copy(io::stdin(), File::from(input)))?;
        Builder::new().spawn(move || done.send(copy(File::from(errors), io::stderr())))?;
        copy(File::from(output), stdout)?;
        let ended = protocol::receive(&launcher);
        let _ = wait.recv_timeout(LAST_WORDS);
        return ended;
    }
    protocol::receive(&launcher)
}

/// `io::copy` would use splice(2), which holds a pipe's lock while it waits for a socket.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// Reads `[OPTIONS] DESTINATION COMMAND...`, of whose options only the port counts.
fn parse(arguments: &[&OsStr]) -> Option<SshRequest> {
    let (mut words, mut port) = (arguments.iter().map(|word| word.as_bytes()), None);
    let destination = loop {
        match words.next()? {
            b"-p" => port = Some(parse_port(str::from_utf8(words.next()?).ok()?).ok()?),
            b"-o" => drop(words.next()),
            [b'-', ..] => {}
            destination => break destination.to_vec(),
        }
    };
    Some(SshRequest {
        destination,
        port,
        command: Vec::from_iter(words).join(&b' '),
        version: None,
    })
}
