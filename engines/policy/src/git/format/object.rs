//! One object in memory, and checking that it is what its id says.

use super::bytes::Bytes;
use super::id::{Id, Kind};
use super::tree;

/// For an object that has to be in memory: all but a loose blob.
pub(crate) const LARGEST_OBJECT: usize = 2 << 30;

pub(crate) struct Object {
    pub(crate) kind: Kind,
    pub(crate) data: Vec<u8>,
}

impl Object {
    /// The values of the header lines of a commit or a tag that start with `key`.
    pub(crate) fn headers<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = Bytes(&self.data);
        let lines = std::iter::from_fn(move || rest.until(b'\n').filter(|line| !line.is_empty()));
        lines.filter_map(move |line| line.strip_prefix(key))
    }

    pub(crate) fn ids<'a>(&'a self, key: &'a [u8], hash_length: usize) -> impl Iterator<Item = Id> {
        self.headers(key)
            .filter_map(move |value| Id::from_hex(value, hash_length))
    }

    /// Whether it has the hash `id`, and the fields that git cannot do without.
    pub(crate) fn is_genuine(&self, id: Id, hash_length: usize) -> bool {
        let are_ids = |key| {
            let is_id = |value: &[u8]| {
                value.len() == 2 * hash_length && value.iter().all(u8::is_ascii_hexdigit)
            };
            self.headers(key).all(is_id)
        };
        let starts_with =
            |key| self.data.starts_with(key) && self.headers(key).count() == 1 && are_ids(key);
        let has = |key| self.headers(key).next().is_some();
        let is_well_formed = match self.kind {
            Kind::Blob => true,
            Kind::Tree => tree::is_well_formed(&self.data, hash_length),
            Kind::Tag => {
                let mut lines = self.headers(b"").skip(1);
                let kind = lines.next().and_then(|line| line.strip_prefix(b"type "));
                starts_with(b"object ")
                    && Kind::ALL
                        .iter()
                        .any(|(_, name)| kind == Some(name.as_bytes()))
                    && lines.next().is_some_and(|line| line.starts_with(b"tag "))
            }
            Kind::Commit => {
                starts_with(b"tree ")
                    && are_ids(b"parent ")
                    && has(b"author ")
                    && has(b"committer ")
            }
        };
        is_well_formed && Id::of(self.kind, &self.data, hash_length) == id
    }
}
