//! One settings file of an agent's, in which logins and choices sit beside commands to run.
//!
//! The copy is the host's file with two sets of keys laid over it: the private ones, which are in
//! the base, and the held ones, which are in the store. A pass sorts the keys that the command has
//! changed into those sets or delivers them, and then makes the copy anew. For example:
//!
//! ```text
//!                     base    host    copy
//! model               opus    opus    haiku    a choice, so the host gets it
//! permissions.deny    []      [rm]    []       the copy gets it
//! hooks.Stop          -       -       [make]   held, and stays in the copy
//! ```
//!
//! The host's file is edited, and never gets the copy's bytes, which another parser might read
//! differently.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::changed_keys::{self, Kind};
use crate::files::{self, Item, StagingLog, Stamp, Stamps};
use crate::home::KeyedFile;
use crate::home::document::{self, Edit, get};
use crate::store::{Change, Changes, Content, KeyChange};
use crate::sync::Pass;

const LARGEST_FILE: u64 = 256 << 20;
/// A copy with more changes than this is taken for damaged.
const MOST_CHANGES: usize = 5000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Base {
    /// The content of the host's file and of the copy, as the last pass left them.
    sides: Option<[Vec<u8>; 2]>,
    private: Vec<KeyChange>,
}

/// One side's file, as it was read.
struct Side<'a> {
    path: &'a Path,
    stamp: Stamp,
    content: Vec<u8>,
    /// The mode and the time of the last write, if the file exists.
    status: Option<(u32, SystemTime)>,
    /// `None` if it is damaged.
    value: Option<Value>,
}

impl<'a> Side<'a> {
    fn read(file_name: &Path, path: &'a Path, stamp: Stamp) -> io::Result<Self> {
        let status = files::status(path)?;
        let is_readable = status.as_ref().is_none_or(|found| {
            found.is_file() && found.len() <= LARGEST_FILE && found.mode() & 0o400 != 0
        });
        let content = is_readable.then(|| files::usable(files::read(path, LARGEST_FILE)));
        let content = content
            .transpose()?
            .flatten()
            .map(Option::unwrap_or_default);
        Ok(Self {
            path,
            stamp,
            value: content
                .as_ref()
                .and_then(|content| document::parse(file_name, content)),
            content: content.unwrap_or_default(),
            status: status.and_then(|found| Some((found.mode() & 0o777, found.modified().ok()?))),
        })
    }

    fn write(&mut self, content: Vec<u8>, staging: &StagingLog) -> io::Result<()> {
        if !self.stamp.looks_like(files::stamp(self.path)) {
            return Err(files::busy(self.path));
        }
        let mode = self.status.map_or(0o600, |(mode, _)| mode);
        let item = Item::File {
            content: content.clone(),
            mode,
        };
        Item::write(Some(&item), self.path, None, staging)?;
        self.content = content;
        Ok(())
    }

    fn edited(&self, file_name: &Path, edits: &[Edit]) -> io::Result<Vec<u8>> {
        document::edit(file_name, &self.content, edits).ok_or_else(|| files::damaged(self.path))
    }
}

/// The two sets of keys that are laid over the host's file.
struct Overlay {
    private: BTreeMap<Vec<String>, KeyChange>,
    held: BTreeMap<Vec<String>, KeyChange>,
}

pub(super) fn synchronize(
    file: &KeyedFile,
    home: &Path,
    copy: &Path,
    changes: &Changes,
    pass: &Pass<'_>,
    stamps: &mut Stamps,
    base: &mut Base,
) -> io::Result<()> {
    let (name, copy_path) = (file.path.as_path(), copy.join(&file.name));
    let mut host = Side::read(name, &file.real, stamps.take(&file.real))?;
    let mut own = Side::read(name, &copy_path, stamps.take(&copy_path))?;
    let Some(mut hosts) = host.value.clone() else {
        return show_damaged(&host, &mut own, pass, base);
    };
    let recorded = held_in(name, changes, stamps)?;
    let mut overlay = Overlay {
        private: base
            .private
            .iter()
            .map(|change| (change.keys.clone(), change.clone()))
            .collect(),
        held: recorded.clone(),
    };
    // A command that can write to the host's file by another path is kept from it by a mount,
    // which our replacing the file would remove.
    let can_deliver = file.real.starts_with(home) || !pass.context.trees.can_write(&file.real);

    let mut delivered = Vec::new();
    let mut sort = |sides: [&[u8]; 2], changed: &Side<'_>| {
        let [old_hosts, old_own] =
            sides.map(|content| document::parse(name, content).unwrap_or(Map::new().into()));
        let edits = changed_keys::between(file, &old_own, changed.value.as_ref()?);
        let is_newer = changed.status.map(|(_, time)| time) >= host.status.map(|(_, time)| time);
        for edit in (edits.len() <= MOST_CHANGES).then_some(edits)? {
            let (keys, new, old) = (&edit.0, edit.1.as_ref(), get(&hosts, &edit.0));
            let is_plain =
                can_deliver && new.is_none_or(|new| changed_keys::is_inert(file, old, new));
            let kind = match changed_keys::kind_of(file, keys) {
                // Logging out, or removing the whole file, is not to harm the user's own.
                Kind::Login if new.is_none() => Kind::Private,
                // A key that the agent has copied from its variable works only in the sandbox.
                Kind::Login
                    if new.is_some_and(|new| new.to_string().contains("-placeholder\"")) =>
                {
                    Kind::Private
                }
                Kind::Choice if changed.status.is_none() => Kind::Private,
                Kind::Login | Kind::Choice if !is_plain => Kind::Held,
                // Agents write these as defaults, and nobody needs to be told.
                Kind::Held
                    if old.is_none()
                        && new.and_then(Value::as_array).is_some_and(Vec::is_empty) =>
                {
                    Kind::Private
                }
                kind => kind,
            };
            overlay.replace(&edit, old, kind);
            let is_uncontested = old == get(&old_hosts, keys);
            if kind == Kind::Login && (is_uncontested || is_newer)
                || kind == Kind::Choice && is_uncontested
            {
                delivered.push(edit);
            }
        }
        Some(())
    };
    match (&base.sides, &file.earlier_copy) {
        // An empty file is usually one that is being written.
        (Some([old_host, old_own]), _) => {
            let is_empty = own.status.is_some() && own.content.is_empty() && !old_own.is_empty();
            if is_empty || sort([old_host, old_own], &own).is_none() {
                if pass.is_in_use() {
                    pass.wait();
                    return Ok(());
                }
                own.value = None;
            }
        }
        (None, Some(earlier)) => {
            // Its record has a hash of 32 bytes, and then the host's file as of the last merge.
            let record = files::text(&earlier.with_added_extension("merged"))?;
            let earlier = Side::read(name, earlier, Stamp::default())?;
            if let Some(merged) = record.get(32..).filter(|_| earlier.status.is_some()) {
                sort([merged, merged], &earlier);
            }
        }
        (None, None) => {}
    }

    delivered
        .iter()
        .for_each(|edit| document::set(&mut hosts, edit));
    if Some(&hosts) != host.value.as_ref() {
        host.write(host.edited(name, &delivered)?, &pass.staging)?;
    }
    let edits = overlay.settle(file, &hosts);
    for (keys, change) in &recorded {
        if !overlay.held.contains_key(keys) {
            changes.release(&Change::new(name, Content::Key(change.clone())))?;
        }
    }
    for (keys, change) in &overlay.held {
        if recorded.get(keys) != Some(change) {
            pass.hold(changes, &Change::new(name, Content::Key(change.clone())))?;
        }
    }
    base.private = overlay.private.into_values().collect();
    // If the next step fails, the command's changes must not be sorted a second time.
    let old_host = base.sides.take().map(|[old_host, _]| old_host);
    base.sides = old_host.map(|old_host| [old_host, own.content.clone()]);

    edits
        .iter()
        .for_each(|edit| document::set(&mut hosts, edit));
    let is_current = own.value.as_ref().is_some_and(|own| {
        changed_keys::between(file, own, &hosts).is_empty()
            || changed_keys::between(file, &hosts, own).is_empty()
    });
    let is_missing = own.status.is_none() && host.status.is_some() && edits.is_empty();
    if pass.imports() && (!is_current || is_missing) {
        if files::kind(&copy_path)? == Some(rustix::fs::FileType::Directory) {
            files::remove_tree(&copy_path)?;
            (own.stamp, own.status) = (files::stamp(&copy_path), None);
        }
        own.status = own.status.map(|(_, time)| (0o600, time));
        own.write(host.edited(name, &edits)?, &pass.staging)?;
    }
    base.sides = Some([host.content, own.content]);
    Ok(())
}

impl Overlay {
    /// Puts a change of this `kind` in place of the earlier ones at and below its keys.
    fn replace(&mut self, (keys, new): &Edit, hosts: Option<&Value>, kind: Kind) {
        for set in [&mut self.private, &mut self.held] {
            let below = set.range(keys.clone()..).map(|(other, _)| other.clone());
            for other in Vec::from_iter(below.take_while(|other| other.starts_with(keys))) {
                set.remove(&other);
            }
        }
        let change = KeyChange::new(keys.clone(), new.as_ref(), hosts);
        match kind {
            Kind::Private => drop(self.private.insert(keys.clone(), change)),
            Kind::Held => drop(self.held.insert(keys.clone(), change)),
            Kind::Login | Kind::Choice => {}
        }
    }

    /// Forgets what the host has overtaken. Returns the edits that turn its file into the copy.
    fn settle(&mut self, file: &KeyedFile, hosts: &Value) -> Vec<Edit> {
        let is_overtaken =
            |change: &KeyChange| get(hosts, &change.keys) != change.replaced().as_ref();
        self.private.retain(|_, change| !is_overtaken(change));
        // A login that the user has made since is the one to use.
        self.held.retain(|keys, change| {
            !(changed_keys::kind_of(file, keys) == Kind::Login && is_overtaken(change))
        });
        let mut all = Vec::from_iter(
            self.private
                .values()
                .chain(self.held.values())
                .map(|change| edit_for(change, hosts)),
        );
        all.sort_by(|one, other| one.0.cmp(&other.0));
        let mut shown = hosts.clone();
        all.retain(|edit| {
            let has_effect = get(&shown, &edit.0) != edit.1.as_ref();
            document::set(&mut shown, edit);
            if !has_effect {
                self.held.remove(&edit.0);
                self.private.remove(&edit.0);
            }
            has_effect
        });
        all
    }
}

fn edit_for(change: &KeyChange, hosts: &Value) -> Edit {
    let (host, replaced) = (get(hosts, &change.keys), change.replaced());
    (
        change.keys.clone(),
        changed_keys::rebase(host, replaced.as_ref(), change.value().as_ref()),
    )
}

fn held_in(
    name: &Path,
    changes: &Changes,
    stamps: &mut Stamps,
) -> io::Result<BTreeMap<Vec<String>, KeyChange>> {
    let all = changes
        .all(stamps)?
        .into_iter()
        .filter(|change| change.path() == name);
    Ok(BTreeMap::from_iter(all.filter_map(
        |change| match change.content {
            Content::Key(change) => Some((change.keys.clone(), change)),
            _ => None,
        },
    )))
}

/// The agent is to meet the user's damaged file as it would outside. But a change of the command's,
/// which may be a login, waits until the file is mended.
fn show_damaged(
    host: &Side<'_>,
    own: &mut Side<'_>,
    pass: &Pass<'_>,
    base: &mut Base,
) -> io::Result<()> {
    if pass.is_in_use()
        || base
            .sides
            .as_ref()
            .is_some_and(|[_, old]| *old != own.content)
    {
        pass.wait();
    } else if pass.imports() && own.content != host.content {
        own.write(host.content.clone(), &pass.staging)?;
        base.sides = Some([host.content.clone(), host.content.clone()]);
    }
    Ok(())
}

/// Makes a held change in the host's file `path`.
pub(crate) fn deliver(path: &Path, change: &KeyChange, staging: &StagingLog) -> io::Result<()> {
    let real = files::real_path(path)?;
    let mut host = Side::read(path, &real, files::stamp(&real))?;
    let hosts = host.value.as_ref().ok_or_else(|| files::damaged(path))?;
    host.write(host.edited(path, &[edit_for(change, hosts)])?, staging)
}
