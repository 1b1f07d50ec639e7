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
mod build;
mod digest;
mod documents;
mod entries;
mod error;
mod limits;
mod list;
mod local;
mod lock;
mod pax;
mod progress;
mod public;
mod pull;
mod reference;
mod registry;
mod remove;
mod rootfs;
mod source;
mod store;
mod stream;
mod threads;
mod unpack;
mod workdir;

use std::path::PathBuf;

pub use anonymous::Anonymous;
pub use digest::Digest;
pub use documents::Config;
pub use error::{Error, Result};
pub use list::Listed;
pub use progress::{Progress, Silent};
pub use reference::{Format, Local, Reference, Remote};
pub use remove::Removed;
pub use store::Store;

/// An image in the store. No process removes it while this value lives.
#[derive(Debug)]
pub struct Image {
    /// The digest of its configuration, which is also Docker's and Podman's id for it.
    pub id: Digest,
    pub config: Config,
    /// All layers, flattened. It shares files with other images: mount it read-only.
    pub root: PathBuf,
    _lock: lock::DirectoryLock,
}
