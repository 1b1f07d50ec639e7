//! The job's shadows, and what the user should hear about them.

use std::path::Path;

use orka_host::Printable;
use orka_host::host_path::below;

use super::own_files;
use super::shares::{self, MountedTree};
use crate::shadow::{Reason, Request, Shadows};
use crate::{Caller, Error, Job, PendingWrite};

pub(super) fn find(
    job: &Job,
    caller: &Caller,
    trees: &[MountedTree],
    pending_writes: &mut Vec<PendingWrite>,
) -> Result<Shadows, Error> {
    let hosts: Vec<&Path> = trees.iter().map(|tree| tree.host.real.as_path()).collect();
    refuse_host_paths(&job.shadows, &hosts)?;
    let request = Request {
        global_file: &caller.config_home().join("orka/orkashadow"),
        command_line: &job.shadows,
        settings_files: &job.settings_files,
        records: &caller.records(),
    };
    let mut shadows = Shadows::find(&hosts, request)?;
    for file in shadows.distrusted() {
        let file = Printable(file);
        (caller.notify)(&format!(
            "ignoring the '!' lines of {file}, which a sandboxed command may have written; read it, then run: orka-run trust {file}"
        ));
    }
    unasked_for(&shadows).inspect(|notice| (caller.notify)(notice));
    let approvals = shadows
        .new_approvals()
        .iter()
        .filter(|_| job.temporary_state.is_none());
    pending_writes.extend(approvals.cloned().map(PendingWrite::OptionalFile));
    let writable = shares::writable(trees);
    own_files::guard(caller, &writable, &mut shadows, pending_writes)?;
    for file in job.settings_files.iter().filter(|file| file.confines) {
        shadows.make_read_only(&file.path)?;
    }
    // A mount stops a rename only in its own namespace, and a nested one can do without it.
    if job.allow_nested
        && let Some(path) = writable.iter().find_map(|tree| shadows.first_in(tree))
    {
        return Err(Error::Nested(path));
    }

    Ok(shadows)
}

/// `--shadow $PWD/key` would hide nothing, since a leading slash means the root of each tree.
fn refuse_host_paths(patterns: &[String], trees: &[&Path]) -> Result<(), Error> {
    let can_match = |prefix: &Path| {
        let relative = prefix.strip_prefix("/").unwrap_or(prefix);
        trees.iter().any(|tree| tree.join(relative).exists())
    };
    for pattern in patterns {
        let meant = trees.iter().find_map(|tree| {
            below(Path::new(pattern), tree).filter(|rest| *rest != "" && !can_match(tree))
        });
        if let Some(rest) = meant {
            return Err(Error::HostPathAsPattern {
                pattern: pattern.clone(),
                meant: rest.to_owned(),
            });
        }
    }
    Ok(())
}

/// What is hidden with no pattern to show for it would otherwise be a puzzle.
fn unasked_for(shadows: &Shadows) -> Option<String> {
    let mut unasked = shadows
        .hidden()
        .filter(|(_, hidden)| matches!(hidden.reason, Reason::Unlistable | Reason::TooDeep));
    let (path, hidden) = unasked.next()?;
    let others = match unasked.count() {
        0 => String::new(),
        count => format!(" (and {count} more; see --dry-run)"),
    };
    Some(format!(
        "{} is hidden: {}{others}",
        Printable(path),
        hidden.reason
    ))
}
