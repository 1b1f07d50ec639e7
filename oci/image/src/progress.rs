//! How a pull reports to its caller, and how the caller cancels it.

use std::io;

use crate::Digest;

/// Receives the progress of a pull, from several threads. It is not called if the image is present.
pub trait Progress: Sync {
    /// Called once the layers are known, with the number of bytes to fetch for each.
    fn start(&self, _layers: &[(Digest, u64)]) {}
    /// Called when `bytes` more bytes of the layer at this index have arrived.
    fn advance(&self, _layer: usize, _bytes: u64) {}
    /// Called when the layer is in the store, also if it was there already.
    fn finish(&self, _layer: usize) {}
    /// One line on something that the user may want to act on.
    fn note(&self, _text: &str) {}
    /// Polled as bytes arrive. Returning true ends the pull with an error.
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
