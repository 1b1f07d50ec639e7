//! Where a repository's private work trees are, and whether the host's git can safely make them.
//!
//! Each is an ordinary linked worktree in `~/.local/share/orka/worktrees/REPOSITORY/NAME`. This
//! module only reads. The crate `orka-worktree` runs git to add and remove them.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{below, is_within};

use crate::files::record::Name;
use crate::files::{self, bytes_of};
use crate::git::Authorship;
use crate::git::format::config::Config;
use crate::git::format::refs;
use crate::git::repository::{self, Repository};
use crate::{Caller, run};

/// The private work trees of the repository that the current directory is in. All paths are real.
#[derive(Debug)]
pub struct Worktrees {
    /// It holds them, and need not exist.
    pub directory: PathBuf,
    repository: Repository,
}

impl Worktrees {
    /// `None` outside a repository.
    pub fn around(caller: &Caller) -> io::Result<Option<Self>> {
        let mut found = caller.current_directory.ancestors().map(Repository::of);
        let Some(repository) = found.find_map(Result::transpose).transpose()? else {
            return Ok(None);
        };
        let common_dir = &repository.common_dir;
        let title = common_dir
            .iter()
            .rfind(|name| !name.as_bytes().starts_with(b"."));
        let mut name = title.unwrap_or_default().to_owned();
        name.push(format!("-{:.8}", Name::of(bytes_of(common_dir)).finish()));
        let directory = files::real_path(&caller.data_directory().join("worktrees").join(name))?;
        Ok(Some(Self {
            directory,
            repository,
        }))
    }

    /// The top of the work tree that the user is in.
    pub fn checkout(&self) -> &Path {
        &self.repository.work_tree
    }

    /// Where the work tree `name` is or would be. `None` if no branch can have that name.
    pub fn path_of(&self, name: &OsStr) -> Option<PathBuf> {
        let is_valid = refs::is_valid_name(&[b"refs/heads/", name.as_bytes()].concat())
            && !matches!(name.as_bytes(), b"HEAD" | b"@" | [b'-', ..]);
        is_valid.then(|| self.directory.join(name))
    }

    /// The names of those that the repository knows, sorted. Their directories may be gone.
    pub fn names(&self) -> io::Result<Vec<PathBuf>> {
        let mut names = Vec::new();
        for git_dir in repository::worktrees(&self.repository.common_dir)? {
            let path = repository::work_tree_of(&git_dir)?;
            names.extend(path.and_then(|path| Some(below(&path, &self.directory)?.to_owned())));
        }
        names.sort_unstable();
        // A command may have added a worktree of its own inside one.
        names.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(names)
    }

    /// The directory in `.git/worktrees` that names the real `path` as its work tree.
    pub fn git_dir_of(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        for git_dir in repository::worktrees(&self.repository.common_dir)? {
            if repository::work_tree_of(&git_dir)?.as_deref() == Some(path) {
                return Ok(Some(git_dir));
            }
        }
        Ok(None)
    }

    /// Whether the real `path` is a linked worktree of the repository.
    pub fn has(&self, path: &Path) -> io::Result<bool> {
        let found =
            Repository::of(path)?.filter(|found| found.common_dir == self.repository.common_dir);
        found.map_or(Ok(false), |found| found.names_work_tree())
    }

    /// Whether a running sandbox can write to the real `path`, as its project or as a share.
    pub fn is_in_use(path: &Path, caller: &Caller) -> io::Result<bool> {
        run::is_written_to(path, caller)
    }

    /// Why git must not be run in the repository, if a sandbox may have made it do harm there.
    pub fn reason_not_to_run_git(&self, caller: &Caller) -> io::Result<Option<&'static str>> {
        let (
            Repository {
                work_tree,
                git_dir,
                common_dir,
                config,
                ..
            },
            records,
        ) = (&self.repository, caller.records());
        let is_pointer_planted = !is_within(common_dir, work_tree)
            && !self.repository.names_work_tree()?
            && records.may_have_planted(&work_tree.join(".git"));
        let own = Config::read_if_usable(&git_dir.join("config.worktree"))?;
        let is_inert = config
            .settings
            .iter()
            .chain(&own.settings)
            .all(|setting| setting.is_inert());
        Ok(if self.repository.layout_error.is_some() {
            Some("it is not laid out as git does it; see git status")
        } else if is_pointer_planted
            || records.may_have_planted(&common_dir.join("objects/info/alternates"))
        {
            Some(
                "a sandbox may have pointed it at another repository; if .git and its objects/info/alternates are yours, touch them while no sandbox runs",
            )
        } else if !is_inert && Authorship::of(common_dir, &records)?.is_config_suspect()? {
            Some(
                "a sandbox may have written its settings; read .git/config, then run: orka-run trust --remotes",
            )
        } else {
            None
        })
    }
}
