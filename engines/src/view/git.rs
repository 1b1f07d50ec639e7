//! The private copies of a job's git directories and other held places.

use std::ffi::OsString;
use std::path::Path;

use orka_policy::git::Account;
use orka_policy::{Protection, Request};
use orka_runtime::shadow::Shadows;
use orka_runtime::{Outcome, Printable};

use super::shares::Tree;
use crate::{Caller, Error, Job, Purpose};

/// Who commits, for those who say it in the environment.
const IDENTITY: [&str; 4] = [
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
];

/// Adds to `shadows` what to hide and guard, and to `trees` the git directories that lie elsewhere.
pub(super) fn protect(
    job: &Job,
    caller: &Caller,
    purpose: Purpose,
    trees: &mut Vec<Tree>,
    shadows: &mut Shadows,
    notices: &mut Vec<String>,
) -> Result<Protection, Error> {
    let project = &caller.current_directory;
    let system_file = caller
        .variable("GIT_CONFIG_SYSTEM")
        .map_or(Path::new("/etc/gitconfig"), Path::new);
    let skips_system = caller
        .variable("GIT_CONFIG_NOSYSTEM")
        .is_some_and(|value| !["", "0", "false"].iter().any(|no| value == *no));
    let request = Request {
        trees: trees
            .iter()
            .map(|tree| orka_policy::Tree {
                path: tree.host.real.clone(),
                writable: tree.writable,
            })
            .collect(),
        project,
        is_project_moved: trees
            .iter()
            .any(|tree| tree.host.real == *project && tree.dest != *project),
        held: &job.held,
        watched: &job.watched,
        account: Account {
            home: &caller.home,
            config_home: &caller.config_home(),
            global_file: caller.variable("GIT_CONFIG_GLOBAL"),
            system_file: (!skips_system).then_some(system_file),
        },
        state: &job
            .scrap
            .clone()
            .unwrap_or_else(|| caller.state_directory()),
        cache: &job
            .scrap
            .clone()
            .unwrap_or_else(|| caller.cache_home().join("orka")),
        records: caller.records(),
        shows_history: job.git_history,
        is_dry_run: purpose == Purpose::Describe,
    };
    let mut protection = Protection::plan(request, shadows)?;
    notices.append(&mut protection.notices);
    for (host, writable) in &protection.mounts {
        trees.retain(|tree| tree.dest != host.real || tree.writable);
        if !trees.iter().any(|tree| tree.dest == host.real) {
            trees.push(Tree {
                host: host.clone(),
                dest: host.real.clone(),
                writable: *writable,
                discards_writes: job.discard_writes && !writable,
            });
        }
    }
    Ok(protection)
}

pub(crate) fn variables(protection: &Protection, caller: &Caller) -> Vec<(&'static str, OsString)> {
    let mut variables = protection.variables();
    variables.extend(
        IDENTITY
            .iter()
            .filter_map(|&name| Some((name, caller.variable(name)?.to_owned()))),
    );
    variables
}

/// After a run that has failed in a subdirectory, says how to show the rest of its repository.
pub(crate) fn explain_failure(protection: &Protection, outcome: Outcome, notify: fn(&str)) {
    if let (Some(root), Outcome::Exited(1..=128)) = (&protection.outer_work_tree, outcome) {
        notify(&format!(
            "the rest of the repository at {}, with its git data, is outside the sandbox; --repo shows it",
            Printable(root)
        ));
    }
}
