//! Carrying the index both ways, path by path.
//!
//! [`merge`] compares the host's entries and the copy's with the base, and [`judge`] decides on
//! each change that the command has made. For example:
//!
//! | Path | Base | Host | Copy | Result |
//! |---|---|---|---|---|
//! | `a.c` | 1 | 1 | 2 | The host gets 2 |
//! | `b.c` | 1 | 3 | 1 | The copy gets 3 |
//! | `c.c` | 1 | 3 | 2 | Both get 3, and the user is told |
//! | `.env` | 1 | 1 | empty | Both keep 1, because the file is shadowed |
//!
//! In the private index each shadowed file is marked skip-worktree, so that git in the sandbox
//! neither stages the empty file that it sees nor tries to overwrite it. Those marks are not
//! delivered.

mod judge;
mod merge;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use orka_host::Printable;
use orka_host::host_path::below;
use serde::{Deserialize, Serialize};

use super::{GitDir, Repo, legacy};
use crate::files::{self, Draft, Stamp, Stamps};
use crate::git::format::id::IdSet;
use crate::git::format::index::{self, Entry, Index};
use crate::git::format::tree::{DIRECTORY, GITLINK};
use crate::git::format::walk::Tip;

const STAND_IN: &str = "is shadowed, so it was checked out empty and marked skip-worktree; for its content, run on the host: git update-index --no-skip-worktree FILE && git restore FILE";

/// The entries of one path: none, one, or the sides of a conflict.
type Stages<'a, 'b> = &'b [Entry<'a>];

/// The entries that both sides last agreed on are not in this record, but in an index file beside
/// it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Base {
    /// The paths that we have marked in the private index.
    marked: BTreeSet<Vec<u8>>,
    /// The stamp of the host's index when its stat data was last imported.
    imported: Option<Stamp>,
}

/// The paths whose skip-worktree marks have to be looked at, even if their entries are unchanged.
struct Marks<'a> {
    /// See [`Base::marked`].
    earlier: &'a BTreeSet<Vec<u8>>,
    /// Those that have been shadowed during a run.
    late: BTreeSet<&'a [u8]>,
}

impl Marks<'_> {
    fn contains(&self, name: &[u8]) -> bool {
        self.earlier.contains(name) || self.late.contains(name)
    }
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
        // A private index that is missing or damaged does not mean that every file was removed.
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
        let may_deliver = git_dir.is_writable && !self.pass.staging.has_written(&private_file);
        let late = self.late_shadows(stamps)?;
        let late = BTreeSet::from_iter(late.iter().filter_map(|path| below(path, git_dir.top())));
        let is_late = |entry: &&Entry<'_>| entry.path().ancestors().any(|path| late.contains(path));
        let late = sides[2]
            .iter()
            .take_while(|_| !late.is_empty())
            .filter(is_late);
        let marks = Marks {
            earlier: &base.marked,
            late: late.map(|entry| entry.name).collect(),
        };
        let mut merged = self.merge(git_dir, &sides, &marks, is_private_newer, may_deliver)?;
        if merged.changes_host && index::has_overlap(&merged.host) {
            self.pass.say(format!(
                "{} was changed both on the host and in the sandbox, and keeps the host's entries",
                Printable(&host_file)
            ));
            merged = self.merge(git_dir, &sides, &marks, false, false)?;
        }

        // Git trusts an entry's stat data only if the index is newer than the file, so the index's
        // time must not advance.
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
        self.report_notices(git_dir, &merged.notices);
        if !self.pass.imports() {
            return Ok(());
        }
        self.make_objects_visible(&merged.new)?;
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

    fn make_objects_visible(&mut self, entries: &[Entry<'_>]) -> io::Result<()> {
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
            self.visible_objects()?.add(trees.collect(), &blobs)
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
        let (hash_length, is_hosts) = (self.hash_length, file.starts_with(&self.paths.host));
        let is_own = files::exists(file)?;
        let visible = self.visible_objects()?;
        let objects = if is_hosts {
            &mut visible.host
        } else {
            &mut visible.store
        };
        // Git does not prune the trees that an index names, so those in this side's old index are
        // known to exist.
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
        self.pass
            .staging
            .replace_if_unchanged(file, draft, expected)
    }

    fn report_notices(&self, git_dir: &GitDir, notices: &[(&'static str, &Path)]) {
        let work_tree = git_dir.top();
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
