//! From a work tree to its git directories, and whether a pointer to them can be believed.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::config::Config;
use super::files::{self, bytes_of, path_of};
use crate::host_path::{self, Link, is_within};

/// Submodules nest no deeper than this, counting each part of their names.
pub(super) const DEEPEST_MODULE: usize = 64;

/// All paths are real.
#[derive(Debug)]
pub(super) struct Repository {
    /// What paths in the index and in history are relative to. For a bare repository, itself.
    pub(super) work_tree: PathBuf,
    /// Holds `HEAD` and the index.
    pub(super) git_dir: PathBuf,
    /// Holds objects, refs, hooks and `config`. It differs from `git_dir` in a linked worktree.
    pub(super) common_dir: PathBuf,
    /// The symbolic links on the way from the work tree to `git_dir`.
    pub(super) links: Vec<Link>,
    /// The file `config` alone, without what it includes.
    pub(super) config: Config,
    /// Why its layout is none that git makes, if so.
    pub(super) flaw: Option<io::Error>,
}

impl Repository {
    /// The repository that the `.git` in `work_tree` is or points at.
    pub(super) fn of(work_tree: &Path) -> Option<Self> {
        let entry = work_tree.join(".git");
        if files::kind(&entry)? == FileType::Directory {
            return Some(Self::at(work_tree.to_owned(), entry));
        }
        let mut target = host_path::resolve(&entry).ok()?;
        if !target.real.is_dir() {
            let pointer = files::text(&target.real);
            let named = path_of(without_line_break(pointer.strip_prefix(b"gitdir: ")?));
            let next = host_path::resolve(&work_tree.join(named)).ok()?;
            target.real = next.real;
            target.links.extend(next.links);
        }
        // Otherwise a pointer could have any directory hidden or written to as if it were git's.
        is_git_dir(&target.real).then(|| Self {
            links: target.links,
            ..Self::at(work_tree.to_owned(), target.real)
        })
    }

    pub(super) fn at(work_tree: PathBuf, git_dir: PathBuf) -> Self {
        let (common_dir, mut flaw) = match common_dir_of(&git_dir) {
            Ok(common_dir) => (common_dir, None),
            Err(error) => (git_dir.clone(), Some(error)),
        };
        let config = Config::read(&common_dir.join("config")).unwrap_or_else(|error| {
            flaw = Some(error);
            Config::default()
        });
        Self {
            work_tree,
            git_dir,
            common_dir,
            links: Vec::new(),
            config,
            flaw,
        }
    }

    /// The submodule whose git directory is `git_dir`, checked out or not.
    pub(super) fn module(outer_work_tree: &Path, outer_git_dir: &Path, git_dir: PathBuf) -> Self {
        let name = host_path::below(&git_dir, &outer_git_dir.join("modules"));
        let by_name = host_path::join(outer_work_tree, name.unwrap_or(Path::new("")));
        let mut module = Self::at(by_name, git_dir);
        if let Some(work_tree) = module.configured_work_tree() {
            module.work_tree = work_tree;
        }
        module
    }

    pub(super) fn is_linked(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// The bytes in an object's name.
    pub(super) fn hash_length(&self) -> usize {
        match self.config.value("extensions", "objectformat") {
            Some(b"sha256") => 32,
            _ => 20,
        }
    }

    fn configured_work_tree(&self) -> Option<PathBuf> {
        // A sparse checkout moves the setting to the other file.
        let moved = || {
            Config::read(&self.git_dir.join("config.worktree"))
                .ok()?
                .last("core", "worktree")
                .cloned()
        };
        let setting = self
            .config
            .last("core", "worktree")
            .cloned()
            .or_else(moved)?;
        let mut path = self.git_dir.clone();
        for part in path_of(setting.value.as_deref()?) {
            match part.as_encoded_bytes() {
                b".." => drop(path.pop()),
                b"." => {}
                _ => path.push(part),
            }
        }
        Some(path)
    }

    /// Why `common_dir`, which the user did not share, may not be mounted on the word of `.git`.
    /// The command can write that word, so the git directory has to name the work tree in turn.
    pub(super) fn reason_not_to_mount(&self) -> Option<&'static str> {
        let points_back = if self.is_linked() {
            let named = files::text(&self.git_dir.join("gitdir"));
            let named = self.git_dir.join(path_of(without_line_break(&named)));
            named.ends_with(".git") && self.leads_to_work_tree(&named)
        } else {
            self.configured_work_tree().as_ref() == Some(&self.work_tree)
        };
        let is_gits = |path: &Path| bytes_of(path).ends_with(b".git") || path.ends_with(".bare");
        let is_in_gits = |path: &Path| path.ends_with("modules") && path.ancestors().any(is_gits);
        let owner = self.common_dir.metadata().map(|metadata| metadata.uid());
        if self.flaw.is_some() || !is_git_dir(&self.common_dir) {
            Some("is not laid out as git does it")
        } else if !points_back {
            Some("does not name this directory as its work tree")
        } else if is_within(&self.work_tree, &self.common_dir) {
            Some("holds more than git's data")
        } else if !is_gits(&self.common_dir) && !self.common_dir.ancestors().any(is_in_gits) {
            Some("has a name that does not end in .git")
        } else if owner.ok() != Some(rustix::process::geteuid().as_raw()) {
            Some("belongs to another user")
        } else {
            None
        }
    }

    /// Whether the back-pointer `named` leads to the work tree. Git writes real paths, so
    /// a link on the way is one that came later.
    fn leads_to_work_tree(&self, named: &Path) -> bool {
        let resolved = named
            .parent()
            .and_then(|parent| host_path::resolve(parent).ok());
        resolved.is_some_and(|found| found.links.is_empty() && found.real == self.work_tree)
    }
}

fn without_line_break(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    line
}

/// Git lets `commondir` name any directory, but only ever writes it in `COMMON/worktrees/NAME`.
pub(super) fn common_dir_of(git_dir: &Path) -> io::Result<PathBuf> {
    let file = git_dir.join("commondir");
    let content = files::read(&file, files::LARGEST_TEXT)?.unwrap_or_default();
    let named = without_line_break(&content);
    if matches!(named, b"" | b"./") {
        return Ok(git_dir.to_owned());
    }
    let expected = common_dir_by_place(git_dir);
    match (expected, host_path::resolve(&git_dir.join(path_of(named)))) {
        (Some(expected), Ok(found)) if found.real == expected && found.links.is_empty() => {
            Ok(found.real)
        }
        _ => Err(files::about(
            &file,
            io::Error::other("git did not write it; remove it"),
        )),
    }
}

/// The common directory that `git_dir` has if it is a linked worktree's.
pub(super) fn common_dir_by_place(git_dir: &Path) -> Option<&Path> {
    git_dir
        .parent()
        .filter(|parent| parent.ends_with("worktrees"))?
        .parent()
}

/// Whether `path` has the names that git knows a git directory by.
pub(super) fn is_git_dir(path: &Path) -> bool {
    let has = |name| files::kind(&path.join(name)).is_some();
    has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

/// The git directories of the submodules that `git_dir` keeps, and the symbolic links among them.
pub(super) fn modules(git_dir: &Path) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let (mut found, mut links) = (Vec::new(), Vec::new());
    let top = git_dir.join("modules");
    let mut pending = Vec::from_iter(files::kind(&top).map(|kind| (top, kind, 0)));
    while let Some((path, kind, depth)) = pending.pop() {
        let holds =
            |name| files::kind(&path.join(name)).is_some_and(|kind| kind != FileType::Directory);
        match kind {
            FileType::Symlink => links.push(path),
            FileType::Directory if depth > DEEPEST_MODULE => return Err(files::damaged(&path)),
            FileType::Directory if depth > 0 && (holds("HEAD") || holds("config")) => {
                found.push(path)
            }
            FileType::Directory => {
                let inside = files::list(&path)?.into_iter();
                pending.extend(inside.map(|(path, kind)| (path, kind, depth + 1)));
            }
            _ => {}
        }
    }
    Ok((found, links))
}

/// The git directories of the linked worktrees of `common_dir`.
pub(super) fn worktrees(common_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = files::list(&common_dir.join("worktrees"))?.into_iter();
    Ok(entries
        .filter(|(_, kind)| *kind == FileType::Directory)
        .map(|(path, _)| path)
        .collect())
}
