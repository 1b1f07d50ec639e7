//! The numbers and strings that git's binary files are made of.

/// A cursor over binary data. Each method gives `None` at the end of the data.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<'a>(pub(crate) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(crate) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// A big-endian number of `width` bytes.
    pub(crate) fn number(&mut self, width: usize) -> Option<usize> {
        let digits = self.take(width)?.iter();
        Some(digits.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// What comes before `end`, which is passed over too.
    pub(crate) fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let before = self.take(memchr::memchr(end, self.0)?);
        self.take(1).and(before)
    }

    /// The variable-length number that pack offsets, index version 4 and reftables share.
    pub(crate) fn varint(&mut self) -> Option<usize> {
        let mut byte = self.number(1)?;
        let mut value = byte & 0x7f;
        while byte & 0x80 != 0 {
            byte = self.number(1)?;
            value = value.checked_add(1)?.checked_mul(128)? | byte & 0x7f;
        }
        Some(value)
    }
}

/// Writes what [`Bytes::varint`] reads.
pub(crate) fn push_varint(out: &mut Vec<u8>, mut value: usize) {
    let start = out.len();
    out.push(value as u8 & 0x7f);
    while value > 0x7f {
        value = (value >> 7) - 1;
        out.insert(start, value as u8 | 0x80);
    }
}

/// How many bytes the two start with alike.
pub(crate) fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let blocks = one
        .as_chunks::<32>()
        .0
        .iter()
        .zip(other.as_chunks::<32>().0);
    let start = 32 * blocks.take_while(|(one, other)| one == other).count();
    let rest = one[start..].iter().zip(&other[start..]);
    start + rest.take_while(|(one, other)| one == other).count()
}
