//! Gitlinks: the entries of an index that make git enter another repository and obey its settings.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::format::config::Config;
use super::format::index::{Entry, Index};
use super::format::tree::GITLINK;
use super::repository::Repository;
use crate::context::Context;
use crate::files::{self, bytes_of};

/// Submodules nest no deeper than this.
const DEEPEST: usize = 16;

/// The real paths that the index of `repository` names as submodules.
pub(crate) fn of(repository: &Repository) -> io::Result<Vec<PathBuf>> {
    let index = Index::read(&repository.git_dir.join("index"), repository.hash_length())?;
    let gitlinks = index.entries().filter(is_gitlink);
    Ok(gitlinks
        .map(|entry| repository.work_tree.join(entry.path()))
        .collect())
}

pub(super) fn is_gitlink(entry: &Entry<'_>) -> bool {
    entry.mode() == GITLINK && entry.is_valid()
}

/// Whether `git_dir` is one of the host's that the command cannot write to, and is for `work_tree`.
pub(crate) fn is_module_of(
    git_dir: &Path,
    work_tree: &Path,
    context: Context<'_>,
) -> io::Result<bool> {
    if !context.is_in_git_dir(git_dir) || !super::repository::is_git_dir(git_dir)? {
        return Ok(false);
    }
    let repository = Repository::at(work_tree.to_owned(), git_dir.to_owned())?;
    Ok(git_dir == work_tree.join(".git") || repository.names_work_tree()?)
}

/// Whether the host's git would find no setting or hook of a command's in the submodule at `directory`.
pub(crate) fn is_safe_to_enter(directory: &Path, context: Context<'_>) -> io::Result<bool> {
    let mut pending = vec![(directory.to_owned(), 0)];
    while let Some((directory, depth)) = pending.pop() {
        if !files::exists(&directory.join(".git"))? {
            continue;
        }
        let Some(repository) = files::usable(Repository::of(&directory))?
            .flatten()
            .filter(|_| depth < DEEPEST)
        else {
            return Ok(false);
        };
        let is_own = repository.git_dir == directory.join(".git");
        let is_protected = is_module_of(&repository.git_dir, &directory, context)?;
        if !repository.links.is_empty()
            || !(is_protected || is_own && first_danger(&repository)?.is_none())
        {
            return Ok(false);
        }
        match files::usable(of(&repository))? {
            Some(inner) => pending.extend(inner.into_iter().map(|inner| (inner, depth + 1))),
            None => return Ok(false),
        }
    }
    Ok(true)
}

/// A file in `repository` that could make git run a program or reach other files, if there is one.
/// Only settings that are known to be harmless pass.
pub(crate) fn first_danger(repository: &Repository) -> io::Result<Option<PathBuf>> {
    let Repository {
        git_dir,
        common_dir,
        ..
    } = repository;
    if repository.layout_error.is_some() {
        return Ok(Some(git_dir.clone()));
    }
    for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
        let config = files::usable(Config::read(&file))?;
        let is_own = |key: &super::format::config::Setting| {
            key.is("core", "worktree")
                && repository.names_work_tree().is_ok_and(|is_named| is_named)
        };
        if !config.is_some_and(|config| {
            config
                .settings
                .iter()
                .all(|setting| setting.is_inert() || is_own(setting))
        }) {
            return Ok(Some(file));
        }
    }
    let hooks = files::list_if_usable(&common_dir.join("hooks"))?.into_iter();
    let hooks = hooks.filter(|(path, _)| !bytes_of(path).ends_with(b".sample"));
    // Git writes through a link, and a commit message can be a line of shell.
    let links = files::list_if_usable(git_dir)?
        .into_iter()
        .filter(|(_, kind)| *kind == FileType::Symlink);
    Ok(hooks.chain(links).map(|(path, _)| path).next())
}
