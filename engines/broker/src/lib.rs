//! The broker: a process outside the sandbox that puts secrets into the command's HTTP requests.
//!
//! `orka-native` starts it, and hands it each connection to a secret's server as two sockets: the
//! command's, and one to the real server. The broker itself opens no connection.
//!
//! ```text
//! command ── TLS, with the run's authority ──► broker ── TLS, verified ──► server
//!            the placeholder in a header                 the value in its place
//!            stars in its place             ◄──          the value in a response
//! ```
//!
//! It speaks HTTP/1 and WebSocket. Each message is parsed and written afresh, so that the server and
//! the broker cannot disagree on where a request starts or which host it is for.

mod authority;
mod blank;
mod body;
mod connection;
mod exchange;
mod keystore;
mod request;
mod response;
mod roots;
mod stream;
#[cfg(test)]
mod tests;
mod websocket;

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::sys::signal::{SigSet, Signal};
use orka_native::secrets::protocol::{self, Handover, Setup, TrustStores};
use orka_native::secrets::use_this_program_as_broker;
use rustix::process::{DumpableBehavior, Resource};

use authority::Identity;
use connection::Broker;
use roots::Roots;

/// A program that passes its arguments here is its own sandboxes' broker. If it gets a status, it
/// has been started as one, and must exit with that.
pub fn run_if_asked(arguments: &[&OsStr]) -> Option<u8> {
    use_this_program_as_broker();
    matches!(arguments, [_, only] if *only == protocol::COMMAND)
        .then(|| serve().map_or(125, |()| 0))
}

fn serve() -> io::Result<()> {
    prepare_process()?;
    let launcher = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    if protocol::receive::<String>(&launcher)? != protocol::VERSION {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let setup: Setup = protocol::receive(&launcher)?;
    let identity = match Identity::new(&setup.hosts) {
        Ok(identity) => identity,
        Err(error) => return protocol::send(&launcher, &Err::<TrustStores, _>(error.to_string())),
    };
    let roots = Roots::read(setup);
    let stores = roots.stores_with(&identity.authority);
    protocol::send(&launcher, &Ok::<_, String>(&stores))?;
    protocol::send_bytes(&launcher, &stores.java)?;
    drop(stores);

    let rules = protocol::receive(&launcher)?;
    let broker = Arc::new(Broker::new(rules, identity.config, roots));
    loop {
        let Some(handover) = Handover::receive(&launcher)? else {
            continue;
        };
        let broker = broker.clone();
        // If there is no thread for it, the launcher resets the connection.
        let _ = stream::thread().spawn(move || broker.serve(handover));
    }
}

fn prepare_process() -> io::Result<()> {
    // The user's other processes cannot read the values then, and neither can a core dump.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // If the launcher has died already, the first read finds the end of the file.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    rustix::thread::set_name(c"orka-broker")?;
    SigSet::from(Signal::SIGPIPE).thread_block()?;
    // A connection takes three descriptors.
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, limit);
    Ok(())
}
