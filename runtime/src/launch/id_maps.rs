//! Writing another process's id maps.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};

use orka_host::waiting;
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::procfs::Procfs;
use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{IdRange, IdRanges, Kinds, Pause};
use crate::sys;

pub(super) fn write(pid: Pid, ranges: &IdRanges) -> Result<()> {
    let (procfs, mut helpers) = (Procfs::open()?, Vec::new());
    for (step, kind, ranges) in [
        (Step::MapUsers, "uid", &ranges.users),
        (Step::MapGroups, "gid", &ranges.groups),
    ] {
        let line =
            |range: &IdRange| format!("{} {} {}\n", range.inside, range.outside, range.count);
        let map: String = ranges.iter().map(line).collect();
        match procfs.write(&format!("{}/{kind}_map", pid.as_raw_pid()), &map) {
            Err(Errno::PERM) => {
                let helper = format!("new{kind}map");
                helpers.push((step, start_helper(&helper, pid, &map), helper));
            }
            other => other.during(step)?,
        }
    }
    // The two work side by side, and both are waited for even if one fails.
    let results = helpers
        .into_iter()
        .map(|(step, started, helper)| wait_for_helper(step, &helper, started));
    results.fold(Ok(()), Result::and)
}

fn start_helper(helper: &str, pid: Pid, map: &str) -> io::Result<Child> {
    Command::new(helper)
        .arg(pid.as_raw_pid().to_string())
        .args(map.split_ascii_whitespace())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
}

fn wait_for_helper(step: Step, helper: &str, started: io::Result<Child>) -> Result<()> {
    let output = started.and_then(Child::wait_with_output);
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
    let open = |holder: Pid| {
        Procfs::open()?
            .namespace_of(&holder.as_raw_pid().to_string(), "user")
            .during(Step::Clone)
    };
    in_user_namespace(ranges, || Ok(()), open)
}

/// Forks a process into a new user namespace with these ids. `outside` gets its pid, and then the
/// process runs `inside`, with every capability of that namespace.
pub(crate) fn in_user_namespace<T>(
    ranges: &IdRanges,
    inside: impl FnOnce() -> io::Result<()>,
    outside: impl FnOnce(Pid) -> Result<T>,
) -> Result<T> {
    let (ours, theirs) = super::Channel::pair()?;
    let mut ours = Some(ours);
    let hold = || {
        drop(ours.take());
        let work = || {
            nix::sched::unshare(Kinds::CLONE_NEWUSER).during(Step::Clone)?;
            theirs.pause(Pause::Cloned)?;
            inside().during_on(Step::Write, "files of subordinate ids")?;
            theirs.pause(Pause::Ready)
        };
        work().map_or_else(|failure| theirs.fail(failure), |()| 0)
    };
    // SAFETY: the child only allocates and makes system calls.
    #[allow(unsafe_code)]
    let holder = unsafe { sys::fork(hold) }.during(Step::Clone)?;
    drop(theirs);
    let direct = || {
        let ours = ours.as_ref().expect("only the holder closes it");
        ours.await_pause(Pause::Cloned)?;
        write(holder, ranges)?;
        let result = outside(holder)?;
        ours.send(&super::Report::Resume)?;
        ours.await_pause(Pause::Ready).map(|()| result)
    };
    let result = direct();
    let _ = rustix::process::kill_process(holder, Signal::KILL);
    let _ = waiting::reap(holder);
    result
}
