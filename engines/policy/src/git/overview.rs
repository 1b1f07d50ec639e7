//! What is known of the shared trees from earlier launches and from git, before any search for shadows.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path::{below, is_within, join};
use rustix::fs::FileType;

use super::checkout::Checkout;
use super::repository::Repository;
use crate::files::record::Cache;
use crate::files::{self, path_of};
use crate::shadow::known::BorrowedFile;
use crate::shadow::{Known, PATTERN_FILE, file};
use crate::survey::Survey;

#[derive(Debug, Default)]
pub(crate) struct Overview {
    pub(crate) cache: Arc<Cache>,
    /// One for each shared directory.
    pub(crate) surveys: Vec<Survey>,
    /// By work tree.
    checkouts: BTreeMap<PathBuf, Checkout>,
    /// The main work tree of each linked one.
    main_work_trees: Vec<(PathBuf, PathBuf)>,
}

impl Overview {
    pub(crate) fn of(trees: &[&Path], cache: Cache) -> io::Result<Self> {
        let mut overview = Self {
            cache: Arc::new(cache),
            ..Self::default()
        };
        let mut pending = Vec::new();
        for tree in BTreeSet::from_iter(trees) {
            if tree.is_dir() {
                let survey = Survey::of(tree, &overview.cache)?;
                let inside = survey.finds().filter(|(_, contents)| contents.has_git);
                pending.extend(inside.map(|(path, _)| path.to_owned()));
                overview.surveys.push(survey);
            }
            pending.extend(tree.ancestors().skip(1).map(Path::to_owned));
        }
        while let Some(work_tree) = pending.pop() {
            let gitlinks = overview.add_checkout(&work_tree)?.into_iter();
            pending.extend(
                gitlinks.filter(|gitlink| trees.iter().any(|tree| is_within(gitlink, tree))),
            );
        }
        Ok(overview)
    }

    /// Returns the submodules of the repository at `work_tree`, if there is one that is new.
    fn add_checkout(&mut self, work_tree: &Path) -> io::Result<Vec<PathBuf>> {
        let entry = work_tree.join(".git");
        let git_dir = match files::usable(files::kind(&entry))?.flatten() {
            Some(_) if self.checkouts.contains_key(work_tree) => None,
            Some(FileType::Directory) => Some(entry),
            Some(kind) => files::usable(Repository::with_git_entry(work_tree, kind))?
                .flatten()
                .map(|found| {
                    let main = found
                        .common_dir
                        .parent()
                        .filter(|_| found.is_linked() && found.common_dir.ends_with(".git"));
                    self.main_work_trees
                        .extend(main.map(|main| (work_tree.to_owned(), main.to_owned())));
                    found.git_dir
                }),
            None => None,
        };
        let Some(git_dir) = git_dir else {
            return Ok(Vec::new());
        };
        let checkout = Checkout::of(work_tree, &git_dir, &self.cache)?;
        for survey in &mut self.surveys {
            survey.include(&checkout.notable, &self.cache)?;
        }
        self.checkouts.insert(work_tree.to_owned(), checkout);
        self.gitlinks(work_tree, &git_dir)
    }

    /// The real paths that the index of a work tree names as submodules.
    pub(crate) fn gitlinks(&self, work_tree: &Path, git_dir: &Path) -> io::Result<Vec<PathBuf>> {
        let paths = |checkout: &Checkout| {
            Vec::from_iter(
                checkout
                    .gitlinks
                    .iter()
                    .map(|path| work_tree.join(path_of(path))),
            )
        };
        match self.checkouts.get(work_tree) {
            Some(checkout) => Ok(paths(checkout)),
            None => Ok(paths(&Checkout::of(work_tree, git_dir, &self.cache)?)),
        }
    }

    /// What the search for shadows can use.
    pub(crate) fn known(&self) -> io::Result<Known> {
        let mut known = Known {
            cache: Some(self.cache.clone()),
            ..Known::default()
        };
        for (directory, contents) in self.surveys.iter().flat_map(Survey::finds) {
            known
                .with_pattern_file
                .extend(contents.has_pattern_file.then(|| directory.to_owned()));
            known
                .with_env_file
                .extend(contents.has_env_file.then(|| directory.to_owned()));
        }
        for (work_tree, checkout) in &self.checkouts {
            known.tracked.extend(
                checkout
                    .env_files
                    .iter()
                    .map(|path| work_tree.join(path_of(path))),
            );
            for lacked in &checkout.lacked {
                let path = work_tree.join(path_of(&lacked.path));
                // A file of the user's in its place says what they want here.
                if let Some(directory) = path.parent().filter(|_| !path.exists()) {
                    known.borrowed.push(BorrowedFile {
                        directory: directory.to_owned(),
                        name: path_of(&[lacked.commit.as_bytes(), b":", &lacked.path].concat())
                            .to_owned(),
                        content: lacked.content.clone(),
                    });
                }
            }
        }
        for (linked, main) in &self.main_work_trees {
            known.borrowed.extend(self.borrow_from(main, linked)?);
        }
        Ok(known)
    }

    /// The pattern files of the work tree `main`, for the work tree `linked`.
    fn borrow_from(&self, main: &Path, linked: &Path) -> io::Result<Vec<BorrowedFile>> {
        let surveyed = self
            .surveys
            .iter()
            .find(|survey| survey.root == main)
            .cloned();
        let survey = surveyed.map_or_else(|| Survey::of(main, &self.cache), Ok)?;
        let is_in_other_work_tree = |directory: &Path| {
            let mut others = survey
                .finds()
                .filter(|(path, contents)| contents.has_git && *path != main);
            others.any(|(other, _)| is_within(directory, other))
        };
        let mut borrowed = Vec::new();
        for (directory, contents) in survey.finds() {
            let name = directory.join(PATTERN_FILE);
            if contents.has_pattern_file
                && !is_in_other_work_tree(directory)
                && let Some(relative) = below(directory, main)
                && let Some(content) = file::content_of(&name).map_err(io::Error::other)?
            {
                borrowed.push(BorrowedFile {
                    directory: join(linked, relative),
                    name,
                    content,
                });
            }
        }
        Ok(borrowed)
    }
}
