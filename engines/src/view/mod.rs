//! What a job sees of the host, whichever engine runs it: its trees, and what is hidden or guarded
//! in them.

pub(crate) mod git;
mod own_files;
mod secrets;
pub(crate) mod shares;

use std::path::{Path, PathBuf};

use orka_policy::Protection;
use orka_runtime::host_path;
use orka_runtime::shadow::Shadows;

use crate::{Caller, Error, Job};
use shares::Tree;

/// Whether lowering may create what a run needs on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Run,
    Describe,
}

#[derive(Debug)]
pub(crate) struct View {
    pub(crate) trees: Vec<Tree>,
    pub(crate) shadows: Shadows,
    pub(crate) git: Protection,
    /// What the user should hear about before the run, a line each.
    pub(crate) notices: Vec<String>,
}

impl View {
    pub(crate) fn survey(job: &Job, caller: &Caller, purpose: Purpose) -> Result<Self, Error> {
        let mut notices = Vec::new();
        let mut trees = shares::resolve(job, caller, &mut notices)?;
        let mut shadows = secrets::find(job, caller, purpose, &trees, &mut notices)?;
        for path in &job.frozen {
            let found = host_path::resolve_as_far_as_it_exists(path)?;
            shadows.keep_way(&found);
            shadows.keep(found.real);
        }
        let git = git::protect(job, caller, purpose, &mut trees, &mut shadows, &mut notices)?;
        Ok(Self {
            trees,
            shadows,
            git,
            notices,
        })
    }
}

/// The host paths whose run the trust journal must know of.
pub(crate) fn journaled(job: &Job, trees: &[Tree]) -> Vec<PathBuf> {
    let fixtures = job.fixtures.iter().filter(|fixture| fixture.writable);
    let directories = fixtures
        .filter_map(|fixture| fixture.host.as_deref())
        .filter(|host| !host.is_file());
    shares::writable(trees)
        .into_iter()
        .filter(|_| job.scrap.is_none())
        .chain(directories)
        .map(Path::to_owned)
        .collect()
}

/// Where the current directory shows in the sandbox; failing that, the home.
pub(crate) fn workdir(job: &Job, caller: &Caller, trees: &[Tree], home: &Path) -> PathBuf {
    let views = trees.iter().filter_map(|tree| {
        let relative = host_path::below(&caller.current_directory, &tree.host.real)?;
        Some(host_path::join(&tree.dest, relative))
    });
    let default = views
        .min_by_key(|view| *view != caller.current_directory)
        .unwrap_or_else(|| home.to_owned());
    job.workdir.as_ref().map_or_else(
        || default.clone(),
        |chosen| default.join(chosen).components().collect(),
    )
}
