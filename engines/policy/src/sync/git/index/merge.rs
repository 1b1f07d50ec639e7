//! The three-way merge of the base, the host's index and the private one.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::judge::Verdict;
use super::{Marks, STAND_IN, Stages};
use crate::files::{self, path_of};
use crate::git::format::index::{ASSUME_UNCHANGED, Entry, SKIP_WORKTREE};
use crate::git::format::tree::GITLINK;
use crate::sync::git::{GitDir, Repo};

const MARKS: u32 = SKIP_WORKTREE | ASSUME_UNCHANGED;

#[derive(Default)]
pub(super) struct Merged<'a> {
    pub(super) host: Vec<Entry<'a>>,
    pub(super) private: Vec<Entry<'a>>,
    pub(super) marked: BTreeSet<Vec<u8>>,
    /// The entries that are not in the base, and whose objects may not be visible to the command
    /// yet.
    pub(super) new: Vec<Entry<'a>>,
    pub(super) changes_host: bool,
    pub(super) changes_private: bool,
    pub(super) has_host_changes: bool,
    pub(super) notices: Vec<(&'static str, &'a Path)>,
}

impl Repo<'_> {
    /// `sides` are the base, the host's entries and the private ones. Where both stage the same
    /// content, the entry is taken from the newer index, which has the fresher stat data.
    pub(super) fn merge<'e>(
        &mut self,
        git_dir: &GitDir,
        sides: &[Vec<Entry<'e>>; 3],
        marked: &Marks<'_>,
        is_private_newer: bool,
        may_deliver: bool,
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
            let is_secret = marked.late.contains(name)
                || (has_host_changed || !are_alike(private, agreed) || marked.contains(name))
                    && self.visible_objects()?.secrets.include(path_of(name))?;
            // A mark of ours never reaches the host, even if its path is no longer shadowed.
            let is_marked = is_secret || marked.contains(name);
            let own: Stages<'e, '_> = if is_marked {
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
                merged.host.extend(if is_private_newer && !is_marked {
                    own
                } else {
                    host
                });
            } else if are_alike(own, agreed) || !may_deliver {
                merged.host.extend(host);
            } else {
                let verdict = match has_host_changed {
                    true => Verdict::Undo("it was staged on the host meanwhile"),
                    false => self.judge_path(git_dir, own, host, is_secret, &mut head)?,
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
}

fn are_alike(one: Stages<'_, '_>, other: Stages<'_, '_>) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| one.is_like(other))
}
