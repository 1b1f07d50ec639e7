//! Images: pulling, importing and keeping them. docs/images.md has the store's format.
//!
//! [`Store::get`] turns a [`Reference`] into an [`Image`], whose root is one plain directory.
//!
//! Invariants:
//! - Nothing gets its final name before it is whole and has matched its digest, and no image
//!   before it is on the disk.
//! - No name from a layer is used while that layer is unpacked. Names are applied once it has been
//!   verified, and then only within the new root.
//! - A root holds directories, regular files and symbolic links, all the caller's, with no
//!   extended attributes. It therefore means the same to a bind mount and to an overlay.
//! - Every thread has been joined when a call returns.

mod anonymous;
mod archive;
mod assemble;
mod build;
mod collect;
mod digest;
mod documents;
mod entries;
mod error;
mod lease;
mod limits;
mod local;
mod pax;
mod proof;
mod reference;
mod registry;
mod source;
mod store;
mod stream;
mod unpack;
mod workdir;

use std::path::PathBuf;

pub use anonymous::Anonymous;
pub use collect::{Listed, Removed};
pub use digest::Digest;
pub use documents::Config;
pub use error::{Error, Result};
pub use reference::{Format, Local, Reference, Remote};
pub use store::Store;

/// An image in the store. No process removes it while this value lives.
#[derive(Debug)]
pub struct Image {
    /// The digest of its configuration, which is also Docker's and Podman's id for it.
    pub id: Digest,
    pub config: Config,
    /// All layers, flattened. It shares files with other images: mount it read-only.
    pub root: PathBuf,
    _lease: lease::Lease,
}

/// Hears how a pull goes, from several threads. It hears nothing if the image is present.
pub trait Progress: Sync {
    /// The layers are known, with the bytes to fetch for each.
    fn start(&self, _layers: &[(Digest, u64)]) {}
    /// So many more bytes of the layer at this index have arrived.
    fn advance(&self, _layer: usize, _bytes: u64) {}
    /// The layer is in the store, where it may have been already.
    fn finish(&self, _layer: usize) {}
    /// One line on something that the user may want to act on.
    fn note(&self, _text: &str) {}
    /// Whether to give up, which is asked as bytes arrive.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Shows no progress.
#[derive(Debug)]
pub struct Silent;

impl Progress for Silent {}
