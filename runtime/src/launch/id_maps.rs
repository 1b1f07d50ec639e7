//! Writing another process's id maps.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use orka_host::waiting;
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::procfs::Procfs;
use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{IdRange, IdRanges, Kinds};
use crate::sys;

pub(super) fn write(pid: Pid, ranges: &IdRanges) -> Result<()> {
    let procfs = Procfs::open()?;
    for (step, kind, ranges) in [
        (Step::MapUsers, "uid", &ranges.users),
        (Step::MapGroups, "gid", &ranges.groups),
    ] {
        let line =
            |range: &IdRange| format!("{} {} {}\n", range.inside, range.outside, range.count);
        let map: String = ranges.iter().map(line).collect();
        match procfs.write(&format!("{}/{kind}_map", pid.as_raw_pid()), &map) {
            Err(Errno::PERM) => ask_helper(step, &format!("new{kind}map"), pid, &map)?,
            other => other.during(step)?,
        }
    }
    Ok(())
}

fn ask_helper(step: Step, helper: &str, pid: Pid, map: &str) -> Result<()> {
    let output = Command::new(helper)
        .arg(pid.as_raw_pid().to_string())
        .args(map.split_ascii_whitespace())
        .stdin(Stdio::null())
        .output();
    let detail = match output {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(output.stderr.trim_ascii()).into_owned(),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            format!(
                "ids other than the caller's need {helper}, from the uidmap or shadow-utils package"
            )
        }
        Err(error) => return Err(error).during_on(step, helper),
    };
    Err(Failure::new(step, "", 0).explained(detail))
}

/// A user namespace with these ids and no process, for an id-mapped mount.
pub(super) fn namespace_with(ranges: &IdRanges) -> Result<OwnedFd> {
    let (ours, theirs) = super::Channel::pair()?;
    let mut ours = Some(ours);
    let hold = || {
        drop(ours.take());
        let wait = || {
            nix::sched::unshare(Kinds::CLONE_NEWUSER).during(Step::Clone)?;
            theirs.pause(crate::sandbox::Pause::Cloned)
        };
        wait().map_or_else(|failure| theirs.fail(failure), |()| 0)
    };
    // SAFETY: the child only allocates and makes system calls.
    #[allow(unsafe_code)]
    let holder = unsafe { sys::fork(hold) }.during(Step::Clone)?;
    drop(theirs);
    let open = || {
        ours.as_ref()
            .expect("only the holder closes it")
            .await_pause(crate::sandbox::Pause::Cloned)?;
        write(holder, ranges)?;
        Procfs::open()?
            .namespace_of(&holder.as_raw_pid().to_string(), "user")
            .during(Step::Clone)
    };
    let namespace = open();
    let _ = rustix::process::kill_process(holder, Signal::KILL);
    let _ = waiting::reap(holder);
    namespace
}
