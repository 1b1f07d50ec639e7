//! Tells the network's thread when the command calls `listen`, so that it need not keep looking.
//!
//! The seccomp supervisor hears of each such call. This is only a hint: which ports show on the host
//! is decided by the kernel's own list of sockets.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{EventfdFlags, eventfd};

#[derive(Debug, Default)]
pub struct ListenCalls {
    are_heard: AtomicBool,
    /// It is made when first needed, which in a short run is never.
    counter: OnceLock<Option<OwnedFd>>,
}

impl ListenCalls {
    /// The supervisor has started, and will [`ListenCalls::announce`] each call.
    pub(crate) fn start_hearing(&self) {
        self.are_heard.store(true, Ordering::Relaxed);
    }

    pub(crate) fn are_heard(&self) -> bool {
        self.are_heard.load(Ordering::Relaxed) && self.descriptor().is_some()
    }

    pub(crate) fn announce(&self) {
        self.descriptor()
            .map(|counter| rustix::io::write(counter, &1u64.to_ne_bytes()));
    }

    /// Readable from an announcement until [`ListenCalls::clear`].
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let make = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok();
        self.counter.get_or_init(make).as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn clear(&self) {
        self.descriptor()
            .map(|counter| rustix::io::read(counter, &mut [0; 8]));
    }
}
