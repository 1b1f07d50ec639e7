//! The job's shadows, and what the user should hear about them.

use std::path::Path;

use orka_host::Printable;

use super::checked_out::is_from_sandbox;
use super::own_files;
use super::shares::{self, MountedTree};
use crate::shadow::{Known, Reason, Request, Shadows, literal_pattern};
use crate::{Caller, Error, Job, PendingWrite};

pub(super) fn find(
    job: &Job,
    caller: &Caller,
    trees: &[MountedTree],
    known: &Known,
    pending_writes: &mut Vec<PendingWrite>,
) -> Result<Shadows, Error> {
    let hosts: Vec<&Path> = trees.iter().map(|tree| tree.host.real.as_path()).collect();

    let request = Request {
        global_file: &caller.config_home().join("orka/orkashadow"),
        home: &caller.home,
        known,
        command_line: &job.shadows,
        settings_files: &job.settings_files,
        records: &caller.records(),
        is_from_sandbox: &|file, content| is_from_sandbox(file, content, caller),
    };
    let mut shadows = Shadows::find(&hosts, request)?;
    for file in shadows.distrusted() {
        let file = Printable(file);
        (caller.notify)(&format!(
            "ignoring the '!' lines of {file}, which a sandboxed command may have written; read it, then run: orka-run trust {file}"
        ));
    }
    unasked_for(&shadows).inspect(|notice| (caller.notify)(notice));
    for tree in trees
        .iter()
        .filter(|tree| tree.host.real != caller.current_directory)
    {
        shadowed_share(&tree.host.real, &shadows).inspect(|notice| (caller.notify)(notice));
    }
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

/// The user has named `path`, and so expects to see it.
fn shadowed_share(path: &Path, shadows: &Shadows) -> Option<String> {
    let (hidden_path, hidden) = shadows
        .covering(path)
        .filter(|(_, hidden)| hidden.reason.is_secret())?;
    let remedy = match &hidden.reason {
        Reason::Pattern(_) => {
            let name = literal_pattern(Path::new(hidden_path.file_name()?));
            format!(
                "; to show it, add --shadow '!{}'",
                name[1..].replace('\'', "?")
            )
        }
        _ => String::new(),
    };
    Some(format!(
        "{} is shared but reads as empty, because it is shadowed: {}{remedy}",
        Printable(path),
        hidden.reason
    ))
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
