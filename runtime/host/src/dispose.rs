//! Closing a descriptor without waiting for what its last close sets off.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

/// Sends `descriptor` to a socket along with that socket itself. Nothing else can reach the two,
/// so they fall to the kernel's garbage collector, which since Linux 6.9 has a thread of its own.
/// If any of this fails, the descriptor is simply closed.
pub fn in_background(descriptor: OwnedFd) {
    if let Ok((sender, receiver)) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    ) {
        let cycle = [descriptor.as_fd(), receiver.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&cycle));
        let _ = rustix::net::sendmsg(
            &sender,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::DONTWAIT,
        );
        // The collector looks when a socket is destroyed, so `sender` must be the last to go.
        drop((descriptor, receiver));
    }
}
