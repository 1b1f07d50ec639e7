//! The last steps, taken in the command's own process: Landlock, seccomp, exec.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, FileType};
use rustix::io::Errno;
use rustix::process::Pid;

use super::channel::Report;
use super::{Launch, home, listener, signals, tuning};
use crate::failure::{During, Failure, Result, Step};
use crate::landlock::Rules;
use crate::plan::Plan;
use crate::sandbox::{Descriptors, Filter, Sandbox, Workdir};
use crate::sys::{self, ExecArguments};

pub(super) struct Command<'a> {
    launch: &'a Launch<'a>,
    /// `None` once this process, or its parent, has called [`Command::enter_domain`].
    rules: Option<Rules>,
    /// Those whose values are known only inside the sandbox.
    late_variables: Vec<CString>,
}

impl<'a> Command<'a> {
    pub(super) fn new(
        launch: &'a Launch<'a>,
        mut rules: Rules,
        workdir: &Path,
        home: Option<OsString>,
    ) -> Result<Self> {
        let process = &launch.plan.sandbox.process;
        let extra = match &process.descriptors {
            Descriptors::Only(extra) => extra.as_slice(),
            Descriptors::AllBut(_) => &[],
        };
        for &number in [0, 1, 2].iter().chain(extra) {
            rules.allow_reopening(number)?;
        }
        let pid = process
            .pid_variable
            .as_deref()
            .map(|name| (name, std::process::id().to_string().into()));
        let late_variables = [
            process
                .workdir
                .export
                .then(|| (OsStr::new("PWD"), workdir.into())),
            home.map(|home| (OsStr::new("HOME"), home)),
            pid,
        ];
        let late_variables = late_variables.into_iter().flatten();
        Ok(Self {
            launch,
            rules: Some(rules),
            late_variables: late_variables
                .map(|(name, value)| crate::plan::variable(name, &value))
                .collect::<Result<_>>()?,
        })
    }

    /// To be called in the new root, while its files can still be read.
    pub(super) fn look_up_home(sandbox: &Sandbox) -> Option<OsString> {
        let user = sandbox.credentials.user.as_ref();
        let uid = || user.map_or_else(|| rustix::process::geteuid().as_raw(), |user| user.uid);
        sandbox.process.look_up_home.then(|| home::of_user(uid()))
    }

    /// Fails as [`Command::exec`] would for a program that is missing or not executable.
    pub(super) fn find_program(&self) -> Result<()> {
        let probe = |path: &CStr| {
            rustix::fs::accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS)?;
            match FileType::from_raw_mode(rustix::fs::stat(path)?.st_mode) {
                FileType::RegularFile => Ok(()),
                _ => Err(Errno::ACCESS),
            }
        };
        let plan = self.launch.plan;
        if plan.program_paths.is_empty() {
            return Ok(());
        }
        search(plan, probe).during_on(Step::Exec, &plan.sandbox.process.program)
    }

    /// Loads the filters that have a listener, and sends each listener to the launcher.
    pub(super) fn send_listeners(&self) -> Result<()> {
        let filters = self.launch.plan.sandbox.seccomp.iter();
        for filter in filters.filter(|filter| filter.has_listener()) {
            // Left to `execve`: the filter may have `close` wait for this very listener.
            if let Some(listener) = &*ManuallyDrop::new(load(filter)?) {
                let channel = &self.launch.channel;
                channel.send_with_descriptors(&Report::Descriptor, &[listener.as_fd()])?;
            }
        }
        Ok(())
    }

    pub(super) fn run_hooks(&self) -> Result<()> {
        let (plan, hooks) = (self.launch.plan, &self.launch.plan.sandbox.hooks);
        if hooks.before_command.is_empty() {
            return Ok(());
        }
        let confine = || {
            tuning::apply_limits(&plan.sandbox.process.tuning)?;
            load_filters(&plan.sandbox)
        };
        let environment = environment(&plan.environment, &self.late_variables);
        hooks.run(&hooks.before_command, Some(&environment), confine)
    }

    /// Applies Landlock and the notifying filter to this process now. Their state is shared only
    /// by inheritance, so all the commands that it starts then have the same.
    pub(super) fn enter_domain(&mut self) -> Result<()> {
        let Some(rules) = self.rules.take() else {
            return Ok(());
        };
        rules.enforce()?;
        listener::load_and_send(self.launch)
    }

    /// Starts the command in a new process, which takes `first_step` first.
    ///
    /// # Safety
    /// Only for [a child process](super#safety-in-child-processes). `first_step` may only make
    /// system calls that open nothing.
    #[allow(unsafe_code)]
    pub(super) unsafe fn start(mut self, first_step: impl Fn() -> Result<()>) -> Result<Pid> {
        let mut run = || match first_step() {
            Ok(()) => self.exec_as_child(|| Ok(())),
            Err(failure) => self.launch.channel.fail(failure),
        };
        // SAFETY: a child process has one thread. `run` makes a few shallow calls, and keeps what
        // it opens on its own stack. It takes the Landlock ruleset out of `self` before closing it.
        unsafe { sys::vfork(&mut run) }.during(Step::Spawn)
    }

    /// As [`Command::exec`], in a process whose parent stays. Returns the status to exit with.
    pub(super) fn exec_as_child(&mut self, last_step: impl FnOnce() -> Result<()>) -> u8 {
        // Without a PID namespace, the death of the parent does not take the command with it.
        let failure = signals::set_parent_death_signal(self.launch)
            .err()
            .unwrap_or_else(|| self.exec(last_step));
        self.launch.channel.fail(failure)
    }

    /// Becomes the command, or returns why not. `last_step` runs under the seccomp filters.
    pub(super) fn exec(&mut self, last_step: impl FnOnce() -> Result<()>) -> Failure {
        let plan = self.launch.plan;
        // Everything is allocated first: a filter need allow no more than `execve`.
        let arguments = ExecArguments::new(plan.arguments.iter().map(CString::as_c_str));
        let late_variables = std::mem::take(&mut self.late_variables);
        let environment = environment(&plan.environment, &late_variables);
        let confine = || {
            if plan.sandbox.process.default_signals {
                signals::reset_all()?;
            } else {
                self.launch.signals.restore()?;
            }
            self.enter_domain()?;
            tuning::apply_limits(&plan.sandbox.process.tuning)?;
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

pub(super) fn enter_workdir(workdir: &Workdir) -> Result<&Path> {
    let mut entered = Ok(Path::new("/"));
    for candidate in &workdir.candidates {
        entered = rustix::process::chdir(candidate)
            .map(|()| candidate.as_path())
            .during_on(Step::Workdir, candidate);
        if entered.is_ok() {
            break;
        }
    }
    let entered = entered?;
    // A link into /proc/self/fd can lead outside the root, and the kernel then says so here.
    match rustix::process::getcwd(Vec::new()) {
        Ok(path) if !path.as_bytes().starts_with(b"/") => {
            Err(Failure::new(Step::Workdir, entered, 0).explained("it is outside the sandbox"))
        }
        Ok(_) | Err(Errno::NAMETOOLONG) => Ok(entered),
        Err(errno) => Err(errno).during_on(Step::Workdir, entered),
    }
}

/// `variables`, with each of `late` in place of the one of its name, or after them.
fn environment<'a>(variables: &'a [CString], late: &'a [CString]) -> ExecArguments<'a> {
    let name = |variable: &'a CString| variable.as_bytes().split(|&byte| byte == b'=').next();
    let mut all: Vec<&CString> = variables.iter().collect();
    for variable in late {
        match all.iter_mut().find(|other| name(other) == name(variable)) {
            Some(other) => *other = variable,
            None => all.push(variable),
        }
    }
    ExecArguments::new(all.into_iter().map(CString::as_c_str))
}

/// Loads the filters that [`Command::send_listeners`] has left.
pub(super) fn load_filters(sandbox: &Sandbox) -> Result<()> {
    let mut filters = (sandbox.seccomp.iter()).filter(|filter| !filter.has_listener());
    filters.try_for_each(|filter| load(filter).map(drop))
}

fn load(filter: &Filter) -> Result<Option<OwnedFd>> {
    sys::load_seccomp(filter.program.instructions(), filter.flags).during(Step::Seccomp)
}

/// As execvp(3), where a file in no known format is a shell script.
fn search_and_exec(
    plan: &Plan,
    arguments: &ExecArguments<'_>,
    environment: &ExecArguments<'_>,
) -> Errno {
    let exec = |path: &CStr| match arguments.exec(path, environment) {
        Errno::NOEXEC if !plan.sandbox.process.no_shell_fallback => {
            let rest = plan.arguments.iter().skip(1).map(CString::as_c_str);
            let through_shell = ExecArguments::new([c"/bin/sh", path].into_iter().chain(rest));
            Ok(through_shell.exec(c"/bin/sh", environment))
        }
        errno => Err(errno),
    };
    search(plan, exec).unwrap_or_else(|errno| errno)
}

/// Makes `attempt` on each path of the program. One that is refused does not end the search.
fn search<T>(
    plan: &Plan,
    attempt: impl Fn(&CStr) -> rustix::io::Result<T>,
) -> rustix::io::Result<T> {
    let mut reason = Errno::NOENT;
    for path in &plan.program_paths {
        match attempt(path) {
            Err(
                errno @ (Errno::ACCESS
                | Errno::NOENT
                | Errno::NOTDIR
                | Errno::STALE
                | Errno::NODEV
                | Errno::TIMEDOUT),
            ) => {
                if reason != Errno::ACCESS {
                    reason = errno;
                }
            }
            other => return other,
        }
    }
    Err(reason)
}
