//! The host's programs and a private home, as the root of a sandbox that has no image.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, is_within};
use orka_policy::shadow::Reason;
use orka_policy::toolchain::{self, Toolchains};
use orka_policy::view::shares;
use orka_policy::{Caller, Job, Node, View};
use orka_runtime::sandbox::Action;

use crate::environment::{self, Environment};
use crate::layout::Layout;
use crate::{Error, caches, etc, git, system};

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
        caller,
        path,
        home: &host_home.real,
        project,
        workdir: &workdir,
        system: &system,
        writable: &writable,
        records: &caller.records(),
    };
    let (cargo_home, command) = (
        search.cargo_home(),
        job.command.first().map_or("".as_ref(), OsString::as_os_str),
    );
    let mut found = toolchain::find(search, command, &mut view.pending_writes)?;
    let has_own_home = home == caller.home;
    let private_home = if has_own_home { &host_home.real } else { &home };

    let is_cargo_home_elsewhere = found.package_managers.iter().any(|name| name == "cargo")
        && !is_within(&cargo_home, private_home)
        && cargo_home.is_dir();
    if is_cargo_home_elsewhere {
        // cargo has to write there, so only its programs come from the host.
        layout.add(&cargo_home, Action::Scratch { mode: 0o755 });
        found.shown.push(cargo_home.join("bin"));
        found.shown.retain(|path| path.exists());
    }
    let mut variables = caches::add_to(layout, caller, private_home, &cargo_home, &mut found, view);
    add_toolchains(layout, &mut found, view)?;
    variables.extend(
        found
            .variables
            .into_iter()
            .map(|(name, value)| (name.into(), value)),
    );
    variables.extend(
        has_own_home
            .then(|| {
                caller
                    .variable("CARGO_HOME")
                    .map(|_| ("CARGO_HOME".into(), cargo_home.into()))
            })
            .flatten(),
    );
    let for_git = git::add_to(
        layout,
        view,
        caller,
        has_own_home.then_some(&host_home.real),
        false,
    );
    variables.extend(
        for_git
            .into_iter()
            .map(|(name, value)| (name.into(), value)),
    );

    // A service account's shell would end every command that a program starts through it.
    let is_shell = |shell: &&Path| {
        !shell.ends_with("nologin") && !shell.ends_with("false") && layout.shows(shell)
    };
    let shells = caller
        .account_shell
        .as_deref()
        .into_iter()
        .chain(caller.variable("SHELL").map(Path::new));
    let shell = shells
        .into_iter()
        .find(is_shell)
        .unwrap_or(Path::new("/bin/sh"));
    etc::add_to(layout, job, caller, &home, shell, view)?;
    let environment = environment::build(job, caller, &home, variables, |file| layout.shows(file));
    Ok((environment, workdir))
}

fn add_toolchains(
    layout: &mut Layout,
    found: &mut Toolchains,
    view: &mut View,
) -> Result<(), Error> {
    let shown = found.shown.drain(..).map(|real| Resolved {
        real,
        ..Resolved::default()
    });
    // The copy of /etc has its own links.
    found
        .links
        .retain(|link| !is_within(&link.path, Path::new("/etc")));
    layout.show_all(
        shown
            .filter(|shown| !is_within(&shown.real, Path::new("/etc")))
            .collect(),
    );
    layout.add_links(&found.links);
    for (dest, content) in found.settings.drain(..) {
        if layout.can_make(dest.as_ref()) {
            layout.add_node(dest.into(), Node::text(content));
        }
    }
    // Unless the user has asked for these files, with the directory that they are in.
    for (file, content) in found.replaced.drain(..) {
        if layout.shows_by_default(file.as_ref()) {
            layout.add(
                file,
                Action::BoundFile {
                    mode: 0o644,
                    content: content.into(),
                    read_only: true,
                },
            );
        }
    }
    for (file, reason) in found
        .hidden
        .drain(..)
        .filter(|(file, _)| layout.shows_by_default(file.as_ref()))
    {
        view.shadows
            .hide(file.into(), Reason::Policy(reason.into()))?;
    }
    Ok(())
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
