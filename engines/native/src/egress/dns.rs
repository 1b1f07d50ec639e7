//! The sandbox's name server.
//!
//! It answers questions for addresses from the host's resolver, so the host's search domains and
//! `/etc/hosts` apply. Other questions go to the host's name servers as they are. Under an
//! allow-list, nothing leaves but the lookup of an allowed name's addresses.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, sendmsg,
};
use orka_host::sync::lock;
use orka_policy::network::{Host, Target};
use simple_dns::RCODE;

use super::address::{self, Route};
use super::gateway::Gateway;
use super::names::NAME_SERVER;
use super::question::Question;
use super::refusal::{Reason, Refusal};
use super::{dial, loopback};

pub(super) const PORT: u16 = 53;

const LONGEST_DATAGRAM: usize = 4096;

/// How long each of the host's name servers has to answer, and a client over TCP to ask.
const TIMEOUT: Duration = Duration::from_secs(3);

/// A question that has come over UDP.
pub(super) struct Datagram {
    query: Vec<u8>,
    client: SockaddrIn,
    server: Ipv4Addr,
}

impl Datagram {
    /// The next one, if one is waiting.
    pub(super) fn receive(socket: &OwnedFd) -> Option<Self> {
        let (mut query, mut control) = (
            vec![0; LONGEST_DATAGRAM],
            nix::cmsg_space!(libc::in_pktinfo),
        );
        let mut parts = [IoSliceMut::new(&mut query)];
        let message = recvmsg(
            socket.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            MsgFlags::MSG_DONTWAIT,
        )
        .ok()?;
        let Some(ControlMessageOwned::Ipv4PacketInfo(info)) = message.cmsgs().ok()?.next() else {
            return None;
        };
        let (client, length) = (message.address?, message.bytes);
        query.truncate(length);
        Some(Self {
            query,
            client,
            server: info.ipi_addr.s_addr.to_ne_bytes().into(),
        })
    }

    /// Answers from the address that was asked.
    pub(super) fn serve(&self, gateway: &Gateway, socket: &OwnedFd) {
        let reply = match self.chosen_server(gateway) {
            Some(server) => ask_over_udp(server, &self.query).ok(),
            None => answer(gateway, &self.query, ask_over_udp),
        };
        let Some(reply) = reply else { return };
        let source = libc::in_pktinfo {
            ipi_ifindex: 0,
            ipi_spec_dst: libc::in_addr {
                s_addr: u32::from_ne_bytes(self.server.octets()),
            },
            ipi_addr: libc::in_addr { s_addr: 0 },
        };
        let (parts, control) = (
            [IoSlice::new(&reply)],
            [ControlMessage::Ipv4PacketInfo(&source)],
        );
        // A client that hears nothing asks again.
        let _ = sendmsg(
            socket.as_raw_fd(),
            &parts,
            &control,
            MsgFlags::MSG_DONTWAIT,
            Some(&self.client),
        );
    }

    /// The server that a program has picked itself, as `dig @SERVER` does, if it may be reached.
    fn chosen_server(&self, gateway: &Gateway) -> Option<SocketAddr> {
        let server = IpAddr::from(self.server);
        let is_chosen = gateway.reaches_internet
            && self.server != NAME_SERVER
            && !address::is_metadata(server)
            && gateway
                .routes
                .to(server)
                .is_ok_and(|route| route == Route::Outward)
            && !hosts_name_servers().contains(&server);
        is_chosen.then_some((server, PORT).into())
    }
}

/// Answers the questions that come over TCP, until the client leaves.
pub(super) fn serve_stream(gateway: &Gateway, client: &TcpStream) -> io::Result<()> {
    client.set_read_timeout(Some(TIMEOUT))?;
    while let Some(reply) = answer(gateway, &read_message(client)?, ask_over_tcp) {
        write_message(client, &reply)?;
    }
    Ok(())
}

type Ask = fn(SocketAddr, &[u8]) -> io::Result<Vec<u8>>;

/// `None` if `query` is no question.
fn answer(gateway: &Gateway, query: &[u8], ask: Ask) -> Option<Vec<u8>> {
    let question = Question::parse(query)?;
    let outcome = match (&question.name, question.wants_ipv6) {
        (Some(name), Some(_)) => addresses_of(gateway, name),
        // Other records can hold addresses too, which would lead past an interceptor.
        (Some(name), None) if has_stand_in(gateway, name) => Ok(Vec::new()),
        _ if !gateway.reaches_internet => Err(RCODE::NameError),
        _ => {
            let mut servers = hosts_name_servers().into_iter();
            match servers.find_map(|server| ask((server, PORT).into(), query).ok()) {
                Some(reply) => return Some(reply),
                None => Err(RCODE::ServerFailure),
            }
        }
    };
    question.reply(outcome)
}

fn has_stand_in(gateway: &Gateway, name: &str) -> bool {
    let host = Host::Name(name.to_owned());
    match gateway.reaches_internet {
        true => gateway
            .interceptors
            .targets()
            .any(|target| target.host == host),
        false => lock(&gateway.allowed)
            .hosts
            .iter()
            .any(|rule| rule.covers(&host)),
    }
}

/// What the sandbox is to take for the addresses of `name`, in both families.
fn addresses_of(gateway: &Gateway, name: &str) -> Result<Vec<IpAddr>, RCODE> {
    let host = Host::Name(name.to_owned());
    let has_stand_in = has_stand_in(gateway, name);
    let own_loopback = || Ok(loopback(0).map(|address| address.ip()).into());
    if host.is_localhost() || (host.is_below("localhost") && !has_stand_in) {
        return own_loopback();
    }
    if !gateway.reaches_internet && !has_stand_in {
        if name
            .as_bytes()
            .eq_ignore_ascii_case(rustix::system::uname().nodename().to_bytes())
        {
            return own_loopback();
        }
        let (port, reason) = (None, Reason::NotListed);
        gateway.journal.refused(Refusal { host, port, reason });
        return Err(RCODE::NameError);
    }
    let mut found = match gateway.names.look_up(name) {
        Ok(found) => found,
        // Behind a proxy, outside names often resolve only there.
        Err(_)
            if gateway
                .upstream
                .proxy_for(&Target { host, port: 443 }, true)
                .is_some() =>
        {
            Vec::new()
        }
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(RCODE::NameError),
        Err(_) => return Err(RCODE::ServerFailure),
    };
    if has_stand_in || found.is_empty() {
        let stand_ins = gateway.names.stand_ins(name).ok_or(RCODE::ServerFailure)?;
        let families = if found.iter().any(IpAddr::is_ipv6) {
            2
        } else {
            1
        };
        return Ok(stand_ins[..families].into());
    }
    // The sandbox has a route to everywhere, so its C library cannot put these last. A program
    // that tries only the first address would fail.
    let is_routed = |address: &IpAddr| {
        !gateway
            .routes
            .to(*address)
            .is_ok_and(|to| to == Route::Missing)
    };
    if found.iter().any(is_routed) {
        found.retain(is_routed);
    }
    gateway.names.remember(name, &found);
    Ok(found)
}

/// The first three in the host's `/etc/resolv.conf`, as the C library takes them.
fn hosts_name_servers() -> Vec<IpAddr> {
    let file = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let text = String::from_utf8_lossy(&file);
    let server = |line: &str| {
        line.strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .parse::<IpAddr>()
            .ok()
    };
    let servers: Vec<_> = text.lines().filter_map(server).take(3).collect();
    if servers.is_empty() {
        vec![Ipv4Addr::LOCALHOST.into()]
    } else {
        servers
    }
}

fn ask_over_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send(query)?;
    let mut reply = vec![0; LONGEST_DATAGRAM];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}

fn ask_over_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let server = dial::connect(&[server])?;
    server.set_read_timeout(Some(TIMEOUT))?;
    write_message(&server, query)?;
    read_message(&server)
}

fn read_message(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).map(|()| message)
}

fn write_message(mut stream: &TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat())
}
