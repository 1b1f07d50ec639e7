//! Deciding whether the command's change to one path may enter the host's index.

use std::io;
use std::path::Path;

use orka_host::Printable;

use super::Stages;
use crate::files::{self, Stamps};
use crate::git::format::id::Id;
use crate::git::format::index::INTENT_TO_ADD;
use crate::git::format::refs::Refs;
use crate::git::format::tree::{DIRECTORY, GITLINK};
use crate::git::format::walk::Tip;
use crate::git::gitlinks;
use crate::sync::git::check::Check;
use crate::sync::git::{GitDir, Repo};

const SHADOWED: &str = "it is shadowed";

/// What becomes of the command's change to a path.
pub(super) enum Verdict {
    Deliver,
    /// It is delivered with skip-worktree set, because git has checked the file out from an empty
    /// stand-in.
    DeliverMarked,
    /// It is undone in the private index too, for this reason.
    Undo(&'static str),
    /// It stays in the private index, and is judged again.
    Wait,
}

impl Repo<'_> {
    /// Judges the change from `host` to `own`. `head` caches the commit that the private `HEAD`
    /// leads to.
    pub(super) fn judge_path(
        &mut self,
        git_dir: &GitDir,
        own: Stages<'_, '_>,
        host: Stages<'_, '_>,
        is_secret: bool,
        head: &mut Option<Option<Id>>,
    ) -> io::Result<Verdict> {
        let work_tree = git_dir.top();
        let is_in_use = self.pass.is_in_use();
        for entry in own {
            let (path, id) = (entry.path(), entry.id());
            let is_old = host
                .iter()
                .any(|old| old.id() == id && old.mode() == entry.mode());
            let check = match entry.mode() {
                _ if !entry.is_valid() => return Ok(Verdict::Undo("git would not have added it")),
                _ if is_old => continue,
                GITLINK if host.iter().any(|old| old.mode() == GITLINK) => continue,
                GITLINK => match self.judge_gitlink(git_dir, &work_tree.join(path))? {
                    Verdict::Deliver => continue,
                    verdict => return Ok(verdict),
                },
                DIRECTORY => self.check_tip(Tip {
                    id,
                    path: entry.name.to_vec(),
                })?,
                _ => self.check_blob(entry.name, id)?,
            };
            match check {
                Check::Incomplete if is_in_use => {
                    self.pass.wait();
                    return Ok(Verdict::Wait);
                }
                Check::Incomplete => {
                    return Ok(Verdict::Undo("its object is missing or damaged"));
                }
                Check::ExposesSecret(_) => {
                    return Ok(Verdict::Undo("it has the content of a shadowed file"));
                }
                Check::OverwritesSecret(_) => return Ok(Verdict::Undo(SHADOWED)),
                Check::Passed if !is_secret => continue,
                Check::Passed => {}
            }
            // The command cannot read the file, so only a commit can say what belongs there.
            let commit = match *head {
                Some(commit) => commit,
                None => *head.insert(self.private_head(git_dir)?),
            };
            let committed = commit
                .map(|commit| self.visible_objects()?.host.entry_at(commit, path))
                .transpose()?
                .flatten();
            let size = files::status(&work_tree.join(path))?.map(|found| found.len());
            let is_empty = id == Id::of_empty_file(self.hash_length);
            if is_empty && size > Some(0) || entry.flags & INTENT_TO_ADD != 0 {
                return Ok(Verdict::Undo(SHADOWED));
            } else if committed != Some((entry.mode(), id))
                && entry.is_merged()
                && !(is_empty && size == Some(0))
            {
                // A checkout writes the index before it moves `HEAD`.
                self.pass.wait();
                return Ok(if is_in_use {
                    Verdict::Wait
                } else {
                    Verdict::Undo(SHADOWED)
                });
            } else if size == Some(0) && !is_empty {
                return Ok(Verdict::DeliverMarked);
            }
        }
        Ok(Verdict::Deliver)
    }

    /// The host's `git status` enters a submodule, and obeys the settings that it finds there. No
    /// mount protects a new one, so its entry waits until no command can change them.
    fn judge_gitlink(&mut self, git_dir: &GitDir, directory: &Path) -> io::Result<Verdict> {
        let context = self.pass.context;
        // In a worktree that was made during the run, the command can change `.git` itself anyway.
        let is_protected =
            git_dir.host == self.paths.host || self.copy.work_tree_of(&git_dir.host).is_some();
        if self.pass.is_in_use() && is_protected {
            self.pass.say(format!(
                "the host's index gets the new submodule {} when no sandbox runs there any more",
                Printable(directory)
            ));
            self.pass.wait();
            return Ok(Verdict::Wait);
        }
        Ok(match gitlinks::is_safe_to_enter(directory, context)? {
            true => Verdict::Deliver,
            false => Verdict::Undo(
                "it is a repository whose settings or hooks the host's git would obey; read them, then add it on the host",
            ),
        })
    }

    fn private_head(&self, git_dir: &GitDir) -> io::Result<Option<Id>> {
        let read = |directory| Refs::read(directory, self.hash_length, &mut Stamps::default());
        Ok(read(&git_dir.private)?.head(&read(&self.paths.private)?))
    }
}
