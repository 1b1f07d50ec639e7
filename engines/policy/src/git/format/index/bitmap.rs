//! The compressed bitmaps (EWAH) in an index's extensions.
//!
//! Each marker word says how many words of equal bits come next, and how many stored ones follow.

use crate::git::format::bytes::Bytes;

const RUN_AT: u32 = 1;
const STORED_AT: u32 = 33;

/// The bits of the bitmap that `rest` starts with, the lowest first; none at the end of the data.
pub(crate) fn read<'a>(rest: &mut Bytes<'a>) -> Option<impl Iterator<Item = bool> + use<'a>> {
    let mut stored: &[[u8; 8]] = &[];
    if !rest.0.is_empty() {
        let (_bits, words) = (rest.take(4)?, rest.number(4)?);
        stored = rest.take(8 * words)?.as_chunks().0;
        let _last_marker = rest.take(4)?;
    }
    let groups = std::iter::from_fn(move || {
        let marker = u64::from_be_bytes(*stored.split_off_first()?);
        let count = stored.len().min((marker >> STORED_AT) as usize);
        let literal = stored.split_off(..count)?.iter().copied();
        let filler = if marker & 1 == 0 { 0 } else { u64::MAX };
        let run = std::iter::repeat_n(filler, (marker >> RUN_AT) as u32 as usize);
        Some(run.chain(literal.map(u64::from_be_bytes)))
    });
    let words = groups.flatten();
    Some(words.flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1)))
}
