//! Connecting to the first of several addresses that answers.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

const TIMEOUT: Duration = Duration::from_secs(30);

/// How long an attempt has to itself before the next joins it, as RFC 8305 advises.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// Bounds the descriptors that one connection takes, however many addresses a name has.
const MOST_AT_ONCE: usize = 4;

pub(super) fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let deadline = Instant::now() + TIMEOUT;
    let mut waiting = alternate_families(addresses).into_iter();
    let mut attempts: Vec<OwnedFd> = Vec::new();
    // A refusal says more than that the other address family is not set up.
    let mut failure = None;
    let mut note = |errno| {
        if failure != Some(Errno::CONNREFUSED) {
            failure = Some(errno);
        }
    };
    loop {
        match waiting.next().map(begin) {
            Some(Ok(attempt)) => {
                if attempts.len() == MOST_AT_ONCE {
                    attempts.remove(0);
                }
                attempts.push(attempt);
            }
            Some(Err(errno)) => {
                note(errno);
                continue;
            }
            None if attempts.is_empty() => return Err(failure.unwrap_or(Errno::NETUNREACH).into()),
            None => {}
        }
        if Instant::now() > deadline {
            return Err(Errno::TIMEDOUT.into());
        }
        let Some(index) = first_finished(&attempts)? else {
            continue;
        };
        let socket = attempts.remove(index);
        match rustix::net::sockopt::socket_error(&socket)? {
            Ok(()) => {
                let stream = TcpStream::from(socket);
                return stream.set_nonblocking(false).map(|()| stream);
            }
            Err(errno) => note(errno),
        }
    }
}

/// Keeps each family's order, so that a broken one costs a single delay.
fn alternate_families(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let ranked = addresses.iter().map(|&address| {
        let rank = &mut seen[usize::from(address.is_ipv6())];
        *rank += 1;
        (*rank, address)
    });
    let mut ranked: Vec<(usize, SocketAddr)> = ranked.collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

pub(super) fn family_of(address: SocketAddr) -> AddressFamily {
    match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    }
}

/// A TCP socket of the family of `address`.
fn socket_for(address: SocketAddr, flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    let socket = rustix::net::socket_with(
        family_of(address),
        SocketType::STREAM,
        flags | SocketFlags::CLOEXEC,
        None,
    )?;
    if address.ip().is_loopback() {
        send_unpaced(&socket);
    }
    Ok(socket)
}

/// For a socket on loopback, which has no congestion. Where BBR is the default, the timers of its
/// pacing cost more than moving the bytes. Reno is always built in and open to every user.
pub(super) fn send_unpaced(socket: impl AsFd) {
    let _ = rustix::net::sockopt::set_tcp_congestion(socket, "reno");
}

fn begin(address: SocketAddr) -> rustix::io::Result<OwnedFd> {
    let socket = socket_for(address, SocketFlags::NONBLOCK)?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(errno) => Err(errno),
    }
}

fn first_finished(attempts: &[OwnedFd]) -> io::Result<Option<usize>> {
    let writable = |socket| PollFd::new(socket, PollFlags::OUT);
    let mut polled: Vec<_> = attempts.iter().map(writable).collect();
    let limit = Timespec::try_from(ATTEMPT_DELAY).ok();
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, limit.as_ref()))?;
    Ok(polled.iter().position(|one| !one.revents().is_empty()))
}
