//! Runs a [`Hook`], and turns its failure into an error that quotes its output.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use orka_host::waiting;
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags, Signal, WaitStatus};

use super::signals;
use crate::failure::{During, Failure, Result, Step, os_str};
use crate::sandbox::{Hook, Hooks};
use crate::sys::{self, ExecArguments};

/// How much of a failed hook's output, from the end, its error shows.
const SHOWN_BYTES: u64 = 2048;

impl Hooks {
    /// `environment` is for the hooks that have none, in place of this process's.
    pub(crate) fn run(
        &self,
        hooks: &[Hook],
        environment: Option<&ExecArguments<'_>>,
        confine: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (before, after) = &self.input;
        hooks.iter().try_for_each(|hook| {
            hook.run_confined(
                &format!("{before}{}{after}", std::process::id()),
                None,
                environment,
                &confine,
            )
        })
    }

    /// The descriptors of the files that the hooks write to.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let hooks = self.before_entering.iter().chain(&self.before_command);
        hooks.flat_map(|hook| hook.output.iter().flatten().map(|file| file.as_raw_fd()))
    }
}

impl Hook {
    /// Runs it with `input` as its standard input, and fails unless it succeeds in time. It is
    /// killed if the process ends that the pidfd `subject` names.
    pub fn run(&self, input: &str, subject: Option<BorrowedFd<'_>>) -> Result<()> {
        self.run_confined(input, subject, None, || Ok(()))
    }

    fn run_confined(
        &self,
        input: &str,
        subject: Option<BorrowedFd<'_>>,
        default_environment: Option<&ExecArguments<'_>>,
        confine: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let variables = match &self.environment {
            Some(given) => given.clone(),
            None => own_environment(),
        };
        let variables = ExecArguments::new(variables.iter().map(CString::as_c_str));
        let environment = default_environment
            .filter(|_| self.environment.is_none())
            .unwrap_or(&variables);
        // Files and not pipes, so that neither side can block the other, and a daemon that the
        // hook leaves behind holds up nobody.
        let run = || {
            let (mut stdin, output) = (memory_file()?, memory_file()?);
            stdin.write_all(input.as_bytes())?;
            stdin.rewind()?;
            sys::reset_signal(libc::SIGCHLD);
            let exec = || {
                let failure = self.exec(&stdin, &output, environment, confine);
                let _ = rustix::io::write(rustix::stdio::stderr(), failure.to_string().as_bytes());
                127
            };
            // SAFETY: the child only allocates and makes system calls, and so does each `confine`
            // in this crate. It writes its message without Rust's standard streams.
            #[allow(unsafe_code)]
            let pid = unsafe { sys::fork(exec) }?;
            let verdict = match self.wait(pid, subject)? {
                Err(cause) => cause.to_owned(),
                Ok(status) => match (status.exit_status(), status.terminating_signal()) {
                    (Some(0), _) => return Ok(None),
                    (Some(code), _) => format!("exit status {code}"),
                    (_, signal) => format!("killed by signal {}", signal.unwrap_or(0)),
                },
            };
            Ok::<_, io::Error>(Some((verdict, tail(output)?)))
        };
        match run().during_on(Step::Hook, os_str(&self.path))? {
            None => Ok(()),
            Some((verdict, output)) => {
                let separator = if output.is_empty() { "" } else { ": " };
                let detail = [
                    verdict.as_bytes(),
                    separator.as_bytes(),
                    output.trim_ascii(),
                ]
                .concat();
                Err(Failure::new(Step::Hook, os_str(&self.path), 0)
                    .explained(OsStr::from_bytes(&detail)))
            }
        }
    }

    fn exec(
        &self,
        stdin: &File,
        output: &File,
        environment: &ExecArguments<'_>,
        confine: impl FnOnce() -> Result<()>,
    ) -> Failure {
        let arguments = ExecArguments::new(self.arguments.iter().map(CString::as_c_str));
        let [stdout, stderr] =
            (self.output.each_ref()).map(|file| file.as_deref().unwrap_or(output));
        let detach = || {
            rustix::stdio::dup2_stdin(stdin)?;
            rustix::stdio::dup2_stdout(stdout)?;
            rustix::stdio::dup2_stderr(stderr)?;
            if let Some(directory) = &self.directory {
                // A hook that cleans up must run even if the directory has been removed.
                let _ = rustix::process::chdir(directory);
            }
            sys::close_all_on_exec()?;
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // A group of its own, so that a timeout ends its children too.
            rustix::process::setpgid(None, None)
        };
        let prepared = detach()
            .during(Step::Spawn)
            .and_then(|()| signals::reset_all());
        prepared.and_then(|()| confine()).err().unwrap_or_else(|| {
            let errno = arguments.exec(&self.path, environment);
            Failure::new(Step::Exec, os_str(&self.path), errno.raw_os_error())
        })
    }

    /// The inner error says why it had to be killed.
    fn wait(
        &self,
        pid: Pid,
        subject: Option<BorrowedFd<'_>>,
    ) -> io::Result<std::result::Result<WaitStatus, &'static str>> {
        let ended = rustix::process::pidfd_open(pid, PidfdFlags::empty()).and_then(|hook| {
            waiting::for_any(
                [hook.as_fd(), subject.unwrap_or(hook.as_fd())],
                self.timeout,
            )
        });
        if !matches!(ended, Ok([true, _])) {
            let _ = rustix::process::kill_process_group(pid, Signal::KILL);
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        let status = waiting::reap(pid)?;
        Ok(match ended? {
            [true, _] => Ok(status),
            [false, true] => Err("the container was killed while it ran"),
            [false, false] => Err("it timed out"),
        })
    }
}

fn own_environment() -> Vec<CString> {
    let variables = orka_host::program::environment().into_iter();
    variables
        .filter_map(|(name, value)| crate::plan::variable(name, value).ok())
        .collect()
}

fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create(c"hook", MemfdFlags::CLOEXEC)?.into())
}

fn tail(mut file: File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(SHOWN_BYTES),
    ))?;
    file.take(SHOWN_BYTES).read_to_end(&mut text)?;
    Ok(text)
}
