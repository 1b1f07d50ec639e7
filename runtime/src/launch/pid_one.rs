//! What a signal does to a command that is PID 1 of its namespace.

use rustix::process::Pid;

/// Whether `signal` would end an ordinary process in `pid`'s state, and is dropped only because
/// this one is PID 1. In doubt, it is taken to be handled.
pub(super) fn ignores_as_pid_one(pid: Pid, signal: u32) -> bool {
    let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", pid.as_raw_pid())).ok();
    let is_unhandled = || {
        let status = read("status")?;
        let masks = ["SigBlk:", "SigIgn:", "SigCgt:"]
            .map(|name| status.lines().find_map(|line| line.strip_prefix(name)));
        let mut masks = masks
            .into_iter()
            .map(|mask| u64::from_str_radix(mask?.trim(), 16).ok());
        Some(masks.all(|mask| mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 0)))
    };
    // sigtimedwait(2) unblocks what it waits for. The masks are read on both sides of this, in
    // case the process has just left that call.
    let is_not_waiting =
        || Some(read("syscall")?.split(' ').next()? != libc::SYS_rt_sigtimedwait.to_string());
    signal != libc::SIGWINCH as u32
        && is_unhandled() == Some(true)
        && is_not_waiting() == Some(true)
        && is_unhandled() == Some(true)
}
