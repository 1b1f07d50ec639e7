//! Sockets in another network namespace, and socket filters.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{check, in_helper_process, owner_of_namespace};

/// The arguments of socket(2).
pub type SocketKind = (AddressFamily, SocketType, Option<Protocol>);

/// Makes `count` sockets in the namespace `network`, where they then stay.
pub fn sockets_in_namespace(
    network: BorrowedFd<'_>,
    (family, kind, protocol): SocketKind,
    count: usize,
) -> Result<Vec<OwnedFd>> {
    let user = owner_of_namespace(network)?;
    let make = || {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(network, Some(LinkNameSpaceType::Network))?;
        let socket = |_| rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol);
        (0..count).map(socket).collect()
    };
    // SAFETY: `make` only allocates and makes system calls.
    unsafe { in_helper_process(make) }?
}

/// Has `socket` receive only the packets that the classic BPF `program` accepts.
pub fn attach_filter(socket: BorrowedFd<'_>, program: &[libc::sock_filter]) -> Result<()> {
    let filter = libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::INVAL)?,
        filter: program.as_ptr().cast_mut(),
    };
    // SAFETY: the kernel only reads the structure and the instructions that it counts, during the call.
    let returned = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_FILTER,
            (&raw const filter).cast(),
            size_of_val(&filter) as libc::socklen_t,
        )
    };
    check(returned).map(drop)
}
