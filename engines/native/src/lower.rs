//! From a job and its view to a [`Sandbox`] with every layer on.

use orka_policy::home::Home;
use orka_policy::{Caller, Job, Network, Node, View};
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{
    Action, Credentials, Descriptors, IdMaps, Init, Kinds, Landlock, Namespaces, Process,
    Supervision, Workdir,
};

use crate::egress::Egress;
use crate::layout::Layout;
use crate::logins::GitService;
use crate::secrets::Secrets;
use crate::{Error, host, image, limits, network, seccomp, watch};

/// Adds to `view` what the host's toolchains and the package caches call for. It writes nothing.
pub(crate) fn lower(
    job: &Job,
    caller: &Caller,
    view: &mut View,
    git: Option<&GitService>,
) -> Result<(Sandbox, Option<Egress>, Option<Secrets>), Error> {
    let seccomp = seccomp::filters(job, caller.notify)?;
    let mut layout = Layout::new(view.trees.clone());
    let (mut environment, workdir) = match &job.root {
        Some(root) => image::add_to(&mut layout, job, root, caller, view)?,
        None => host::add_to(&mut layout, job, caller, view)?,
    };
    layout.add_internal_mounts(&job.internal_mounts, &view.copies.substitutes);
    for (path, content) in &job.internal_files {
        let (mode, content) = (0o644, content[..].into());
        layout.add(path, Action::File { mode, content });
    }
    for (place, target) in job.homes.iter().flat_map(Home::files_outside) {
        layout.add_node(place, Node::Link(target));
    }

    git.map_or(Ok(()), |git| git.add_to(&mut layout))?;
    let mut egress = network::plan(job, caller)?;
    let secrets = Secrets::add_to(&mut layout, &mut environment, job, caller, view)?;
    if let (Some(egress), Some(secrets)) = (&mut egress, &secrets) {
        egress.intercept(secrets.interceptor());
    }

    let mut sandbox = Sandbox {
        namespaces: namespaces(job, caller),
        filesystem: layout.into_operations(view),
        process: Process {
            program: job.command.first().cloned().unwrap_or_default(),
            arguments: job.command.clone(),
            environment,
            workdir: Workdir {
                candidates: vec![workdir],
                export: true,
            },
            descriptors: Descriptors::Only(job.descriptors.clone()),
            // Root owns the host's node, and could change its mode or owner through a stream.
            reopen_null: caller.uid == 0,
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
                joinable: true,
                timeout: job.timeout,
                ..Init::default()
            }),
            die_with_launcher: true,
            leave_mounts_to_kernel: true,
            network_in_parallel: true,
            ..Supervision::default()
        },
        ..Sandbox::default()
    };
    if let Some(root) = &job.root {
        image::use_as_root(&mut sandbox, root, view);
        image::run_as(&mut sandbox, job, root)?;
    }
    if let Some(egress) = &egress {
        network::connect(&mut sandbox, job, egress);
    }
    let watched = view.shadows.need_watching();
    sandbox
        .supervision
        .handles
        .extend(watch::HANDLES.into_iter().filter(|_| watched));
    Ok((sandbox, egress, secrets))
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
