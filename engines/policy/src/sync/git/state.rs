//! Carrying the files of an operation in progress, such as a merge or a rebase, and other plain data.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::check::Check;
use super::{GitDir, Repo};
use crate::files::{self, Item, Stamps, bytes_of, path_of};
use crate::git::format::config::Config;
use crate::git::format::id::{Id, Kind};
use crate::git::format::walk::Tip;
use crate::sync::mirror::{Base, Mirror, Rules, Verdict};

const FILES: &str = "BISECT_ANCESTORS_OK BISECT_FIRST_PARENT BISECT_LOG BISECT_NAMES BISECT_START BISECT_TERMS \
    FETCH_HEAD MERGE_HEAD MERGE_MODE MERGE_MSG MERGE_RR SQUASH_MSG gitdir info info/sparse-checkout locked shallow";
const DIRECTORIES: [&str; 3] = ["rebase-apply", "rebase-merge", "sequencer"];
/// The conflict resolutions of `git rerere`. They have the content of files but not their names, so
/// the command gets none of them if the history has a secret.
const RESOLUTIONS: &str = "rr-cache";

/// Git's own merge strategies. For any other name it runs the program `git-merge-NAME`.
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

impl Repo<'_> {
    pub(super) fn sync_state(
        &mut self,
        git_dir: &GitDir,
        stamps: &mut Stamps,
        base: &mut Base,
    ) -> io::Result<()> {
        let mirror = Mirror {
            host: &git_dir.host,
            copy: &git_dir.private,
            changes: None,
            generated: &[],
            pass: self.pass,
        };
        let mut all = Stamps::default();
        let outcome = mirror.synchronize(
            &mut StateRules {
                repo: self,
                git_dir,
            },
            &mut all,
            base,
        );
        // There can be thousands, and git changes `MERGE_RR` with any of them.
        stamps.extend(all, |path| {
            !path
                .parent()
                .is_some_and(|parent| parent.iter().any(|part| part == RESOLUTIONS))
        });
        outcome
    }
}

struct StateRules<'r, 'a> {
    repo: &'r mut Repo<'a>,
    git_dir: &'r GitDir,
}

impl Rules for StateRules<'_, '_> {
    fn includes(&self, name: &Path) -> bool {
        let is_in_use = self.git_dir.work_tree.is_some();
        FILES.split_whitespace().any(|file| name == file)
            && (is_in_use || matches!(bytes_of(name), b"gitdir" | b"locked" | b"shallow"))
            || is_in_use
                && DIRECTORIES
                    .iter()
                    .any(|directory| name.starts_with(directory))
            || name.starts_with(RESOLUTIONS)
    }

    fn for_copy(&mut self, name: &Path, item: Option<Item>) -> io::Result<Option<Item>> {
        let Some(item @ Item::File { .. }) = item else {
            return Ok(None);
        };
        let content = Item::content(Some(&item));
        let commits = self.commits_in(name, content)?;
        let visible = self.repo.visible_objects()?;
        if name.starts_with(RESOLUTIONS)
            && visible.redacts
            && !visible.state.redaction.blobs.is_empty()
        {
            return Ok(None);
        }
        visible.add(commits.into_iter().map(Tip::from).collect(), &[])?;
        let is_secret = self.repo.visible_objects()?.redacts && self.patches_a_secret(content)?;
        Ok(Some(if is_secret {
            item.with_content(Vec::new())
        } else {
            item
        }))
    }

    fn judge(
        &mut self,
        name: &Path,
        old: Option<&Item>,
        new: Option<&Item>,
        _: &mut Stamps,
    ) -> io::Result<Verdict> {
        let is_common = name == "shallow" || name.starts_with(RESOLUTIONS);
        if !(self.git_dir.is_writable || is_common && self.repo.is_writable) {
            return Ok(Verdict::Discard);
        }
        let (before, content) = (Item::content(old), Item::content(new));
        let content = match (bytes_of(name), new) {
            (b"shallow", _) => return self.shallow(before, content),
            (b"gitdir", _) => return self.repo.judge_move(self.git_dir, content),
            (_, None) => return Ok(Verdict::Deliver(None)),
            (_, Some(Item::File { .. })) => self.without_commands(name, before, content)?,
            _ => return Ok(Verdict::Discard),
        };
        let commits = self.commits_in(name, &content)?;
        for &id in &commits {
            if self.repo.check_tip(id.into())? != Check::Passed {
                return Ok(if self.repo.pass.is_in_use() {
                    Verdict::Hold
                } else {
                    Verdict::Discard
                });
            }
        }
        if self.repo.pass.imports() {
            self.repo
                .visible_objects()?
                .add(commits.into_iter().map(Tip::from).collect(), &[])?;
        }
        Ok(Verdict::Deliver(Some(Item::text(content))))
    }
}

impl StateRules<'_, '_> {
    /// The commits and tags that the file `name` names in full, and the host has.
    fn commits_in(&mut self, name: &Path, content: &[u8]) -> io::Result<BTreeSet<Id>> {
        let (hash_length, mut commits) = (self.repo.hash_length, BTreeSet::new());
        if name == "shallow" || name.starts_with(RESOLUTIONS) || name == "MERGE_RR" {
            return Ok(commits);
        }
        let words = content
            .split(|byte| !byte.is_ascii_hexdigit())
            .filter(|word| word.len() == 2 * hash_length);
        let ids = Vec::from_iter(BTreeSet::from_iter(
            words.filter_map(|word| Id::from_hex(word, hash_length)),
        ));
        if !ids.is_empty() && self.git_dir.is_writable {
            let lacking = self
                .repo
                .visible_objects()?
                .host
                .lacking(ids.iter().copied())?;
            if !lacking.is_empty() {
                self.repo.receive_missing(&lacking)?;
            }
        }
        for id in ids {
            commits.extend(
                matches!(
                    self.repo.visible_objects()?.host.kind_of(id)?,
                    Some(Kind::Commit | Kind::Tag)
                )
                .then_some(id),
            );
        }
        Ok(commits)
    }

    /// Whether `content` has a patch of a shadowed file, as the files of a rebase and `git am` can.
    fn patches_a_secret(&mut self, content: &[u8]) -> io::Result<bool> {
        let secrets = &mut self.repo.visible_objects()?.secrets;
        for line in files::lines(content) {
            let prefixes: [&[u8]; 5] = [
                b"diff --git ",
                b"--- ",
                b"+++ ",
                b"rename from ",
                b"copy from ",
            ];
            let Some(names) = prefixes
                .iter()
                .find_map(|prefix| line.trim_ascii_end().strip_prefix(*prefix))
            else {
                continue;
            };
            // A quoted name has escapes. It is treated as a secret without being decoded.
            let mut is_secret = names.contains(&b'"') && secrets.can_exist();
            for name in names.split(|&byte| byte == b' ').chain([names]) {
                let unprefixed = name.splitn(2, |&byte| byte == b'/').last().unwrap_or(name);
                is_secret = is_secret
                    || secrets.include(path_of(name))?
                    || secrets.include(path_of(unprefixed))?;
            }
            if is_secret {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `content` without what would make the host's git run a program when it goes on with the operation.
    fn without_commands(
        &mut self,
        name: &Path,
        before: &[u8],
        content: &[u8],
    ) -> io::Result<Vec<u8>> {
        let is_strategy = |name: &[u8]| {
            STRATEGIES
                .iter()
                .any(|known| known.as_bytes() == name.trim_ascii())
        };
        Ok(match bytes_of(name) {
            _ if content == before => content.to_vec(),
            b"rebase-merge/git-rebase-todo" => {
                let known = BTreeSet::from_iter(files::lines(before).map(<[u8]>::trim_ascii));
                let exec_to_break =
                    |line: &[u8]| match line.trim_ascii().split(u8::is_ascii_whitespace).next() {
                        Some(b"exec" | b"x") if !known.contains(line.trim_ascii()) => {
                            [b"break\n# Added in a sandbox, so not run here: ", line].concat()
                        }
                        _ => line.to_vec(),
                    };
                content
                    .split_inclusive(|&byte| byte == b'\n')
                    .flat_map(exec_to_break)
                    .collect()
            }
            b"rebase-merge/strategy" if !is_strategy(content) => b"ort\n".to_vec(),
            // Some of `git apply`'s options write where they say.
            b"rebase-apply/apply-opt" => {
                let is_plain = |word: &&[u8]| {
                    ["'--whitespace=", "'--ignore-", "'-C", "'-p", "'--reject'"]
                        .iter()
                        .any(|start| word.starts_with(start.as_bytes()))
                        && !word.contains(&b'/')
                };
                let words = content
                    .split(u8::is_ascii_whitespace)
                    .filter(|word| !word.is_empty());
                if words.clone().all(|word| {
                    is_plain(&word) && word.iter().filter(|&&byte| byte == b'\'').count() == 2
                }) {
                    content.to_vec()
                } else {
                    b"\n".to_vec()
                }
            }
            b"sequencer/opts" => {
                let mut options = Config::parse(content).unwrap_or_default();
                let count = options.settings.len();
                options.settings.retain(|setting| {
                    setting.section == "options"
                        && (setting.key != "strategy"
                            || setting.value.as_deref().is_some_and(is_strategy))
                });
                if count > 0 && options.settings.len() == count {
                    content.to_vec()
                } else {
                    options.render()
                }
            }
            _ if name.starts_with("rebase-apply")
                && self.repo.visible_objects()?.redacts
                && self.patches_a_secret(content)? =>
            {
                Vec::new()
            }
            _ => content.to_vec(),
        })
    }

    /// Works out the host's `shallow` file from the commits that the host has. An extra line would
    /// make its gc prune history, and a missing line would break its git.
    fn shallow(&mut self, before: &[u8], wanted: &[u8]) -> io::Result<Verdict> {
        let hash_length = self.repo.hash_length;
        let ids = |text| BTreeSet::from_iter(Id::in_lines(text, hash_length));
        let (before, wanted, mut lines) = (ids(before), ids(wanted), String::new());
        let is_shallow = !before.is_empty();
        self.repo
            .receive_objects(&mut Stamps::default(), &mut Default::default())?;
        let host = &mut self.repo.visible_objects()?.host;
        for &id in before.union(&wanted) {
            let parents = host.parents(id)?;
            let is_cut_off = !host.lacking(parents)?.is_empty();
            if is_cut_off || is_shallow && wanted.contains(&id) && host.contains(id)? {
                lines += &(id.hex(hash_length) + "\n");
            }
        }
        Ok(Verdict::Deliver(
            (!lines.is_empty()).then(|| Item::text(lines)),
        ))
    }
}
