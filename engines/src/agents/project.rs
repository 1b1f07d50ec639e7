//! What agents obey in a project, and the work trees that one makes for itself.

use std::ffi::OsString;
use std::path::PathBuf;

use orka_host::host_path::is_within;
use orka_host::user_file::make_private_directory;
use orka_policy::home::built_in::{DEFINITIONS, list};
use orka_policy::{Caller, Job, Project, Share};

use super::Agent;
use super::places::{self, Places};
use crate::Error;

/// Guards the files of every known agent, since the user may start any of them on the host.
pub(super) fn guard(
    places: &mut Places<'_>,
    agent: &Agent,
    worktrees: Option<PathBuf>,
) -> Result<(), Error> {
    let built_in = DEFINITIONS
        .iter()
        .flat_map(|(_, text)| list(text, "project"));
    let mut names = Vec::from_iter(agent.project.iter().map(String::as_str));
    names.extend(built_in.map(|name| -> &str { name }));
    names.sort_unstable();
    names.dedup();
    let project = places.caller.current_directory.clone();
    // Those outside the project are for the sandbox alone: the agent on the host has others.
    let worktrees = worktrees
        .into_iter()
        .filter(|parent| is_within(parent, &project))
        .flat_map(|parent| parent.read_dir())
        .flatten()
        .flatten();
    let worktrees = worktrees.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    for root in [project.clone()]
        .into_iter()
        .chain(worktrees.map(|entry| entry.path()))
    {
        // In the home these names are the agents' own directories, which the user has then shared by name.
        if places.can_write(&root) && root != places.caller.home {
            names
                .iter()
                .try_for_each(|name| places.guard(&root.join(name)))?;
        }
    }
    Ok(())
}

/// Makes the directory for the agent's work trees, if it may come to need one. Where the host lacks it,
/// a work tree would be made in a private copy.
pub(super) fn make_room_for_worktree(
    agent: &Agent,
    arguments: &[OsString],
    job: &Job,
    caller: &Caller,
) -> Result<(), Error> {
    let Some(worktrees) = &agent.worktrees else {
        return Ok(());
    };
    let is_option = |word: &OsString| {
        let name = word.as_encoded_bytes().split(|&byte| byte == b'=').next();
        worktrees
            .options
            .iter()
            .any(|option| name == Some(option.as_bytes()))
    };
    if !worktrees.options.is_empty() && !arguments.iter().any(is_option) {
        return Ok(());
    }
    let path = places::on_host(&worktrees.path, job, caller);
    let found = orka_host::host_path::resolve_as_far_as_it_exists(&path)?;
    let real = caller.refuse_planted(&path, found)?.real;
    make_private_directory(&real).map_err(Error::io("create", path))
}

/// Shares the directory of the agent's work trees, if it exists.
pub(super) fn share_worktrees(agent: &Agent, job: &mut Job, caller: &Caller) -> Option<PathBuf> {
    let worktrees = agent
        .worktrees
        .as_ref()
        .filter(|_| job.project == Project::Writable && !job.discard_writes)?;
    let path = places::on_host(&worktrees.path, job, caller);
    // A link in a project can come from anybody, and lead anywhere.
    let is_in_project = is_within(&path, &caller.current_directory);
    if !path.is_dir() || is_in_project && path.canonicalize().is_ok_and(|real| real != path) {
        return None;
    }
    job.shares.push(Share {
        host: path.clone(),
        dest: None,
        writable: true,
    });
    Some(path)
}
