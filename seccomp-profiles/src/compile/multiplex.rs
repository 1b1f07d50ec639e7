//! i386 reaches socket and System V calls a second way: through `socketcall` and `ipc`, with the
//! operation as the first argument. A rule for such a call covers both ways.

use crate::arch::Arch;
use crate::profile::{Comparison, Condition};
use crate::syscall::Syscall;

/// Names in the order of their operation numbers, from 1 (`linux/net.h`, `linux/ipc.h`).
const SOCKETCALL: &str = "socket bind connect listen accept getsockname getpeername socketpair \
    send recv sendto recvfrom shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg \
    sendmmsg";
const IPC: &str = "semop semget semctl semtimedop - - - - - - msgsnd msgrcv msgget msgctl \
    - - - - - - shmat shmdt shmget shmctl";

/// The second way to a call.
pub(super) struct Route {
    pub call: Syscall,
    pub multiplexer_slot: usize,
    pub selector: Condition,
}

pub(super) fn routes(arch: Arch) -> Vec<Route> {
    let mut routes = Vec::new();
    if arch != Arch::X86 {
        return routes;
    }
    // `ipc` takes a version in the upper 16 bits, which must not hide the operation from a rule.
    for (multiplexer, names, mask) in [("socketcall", SOCKETCALL, u64::MAX), ("ipc", IPC, 0xffff)] {
        let multiplexer_slot = Syscall::from_name(multiplexer)
            .and_then(|call| call.slot(arch))
            .expect("i386 has both multiplexers");
        routes.extend(
            names
                .split_ascii_whitespace()
                .zip(1..)
                .filter_map(|(name, value)| {
                    let selector = Condition {
                        index: 0,
                        comparison: Comparison::MaskedEqual(mask),
                        value,
                    };
                    Some(Route {
                        call: Syscall::from_name(name)?,
                        multiplexer_slot,
                        selector,
                    })
                }),
        );
    }
    routes
}
