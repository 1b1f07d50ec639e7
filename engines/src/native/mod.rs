//! The native engine: a job becomes a [`Sandbox`] for the in-process runtime, with every layer on.

mod caches;
mod environment;
mod git;
mod image;
mod layout;
mod limits;
mod network;
mod seccomp;
mod session;
mod system;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_policy::Protection;
use orka_runtime::creations::Creations;
use orka_runtime::host_path::{self, is_within};
use orka_runtime::sandbox::{
    Action, Credentials, Descriptors, IdMaps, Init, Kinds, Landlock, Namespaces, Process,
    Supervision, Workdir,
};
use orka_runtime::shadow::{Reason, Shadows};
use orka_runtime::{Plan, Sandbox, toolchain, watch};

use crate::vacancies::Vacancies;
use crate::view::{View, shares, workdir};
use crate::{Caller, Error, Job, Network};
use layout::Layout;

pub use crate::Purpose;
pub use session::Session;

pub fn lower(job: &Job, caller: &Caller, purpose: Purpose) -> Result<Session, Error> {
    host_path::remembering(|| describe(job, caller, purpose))
}

fn describe(job: &Job, caller: &Caller, purpose: Purpose) -> Result<Session, Error> {
    let View {
        trees,
        mut shadows,
        git,
        mut notices,
    } = View::survey(job, caller, purpose)?;
    let seccomp = seccomp::filters(job, &mut notices)?;

    let mut layout = Layout::new(&trees);
    let (environment, workdir) = match &job.root {
        Some(root) => image::add_to(&mut layout, job, root, caller, &git)?,
        None => add_host(
            &mut layout,
            job,
            caller,
            purpose,
            &trees,
            &git,
            &mut shadows,
        )?,
    };
    layout.add_fixtures(&job.fixtures);
    let egress = network::add_to(&mut layout, job, caller)?;
    let mut sandbox = Sandbox {
        namespaces: namespaces(job, caller),
        filesystem: layout.into_operations(&shadows, &git),
        process: Process {
            program: job.command[0].clone(),
            arguments: job.command.clone(),
            environment,
            workdir: Workdir {
                candidates: vec![workdir],
                export: true,
            },
            descriptors: Descriptors::Only(job.descriptors.clone()),
            ..Process::default()
        },
        cgroup: limits::cgroup(&job.limits),
        credentials: Credentials::powerless(),
        seccomp,
        landlock: Landlock {
            // Those rules forbid mounting.
            filesystem: !job.allow_nested,
            scopes: true,
        },
        supervision: Supervision {
            init: Some(Init {
                title: "sandbox-init".into(),
                job_control: true,
                timeout: job.timeout,
                ..Init::default()
            }),
            die_with_launcher: true,
            leave_mounts_to_kernel: true,
            ..Supervision::default()
        },
        ..Sandbox::default()
    };
    if let Some(root) = &job.root {
        image::lay_under(&mut sandbox, root);
    }
    network::connect(&mut sandbox, job, egress.as_ref());
    let watched = shadows.need_watching();
    sandbox
        .supervision
        .handles
        .extend(watch::HANDLES.into_iter().filter(|_| watched));
    Ok(Session {
        records: caller.records(),
        vacancies: Vacancies::of(job, caller),
        writable: crate::view::journaled(job, &trees),
        creations: Creations::watch(&job.watched, &mut sandbox),
        plan: Plan::new(sandbox)?,
        egress,
        git,
        shadows,
        notices,
    })
}

type Environment = Vec<(OsString, OsString)>;

/// Adds the host's programs and a private home. Returns the environment and the working directory.
fn add_host(
    layout: &mut Layout,
    job: &Job,
    caller: &Caller,
    purpose: Purpose,
    trees: &[shares::Tree],
    git: &Protection,
    shadows: &mut Shadows,
) -> Result<(Environment, PathBuf), Error> {
    let system = system::add_to(layout, job, caller)?;
    system::add_devices(layout, job, caller)?;
    let host_home = host_path::resolve_as_far_as_it_exists(&caller.home)?;
    let home = add_home(layout, caller, &host_home, &system);
    system::add_accounts(layout, caller, &home);

    let path = environment::search_path(job, caller);
    // Earlier runs could write to the project, even if this one cannot.
    let project = shares::project_of(job, caller)?;
    let mut writable = shares::writable(trees);
    writable.extend(
        (!is_within(&host_home.real, project)
            && trees.iter().any(|tree| tree.host.real == project))
        .then_some(project),
    );
    let workdir = workdir(job, caller, trees, &home);
    let search = toolchain::Search {
        path,
        home: &host_home.real,
        workdir: &workdir,
        system: &system,
        writable: &writable,
        records: &caller.records(),
        config_home: &caller.config_home(),
        rustup_home: caller.variable("RUSTUP_HOME").map(Path::new),
    };
    let toolchains = toolchain::find(search, &job.command[0])?;
    layout.add_links(&toolchains.path_links);
    layout.mirror_all(toolchains.installations);
    for (dest, content) in toolchains.settings {
        layout.add(
            dest,
            Action::File {
                mode: 0o644,
                content: content.into(),
            },
        );
    }
    // Unless the user has asked for them, with the directory that they are in.
    for file in toolchains
        .credentials
        .into_iter()
        .filter(|file| layout.mirrors(file))
    {
        shadows.hide(file, Reason::Policy("it holds a toolchain's credentials"))?;
    }

    let mut variables = toolchains.variables;
    variables.extend(caches::add_to(layout, caller, purpose));
    variables.extend(git::add_to(
        layout,
        git,
        caller,
        Some(&host_home.real)
            .filter(|_| home == caller.home)
            .map(PathBuf::as_path),
    ));
    let environment = environment::build(job, caller, &home, variables, |file| layout.shows(file));
    Ok((environment, workdir))
}

fn namespaces(job: &Job, caller: &Caller) -> Namespaces {
    let mut create = Kinds::CLONE_NEWUSER
        | Kinds::CLONE_NEWNS
        | Kinds::CLONE_NEWPID
        | Kinds::CLONE_NEWIPC
        | Kinds::CLONE_NEWUTS
        | Kinds::CLONE_NEWCGROUP;
    create.set(Kinds::CLONE_NEWNET, job.network != Network::Host);
    Namespaces {
        create,
        id_maps: IdMaps::Caller {
            uid: caller.uid,
            gid: caller.gid,
        },
        ..Namespaces::default()
    }
}

/// Adds the private home, and returns its path.
fn add_home(
    layout: &mut Layout,
    caller: &Caller,
    resolved: &host_path::Resolved,
    system: &[PathBuf],
) -> PathBuf {
    // Service accounts have homes such as / and /usr/sbin, which cannot be covered.
    let is_needed = |path: &Path| {
        let in_system = system.iter().any(|directory| is_within(path, directory));
        let is_reserved = ["/etc", "/dev", "/proc"]
            .iter()
            .any(|directory| is_within(path, Path::new(directory)));
        is_reserved
            || path.parent().is_none()
            || (in_system && (system::is_program_directory(path) || !path.is_dir()))
    };
    if is_needed(&resolved.real) {
        let home = Path::new("/home").join(&caller.user);
        layout.add(home.clone(), Action::Scratch { mode: 0o700 });
        return home;
    }
    layout.add_links(&resolved.links);
    layout.add(&resolved.real, Action::Scratch { mode: 0o700 });
    caller.home.clone()
}
