//! Keeping a directory on the host and its private copy in step, file by file.
//!
//! The caller's [`Rules`] say which files take part and which changes may be delivered.
//!
//! | Changed since the base | Result |
//! |---|---|
//! | Only the host's file | The copy gets it, filtered by [`Rules::for_copy`] |
//! | Only the copy's file | [`Rules::judge`] delivers, holds or discards the change |
//! | Both | The host's file stays. The command's change is held if the mirror has [`Changes`], and is otherwise discarded |

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::below;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::files::{self, Item, Stamp, Stamps, bytes_of, path_of};
use crate::git::format::id::Id;
use crate::store::{Change, Changes, Content, digest_of};
use crate::sync::Pass;

/// No directory is entered below this.
const DEEPEST: usize = 128;

pub(crate) enum Verdict {
    /// The host gets this, which need not be all that the command wrote.
    Deliver(Option<Item>),
    /// The change stays in the copy. If the mirror has [`Changes`] it is recorded there, and
    /// otherwise a later pass judges it again.
    Hold,
    /// The change stays in the copy, unrecorded, until the host changes the file.
    Keep,
    Discard,
}

/// What may be carried between the two directories. Names are relative to them.
pub(crate) trait Rules {
    /// Whether `name` is mirrored at all. This is asked about directories too.
    fn includes(&self, name: &Path) -> bool;

    fn keeps_empty_directories(&self) -> bool {
        false
    }

    /// What the command sees of the host's item.
    fn for_copy(&mut self, name: &Path, item: Option<Item>) -> io::Result<Option<Item>>;

    /// The copy's item without what [`Rules::for_copy`] has added.
    fn without_additions(&self, _name: &Path, item: Option<Item>) -> Option<Item> {
        item
    }

    /// What becomes of the command's change from `old` to `new`.
    fn judge(
        &mut self,
        name: &Path,
        old: Option<&Item>,
        new: Option<&Item>,
        stamps: &mut Stamps,
    ) -> io::Result<Verdict>;
}

/// What the two sides last agreed on.
pub(crate) type Base = BTreeMap<Vec<u8>, Agreed>;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Agreed {
    host: Side,
    copy: Side,
    /// Whether the copy has a held change, which may have been trusted or discarded since.
    is_held: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Side {
    digest: Id,
    /// `None` if nothing was there.
    stamp: Option<Stamp>,
}

type Listing = BTreeMap<PathBuf, (FileType, Stamp)>;

pub(crate) struct Mirror<'a> {
    pub(crate) host: &'a Path,
    pub(crate) copy: &'a Path,
    pub(crate) changes: Option<&'a Changes>,
    /// Names for which the rules generate a file in the copy even if the host has none.
    pub(crate) generated: &'a [&'a str],
    pub(crate) pass: &'a Pass<'a>,
}

impl Mirror<'_> {
    pub(crate) fn synchronize(
        &self,
        rules: &mut dyn Rules,
        stamps: &mut Stamps,
        base: &mut Base,
    ) -> io::Result<()> {
        let listings = [
            list(self.host, rules, stamps)?,
            list(self.copy, rules, stamps)?,
        ];
        let mut held = BTreeMap::new();
        let recorded = self.changes.map(|changes| changes.all(stamps));
        for change in recorded.transpose()?.unwrap_or_default() {
            let name = below(change.path(), self.host).filter(|name| rules.includes(name));
            if let (Some(name), Content::Item { .. }) = (name, &change.content) {
                held.insert(name.to_owned(), change);
            }
        }
        let known = base
            .keys()
            .map(|name| path_of(name))
            .chain(self.generated.iter().map(Path::new));
        let mut names: BTreeSet<PathBuf> = known.map(Path::to_owned).collect();
        names.extend(
            listings
                .iter()
                .flat_map(Listing::keys)
                .chain(held.keys())
                .cloned(),
        );
        // Removals come first, because a file may have replaced a directory.
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|name| {
            !base.contains_key(bytes_of(name))
                || listings.iter().all(|side| side.contains_key(name))
        });

        let mut outcome = Ok(());
        for name in names {
            let found = listings.each_ref().map(|side| side.get(&name).copied());
            let (agreed, change) = (base.get(bytes_of(&name)).copied(), held.remove(&name));
            let is_same = |side: Side, now: Option<(FileType, Stamp)>| match (side.stamp, now) {
                (Some(known), Some((_, now))) => known.proves_unchanged(now),
                (known, now) => known.is_none() && now.is_none() && side.digest.is_null(),
            };
            let is_current = |agreed: Agreed| {
                !agreed.is_held && is_same(agreed.host, found[0]) && is_same(agreed.copy, found[1])
            };
            if change.is_none() && !self.pass.is_forced && agreed.is_some_and(is_current) {
                continue;
            }
            let agreed = agreed.unwrap_or_default();
            match self.reconcile(&name, found, agreed, change, rules, stamps) {
                Ok(now)
                    if !now.is_held && now.host.digest.is_null() && now.copy.digest.is_null() =>
                {
                    base.remove(bytes_of(&name));
                }
                Ok(agreed) => {
                    base.insert(bytes_of(&name).to_vec(), agreed);
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    fn reconcile(
        &self,
        name: &Path,
        found: [Option<(FileType, Stamp)>; 2],
        agreed: Agreed,
        recorded: Option<Change>,
        rules: &mut dyn Rules,
        stamps: &mut Stamps,
    ) -> io::Result<Agreed> {
        let in_step = |host, copy| Agreed {
            host,
            copy,
            is_held: false,
        };
        let (host_path, copy_path) = (self.host.join(name), self.copy.join(name));
        let read = |path: &Path, found: Option<(FileType, Stamp)>| {
            let item = found
                .map(|(kind, _)| Item::read(path, kind))
                .transpose()?
                .flatten();
            let side = Side {
                digest: digest_of(item.as_ref()),
                stamp: found.map(|(_, stamp)| stamp),
            };
            io::Result::Ok((item, side))
        };
        let ((host_item, mut host), (copy_item, mut copy)) =
            (read(&host_path, found[0])?, read(&copy_path, found[1])?);
        // A killed pass has delivered some version of the copy's file. That is no change of the host's.
        let was_delivered = self.pass.staging.has_written(&host_path);
        let (mut own, replaces) = match recorded.as_ref().map(|change| &change.content) {
            Some(Content::Item { new, replaces }) => (Some(new.clone()), *replaces),
            _ if was_delivered => (None, host.digest),
            _ => (None, agreed.host.digest),
        };
        let is_ours = self.pass.staging.has_written(&copy_path);
        if (copy.digest != agreed.copy.digest || was_delivered) && !is_ours {
            own = Some(rules.without_additions(name, copy_item));
        }

        let is_unchanged =
            own.is_none() && !is_ours && !agreed.is_held && host.digest == agreed.host.digest;
        if is_unchanged && !self.generated.iter().any(|generated| name == *generated) {
            return Ok(in_step(host, copy));
        }

        let (mut wanted, mut held) = (host_item.clone(), None);
        if let Some(new) = own.filter(|new| digest_of(new.as_ref()) != host.digest) {
            let change = Change::of_item(&host_path, new.clone(), replaces);
            let verdict = match self.changes {
                Some(changes) if files::exists(&changes.trust_record(&change)?)? => {
                    Verdict::Deliver(new.clone())
                }
                _ => rules.judge(name, host_item.as_ref(), new.as_ref(), stamps)?,
            };
            match (verdict, self.changes) {
                (Verdict::Deliver(item), _) if host.digest == replaces => {
                    self.write(item.as_ref(), name, self.host, self.copy, &mut host)?;
                    // The copy keeps what the command wrote, until the host changes the file.
                    self.record(recorded.as_ref(), None)?;
                    return Ok(in_step(host, copy));
                }
                (Verdict::Keep, _) if host.digest == replaces => return Ok(in_step(host, copy)),
                (Verdict::Keep | Verdict::Discard, _) | (Verdict::Deliver(_), None) => {}
                (Verdict::Hold, None) => {
                    self.pass.wait();
                    return Ok(agreed);
                }
                (_, Some(_)) => (wanted, held) = (new, Some(change)),
            }
        }
        self.record(recorded.as_ref(), held.as_ref())?;
        if self.pass.imports() {
            let for_copy = rules.for_copy(name, wanted)?;
            if digest_of(for_copy.as_ref()) != copy.digest {
                self.write(for_copy.as_ref(), name, self.copy, self.host, &mut copy)?;
            }
        }
        Ok(Agreed {
            host,
            copy,
            is_held: held.is_some(),
        })
    }

    /// Updates the record of one file's held change from `old` to `new`.
    fn record(&self, old: Option<&Change>, new: Option<&Change>) -> io::Result<()> {
        match (self.changes, old, new) {
            (Some(changes), _, Some(new)) if old != Some(new) => self.pass.hold(changes, new),
            (Some(changes), Some(old), None) => changes.release(old),
            _ => Ok(()),
        }
    }

    /// Writes `item` below `to`, unless the file there has changed since `side` was read.
    fn write(
        &self,
        item: Option<&Item>,
        name: &Path,
        to: &Path,
        from: &Path,
        side: &mut Side,
    ) -> io::Result<()> {
        let path = to.join(name);
        let kind = files::kind(&path)?.filter(|&kind| kind != FileType::Directory);
        if kind.is_some()
            && !side
                .stamp
                .is_some_and(|stamp| stamp.looks_like(files::stamp(&path)))
        {
            return Err(files::busy(&path));
        }
        // Keep the modification time, because build tools rely on it.
        let modified = files::status(&from.join(name))?.and_then(|found| found.modified().ok());
        Item::write(item, &path, modified, &self.pass.staging)?;
        if item.is_none() {
            let is_gone =
                |inner: &Path| inner != "" && from.join(inner).symlink_metadata().is_err();
            files::remove_empty_parents(path.parent().unwrap_or(to), |directory| {
                below(directory, to).is_some_and(is_gone)
            });
        }
        // Without a stamp, the next pass reads it once more.
        *side = Side {
            digest: digest_of(item),
            stamp: None,
        };
        Ok(())
    }
}

/// The files, links and empty directories below `root` that `rules` include.
fn list(root: &Path, rules: &dyn Rules, stamps: &mut Stamps) -> io::Result<Listing> {
    let (mut listing, mut pending) = (Listing::new(), vec![PathBuf::new()]);
    while let Some(name) = pending.pop() {
        let directory = orka_host::host_path::join(root, &name);
        let own = stamps.take(&directory);
        let entries = files::list(&directory)?;
        if entries.is_empty() && name != Path::new("") && rules.keeps_empty_directories() {
            listing.insert(name, (FileType::Directory, own));
        }
        for (path, kind) in entries {
            match below(&path, root).filter(|name| rules.includes(name)) {
                Some(name) if kind == FileType::Directory => {
                    pending.extend((name.iter().count() < DEEPEST).then(|| name.to_owned()))
                }
                Some(name) => listing.extend([(name.to_owned(), (kind, stamps.take(&path)))]),
                None => {}
            }
        }
    }
    Ok(listing)
}
