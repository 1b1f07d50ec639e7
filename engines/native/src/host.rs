//! The host's programs and a private home, as the root of a sandbox that has no image.

use std::path::{Path, PathBuf};

use orka_host::host_path::{self, is_within};
use orka_policy::shadow::Reason;
use orka_policy::view::shares;
use orka_policy::{Caller, Job, View, toolchain};
use orka_runtime::sandbox::Action;

use crate::environment::{self, Environment};
use crate::layout::Layout;
use crate::{Error, caches, git, system};

/// Adds the host's programs and a private home. Returns the environment and the working directory.
pub(crate) fn add_to(
    layout: &mut Layout,
    job: &Job,
    caller: &Caller,
    view: &mut View,
) -> Result<(Environment, PathBuf), Error> {
    let trees = &view.trees;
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
    let workdir = view.workdir(job, caller, &home);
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
    let toolchains = toolchain::find(
        search,
        job.command.first().map_or("".as_ref(), |program| program),
    )?;
    layout.add_links(&toolchains.path_links);
    layout.show_all(toolchains.installations);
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
        .filter(|file| layout.shows_by_default(file))
    {
        view.shadows
            .hide(file, Reason::Policy("it holds a toolchain's credentials"))?;
    }

    let mut variables = toolchains.variables;
    variables.extend(caches::add_to(layout, caller, &mut view.pending_writes));
    variables.extend(git::add_to(
        layout,
        view,
        caller,
        Some(&host_home.real)
            .filter(|_| home == caller.home)
            .map(PathBuf::as_path),
    ));
    let environment = environment::build(job, caller, &home, variables, |file| layout.shows(file));
    Ok((environment, workdir))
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
