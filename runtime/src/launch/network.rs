//! Opening a socket in a sandbox's network namespace from outside.
//!
//! A socket stays in the network namespace that it was made in. Entering that namespace takes
//! entering its user namespace, which a process with threads cannot do, so a short-lived child
//! makes the socket and sends it back.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use orka_host::waiting;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::channel::{Channel, Report};
use crate::failure::{During, Failure, Step};
use crate::sandbox::Kinds;
use crate::sys;

/// A new stream socket in the namespace `network`, which the namespace `user` owns.
///
/// A sandbox gives both as [`Handle::Namespace`](crate::sandbox::Handle::Namespace).
pub fn socket_in_namespace(
    user: BorrowedFd<'_>,
    network: BorrowedFd<'_>,
    family: AddressFamily,
) -> io::Result<OwnedFd> {
    let os_error = |failure: Failure| io::Error::from_raw_os_error(failure.errno);
    let (ours, theirs) = Channel::pair().map_err(os_error)?;
    let make = || {
        nix::sched::setns(user, Kinds::CLONE_NEWUSER).during(Step::Join)?;
        nix::sched::setns(network, Kinds::CLONE_NEWNET).during(Step::Join)?;
        let socket =
            rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
                .during(Step::Join)?;
        theirs.send_with_descriptors(&Report::Descriptor, &[socket.as_fd()])
    };
    let exit_with_errno = || make().map_or_else(|failure| failure.errno as u8, |()| 0);
    // SAFETY: the child only allocates and makes system calls.
    #[allow(unsafe_code)]
    let child = unsafe { sys::fork(exit_with_errno) }?;
    match waiting::reap(child)?.exit_status() {
        Some(0) => {}
        Some(errno) => return Err(io::Error::from_raw_os_error(errno)),
        // It was killed, so no message may ever come.
        None => return Err(Errno::AGAIN.into()),
    }
    let mut received = ours.receive_with_descriptors().map_err(os_error)?;
    received.descriptors.pop().ok_or(Errno::MFILE.into())
}
