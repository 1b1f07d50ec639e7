//! Starting a step's process, passing on its output, and ending it when it is time.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use orka_host::describe;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, WaitOptions};

use super::process::{self, StepProcess};
use super::stop::TICK;
use super::work::{Ending, JobStep, Work, cannot_run};
use super::{Output, Stop};
use crate::Error;

/// How long a step has to end by itself once it is told to stop. A container engine's is shorter.
const GRACE: Duration = Duration::from_secs(8);

/// What a pipe can hold at the most, unless root has raised the limit.
const LARGEST_PIPE: usize = 1 << 20;

/// What the steps of one run of a Task share.
pub(crate) struct Steps<'a> {
    pub(crate) output: &'a mut Output,
    pub(crate) stop: &'a Stop,
    pub(crate) deadline: Option<Instant>,
}

impl Steps<'_> {
    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Runs a program on the host, and kills it at the deadline.
    pub(crate) fn run_program(&mut self, command: &Command) -> Ending {
        let work = Work::Program {
            program: command.get_program().to_owned(),
            arguments: command.get_args().map(OsString::from).collect(),
            variables: command
                .get_envs()
                .map(|(name, value)| (name.to_owned(), value.map(OsString::from)))
                .collect(),
        };
        self.supervise(&work, self.deadline)
    }

    /// Runs a job, which keeps to the deadline itself.
    pub(crate) fn run_job(&mut self, step: JobStep) -> Ending {
        self.supervise(
            &Work::Job(step.into()),
            self.deadline.map(|deadline| deadline + GRACE),
        )
    }

    fn supervise(&mut self, work: &Work, deadline: Option<Instant>) -> Ending {
        // The request may have come during a pull, or the step before.
        if self.stop.signal().is_some() {
            return Ending::Retryable("stopped".into());
        }
        let started = process::start(self.output.is_merged(), work);
        let ended = started.and_then(
            |StepProcess {
                 pid,
                 output,
                 socket,
             }| self.wait(pid, output, OwnedFd::from(socket).into(), deadline),
        );
        self.output.finish_lines();
        ended.unwrap_or_else(cannot_run)
    }

    /// The end of the output is no sign of the step's: an engine may leave a helper holding it.
    fn wait(
        &mut self,
        pid: Pid,
        mut pipes: [Option<PipeReader>; 2],
        report: PipeReader,
        deadline: Option<Instant>,
    ) -> io::Result<Ending> {
        let target = nix::unistd::Pid::from_raw(pid.as_raw_pid());
        let mut report = Some(report);
        let (mut reported, mut told_to_stop, mut timed_out) = (Vec::new(), None, false);
        let (mut buffer, mut loss) = (vec![0; LARGEST_PIPE], None);
        let status = loop {
            // The report is closed by the exit, or earlier by an exec.
            let ended = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG)?;
            let patience = match (ended, &report) {
                (Some(_), _) => Duration::ZERO,
                (None, None) if !reported.is_empty() || pipes.iter().all(Option::is_none) => {
                    Duration::from_micros(100)
                }
                _ => TICK,
            };
            let sources = pipes.iter().chain([&report]).flatten();
            let mut sources: Vec<_> = sources
                .map(|pipe| PollFd::new(pipe, PollFlags::IN))
                .collect();
            let _ = rustix::event::poll(&mut sources, Timespec::try_from(patience).ok().as_ref());
            for (stream, pipe) in pipes.iter_mut().enumerate() {
                let drained = drain(pipe, &mut buffer, |bytes| {
                    Ok(self.output.write(stream, bytes))
                });
                loss = loss.or(drained.err());
            }
            let drained = drain(&mut report, &mut buffer, |bytes| {
                reported.write_all(bytes).map(|()| true)
            });
            loss = loss.or(drained.err());
            if let Some((_, status)) = ended {
                break status;
            }
            if let (None, Some(signal)) = (told_to_stop, self.stop.signal()) {
                told_to_stop = Some(Instant::now());
                let _ = kill(target, signal);
            }
            timed_out = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if timed_out || told_to_stop.is_some_and(|time| time.elapsed() > GRACE) {
                let _ = kill(target, Signal::SIGKILL);
            }
        };
        if status.signaled() {
            // What it has started keeps the group's id from being used again.
            let _ = killpg(target, Signal::SIGKILL);
        }
        if let Some(error) = loss {
            let why = format!("cannot pass on the Task's output: {}", describe(&error));
            return Ok(Error::Refused(why).into());
        }
        let code = status
            .exit_status()
            .or(status.terminating_signal().map(|signal| 128 + signal));
        let unreported = if timed_out {
            Ending::TimedOut
        } else {
            Ending::Exited(code.unwrap_or(125) as u8)
        };
        Ok(serde_json::from_slice(&reported).unwrap_or(unreported))
    }
}

/// Takes what `pipe` holds now. Closes it at its end, after an error, or when `take` wants no more.
fn drain(
    pipe: &mut Option<PipeReader>,
    buffer: &mut [u8],
    take: impl FnOnce(&[u8]) -> io::Result<bool>,
) -> io::Result<()> {
    let is_open = match pipe.as_mut().map(|pipe| pipe.read(buffer)) {
        None | Some(Ok(0)) => Ok(false),
        Some(Ok(count)) => take(&buffer[..count]),
        Some(Err(error)) => match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(true),
            _ => Err(error),
        },
    };
    pipe.take_if(|_| !matches!(is_open, Ok(true)));
    is_open.map(drop)
}
