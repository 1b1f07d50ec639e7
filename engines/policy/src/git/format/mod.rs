//! Reading and writing git's files, as its gitformat pages describe them. No policy is here.
//!
//! Git itself is never run: it would obey the repository's configuration, replace refs, grafts and
//! shallow file, and follow its links to any host file.

pub(crate) mod bytes;
pub(crate) mod config;
pub(crate) mod id;
pub(crate) mod index;
pub(crate) mod loose;
pub(crate) mod object;
pub(crate) mod object_store;
pub(crate) mod pack;
pub(crate) mod pack_writer;
pub(crate) mod refs;
pub(crate) mod tree;
pub(crate) mod walk;
mod zlib;
