//! The limits on an image, which keep a hostile one from filling memory or the disk. docs/images.md
//! states the same figures.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

/// The size of a manifest, an index or a configuration.
pub const DOCUMENT_BYTES: u64 = 8 << 20;
pub const NESTED_INDEXES: usize = 4;
pub const LAYERS: usize = 256;
/// The size of an image's layers together, both compressed and decompressed.
pub const IMAGE_BYTES: u64 = 128 << 30;
pub const IMAGE_ENTRIES: u64 = 4_000_000;
/// The size of all headers of one tar entry.
pub const HEADER_BYTES: usize = 1 << 20;
pub const PATH_BYTES: usize = 4095;
pub const ARCHIVE_MEMBERS: usize = 20_000;
/// The zstd tool's own limit, 128 MiB.
pub const ZSTD_WINDOW_LOG: u32 = 27;

/// The bounds on how many layers are fetched at once. A few hide the network's latency even on one
/// core, but each takes memory.
pub const FEWEST_WORKERS: usize = 4;
pub const MOST_WORKERS: usize = 6;

/// A limit on a total that several threads add to.
pub struct Budget {
    spent: AtomicU64,
    limit: u64,
    limit_in_words: String,
}

impl Budget {
    pub fn bytes() -> Self {
        Self::new(IMAGE_BYTES, format!("{} GiB", IMAGE_BYTES >> 30))
    }

    pub fn entries() -> Self {
        Self::new(IMAGE_ENTRIES, format!("{IMAGE_ENTRIES} entries"))
    }

    fn new(limit: u64, limit_in_words: String) -> Self {
        Self {
            spent: AtomicU64::new(0),
            limit,
            limit_in_words,
        }
    }

    pub fn spend(&self, amount: u64) -> io::Result<()> {
        let add = |spent: u64| spent.checked_add(amount).filter(|&sum| sum <= self.limit);
        match (self.spent).fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::other(format!(
                "the image is over the limit of {}",
                self.limit_in_words
            ))),
        }
    }
}
