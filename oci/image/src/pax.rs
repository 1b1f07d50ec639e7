//! Reads a tar entry's PAX records.
//!
//! The tar crate splits them at line breaks, which a name or an extended attribute may hold, and
//! then falls back on the header's shortened name. So they are parsed here instead.

use tar::Header;

pub const TAR_BLOCK: usize = 512;

/// Each record is `LENGTH KEY=VALUE` and a line break, where the length counts all of it.
pub struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    /// Finds the records in `headers`, which is all that was read for this entry, starting with the
    /// previous entry's padding.
    pub fn among(headers: &'a [u8]) -> Self {
        let mut rest = &headers[headers.len() % TAR_BLOCK..];
        while let Some((block, after)) = rest.split_at_checked(TAR_BLOCK) {
            let header = Header::from_byte_slice(block);
            let size = header
                .entry_size()
                .map_or(0, |size| size.min(after.len() as u64)) as usize;
            if header.entry_type().is_pax_local_extensions() {
                return Self(&after[..size]);
            }
            rest = &after[size.next_multiple_of(TAR_BLOCK)..];
        }
        Self(&[])
    }

    /// The keys and values, up to the first record that is malformed.
    pub fn all(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let space = rest.iter().position(|&byte| byte == b' ')?;
            let length = str::from_utf8(&rest[..space]).ok()?.parse().ok()?;
            let record;
            (record, rest) = rest.split_at_checked(length)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = pair.iter().position(|&byte| byte == b'=')?;
            Some((&pair[..equals], &pair[equals + 1..]))
        })
    }

    pub fn get(&self, wanted: &str) -> Option<&'a [u8]> {
        let found = self.all().filter(|(key, _)| *key == wanted.as_bytes());
        found.last().map(|(_, value)| value)
    }
}
