//! Temporary directories that are removed even if their process is killed.
//!
//! Each has a record in the state directory, which holds its path and has the same name. The owner
//! keeps the record locked, and the kernel drops that lock when the owner dies. A later run removes
//! what the unlocked records name. So nothing is removed for its name alone.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use orka_host::{tree, user_file};
use orka_policy::Caller;

const RECORDS: &str = "task-directories-v1";

/// A directory that only its owner can enter. It is removed when this is dropped.
#[derive(Debug)]
pub(crate) struct TemporaryDirectory {
    path: PathBuf,
    /// `None` if the state directory cannot be written to.
    record: Option<(PathBuf, File)>,
}

impl TemporaryDirectory {
    /// Its name starts with `prefix`.
    pub(crate) fn new(parent: &Path, prefix: &str, caller: &Caller) -> io::Result<Self> {
        let name = format!("{prefix}{:016x}", user_file::unique());
        let path = parent.canonicalize()?.join(&name);
        let record = caller.state_directory().join(RECORDS).join(name);
        let record = write_record(&record, &path).ok().map(|file| (record, file));
        if let Err(error) = DirBuilder::new().mode(0o700).create(&path) {
            record.inspect(|(record, _)| drop(fs::remove_file(record)));
            return Err(error);
        }
        Ok(Self { path, record })
    }

    /// A real path.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        // If it resists, the record stays for the next run to try again.
        if let (Ok(()), Some((record, _))) =
            (tree::remove(rustix::fs::CWD, &self.path), &self.record)
        {
            let _ = fs::remove_file(record);
        }
    }
}

fn write_record(record: &Path, directory: &Path) -> io::Result<File> {
    user_file::make_private_directory(record.parent().unwrap_or(record))?;
    loop {
        let mut file = File::create_new(record)?;
        file.lock()?;
        // Until it was locked, another run could take it for abandoned.
        if file.metadata()?.nlink() > 0 {
            file.write_all(directory.as_os_str().as_encoded_bytes())?;
            return Ok(file);
        }
    }
}

/// Removes the directories of the runs that were killed.
pub(crate) fn remove_abandoned(caller: &Caller) {
    let remove = |record: PathBuf| {
        let (mut file, mut content) = (
            File::options().read(true).write(true).open(&record).ok()?,
            Vec::new(),
        );
        file.try_lock().ok()?;
        file.read_to_end(&mut content).ok()?;
        let path = PathBuf::from(OsString::from_vec(content));
        // Its owner may have been killed before it had written the whole path.
        if path.is_absolute() && path.file_name() == record.file_name() {
            let record = Some((record, file));
            drop(TemporaryDirectory { path, record });
        } else if file.metadata().ok()?.nlink() > 0 {
            fs::remove_file(record).ok()?;
        }
        Some(())
    };
    let records = fs::read_dir(caller.state_directory().join(RECORDS));
    for entry in records.into_iter().flatten().flatten() {
        remove(entry.path());
    }
}
