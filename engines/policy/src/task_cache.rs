//! Where the directories of a Task's `--cache` are, and the lock that gives them to one run at a time.
//!
//! ```text
//! tasks-v1/TASK-HASH/about    the project and the Task's name; its modification time is that of the last run
//! tasks-v1/TASK-HASH/HASH/    one directory, which the Task mounts and may fill as it likes
//! ```
//!
//! A run holds a lock on `about`, and so does whoever removes the cache.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::{host_path, user_file};

use crate::files::record::{self, Name};
use crate::files::{self, bytes_of};
use crate::{Caller, Error};

pub(crate) const DIRECTORY: &str = "tasks-v1";
const ABOUT: &str = "about";

/// The lasting directories of one Task in one project.
#[derive(Debug)]
pub struct TaskCache {
    /// A real path, which may not exist yet.
    pub directory: PathBuf,
    project: PathBuf,
    task: String,
}

/// While it lives, no other run gets the cache, and nothing prunes it.
#[derive(Debug)]
pub struct TaskCacheLock(File);

impl TaskCache {
    /// Tasks of one name that differ in a word of `scope` share nothing.
    pub fn of(caller: &Caller, project: &Path, task: &str, scope: &[&str]) -> Result<Self, Error> {
        let mut hash = Name::of(bytes_of(project));
        for word in scope.iter().chain([&task]) {
            hash.add(word);
        }
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || *c == '-';
        let name = String::from_iter(task.chars().filter(is_plain).take(40));
        let root = host_path::resolve_as_far_as_it_exists(&caller.cache_home().join("orka"))?.real;
        Ok(Self {
            directory: root.join(format!("{DIRECTORY}/{name}-{}", hash.finish())),
            project: project.to_owned(),
            task: task.to_owned(),
        })
    }

    /// The directory to mount at `dest`, for a Task whose files belong to the host's user `owner`.
    pub fn source(&self, dest: &Path, owner: u32) -> PathBuf {
        let mut hash = Name::of(bytes_of(dest));
        hash.add(owner.to_be_bytes());
        self.directory.join(hash.finish())
    }

    /// Makes the cache if need be, and notes its use. `None` if another process has it.
    pub fn try_lock(&self) -> io::Result<Option<TaskCacheLock>> {
        user_file::make_private_directory(&self.directory)?;
        let Some(mut lock) = try_lock(&self.directory)? else {
            return Ok(None);
        };
        // The content never changes, so writing it over the old one only sets the time.
        lock.0
            .write_all(&record::encode(&(self.project.as_os_str(), &self.task))?)?;
        Ok(Some(lock))
    }
}

/// `None` if another process has the lock, or has just removed the cache.
fn try_lock(cache: &Path) -> io::Result<Option<TaskCacheLock>> {
    let path = cache.join(ABOUT);
    let file = match File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path)
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked?,
    }
    let inode = file.metadata()?.ino();
    let is_in_place = path.metadata().is_ok_and(|found| found.ino() == inode);
    Ok(is_in_place.then_some(TaskCacheLock(file)))
}

/// The project and the Task of the cache at `cache`, and the time of its last run.
pub(crate) fn read_about(cache: &Path) -> Option<(PathBuf, String, SystemTime)> {
    let path = cache.join(ABOUT);
    let (project, task): (OsString, String) = record::load(&path).ok()??;
    Some((project.into(), task, path.metadata().ok()?.modified().ok()?))
}

pub(crate) fn is_in_use(cache: &Path) -> bool {
    File::open(cache.join(ABOUT))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Returns false if a run has it.
pub(crate) fn remove(cache: &Path) -> io::Result<bool> {
    if !cache.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return files::remove_tree(cache).map(|()| true);
    }
    let Some(_lock) = try_lock(cache)? else {
        return Ok(false);
    };
    // A run that starts now must not get half of it.
    let aside = user_file::draft_of(cache);
    std::fs::rename(cache, &aside)?;
    files::remove_tree(&aside).map(|()| true)
}
