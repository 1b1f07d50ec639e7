//! The system calls that no safe wrapper covers.
//!
//! A function here is either safe for every argument, or is an `unsafe fn` that states what its
//! caller must promise.
#![allow(unsafe_code)]

pub(crate) mod bpf;
mod command;
mod descriptors;
pub mod dnotify;
mod helper;
mod inherited;
mod kernel;
pub mod notify;
mod process;
mod program;
mod resolver;
mod signals;
mod sockets;
mod tuning;

pub use command::detach;
pub use descriptors::{close_all_except, close_all_on_exec};
pub(crate) use descriptors::{
    close_range, continue_on_input, mount_namespace_of, owner_of_namespace, replace,
};
pub(crate) use helper::in_helper_process;
pub use inherited::{add_inherited, is_inherited, take_inherited};
pub(crate) use inherited::{close_inherited, may_be_named, with_inherited};
pub(crate) use kernel::{landlock_abi, load_seccomp, mount_setattr, raise_loopback};
pub(crate) use process::{
    ExecArguments, clone, clone_into, is_single_threaded, largest_resident_set, vfork,
};
pub use process::{fork, fork_single_threaded};
pub(crate) use program::wipe_arguments_and_environment;
pub use resolver::resolve;
pub use signals::is_ignored;
pub(crate) use signals::{
    kill, queue_signal, reset_signal, send_signal, wait_for_signal, with_signal,
};
pub use sockets::{SocketKind, attach_filter, sockets_in_namespace};
pub use tuning::{Urgency, set_urgency};
pub(crate) use tuning::{
    allow_all_cpus, join_new_keyring, set_io_priority, set_memory_policy, set_personality,
    set_scheduler,
};

use rustix::io::{Errno, Result};

/// Turns the C convention of -1 and `errno` into a `Result`.
fn check<T: Into<i64> + Copy>(returned: T) -> Result<T> {
    if returned.into() == -1 {
        Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw()))
    } else {
        Ok(returned)
    }
}
