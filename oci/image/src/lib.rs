//! Pulls, imports and stores OCI images. docs/images.md describes the store's format.
//!
//! [`Store::get`] turns a [`Reference`] into an [`Image`], whose root is one plain directory:
//!
//! ```no_run
//! use orka_image::{Reference, Silent, Store};
//!
//! let store = Store::open("/var/tmp/images".into())?;
//! let image = store.get(&Reference::parse("alpine:3")?, &Silent)?;
//! println!("{} is in {}", image.id, image.root.display());
//! # Ok::<(), orka_image::Error>(())
//! ```
//!
//! The crate keeps to four rules:
//! - A layer or an image gets its final name only when it is complete and has matched its digest.
//!   An image must also have been synced to the disk.
//! - No path from a layer is used while that layer is unpacked. Paths are applied after it has been
//!   verified, and are resolved within the new root.
//! - A root holds only directories, regular files and symbolic links, all owned by the caller and
//!   with no extended attributes. It therefore looks the same through a bind mount and an overlay.
//! - Every thread has been joined when a call returns.

mod access;
mod account;
mod anonymous;
mod archive;
mod build;
mod digest;
mod documents;
mod engine;
mod entries;
mod error;
mod limits;
mod list;
mod load;
mod local;
mod lock;
mod names;
mod owners;
mod paths;
mod pax;
mod platform;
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
mod throwaway;
mod unpack;

use std::path::PathBuf;

pub use access::Access;
pub use account::Account;
pub use anonymous::Anonymous;
pub use digest::Digest;
pub use documents::Config;
pub use error::{Error, Result};
pub use list::Listed;
pub use load::Loaded;
pub use paths::Place;
pub use platform::Platform;
pub use progress::{Progress, Silent};
pub use reference::{Engine, Format, InEngine, Local, Reference, Remote};
pub use registry::LoginScope;
pub use remove::Removed;
pub use store::Store;
pub use throwaway::ThrowawayDirectory;

/// An image in the store. No process removes it while this value lives.
#[derive(Debug)]
pub struct Image {
    /// The digest of its configuration, which is also Docker's and Podman's id for it.
    pub id: Digest,
    pub config: Config,
    /// All layers, flattened. It shares files with other images: mount it read-only.
    pub root: PathBuf,
    platform: Platform,
    /// The diff ids, the lowest first.
    layers: Vec<Digest>,
    _lock: lock::DirectoryLock,
}
