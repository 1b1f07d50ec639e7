//! Starting one of the host's programs from a launcher.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use rustix::process::Signal;

/// Has `command` start in a session of its own, which has no terminal, with no signal blocked and no
/// descriptor but its standard streams. It is killed when the thread that starts it ends.
pub fn detach(command: &mut Command) -> &mut Command {
    let prepare = || {
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        super::close_all_on_exec()?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure only makes system calls. It allocates nothing and takes no lock.
    unsafe { command.pre_exec(prepare) }
}
