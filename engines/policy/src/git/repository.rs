//! From a work tree to its git directories, and whether a pointer to them can be believed.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Link, Resolved, is_within};
use rustix::fs::FileType;

use super::format::config::Config;
use crate::files::{self, bytes_of, path_of};

/// Submodules nest no deeper than this, counting each part of their names.
const DEEPEST_MODULE: usize = 64;
/// All paths are real.
#[derive(Debug)]
pub(crate) struct Repository {
    /// What paths in the index and in history are relative to. For a bare repository, itself.
    pub(crate) work_tree: PathBuf,
    /// Holds `HEAD` and the index.
    pub(crate) git_dir: PathBuf,
    /// Holds objects, refs, hooks and `config`. It differs from `git_dir` in a linked worktree.
    pub(crate) common_dir: PathBuf,
    /// The symbolic links on the way from the work tree to `git_dir`.
    pub(crate) links: Vec<Link>,
    /// The file `config` alone, without what it includes.
    pub(crate) config: Config,
    /// Set if git would not have laid the repository out like this.
    pub(crate) layout_error: Option<io::Error>,
}

impl Repository {
    /// The repository that the `.git` in `work_tree` is or points at.
    pub(crate) fn of(work_tree: &Path) -> io::Result<Option<Self>> {
        let kind = files::kind(&work_tree.join(".git"))?;
        kind.map_or(Ok(None), |kind| Self::with_git_entry(work_tree, kind))
    }

    /// As [`Repository::of`], for a `.git` of a known `kind`.
    pub(crate) fn with_git_entry(work_tree: &Path, kind: FileType) -> io::Result<Option<Self>> {
        let entry = work_tree.join(".git");
        match kind {
            FileType::Directory => Self::at(work_tree.to_owned(), entry).map(Some),
            _ => match follow_pointer(work_tree, &entry)? {
                // Otherwise a pointer could have any directory hidden or written to as if it were git's.
                Some(Resolved { real, links, .. }) if is_git_dir(&real)? => Ok(Some(Self {
                    links,
                    ..Self::at(work_tree.to_owned(), real)?
                })),
                _ => Ok(None),
            },
        }
    }

    pub(crate) fn at(work_tree: PathBuf, git_dir: PathBuf) -> io::Result<Self> {
        let mut layout_error = None;
        let mut note = |error| {
            if files::is_system_failure(&error) {
                return Err(error);
            }
            layout_error = Some(error);
            Ok(())
        };
        let common_dir =
            common_dir_of(&git_dir).or_else(|error| note(error).map(|()| git_dir.clone()))?;
        let config = Config::read(&common_dir.join("config"))
            .or_else(|error| note(error).map(|()| Config::default()))?;
        Ok(Self {
            work_tree,
            git_dir,
            common_dir,
            links: Vec::new(),
            config,
            layout_error,
        })
    }

    /// The submodule whose git directory is `git_dir`, checked out or not.
    pub(crate) fn module(
        outer_work_tree: &Path,
        outer_git_dir: &Path,
        git_dir: PathBuf,
    ) -> io::Result<Self> {
        let name = host_path::below(&git_dir, &outer_git_dir.join("modules"));
        let by_name = host_path::join(outer_work_tree, name.unwrap_or(Path::new("")));
        let mut module = Self::at(by_name, git_dir)?;
        if let Some(work_tree) = module.configured_work_tree()? {
            module.work_tree = work_tree;
        }
        Ok(module)
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.git_dir != self.common_dir
    }

    pub(crate) fn hash_length(&self) -> usize {
        hash_length(&self.config)
    }

    /// Whether its git directory names its work tree in turn.
    pub(crate) fn names_work_tree(&self) -> io::Result<bool> {
        if !self.is_linked() {
            return Ok(self.configured_work_tree()?.as_ref() == Some(&self.work_tree));
        }
        // Git writes real paths, so a link on the way is one that came later.
        let found = work_tree_of(&self.git_dir)?
            .map(|named| files::resolve(&named))
            .transpose()?
            .flatten();
        Ok(found.is_some_and(|found| found.links.is_empty() && found.real == self.work_tree))
    }

    fn configured_work_tree(&self) -> io::Result<Option<PathBuf>> {
        let moved;
        let mut named = self.config.value("core", "worktree");
        // A sparse checkout moves the setting to the other file.
        if named.is_none() {
            moved = Config::read_if_usable(&self.git_dir.join("config.worktree"))?;
            named = moved.value("core", "worktree");
        }
        Ok(named.map(|named| files::normalize(&self.git_dir.join(path_of(named)))))
    }

    /// Why `common_dir`, which the user did not share, may not be mounted just because `.git`
    /// points at it. A command can write that pointer, so the git directory has to name the work
    /// tree in turn.
    pub(crate) fn reason_not_to_mount(&self) -> io::Result<Option<&'static str>> {
        let has_git_name =
            |path: &Path| bytes_of(path).ends_with(b".git") || path.ends_with(".bare");
        let is_modules_dir =
            |path: &Path| path.ends_with("modules") && path.ancestors().any(has_git_name);
        let owner = files::status(&self.common_dir)?.map(|metadata| metadata.uid());
        Ok(
            if self.layout_error.is_some() || !is_git_dir(&self.common_dir)? {
                Some("is not laid out as git does it")
            } else if !self.names_work_tree()? {
                Some("does not name this directory as its work tree")
            } else if is_within(&self.work_tree, &self.common_dir) {
                Some("holds more than git's data")
            } else if !has_git_name(&self.common_dir)
                && !self.common_dir.ancestors().any(is_modules_dir)
            {
                Some("has a name that does not end in .git")
            } else if owner != Some(rustix::process::geteuid().as_raw()) {
                Some("belongs to another user")
            } else {
                None
            },
        )
    }
}

/// The bytes in the name of an object of a repository that has `config`.
pub(crate) fn hash_length(config: &Config) -> usize {
    match config.value("extensions", "objectformat") {
        Some(b"sha256") => 32,
        _ => 20,
    }
}

/// The git directory that a `.git` file with `content` in `work_tree` names. `None` for a path such
/// as `a/../b`, because a link could replace `a`.
pub(crate) fn named_by_pointer(content: &[u8], work_tree: &Path) -> Option<PathBuf> {
    let named = path_of(named_path(content.strip_prefix(b"gitdir: ")?));
    let mut descent = named.iter().skip_while(|part| *part == "..");
    descent
        .all(|part| part != "..")
        .then(|| files::normalize(&work_tree.join(named)))
}

/// Whether the `.git` in `work_tree` is a file that names `git_dir`, which need not exist.
pub(crate) fn points_at(work_tree: &Path, git_dir: &Path) -> io::Result<bool> {
    let named = named_by_pointer(&files::text(&work_tree.join(".git"))?, work_tree);
    Ok(named.is_some_and(|named| named == git_dir))
}

/// The work tree that a linked worktree's file `gitdir` with `content` names.
pub(crate) fn named_work_tree(content: &[u8], git_dir: &Path) -> Option<PathBuf> {
    let entry = files::normalize(&git_dir.join(path_of(named_path(content))));
    entry
        .parent()
        .filter(|_| entry.ends_with(".git") && !content.is_empty())
        .map(Path::to_owned)
}

/// The work tree that the linked worktree's `git_dir` names.
pub(crate) fn work_tree_of(git_dir: &Path) -> io::Result<Option<PathBuf>> {
    Ok(named_work_tree(
        &files::text(&git_dir.join("gitdir"))?,
        git_dir,
    ))
}

/// Where the `.git` at `entry` leads, as a link, a file with a path in it, or both.
fn follow_pointer(work_tree: &Path, entry: &Path) -> io::Result<Option<Resolved>> {
    let Some(mut first) = files::resolve(entry)? else {
        return Ok(None);
    };
    if files::kind(&first.real)? == Some(FileType::Directory) {
        return Ok(Some(first));
    }
    let pointer = files::text(&first.real)?;
    let Some(named) = pointer.strip_prefix(b"gitdir: ") else {
        return Ok(None);
    };
    let next = files::resolve(&work_tree.join(path_of(named_path(named))))?;
    Ok(next.map(|next| {
        first.links.extend(next.links);
        Resolved {
            real: next.real,
            ..first
        }
    }))
}

/// The path in one of git's files of a single line. Its strings end at a zero byte.
fn named_path(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    // Not memchr, whose first call asks the processor for its features: a hundredth of a launch.
    line.split(|&byte| byte == 0).next().unwrap_or(line)
}

/// Git lets `commondir` name any directory, but only ever writes it in `COMMON/worktrees/NAME`.
pub(crate) fn common_dir_of(git_dir: &Path) -> io::Result<PathBuf> {
    let file = git_dir.join("commondir");
    let content = files::read(&file, files::LARGEST_TEXT)?.unwrap_or_default();
    let named = named_path(&content);
    if matches!(named, b"" | b"./") {
        return Ok(git_dir.to_owned());
    }
    let expected = common_dir_by_path(git_dir);
    match (expected, files::resolve(&git_dir.join(path_of(named)))?) {
        (Some(expected), Some(found)) if found.real == expected && found.links.is_empty() => {
            Ok(found.real)
        }
        _ => Err(files::error_at(
            &file,
            io::Error::other("git did not write it; remove it"),
        )),
    }
}

/// The common directory that `git_dir` has if it is a linked worktree's.
pub(crate) fn common_dir_by_path(git_dir: &Path) -> Option<&Path> {
    git_dir
        .parent()
        .filter(|parent| parent.ends_with("worktrees"))?
        .parent()
}

/// Whether `path` has the names that git knows a git directory by.
pub(crate) fn is_git_dir(path: &Path) -> io::Result<bool> {
    let has = |name| files::exists(&path.join(name));
    Ok(has("HEAD")? && (has("objects")? && has("refs")? || has("commondir")?))
}

/// The git directories of the submodules in `git_dir`. `enter` is called with each directory before
/// it is read.
pub(crate) fn modules(git_dir: &Path, enter: &mut dyn FnMut(&Path)) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut pending) = (Vec::new(), vec![(git_dir.join("modules"), 0)]);
    while let Some((path, depth)) = pending.pop() {
        let has_file = |name| {
            io::Result::Ok(
                files::kind(&path.join(name))?.is_some_and(|kind| kind != FileType::Directory),
            )
        };
        if depth > 0 && (has_file("HEAD")? || has_file("config")?) {
            found.push(path);
        } else if depth < DEEPEST_MODULE {
            enter(&path);
            let inside = files::directories(files::list_if_usable(&path)?);
            pending.extend(inside.map(|path| (path, depth + 1)));
        }
    }
    Ok(found)
}

/// The git directories of the linked worktrees of `common_dir`.
pub(crate) fn worktrees(common_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = files::list_if_usable(&common_dir.join("worktrees"))?;
    Ok(files::directories(entries).collect())
}
