//! `linux.netDevices`: moving the host's network interfaces into a container.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use orka_runtime::netlink::{self, Netlink, Request};
use orka_runtime::sandbox::{Existing, Kinds};
use rustix::io::Errno;
use rustix::net::netdevice::name_to_index;
use rustix::thread::LinkNameSpaceType;

use crate::config::{Linux, given};
use crate::error::{Attempt, Error, Result};
use crate::lower::namespaces::Isolation;
use crate::thread;

const FIELD: &str = "linux.netDevices";

/// The size of `struct ifaddrmsg`: family, prefix length, flags, scope and the interface's index.
const ADDRESS_BYTES: usize = 8;

/// The interfaces to move, each with its name on the host and in the container.
pub(crate) struct NetDevices {
    names: Vec<(String, String)>,
    /// The container's network namespace, if it joins one.
    joined: Option<PathBuf>,
}

impl NetDevices {
    /// `None` if there are none.
    pub(crate) fn of(linux: &Linux<'_>, isolation: &Isolation) -> Result<Option<Self>> {
        let mut names = Vec::new();
        for (name, device) in linux.net_devices.iter().flatten() {
            let new = given(&device.name).unwrap_or(name);
            if let Some(odd) = [name, new].into_iter().find(|name| !is_valid(name)) {
                return Err(Error::field(
                    FIELD,
                    format_args!("{odd:?} is not a valid name for an interface"),
                ));
            }
            names.push((name.clone(), new.to_owned()));
        }
        if names.is_empty() {
            return Ok(None);
        }
        if !isolation.has(Kinds::CLONE_NEWNET) {
            return Err(Error::field(
                FIELD,
                "they need a network namespace; add one",
            ));
        }
        let joined = isolation
            .namespaces
            .existing
            .iter()
            .find_map(|entry| match entry {
                (Kinds::CLONE_NEWNET, Existing::Path(path)) => Some(path.clone()),
                _ => None,
            });
        Ok(Some(Self { names, joined }))
    }

    /// Moves them to the container whose first process is `pid`, and brings them up there.
    pub(crate) fn move_to(&self, pid: i32) -> Result<()> {
        let path = (self.joined.clone()).unwrap_or_else(|| format!("/proc/{pid}/ns/net").into());
        let namespace = File::open(&path).on("open", &path)?;
        let mut host = Netlink::open(None).to("open a netlink socket")?;
        let mut inside =
            open_in(&namespace).to(format_args!("enter the network namespace for {FIELD}"))?;
        // A virtual interface is destroyed with the namespace, so all are checked before any moves.
        let mut moves: Vec<(&str, u32, String)> = Vec::new();
        for (name, new) in &self.names {
            let index = name_to_index(&host.0, name)
                .to(format_args!("find the interface {name} of {FIELD}"))?;
            let is_free = |name: &String| {
                name_to_index(&inside.0, name) == Err(Errno::NODEV)
                    && moves.iter().all(|(.., taken)| taken != name)
            };
            let count = if new.contains("%d") { u16::MAX } else { 1 };
            let free = (0..count)
                .map(|number| new.replacen("%d", &number.to_string(), 1))
                .find(is_free);
            let taken = || {
                Error::field(
                    FIELD,
                    format_args!(
                        "the container already has an interface {new}; choose another name"
                    ),
                )
            };
            moves.push((
                name,
                index,
                free.filter(|name| is_valid(name)).ok_or_else(taken)?,
            ));
        }
        for (name, index, new) in moves {
            move_one(&mut host, index, &namespace, &mut inside, &new)
                .to(format_args!("move the interface {name} of {FIELD}"))?;
        }
        Ok(())
    }
}

/// The kernel's `dev_valid_name`.
fn is_valid(name: &str) -> bool {
    (1..libc::IFNAMSIZ).contains(&name.len())
        && !matches!(name, "." | "..")
        && !name.contains(|c: char| c.is_whitespace() || "/:\0".contains(c))
}

/// A thread enters the namespace, so that this one need not be able to come back.
fn open_in(namespace: &File) -> io::Result<Netlink> {
    let open = || {
        rustix::thread::move_into_link_name_space(
            namespace.as_fd(),
            Some(LinkNameSpaceType::Network),
        )?;
        Ok(Netlink::open(None)?)
    };
    thread::run(open)
}

fn move_one(
    host: &mut Netlink,
    index: u32,
    namespace: &File,
    inside: &mut Netlink,
    name: &str,
) -> rustix::io::Result<()> {
    // The kernel drops an interface's addresses when it moves.
    let addresses = permanent_addresses(host, index)?;
    let mut padded_name = [0; libc::IFNAMSIZ];
    padded_name[..name.len()].copy_from_slice(name.as_bytes());
    let moving = link_request(index, false)
        .with(libc::IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes())
        .with(libc::IFLA_IFNAME, &padded_name);
    host.change(&[moving])?;

    let index = name_to_index(&inside.0, name)?;
    let add = |address: &Vec<u8>| {
        let structure = [&address[..4], &index.to_ne_bytes()].concat();
        let request = Request::new(
            libc::RTM_NEWADDR,
            libc::NLM_F_CREATE | libc::NLM_F_REPLACE,
            &structure,
        );
        netlink::attributes(&address[ADDRESS_BYTES..])
            .filter(|(kind, _)| {
                [libc::IFA_ADDRESS, libc::IFA_LOCAL, libc::IFA_BROADCAST].contains(kind)
            })
            .fold(request, |request, (kind, value)| request.with(kind, value))
    };
    let requests = addresses.iter().map(add).chain([link_request(index, true)]);
    inside.change(&requests.collect::<Vec<_>>())
}

/// A request that changes the interface `index`, and brings it up if `raise` is set.
fn link_request(index: u32, raise: bool) -> Request {
    let flags = if raise { libc::IFF_UP as u32 } else { 0 };
    // `struct ifinfomsg`: family and type, index, flags, and the mask of the flags to change.
    let structure = [0, index, flags, flags].map(u32::to_ne_bytes);
    Request::new(libc::RTM_SETLINK, 0, structure.as_flattened())
}

/// The kernel's description of each address that the specification has us keep: the permanent ones
/// of global scope.
fn permanent_addresses(host: &mut Netlink, index: u32) -> rustix::io::Result<Vec<Vec<u8>>> {
    let mut addresses = Vec::new();
    let all = Request::new(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[0; ADDRESS_BYTES]);
    host.exchange(&[all], |answer| {
        if let Some(&[_, _, flags, libc::RT_SCOPE_UNIVERSE, ref of @ ..]) =
            answer.first_chunk::<ADDRESS_BYTES>()
            && u32::from(flags) & libc::IFA_F_PERMANENT != 0
            && *of == index.to_ne_bytes()
        {
            addresses.push(answer.to_vec());
        }
    })?;
    Ok(addresses)
}
