//! The file that names a sandbox and logs its network.
//!
//! It is `sandboxes-v1/PROJECT-ID.jsonl` in the state directory, where `PROJECT` is a hash of the
//! project's path. Its first line is a [`Header`], and each other line an [`Entry`]. The launcher
//! holds a lock on it, so one that is not locked is of a run that has ended.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use orka_host::user_file;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::header::{Header, Listing};

const DIRECTORY: &str = "sandboxes-v1";

/// This is about 150,000 entries.
const MOST_BYTES: u64 = 16 << 20;

/// How many of a project's earlier records are kept, and for how long another project's are.
const MOST_EARLIER: usize = 4;
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub time: u64,
    pub event: Event,
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Connected,
    Refused,
    /// It was allowed, and did not work.
    Failed,
    /// A port of the command's shows on the host.
    Listening,
    /// `orka allow` has added it.
    Allowed,
    /// The log is full, and this is its last entry.
    Full,
}

/// A running sandbox's own record. The sandbox counts as running until this is dropped.
#[derive(Debug)]
pub struct Record {
    file: File,
    bytes: AtomicU64,
    /// Its path, if it has no log and so is of no use after the run.
    temporary: Option<PathBuf>,
}

impl Drop for Record {
    fn drop(&mut self) {
        let _ = self.temporary.as_ref().map(std::fs::remove_file);
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}

pub(super) fn as_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

/// What the names of the records of `project` start with.
fn prefix_of(project: &Path) -> String {
    let hash = Sha256::digest(project.as_os_str().as_encoded_bytes());
    format!("{}-", &format!("{hash:x}")[..16])
}

/// A sandbox's name among all on the machine, which says whose project it is.
pub(super) fn full_name(project: &Path, id: &str) -> String {
    prefix_of(project) + id
}

impl Record {
    /// Lists a sandbox as having started now.
    pub fn create(listing: &Listing) -> io::Result<Self> {
        let mut header = listing.header.clone();
        header.time = now();
        let directory = listing.state_directory.join(DIRECTORY);
        user_file::make_private_directory(&directory)?;
        remove_old(&directory, &prefix_of(&header.project));
        let path = directory.join(full_name(&header.project, &header.id) + ".jsonl");
        let mut file = File::options()
            .append(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
        file.try_lock()?;
        file.write_all(&as_line(&header))?;
        Ok(Self {
            file,
            bytes: AtomicU64::new(0),
            temporary: (!header.has_log()).then_some(path),
        })
    }

    /// A full disk loses entries, and stops nothing.
    pub(crate) fn append(&self, event: Event, subject: String, detail: String) {
        let time = now();
        let entry = |event, subject, detail| {
            as_line(&Entry {
                time,
                event,
                subject,
                detail,
            })
        };
        let mut line = entry(event, subject, detail);
        let before = self.bytes.fetch_add(line.len() as u64, Ordering::Relaxed);
        if before >= MOST_BYTES {
            return;
        }
        if before + line.len() as u64 >= MOST_BYTES {
            line = entry(
                Event::Full,
                "the log".into(),
                "later entries are not kept".into(),
            );
        }
        let _ = (&self.file).write_all(&line);
    }
}

/// The records in `directory` whose names, without their ending, are `wanted`.
fn list(directory: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let is_wanted = |name: &str| name.strip_suffix(".jsonl").is_some_and(&wanted);
    let entries = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_wanted));
    entries.map(|entry| entry.path()).collect()
}

fn remove_old(directory: &Path, prefix: &str) {
    let age = |path: &PathBuf| {
        path.symlink_metadata()
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .ok()
    };
    let mut old = list(directory, |name| name.starts_with(prefix));
    if old.is_empty() {
        // Only a new project adds to the number of files, so only it looks at the others'.
        old = list(directory, |_| true);
        old.retain(|path| age(path) > Some(KEPT_FOR));
    } else {
        old.sort_by_cached_key(age);
        old.drain(..MOST_EARLIER.min(old.len()));
    }
    for path in old {
        if open(&path).is_ok_and(|file| !is_locked(&file)) {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// A sandbox that was given the state directory may have put anything there.
fn open(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
}

fn is_locked(file: &File) -> bool {
    file.try_lock_shared()
        .and_then(|()| file.unlock().map_err(std::fs::TryLockError::Error))
        .is_err()
}

/// The record of a sandbox, as another process sees it.
#[derive(Debug)]
pub struct Found {
    pub header: Header,
    pub is_running: bool,
    pub(super) full_name: String,
    rest: BufReader<io::Take<File>>,
}

impl Found {
    fn read(path: &Path) -> Option<Self> {
        let mut rest = BufReader::new(open(path).ok()?.take(2 * MOST_BYTES));
        let mut line = Vec::new();
        rest.read_until(b'\n', &mut line).ok()?;
        Some(Self {
            header: serde_json::from_slice(&line).ok()?,
            // Its launcher has the lock by the time that there is a header.
            is_running: is_locked(rest.get_ref().get_ref()),
            full_name: path.file_stem()?.to_str()?.to_owned(),
            rest,
        })
    }

    /// Whether its launcher is stopped, as by Ctrl-Z. It then takes no requests.
    pub fn is_stopped(&self) -> bool {
        let status = std::fs::read(format!("/proc/{}/stat", self.header.pid)).unwrap_or_default();
        // The state follows the program's name, which is in brackets and may hold any.
        let mut parts = status.rsplit(|&byte| byte == b')');
        parts.next().is_some_and(|rest| rest.starts_with(b" T"))
    }

    /// The log so far. A line that is damaged, or only half written, is left out.
    pub fn entries(self) -> impl Iterator<Item = Entry> {
        let lines = self.rest.split(b'\n').map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_slice(&line).ok())
    }
}

/// The sandboxes of the projects that `directory` is in. Those that run come first, then those of
/// the nearer project, and then the newer.
pub fn find_for_project(state_directory: &Path, directory: &Path) -> Vec<Found> {
    // A run in `/`, such as one of `doctor`, is not a run of every project.
    let projects = directory
        .ancestors()
        .filter(|one| one.parent().is_some() || *one == directory);
    let of_project = |prefix: String| find(state_directory, |name| name.starts_with(&prefix));
    let mut found: Vec<_> = projects.map(prefix_of).flat_map(of_project).collect();
    found.sort_by_key(|one| !one.is_running);
    found
}

/// The sandboxes that run, the newer first.
pub fn find_running(state_directory: &Path) -> Vec<Found> {
    let mut found = find(state_directory, |_| true);
    found.retain(|one| one.is_running);
    found
}

pub fn find_by_id(state_directory: &Path, id: &str) -> Vec<Found> {
    find(state_directory, |name| {
        name.split_once('-').is_some_and(|(_, own)| own == id)
    })
}

fn find(state_directory: &Path, wanted: impl Fn(&str) -> bool) -> Vec<Found> {
    let paths = list(&state_directory.join(DIRECTORY), wanted);
    let mut found: Vec<_> = paths.iter().filter_map(|path| Found::read(path)).collect();
    found.sort_by_key(|one| std::cmp::Reverse(one.header.time));
    found
}
