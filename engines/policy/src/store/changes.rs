//! Held changes: what a command has changed in a copy, and the host gets only if the user trusts
//! it.
//!
//! Each change is one record in the store, so all the copies of a directory show it.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::record::{self, Name};
use crate::files::{self, Item, Stamps, bytes_of, path_of};
use crate::git::format::config::{Key, Values};
use crate::git::format::id::{Digest, Id};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    /// The host's file.
    path: Vec<u8>,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    /// The whole file is `new`, or is gone. `replaces` is the digest of the host's at that time.
    Item {
        new: Option<Item>,
        replaces: Id,
    },
    /// One of the settings in it has the values `new`, where the host's had `replaces`.
    Setting {
        key: Key,
        new: Values,
        replaces: Values,
    },
    Key(KeyChange),
}

/// A change to one key in a file of JSON or TOML. The values are JSON text, which postcard can store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyChange {
    pub(crate) keys: Vec<String>,
    /// `None` is a removal.
    pub(crate) new: Option<String>,
    replaces: Option<String>,
}

impl KeyChange {
    pub(crate) fn new(keys: Vec<String>, new: Option<&Value>, replaces: Option<&Value>) -> Self {
        let [new, replaces] = [new, replaces].map(|value| value.map(Value::to_string));
        Self {
            keys,
            new,
            replaces,
        }
    }

    pub(crate) fn value(&self) -> Option<Value> {
        serde_json::from_str(self.new.as_ref()?).ok()
    }

    /// The host's value at the time of the change.
    pub(crate) fn replaced(&self) -> Option<Value> {
        serde_json::from_str(self.replaces.as_ref()?).ok()
    }
}

impl Change {
    pub(crate) fn new(path: &Path, content: Content) -> Self {
        Self {
            path: bytes_of(path).to_vec(),
            content,
        }
    }

    pub(crate) fn of_item(path: &Path, new: Option<Item>, replaces: Id) -> Self {
        Self::new(path, Content::Item { new, replaces })
    }

    pub(crate) fn path(&self) -> &Path {
        path_of(&self.path)
    }

    /// The name of its record. A later change to the same file or setting has the same name, and so
    /// replaces it.
    pub(crate) fn name(&self) -> String {
        let mut name = Name::of(&self.path);
        match &self.content {
            Content::Item { .. } => {}
            Content::Setting { key, .. } => _ = name.add(key.name()),
            Content::Key(change) => change.keys.iter().for_each(|key| _ = name.add(key)),
        }
        name.finish()
    }

    /// A digest of the name and the new content.
    pub(crate) fn version(&self) -> io::Result<String> {
        let new = match &self.content {
            Content::Item { new, .. } => record::encode(new),
            Content::Setting { new, .. } => record::encode(new),
            Content::Key(change) => record::encode(&change.new),
        };
        Ok(Name::of(self.name()).add(new?).finish())
    }
}

pub(crate) struct Changes {
    store: PathBuf,
}

impl Changes {
    pub(crate) fn of(store: &Path) -> Self {
        Self {
            store: store.to_owned(),
        }
    }

    pub(crate) fn directory(&self) -> PathBuf {
        self.store.join("held")
    }

    pub(crate) fn record_of(&self, change: &Change) -> PathBuf {
        self.directory().join(change.name())
    }

    pub(crate) fn all(&self, stamps: &mut Stamps) -> io::Result<Vec<Change>> {
        stamps.add(&self.directory());
        let mut all = Vec::new();
        for (file, _) in files::list(&self.directory())? {
            all.extend(record::load(&file)?.filter(|change| self.record_of(change) == file));
        }
        Ok(all)
    }

    pub(crate) fn hold(&self, change: &Change) -> io::Result<()> {
        record::save(&self.record_of(change), change)
    }

    pub(crate) fn release(&self, change: &Change) -> io::Result<()> {
        files::remove(&self.record_of(change))?;
        files::remove(&self.shown_record(change))
    }

    /// The file that says which version of `change` the user was last shown.
    pub(crate) fn shown_record(&self, change: &Change) -> PathBuf {
        self.store.join("shown").join(change.name())
    }

    /// A file that exists if the user has trusted this exact content before. Switching back to a
    /// branch then needs no second approval.
    pub(crate) fn trust_record(&self, change: &Change) -> io::Result<PathBuf> {
        Ok(self.store.join("trusted").join(change.version()?))
    }
}

/// A digest of `item`, or the null id for none. As in git, the executable bit is the only part of
/// the mode that counts.
pub(crate) fn digest_of(item: Option<&Item>) -> Id {
    let (kind, data): (&[u8], &[u8]) = match item {
        None => return Id::default(),
        Some(Item::File { content, mode }) => {
            (if mode & 0o100 == 0 { b"f" } else { b"x" }, content)
        }
        Some(Item::Link { target }) => (b"l", target),
        Some(Item::Directory) => (b"d", b""),
    };
    let mut digest = Digest::new(20);
    digest.update(kind);
    digest.update(data);
    digest.finish()
}
