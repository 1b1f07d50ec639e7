//! Where a file's content is kept, and checking bytes against that.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files;
use crate::git::format::id::{Digest, Id, Kind};
use crate::git::visible_objects::lfs::OID_LENGTH;

/// Our copies are named as git would name them with SHA-1.
pub(crate) const COPY_HASH_LENGTH: usize = 20;
/// A larger file with CRLF line endings is copied, because it would have to be converted in memory.
const LARGEST_CONVERTED: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Content {
    /// In this blob of git's. If the file is longer, it has CRLF wherever the blob has LF.
    Blob { id: Id, hash_length: u8 },
    /// In this object of Git LFS.
    Lfs(Id),
    /// In a copy of ours.
    Copy(Id),
}

impl Content {
    /// Whether the file at `path` has this content. One that cannot be read has not.
    pub(crate) fn is_in(self, path: &Path) -> io::Result<bool> {
        let Some((mut file, size)) = files::usable(files::open_file(path))?.flatten() else {
            return Ok(false);
        };
        let mut check = || {
            if self.copy_checked(&mut file, size, &mut io::sink())? {
                return Ok(true);
            }
            let (Self::Blob { id, hash_length }, ..=LARGEST_CONVERTED) = (self, size) else {
                return Ok(false);
            };
            let mut data = Vec::new();
            file.rewind()?;
            (&file).take(size).read_to_end(&mut data)?;
            let blob = without_carriage_returns(&data);
            io::Result::Ok(
                blob.len() < data.len()
                    && with_carriage_returns(&blob) == data
                    && Id::of(Kind::Blob, &blob, hash_length.into()) == id,
            )
        };
        check().map_err(|error| files::error_at(path, error))
    }

    /// Copies `file`, which has `size` bytes, and returns whether those had this content's hash.
    pub(crate) fn copy_checked(
        self,
        file: &mut File,
        size: u64,
        out: &mut dyn Write,
    ) -> io::Result<bool> {
        let (digest, id) = match self {
            Self::Blob { id, hash_length } => (blob_digest(size, hash_length.into()), id),
            Self::Copy(id) => (blob_digest(size, COPY_HASH_LENGTH), id),
            Self::Lfs(id) => (Digest::new(OID_LENGTH), id),
        };
        Ok(hash(file, size, digest, out)? == id)
    }
}

/// The name for a copy of `file`, which has `size` bytes.
pub(crate) fn name_of_copy(file: &mut File, size: u64) -> io::Result<Id> {
    let digest = blob_digest(size, COPY_HASH_LENGTH);
    hash(file, size, digest, &mut io::sink())
}

fn blob_digest(size: u64, hash_length: usize) -> Digest {
    let mut digest = Digest::new(hash_length);
    digest.update(&Kind::Blob.header(size as usize));
    digest
}

fn hash(file: &mut File, size: u64, mut digest: Digest, out: &mut dyn Write) -> io::Result<Id> {
    let (mut buffer, mut rest) = (vec![0; size.min(1 << 18) as usize], file.take(size));
    loop {
        match rest.read(&mut buffer) {
            Ok(0) => return Ok(digest.finish()),
            Ok(count) => {
                digest.update(&buffer[..count]);
                out.write_all(&buffer[..count])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// `blob` as git checks it out with CRLF line endings.
pub(crate) fn with_carriage_returns(blob: &[u8]) -> Vec<u8> {
    let mut converted = Vec::with_capacity(blob.len());
    for &byte in blob {
        if byte == b'\n' && converted.last() != Some(&b'\r') {
            converted.push(b'\r');
        }
        converted.push(byte);
    }
    converted
}

fn without_carriage_returns(data: &[u8]) -> Vec<u8> {
    let kept = (0..data.len()).filter(|&at| !data[at..].starts_with(b"\r\n"));
    kept.map(|at| data[at]).collect()
}
