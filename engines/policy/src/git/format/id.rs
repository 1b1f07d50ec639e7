//! Objects' names, and the two hash functions that make them.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use sha2::Digest as _;

/// An object's name, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Id(pub(crate) [u8; 32]);

pub(crate) type IdSet = HashSet<Id>;

impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0[..16]);
    }
}

impl Id {
    /// `bytes` are at most 32.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        let mut id = Self::default();
        id.0[..bytes.len()].copy_from_slice(bytes);
        id
    }

    /// The names in a file that has one on each line, such as `shallow`.
    pub(crate) fn in_lines(text: &[u8], hash_length: usize) -> impl Iterator<Item = Self> {
        text.split(|&byte| byte == b'\n')
            .filter_map(move |line| Self::from_hex(line, hash_length))
    }

    /// The name that `text` starts with.
    pub(crate) fn from_hex(text: &[u8], hash_length: usize) -> Option<Self> {
        let mut id = Self::default();
        let digit = |byte: u8| char::from(byte).to_digit(16);
        for (byte, pair) in id.0.iter_mut().zip(text.get(..2 * hash_length)?.chunks(2)) {
            *byte = (digit(pair[0])? << 4 | digit(pair[1])?) as u8;
        }
        Some(id)
    }

    pub(crate) fn hex(&self, hash_length: usize) -> String {
        let digits = self.0[..hash_length]
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15]);
        digits
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect()
    }

    pub(crate) fn is_null(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn of(kind: Kind, data: &[u8], hash_length: usize) -> Self {
        let mut digest = Digest::new(hash_length);
        digest.update(&kind.header(data.len()));
        digest.update(data);
        digest.finish()
    }

    pub(crate) fn of_empty_file(hash_length: usize) -> Self {
        Self::of(Kind::Blob, b"", hash_length)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Commit = 1,
    Tree,
    Blob,
    Tag,
}

impl Kind {
    /// In the order of their numbers in a pack, from 1.
    pub(crate) const ALL: [(Self, &str); 4] = [
        (Self::Commit, "commit"),
        (Self::Tree, "tree"),
        (Self::Blob, "blob"),
        (Self::Tag, "tag"),
    ];

    /// What precedes an object's data in its hash and in a loose file.
    pub(crate) fn header(self, size: usize) -> Vec<u8> {
        format!("{} {size}\0", Self::ALL[self as usize - 1].1).into_bytes()
    }
}

pub(crate) enum Digest {
    Sha1(sha1::Sha1),
    Sha256(sha2::Sha256),
}

impl Digest {
    pub(crate) fn new(hash_length: usize) -> Self {
        match hash_length {
            20 => Self::Sha1(sha1::Sha1::new()),
            _ => Self::Sha256(sha2::Sha256::new()),
        }
    }

    pub(crate) fn of(data: &[u8], hash_length: usize) -> Id {
        let mut digest = Self::new(hash_length);
        digest.update(data);
        digest.finish()
    }

    pub(crate) fn update(&mut self, data: &[u8]) {
        match self {
            Self::Sha1(hash) => hash.update(data),
            Self::Sha256(hash) => hash.update(data),
        }
    }

    pub(crate) fn finish(self) -> Id {
        match self {
            Self::Sha1(hash) => Id::from_bytes(&hash.finalize()),
            Self::Sha256(hash) => Id::from_bytes(&hash.finalize()),
        }
    }
}
