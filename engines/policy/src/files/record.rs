//! What is remembered between runs: a line that names the format, then one value in postcard's encoding.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::LARGEST_DATA;

const FORMAT: &[u8] = b"orka record 2\n";

pub(crate) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_extend(value, FORMAT.to_vec()).map_err(io::Error::other)
}

/// `None` if `content` is not a whole record of this version, as after a power cut.
pub(crate) fn decode<'a, T: Deserialize<'a>>(content: &'a [u8]) -> Option<T> {
    postcard::from_bytes(content.strip_prefix(FORMAT)?).ok()
}

pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    Ok(super::read(path, LARGEST_DATA)?.and_then(|content| decode(&content)))
}

/// As [`load`], but also `None` if the file is not [`super::usable`].
pub(crate) fn load_if_usable<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    Ok(super::usable(load(path))?.flatten())
}

pub(crate) fn save(path: &Path, value: &impl Serialize) -> io::Result<()> {
    super::replace(path, &encode(value)?)
}

/// Lets `change` work on the record at `path`, and saves what it leaves, even if it fails.
pub(crate) fn update<T: Serialize + DeserializeOwned + Default>(
    path: &Path,
    change: impl FnOnce(&mut T) -> io::Result<()>,
) -> io::Result<()> {
    let stored = super::read(path, LARGEST_DATA)?;
    let mut value = stored.as_deref().and_then(decode).unwrap_or_default();
    let before = stored.map_or_else(|| encode(&value), Ok)?;
    let changed = change(&mut value);
    let after = encode(&value)?;
    changed.and(if after == before {
        Ok(())
    } else {
        super::replace(path, &after)
    })
}

/// Makes a file name out of any number of byte strings.
#[derive(Clone, Default)]
pub(crate) struct Name(Sha256);

impl Name {
    pub(crate) fn of(part: impl AsRef<[u8]>) -> Self {
        let mut name = Self::default();
        name.add(part);
        name
    }

    pub(crate) fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((part.as_ref().len() as u64).to_be_bytes());
        self.0.update(part);
        self
    }

    pub(crate) fn finish(&self) -> String {
        format!("{:.24x}", self.0.clone().finalize())
    }
}

/// The directory for records that only save time. Planning writes nothing, so new records wait in
/// memory until a run begins.
#[derive(Debug, Default)]
pub(crate) struct Cache {
    pub(crate) directory: PathBuf,
    unsaved: Mutex<Vec<(PathBuf, Vec<u8>)>>,
}

impl Cache {
    pub(crate) fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            unsaved: Mutex::default(),
        }
    }

    pub(crate) fn add(&self, file: &Path, value: &impl Serialize) {
        if let (Ok(content), Ok(mut unsaved)) = (encode(value), self.unsaved.lock()) {
            unsaved.push((file.to_owned(), content));
        }
    }

    /// A failure only costs the next launch some time.
    pub(crate) fn save(&self) {
        let unsaved = self
            .unsaved
            .lock()
            .map(|mut unsaved| std::mem::take(&mut *unsaved));
        for (file, content) in unsaved.unwrap_or_default() {
            // A record may be missing for a moment. In return, a launch that is killed leaves no draft behind.
            let _ = super::make_own_directory(&self.directory)
                .and_then(|()| super::Draft::holding(&file, 0o600, &content))
                .and_then(|draft| super::remove(&file).and_then(|()| draft.link(&file)));
        }
    }
}
