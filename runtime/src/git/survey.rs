//! Finding the repositories that a sandbox shows, or that have part of their work tree in it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::exposure::Examiner;
use super::files;
use super::repository::{self, Repository, is_git_dir};
use super::{Tree, Trees};
use crate::failure::{Printable, describe};
use crate::host_path::{Resolved, is_within};
use crate::shadow::Shadows;

pub(super) struct Surveyed {
    pub(super) repository: Repository,
    /// Whether any of its git data would show.
    pub(super) is_shown: bool,
    /// Why that data must not.
    pub(super) exposure: Option<String>,
}

#[derive(Default)]
pub(super) struct Survey {
    pending: Vec<Repository>,
    tried: BTreeSet<PathBuf>,
    pub(super) repositories: Vec<Surveyed>,
    /// The work trees that an index in the sandbox names as submodules.
    pub(super) gitlinks: BTreeSet<PathBuf>,
    /// Each `.git` that is no directory, and each link among or on the way to git directories.
    pub(super) pointers: Vec<PathBuf>,
    /// Directories with no `.git`, in which the host's git would use one.
    pub(super) vacant: Vec<PathBuf>,
    /// The git directories outside the trees that they need, and whether they are to be writable.
    pub(super) outside: Vec<(Resolved, bool)>,
    pub(super) notices: Vec<String>,
}

impl Survey {
    /// Looks at the root of each tree and above it, and where the search for shadows met a `.git`.
    pub(super) fn start(trees: Trees<'_>, shadows: &Shadows) -> io::Result<Self> {
        let mut survey = Self::default();
        for tree in trees.0 {
            if survey.add(&tree.path)? {
                survey.reach_outside(tree, trees)?;
            } else if tree.writable {
                survey.vacant.push(tree.path.clone());
            }
        }
        for tree in trees.0 {
            for directory in tree.path.ancestors().skip(1) {
                survey.add(directory)?;
            }
        }
        // The search goes only where a pattern can match, and a directory of clones may have none.
        for tree in trees
            .0
            .iter()
            .filter(|tree| tree.writable && !shadows.searched_all_of(&tree.path))
        {
            for (path, kind) in files::usable(files::list(&tree.path))?.unwrap_or_default() {
                if kind == FileType::Directory && !path.ends_with(".git") {
                    survey.add(&path)?;
                }
            }
        }
        for entry in shadows.repositories() {
            survey.add(entry.parent().unwrap_or(entry))?;
        }
        for Tree { path, .. } in trees.0 {
            if is_git_dir(path)?
                && !survey
                    .pending
                    .iter()
                    .any(|other| is_within(path, &other.common_dir))
            {
                survey
                    .pending
                    .push(Repository::at(path.clone(), path.clone())?);
            }
        }
        Ok(survey)
    }

    /// Returns whether `work_tree` has a `.git` that had not been seen yet.
    fn add(&mut self, work_tree: &Path) -> io::Result<bool> {
        let entry = work_tree.join(".git");
        if self.tried.contains(work_tree) {
            return Ok(false);
        }
        let Some(kind) = files::kind(&entry)? else {
            return Ok(false);
        };
        self.tried.insert(work_tree.to_owned());
        self.pointers
            .extend((kind != FileType::Directory).then_some(entry));
        if let Some(repository) = Repository::through(work_tree, kind)? {
            self.pointers
                .extend(repository.links.iter().map(|link| link.path.clone()));
            self.pending.push(repository);
        }
        Ok(true)
    }

    fn reach_outside(&mut self, tree: &Tree, trees: Trees<'_>) -> io::Result<()> {
        let own = self.pending.last().filter(|own| own.work_tree == tree.path);
        let Some(own) = own.filter(|own| !trees.show(&own.common_dir)) else {
            return Ok(());
        };
        match own.reason_not_to_mount()? {
            None => self.outside.push((Resolved { real: own.common_dir.clone(), links: own.links.clone(), left: Vec::new() }, tree.writable)),
            Some(reason) => self.notices.push(format!(
                "git will not work in {}: its .git points at {}, which {reason}; if that is right, share it with --rw",
                Printable(&tree.path), Printable(&own.git_dir)
            )),
        }
        Ok(())
    }

    pub(super) fn project(&self, directory: &Path) -> Option<&Repository> {
        let all = self
            .repositories
            .iter()
            .map(|surveyed| &surveyed.repository);
        all.filter(|repository| is_within(directory, &repository.work_tree))
            .max_by_key(|repository| repository.work_tree.as_os_str().len())
    }

    /// Examines each repository, and goes on to its submodules.
    pub(super) fn finish(
        &mut self,
        trees: Trees<'_>,
        shadows: &Shadows,
        examiner: &Examiner<'_>,
        shows_history: bool,
    ) -> io::Result<()> {
        let mut seen = BTreeSet::new();
        while let Some(repository) = self.pending.pop() {
            let Repository {
                work_tree,
                git_dir,
                common_dir,
                flaw,
                ..
            } = &repository;
            if !seen.insert((work_tree.clone(), git_dir.clone())) {
                continue;
            }
            let is_shown = trees.overlap(common_dir) && shadows.covering(common_dir).is_none();
            let mut answer = match is_shown {
                true => examiner.examine(&repository, shows_history && trees.can_write(common_dir)),
                false => examiner.without_secrets().examine(&repository, false),
            }?;
            for gitlink in answer.gitlinks.iter().filter(|gitlink| trees.show(gitlink)) {
                let is_real = |found: Resolved| found.links.is_empty();
                if !(self.tried.contains(gitlink)
                    || files::resolve(gitlink)?.is_some_and(is_real) && self.add(gitlink)?)
                {
                    self.vacant.push(gitlink.clone());
                }
            }
            self.gitlinks
                .extend(answer.gitlinks.drain(..).filter(|_| is_shown));
            match repository::modules(git_dir) {
                _ if !is_shown => {}
                Ok((modules, links)) => {
                    self.pointers.extend(links);
                    for module in modules {
                        self.pending
                            .push(Repository::module(work_tree, git_dir, module)?);
                    }
                }
                Err(error) if files::is_failure(&error) => return Err(error),
                Err(error) => {
                    answer.exposure = Some(format!("it cannot be checked ({})", describe(&error)))
                }
            }
            let flaw = flaw
                .as_ref()
                .map(|error| format!("it cannot be checked ({})", describe(error)));
            self.repositories.push(Surveyed {
                exposure: flaw.or(answer.exposure),
                is_shown,
                repository,
            });
        }
        Ok(())
    }
}
