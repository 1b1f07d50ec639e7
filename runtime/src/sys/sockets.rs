//! Sockets in another network namespace, and socket filters.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, SigmaskHow};
use orka_host::waiting;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};
use rustix::process::Pid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{check, owner_of_namespace};

/// The arguments of socket(2).
pub type SocketKind = (AddressFamily, SocketType, Option<Protocol>);

struct Order<'a> {
    user: OwnedFd,
    network: BorrowedFd<'a>,
    kind: SocketKind,
    made: &'a mut [Option<OwnedFd>],
    outcome: Result<()>,
}

impl Order<'_> {
    fn carry_out(&mut self) -> Result<()> {
        move_into_link_name_space(self.user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(self.network, Some(LinkNameSpaceType::Network))?;
        let (family, kind, protocol) = self.kind;
        for place in self.made.iter_mut() {
            let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol);
            *place = Some(socket?);
        }
        Ok(())
    }
}

/// Makes `count` sockets in the namespace `network`, where they then stay.
///
/// Entering that takes entering the user namespace that owns it, which a thread cannot do. So a
/// short-lived process does, which shares this one's memory and descriptors and so copies neither.
pub fn sockets_in_namespace(
    network: BorrowedFd<'_>,
    kind: SocketKind,
    count: usize,
) -> Result<Vec<OwnedFd>> {
    const STACK_BYTES: usize = 64 * 1024;

    extern "C" fn enter(order: *mut c_void) -> c_int {
        // SAFETY: this is the pointer passed below, to a value in the suspended thread's frame.
        let order = unsafe { &mut *order.cast::<Order<'_>>() };
        order.outcome = order.carry_out();
        0
    }

    let mut made: Vec<_> = std::iter::repeat_with(|| None).take(count).collect();
    let mut order = Order {
        user: owner_of_namespace(network)?,
        network,
        kind,
        made: &mut made,
        // This stays if the process is killed.
        outcome: Err(Errno::AGAIN),
    };
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK | libc::SIGCHLD;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    // SAFETY: CLONE_VFORK suspends this thread while the process uses its thread-local storage,
    // `order` and `stack`, so it acts as a plain function call would. It only makes system calls,
    // for which the aligned stack is ample, and no signal handler can run in it.
    let cloned = check(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut order).cast()) });
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    let _ = Pid::from_raw(cloned?).map(waiting::reap);
    order.outcome?;
    Ok(made.into_iter().flatten().collect())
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
