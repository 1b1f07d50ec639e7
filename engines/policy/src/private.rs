//! Where private copies are kept, and the lock that lets runs share them.
//!
//! ```text
//! private-v2/STORE/         one for each place on the host: a git directory, or a held directory
//!     place                 which that is
//!     held/                 its held changes
//!     undelivered/NAME      exists if a run was killed, or could not deliver all of its work, in NAME
//!     NAME/                 one for each set of options that makes the place look different
//!         copy/             what is mounted over the place
//!         about, summary    see `About` and `Summary`
//! ```
//!
//! No sandbox sees any of this but the copies that are mounted for it. The runs' records say which
//! copies are in use.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use orka_host::host_path::is_within;
use orka_host::{os_path, user_file};
use rustix::fs::{FileType, FlockOperation, OFlags, flock};
use serde::{Deserialize, Serialize};

use crate::files::record::{self, Name};
use crate::files::{self, Journal, bytes_of};
use crate::git::sync::GitCopy;
use crate::held::Changes;
use crate::held::directory::Directory;
use crate::sync::{Context, Occasion, Pass, Report, Summary};
use crate::trees::Tree;

pub(crate) const ROOT: &str = "private-v2";
const UNDELIVERED: &str = "undelivered";

/// A copy that has not changed for so long, or has so many newer ones, is removed if it is idle.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MOST_COPIES: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) store: PathBuf,
    pub(crate) directory: PathBuf,
}

impl Layout {
    pub(crate) fn copy(&self) -> PathBuf {
        self.directory.join("copy")
    }

    /// The layout of the copy that is kept in `directory`.
    pub(crate) fn of(directory: &Path) -> Self {
        Self {
            store: directory.parent().unwrap_or(directory).to_owned(),
            directory: directory.to_owned(),
        }
    }

    fn marker(&self) -> PathBuf {
        self.store
            .join(UNDELIVERED)
            .join(self.directory.file_name().unwrap_or_default())
    }

    /// Has the next launch that uses the store deliver this copy's work, and keeps it from being pruned.
    pub(crate) fn mark_undelivered(&self) -> io::Result<()> {
        if files::exists(&self.directory)? {
            user_file::create(&self.marker(), b"")
                .map_err(|error| files::about(&self.marker(), error))?;
        }
        Ok(())
    }

    pub(crate) fn mark_delivered(&self) -> io::Result<()> {
        files::remove(&self.marker())
    }
}

/// The copies in `store` that [`Layout::mark_undelivered`] has marked.
pub(crate) fn undelivered_in(store: &Path) -> io::Result<Vec<Layout>> {
    let markers = files::list(&store.join(UNDELIVERED))?.into_iter();
    Ok(markers
        .map(|(marker, _)| Layout::of(&store.join(marker.file_name().unwrap_or_default())))
        .collect())
}

/// The host directory that a private copy stands in for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Place {
    Git(GitCopy),
    Directory(Directory),
}

impl Place {
    pub(crate) fn host(&self) -> &Path {
        match self {
            Self::Git(git) => &git.host,
            Self::Directory(directory) => &directory.host,
        }
    }

    /// The name of its store. That of a repository is lost when another takes its path, and the
    /// project that a held directory is in counts likewise.
    pub(crate) fn store_name(&self) -> io::Result<String> {
        let host = self.host();
        let lasting = match self {
            Self::Git(_) => host,
            Self::Directory(_) => host.parent().unwrap_or(host),
        };
        store_name(host, lasting)
    }
}

fn store_name(host: &Path, lasting: &Path) -> io::Result<String> {
    let identity = files::status(lasting)?.map(|found| {
        let born = found
            .created()
            .ok()
            .and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        [
            found.ino().to_be_bytes(),
            (born.unwrap_or_default().as_nanos() as u64).to_be_bytes(),
        ]
    });
    Ok(Name::of(bytes_of(host))
        .add(identity.unwrap_or_default().as_flattened())
        .finish())
}

/// Exists if it was a command that added the linked worktree whose git directory on the host is `git_dir`.
pub(crate) fn worktree_record(store: &Path, git_dir: &Path) -> io::Result<PathBuf> {
    Ok(store.join("worktrees").join(store_name(git_dir, git_dir)?))
}

/// Enough to deliver a copy's work after its run was killed.
#[derive(Serialize, Deserialize)]
pub(crate) struct About {
    pub(crate) place: Place,
    pub(crate) trees: Vec<Tree>,
}

#[derive(Serialize, Deserialize)]
struct PlaceRecord(#[serde(with = "os_path")] PathBuf);

/// The host path that `store` is for.
pub(crate) fn place_of(store: &Path) -> io::Result<Option<PathBuf>> {
    Ok(record::load(&store.join("place"))?.map(|PlaceRecord(path)| path))
}

/// Whether what `store` was made for is gone, or cannot be reached now.
pub(crate) fn has_lost_its_place(store: &Path) -> io::Result<bool> {
    let Some(host) = place_of(store)? else {
        return Ok(true);
    };
    let names = [
        store_name(&host, &host)?,
        store_name(&host, host.parent().unwrap_or(&host))?,
    ];
    Ok(!names.iter().any(|name| store.ends_with(name)))
}

/// Lets one process at a time change a store, or the host on its behalf.
pub(crate) struct StoreLock {
    store: PathBuf,
    file: File,
}

impl StoreLock {
    pub(crate) fn take(store: &Path) -> io::Result<Self> {
        Self::open(store, FlockOperation::LockExclusive)
    }

    /// Waits until no process is changing the store.
    pub(crate) fn wait_for(store: &Path) -> io::Result<()> {
        Self::open(store, FlockOperation::LockShared).map(drop)
    }

    fn open(store: &Path, how: FlockOperation) -> io::Result<Self> {
        let file = open_locked(&store.join("lock"), how)?;
        Ok(Self {
            store: store.to_owned(),
            file,
        })
    }

    pub(crate) fn name_place(&self, place: &Place) -> io::Result<()> {
        record::save(
            &self.store.join("place"),
            &PlaceRecord(place.host().to_owned()),
        )
    }

    pub(crate) fn journal(&self) -> io::Result<Journal> {
        Journal::open(self.store.join("journal"))
    }
}

impl Drop for StoreLock {
    /// Closing is not enough: a process that was forked meanwhile has the file open too.
    fn drop(&mut self) {
        let _ = flock(&self.file, FlockOperation::Unlock);
    }
}

/// Opens `path`, which is made if need be, and locks it.
fn open_locked(path: &Path, how: FlockOperation) -> io::Result<File> {
    let open = || {
        files::open(path, OFlags::RDWR | OFlags::CREATE).map_err(|errno| files::about(path, errno))
    };
    loop {
        let file = File::from(open().or_else(|_| {
            files::make_own_directory(path.parent().unwrap_or(path))?;
            open()
        })?);
        rustix::io::retry_on_intr(|| flock(&file, how))
            .map_err(|errno| files::about(path, errno))?;
        // Whoever made us wait may have removed it.
        if file.metadata()?.nlink() > 0 {
            return Ok(file);
        }
    }
}

/// A place, and where its copy is.
#[derive(Clone, Debug)]
pub(crate) struct PrivateCopy {
    pub(crate) place: Place,
    pub(crate) layout: Layout,
}

impl PrivateCopy {
    pub(crate) fn summary(&self) -> io::Result<Option<Summary>> {
        record::load(&self.layout.directory.join("summary"))
    }

    /// Until it has, no command has used it.
    pub(crate) fn has_been_filled(&self) -> io::Result<bool> {
        files::exists(&self.layout.directory.join("summary"))
    }

    /// Whether the host has removed, moved or replaced what this is a copy of.
    pub(crate) fn has_lost_its_place(&self) -> io::Result<bool> {
        Ok(!self.layout.store.ends_with(self.place.store_name()?))
    }

    /// Whether `path` is on the command's side.
    pub(crate) fn is_private(&self, path: &Path) -> bool {
        is_within(path, &self.layout.directory)
    }

    /// Makes one pass. With `hidden`, the copy's rules are renewed if that digest is another.
    pub(crate) fn synchronize(
        &self,
        lock: &StoreLock,
        context: Context<'_>,
        occasion: Occasion,
        hidden: Option<u64>,
    ) -> io::Result<Report> {
        if self.has_lost_its_place()? {
            let cause = "it was moved or replaced during the run";
            return Err(files::about(self.place.host(), io::Error::other(cause)));
        }
        let before = self.summary()?;
        let is_first = !self.has_been_filled()?;
        if is_first {
            let (place, trees) = (self.place.clone(), context.trees.0.to_vec());
            lock.name_place(&place)?;
            // What is made in it gets this mode, and a container may run as another user. The store stays closed.
            files::make_own_directory(&self.layout.directory)?;
            std::fs::set_permissions(&self.layout.directory, Permissions::from_mode(0o755))
                .map_err(|error| files::about(&self.layout.directory, error))?;
            record::save(
                &self.layout.directory.join("about"),
                &About { place, trees },
            )?;
            files::make_directory(&Changes::of(&self.layout.store).directory())?;
            // Made now, so that marking the copy takes no room on a disk that has filled up.
            files::make_directory(&self.layout.store.join(UNDELIVERED))?;
        }
        let before = before.unwrap_or_default();
        let hidden = hidden.unwrap_or(before.hidden);
        let pass = Pass::new(context, occasion, lock.journal()?, before, hidden);
        match &self.place {
            Place::Git(git) => git.synchronize(&self.layout, &pass),
            Place::Directory(_) if pass.follows_power_cut() => {}
            Place::Directory(directory) => directory.synchronize(&self.layout, &pass),
        }
        let (summary, mut report) = pass.finish();
        if !matches!(occasion, Occasion::Recovery { .. }) {
            // Once there is one, the next pass only has more to read without the new.
            let saved = record::save(&self.layout.directory.join("summary"), &summary);
            report.errors.extend(saved.err().filter(|_| is_first));
        }
        Ok(report)
    }
}

/// Removes the idle copies below `root` that are unlikely to be used again, and stores with nothing left.
/// One with held changes or undelivered work stays, since its disk may only be unmounted.
/// The caller has locked the store `own`.
pub(crate) fn prune(
    root: &Path,
    own: &Path,
    is_in_use: &dyn Fn(&Layout) -> io::Result<bool>,
) -> io::Result<()> {
    for (store, _) in files::list(root)? {
        let _lock = match store == own {
            true => None,
            false => match open_locked(
                &store.join("lock"),
                FlockOperation::NonBlockingLockExclusive,
            ) {
                Ok(lock) => Some(lock),
                Err(_) => continue,
            },
        };
        let mut copies = Vec::new();
        for (copy, kind) in files::list(&store)? {
            let about = (kind == FileType::Directory)
                .then(|| files::status(&copy.join("about")))
                .transpose()?
                .flatten();
            let changed = about
                .and(files::status(&copy)?)
                .and_then(|found| found.modified().ok());
            copies.extend(changed.map(|changed| {
                (
                    SystemTime::now()
                        .duration_since(changed)
                        .unwrap_or_default(),
                    copy,
                )
            }));
        }
        copies.sort_unstable();
        let (is_lost, mut are_all_gone) = (has_lost_its_place(&store)?, true);
        for (rank, (age, copy)) in copies.into_iter().enumerate() {
            let layout = Layout::of(&copy);
            if (is_lost || rank >= MOST_COPIES || age > KEPT_FOR)
                && !is_in_use(&layout)?
                && !files::exists(&layout.marker())?
            {
                files::remove_tree(&layout.directory)?;
                continue;
            }
            are_all_gone = false;
        }
        let is_empty =
            |directory: PathBuf| files::list(&directory).map(|entries| entries.is_empty());
        if is_lost
            && are_all_gone
            && is_empty(Changes::of(&store).directory())?
            && is_empty(store.join(UNDELIVERED))?
        {
            files::remove_tree(&store)?;
        }
    }
    Ok(())
}
