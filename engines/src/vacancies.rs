//! Paths in an agent's home at which nothing may appear. No mount can guard a name that does not
//! exist, so what does appear is set aside when the run ends.
//!
//! A run keeps a locked note of its paths. If it is killed with no process left to do that, the
//! next launch finds the note unlocked. The note also lists the job's watched paths in the project,
//! which that launch can only name.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use orka_runtime::Printable;
use orka_runtime::failure::describe;
use orka_runtime::user_file::aside;
use tempfile::NamedTempFile;

use crate::{Caller, Error, Job};

#[derive(Debug)]
pub(crate) struct Vacancies {
    paths: Vec<PathBuf>,
    watched: Vec<PathBuf>,
    notes: PathBuf,
}

/// Comes before a watched path in a note.
const WATCHED: &[u8] = b"?";

/// Each path, ended by a NUL.
pub(crate) struct Note(Option<NamedTempFile>);

fn notes(caller: &Caller) -> PathBuf {
    caller.state_directory().join("vacant-v1")
}

impl Vacancies {
    pub(crate) fn of(job: &Job, caller: &Caller) -> Self {
        let notes = (!job.vacant.is_empty() || !job.watched.is_empty()).then(|| notes(caller));
        Self {
            paths: job.vacant.clone(),
            watched: job.watched.clone(),
            notes: notes.unwrap_or_default(),
        }
    }

    pub(crate) fn begin(&self) -> Result<Note, Error> {
        if self.paths.is_empty() && self.watched.is_empty() {
            return Ok(Note(None));
        }
        let write = || loop {
            let mut note = NamedTempFile::new_in(&self.notes).or_else(|_| {
                (DirBuilder::new().recursive(true).mode(0o700)).create(&self.notes)?;
                NamedTempFile::new_in(&self.notes)
            })?;
            note.as_file().lock()?;
            // Until now it looked like a killed run's, and may have been removed.
            if note.as_file().metadata()?.nlink() == 0 {
                continue;
            }
            let line = |mark: &'static [u8]| {
                move |path: &PathBuf| [mark, path.as_os_str().as_bytes(), b"\0"].concat()
            };
            let lines = self
                .paths
                .iter()
                .flat_map(line(b""))
                .chain(self.watched.iter().flat_map(line(WATCHED)));
            note.write_all(&lines.collect::<Vec<_>>())?;
            return io::Result::Ok(note);
        };
        match write() {
            Err(error) if cannot_be_kept(&error) => Ok(Note(None)),
            note => Ok(Note(Some(
                note.map_err(Error::io("write to", &self.notes))?,
            ))),
        }
    }

    /// Call this once nothing of the sandbox is left.
    pub(crate) fn end(&self, note: &Note, notify: fn(&str)) {
        self.paths.iter().for_each(|path| vacate(path, notify));
        // Not left to the drop, which a forked process never comes to.
        note.0.iter().for_each(|note| drop(fs::remove_file(note)));
    }
}

/// Does what killed runs have left undone.
pub(crate) fn recover(caller: &Caller, notify: fn(&str)) -> Result<(), Error> {
    let directory = notes(caller);
    let recover_one = |note: PathBuf| {
        let (mut file, mut paths) = (File::open(&note)?, Vec::new());
        if file.try_lock_shared().is_err() {
            return Ok(());
        }
        file.read_to_end(&mut paths)?;
        for path in paths.split_inclusive(|&byte| byte == 0) {
            let Some(path) = path.strip_suffix(b"\0") else {
                continue;
            };
            match path
                .strip_prefix(WATCHED)
                .map(|path| Path::new(OsStr::from_bytes(path)))
            {
                None => vacate(Path::new(OsStr::from_bytes(path)), notify),
                Some(path) if path.symlink_metadata().is_ok() => notify(&format!(
                    "{} is new since a run that was killed began, and could make the agent run programs outside the sandbox; if you did not make it, read it first",
                    Printable(path)
                )),
                Some(_) => {}
            }
        }
        fs::remove_file(note)
    };
    let unless_gone = |result: io::Result<()>| match result {
        Err(error) if error.kind() == ErrorKind::NotFound || cannot_be_kept(&error) => Ok(()),
        other => other,
    };
    let recovered = fs::read_dir(&directory)
        .and_then(|mut notes| notes.try_for_each(|note| unless_gone(recover_one(note?.path()))));
    unless_gone(recovered).map_err(Error::io("read", directory))
}

fn cannot_be_kept(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    matches!(
        error.kind(),
        NotADirectory | PermissionDenied | ReadOnlyFilesystem
    )
}

fn vacate(path: &Path, notify: fn(&str)) {
    match aside::rename_if_present(path) {
        Ok(None) => {}
        Ok(Some(new)) => notify(&format!(
            "{} is new since a run began, and could make the agent run programs outside the sandbox; it is now {}",
            Printable(path),
            Printable(new)
        )),
        Err(error) => notify(&format!(
            "cannot check {}: {}; read it before you run the agent outside the sandbox",
            Printable(path),
            describe(&error)
        )),
    }
}
