//! Reading the id maps of a user namespace that is known only by a file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use orka_host::waiting;
use rustix::process::{DumpableBehavior, Pid, Signal};

use crate::sandbox::{IdRange, IdRanges, Kinds};
use crate::sys;

/// The ids that the user namespace at `path` maps, with the outside ones as the caller sees them.
///
/// The kernel shows the maps only through a process in the namespace, so one is put there briefly.
pub fn id_ranges(path: &Path) -> io::Result<IdRanges> {
    let namespace = File::open(path)?;
    let (ours, mut theirs) = UnixStream::pair()?;
    let mut ours = Some(ours);
    let hold = || {
        drop(ours.take());
        // Otherwise the namespace's root could trace it, and take the caller's ids and descriptors.
        let joined = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .map_err(|errno| errno.raw_os_error())
            .and_then(|()| {
                nix::sched::setns(&namespace, Kinds::CLONE_NEWUSER).map_err(|errno| errno as i32)
            });
        let _ = theirs.write_all(&joined.err().unwrap_or(0).to_ne_bytes());
        // This ends with the caller at the latest.
        let _ = theirs.read(&mut [0]);
        0
    };
    // SAFETY: the child only makes system calls.
    #[allow(unsafe_code)]
    let holder = unsafe { sys::fork(hold) }?;
    drop(theirs);
    let ranges = read_maps(holder, ours.as_ref().expect("only the holder closes it"));
    let _ = rustix::process::kill_process(holder, Signal::KILL);
    let _ = waiting::reap(holder);
    ranges
}

fn read_maps(holder: Pid, mut channel: &UnixStream) -> io::Result<IdRanges> {
    let mut errno = [0; size_of::<i32>()];
    channel.read_exact(&mut errno)?;
    if errno != [0; _] {
        return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)));
    }
    let read = |name| {
        let map = std::fs::read_to_string(format!("/proc/{}/{name}", holder.as_raw_pid()))?;
        io::Result::Ok(map.lines().filter_map(parse_line).collect())
    };
    Ok(IdRanges {
        users: read("uid_map")?,
        groups: read("gid_map")?,
    })
}

fn parse_line(line: &str) -> Option<IdRange> {
    let mut numbers = line.split_ascii_whitespace().flat_map(str::parse);
    Some(IdRange {
        inside: numbers.next()?,
        outside: numbers.next()?,
        count: numbers.next()?,
    })
}
