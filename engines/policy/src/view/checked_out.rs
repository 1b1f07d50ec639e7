//! Pattern files that a command has committed, and the user has then checked out.
//!
//! Such a file was written on the host, so the journal of runs takes it for the user's.

use std::io;
use std::path::Path;

use crate::git::committed;
use crate::git::repository::Repository;
use crate::{Caller, files, store};

/// Whether `content`, which has just been read from the real path `file`, is from a sandbox's commit.
pub fn is_from_sandbox(file: &Path, content: &[u8], caller: &Caller) -> bool {
    let search = || -> io::Result<bool> {
        let root = files::real_path(&caller.state_directory().join(store::ROOT))?;
        for work_tree in file.ancestors().skip(1) {
            // A submodule's objects are recorded with those of the repository around it.
            if let Some(repository) = files::usable(Repository::of(work_tree))?.flatten() {
                let store = root.join(store::name_for_git_dir(&repository.common_dir)?);
                if committed::was_delivered(content, &store, repository.hash_length())? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    };
    search().unwrap_or(true)
}
