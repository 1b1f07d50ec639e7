//! Running the user's git on the host, so that it runs nothing that a sandbox may have written.
//!
//! The settings are the user's, but a hook or a filter that they name may be a script in the work
//! tree, whose content a command decides. So git runs with no hooks, no file system monitor, and no
//! filter but Git LFS.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use orka_policy::Caller;
use orka_policy::worktrees::Worktrees;

use crate::Error;

const SETTINGS: [&str; 3] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "submodule.recurse=false",
];
/// These would lead git to another repository, as they do when we are started from a hook.
const WITHHELD: &str =
    "GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_CONFIG";

#[derive(Debug)]
pub(crate) struct Git<'lock> {
    directory: PathBuf,
    search_path: OsString,
    /// The filters that are switched off.
    pub(crate) filters: Vec<OsString>,
    lock: Option<&'lock File>,
}

impl<'lock> Git<'lock> {
    /// For the user's checkout.
    pub(crate) fn new(worktrees: &Worktrees, caller: &Caller) -> Result<Self, Error> {
        let checkout = worktrees.checkout();
        if let Some(reason) = worktrees.reason_not_to_run_git(caller)? {
            return Err(Error::Distrusted {
                path: checkout.to_owned(),
                reason,
            });
        }
        // A directory such as `.venv/bin` can have a `git` that a command has put there.
        let is_safe = |directory: &PathBuf| {
            let is_in_project = |real: PathBuf| {
                real.starts_with(&worktrees.directory)
                    || real.starts_with(checkout) && !caller.home.starts_with(checkout)
            };
            directory.is_absolute() && !directory.canonicalize().map_or(true, is_in_project)
        };
        let directories = std::env::split_paths(caller.variable("PATH").unwrap_or_default());
        let search_path = std::env::join_paths(directories.filter(is_safe)).ok();
        Ok(Self {
            directory: checkout.to_owned(),
            // An empty one would stand for the current directory.
            search_path: search_path
                .filter(|path| !path.is_empty())
                .unwrap_or("/usr/bin:/bin".into()),
            filters: Vec::new(),
            lock: None,
        })
    }

    /// Gives git the empty file `lock` as its input. If we are killed, the lock then lasts until git has ended.
    pub(crate) fn holding(self, lock: &'lock File) -> Self {
        Self {
            lock: Some(lock),
            ..self
        }
    }

    /// For the files of the work tree at `directory`, where other settings may apply.
    pub(crate) fn in_work_tree(&self, directory: &Path) -> Result<Self, Error> {
        let mut git = Self {
            directory: directory.to_owned(),
            search_path: self.search_path.clone(),
            filters: Vec::new(),
            lock: self.lock,
        };
        for setting in git
            .run(&[&"config", &"--list", &"-z"])?
            .split(|&byte| byte == 0)
        {
            let mut parts = setting.splitn(2, |&byte| byte == b'\n');
            let (key, command) = (
                parts.next().unwrap_or_default(),
                parts.next().unwrap_or_default(),
            );
            let name = [&b".clean"[..], b".smudge", b".process"].into_iter();
            let name = name
                .filter_map(|ending| key.strip_prefix(b"filter.")?.strip_suffix(ending))
                .next();
            git.filters.extend(
                name.filter(|_| !command.starts_with(b"git-lfs "))
                    .map(|name| OsStr::from_bytes(name).to_owned()),
            );
        }
        git.filters.sort_unstable();
        git.filters.dedup();
        match git
            .filters
            .iter()
            .any(|name| name.as_bytes().contains(&b'='))
        {
            true => Err(Error::Distrusted {
                path: git.directory,
                reason: "a filter with = in its name cannot be switched off; rename it",
            }),
            false => Ok(git),
        }
    }

    /// The output of a command that has to succeed.
    pub(crate) fn run(&self, arguments: &[&dyn AsRef<OsStr>]) -> Result<Vec<u8>, Error> {
        let output = self.output(arguments)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let message = String::from_utf8_lossy(&output.stderr);
        Err(Error::Git {
            command: arguments[0].as_ref().to_string_lossy().into_owned(),
            message: Vec::from_iter(
                message
                    .lines()
                    .map(|line| line.trim_start_matches("fatal: ")),
            )
            .join("; "),
        })
    }

    /// Whether `name` leads to a commit.
    pub(crate) fn resolves(&self, name: &dyn AsRef<OsStr>) -> Result<bool, Error> {
        Ok(self
            .output(&[&"rev-parse", &"--quiet", &"--verify", name])?
            .status
            .success())
    }

    fn output(&self, arguments: &[&dyn AsRef<OsStr>]) -> Result<Output, Error> {
        let lock = self.lock.map(File::try_clone).transpose()?;
        let mut command = Command::new("git");
        command
            .current_dir(&self.directory)
            .env("PATH", &self.search_path)
            .stdin(lock.map_or_else(Stdio::null, Stdio::from));
        for name in WITHHELD.split(' ') {
            command.env_remove(name);
        }
        command
            .arg("--no-optional-locks")
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        for filter in &self.filters {
            for ending in [".clean=", ".smudge=", ".process=", ".required=false"] {
                command.arg("-c").arg(OsString::from_iter([
                    "filter.".as_ref(),
                    filter.as_os_str(),
                    ending.as_ref(),
                ]));
            }
        }
        command
            .args(arguments.iter().map(AsRef::as_ref))
            .output()
            .map_err(Error::NoGit)
    }
}
