//! One private copy: the host directory that it stands for, where it is kept, and making a pass
//! over it.

use std::fs::Permissions;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use orka_host::host_path::is_within;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::files::{self, name_of, record};
use crate::git::Authorship;
use crate::store::{self, Changes, Layout, StoreLock, UNDELIVERED};
use crate::sync::directory::Directory;
use crate::sync::git::{self, GitCopy};
use crate::sync::home::HomeCopy;
use crate::sync::{Checkpoint, Pass, PassMode, Report};
use crate::trees::Tree;

/// The host directory that a private copy stands in for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Original {
    Git(GitCopy),
    Directory(Directory),
    Home(HomeCopy),
}

impl Original {
    /// What an engine mounts has to exist, even if it stays empty.
    pub(crate) fn make_mount_sources(&self, layout: &Layout) -> io::Result<()> {
        match self {
            Self::Git(_) => git::make_mount_sources(layout),
            Self::Directory(_) | Self::Home(_) => files::make_directory(&layout.copy()).map(drop),
        }
    }

    /// Whether a command has stored objects since the copy last dropped its delivered ones.
    pub(crate) fn may_have_commits(&self, layout: &Layout) -> bool {
        matches!(self, Self::Git(copy) if copy.is_writable)
            && git::cleanup::has_own_objects(&layout.copy()).unwrap_or(true)
    }

    /// Frees what the host now has as well. The copy must be idle, and all its work delivered.
    pub(crate) fn drop_delivered(&self, layout: &Layout, context: Context<'_>) -> io::Result<()> {
        match self {
            Self::Git(copy) => git::cleanup::drop_delivered_objects(copy, layout, context),
            // It is a repository from now on, and gets another kind of copy.
            Self::Directory(directory) if files::exists(&directory.host.join(".git"))? => {
                files::remove_tree(&layout.directory)
            }
            Self::Directory(_) | Self::Home(_) => Ok(()),
        }
    }

    pub(crate) fn host(&self) -> &Path {
        match self {
            Self::Git(git) => &git.host,
            Self::Directory(directory) => &directory.host,
            Self::Home(copy) => &copy.home.host,
        }
    }

    /// The name of its store.
    pub(crate) fn store_name(&self) -> io::Result<String> {
        match self {
            Self::Git(git) => store::name_for_git_dir(&git.host),
            Self::Directory(directory) => store::name_for_directory(&directory.host),
            Self::Home(copy) => store::name_for_home(&copy.home.host, &copy.project),
        }
    }
}

/// What a later run needs to deliver a copy's work after its own run was killed.
#[derive(Serialize, Deserialize)]
struct Manifest {
    original: Original,
    trees: Vec<Tree>,
}

/// A host directory, and where its copy is kept.
#[derive(Clone, Debug)]
pub(crate) struct PrivateCopy {
    pub(crate) original: Original,
    pub(crate) layout: Layout,
}

impl PrivateCopy {
    pub(crate) fn checkpoint(&self) -> io::Result<Option<Checkpoint>> {
        record::load(&self.layout.checkpoint())
    }

    /// The digest of what the copy is generated from: see [`Checkpoint::hidden`]. `of_shadows` is that of the shadowed paths.
    pub(crate) fn digest(&self, of_shadows: u64) -> io::Result<u64> {
        let Original::Home(copy) = &self.original else {
            return Ok(of_shadows);
        };
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(record::encode(copy)?))
    }

    /// The copy that is kept at `layout`, with the trees of the run that made it. `None` if no command has used it.
    pub(crate) fn load(layout: &Layout) -> io::Result<Option<(Self, Vec<Tree>)>> {
        let Some(Manifest { original, trees }) = record::load(&layout.manifest())? else {
            return Ok(None);
        };
        let copy = Self {
            original,
            layout: layout.clone(),
        };
        Ok(copy.has_been_filled()?.then_some((copy, trees)))
    }

    /// Delivers the work that a killed run has left in the copy, and changes nothing there.
    pub(crate) fn recover(&self, lock: &StoreLock, context: Context<'_>) -> io::Result<Report> {
        let follows_power_cut =
            (self.checkpoint()?).is_none_or(|checkpoint| checkpoint.is_from_earlier_boot());
        self.synchronize(
            lock,
            context,
            PassMode::Recovery { follows_power_cut },
            None,
        )
    }

    /// Whether the first pass has finished. Until then, no command has used the copy.
    pub(crate) fn has_been_filled(&self) -> io::Result<bool> {
        files::exists(&self.layout.checkpoint())
    }

    /// Whether the host has removed, moved or replaced what this is a copy of.
    pub(crate) fn is_orphaned(&self) -> io::Result<bool> {
        Ok(!self.layout.store.ends_with(self.original.store_name()?))
    }

    /// Whether `path` is on the command's side.
    pub(crate) fn is_private(&self, path: &Path) -> bool {
        is_within(path, &self.layout.directory)
    }

    fn save_manifest(&self, context: Context<'_>) -> io::Result<()> {
        let (original, trees) = (self.original.clone(), context.trees.0.to_vec());
        record::save(&self.layout.manifest(), &Manifest { original, trees })
    }

    /// Makes one pass. `hidden` is the digest of the run's shadowed paths. If it differs from the
    /// last pass's, every part runs, so that git's rules for those paths are renewed.
    pub(crate) fn synchronize(
        &self,
        lock: &StoreLock,
        context: Context<'_>,
        mode: PassMode,
        hidden: Option<u64>,
    ) -> io::Result<Report> {
        if self.is_orphaned()? {
            let cause = "it was moved or replaced during the run";
            return Err(files::error_at(
                self.original.host(),
                io::Error::other(cause),
            ));
        }
        let before = self.checkpoint()?;
        let is_first = !self.has_been_filled()?;
        if is_first {
            let original = &self.original;
            if let Original::Home(copy) = original {
                lock.record_project(&copy.project)?;
            }
            lock.record_host_path(original.host())?;
            if let Original::Git(git) = original {
                Authorship::if_lasting(&git.host, &self.layout.store, context.records)?
                    .map_or(Ok(()), |authorship| authorship.settle())?;
            }
            // What is made in it inherits this mode, which a container that runs as another user
            // needs. The store around it stays closed to other users.
            files::make_own_directory(&self.layout.directory)?;
            std::fs::set_permissions(&self.layout.directory, Permissions::from_mode(0o755))
                .map_err(|error| files::error_at(&self.layout.directory, error))?;
            self.save_manifest(context)?;
            files::make_directory(&Changes::of(&self.layout.store).directory())?;
            // Made now, so that marking the copy takes no room on a disk that has filled up.
            files::make_directory(&self.layout.store.join(UNDELIVERED))?;
        }
        let before = before.unwrap_or_default();
        let hidden = hidden.unwrap_or(before.hidden);
        // A home keeps its copy when the rules change, and recovery has to go by the new ones.
        if !is_first && hidden != before.hidden && matches!(self.original, Original::Home(_)) {
            self.save_manifest(context)?;
        }
        let pass = Pass::new(context, mode, lock.staging_log()?, before, hidden);
        match &self.original {
            Original::Git(git) => git.synchronize(&self.layout, &pass),
            Original::Home(copy) => copy.synchronize(&self.layout, &pass),
            Original::Directory(_) if pass.follows_power_cut() => {}
            Original::Directory(directory) => directory.synchronize(&self.layout, &pass),
        }
        let (checkpoint, mut report) = pass.finish();
        if !matches!(mode, PassMode::Recovery { .. }) {
            // If only an update of the checkpoint fails, the next pass merely has more to read.
            let saved = record::save(&self.layout.checkpoint(), &checkpoint);
            report.errors.extend(saved.err().filter(|_| is_first));
        }
        Ok(report)
    }
}

/// Removes what would stop the next pass or the next command in the idle `copy`: directory modes
/// that lock the owner out, and the lock files of a git that was killed. Outside a sandbox, the
/// user could have fixed those.
pub(crate) fn make_usable(copy: &Path, original: &Original) -> io::Result<()> {
    let mut pending = vec![copy.to_owned()];
    while let Some(directory) = pending.pop() {
        files::usable(
            files::restore_owner_access(&directory)
                .map_err(|error| files::error_at(&directory, error)),
        )?;
        for (path, kind) in files::list_if_usable(&directory)? {
            let name = name_of(&path);
            if kind == FileType::Directory
                && !path.ends_with("lfs/objects")
                && path.as_os_str().len() < 3000
            {
                pending.push(path);
            } else if matches!(original, Original::Git(_))
                && (name.ends_with(b".lock") || name == b"packed-refs.new")
                && !directory.ends_with("hooks")
            {
                files::remove(&path)?;
            }
        }
    }
    Ok(())
}
