//! Getting a process for a step: a new start of this program, or one that was forked in advance.

use std::cell::Cell;
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use super::work::{STEP_COMMAND, Work, do_step};
use super::{Output, reexec};

pub(super) struct StepProcess {
    pub(super) pid: Pid,
    /// Its standard output, and its standard error unless that goes to the same pipe.
    pub(super) output: [Option<PipeReader>; 2],
    /// It reads its work from here, and writes back how that ended.
    pub(super) socket: UnixStream,
}

thread_local! {
    /// It dies with the thread that forked it, so no other may use it.
    static FORKED: Cell<Option<StepProcess>> = const { Cell::new(None) };
}

/// Forks the process for this thread's first step, which saves starting the program again. It does
/// nothing once the program has other threads, so call it before [`super::Stop::on_signals`].
pub fn fork_first_step(output: &Output, notify: fn(&str)) {
    let fork = || {
        let ((readers, [out, errors]), (socket, far_end)) =
            (pipes(output.is_merged())?, UnixStream::pair()?);
        let mut ours = Some((readers, socket));
        let pid = orka_runtime::sys::fork_single_threaded(|| {
            // Or it would never see the end of its input, nor that its output's reader has left.
            ours = None;
            let connected = rustix::stdio::dup2_stdin(far_end)
                .and(rustix::stdio::dup2_stdout(out))
                .and(rustix::stdio::dup2_stderr(errors));
            connected.map_or(125, |()| do_step(notify))
        })?;
        io::Result::Ok(ours.map(|(output, socket)| StepProcess {
            pid,
            output,
            socket,
        }))
    };
    FORKED.set(fork().ok().flatten());
}

pub(super) fn start(is_merged: bool, work: &Work) -> io::Result<StepProcess> {
    let process = match FORKED
        .take()
        .filter(|forked| forked.output[1].is_none() == is_merged)
    {
        Some(forked) => {
            reexec::send(&forked.socket, work)?;
            forked
        }
        None => {
            let (output, [out, errors]) = pipes(is_merged)?;
            let (pid, socket) = reexec::start(STEP_COMMAND, work, out.into(), errors.into())?;
            StepProcess {
                pid,
                output,
                socket,
            }
        }
    };
    // This cannot fail on a socket of our own.
    let _ = process.socket.set_nonblocking(true);
    Ok(process)
}

/// Our ends, which do not block, and the step's standard output and error.
fn pipes(is_merged: bool) -> io::Result<([Option<PipeReader>; 2], [PipeWriter; 2])> {
    let pipe = || {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        io::Result::Ok((reader, writer))
    };
    let (out, out_end) = pipe()?;
    let (errors, errors_end) = (!is_merged).then(pipe).transpose()?.unzip();
    let errors_end = errors_end.map_or_else(|| out_end.try_clone(), Ok)?;
    Ok(([Some(out), errors], [out_end, errors_end]))
}
