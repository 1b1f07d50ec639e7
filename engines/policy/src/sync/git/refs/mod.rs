//! Carrying refs and their logs both ways.
//!
//! A ref on the host moves only from its value in the base, so the user's commits are never lost.
//! For example, if `main` was at A when the two sides last agreed:
//!
//! | Host | Copy | Result |
//! |---|---|---|
//! | A | B | The host gets B, if it passes the [check](super::check) |
//! | C | A | The copy gets C |
//! | C | B | Both get C, and B goes on a new branch, `main-sandbox-B` |
//! | A | deleted | The host's branch is deleted |
//!
//! If B fails the check, each side keeps its own value and the user is told. Objects that are
//! missing may still be on their way, so that verdict waits until the copy is idle.

mod reflog;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use orka_host::Printable;
use serde::{Deserialize, Serialize};

use super::check::Check;
use super::{GitDir, Repo};
use crate::files::{self, Stamps, path_of};
use crate::git::format::id::{Id, IdSet, Kind};
use crate::git::format::refs::{LogEntry, Name, Refs, Update, Value};
use crate::git::format::walk::Tip;
use reflog::{digest, without_credentials};

const STASH: &[u8] = b"refs/stash";
/// How far back a commit is looked for among another's ancestors.
const MOST_ANCESTORS: usize = 2000;

pub(super) type Base = BTreeMap<Name, Agreed>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Agreed {
    value: Option<Value>,
    /// The command's value, if it was refused.
    refused: Option<Value>,
    /// The length and the digest of the reflog, as the command sees it.
    log_length: usize,
    log_digest: u64,
    /// The versions of the host's and the private log when they were last found equal.
    log_versions: Option<[u64; 2]>,
}

/// One ref on both sides.
struct Pair<'a> {
    name: &'a Name,
    agreed: &'a Agreed,
    host: Option<&'a Value>,
    private: Option<&'a Value>,
    host_log: Vec<LogEntry>,
    /// `host_log` as the command sees it.
    redacted_log: Vec<LogEntry>,
    private_log: Vec<LogEntry>,
}

#[derive(PartialEq)]
enum Decision {
    TakeHosts,
    TakeCommands,
    /// Take the host's, and give the command's commit another name.
    KeepBoth(Id),
    /// Each side keeps its own.
    Refuse,
    /// As `Refuse`, until more objects have come.
    Wait,
}

#[derive(Default)]
struct Plan {
    host: Vec<Update>,
    private: Vec<Update>,
    /// The objects that have to become visible to the command.
    tips: BTreeSet<Id>,
    agreed: Vec<(Name, Agreed)>,
}

impl Repo<'_> {
    pub(super) fn sync_refs(
        &mut self,
        git_dir: &GitDir,
        stamps: &mut Stamps,
        base: &mut Base,
    ) -> io::Result<()> {
        let private = Refs::read(&git_dir.private, self.hash_length, stamps)?;
        let host = Refs::read(&git_dir.host, self.hash_length, stamps)?;
        // No git command removes `HEAD`. If it is gone the copy is damaged, and the other missing
        // refs are not deletions.
        let head = &b"HEAD"[..];
        if base.contains_key(head)
            && !private.values.contains_key(head)
            && !private.broken.contains(head)
        {
            return Err(files::damaged(&private.file_of(head)));
        }
        let names: BTreeSet<&Name> = host
            .values
            .keys()
            .chain(private.values.keys())
            .chain(base.keys())
            .collect();
        let (mut plan, nothing) = (Plan::default(), Agreed::default());
        self.checked
            .extend(host.values.values().filter_map(Value::id));
        for name in names
            .into_iter()
            .filter(|name| !host.broken.contains(*name))
        {
            let agreed = base.get(name).unwrap_or(&nothing);
            let versions = [host.log_version(name), private.log_version(name)];
            let (host_value, private_value) = (host.values.get(name), private.values.get(name));
            let expected = agreed.refused.as_ref().or(agreed.value.as_ref());
            if host_value == agreed.value.as_ref()
                && private_value == expected
                && agreed.log_versions == Some(versions)
            {
                continue;
            }
            let host_log = host.log(name)?;
            let pair = Pair {
                name,
                agreed,
                host: host_value,
                private: private_value,
                redacted_log: without_credentials(&host_log),
                private_log: private.log(name)?,
                host_log,
            };
            let may_deliver = if name.starts_with(b"refs/") && git_dir.host == self.paths.host {
                self.is_writable
            } else {
                git_dir.is_writable
            };
            let is_commands = !private.broken.contains(name)
                && !self.pass.staging.has_written(&private.file_of(name));
            let may_deliver = may_deliver
                && is_commands
                && (private_value.is_some() || !self.pass.follows_power_cut());
            let decision = if may_deliver {
                self.decide(&pair, &host, base)?
            } else {
                Decision::TakeHosts
            };
            self.plan(&pair, decision, may_deliver, versions, &mut plan)?;
        }

        let staging = &self.pass.staging;
        if !(plan.host.is_empty() && plan.private.is_empty() && plan.tips.is_empty()) {
            let (pass, visible) = (self.pass, self.visible_objects()?);
            host.apply(&plan.host, &mut visible.host, staging)?;
            if pass.imports() {
                visible.add(plan.tips.into_iter().map(Tip::from).collect(), &[])?;
                private.apply(&plan.private, &mut visible.host, staging)?;
            }
        }
        base.extend(plan.agreed);
        base.retain(|_, agreed| agreed.value.is_some() || agreed.refused.is_some());
        Ok(())
    }

    fn decide(&mut self, pair: &Pair<'_>, host_refs: &Refs, base: &Base) -> io::Result<Decision> {
        let Pair {
            name,
            agreed,
            host,
            private,
            ..
        } = *pair;
        let (label, has_host_moved) = (Printable(path_of(name)), host != agreed.value.as_ref());
        if private == host || private == agreed.value.as_ref() {
            return Ok(Decision::TakeHosts);
        } else if private.is_some() && private == agreed.refused.as_ref() {
            return Ok(if has_host_moved {
                Decision::TakeHosts
            } else {
                Decision::Refuse
            });
        } else if name.starts_with(b"refs/replace/") && private.is_some() {
            self.pass.say(format!("{label} stays in the sandbox, because it would make the host's git show one object for another"));
            return Ok(Decision::Refuse);
        }
        let own = private.and_then(Value::id);
        if let Some(id) = own {
            let hex = id.hex(self.hash_length);
            let check = self.check_tip(id.into())?;
            let must_be_commit = name == b"HEAD" || name.starts_with(b"refs/heads/");
            if let Check::ExposesSecret(path) = check {
                let path = Printable(path_of(&path));
                self.pass.say(format!("{label} stays in the sandbox, because its commit {hex} puts hidden content at {path}; the host has the commit, unnamed"));
                return Ok(Decision::Refuse);
            } else if let Check::OverwritesSecret(path) = check {
                let path = Printable(path_of(&path));
                self.pass.say(format!("{label} stays in the sandbox, because checking out its commit {hex} would overwrite the shadowed {path}; the host has the commit, unnamed"));
                return Ok(Decision::Refuse);
            } else if check == Check::Incomplete
                || must_be_commit && self.visible_objects()?.host.kind_of(id)? != Some(Kind::Commit)
            {
                if self.pass.is_in_use() {
                    return Ok(Decision::Wait);
                }
                self.pass.say(format!("{label} stays in the sandbox, because objects that {hex} needs are missing or damaged"));
                return Ok(Decision::Refuse);
            }
        }
        // An earlier pass may have delivered the host's value, and been cut short.
        let since = pair
            .beyond_base(&pair.private_log)
            .filter(|_| agreed.value.is_some())
            .unwrap_or_default();
        let was_ours = pair
            .redacted_log
            .last()
            .is_some_and(|last| since.contains(last) && host == Some(&Value::Direct(last.new)));
        let is_free = !has_host_moved || was_ours || name == STASH && own.is_some();
        if is_free && (host.is_some() || !is_in_the_way(name, host_refs, base)) {
            return Ok(Decision::TakeCommands);
        }
        let is_work =
            name == b"HEAD" || name.starts_with(b"refs/") && !name.starts_with(b"refs/remotes/");
        Ok(match own {
            Some(id) if is_work && !self.has_had(pair, id)? => Decision::KeepBoth(id),
            _ => Decision::TakeHosts,
        })
    }

    /// Whether the host's ref has had the commit `id`, so that nothing is lost without it.
    fn has_had(&mut self, pair: &Pair<'_>, id: Id) -> io::Result<bool> {
        let (mut pending, mut seen) = (Vec::from_iter(pair.host.and_then(Value::id)), IdSet::new());
        while let Some(commit) = pending
            .pop()
            .filter(|_| seen.len() < MOST_ANCESTORS && !seen.contains(&id))
        {
            if seen.insert(commit) {
                pending.splice(..0, self.visible_objects()?.host.parents(commit)?);
            }
        }
        Ok(seen.contains(&id) || pair.host_log.iter().any(|entry| entry.new == id))
    }

    fn plan(
        &mut self,
        pair: &Pair<'_>,
        decision: Decision,
        may_deliver: bool,
        versions: [u64; 2],
        plan: &mut Plan,
    ) -> io::Result<()> {
        let name = pair.name;
        match decision {
            Decision::Wait => {
                self.pass.wait();
                return Ok(());
            }
            Decision::Refuse => {
                let agreed = Agreed {
                    refused: pair.private.cloned(),
                    log_versions: Some(versions),
                    ..pair.agreed.clone()
                };
                plan.agreed.push((name.clone(), agreed));
                return Ok(());
            }
            Decision::KeepBoth(id) => self.keep_both(name, id, plan)?,
            _ => {}
        }
        let value = if decision == Decision::TakeCommands {
            pair.private
        } else {
            pair.host
        };
        let delivers_log = may_deliver
            && digest(&pair.private_log) != pair.agreed.log_digest
            && (value == pair.private || name == b"HEAD");
        let host_log = if delivers_log {
            self.merged_log(pair)?
        } else {
            pair.host_log.clone()
        };
        let redacted_log = without_credentials(&host_log);

        let update = |log: &Vec<LogEntry>, before: &Vec<LogEntry>| Update {
            name: name.clone(),
            value: value.cloned(),
            log: (log != before).then(|| log.clone()),
        };
        let sides = [
            (&mut plan.host, pair.host, &host_log, &pair.host_log),
            (
                &mut plan.private,
                pair.private,
                &redacted_log,
                &pair.private_log,
            ),
        ];
        let mut is_written = false;
        for (updates, present, log, before) in sides {
            if value != present || value.is_some() && log != before {
                updates.push(update(log, before));
                is_written = true;
            }
        }
        if value != pair.agreed.value.as_ref() || digest(&redacted_log) != pair.agreed.log_digest {
            let logged = pair
                .beyond_base(&redacted_log)
                .unwrap_or(&redacted_log)
                .iter()
                .flat_map(|entry| [entry.old, entry.new]);
            plan.tips.extend(
                logged
                    .chain(value.and_then(Value::id))
                    .filter(|id| !id.is_null()),
            );
        }
        if decision == Decision::TakeCommands
            && (name.starts_with(b"refs/heads/") || name == b"HEAD")
        {
            // How the reflog's messages start, or for a merge go on, when git has made a commit.
            let marks = [
                "\tcommit",
                "\tcherry-pick:",
                "\trevert:",
                "\tam:",
                "\trebase (finish)",
                ": Merge made by",
            ];
            let is_commit = |entry: &LogEntry| {
                marks.iter().any(|mark| {
                    entry
                        .rest
                        .windows(mark.len())
                        .any(|word| word == mark.as_bytes())
                })
            };
            self.pass.report.borrow_mut().has_delivered_commits |=
                pair.added().iter().any(|entry| is_commit(entry));
        }
        let agreed = Agreed {
            value: value.cloned(),
            refused: None,
            log_length: redacted_log.len(),
            log_digest: digest(&redacted_log),
            log_versions: (!is_written).then_some(versions),
        };
        plan.agreed.push((name.clone(), agreed));
        Ok(())
    }

    /// Creates a branch or a tag on the host for `id`, which `name` had in the sandbox. Returns its
    /// short name.
    pub(super) fn create_side_ref(&mut self, name: &[u8], id: Id) -> io::Result<Name> {
        let short = name
            .strip_prefix(b"refs/heads/")
            .or(name.strip_prefix(b"refs/"))
            .unwrap_or(b"detached");
        let flat = short
            .iter()
            .take(100)
            .map(|&byte| if byte == b'/' { b'-' } else { byte });
        let is_commit = self.visible_objects()?.host.kind_of(id)? == Some(Kind::Commit);
        let mut side_ref = if is_commit {
            b"refs/heads/".to_vec()
        } else {
            b"refs/tags/".to_vec()
        };
        side_ref
            .extend(flat.chain(format!("-sandbox-{}", &id.hex(self.hash_length)[..10]).bytes()));
        let common = Refs::read(&self.paths.host, self.hash_length, &mut Stamps::default())?;
        if !common.values.contains_key(&side_ref) {
            let update = Update {
                name: side_ref.clone(),
                value: Some(Value::Direct(id)),
                log: None,
            };
            let staging = &self.pass.staging;
            common.apply(&[update], &mut self.visible_objects()?.host, staging)?;
        }
        Ok(side_ref
            .splitn(3, |&byte| byte == b'/')
            .last()
            .unwrap_or_default()
            .to_vec())
    }

    fn keep_both(&mut self, name: &[u8], id: Id, plan: &mut Plan) -> io::Result<()> {
        let side_ref = self.create_side_ref(name, id)?;
        plan.tips.insert(id);
        self.pass.say(format!(
            "{} was changed both on the host and in the sandbox; it keeps the host's value, and the sandbox's is now {}",
            Printable(path_of(name.strip_prefix(b"refs/heads/").unwrap_or(name))),
            Printable(path_of(&side_ref))
        ));
        Ok(())
    }
}

/// Whether the host has a new ref that conflicts with `name`, as `a` does with `a/b`. One that is
/// in the base does not count, because the command must have deleted it to create `name`.
fn is_in_the_way(name: &[u8], host: &Refs, base: &Base) -> bool {
    let directory = [name, b"/"].concat();
    let inner = host
        .values
        .range(directory.clone()..)
        .map(|(inner, _)| &inner[..])
        .take_while(|inner| inner.starts_with(&directory));
    let outer = (0..name.len())
        .filter(|&end| name[end] == b'/')
        .map(|end| &name[..end]);
    inner
        .chain(outer.filter(|outer| host.values.contains_key(*outer)))
        .any(|other| {
            base.get(other).and_then(|agreed| agreed.value.as_ref()) != host.values.get(other)
        })
}
