//! Finding the repositories that a sandbox shows, or that have part of their work tree in it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{Resolved, is_within};
use rustix::fs::FileType;

use super::committed::OwningRepository;
use super::overview::Overview;
use super::repository::{Repository, is_git_dir};
use crate::files;
use crate::shadow::Shadows;
use crate::survey::Survey;
use crate::trees::{Tree, Trees};

/// The repositories of one launch, and what has to be checked when its run ends.
#[derive(Debug, Default)]
pub(crate) struct Discovery {
    pub(crate) overview: Overview,
    tried: BTreeSet<PathBuf>,
    /// The work trees that the user has named, or that the host's git enters by itself.
    pub(crate) entered: BTreeSet<PathBuf>,

    pub(crate) repositories: Vec<Repository>,
    /// Each `.git` that is no directory, and each link on the way to a git directory.
    pub(crate) pointers: Vec<PathBuf>,
    /// Writable trees that are no repository yet.
    pub(crate) trees_without_git: Vec<PathBuf>,
    /// Submodules that are not checked out, but have a directory to mount a copy on.
    pub(crate) empty_submodules: Vec<PathBuf>,
    /// Submodules without such a directory. They can only be checked after the run.
    pub(crate) missing_submodules: Vec<PathBuf>,
    /// The git directories outside the trees that these repositories need, and whether each is to
    /// be writable.
    pub(crate) outside: Vec<(Resolved, bool)>,
    /// Hooks directories and included files. The user is told if they appear or change during the
    /// run.
    pub(crate) watched: Vec<PathBuf>,
    /// The pattern files of the linked worktrees that a command has added, which stay writable.
    pub(crate) writable_pattern_files: Vec<PathBuf>,
    /// The hooks directories that are held.
    pub(crate) held: BTreeSet<PathBuf>,
    pub(crate) owners: Vec<OwningRepository>,
    pub(crate) notices: Vec<String>,
}

impl Discovery {
    /// Looks at the root of each tree, above it and below it, and then at each submodule.
    pub(crate) fn new(
        trees: Trees<'_>,
        project: &Path,
        shadows: &Shadows,
        overview: Overview,
    ) -> io::Result<Self> {
        let mut discovery = Self {
            overview,
            ..Self::default()
        };
        for tree in trees.0 {
            if discovery.add(&tree.path, true)? {
                discovery.add_outside_git_dir(tree, trees)?;
            } else if tree.writable {
                discovery.trees_without_git.push(tree.path.clone());
            }
        }
        for tree in trees.0 {
            for directory in tree.path.ancestors().skip(1) {
                discovery.add(directory, true)?;
            }
        }
        let is_used = |survey: &&Survey| survey.root == project || trees.can_write(&survey.root);
        let nested = discovery
            .overview
            .surveys
            .iter()
            .filter(is_used)
            .flat_map(Survey::finds);
        let nested =
            nested.filter(|(path, contents)| contents.has_git && shadows.covering(path).is_none());
        for work_tree in Vec::from_iter(nested.map(|(path, _)| path.to_owned())) {
            if !discovery.tried.contains(&work_tree)
                && files::resolve(&work_tree)?.is_some_and(|found| found.links.is_empty())
            {
                discovery.add(&work_tree, false)?;
            }
        }
        for entry in shadows.repositories() {
            discovery.add(entry.parent().unwrap_or(entry), false)?;
        }
        for Tree { path, .. } in trees.0 {
            if !discovery
                .repositories
                .iter()
                .any(|other| is_within(path, &other.common_dir))
                && is_git_dir(path)?
            {
                discovery
                    .repositories
                    .push(Repository::at(path.clone(), path.clone())?);
            }
        }
        let mut next = 0;
        while let Some(repository) = discovery.repositories.get(next) {
            next += 1;
            if repository.work_tree != repository.git_dir && trees.overlap(&repository.work_tree) {
                let gitlinks = discovery
                    .overview
                    .gitlinks(&repository.work_tree, &repository.git_dir)?;
                gitlinks
                    .into_iter()
                    .filter(|gitlink| trees.contain(gitlink))
                    .try_for_each(|gitlink| discovery.add_gitlink(gitlink))?;
            }
        }
        Ok(discovery)
    }

    /// Returns whether `work_tree` has a `.git`. With `is_entered`, the host's git goes there by itself.
    fn add(&mut self, work_tree: &Path, is_entered: bool) -> io::Result<bool> {
        let entry = work_tree.join(".git");
        let is_new = !self.tried.contains(work_tree);
        let Some(kind) = (is_new || is_entered)
            .then(|| files::kind(&entry))
            .transpose()?
            .flatten()
        else {
            return Ok(!is_new);
        };
        let repository = if is_new {
            Repository::with_git_entry(work_tree, kind)?
        } else {
            None
        };
        if is_entered {
            self.entered.insert(work_tree.to_owned());
        }
        self.pointers
            .extend((kind != FileType::Directory).then_some(entry));
        self.tried.insert(work_tree.to_owned());
        self.pointers.extend(
            repository
                .iter()
                .flat_map(|found| &found.links)
                .map(|link| link.path.clone()),
        );
        self.repositories.extend(repository);
        Ok(true)
    }

    fn add_gitlink(&mut self, gitlink: PathBuf) -> io::Result<()> {
        match files::resolve(&gitlink)? {
            Some(found) if found.links.is_empty() && self.add(&gitlink, true)? => {}
            Some(found) if found.links.is_empty() && gitlink.is_dir() => {
                self.empty_submodules.push(gitlink)
            }
            _ => self.missing_submodules.push(gitlink),
        }
        Ok(())
    }

    /// Records the repository at `work_tree`, which this launch did not find, so that later
    /// launches do.
    pub(crate) fn remember(&self, work_tree: &Path) {
        self.overview
            .surveys
            .iter()
            .for_each(|survey| survey.remember(work_tree));
    }

    fn add_outside_git_dir(&mut self, tree: &Tree, trees: Trees<'_>) -> io::Result<()> {
        let own = self
            .repositories
            .last()
            .filter(|own| own.work_tree == tree.path);
        let Some(own) = own.filter(|own| !trees.contain(&own.common_dir)) else {
            return Ok(());
        };
        match own.reason_not_to_mount()? {
            None => {
                let (real, links) = (own.common_dir.clone(), own.links.clone());
                self.outside.push((Resolved { real, links, left: Vec::new() }, tree.writable));
            }
            Some(reason) => self.notices.push(format!(
                "git will not work in {}: its .git points at {}, which {reason}; if that is right, share it with --rw",
                Printable(&tree.path),
                Printable(&own.git_dir)
            )),
        }
        Ok(())
    }

    /// The innermost repository whose work tree has `path`.
    pub(crate) fn repository_of(&self, path: &Path) -> Option<&Repository> {
        let around = self
            .repositories
            .iter()
            .filter(|repository| is_within(path, &repository.work_tree));
        around.max_by_key(|repository| repository.work_tree.as_os_str().len())
    }

    pub(crate) fn owner_of(&self, path: &Path) -> Option<&OwningRepository> {
        let work_tree = &self.repository_of(path)?.work_tree;
        self.owners
            .iter()
            .find(|owner| owner.work_tree == *work_tree)
    }
}
