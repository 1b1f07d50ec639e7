//! The owners and modes that a layer gave its entries, which the stored files do not have.
//!
//! A layer's file `owners` has a line `UID GID MODE` for each of its entries, in the same order.
//! Releases before 0.3 did not write it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_runtime::in_root;
use rustix::fs::{FileType, OFlags, ResolveFlags};

use crate::Image;
use crate::entries::{self, Kind};
use crate::error::{Context, Result, refuse};
use crate::pax::Records;
use crate::store::{Area, Store};

pub const FILE_NAME: &str = "owners";
/// What the kernel shows for an id that it cannot map.
pub const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Owner {
    pub fn of(header: &tar::Header, records: &Records<'_>) -> Self {
        // Some writers leave these fields blank.
        let id = |key, in_header: io::Result<u64>| {
            let recorded = (records.get(key)).and_then(|id| str::from_utf8(id).ok()?.parse().ok());
            u32::try_from(recorded.or(in_header.ok()).unwrap_or(0)).unwrap_or(NOBODY)
        };
        Self {
            uid: id("uid", header.uid()),
            gid: id("gid", header.gid()),
            mode: header.mode().unwrap_or(0) & 0o7777,
        }
    }

    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{} {} {:o}", self.uid, self.gid, self.mode)
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        Some(Self {
            uid: words.next()?.parse().ok()?,
            gid: words.next()?.parse().ok()?,
            mode: u32::from_str_radix(words.next()?, 8).ok()?,
        })
    }
}

impl Store {
    /// Whether the owners of the image's files were kept. If not, pulling it again adds them.
    pub fn has_owners(&self, image: &Image) -> bool {
        let mut layers = image.layers.iter();
        layers.all(|layer| self.path(Area::Layers, layer).join(FILE_NAME).exists())
    }

    /// The owner of each inode in the image's root that a layer has an entry for.
    pub(crate) fn owners_by_inode(&self, image: &Image) -> Result<HashMap<u64, Owner>> {
        let (root, mut owners) = (image.open_root()?, HashMap::new());
        for layer in &image.layers {
            let layer = self.path(Area::Layers, layer);
            let list = std::fs::read_to_string(layer.join(FILE_NAME)).at(&layer)?;
            let mut lines = list.lines();
            entries::for_each(&layer, |index, entry| {
                let Some(owner) = lines.next().and_then(Owner::parse) else {
                    refuse!("its list of owners is damaged; remove the image, and pull it again");
                };
                let in_root = |kind| {
                    let path = Path::new(OsStr::from_bytes(&entry.path));
                    let flags = OFlags::PATH | OFlags::NOFOLLOW;
                    let found = in_root::open(&root, path, flags, ResolveFlags::empty()).ok()?;
                    let found = rustix::fs::fstat(found).ok()?;
                    (FileType::from_raw_mode(found.st_mode) == kind).then_some(found)
                };
                let found = match entry.kind {
                    // The root's files are hard links to the layers'.
                    Kind::File => rustix::fs::lstat(layer.join(index.to_string())).ok(),
                    Kind::Directory => in_root(FileType::Directory),
                    Kind::Symlink => in_root(FileType::Symlink),
                    _ => None,
                };
                owners.extend(found.map(|found| (found.st_ino, owner)));
                Ok(())
            })
            .at(&layer)?;
        }
        Ok(owners)
    }
}
