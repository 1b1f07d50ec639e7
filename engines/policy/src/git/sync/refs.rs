//! Carrying refs and their logs both ways.
//!
//! A ref on the host moves only from the value that both sides last agreed on. If both have moved
//! it, the host's value stays, and the command's commits get a branch of their own.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use orka_host::Printable;
use serde::{Deserialize, Serialize};

use super::admit::Admission;
use super::{GitDir, Repo};
use crate::files::{self, Stamps, path_of};
use crate::git::format::id::{Id, IdSet, Kind};
use crate::git::format::refs::{LogEntry, Name, Refs, Update, Value};
use crate::git::format::walk::Tip;
use crate::git::settings::without_logins;
use crate::sync::Occasion;

const STASH: &[u8] = b"refs/stash";
/// How far back a commit is looked for among another's ancestors.
const MOST_ANCESTORS: usize = 2000;

pub(super) type Base = BTreeMap<Name, Agreed>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Agreed {
    value: Option<Value>,
    /// The command's value, if that may not cross.
    refused: Option<Value>,
    /// Of the log, as the command sees it.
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
    seen_log: Vec<LogEntry>,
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
    /// What the private side is to be able to read.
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
        // No command removes `HEAD`, so the other refs have not been deleted either.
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
        self.admitted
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
                seen_log: as_seen(&host_log),
                private_log: private.log(name)?,
                host_log,
            };
            let may_cross = if name.starts_with(b"refs/") && git_dir.host == self.places.host {
                self.is_writable
            } else {
                git_dir.is_writable
            };
            let is_commands = !private.broken.contains(name)
                && !self.pass.journal.has_written(&private.file_of(name));
            let may_cross = may_cross
                && is_commands
                && (private_value.is_some() || !self.pass.follows_power_cut());
            let decision = if may_cross {
                self.decide(&pair, &host, base)?
            } else {
                Decision::TakeHosts
            };
            self.plan(&pair, decision, may_cross, versions, &mut plan)?;
        }

        let journal = &self.pass.journal;
        if !(plan.host.is_empty() && plan.private.is_empty() && plan.tips.is_empty()) {
            let (pass, shown) = (self.pass, self.shown()?);
            host.apply(&plan.host, &mut shown.host, journal)?;
            if pass.imports() {
                shown.add(plan.tips.into_iter().map(Tip::from).collect(), &[])?;
                private.apply(&plan.private, &mut shown.host, journal)?;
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
            let admission = self.admit(id.into())?;
            let must_be_commit = name == b"HEAD" || name.starts_with(b"refs/heads/");
            if let Admission::Exposes(path) = admission {
                let path = Printable(path_of(&path));
                self.pass.say(format!("{label} stays in the sandbox, because its commit {hex} puts hidden content at {path}; the host has the commit, unnamed"));
                return Ok(Decision::Refuse);
            } else if admission == Admission::Incomplete
                || must_be_commit && self.shown()?.host.kind_of(id)? != Some(Kind::Commit)
            {
                if self.pass.occasion == Occasion::InUse {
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
            .seen_log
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
                pending.splice(..0, self.shown()?.host.parents(commit)?);
            }
        }
        Ok(seen.contains(&id) || pair.host_log.iter().any(|entry| entry.new == id))
    }

    fn plan(
        &mut self,
        pair: &Pair<'_>,
        decision: Decision,
        may_cross: bool,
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
            Decision::KeepBoth(id) => self.keep_aside(name, id, plan)?,
            _ => {}
        }
        let value = if decision == Decision::TakeCommands {
            pair.private
        } else {
            pair.host
        };
        let log_crosses = may_cross
            && digest(&pair.private_log) != pair.agreed.log_digest
            && (value == pair.private || name == b"HEAD");
        let host_log = if log_crosses {
            self.merged_log(pair)?
        } else {
            pair.host_log.clone()
        };
        let seen_log = as_seen(&host_log);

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
                &seen_log,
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
        if value != pair.agreed.value.as_ref() || digest(&seen_log) != pair.agreed.log_digest {
            let logged = pair
                .beyond_base(&seen_log)
                .unwrap_or(&seen_log)
                .iter()
                .flat_map(|entry| [entry.old, entry.new]);
            plan.tips.extend(
                logged
                    .chain(value.and_then(Value::id))
                    .filter(|id| !id.is_null()),
            );
        }
        if decision == Decision::TakeCommands && name.starts_with(b"refs/heads/") {
            let is_commit =
                |entry: &LogEntry| entry.rest.windows(7).any(|word| word == b"\tcommit");
            self.pass.report.borrow_mut().has_delivered_commits |=
                pair.added().iter().any(|entry| is_commit(entry));
        }
        let agreed = Agreed {
            value: value.cloned(),
            refused: None,
            log_length: seen_log.len(),
            log_digest: digest(&seen_log),
            log_versions: (!is_written).then_some(versions),
        };
        plan.agreed.push((name.clone(), agreed));
        Ok(())
    }

    /// The host's log with the command's changes.
    fn merged_log(&mut self, pair: &Pair<'_>) -> io::Result<Vec<LogEntry>> {
        let seen: HashSet<&LogEntry> = pair.seen_log.iter().collect();
        let only_adds =
            digest(&pair.seen_log) != pair.agreed.log_digest || self.pass.follows_power_cut();
        let (mut log, candidates) = match only_adds {
            true => (pair.host_log.clone(), pair.added()),
            false => (Vec::new(), pair.private_log.iter().collect()),
        };
        for entry in candidates {
            if !seen.contains(entry) {
                let is_fit =
                    self.is_fit(entry.old)? && self.is_fit(entry.new)? && !entry.rest.contains(&0);
                log.extend(is_fit.then(|| entry.clone()));
            } else if pair.host_log == pair.seen_log {
                log.push(entry.clone());
            } else {
                let original = pair.seen_log.iter().position(|other| other == entry);
                log.extend(original.map(|position| pair.host_log[position].clone()));
            }
        }
        Ok(log)
    }

    fn is_fit(&mut self, id: Id) -> io::Result<bool> {
        Ok(id.is_null() || self.admit(id.into())? == Admission::Granted)
    }

    /// Gives `id`, which `name` had in the sandbox, a name of its own in the host's common directory.
    pub(super) fn name_aside(&mut self, name: &[u8], id: Id) -> io::Result<Name> {
        let short = name
            .strip_prefix(b"refs/heads/")
            .or(name.strip_prefix(b"refs/"))
            .unwrap_or(b"detached");
        let flat = short
            .iter()
            .take(100)
            .map(|&byte| if byte == b'/' { b'-' } else { byte });
        let is_commit = self.shown()?.host.kind_of(id)? == Some(Kind::Commit);
        let mut aside = if is_commit {
            b"refs/heads/".to_vec()
        } else {
            b"refs/tags/".to_vec()
        };
        aside.extend(flat.chain(format!("-sandbox-{}", &id.hex(self.hash_length)[..10]).bytes()));
        let common = Refs::read(&self.places.host, self.hash_length, &mut Stamps::default())?;
        if !common.values.contains_key(&aside) {
            let update = Update {
                name: aside.clone(),
                value: Some(Value::Direct(id)),
                log: None,
            };
            let journal = &self.pass.journal;
            common.apply(&[update], &mut self.shown()?.host, journal)?;
        }
        Ok(aside
            .splitn(3, |&byte| byte == b'/')
            .last()
            .unwrap_or_default()
            .to_vec())
    }

    fn keep_aside(&mut self, name: &[u8], id: Id, plan: &mut Plan) -> io::Result<()> {
        let aside = self.name_aside(name, id)?;
        plan.tips.insert(id);
        self.pass.say(format!(
            "{} was changed both on the host and in the sandbox; it keeps the host's value, and the sandbox's is now {}",
            Printable(path_of(name.strip_prefix(b"refs/heads/").unwrap_or(name))),
            Printable(path_of(&aside))
        ));
        Ok(())
    }
}

impl Pair<'_> {
    /// What `log` has after the agreed entries; `None` if it does not start with them.
    fn beyond_base<'l>(&self, log: &'l [LogEntry]) -> Option<&'l [LogEntry]> {
        let (start, rest) = log.split_at_checked(self.agreed.log_length)?;
        (digest(start) == self.agreed.log_digest).then_some(rest)
    }

    /// The entries that the command has added and the host lacks.
    fn added(&self) -> Vec<&LogEntry> {
        let seen: HashSet<&LogEntry> = self.seen_log.iter().collect();
        let new = self
            .beyond_base(&self.private_log)
            .unwrap_or(&self.private_log);
        new.iter().filter(|entry| !seen.contains(entry)).collect()
    }
}

/// `git pull URL` logs the URL, with any token in it.
fn as_seen(log: &[LogEntry]) -> Vec<LogEntry> {
    log.iter()
        .map(|entry| LogEntry {
            rest: without_logins(&entry.rest),
            ..*entry
        })
        .collect()
}

/// Zero for an empty log.
fn digest(log: &[LogEntry]) -> u64 {
    let mut hash = DefaultHasher::new();
    log.hash(&mut hash);
    if log.is_empty() { 0 } else { hash.finish() }
}

/// Whether the host has a ref that cannot exist beside `name`, as `a` and `a/b` cannot, and that is
/// new. One that the command has seen, it has deleted.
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
