//! Adding, examining and removing a repository's private work trees.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::{FileError, Printable, user_file};
use orka_policy::Caller;
use orka_policy::worktrees::Worktrees;

use crate::Error;
use crate::git::Git;

/// Files beside the work trees. No branch's name can start with a dot.
const LOCK: &str = ".lock";
/// It has the name of the work tree that is being made, so that a killed launch leaves no half of one in use.
const UNFINISHED: &str = ".unfinished";

/// The repository that the current directory is in.
#[derive(Debug)]
pub struct Repository<'a> {
    pub(crate) worktrees: Worktrees,
    caller: &'a Caller,
}

/// What a private work tree holds.
#[derive(Debug, Default)]
pub struct State {
    pub path: PathBuf,
    /// Whether its directory has been deleted.
    pub is_missing: bool,
    pub is_running: bool,
    /// `None` if `HEAD` is detached.
    pub branch: Option<OsString>,
    /// How many of its commits the user's checkout lacks.
    pub unmerged: usize,
    /// What removing it would lose, worded to follow "it has".
    pub at_risk: Option<&'static str>,
}

impl<'a> Repository<'a> {
    pub fn around(caller: &'a Caller) -> Result<Self, Error> {
        let worktrees = Worktrees::around(caller)?
            .ok_or_else(|| Error::NoRepository(caller.current_directory.clone()))?;
        Ok(Self { worktrees, caller })
    }

    pub fn names(&self) -> Result<Vec<OsString>, Error> {
        Ok(self
            .worktrees
            .names()?
            .into_iter()
            .map(OsString::from)
            .collect())
    }

    /// Where the work tree `name` is or would be.
    pub(crate) fn place_of(&self, name: &OsStr) -> Result<PathBuf, Error> {
        self.worktrees
            .path_of(name)
            .ok_or_else(|| Error::BadName(name.to_owned()))
    }

    /// Where the work tree `name` is.
    pub fn find(&self, name: &OsStr) -> Result<PathBuf, Error> {
        let path = self.place_of(name)?;
        let is_known = self.names()?.iter().any(|known| known == name);
        is_known
            .then_some(path)
            .ok_or_else(|| Error::Unknown(name.to_owned()))
    }

    /// Keeps other launches from adding or removing a work tree, until the file is closed.
    pub(crate) fn lock(&self) -> Result<File, Error> {
        let (directory, path) = (
            &self.worktrees.directory,
            self.worktrees.directory.join(LOCK),
        );
        user_file::make_private_directory(directory).map_err(FileError::of("create", directory))?;
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path);
        let file = file.and_then(|file| file.lock().map(|()| file));
        let file = file.map_err(FileError::of("lock", path))?;
        if let Ok(name) = fs::read(directory.join(UNFINISHED)) {
            self.abandon(OsStr::from_bytes(&name))?;
        }
        Ok(file)
    }

    /// Removes what there is of a work tree in which no command has run yet.
    fn abandon(&self, name: &OsStr) -> Result<(), Error> {
        // Git cannot do this, because it refuses the files that a killed `git worktree add` leaves.
        if let Some(path) = self.worktrees.path_of(name) {
            let git_dir = self.worktrees.git_dir_of(&path)?;
            for directory in git_dir.into_iter().chain([path]) {
                match fs::remove_dir_all(&directory) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    removed => removed.map_err(FileError::of("remove", directory))?,
                }
            }
        }
        let marker = self.worktrees.directory.join(UNFINISHED);
        Ok(fs::remove_file(&marker).map_err(FileError::of("remove", marker))?)
    }

    pub(crate) fn git<'lock>(&self) -> Result<Git<'lock>, Error> {
        Git::new(&self.worktrees, self.caller)
    }

    /// Adds the work tree `name`, with the `lock` held. Returns whether its branch is new too.
    pub(crate) fn add(&self, name: &OsStr, lock: &File) -> Result<bool, Error> {
        let git = self.git()?.holding(lock);
        let (path, branch) = (self.place_of(name)?, branch_ref(name));
        let above = path
            .ancestors()
            .skip(1)
            .take_while(|above| *above != self.worktrees.directory);
        let mut outer = above.filter(|above| above.join(".git").exists());
        // An empty directory is what a removed `NAME/OTHER` leaves.
        let _ = fs::remove_dir(&path);
        if let Some(taken) = outer
            .next()
            .or(path.symlink_metadata().ok().map(|_| &*path))
        {
            return Err(Error::InTheWay(taken.to_owned()));
        } else if self.find(name).is_ok() {
            git.run(&[&"worktree", &"remove", &path])?;
        }
        let is_new = !git.resolves(&branch)?;
        if is_new {
            git.run(&[&"branch", &name, &start_of(name, &git)?])?;
        } else if let Some(path) = work_tree_on(&branch, &git)? {
            return Err(Error::CheckedOut {
                name: name.to_owned(),
                path,
            });
        }
        let marker = self.worktrees.directory.join(UNFINISHED);
        let check_out = || {
            fs::write(&marker, name.as_bytes()).map_err(FileError::of("create", &marker))?;
            git.run(&[
                &"worktree",
                &"add",
                &"--quiet",
                &"--no-checkout",
                &path,
                &name,
            ])?;
            let git = git.in_work_tree(&path)?;
            git.run(&[&"reset", &"--quiet", &"--hard"])?;
            for filter in &git.filters {
                (self.caller.notify)(&format!(
                    "the filter {} was not run for the worktree, so its files there are as git stores them",
                    Printable(filter)
                ));
            }
            Ok::<_, Error>(fs::remove_file(&marker).map_err(FileError::of("remove", &marker))?)
        };
        check_out().map(|()| is_new).inspect_err(|_| {
            if self.abandon(name).is_ok() && is_new {
                let _ = git.run(&[&"branch", &"-D", &name]);
            }
        })
    }

    pub fn state_of(&self, name: &OsStr) -> Result<State, Error> {
        let path = self.find(name)?;
        if path.symlink_metadata().is_err() {
            return Ok(State {
                path,
                is_missing: true,
                ..State::default()
            });
        } else if !self.worktrees.has(&path)? {
            return Err(Error::Distrusted {
                path,
                reason: "its .git does not lead to this repository; see git worktree repair",
            });
        }
        let outer = self.git()?;
        let git = outer.in_work_tree(&path)?;
        let branch = git.run(&[&"branch", &"--show-current"])?;
        let branch = Some(branch.trim_ascii_end()).filter(|name| !name.is_empty());
        let count = |others: &[&dyn AsRef<OsStr>]| {
            let arguments = [
                &[
                    &"rev-list" as &dyn AsRef<OsStr>,
                    &"--ignore-missing",
                    &"HEAD",
                    &"--not",
                ],
                others,
                &[&"--"],
            ]
            .concat();
            Ok::<_, Error>(
                git.run(&arguments)?
                    .iter()
                    .filter(|&&byte| byte == b'\n')
                    .count(),
            )
        };
        let users = outer.run(&[&"rev-list", &"--ignore-missing", &"-1", &"HEAD", &"--"])?;
        let users = Vec::from_iter(
            Some(users.trim_ascii_end())
                .filter(|id| !id.is_empty())
                .map(OsStr::from_bytes),
        );
        let at_risk = match uncommitted_in(&path, &git)? {
            None if count(&[&"--branches", &"--tags", &"--remotes"])? > 0 => {
                Some("commits that are on no branch")
            }
            other => other,
        };
        Ok(State {
            is_missing: false,
            is_running: Worktrees::is_in_use(&path, self.caller)?,
            unmerged: count(&Vec::from_iter(
                users.iter().map(|id| id as &dyn AsRef<OsStr>),
            ))?,
            branch: branch.map(|name| OsStr::from_bytes(name).to_owned()),
            at_risk,
            path,
        })
    }

    /// Fails if [`Repository::remove`] would.
    pub fn check_removal(&self, name: &OsStr, is_forced: bool) -> Result<State, Error> {
        match self.state_of(name)? {
            State {
                is_running: true, ..
            } => Err(Error::InUse(name.to_owned())),
            State {
                at_risk: Some(what),
                ..
            } if !is_forced => Err(Error::HasWork {
                name: name.to_owned(),
                what,
            }),
            state => Ok(state),
        }
    }

    /// Removes the work tree `name`, and returns what it held. Its branch stays.
    pub fn remove(&self, name: &OsStr, is_forced: bool) -> Result<State, Error> {
        self.find(name)?;
        let lock = self.lock()?;
        let state = self.check_removal(name, is_forced)?;
        // Without the option, git would make its own check, in which it runs filters.
        self.git()?
            .holding(&lock)
            .run(&[&"worktree", &"remove", &"--force", &state.path])?;
        Ok(state)
    }
}

fn branch_ref(name: &OsStr) -> OsString {
    OsString::from_iter(["refs/heads/".as_ref(), name])
}

/// Where a new branch starts: as in `git switch`, at the one remote branch of that name, or else at `HEAD`.
fn start_of(name: &OsStr, git: &Git<'_>) -> Result<OsString, Error> {
    let pattern = OsString::from_iter(["refs/remotes/*/".as_ref(), name]);
    let remote = git.run(&[&"for-each-ref", &"--format=%(refname)", &pattern])?;
    match remote.trim_ascii_end() {
        only if !only.is_empty() && !only.contains(&b'\n') => {
            Ok(OsStr::from_bytes(only).to_owned())
        }
        _ if git.resolves(&"HEAD")? => Ok("HEAD".into()),
        _ => Err(Error::NoCommit),
    }
}

/// The work tree that has `branch` checked out, if one has.
fn work_tree_on(branch: &OsStr, git: &Git<'_>) -> Result<Option<PathBuf>, Error> {
    let found = git.run(&[&"for-each-ref", &"--format=%(worktreepath)", &branch])?;
    let path = Some(found.trim_ascii_end()).filter(|path| !path.is_empty());
    Ok(path.map(|path| OsStr::from_bytes(path).into()))
}

/// What the work tree at `path` has that no commit does, worded to follow "it has".
fn uncommitted_in(path: &Path, git: &Git<'_>) -> Result<Option<&'static str>, Error> {
    let status = git.run(&[
        &"status",
        &"--porcelain",
        &"--untracked-files=normal",
        &"--ignore-submodules=dirty",
    ])?;
    if !status.is_empty() {
        return Ok(Some("uncommitted changes"));
    }
    // Each line is a letter for the flags, the mode, the id, the stage, a tab and the name.
    for line in git
        .run(&[&"ls-files", &"-v", &"--stage", &"-z"])?
        .split(|&byte| byte == 0)
    {
        let name = line
            .splitn(2, |&byte| byte == b'\t')
            .nth(1)
            .unwrap_or_default();
        let file = || path.join(OsStr::from_bytes(name));
        match line {
            [b'H', b' ', b'1', b'6', ..]
                if file()
                    .read_dir()
                    .is_ok_and(|mut inside| inside.next().is_some()) =>
            {
                return Ok(Some("a submodule, which may hold work of its own"));
            }
            [b'S' | b'a'..=b'z', ..] if file().symlink_metadata().is_ok() => {
                return Ok(Some("files that git was told not to check for changes"));
            }
            _ => {}
        }
    }
    Ok(None)
}
