//! The sandbox's `/etc`: a copy of the host's, without credentials.
//!
//! A mount of the real one would show whatever is put there later, to root above all. A copy shows
//! only what has been checked. It is kept in the cache, so that it costs a launch one mount:
//!
//! ```text
//! etc-v1/NAME/
//!     files/    what is mounted
//!     stamps    the state of the host's files when they were copied; its time is that of the last comparison
//! ```
//!
//! A launch compares the stamps while the sandbox is being set up, and before its command starts.
//! The copy is updated in place, so running sandboxes get the change too.

mod scan;

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use orka_host::{FileError, host_path, user_file};

use crate::files::record::{self, Name};
use crate::files::{self, Stamps, boot_time};
use crate::store::StoreLock;
use crate::{Caller, Error, Node};
use scan::Entries;

pub(crate) const CACHE_DIRECTORY: &str = "etc-v1";
/// Launches that follow a comparison this closely make none, unless `/etc` itself has changed.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// Where a sandbox's `/etc` comes from.
#[derive(Debug)]
pub enum Etc {
    Copy(EtcCopy),
    /// The caller has nowhere to keep a copy, so the engine has to make these files, by relative path.
    Files(Vec<(PathBuf, Node)>),
}

/// A copy that [`crate::Run`] makes and keeps up to date.
#[derive(Debug)]
pub struct EtcCopy {
    /// The real path of the host's `/etc`.
    host: PathBuf,
    directory: PathBuf,
    generated: Entries,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Missing,
    Unchecked,
    Current,
}

/// `generated` takes the place of the host's files with the same names.
pub fn plan(caller: &Caller, generated: Vec<(&str, Node)>) -> Result<Etc, Error> {
    let generated = Entries::from_iter(
        generated
            .into_iter()
            .map(|(name, node)| (name.into(), node)),
    );
    let host = host_path::resolve_as_far_as_it_exists(Path::new("/etc"))?.real;
    let status = host_path::status(&host)?;
    // Containers and other machines may share the home.
    let mut name = Name::of(env!("CARGO_PKG_VERSION"));
    name.add(rustix::system::uname().nodename().to_bytes())
        .add(status.as_ref().map_or(0, Metadata::ino).to_be_bytes());
    for (path, node) in &generated {
        name.add(path.as_os_str().as_bytes())
            .add(node.fingerprint());
    }
    let cache = host_path::resolve_as_far_as_it_exists(&caller.cache_home().join("orka"))?.real;
    let directory = cache.join(CACHE_DIRECTORY).join(name.finish());
    let checked_at = directory
        .join("stamps")
        .metadata()
        .and_then(|found| found.modified());
    let is_current = |checked_at: SystemTime| {
        let changed_at = status.and_then(|status| status.modified().ok());
        checked_at.elapsed().is_ok_and(|age| age < TRUSTED_FOR)
            && changed_at
                .is_some_and(|changed_at| changed_at + Duration::from_millis(20) < checked_at)
    };
    let state = match checked_at {
        Ok(checked_at) if is_current(checked_at) => State::Current,
        Ok(_) if user_file::can_make_files_in(&directory) => State::Unchecked,
        Err(_) if user_file::can_make_files_in(&directory) && has_room(&directory) => {
            State::Missing
        }
        _ => {
            let (entries, _) =
                scan::scan(&host, &generated).map_err(FileError::of("read", &host))?;
            return Ok(Etc::Files(Vec::from_iter(entries)));
        }
    };
    Ok(Etc::Copy(EtcCopy {
        host,
        directory,
        generated,
        state,
    }))
}

fn has_room(directory: &Path) -> bool {
    let disk = directory
        .ancestors()
        .find_map(|directory| rustix::fs::statvfs(directory).ok());
    disk.is_some_and(|disk| files::has_room(&disk))
}

impl EtcCopy {
    /// What to mount. It exists from [`crate::Run::begin`] on.
    pub fn files(&self) -> PathBuf {
        self.directory.join("files")
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// What the copy has once it is up to date, by relative path. This reads all of the host's `/etc`.
    pub fn entries(&self) -> io::Result<std::collections::BTreeMap<PathBuf, Node>> {
        Ok(scan::scan(&self.host, &self.generated)?.0)
    }

    /// Whether the command must wait for [`crate::Run::check_etc`].
    pub fn needs_check(&self) -> bool {
        self.state == State::Unchecked
    }

    pub(crate) fn create_if_missing(&self) -> Result<(), FileError> {
        if self.state == State::Missing {
            self.update()
        } else {
            Ok(())
        }
    }

    pub(crate) fn update(&self) -> Result<(), FileError> {
        let update = || {
            if !self.is_up_to_date()? {
                let _lock = StoreLock::take(&self.directory)?;
                // Another launch may have done it while we waited.
                if !self.is_up_to_date()? {
                    self.copy()?;
                }
            }
            Ok(())
        };
        update().map_err(|source| FileError {
            remedy: "; make room, or set XDG_CACHE_HOME to another directory",
            ..FileError::of("copy", &self.host)(source)
        })
    }

    fn is_up_to_date(&self) -> io::Result<bool> {
        let (file, now) = (self.directory.join("stamps"), SystemTime::now());
        // After a power cut, a file of the copy may be empty.
        let holds = record::load::<(u64, Stamps)>(&file)?.is_some_and(|(boot, stamps)| {
            boot.abs_diff(boot_time()) <= 5 && stamps.are_unchanged()
        });
        if holds {
            let _ = File::open(&file).and_then(|file| file.set_modified(now));
        }
        Ok(holds)
    }

    fn copy(&self) -> io::Result<()> {
        let (mut entries, stamps) = scan::scan(&self.host, &self.generated)?;
        let (root, draft) = (self.files(), self.directory.join("draft"));
        entries.insert(PathBuf::new(), Node::Directory);
        files::remove_tree(&draft)?;
        for (relative, node) in &entries {
            let path = host_path::join(&root, relative);
            let failed = |error| files::error_at(&path, error);
            match path.symlink_metadata() {
                Err(_) => node.create(&path).map_err(failed)?,
                Ok(_) if node.is_at(&path) => {}
                Ok(found) => {
                    if found.is_dir() || *node == Node::Directory {
                        files::remove_tree(&path)?;
                    }
                    node.create(&draft)
                        .and_then(|()| std::fs::rename(&draft, &path))
                        .map_err(failed)?;
                }
            }
            if *node == Node::Directory {
                let is_gone = |path: &Path| {
                    !entries.contains_key(&relative.join(path.file_name().unwrap_or_default()))
                };
                files::list(&path)?
                    .iter()
                    .filter(|(path, _)| is_gone(path))
                    .try_for_each(|(path, _)| files::remove_tree(path))?;
            }
        }
        let file = self.directory.join("stamps");
        record::save(&file, &(boot_time(), stamps))?;
        // The host may have changed meanwhile, so the next launch compares.
        File::open(&file)?.set_modified(SystemTime::UNIX_EPOCH)
    }
}
