//! Coding agents: a [`Job`] that has the user's options gets an agent's command, keys and files.

mod definition;
mod home;
mod image;
mod inner_sandbox;
mod keys;
mod places;
mod project;
mod setup;
mod template;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{self, is_within};
use orka_policy::{Caller, InternalMount, Job, Project, Share, Variable};
use rustix::fs::Access;

use crate::{Engine, Error};
use places::Places;

pub use definition::{Agent, Agents};
pub use image::Verbosity;
pub use setup::{IMAGE_OPTIONS, ImageOptions, Setup};

/// Container engines pass on nothing by themselves; the native one has its own list.
const TERMINAL: [&str; 3] = ["TERM", "COLORTERM", "NO_COLOR"];

/// Read-only, whichever volume shows them.
const SYSTEM: [&str; 9] = [
    "/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/sbin", "/usr",
];

#[derive(Debug)]
pub struct Launch<'a> {
    pub agent: &'a Agent,
    pub engine: Engine,
    /// For the native engine, in place of the agent on `PATH`.
    pub program: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    /// If there are any, they are all that shows of the project.
    pub files: Vec<PathBuf>,
    /// For the project and all shares.
    pub read_only: bool,
}

impl Launch<'_> {
    /// Makes what has to exist on the host before [`Launch::complete`] looks. A dry run leaves this out.
    pub fn prepare(&self, job: &Job, caller: &Caller) -> Result<(), Error> {
        match job.project != Project::Writable
            || self.read_only
            || !self.files.is_empty()
            || job.discard_writes
        {
            true => Ok(()),
            false => project::make_room_for_worktree(self.agent, &self.arguments, job, caller),
        }
    }

    /// Adds the agent's command, variables and files to `job`. It only reads the host.
    pub fn complete(self, job: &mut Job, caller: &Caller) -> Result<(), Error> {
        host_path::remembering(|| {
            let agent = self.agent;
            add_trees(&self.files, self.read_only, job, caller)?;
            let program = match self.engine {
                Engine::Native => self.find_program(job, caller)?.into(),
                _ => agent.program.clone().into(),
            };
            let worktrees = project::share_worktrees(agent, job, caller);
            keys::add_to(job, agent, &self.arguments, self.engine, caller)?;
            let inherited = TERMINAL.iter().map(|&name| (name, None));
            let fixed = (agent.variables.iter()).map(|(name, value)| {
                (
                    name.as_str(),
                    template::expand(value, &caller.home, &|_| None),
                )
            });
            let variables = inherited.chain(fixed).map(|(name, value)| Variable {
                name: name.into(),
                value,
            });
            job.variables.splice(..0, variables);

            let mut places = Places::new(job, caller)?;
            for path in &agent.read_only {
                places.show_read_only(&places.on_host(path), places.inside(path))?;
            }
            (agent.directories.iter())
                .try_for_each(|directory| home::add(&mut places, directory))?;
            if let Some(home) = places.job.homes.first_mut() {
                let name = agent.worktrees.as_ref().and_then(|own| own.link.as_ref());
                home.link = name
                    .cloned()
                    .zip(worktrees.clone().map(PathBuf::into_os_string));
            }
            project::guard(&mut places, agent, worktrees)?;
            let for_sandbox = inner_sandbox::adapt(&mut places, agent, self.engine)?;
            let fixed = agent.arguments.iter().map(OsString::from).collect();
            job.command = [vec![program], fixed, for_sandbox, self.arguments].concat();
            Ok(())
        })
    }

    /// Also makes its installation read-only, since the project or a volume may hold it.
    fn find_program(&self, job: &mut Job, caller: &Caller) -> Result<PathBuf, Error> {
        let Agent { name, program, .. } = self.agent;
        let is_program = |path: &Path| {
            let allowed = rustix::fs::access(path, Access::EXEC_OK).map_err(Into::into);
            let found = host_path::if_reachable(path, allowed.and_then(|()| path.metadata()));
            found.map(|found| found.is_some_and(|found| found.is_file()))
        };
        let found = match &self.program {
            Some(path) => {
                let whole = caller.current_directory.join(path);
                is_program(&whole)?
                    .then_some(whole)
                    .ok_or_else(|| format!("{program}-path: {} is not a program", Printable(path)))
            }
            None => std::env::split_paths(caller.variable("PATH").unwrap_or_default())
                .filter(|directory| directory.is_absolute())
                .map(|directory| {
                    directory.join(
                        template::expand(program, &caller.home, &|_| None).unwrap_or_default(),
                    )
                })
                .find(|path| is_program(path).unwrap_or(false))
                .ok_or_else(
                    || match ["pi", "claude", "codex"].contains(&program.as_str()) {
                        true => format!("{program} is not on PATH, and {program}-path is not set"),
                        false => format!("{} is not on PATH", Printable(program)),
                    },
                ),
        };
        let found = found.map_err(|cause| {
            Error::Refused(match self.agent.installer() {
                Some(installer) => format!("{cause}; to install {name}, run: {installer}"),
                None => format!("{cause}; install it, or correct the agent {name} in config.yaml"),
            })
        })?;
        let real = host_path::resolve(&found)
            .map_err(Error::io("find", &found))?
            .real;
        let modules = real
            .ancestors()
            .filter(|part| part.ends_with("node_modules"))
            .last();
        let is_reachable = |path: &Path| {
            job.shares.iter().any(|share| share.writable)
                || is_within(path, &caller.current_directory)
        };
        let installation = [found.as_path()]
            .into_iter()
            .chain(modules)
            .filter(|path| is_reachable(path) || is_reachable(&real));
        let installation: Vec<PathBuf> = installation.map(Path::to_owned).collect();
        job.read_only.extend(installation);
        Ok(found)
    }
}

/// Applies [`Launch::files`] and [`Launch::read_only`], and keeps the system read-only in every share.
pub fn add_trees(
    files: &[PathBuf],
    read_only: bool,
    job: &mut Job,
    caller: &Caller,
) -> Result<(), Error> {
    let project = &caller.current_directory;
    if !files.is_empty() {
        job.project = Project::Absent;
        job.workdir = Some(host_path::join(
            project,
            job.workdir.as_deref().unwrap_or(Path::new("")),
        ));
        if project.parent().is_some() && *project != caller.home {
            job.internal_mounts.push(InternalMount {
                dest: project.clone(),
                host: None,
                writable: true,
            });
        }
        job.shares.extend(files.iter().map(|file| Share {
            host: file.clone(),
            dest: None,
            writable: true,
        }));
    } else if read_only {
        job.project = Project::ReadOnly;
    }
    for share in &mut job.shares {
        let real = host_path::resolve_as_far_as_it_exists(&project.join(&share.host))?.real;
        let is_users = is_within(&real, project) && project.parent().is_some()
            || is_within(&real, &caller.home);
        let is_system = real == Path::new("/opt")
            || !is_users
                && SYSTEM
                    .iter()
                    .any(|system| is_within(&real, Path::new(system)));
        share.writable &= !read_only && !is_system;
        if share.writable && real.parent().is_none() {
            for path in SYSTEM.iter().chain(&["/opt"]).map(PathBuf::from) {
                job.read_only
                    .extend(host_path::target_status(&path)?.map(|_| path));
            }
        }
    }
    Ok(())
}
