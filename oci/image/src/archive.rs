//! Random access to the files in a tar archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use tar::EntryType;

use crate::error::{Result, refuse};
use crate::limits;
use crate::stream::HeaderLimit;

/// Far above the names in any image archive, which are made of a digest or two.
const NAME_BYTES: usize = 512;
const MOST_LINKS: usize = 8;

pub struct Archive {
    file: File,
    members: HashMap<String, Member>,
}

enum Member {
    File {
        offset: u64,
        size: u64,
    },
    /// Docker writes a repeated layer as a link to its first copy.
    Link(String),
}

pub struct Section<'a> {
    file: &'a File,
    offset: u64,
    pub size: u64,
}

impl Archive {
    pub fn index(file: File) -> Result<Self> {
        let (guard, length) = (HeaderLimit::default(), file.metadata()?.len());
        let mut members = HashMap::new();
        let mut archive = tar::Archive::new(guard.watch(&file));
        let mut entries = archive.entries_with_seek()?;
        let mut count = 0;
        while let Some((entry, _)) = guard.next(&mut entries)? {
            count += 1;
            if count > limits::ARCHIVE_MEMBERS {
                refuse!(
                    "it has more files than the limit of {}; write it with `save`, not `export`",
                    limits::ARCHIVE_MEMBERS
                );
            }
            let name = clean(&String::from_utf8_lossy(&entry.path_bytes()));
            let target = entry.link_name_bytes().unwrap_or_default();
            let target = String::from_utf8_lossy(&target);
            let (offset, size) = (entry.raw_file_position(), entry.size());
            let member = match entry.header().entry_type() {
                _ if name.len().max(target.len()) > NAME_BYTES => continue,
                _ if offset.saturating_add(size) > length => {
                    refuse!("it is cut off within {name}; save or copy it again")
                }
                EntryType::Regular => Member::File { offset, size },
                EntryType::Symlink => Member::Link(clean(&format!("{name}/../{target}"))),
                EntryType::Link => Member::Link(clean(&target)),
                _ => continue,
            };
            members.insert(name, member);
        }
        drop(archive);
        Ok(Self { file, members })
    }

    pub fn open(&self, name: &str) -> io::Result<Section<'_>> {
        let mut name = &clean(name);
        for _ in 0..MOST_LINKS {
            match self.members.get(name) {
                Some(&Member::File { offset, size }) => {
                    return Ok(Section {
                        file: &self.file,
                        offset,
                        size,
                    });
                }
                Some(Member::Link(target)) => name = target,
                None => break,
            }
        }
        Err(io::Error::new(
            io::ErrorKind::NotFound,
            "it is not in the archive",
        ))
    }
}

fn clean(name: &str) -> String {
    let mut parts = Vec::new();
    for part in name.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        self.size -= count as u64;
        Ok(count)
    }
}
