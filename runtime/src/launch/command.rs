//! The last steps, taken in the command's own process: Landlock, seccomp, exec.

use std::ffi::{CStr, CString};
use std::path::Path;

use rustix::io::Errno;

use super::Launch;
use crate::failure::{During, Failure, Result, Step};
use crate::landlock::Rules;
use crate::plan::Plan;
use crate::sandbox::{Descriptors, Filter, Sandbox};
use crate::sys::{self, ExecArguments};

pub(super) struct Command<'a> {
    launch: &'a Launch<'a>,
    rules: Rules,
    /// `PWD=...`, if it is to be set.
    workdir_variable: Option<CString>,
}

impl<'a> Command<'a> {
    pub(super) fn new(launch: &'a Launch<'a>, mut rules: Rules, workdir: &Path) -> Result<Self> {
        let process = &launch.plan.sandbox.process;
        let extra = match &process.descriptors {
            Descriptors::Only(extra) => extra.as_slice(),
            Descriptors::AllBut(_) => &[],
        };
        for &number in [0, 1, 2].iter().chain(extra) {
            rules.allow_reopening(number)?;
        }
        let export = || crate::plan::variable("PWD".as_ref(), workdir.as_os_str());
        let workdir_variable = process.workdir.export.then(export).transpose()?;
        Ok(Self {
            launch,
            rules,
            workdir_variable,
        })
    }

    /// Becomes the command, or returns why not. `last_step` runs under the seccomp filters.
    pub(super) fn exec(&mut self, last_step: impl FnOnce() -> Result<()>) -> Failure {
        let plan = self.launch.plan;
        // Everything is allocated first: a filter need allow no more than `execve`.
        let arguments = ExecArguments::new(plan.arguments.iter().map(CString::as_c_str));
        let environment = environment(&plan.environment, self.workdir_variable.as_deref());
        let confine = || {
            self.launch.signals.restore()?;
            self.rules.enforce()?;
            load_filters(&plan.sandbox)?;
            last_step()
        };
        if let Err(failure) = confine() {
            return failure;
        }
        let errno = search_and_exec(plan, &arguments, &environment);
        Failure::new(
            Step::Exec,
            &plan.sandbox.process.program,
            errno.raw_os_error(),
        )
    }
}

/// `variables`, with `workdir` in place of their `PWD`, or after them.
fn environment<'a>(variables: &'a [CString], mut workdir: Option<&'a CStr>) -> ExecArguments<'a> {
    let replace = |variable: &'a CString| {
        workdir
            .take_if(|_| variable.as_bytes().starts_with(b"PWD="))
            .unwrap_or(variable)
    };
    let variables: Vec<&CStr> = variables.iter().map(replace).collect();
    ExecArguments::new(variables.into_iter().chain(workdir))
}

pub(super) fn load_filters(sandbox: &Sandbox) -> Result<()> {
    let load =
        |filter: &Filter| sys::load_seccomp(filter.program.instructions(), filter.flags).map(drop);
    sandbox
        .seccomp
        .iter()
        .try_for_each(load)
        .during(Step::Seccomp)
}

/// As execvp(3): a path that is refused does not end the search, and a file in no known format is
/// a shell script.
fn search_and_exec(
    plan: &Plan,
    arguments: &ExecArguments<'_>,
    environment: &ExecArguments<'_>,
) -> Errno {
    let mut reason = Errno::NOENT;
    for path in &plan.program_paths {
        match arguments.exec(path, environment) {
            Errno::NOEXEC => {
                let rest = plan.arguments.iter().skip(1).map(CString::as_c_str);
                let through_shell = ExecArguments::new([c"/bin/sh", path].into_iter().chain(rest));
                return through_shell.exec(c"/bin/sh", environment);
            }
            errno @ (Errno::ACCESS
            | Errno::NOENT
            | Errno::NOTDIR
            | Errno::STALE
            | Errno::NODEV
            | Errno::TIMEDOUT) => {
                if reason != Errno::ACCESS {
                    reason = errno;
                }
            }
            errno => return errno,
        }
    }
    reason
}
