//! Choosing the git directories that get a private copy.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use orka_host::host_path::is_within;
use orka_host::{Printable, describe};

use crate::context::Context;
use crate::git::alternates::{self, Alternates};
use crate::git::discovery::Discovery;
use crate::git::repository::Repository;
use crate::shadow::{Reason, Shadows};
use crate::sync::git::{GitCopy, WorkTree};
use crate::trees::Trees;
use crate::{Caller, Job, files};

/// The outermost git directories that the sandbox would show. One that cannot be copied safely is
/// hidden instead.
pub(super) fn git_copies(
    job: &Job,
    caller: &Caller,
    trees: Trees<'_>,
    discovery: &Discovery,
    shadows: &mut Shadows,
) -> io::Result<Vec<GitCopy>> {
    let records = caller.records();
    let outside = |git_dir: &Path| {
        discovery
            .outside
            .iter()
            .filter(|(host, _)| host.real == git_dir)
            .map(|(_, writable)| *writable)
            .max()
    };
    let mut by_directory = BTreeMap::<&Path, Vec<&Repository>>::new();
    for repository in discovery.repositories.iter().filter(|repository| {
        trees.overlap(&repository.common_dir) || outside(&repository.common_dir).is_some()
    }) {
        by_directory
            .entry(&repository.common_dir)
            .or_default()
            .push(repository);
    }
    let git_dirs = Vec::from_iter(by_directory.keys().map(|host| host.to_path_buf()));
    let mut copies: Vec<GitCopy> = Vec::new();
    for (host, repositories) in by_directory {
        if shadows.covering(host).is_some()
            || copies.iter().any(|outer| is_within(host, &outer.host))
        {
            continue;
        }
        let context = Context {
            shadows,
            trees,
            git_dirs: &git_dirs,
            substitutes: &[],
            records: &records,
            notify: |_| {},
        };
        let mut main = repositories.iter().filter(|found| !found.is_linked());
        let layout_error = main.find_map(|found| found.layout_error.as_ref());
        let alternates = files::usable(alternates::object_directories(host, context))?;
        let reason = match (layout_error, alternates) {
            (Some(error), _) => Some(format!("it cannot be checked ({})", describe(error))),
            // It borrows from another repository in the sandbox. Without a copy of its own, it
            // reads those objects through the other's copy, redacted.
            (_, Some(Alternates::IntoCopy)) => continue,
            (_, Some(Alternates::Trusted(_))) => None,
            _ => Some("a sandbox may have written its objects/info/alternates; if that file is yours, touch it while no sandbox runs".to_owned()),
        };
        if let Some(reason) = reason {
            (caller.notify)(&format!("{} is hidden, because {reason}", Printable(host)));
            shadows.hide_directory(
                host.to_owned(),
                Reason::Policy("git's data there cannot be checked".into()),
            );
            continue;
        }
        let is_used =
            |repository: &&Repository| trees.overlap(&repository.work_tree) || trees.contain(host);
        let work_trees = repositories
            .into_iter()
            .filter(is_used)
            .map(|repository| WorkTree {
                path: repository.work_tree.clone(),
                git_dir: repository.git_dir.clone(),
            });
        copies.push(GitCopy {
            host: host.to_owned(),
            work_trees: work_trees.collect(),
            is_writable: trees.can_write(host) || outside(host) == Some(true),
            shows_history: job.git_history,
        });
    }
    Ok(copies)
}
