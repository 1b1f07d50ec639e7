//! The `exec` command. The new process is a sandbox that joins the container's namespaces, root and
//! cgroup instead of making its own.

use std::path::PathBuf;

use orka_runtime::Plan;
use orka_runtime::sandbox::{Cgroup, Existing, Filter, Kinds, MemoryPolicy, Namespaces, Root};
use orka_seccomp::Program;

use crate::config::{self, Config, Process, given};
use crate::container::{Container, Status};
use crate::error::{Error, Result};
use crate::lower::tuning::units;
use crate::process_io::ProcessIo;
use crate::{Warn, lower, state_directory};

/// The arguments of [`Container::exec`].
#[derive(Debug)]
pub struct ExecOptions {
    pub process: Process,
    pub io: ProcessIo,
    /// A cgroup to run in, relative to the container's. By default it is that of the first process.
    pub cgroup: Option<PathBuf>,
    /// Wait for a paused container to be resumed, and do not fail.
    pub ignore_paused: bool,
}

impl Container {
    /// The `process` that the container was created with.
    pub fn process(&self) -> Result<Process> {
        let json = self.directory.read(state_directory::CONFIG)?;
        let config: Config<'_> = config::parse(
            &json,
            &self.directory.file(state_directory::CONFIG),
            &|_| (),
        )?;
        config
            .process
            .ok_or_else(|| Error::field("process", "it is missing"))
    }

    /// Returns the process's status, or 0 once a detached one runs.
    pub fn exec(&self, options: ExecOptions, warn: Warn<'_>) -> Result<u8> {
        let ExecOptions {
            mut process,
            io,
            cgroup,
            ignore_paused,
        } = options;
        let allowed = [Status::Running, Status::Created, Status::Paused];
        let init = self
            .require("exec in", &allowed[..2 + usize::from(ignore_paused)])?
            .identity;
        let (record, init_pid) = (&self.record, init.pid());
        let inherited = &record.inherited;
        for (own, containers) in [
            (&mut process.selinux_label, &inherited.selinux_label),
            (&mut process.apparmor_profile, &inherited.apparmor_profile),
        ] {
            if given(own).is_none() {
                own.clone_from(containers);
            }
        }

        let kinds = Kinds::from_bits_retain(record.namespaces);
        let mut sandbox =
            lower::process::lower(&process, kinds.contains(Kinds::CLONE_NEWUSER), warn)?;
        record.adjust_groups(&mut sandbox);
        sandbox.namespaces = Namespaces {
            create: Kinds::empty(),
            ..Namespaces::default()
        };
        if !kinds.is_empty() {
            sandbox
                .namespaces
                .existing
                .push((kinds, Existing::Process(init)));
        }
        if kinds.contains(Kinds::CLONE_NEWUSER) {
            sandbox.namespaces.builder = sandbox.credentials.user.clone();
        }
        sandbox.root = Root::Joined {
            directory: record.covered_mount.map(|_| record.rootfs.clone()),
        };
        sandbox.cgroup = match cgroup {
            Some(path) => Cgroup::Below(record.cgroup.clone(), path),
            None if record.cgroup.is_empty() => Cgroup::Callers,
            None if record.cgroup.is_v2_leaf()? => Cgroup::Below(record.cgroup.clone(), "/".into()),
            None => Cgroup::Beside(record.cgroup.clone(), init_pid),
        };
        if let Some(flags) = inherited.filter_flags {
            let program = Program::from_bytes(&self.directory.read(state_directory::FILTER)?)
                .map_err(Error::new)?;
            sandbox.seccomp = lower::seccomp::stages(Filter { program, flags });
        }
        sandbox.process.new_keyring = inherited.new_keyring;
        sandbox.process.tuning.personality = inherited.personality;
        sandbox.process.tuning.memory_policy =
            (inherited.memory_policy.clone()).map(|(mode, nodes)| MemoryPolicy { mode, nodes });
        if let Some(affinity) = &process.exec_cpu_affinity {
            let tuning = &mut sandbox.process.tuning;
            tuning.first_cpus = units("process.execCPUAffinity.initial", &affinity.initial)?;
            tuning.cpus = units("process.execCPUAffinity.final", &affinity.last)?;
            tuning.resets_cpus = tuning.first_cpus.is_none();
        }
        io.prepare(&mut sandbox, 0)?;

        let plan = Plan::new(sandbox)?;
        let mut child = plan.spawn()?;
        let master = self.await_ready(&mut child, &io, (Status::Running, init_pid))?;
        io.write_pid_file(child.pid())?;
        child.start()?.finish(|_| Ok::<_, Error>(()))?;
        io.leave_or_wait(child, master)
    }
}
