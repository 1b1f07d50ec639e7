//! The compression of objects and of a reftable's logs.

use std::cell::RefCell;
use std::io::{self, Write};

use flate2::write::ZlibEncoder;
use flate2::{Compression, Decompress, FlushDecompress, Status};

thread_local! {
    /// Setting one up takes longer than inflating a typical delta.
    static INFLATER: RefCell<Decompress> = RefCell::new(Decompress::new(true));
}

/// The `size` bytes of the zlib stream that `stored` starts with, and that stream's length.
pub(crate) fn inflate(stored: &[u8], size: usize) -> Option<(Vec<u8>, usize)> {
    // Deflate shrinks nothing by more than this.
    (size / 1032 <= stored.len()).then_some(())?;
    let mut data = orka_host::user_file::room_for(size as u64).ok()?;
    INFLATER.with_borrow_mut(|inflater| {
        inflater.reset(true);
        let status = inflater
            .decompress_vec(stored, &mut data, FlushDecompress::Finish)
            .ok()?;
        (status == Status::StreamEnd && data.len() == size)
            .then_some((data, inflater.total_in() as usize))
    })
}

/// As much as `stored` gives of the first `count` bytes of a zlib stream.
pub(crate) fn inflate_start(stored: &[u8], count: usize) -> Option<Vec<u8>> {
    let mut data = Vec::with_capacity(count);
    INFLATER.with_borrow_mut(|inflater| {
        inflater.reset(true);
        inflater
            .decompress_vec(stored, &mut data, FlushDecompress::None)
            .ok()
    })?;
    Some(data)
}

pub(crate) fn deflate(parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(3));
    parts.iter().try_for_each(|part| encoder.write_all(part))?;
    encoder.finish()
}
