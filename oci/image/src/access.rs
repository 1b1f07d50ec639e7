//! Access layers, which give a command the access to an image's files that their owners allow.
//!
//! Every file of a stored root belongs to the caller, who appears in a sandbox as the command's user.
//! An access layer is a directory to put above that root in an overlay. It has a copy of each file for
//! which that is wrong. It is built at its first use, and is removed with its image.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_host::user_file::make_private_directory;
use orka_runtime::sandbox::User;
use orka_runtime::subordinate::SubordinateIds;
use rustix::fs::{AtFlags, Gid, Mode, Timespec, Timestamps, Uid};

use crate::error::{Context, Error, Result};
use crate::owners::{NOBODY, Owner};
use crate::store::{ACCESS, Area, ROOT, Store};
use crate::{Digest, Image, Progress};

/// A copy of more bytes than this takes long enough to be worth a word.
const NOTABLE_BYTES: u64 = 32 << 20;

/// Who uses an image.
#[derive(Debug)]
pub enum Access<'a> {
    /// The only user of the sandbox. What that user may not read or run gets a mode that says so,
    /// except in the directories that are `open`.
    Alone { user: User, open: &'a [PathBuf] },
    /// One of several users, of whom the others have subordinate ids. Each file gets its owner.
    Among { user: User, ids: SubordinateIds },
}

/// One name in an access layer.
struct Item {
    /// Relative to the root.
    path: PathBuf,
    stored: Metadata,
    wanted: Owner,
}

impl Access<'_> {
    /// All that the layer depends on, besides the image.
    fn key(&self) -> Digest {
        let text = match self {
            Self::Alone { user, open } => format!("1 alone {} {} {open:?}", user.uid, user.gid),
            Self::Among { user, ids } => format!("1 among {:?}", ids.ranges(user)),
        };
        Digest::of(text.as_bytes())
    }

    /// What the file at `path` has to be like, and whether the stored one differs from that.
    fn wanted(&self, path: &Path, stored: &Metadata, owner: Owner) -> (Owner, bool) {
        let stored_mode = stored.mode() & 0o7777;
        match self {
            Self::Alone { user, open } => {
                let path = Path::new("/").join(path);
                let is_open = |open: &PathBuf| path.starts_with(open) || open.starts_with(&path);
                let allowed = match owner {
                    _ if stored.is_symlink() || open.iter().any(is_open) => 0o700,
                    Owner { uid, mode, .. } if uid == user.uid => mode,
                    Owner { gid, mode, .. } if gid == user.gid => mode << 3,
                    Owner { mode, .. } => mode << 6,
                };
                let mode = stored_mode & !(0o500 & !allowed);
                (Owner { mode, ..owner }, mode != stored_mode)
            }
            Self::Among { user, .. } => {
                let mapped = |id, own| match id == own || id <= SubordinateIds::HIGHEST {
                    true => id,
                    false => NOBODY,
                };
                let (uid, gid) = (mapped(owner.uid, user.uid), mapped(owner.gid, user.gid));
                let mode = match stored {
                    _ if stored.is_symlink() => stored_mode,
                    _ if stored.is_dir() => owner.mode,
                    // No program gains privilege in a sandbox, nor should one in the store.
                    _ => owner.mode & 0o777,
                };
                let differs = (uid, gid, mode) != (user.uid, user.gid, stored_mode);
                (Owner { uid, gid, mode }, differs)
            }
        }
    }

    /// Whether no process could get at what is in a file or directory with this mode.
    fn is_closed(&self, stored: &Metadata, mode: u32) -> bool {
        let needed = if stored.is_dir() { 0o100 } else { 0o500 };
        matches!(self, Self::Alone { .. }) && mode & needed == 0
    }
}

impl Store {
    /// The access layer of `image`. It is `None` if no file needs one, or the owners are not known.
    pub fn access_layer(
        &self,
        image: &Image,
        access: &Access<'_>,
        progress: &dyn Progress,
    ) -> Result<Option<PathBuf>> {
        let (parent, key) = (
            self.path(Area::Images, &image.id).join(ACCESS),
            access.key(),
        );
        let directory = parent.join(key.hex());
        let layer = directory.join(ROOT);
        let build = || -> Result<()> {
            self.prepare()?;
            let name = format!("access-{}-{}", image.id.short(), key.short());
            let staging = self.staging_named(&name, || ())?;
            if directory.exists() {
                return Ok(());
            }
            let items = list(&image.root, &self.owners_by_inode(image)?, access)?;
            if !items.is_empty() {
                fill(
                    &staging.lock().path.join(ROOT),
                    image,
                    &items,
                    access,
                    progress,
                )?;
            }
            make_private_directory(&parent)?;
            Ok(staging.publish(directory.clone()).map(drop)?)
        };
        if !directory.exists() && self.has_owners(image) {
            build().context(format_args!(
                "cannot apply the owners of the image {}",
                image.id.short()
            ))?;
        }
        Ok(layer.exists().then_some(layer))
    }
}

/// The names that the layer needs, each after its parent.
fn list(root: &Path, owners: &HashMap<u64, Owner>, access: &Access<'_>) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    // The directories above the current name that are not among the items yet.
    let mut parents: Vec<Item> = Vec::new();
    let children = |directory: &Path| -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(root.join(directory))?;
        entries
            .map(|entry| Ok(directory.join(entry?.file_name())))
            .collect()
    };
    let mut pending = children(Path::new(""))?;
    while let Some(path) = pending.pop() {
        let stored = root.join(&path).symlink_metadata().at(&path)?;
        // A directory that no layer lists is root's.
        let owner = owners.get(&stored.ino()).copied().unwrap_or(Owner {
            mode: stored.mode() & 0o7777,
            ..Owner::default()
        });
        let (wanted, differs) = access.wanted(&path, &stored, owner);
        if stored.is_dir() && !access.is_closed(&stored, wanted.mode) {
            pending.extend(children(&path).at(&path)?);
        }
        while parents
            .pop_if(|last| !path.starts_with(&last.path))
            .is_some()
        {}
        parents.push(Item {
            path,
            stored,
            wanted,
        });
        if differs {
            items.append(&mut parents);
        }
    }
    Ok(items)
}

fn fill(
    layer: &Path,
    image: &Image,
    items: &[Item],
    access: &Access<'_>,
    progress: &dyn Progress,
) -> Result<()> {
    let has_content =
        |item: &&Item| item.stored.is_file() && !access.is_closed(&item.stored, item.wanted.mode);
    let bytes: u64 = items
        .iter()
        .filter(has_content)
        .map(|item| item.stored.len())
        .sum();
    if bytes > NOTABLE_BYTES {
        progress.note(&format!(
            "copying {} MB of the image to apply its owners; later runs as this user will not wait",
            bytes / 1_000_000
        ));
    }
    make_private_directory(layer)?;
    let mut copies = HashMap::new();
    for item in items {
        let (original, copy) = (image.root.join(&item.path), layer.join(&item.path));
        let made = match copies.insert(item.stored.ino(), &item.path) {
            Some(other_name) => fs::hard_link(layer.join(other_name), copy),
            None if item.stored.is_dir() => make_private_directory(&copy),
            None if item.stored.is_symlink() => {
                fs::read_link(original).and_then(|target| std::os::unix::fs::symlink(target, copy))
            }
            None if has_content(&item) => fs::copy(original, copy).map(drop),
            None => File::create_new(copy).and_then(|file| file.set_len(item.stored.len())),
        };
        made.at(&item.path)?;
    }
    let layer = OwnedFd::from(File::open(layer)?);
    // A directory comes after what is in it, since it may be closed then.
    let finish = |changes_owner| {
        (items.iter().rev()).try_for_each(|item| set_attributes(&layer, item, changes_owner))
    };
    match access {
        Access::Alone { .. } => finish(false)?,
        Access::Among { user, ids } => {
            (ids.with_privilege(user, || finish(true))).map_err(Error::new)?
        }
    }
    if bytes > 0 {
        rustix::fs::syncfs(&layer)?;
    }
    Ok(())
}

fn set_attributes(layer: &OwnedFd, item: &Item, changes_owner: bool) -> io::Result<()> {
    let (path, Owner { uid, gid, mode }) = (&item.path, item.wanted);
    if changes_owner {
        let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
        rustix::fs::chownat(layer, path, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    let time = Timespec {
        tv_sec: item.stored.mtime(),
        tv_nsec: 0,
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    rustix::fs::utimensat(layer, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    if !item.stored.is_symlink() {
        rustix::fs::chmodat(layer, path, Mode::from(mode), AtFlags::empty())?;
    }
    Ok(())
}
