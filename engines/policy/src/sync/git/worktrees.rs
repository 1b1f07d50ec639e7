//! The git directories of linked worktrees, as either side adds and removes them.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::Printable;

use super::check::Check;
use super::{GitDir, Repo};
use crate::files::{self, Item, Stamps, bytes_of};
use crate::git::format::refs::{self, LogEntry, Refs, Value};
use crate::git::repository;
use crate::store;
use crate::sync::mirror::Verdict;

impl Repo<'_> {
    /// Carries added and removed worktrees to the other side, and returns those that are then on
    /// both.
    pub(super) fn linked_worktrees(&mut self, stamps: &mut Stamps) -> io::Result<Vec<GitDir>> {
        let (host, private) = (self.paths.host.clone(), self.paths.private.clone());
        let mut names = BTreeSet::new();
        for side in [&host, &private] {
            stamps.add_nearest(&side.join("worktrees"));
            names.extend(
                repository::worktrees(side)?
                    .iter()
                    .filter_map(|git_dir| git_dir.file_name())
                    .map(PathBuf::from),
            );
        }
        let mut git_dirs = Vec::new();
        for name in names {
            let (host, private) = (
                host.join("worktrees").join(&name),
                private.join("worktrees").join(&name),
            );
            let paired = self.pair_worktree(host, private, stamps);
            git_dirs.extend(self.pass.attempt(paired).flatten());
        }
        Ok(git_dirs)
    }

    fn pair_worktree(
        &mut self,
        host: PathBuf,
        private: PathBuf,
        stamps: &mut Stamps,
    ) -> io::Result<Option<GitDir>> {
        let [is_on_host, is_in_copy] = [&host, &private].map(|side| {
            stamps.add(side);
            is_complete(side)
        });
        let (is_on_host, is_in_copy) = (is_on_host?, is_in_copy?);
        let was_paired = files::exists(&self.bases(&host).join("paired"))?;
        let work_tree = repository::named_work_tree(
            &files::text(&(if is_on_host { &host } else { &private }).join("gitdir"))?,
            &host,
        );
        let trees = self.pass.context.trees;
        let is_writable = self.is_writable
            && work_tree
                .as_deref()
                .is_some_and(|work_tree| trees.can_write(work_tree));
        let is_reftable = refs::uses_reftable(&self.paths.host)?;
        let leads_back = || {
            work_tree.as_deref().map_or(Ok(false), |work_tree| {
                repository::points_at(work_tree, &host)
            })
        };
        match (is_on_host, is_in_copy) {
            (true, true) => {}
            (false, false) => return Ok(None),
            // The host's git is still making it.
            (false, true) if files::exists(&host.join("gitdir"))? => return Ok(None),
            (false, true) if was_paired => {
                return self
                    .drop_private_worktree(&host, &private, false)
                    .map(|()| None);
            }
            (false, true) if is_writable && leads_back()? => {
                start_worktree(&host, is_reftable)?;
                files::replace(&store::worktree_record(&self.layout.store, &host)?, b"")?;
            }
            // Its work tree is not on the host, as in the sandbox's /tmp, so it is dropped once the
            // copy is idle.
            (false, true) if self.pass.is_in_use() => {
                self.pass.wait_for_idle(&self.bases(&host));
                return Ok(None);
            }
            (false, true) => {
                return self
                    .drop_private_worktree(&host, &private, self.is_writable)
                    .map(|()| None);
            }
            (true, false)
                if was_paired
                    && is_writable
                    && !files::exists(&work_tree.clone().unwrap_or_default().join(".git"))?
                    && !files::exists(&host.join("modules"))? =>
            {
                // Git ignores a worktree that lacks this file, so it goes first.
                files::remove(&host.join("gitdir"))?;
                files::remove(&store::worktree_record(&self.layout.store, &host)?)?;
                files::remove_tree(&host)?;
                files::remove_empty_parents(&self.paths.host.join("worktrees"), |directory| {
                    directory.ends_with("worktrees")
                });
                return self.forget(&host).map(|()| None);
            }
            (true, false)
                if self.pass.imports()
                    && (was_paired || !files::exists(&private.join("gitdir"))?) =>
            {
                self.forget(&host)?;
                files::remove_tree(&private)?;
                start_worktree(&private, is_reftable)?;
            }
            (true, false) => return Ok(None),
        }
        let was_found_at_launch = self.copy.work_tree_of(&host).is_some();
        Ok(Some(GitDir {
            work_tree: work_tree
                .filter(|work_tree| was_found_at_launch || trees.overlap(work_tree)),
            host,
            private,
            is_writable,
        }))
    }

    /// Notes that both sides have it, so that its absence from one is a removal from now on.
    pub(super) fn complete_worktree(&self, git_dir: &GitDir) -> io::Result<()> {
        let note = self.bases(&git_dir.host).join("paired");
        if git_dir.host == self.paths.host || !self.pass.imports() || files::exists(&note)? {
            return Ok(());
        }
        if is_complete(&git_dir.host)? && is_complete(&git_dir.private)? {
            files::replace(&note, b"")
        } else {
            Ok(())
        }
    }

    fn drop_private_worktree(
        &mut self,
        host: &Path,
        private: &Path,
        keeps_commit: bool,
    ) -> io::Result<()> {
        let read = Refs::read(private, self.hash_length, &mut Stamps::default());
        let is_move = |entry: &LogEntry| !entry.old.is_null() && entry.old != entry.new;
        if let Some(refs) = files::usable(read)?.filter(|_| keeps_commit)
            && let Some(&Value::Direct(id)) = refs.values.get(&b"HEAD"[..])
            && refs.log(b"HEAD")?.iter().any(is_move)
            && self.check_tip(id.into())? == Check::Passed
        {
            let name = self.create_side_ref(b"HEAD", id)?;
            self.pass.say(format!(
                "a worktree has ended with the sandbox; its detached commit is now {}",
                Printable(files::path_of(&name))
            ));
        }
        files::remove_tree(private)?;
        self.forget(host)
    }

    /// Whether the host may learn that a worktree is now where the file `gitdir` with `content` says.
    pub(super) fn judge_move(&self, git_dir: &GitDir, content: &[u8]) -> io::Result<Verdict> {
        let work_tree = repository::named_work_tree(content, &git_dir.host)
            .filter(|path| self.pass.context.trees.can_write(path));
        Ok(match work_tree {
            Some(path)
                if git_dir.host != self.paths.host
                    && repository::points_at(&path, &git_dir.host)? =>
            {
                Verdict::Deliver(Some(Item::text([bytes_of(&path), b"/.git\n"].concat())))
            }
            _ => Verdict::Discard,
        })
    }
}

/// Whether `git worktree add` has come far enough with `git_dir`.
fn is_complete(git_dir: &Path) -> io::Result<bool> {
    let has = |name| files::exists(&git_dir.join(name));
    Ok(has("gitdir")?
        && has("commondir")?
        && has("HEAD")?
        && files::text(&git_dir.join("locked"))?.trim_ascii() != b"initializing")
}

fn start_worktree(git_dir: &Path, is_reftable: bool) -> io::Result<()> {
    refs::initialize(git_dir, is_reftable)?;
    files::replace(&git_dir.join("commondir"), b"../..\n")
}
