//! Listing the images in the store, with their names.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::Digest;
use crate::error::{Context, Result, if_present};
use crate::store::{self, Area, NameRecord, Store};

#[derive(Debug)]
pub struct Listed {
    pub id: Digest,
    /// Its names, sorted. There are none if all have been removed or now stand for other images.
    pub names: Vec<String>,
    /// The size of the files in its layers, which other images may share.
    pub size: u64,
    pub pulled: SystemTime,
    pub root: PathBuf,
}

impl Store {
    /// Lists the images, the newest first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let (mut named, mut images) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for NameRecord { id, name, .. } in self.records()? {
            named.entry(id).or_default().push(name);
        }
        for id in self.digests(Area::Images)? {
            let path = self.path(Area::Images, &id);
            let Some(config) = if_present(path.join(store::CONFIG).metadata()).at(&path)? else {
                continue;
            };
            let size = fs::read_to_string(path.join(store::SIZE)).ok();
            let mut names = named.remove(&id).unwrap_or_default();
            names.sort();
            images.push(Listed {
                id,
                names,
                size: size.and_then(|size| size.parse().ok()).unwrap_or(0),
                pulled: config.modified()?,
                root: path.join(store::ROOT),
            });
        }
        images.sort_by_key(|image| std::cmp::Reverse(image.pulled));
        Ok(images)
    }
}
