//! Carrying the index both ways, path by path.
//!
//! In the private index each shadowed path is marked skip-worktree, so that git there neither reads
//! its mask nor writes over it. The marks never cross, nor does a mask.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use orka_host::Printable;
use serde::{Deserialize, Serialize};

use super::admit::Admission;
use super::{GitDir, Repo, legacy};
use crate::files::{self, Draft, Stamp, Stamps, path_of};
use crate::git::format::id::{Id, IdSet};
use crate::git::format::index::{
    self, ASSUME_UNCHANGED, Entry, INTENT_TO_ADD, Index, SKIP_WORKTREE,
};
use crate::git::format::refs::Refs;
use crate::git::format::tree::{DIRECTORY, GITLINK};
use crate::git::format::walk::Tip;
use crate::git::gitlinks;
use crate::sync::Occasion;

/// The entries that both sides last agreed on are in a file beside this, as the host has them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Base {
    marked: BTreeSet<Vec<u8>>,
    /// Of the host's index, when the private one last got what it has seen of the files.
    imported: Option<Stamp>,
}

/// The entries of one path: none, one, or the sides of a conflict.
type Stages<'a, 'b> = &'b [Entry<'a>];

#[derive(Default)]
struct Merged<'a> {
    host: Vec<Entry<'a>>,
    private: Vec<Entry<'a>>,
    marked: BTreeSet<Vec<u8>>,
    /// The entries that are not in the base, and whose objects may have yet to be shown.
    new: Vec<Entry<'a>>,
    changes_host: bool,
    changes_private: bool,
    has_host_changes: bool,
    notices: Vec<(&'static str, &'a Path)>,
}

/// What becomes of the command's change to a path.
enum Verdict {
    Deliver,
    /// With the mark, since the file that git has written there is a stand-in.
    DeliverMarked,
    /// It is undone in the private index too, for this reason.
    Undo(&'static str),
    /// It stays in the private index, and is judged again.
    Wait,
}

impl Repo<'_> {
    pub(super) fn sync_index(
        &mut self,
        git_dir: &GitDir,
        stamps: &mut Stamps,
        base: &mut Base,
    ) -> io::Result<()> {
        let (host_file, private_file) = (git_dir.host.join("index"), git_dir.private.join("index"));
        let base_file = self.bases(&git_dir.host).join("entries");
        let (host_stamp, private_stamp) = (stamps.take(&host_file), stamps.take(&private_file));
        let (host, agreed) = (
            Index::read(&host_file, self.hash_length)?,
            files::usable(Index::read(&base_file, self.hash_length))?,
        );
        // One that is missing or damaged has not had every file removed.
        let private = match Index::read(&private_file, self.hash_length) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => None,
            read => files::usable(read)?.filter(|private| private.modified.is_some()),
        };
        if host.modified.is_none() && private.is_none() {
            return Ok(());
        }
        let agreed = agreed.unwrap_or_default();
        let sides = [&agreed, &host, private.as_ref().unwrap_or(&agreed)]
            .map(|index| Vec::from_iter(index.entries()));
        let is_private_newer = private
            .as_ref()
            .is_some_and(|private| private.modified > host.modified);
        let may_cross = git_dir.is_writable && !self.pass.journal.has_written(&private_file);
        let mut merged = self.merge(git_dir, &sides, &base.marked, is_private_newer, may_cross)?;
        if merged.changes_host && index::has_overlap(&merged.host) {
            self.pass.say(format!(
                "{} was changed both on the host and in the sandbox, and keeps the host's entries",
                Printable(&host_file)
            ));
            merged = self.merge(git_dir, &sides, &base.marked, false, false)?;
        }

        // Git trusts what an entry has seen only if the index is newer, so the time must not advance.
        let modified = match &private {
            Some(private) if is_private_newer && !merged.has_host_changes => private.modified,
            Some(private) if is_private_newer || merged.changes_host => {
                private.modified.min(host.modified.or(private.modified))
            }
            _ => host.modified,
        };
        if merged.changes_host || git_dir.is_writable && legacy::has_marks(&host) {
            self.write_index(&host_file, &merged.host, &host, host_stamp, modified)?;
        }
        self.tell(git_dir, &merged.notices);
        if !self.pass.imports() {
            return Ok(());
        }
        self.show_entries(&merged.new)?;
        let is_refreshed = !is_private_newer
            && !base
                .imported
                .is_some_and(|known| known.looks_like(host_stamp));
        if merged.changes_private || is_refreshed || private.is_none() {
            self.write_index(
                &private_file,
                &merged.private,
                private.as_ref().unwrap_or(&host),
                private_stamp,
                modified,
            )?;
        }
        if merged.changes_host || merged.has_host_changes || agreed.modified.is_none() {
            files::replace(
                &base_file,
                &index::encode_unhashed(&merged.host, self.hash_length),
            )?;
        }
        let imported = if merged.changes_host {
            files::stamp(&host_file)
        } else {
            host_stamp
        };
        *base = Base {
            marked: merged.marked,
            imported: Some(imported),
        };
        Ok(())
    }

    /// `sides` are the base, the host's entries and the private ones. Of two that stage the same, the
    /// newer index has seen the file last.
    fn merge<'e>(
        &mut self,
        git_dir: &GitDir,
        sides: &[Vec<Entry<'e>>; 3],
        marked: &BTreeSet<Vec<u8>>,
        is_private_newer: bool,
        may_cross: bool,
    ) -> io::Result<Merged<'e>> {
        let (mut merged, mut rests, mut unmarked) = (
            Merged::default(),
            sides.each_ref().map(Vec::as_slice),
            Vec::new(),
        );
        merged.host.reserve(sides[1].len());
        merged.private.reserve(sides[1].len());
        let mut head = None;
        loop {
            // Nearly every path is the same on all sides, and needs no judgement.
            let [agreed, host, private] = rests;
            let all = agreed.iter().zip(host).zip(private);
            let same = all
                .take_while(|((agreed, host), private)| {
                    agreed.is_merged()
                        && [host, private]
                            .iter()
                            .all(|other| other.name == agreed.name && other.is_like(agreed))
                        && !marked.contains(agreed.name)
                })
                .count();
            let newer = &(if is_private_newer { private } else { host })[..same];
            merged.host.extend_from_slice(newer);
            merged.private.extend_from_slice(newer);
            rests = rests.map(|rest| &rest[same..]);
            let Some(name) = rests
                .iter()
                .filter_map(|rest| Some(rest.first()?.name))
                .min()
            else {
                return Ok(merged);
            };
            let [agreed, host, private] = rests.each_mut().map(|rest| {
                let count = rest.iter().take_while(|entry| entry.name == name).count();
                rest.split_off(..count).unwrap_or_default()
            });
            let has_host_changed = !are_alike(host, agreed);
            let is_secret = match has_host_changed || !are_alike(private, agreed) {
                true => self.shown()?.secrets.include(path_of(name))?,
                false => marked.contains(name),
            };
            let own: Stages<'e, '_> = if is_secret {
                let kept = host
                    .first()
                    .or(agreed.first())
                    .map_or(0, |entry| entry.flags & MARKS);
                unmarked.clear();
                unmarked.extend(
                    private
                        .iter()
                        .map(|entry| entry.with_flags(entry.flags & !MARKS | kept)),
                );
                &unmarked
            } else {
                private
            };

            let (start, mut stays_private) = (merged.host.len(), false);
            if are_alike(own, host) {
                merged.host.extend(if is_private_newer && !is_secret {
                    own
                } else {
                    host
                });
            } else if are_alike(own, agreed) || !may_cross {
                merged.host.extend(host);
            } else {
                let verdict = match has_host_changed {
                    true => Verdict::Undo("it was staged on the host meanwhile"),
                    false => self.vet(git_dir, own, host, is_secret, &mut head)?,
                };
                match verdict {
                    Verdict::Deliver => merged
                        .host
                        .extend(own.iter().map(|entry| entry.unseen_if(is_secret))),
                    Verdict::DeliverMarked => merged.host.extend(
                        own.iter()
                            .map(|entry| entry.with_flags(entry.flags | SKIP_WORKTREE)),
                    ),
                    Verdict::Undo(_) | Verdict::Wait => merged.host.extend(host),
                }
                match verdict {
                    Verdict::Undo(reason) => merged.notices.push((reason, path_of(name))),
                    Verdict::DeliverMarked => merged.notices.push((STAND_IN, path_of(name))),
                    _ => {}
                }
                merged.changes_host |= matches!(verdict, Verdict::Deliver | Verdict::DeliverMarked);
                stays_private = matches!(verdict, Verdict::Wait);
            }
            merged.has_host_changes |= has_host_changed;
            let result = &merged.host[start..];
            if !are_alike(result, agreed) {
                merged.new.extend(result);
            }

            let start = merged.private.len();
            merged
                .private
                .extend(if stays_private { private } else { result });
            if let (true, [entry]) = (is_secret, &mut merged.private[start..])
                && entry.is_merged()
                && entry.mode() != GITLINK
            {
                entry.flags |= if self.is_sparse(git_dir)? {
                    MARKS
                } else {
                    SKIP_WORKTREE
                };
                merged.marked.insert(name.to_vec());
            }
            merged.changes_private |= !are_alike(&merged.private[start..], private);
        }
    }

    /// A sparse checkout sets and clears skip-worktree marks by its own rules.
    fn is_sparse(&self, git_dir: &GitDir) -> io::Result<bool> {
        files::exists(&git_dir.private.join("info/sparse-checkout"))
    }

    /// `head` is the commit that the private `HEAD` leads to, once that has been looked up.
    fn vet(
        &mut self,
        git_dir: &GitDir,
        own: Stages<'_, '_>,
        host: Stages<'_, '_>,
        is_secret: bool,
        head: &mut Option<Option<Id>>,
    ) -> io::Result<Verdict> {
        let work_tree = git_dir.work_tree.as_deref().unwrap_or(&git_dir.host);
        let is_in_use = self.pass.occasion == Occasion::InUse;
        for entry in own {
            let (path, id) = (entry.path(), entry.id());
            let is_old = host
                .iter()
                .any(|old| old.id() == id && old.mode() == entry.mode());
            let admission = match entry.mode() {
                _ if !entry.is_valid() => return Ok(Verdict::Undo("git would not have added it")),
                _ if is_old => continue,
                GITLINK if host.iter().any(|old| old.mode() == GITLINK) => continue,
                GITLINK => match self.vet_gitlink(git_dir, &work_tree.join(path))? {
                    Verdict::Deliver => continue,
                    verdict => return Ok(verdict),
                },
                DIRECTORY => self.admit(Tip {
                    id,
                    path: entry.name.to_vec(),
                })?,
                _ => self.admit_blob(entry.name, id)?,
            };
            match admission {
                Admission::Incomplete if is_in_use => {
                    self.pass.wait();
                    return Ok(Verdict::Wait);
                }
                Admission::Incomplete => {
                    return Ok(Verdict::Undo("its object is missing or damaged"));
                }
                Admission::Exposes(_) => {
                    return Ok(Verdict::Undo("it has the content of a shadowed file"));
                }
                Admission::Granted if !is_secret => continue,
                Admission::Granted => {}
            }
            // The command cannot read the file, so only a commit can say what belongs there.
            let commit = match *head {
                Some(commit) => commit,
                None => *head.insert(self.private_head(git_dir)?),
            };
            let committed = commit
                .map(|commit| self.shown()?.host.entry_at(commit, path))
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

    /// The host's `git status` enters a gitlink, and obeys the settings that it finds there. No mount
    /// guards a new one, so it waits until no command can change them.
    fn vet_gitlink(&mut self, git_dir: &GitDir, directory: &Path) -> io::Result<Verdict> {
        let context = self.pass.context;
        // In a worktree that was made during the run, the command can change `.git` itself anyway.
        let is_guarded = git_dir.host == self.places.host
            || self
                .copy
                .work_trees
                .iter()
                .any(|known| known.git_dir == git_dir.host);
        if self.pass.occasion == Occasion::InUse && is_guarded {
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
        Ok(read(&git_dir.private)?.head(&read(&self.places.private)?))
    }

    fn show_entries(&mut self, entries: &[Entry<'_>]) -> io::Result<()> {
        let (trees, blobs): (Vec<&Entry<'_>>, Vec<_>) = entries
            .iter()
            .filter(|entry| entry.mode() != GITLINK)
            .partition(|entry| entry.mode() == DIRECTORY);
        let trees = trees.iter().map(|entry| Tip {
            id: entry.id(),
            path: entry.name.to_vec(),
        });
        let blobs = Vec::from_iter(blobs.iter().map(|entry| (entry.name, entry.id())));
        if entries.is_empty() {
            Ok(())
        } else {
            self.shown()?.add(trees.collect(), &blobs)
        }
    }

    /// Replaces `old`, which is in `file` and had the stamp `expected`.
    fn write_index(
        &mut self,
        file: &Path,
        entries: &[Entry<'_>],
        old: &Index,
        expected: Stamp,
        modified: Option<std::time::SystemTime>,
    ) -> io::Result<()> {
        let (hash_length, is_hosts) = (self.hash_length, file.starts_with(&self.places.host));
        let is_own = files::exists(file)?;
        let shown = self.shown()?;
        let objects = if is_hosts {
            &mut shown.host
        } else {
            &mut shown.store
        };
        // Git keeps the trees that an index names, so those of this side's old one need no looking up.
        let known = IdSet::from_iter(old.cached_trees().filter(|_| is_own));
        let trees = index::cache_tree(entries, hash_length, &mut |id| {
            Ok(known.contains(&id) || objects.contains(id)?)
        })?;
        // Each side keeps its own note of resolved conflicts, whose objects the other may lack.
        let resolved = old.extension(b"REUC").filter(|_| is_own);
        let content = index::encode(
            entries,
            old.version,
            &[(b"TREE", &trees), (b"REUC", resolved.unwrap_or_default())],
            hash_length,
        );
        let draft = Draft::holding(file, 0o666, &content)?;
        modified.map_or(Ok(()), |time| draft.file.set_modified(time))?;
        let lock = self.pass.journal.lock(file, draft)?;
        if expected.looks_like(files::stamp(file)) {
            lock.commit()
        } else {
            Err(files::busy(file))
        }
    }

    fn tell(&self, git_dir: &GitDir, notices: &[(&'static str, &Path)]) {
        let work_tree = git_dir.work_tree.as_deref().unwrap_or(&git_dir.host);
        for reason in BTreeSet::from_iter(notices.iter().map(|(reason, _)| *reason)) {
            let mut paths = notices
                .iter()
                .filter(|(other, _)| *other == reason)
                .map(|(_, path)| work_tree.join(path));
            let first = paths.next().unwrap_or_default();
            let others = match paths.count() {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            self.pass.say(match reason {
                STAND_IN => format!("{}{others} {STAND_IN}", Printable(first)),
                _ => format!(
                    "the sandbox's change to {}{others} stays out of git's index: {reason}",
                    Printable(first)
                ),
            });
        }
    }
}

const MARKS: u32 = SKIP_WORKTREE | ASSUME_UNCHANGED;
const SHADOWED: &str = "it is shadowed";
const STAND_IN: &str = "is shadowed, so it was checked out empty and marked skip-worktree; for its content, run on the host: git update-index --no-skip-worktree FILE && git restore FILE";

fn are_alike(one: Stages<'_, '_>, other: Stages<'_, '_>) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| one.is_like(other))
}
