//! Where a project's package caches are, and the note that says whose they are.
//!
//! ```text
//! projects-v1/NAME-HASH/        what the sandbox mounts, and may fill as it likes
//! project-notes-v1/NAME-HASH    the project's path; its modification time is that of the last launch
//! ```

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::user_file;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use sha2::{Digest, Sha256};

use crate::files::{self, record};
use crate::{Caller, PendingWrite};

pub(crate) const DIRECTORY: &str = "projects-v1";
const NOTES: &str = "project-notes-v1";

/// The package caches of the caller's current directory.
#[derive(Debug)]
pub struct PackageCache {
    /// It may not exist yet.
    pub directory: PathBuf,
    project: PathBuf,
}

impl PackageCache {
    /// It is named for people, and by a hash so that no project can choose to share another's.
    pub fn of(caller: &Caller) -> Self {
        let project = caller.current_directory.clone();
        let name = project.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
            .take(40)
            .collect();
        let hash = Sha256::digest(project.as_os_str().as_encoded_bytes());
        Self {
            directory: caller
                .cache_home()
                .join(format!("orka/{DIRECTORY}/{name}-{hash:.32x}")),
            project,
        }
    }

    /// Notes that the cache is used now. That takes one system call, unless it is the first time.
    pub(crate) fn note_use(&self) {
        let note = note_of(&self.directory);
        let now = Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_NOW,
        };
        let times = Timestamps {
            last_access: now,
            last_modification: now,
        };
        if rustix::fs::utimensat(CWD, &note, &times, AtFlags::SYMLINK_NOFOLLOW).is_err()
            && let Ok(content) = record::encode(&self.project.as_os_str())
        {
            // The cache may have been pruned, with its note, since the plan saw it.
            let _ = user_file::make_private_directory(&self.directory);
            let _ = PendingWrite::CacheFile(note, content).apply();
        }
    }
}

fn note_of(cache: &Path) -> PathBuf {
    let caches = cache.parent().unwrap_or(cache);
    caches
        .with_file_name(NOTES)
        .join(cache.file_name().unwrap_or_default())
}

/// The project of the cache at the real path `cache`, and the time of its last launch.
pub(crate) fn read_note(cache: &Path) -> Option<(PathBuf, SystemTime)> {
    let note = note_of(cache);
    let project: OsString = record::load(&note).ok()??;
    Some((
        project.into(),
        note.symlink_metadata().ok()?.modified().ok()?,
    ))
}

/// A note that stays does no harm, since only the notes of caches that exist are read.
pub(crate) fn remove_note(cache: &Path) {
    let _ = files::remove(&note_of(cache));
}
