//! How a pull reports to its caller, and how the caller cancels it.

use std::io;

use crate::Digest;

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

pub fn unless_cancelled(progress: &dyn Progress) -> io::Result<()> {
    if progress.is_cancelled() {
        return Err(io::Error::other("the pull was cancelled"));
    }
    Ok(())
}
