//! Telling the user, after a run, about new files in the work trees that the host's git would obey.
//!
//! No mount can protect a name that does not exist yet, and nothing tells whether the command or
//! the user made the file. So it is reported, and left as it is.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::{Printable, describe};

use super::authorship::Authorship;
use super::committed::Committed;
use super::discovery::Discovery;
use super::repository::{Repository, is_git_dir};
use super::search::{self, Period};
use super::{clones, gitlinks};
use crate::context::Context;
use crate::files::{self, Item, Stamps};

const MOST_NOTICES: usize = 10;

/// What the user should hear about a run that began at `started`.
pub(crate) fn after_run(
    discovery: &Discovery,
    context: Context<'_>,
    started: SystemTime,
) -> Vec<String> {
    let period = Period::since(started);
    let is_protected = |path: &Path| {
        context.git_dirs.iter().any(|git_dir| git_dir == path)
            || context.shadows.covering(path).is_some()
    };
    let roots = context
        .trees
        .0
        .iter()
        .filter(|tree| tree.writable && !is_protected(&tree.path));
    let mut directories =
        search::find_repositories(roots.map(|tree| tree.path.as_path()), period, is_protected);
    directories.extend(discovery.missing_submodules.iter().cloned().map(Ok));

    let mut found = Vec::new();
    for directory in directories {
        found.push(
            directory.and_then(|directory| dangerous_in(&directory, discovery, context, period)),
        );
    }
    found.extend(
        discovery
            .watched
            .iter()
            .map(|path| dangerous_at(path, discovery, period)),
    );
    let notice = |found: io::Result<Option<PathBuf>>| match found {
        Ok(path) => Some(format!(
            "{} has changed during the run, and could make git run a program or reach other files; if you did not change it, read it before you run git there",
            Printable(path?)
        )),
        Err(error) => Some(format!(
            "cannot check what the run has left for git ({}); read it before you run git there",
            describe(&error)
        )),
    };
    let distinct = BTreeSet::from_iter(found.into_iter().filter_map(notice));
    let mut notices = Vec::from_iter(distinct);
    for file in &discovery.writable_pattern_files {
        let is_left = file.with_file_name(".git").exists();
        if is_left
            && (!file.exists() || period.saw_change(file).unwrap_or(true))
            && !is_committed(discovery, file)
        {
            notices.push(format!(
                "{} has changed during the run; read it before you start a sandbox there",
                Printable(file)
            ));
        }
    }
    if notices.len() > MOST_NOTICES + 1 {
        let more = notices.drain(MOST_NOTICES..).count();
        notices.push(format!(
            "and {more} more of git's files have changed likewise"
        ));
    }
    notices
}

/// A file that has changed, and that git would obey if it were run in `directory`.
fn dangerous_in(
    directory: &Path,
    discovery: &Discovery,
    context: Context<'_>,
    period: Period,
) -> io::Result<Option<PathBuf>> {
    let entry = directory.join(".git");
    if context.git_dirs.contains(&entry) {
        return Ok(None);
    }
    let repository = match files::usable(Repository::of(directory))?.flatten() {
        None if is_git_dir(directory)? => {
            Repository::at(directory.to_owned(), directory.to_owned())?
        }
        None => return Ok(None),
        Some(repository) => repository,
    };
    let git_dir = &repository.git_dir;
    if context.is_in_git_dir(git_dir) || !context.trees.can_write(git_dir) {
        let is_sound = !period.saw_change(&entry)?
            || gitlinks::is_module_of(git_dir, directory, context)?
            || repository.names_work_tree()?;
        return Ok((!is_sound).then_some(entry));
    }
    discovery.remember(directory);
    let config = repository.common_dir.join("config");
    // A temporary workspace has no journal, and needs no record either.
    if period.saw_change(&config)? && context.records.may_have_planted(&config) {
        Authorship::of(&repository.common_dir, context.records)?.suspect_config()?;
    }
    clones::complete(&repository.common_dir, repository.hash_length(), context)?;
    let Some(danger) = gitlinks::first_danger(&repository)? else {
        return Ok(None);
    };
    // A directory that is moved into place keeps the times of what is in it.
    let mut changed = [danger.clone(), config, repository.common_dir.join("hooks")].into_iter();
    let has_changed = changed.try_fold(period.saw_birth(git_dir)?, |any, path| {
        io::Result::Ok(any || period.saw_change(&path)?)
    })?;
    Ok((has_changed || entry != *git_dir && period.saw_change(&entry)?).then_some(danger))
}

/// A file at or in `path`, which is a hooks directory or an included file, that has changed on the
/// host other than by a checkout.
fn dangerous_at(path: &Path, discovery: &Discovery, period: Period) -> io::Result<Option<PathBuf>> {
    let Some(found) = files::resolve(path)? else {
        return Ok(None);
    };
    let inner = files::list_if_usable(&found.real)?
        .into_iter()
        .map(|(path, _)| path);
    let is_relinked = found
        .links
        .iter()
        .any(|link| period.saw_change(&link.path).unwrap_or(true));
    let is_new = is_relinked || period.saw_birth(&found.real)?;
    // In a held directory, a change is the user's or one that we have delivered.
    let is_held = discovery.held.contains(&found.real);
    for file in inner
        .chain([found.real.clone()])
        .filter(|file| !file.is_dir())
    {
        if (is_new || !is_held && period.saw_change(&file)?) && !is_committed(discovery, &file) {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

pub(crate) fn is_committed(discovery: &Discovery, path: &Path) -> bool {
    let check = || match (discovery.owner_of(path), Item::at(path)?) {
        (Some(owner), Some(item)) => {
            Committed::read(owner, &mut Stamps::default())?.has(path, &item)
        }
        _ => Ok(false),
    };
    check().unwrap_or(false)
}
