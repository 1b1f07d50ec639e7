//! Planning: what a job sees of the host, whichever engine runs it.
//!
//! [`plan`] finds the trees to mount, the paths to hide or guard in them, and the directories that
//! get a private copy. It reads the host and changes nothing there.

mod checked_out;
mod own_files;
mod shadows;
pub mod shares;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, is_within};

use crate::etc::EtcCopy;
use crate::files::record::Cache;
use crate::git::overview::Overview;

use crate::scratch::{self, ScratchTree};
use crate::shadow::{Reason, Shadows};
use crate::trees::Tree;
use crate::{
    Caller, Error, Job, PackageCache, PendingWrite, PrivateCopies, Snapshotting, files, git,
    snapshot,
};

pub use checked_out::is_from_sandbox;
pub use shares::MountedTree;

/// Who commits, for those who say it in the environment.
const GIT_IDENTITY: [&str; 4] = [
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
];

/// What a job sees of the host, by host path. An engine turns it into mounts.
#[derive(Debug)]
pub struct View {
    pub trees: Vec<MountedTree>,
    pub shadows: Shadows,
    pub copies: PrivateCopies,
    /// What [`crate::Run::begin`] creates. An engine adds what its own mounts need.
    pub pending_writes: Vec<PendingWrite>,
    /// Symbolic links that should be read-only, and that the engine cannot mount on. If the command
    /// changes one, [`crate::Run::finish`] puts it back.
    pub unprotected_links: Vec<PathBuf>,
    /// The sandbox's `/etc`, if the engine has asked for a copy of the host's.
    pub etc: Option<EtcCopy>,
    /// The package caches, if the engine mounts them.
    pub package_cache: Option<PackageCache>,
    /// The trees that the engine would like on disk: see [`crate::Run::scratch_directories`].
    pub scratch: Vec<ScratchTree>,
    /// Holds the scratch trees of all runs.
    pub scratch_root: PathBuf,
    /// The snapshot that [`crate::Run::begin`] takes, if it takes one.
    pub snapshot: Option<snapshot::Plan>,
    /// The host paths that the command can write to, for the trust journal.
    pub(crate) writable: Vec<PathBuf>,

    pub(crate) notify: fn(&str),
}

/// Works out what `job` sees. What the user should know about that goes to [`Caller::notify`].
pub fn plan(job: &Job, caller: &Caller) -> Result<View, Error> {
    let mut pending_writes = job.pending_writes.clone();
    let mut trees = shares::resolve(job, caller, caller.notify)?;
    let overview = overview_of(job, caller, &trees)?;
    let mut shadows = shadows::find(job, caller, &trees, &overview.known()?, &mut pending_writes)?;
    for path in &job.read_only {
        let found = host_path::resolve_as_far_as_it_exists(path)?;
        shadows.protect_symlink_chain(&found);
        shadows.make_real_path_read_only(found.real);
    }
    let by_host_path = trees.iter().map(|tree| Tree {
        path: tree.host.real.clone(),
        writable: tree.writable,
    });
    let project = &caller.current_directory;
    let is_project_moved = trees
        .iter()
        .any(|tree| tree.host.real == *project && tree.dest != *project);
    let copies = PrivateCopies::plan(
        job,
        caller,
        by_host_path.collect(),
        is_project_moved,
        overview,
        &mut shadows,
    )?;
    add_outside_git_directories(&mut trees, &copies, job);
    let scratch_root = scratch_root(caller)?;
    for (directory, reason) in [
        (
            scratch_root.clone(),
            "it holds other sandboxes' temporary files",
        ),
        (
            snapshot::root(caller)?,
            "it holds other projects' snapshots",
        ),
    ] {
        if trees
            .iter()
            .any(|tree| is_within(&directory, &tree.host.real))
        {
            pending_writes.push(PendingWrite::OptionalDirectory(directory.clone()));
            shadows.hide_directory(directory, Reason::Policy(reason.into()));
        }
    }
    let snapshot = match job.snapshot {
        Snapshotting::Off => None,
        _ => {
            let (project, writable) = (shares::project_of(job, caller)?, shares::writable(&trees));
            snapshot::Plan::new(job, caller, project, &writable, &shadows)?
        }
    };
    Ok(View {
        etc: None,
        package_cache: None,
        scratch: Vec::new(),
        scratch_root,
        snapshot,
        writable: writable_paths(job, &trees),

        unprotected_links: Vec::new(),
        notify: caller.notify,
        trees,
        shadows,
        copies,
        pending_writes,
    })
}

/// What the patterns of `job` hide in `project`, which is a real path, if that is all it sees.
pub fn shadows_in(project: &Path, job: &Job, caller: &Caller) -> Result<Shadows, Error> {
    let mut caller = caller.clone();
    caller.current_directory = project.to_owned();
    caller.notify = |_| {};
    let trees = [MountedTree {
        host: host_path::resolve_as_far_as_it_exists(project)?,
        dest: project.to_owned(),
        writable: false,
        discards_writes: false,
    }];
    let known = overview_of(job, &caller, &trees)?.known()?;
    shadows::find(job, &caller, &trees, &known, &mut Vec::new())
}

fn overview_of(job: &Job, caller: &Caller, trees: &[MountedTree]) -> Result<Overview, Error> {
    let hosts = Vec::from_iter(trees.iter().map(|tree| tree.host.real.as_path()));
    let cache = job
        .temporary_state
        .clone()
        .unwrap_or_else(|| caller.cache_home().join("orka"));
    let cache = Cache::new(files::real_path(&cache.join(git::CACHE_DIRECTORY))?);
    Ok(Overview::of(&hosts, cache)?)
}

fn scratch_root(caller: &Caller) -> Result<PathBuf, Error> {
    Ok(
        host_path::resolve_as_far_as_it_exists(&caller.cache_home().join("orka"))?
            .real
            .join(scratch::CACHE_DIRECTORY),
    )
}

/// A linked worktree's git directory may lie outside every tree that the user has named.
fn add_outside_git_directories(trees: &mut Vec<MountedTree>, copies: &PrivateCopies, job: &Job) {
    for (host, writable) in &copies.mounts {
        trees.retain(|tree| tree.dest != host.real || tree.writable);
        if !trees.iter().any(|tree| tree.dest == host.real) {
            trees.push(MountedTree {
                host: host.clone(),
                dest: host.real.clone(),
                writable: *writable,
                discards_writes: job.discard_writes && !writable,
            });
        }
    }
}

fn writable_paths(job: &Job, trees: &[MountedTree]) -> Vec<PathBuf> {
    // The command has only a copy of an agent's home.
    let is_reached =
        |host: &&Path| !job.homes.iter().any(|home| home.host == *host) && !host.is_file();
    let internal = job.internal_mounts.iter().filter(|mount| mount.writable);
    let internal = internal
        .filter_map(|mount| mount.host.as_deref())
        .filter(is_reached);
    let lasting = shares::writable(trees)
        .into_iter()
        .filter(|_| job.temporary_state.is_none());
    lasting.chain(internal).map(Path::to_owned).collect()
}

impl View {
    /// Whether [`crate::Run::begin`] makes the real path `path`, or something below it.
    pub fn will_create(&self, path: &Path) -> bool {
        self.pending_writes
            .iter()
            .any(|write| is_within(write.path(), path))
    }

    /// The variables that git needs inside.
    pub fn git_variables(&self, caller: &Caller) -> Vec<(&'static str, OsString)> {
        let identity = GIT_IDENTITY
            .iter()
            .filter_map(|&name| Some((name, caller.variable(name)?.to_owned())));
        self.copies
            .variables()
            .into_iter()
            .chain(identity)
            .collect()
    }

    /// Where the command starts: where the current directory shows in the sandbox, or else in `home`.
    pub fn workdir(&self, job: &Job, caller: &Caller, home: &Path) -> PathBuf {
        let trees = self
            .trees
            .iter()
            .map(|tree| (&*tree.host.real, &*tree.dest));
        let default =
            shares::place_of(&caller.current_directory, trees).unwrap_or_else(|| home.to_owned());
        job.workdir.as_ref().map_or_else(
            || default.clone(),
            |chosen| default.join(chosen).components().collect(),
        )
    }
}
