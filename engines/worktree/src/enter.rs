//! Moving a job from the user's checkout into a private work tree.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{self, below};
use orka_policy::shadow::{Cover, Origin, Reason, Shadows, literal_pattern};
use orka_policy::{Caller, Job, view};

use crate::{Error, Repository};

/// A work tree that has been made for a job, and is removed again unless it is [kept](Entered::keep).
#[derive(Debug)]
#[must_use]
pub struct Entered {
    /// The caller, as if in the work tree.
    pub caller: Caller,
    made: Option<Made>,
    is_kept: Cell<bool>,
}

#[derive(Debug)]
struct Made {
    name: OsString,
    has_new_branch: bool,
    /// The caller in the user's checkout.
    origin: Caller,
}

/// Makes or resumes the work tree `name`, and changes `job` to run there. A dry run makes nothing.
///
/// Resuming runs no other program.
pub fn enter(
    name: &OsStr,
    job: &mut Job,
    caller: &Caller,
    is_dry_run: bool,
) -> Result<Entered, Error> {
    let repository = Repository::around(caller)?;
    let (path, checkout) = (repository.place_of(name)?, repository.worktrees.checkout());
    let mut entered = Entered {
        caller: caller.clone(),
        made: None,
        is_kept: Cell::new(false),
    };
    job.whole_repository = true;
    // The patterns are read first, so that a mistake in one leaves nothing behind.
    let shadows = view::shadows_in(checkout, job, caller)?;
    let lock = (!is_dry_run).then(|| repository.lock()).transpose()?;
    if !repository.worktrees.has(&path)? {
        let (shown_name, shown_path) = (Printable(name), Printable(&path));
        let Some(lock) = &lock else {
            (caller.notify)(&format!(
                "the worktree {shown_name} would be made in {shown_path}; below, your checkout stands in for it"
            ));
            return Ok(entered);
        };
        let has_new_branch = repository.add(name, lock)?;
        entered.made = Some(Made {
            name: name.to_owned(),
            has_new_branch,
            origin: caller.clone(),
        });
        let branch = if has_new_branch {
            "a new branch"
        } else {
            "its branch"
        };
        (caller.notify)(&format!(
            "made the worktree {shown_name} on {branch}, without your uncommitted files, in {shown_path}"
        ));
    }

    // A command may have put a link in the work tree, which must not decide what is shared.
    let counterpart = |original: &Path| {
        let moved = host_path::join(&path, below(original, checkout)?);
        moved
            .canonicalize()
            .is_ok_and(|real| real == moved)
            .then_some(moved)
    };
    let here = &caller.current_directory;
    let relocate = |typed: &mut PathBuf| {
        *typed = here.join(&typed);
        if let Some(moved) = typed
            .canonicalize()
            .ok()
            .and_then(|real| counterpart(&real))
        {
            *typed = moved;
        }
    };
    job.shares
        .iter_mut()
        .for_each(|share| relocate(&mut share.host));
    job.workdir
        .iter_mut()
        .filter(|chosen| chosen.is_absolute())
        .for_each(relocate);
    job.reporting
        .file
        .iter_mut()
        .for_each(|file| *file = here.join(&file));
    job.started_in.get_or_insert_with(|| checkout.to_owned());
    let missed = missed_secrets(&shadows, checkout, &path, job, caller)?;
    job.shadows.splice(..0, missed);
    entered.caller.current_directory = counterpart(here)
        .filter(|moved| moved.is_dir())
        .unwrap_or(path);
    Ok(entered)
}

/// Patterns for the `shadows` of the user's `checkout` that would not apply in `work_tree`, where
/// git's history would then show them. That is so for a pattern that gives a whole path, and for the
/// built-in ones, which are only about the files that exist.
fn missed_secrets(
    shadows: &Shadows,
    checkout: &Path,
    work_tree: &Path,
    job: &Job,
    caller: &Caller,
) -> Result<Vec<String>, Error> {
    let is_users = |reason: &Reason| matches!(reason, Reason::Pattern(pattern) if pattern.origin != Origin::BuiltIn);
    let has_patterns = shadows.hidden().any(|(_, hidden)| is_users(&hidden.reason));
    let there = has_patterns
        .then(|| view::shadows_in(work_tree, job, caller))
        .transpose()?;
    let matcher = there
        .map(|there| there.search().matcher())
        .unwrap_or_default();
    let missed = shadows.hidden().filter_map(|(path, hidden)| {
        let relative = below(path, checkout).filter(|relative| *relative != "")?;
        let reason_there = matcher.reason_for(
            &work_tree.join(relative),
            matches!(hidden.cover, Cover::Directory(_)),
        );
        let is_secret = matches!(hidden.reason, Reason::Pattern(_) | Reason::Alias(_));
        (is_secret && !reason_there.as_ref().is_some_and(is_users))
            .then(|| literal_pattern(relative))
    });
    Ok(missed.collect())
}

impl Entered {
    /// Call it once the job is about to run.
    pub fn keep(&self) {
        self.is_kept.set(true);
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let Some(Made {
            name,
            has_new_branch,
            origin,
        }) = self.made.as_ref().filter(|_| !self.is_kept.get())
        else {
            return;
        };
        let _ = Repository::around(origin).and_then(|repository| {
            repository.remove(name, false)?;
            (origin.notify)(&format!("removed the worktree {} again", Printable(name)));
            // Git refuses this if another launch has put a commit on the branch.
            has_new_branch
                .then(|| repository.git()?.run(&[&"branch", &"-d", name]))
                .transpose()
        });
    }
}
