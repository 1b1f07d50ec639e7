//! The files and directories that an engine mounts over host paths, or builds from.
//!
//! Each is named after its content, so runs share them and a preserved container keeps working.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use orka_host::tree::TreeEntry;
use orka_policy::{Caller, PendingWrite, TreeFile};
use sha2::{Digest, Sha256};

/// Names the sources, and lists the writes that would make them.
pub(crate) struct MountSources {
    directory: PathBuf,
    pub(crate) pending_writes: Vec<PendingWrite>,
}

impl MountSources {
    pub(crate) fn new(caller: &Caller) -> Self {
        Self {
            directory: caller.cache_home().join("orka/masks-v1"),
            pending_writes: Vec::new(),
        }
    }

    pub(super) fn file(&mut self, content: &[u8]) -> PathBuf {
        self.add(vec![(PathBuf::new(), Some(content.to_vec()))])
    }

    /// A directory with one file in it.
    pub(crate) fn directory_with(&mut self, name: &str, content: &[u8]) -> PathBuf {
        self.add(vec![
            (PathBuf::new(), None),
            (name.into(), Some(content.to_vec())),
        ])
    }

    /// A directory with these names in it, each file empty.
    pub(super) fn empty_tree(&mut self, names: &[TreeEntry]) -> PathBuf {
        let (mut files, mut path) = (vec![(PathBuf::new(), None)], Vec::new());
        for entry in names {
            path.truncate(entry.depth);
            path.push(&entry.name);
            files.push((path.iter().collect(), (!entry.is_directory).then(Vec::new)));
        }
        self.add(files)
    }

    fn add(&mut self, files: Vec<TreeFile>) -> PathBuf {
        let mut hash = Sha256::new();
        for (path, content) in &files {
            hash.update(path.as_os_str().as_bytes());
            hash.update(format!("\0{:?}\0", content.as_ref().map(Vec::len)));
            hash.update(content.as_deref().unwrap_or_default());
        }
        let place = self.directory.join(&format!("{:x}", hash.finalize())[..32]);
        // Most are the one empty file.
        if self
            .pending_writes
            .last()
            .is_none_or(|last| last.path() != place)
        {
            self.pending_writes
                .push(PendingWrite::Tree(place.clone(), files));
        }
        place
    }
}
