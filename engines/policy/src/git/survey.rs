//! Finding the repositories that a sandbox shows, or that have part of their work tree in it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{Resolved, is_within};
use rustix::fs::FileType;

use super::committed::Origin;
use super::gitlinks;
use super::nested::Nested;
use super::repository::{Repository, is_git_dir};
use crate::files::record::{self, Cache, Name};
use crate::files::{self, bytes_of, path_of};
use crate::shadow::Shadows;
use crate::trees::{Tree, Trees};

#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub(crate) cache: Cache,
    tried: BTreeSet<PathBuf>,
    /// The work trees that the user has named, or that the host's git enters by itself.
    pub(crate) entered: BTreeSet<PathBuf>,
    /// The trees that have a record of the repositories in them.
    searched: Vec<PathBuf>,
    pub(crate) repositories: Vec<Repository>,
    /// Each `.git` that is no directory, and each link on the way to a git directory.
    pub(crate) pointers: Vec<PathBuf>,
    /// Writable trees that are no repository yet.
    pub(crate) plain_trees: Vec<PathBuf>,
    /// Submodules that are not checked out: those with a directory to mount on, and those without.
    pub(crate) vacant_gitlinks: Vec<PathBuf>,
    pub(crate) unguarded_gitlinks: Vec<PathBuf>,
    /// The git directories outside the trees that they need, and whether they are to be writable.
    pub(crate) outside: Vec<(Resolved, bool)>,
    /// Hooks directories and included files, which are named if they appear during a run.
    pub(crate) watched: Vec<PathBuf>,
    /// The pattern files of the linked worktrees that a command has added, which stay writable.
    pub(crate) free_pattern_files: Vec<PathBuf>,
    /// The hooks directories that are held.
    pub(crate) held: BTreeSet<PathBuf>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) notices: Vec<String>,
}

impl Survey {
    /// Looks at the root of each tree, above it and below it, and then at each submodule.
    pub(crate) fn new(
        trees: Trees<'_>,
        project: &Path,
        shadows: &Shadows,
        cache: Cache,
    ) -> io::Result<Self> {
        let mut survey = Self {
            cache,
            ..Self::default()
        };
        for tree in trees.0 {
            if survey.add(&tree.path, true)? {
                survey.reach_outside(tree, trees)?;
            } else if tree.writable {
                survey.plain_trees.push(tree.path.clone());
            }
        }
        for tree in trees.0 {
            for directory in tree.path.ancestors().skip(1) {
                survey.add(directory, true)?;
            }
        }
        // The search for shadows goes only where a pattern can match.
        for tree in trees.0.iter().filter(|tree| {
            (tree.writable || tree.path == project) && !shadows.searched_all_of(&tree.path)
        }) {
            survey.add_nested(&tree.path, shadows)?;
        }
        for entry in shadows.repositories() {
            survey.add(entry.parent().unwrap_or(entry), false)?;
        }
        for Tree { path, .. } in trees.0 {
            if !survey
                .repositories
                .iter()
                .any(|other| is_within(path, &other.common_dir))
                && is_git_dir(path)?
            {
                survey
                    .repositories
                    .push(Repository::at(path.clone(), path.clone())?);
            }
        }
        let mut next = 0;
        while let Some(repository) = survey.repositories.get(next) {
            next += 1;
            if repository.work_tree != repository.git_dir && trees.overlap(&repository.work_tree) {
                let gitlinks = files::usable(gitlinks::cached(repository, &survey.cache))?;
                gitlinks
                    .into_iter()
                    .flatten()
                    .filter(|gitlink| trees.show(gitlink))
                    .try_for_each(|gitlink| survey.add_gitlink(gitlink))?;
            }
        }
        Ok(survey)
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
            Repository::through(work_tree, kind)?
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
                self.vacant_gitlinks.push(gitlink)
            }
            _ => self.unguarded_gitlinks.push(gitlink),
        }
        Ok(())
    }

    fn nested_record(&self, tree: &Path) -> PathBuf {
        self.cache.directory.join(Name::of(bytes_of(tree)).finish())
    }

    fn add_nested(&mut self, tree: &Path, shadows: &Shadows) -> io::Result<()> {
        let file = self.nested_record(tree);
        let mut nested: Nested = files::usable(record::load(&file))?
            .flatten()
            .unwrap_or_default();
        let mut has_changed = nested.update(tree, &self.cache, &file, |path| {
            shadows.covering(path).is_some()
        })?;
        for work_tree in nested.work_trees.clone() {
            let path = path_of(&work_tree);
            let is_real = || {
                files::resolve(path).map(|found| found.is_some_and(|found| found.links.is_empty()))
            };
            if !(self.tried.contains(path) || is_real()? && self.add(path, false)?) {
                has_changed |= nested.work_trees.remove(&work_tree);
            }
        }
        if has_changed {
            self.cache.add(&file, &nested);
        }
        self.searched.push(tree.to_owned());
        Ok(())
    }

    /// Has later launches know of the repository at `work_tree`, which this one did not find.
    pub(crate) fn remember(&self, work_tree: &Path) {
        let is_in_cache = work_tree
            .iter()
            .any(|part| super::nested::CACHES.iter().any(|cache| part == *cache));
        for tree in self
            .searched
            .iter()
            .filter(|tree| is_within(work_tree, tree) && !is_in_cache)
        {
            let _ = record::update(&self.nested_record(tree), |nested: &mut Nested| {
                nested.work_trees.insert(bytes_of(work_tree).to_vec());
                Ok(())
            });
        }
    }

    fn reach_outside(&mut self, tree: &Tree, trees: Trees<'_>) -> io::Result<()> {
        let own = self
            .repositories
            .last()
            .filter(|own| own.work_tree == tree.path);
        let Some(own) = own.filter(|own| !trees.show(&own.common_dir)) else {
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

    pub(crate) fn origin_of(&self, path: &Path) -> Option<&Origin> {
        let work_tree = &self.repository_of(path)?.work_tree;
        self.origins
            .iter()
            .find(|origin| origin.work_tree == *work_tree)
    }
}
