//! Finding the repositories that lie deep in a tree, without searching it at every launch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::search::cost_of_listing;
use crate::files::record::{self, Cache};
use crate::files::{self, Stamp, bytes_of, path_of};

/// Tools keep clones of their own below these, and remove them whole, which a mount would prevent.
pub(super) const CACHES: [&str; 8] = [
    "node_modules",
    "target",
    "_deps",
    ".venv",
    ".tox",
    ".terraform",
    ".build",
    ".cache",
];
/// So many directories, nearest first, are looked at again in each launch. Each costs one `stat`.
const WATCHED_DIRECTORIES: usize = 64;
/// Git itself fails not far beyond this.
const LONGEST_PATH: usize = 3000;
const LONGEST_FIRST_SEARCH: Duration = Duration::from_millis(500);

/// The repositories below one tree, as far as they are known.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Nested {
    pub(crate) work_trees: BTreeSet<Vec<u8>>,
    /// The directories that are nearest to the root.
    nearest: BTreeMap<Vec<u8>, Stamp>,
}

/// The names of the subdirectories of each of [`Nested::nearest`]. There can be thousands, so they
/// are a record of their own, which a launch reads only if one of those has changed.
type Listings = BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>>;

impl Nested {
    /// Searches all that is new in the nearest directories; the first time, that is the whole tree.
    /// Returns whether there is anything to remember in `file`, the record that this is from.
    pub(crate) fn update(
        &mut self,
        root: &Path,
        cache: &Cache,
        file: &Path,
        is_hidden: impl Fn(&Path) -> bool,
    ) -> io::Result<bool> {
        let changed = self
            .nearest
            .iter()
            .filter(|(path, known)| !known.proves_unchanged(files::stamp(path_of(path))));
        let mut pending: VecDeque<PathBuf> =
            changed.map(|(path, _)| path_of(path).to_owned()).collect();
        pending.extend(self.nearest.is_empty().then(|| root.to_owned()));
        if pending.is_empty() {
            return Ok(false);
        }
        // The listings are valid only for the record that they were saved with, which may have been
        // lost since.
        let file = file.with_extension("listings");
        let saved: Option<(BTreeMap<Vec<u8>, Stamp>, Listings)> = record::load_if_usable(&file)?;
        let mut listings = saved
            .filter(|(nearest, _)| *nearest == self.nearest)
            .unwrap_or_default()
            .1;
        let mut allowance = LONGEST_FIRST_SEARCH;
        while let Some(directory) = pending.pop_front().filter(|_| !allowance.is_zero()) {
            let (key, stamp) = (bytes_of(&directory).to_vec(), files::stamp(&directory));
            let entries = files::list_if_usable(&directory)?;
            allowance = allowance.saturating_sub(cost_of_listing(entries.len()));
            if entries.iter().any(|(path, _)| path.ends_with(".git")) {
                self.work_trees.insert(key.clone());
            }
            let is_searched = |path: &Path| {
                path.as_os_str().len() < LONGEST_PATH
                    && !path.ends_with(".git")
                    && !CACHES.iter().any(|cache| path.ends_with(cache))
                    && !is_hidden(path)
            };
            let inner = files::directories(entries).filter(|path| is_searched(path));
            let names = BTreeSet::from_iter(inner.map(|path| files::name_of(&path).to_vec()));
            self.nearest.remove(&key);
            let known = listings.remove(&key).unwrap_or_default();
            pending.extend(
                names
                    .difference(&known)
                    .map(|name| directory.join(path_of(name))),
            );
            if directory.is_dir()
                && (self.nearest.len() < WATCHED_DIRECTORIES
                    || directory.parent() == Some(root)
                        && self.nearest.len() < 2 * WATCHED_DIRECTORIES)
            {
                self.nearest.insert(key.clone(), stamp);
                listings.insert(key, names);
            }
        }
        cache.add(&file, &(&self.nearest, listings));
        Ok(true)
    }
}
