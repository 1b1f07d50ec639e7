//! After a run: disarming what the command planted under names that no mount could guard, and
//! taking masks out of the index.

mod disarm;

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::Trees;
use super::aside;
use super::baseline::{ALTERNATES, Baseline, TODO, Watched};
use super::config::Setting;
use super::files::{self, bytes_of};
use super::index::{self, GITLINK, Index};
use super::links;
use super::record::stamp;
use super::repository::{self, Repository, is_git_dir};
use super::secrets::Secrets;
use super::staging::Intruders;
use super::sweep::{self, Period};
use crate::failure::{Printable, describe};
use crate::host_path;
use crate::shadow::Shadows;

const MOST_NOTICES: usize = 20;

pub(super) struct Report {
    /// What the user should hear.
    pub(super) notices: Vec<String>,
    /// Whether all could be checked.
    pub(super) is_complete: bool,
}

/// Disarms what is new since `baseline`.
pub(super) fn run(baseline: &Baseline, trees: Trees<'_>, shadows: &Shadows) -> Report {
    let mut audit = Audit {
        baseline,
        shadows,
        trees,
        visited: BTreeSet::new(),
        pending: Vec::new(),
        notices: Vec::new(),
    };
    let mut errors = audit.all();
    // The sandbox may have been holding the memory that we were short of.
    if !errors.is_empty() {
        audit.visited.clear();
        errors = audit.all();
    }
    let mut notices = audit.notices;
    if notices.len() > MOST_NOTICES + 1 {
        let more = notices.drain(MOST_NOTICES..).count();
        notices.push(format!(
            "and {more} more; find . -name '*{}' lists what is set aside",
            aside::SUFFIX
        ));
    }
    notices.extend(errors.iter().take(MOST_NOTICES).map(|error| {
        format!(
            "cannot check or disarm what the run left for git ({}); read it before you run git here",
            describe(error)
        )
    }));
    Report {
        notices,
        is_complete: errors.is_empty(),
    }
}

struct Audit<'a> {
    baseline: &'a Baseline,
    shadows: &'a Shadows,
    trees: Trees<'a>,
    visited: BTreeSet<(PathBuf, PathBuf)>,
    pending: Vec<Suspect>,
    notices: Vec<String>,
}

/// Each is checked whatever becomes of the others, so that one cannot shield the rest.
enum Suspect {
    /// A repository that is new.
    Stranger(Repository),
    /// A directory that the host's `git status` will enter from now on.
    Submodule(PathBuf),
}

impl Audit<'_> {
    fn all(&mut self) -> Vec<io::Error> {
        let (baseline, shadows) = (self.baseline, self.shadows);
        let mut outcomes = Vec::new();
        outcomes.extend(baseline.absent.iter().map(|path| self.absent(path)));
        outcomes.extend(baseline.vacant.iter().map(|path| self.work_tree(path)));
        for watched in &baseline.watched {
            self.watched(watched, &mut outcomes);
        }
        if let Some(period) = baseline.started.map(Period::since) {
            let writable = self.trees.0.iter().filter(|tree| tree.writable);
            let is_guarded =
                |path: &Path| baseline.known.contains(path) || shadows.covering(path).is_some();
            let roots = writable.map(|tree| tree.path.as_path());
            for found in sweep::run(roots.filter(|root| !is_guarded(root)), period, is_guarded) {
                outcomes.push(found.and_then(|directory| self.swept(&directory, period)));
            }
        }
        while let Some(suspect) = self.pending.pop() {
            match suspect {
                Suspect::Stranger(repository) => self.stranger(&repository, &mut outcomes),
                Suspect::Submodule(directory) => outcomes.push(self.submodule(&directory)),
            }
        }
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    fn watched(&mut self, watched: &Watched, outcomes: &mut Vec<io::Result<()>>) {
        let Watched {
            work_tree, git_dir, ..
        } = watched;
        // Git tries the work tree itself as a git directory, once `.git` is damaged.
        outcomes.push(self.bare(work_tree));
        let common_dir = repository::common_dir_by_place(git_dir)
            .filter(|common| self.baseline.known.contains(*common));
        for directory in [git_dir.as_path()].into_iter().chain(common_dir) {
            self.git_dir(directory, work_tree, outcomes);
        }
        if watched.index != Some(stamp(&git_dir.join("index")).0) {
            let repository = Repository::at(work_tree.clone(), git_dir.clone());
            let checked = &self.baseline.gitlinks;
            outcomes.push(repository.and_then(|repository| self.index(&repository, checked)));
        }
        let file = common_dir.unwrap_or(git_dir).join("config");
        if let Some((_, before)) = watched
            .config
            .as_ref()
            .filter(|(before, _)| *before != stamp(&file).0)
        {
            // Nothing tells who wrote what, so only what is known to be dangerous goes.
            let before: HashSet<&Setting> = before.settings.iter().collect();
            outcomes.push(self.filter_settings(&file, |setting| {
                before.contains(setting) || !setting.is_dangerous()
            }));
        }
    }

    fn absent(&mut self, path: &Path) -> io::Result<()> {
        let Some(found) = files::resolve(path)? else {
            return Ok(());
        };
        let links = found.links.into_iter().map(|link| link.path);
        let culprit = links
            .filter(|link| !self.baseline.known.contains(link))
            .chain([found.real])
            .find(|path| self.trees.can_write(path));
        culprit.map_or(Ok(()), |path| self.set_aside(&path, None))
    }

    fn is_in_known(&self, git_dir: &Path) -> bool {
        let mut outer = git_dir.ancestors();
        outer.any(|directory| self.baseline.known.contains(directory))
    }

    fn work_tree(&mut self, directory: &Path) -> io::Result<()> {
        let entry = directory.join(".git");
        if self.baseline.known.contains(&entry) || !self.trees.can_write(directory) {
            return Ok(());
        }
        self.bare(directory)?;
        match Repository::of(directory) {
            Ok(None) if !files::exists(&entry)? => {}
            Ok(Some(new)) if self.trees.can_write(&new.common_dir) => {
                self.pending.push(Suspect::Stranger(new));
            }
            Ok(Some(new)) if self.is_in_known(&new.git_dir) => {}
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ => self.set_aside(&entry, None)?,
        }
        Ok(())
    }

    fn bare(&mut self, directory: &Path) -> io::Result<()> {
        if !self.baseline.known.contains(directory) && is_git_dir(directory)? {
            let bare = Repository::at(directory.to_owned(), directory.to_owned())?;
            self.pending.push(Suspect::Stranger(bare));
        }
        Ok(())
    }

    /// A directory that the launch knew nothing of. What is there may be the user's own, from before.
    fn swept(&mut self, directory: &Path, period: Period) -> io::Result<()> {
        if is_git_dir(directory)? {
            let bare = Repository::at(directory.to_owned(), directory.to_owned())?;
            self.unguarded(bare, period)?;
        }
        let entry = directory.join(".git");
        if self.baseline.known.contains(&entry) {
            return Ok(());
        }
        match Repository::of(directory) {
            Ok(None) => Ok(()),
            Ok(Some(found)) if self.trees.can_write(&found.common_dir) => {
                self.unguarded(found, period)
            }
            Ok(Some(found)) if self.is_in_known(&found.git_dir) => Ok(()),
            Err(error) if !is_out_of_reach(&error) => Err(error),
            _ if period.saw_change(&entry)? => self.set_aside(&entry, None),
            _ => Ok(()),
        }
    }

    fn unguarded(&mut self, repository: Repository, period: Period) -> io::Result<()> {
        let Repository {
            git_dir,
            common_dir,
            ..
        } = &repository;
        let is_guarded = self.baseline.known.contains(common_dir);
        if period.saw_birth(git_dir)? && (is_guarded || period.saw_birth(common_dir)?) {
            self.pending.push(Suspect::Stranger(repository));
            return Ok(());
        }
        let pointer = git_dir.join("commondir");
        if repository.flaw.is_some() && period.saw_change(&pointer)? {
            self.set_aside(&pointer, None)?;
        }
        if is_guarded {
            return Ok(());
        }
        for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
            if period.saw_change(&file)? {
                self.filter_settings(&file, |setting| !setting.is_dangerous())?;
            }
        }
        let hooks = common_dir.join("hooks");
        for path in live_hooks(&hooks)? {
            if period.saw_change(&hooks)? || period.saw_change(&path)? {
                return self.set_aside(&hooks, None);
            }
        }
        Ok(())
    }

    fn is_first_visit(&mut self, repository: &Repository) -> bool {
        let places = (repository.work_tree.clone(), repository.git_dir.clone());
        self.visited.insert(places)
    }

    fn stranger(&mut self, repository: &Repository, outcomes: &mut Vec<io::Result<()>>) {
        let Repository {
            work_tree,
            git_dir,
            common_dir,
            ..
        } = repository;
        if !self.is_first_visit(repository) {
            return;
        }
        outcomes.push(match repository::common_dir_of(git_dir) {
            Err(error) if !files::is_failure(&error) => {
                self.set_aside(&git_dir.join("commondir"), None)
            }
            other => other.map(drop),
        });
        if !self.baseline.known.contains(common_dir) {
            outcomes.push(self.config(&common_dir.join("config")));
            let hooks = common_dir.join("hooks");
            outcomes.push(live_hooks(&hooks).and_then(|live| match live[..] {
                [] => Ok(()),
                _ => self.set_aside(&hooks, None),
            }));
            if repository.is_linked() {
                self.git_dir(common_dir, work_tree, outcomes);
            }
        }
        self.git_dir(git_dir, work_tree, outcomes);
        // What its configuration says now decides how the index is read.
        let disarmed = Repository::at(work_tree.clone(), git_dir.clone());
        outcomes.push(disarmed.and_then(|repository| self.index(&repository, &BTreeSet::new())));
    }

    fn submodule(&mut self, directory: &Path) -> io::Result<()> {
        if !self.baseline.known.contains(&directory.join(".git")) {
            return self.work_tree(directory);
        }
        // It may be the user's own, or one that an earlier run left out of the index.
        let Some(old) = Repository::of(directory)?.filter(|old| self.is_first_visit(old)) else {
            return Ok(());
        };
        for file in [
            old.common_dir.join("config"),
            old.git_dir.join("config.worktree"),
        ] {
            self.filter_settings(&file, |setting| {
                !setting.is_dangerous() || matches!(&*setting.section, "alias" | "credential")
            })?;
        }
        if let Some(hooks) = files::resolve(&old.common_dir.join("hooks"))?
            && let hook = hooks.real.join("post-index-change")
            && files::exists(&hook)?
        {
            self.set_aside(&hook, None)?;
        }
        self.index(&old, &BTreeSet::new())
    }

    /// What can be planted in any git directory.
    fn git_dir(&mut self, git_dir: &Path, work_tree: &Path, outcomes: &mut Vec<io::Result<()>>) {
        let mut pending = vec![git_dir.to_owned()];
        while let Some(directory) = pending.pop() {
            let listed = files::list(&directory)
                .or_else(|_| aside::reclaim(&directory).and_then(|_| files::list(&directory)));
            let entries = listed.map_err(|error| outcomes.push(Err(error)));
            for (path, kind) in entries.unwrap_or_default() {
                let name = host_path::below(&path, git_dir).map_or(&b""[..], bytes_of);
                outcomes.push(match (kind, name) {
                    _ if self.baseline.known.contains(&path) => continue,
                    // Git writes through a link, and a commit message can be a line of shell.
                    (FileType::Symlink, _) if !is_set_aside(&path) => self.set_aside(&path, None),
                    (_, b"config.worktree") => self.config(&path),
                    (FileType::Directory, b"modules") => self.modules(git_dir, work_tree),
                    (FileType::Directory, b"logs" | b"rr-cache" | b"lost-found") => {
                        self.links_below(&path, git_dir, outcomes);
                        continue;
                    }
                    (FileType::Directory, _)
                        if name.starts_with(b"rebase-") || name.starts_with(b"sequencer") =>
                    {
                        pending.push(path);
                        continue;
                    }
                    _ if name == TODO.as_bytes() => self.filter_lines(&path, |line| {
                        !line.starts_with(b"x") && !line.starts_with(b"ex")
                    }),
                    // A strategy is a program, and with a slash it need not be on PATH.
                    (_, b"rebase-merge/strategy" | b"sequencer/opts") => {
                        self.filter_lines(&path, |line| !line.contains(&b'/'))
                    }
                    _ => continue,
                });
            }
        }
        outcomes.push(self.filter_lines(&git_dir.join(ALTERNATES), |_| false));
    }

    fn links_below(&mut self, top: &Path, git_dir: &Path, outcomes: &mut Vec<io::Result<()>>) {
        // Any other git directory may have been moved here whole.
        let started = (self.baseline.started).filter(|_| self.baseline.known.contains(git_dir));
        for link in links::below(top, started.map(Period::since)) {
            outcomes.push(link.and_then(|link| self.deep_link(&link)));
        }
    }

    /// Any new name for it could be a branch's too, so what is set aside is a file with its target.
    fn deep_link(&mut self, path: &Path) -> io::Result<()> {
        if self.baseline.known.contains(path) {
            return Ok(());
        }
        if self.trees.can_write(path) {
            let flatten = || {
                aside::reclaim(path.parent().unwrap_or(path))?;
                files::replace(path, bytes_of(&path.read_link()?))
            };
            flatten().map_err(|error| files::about(path, error))?;
        }
        self.set_aside(path, None)
    }

    fn modules(&mut self, git_dir: &Path, work_tree: &Path) -> io::Result<()> {
        let (modules, links) = match repository::modules(git_dir) {
            Err(error) if !files::is_failure(&error) || is_out_of_reach(&error) => {
                return self.set_aside(&git_dir.join("modules"), None);
            }
            other => other?,
        };
        let known = &self.baseline.known;
        for link in links {
            if !known.contains(&link) && !is_set_aside(&link) {
                self.set_aside(&link, None)?;
            }
        }
        for module in modules.into_iter().filter(|path| !known.contains(path)) {
            let module = Repository::module(work_tree, git_dir, module)?;
            self.pending.push(Suspect::Stranger(module));
        }
        Ok(())
    }

    /// Goes on to the submodules in the index that are not yet `checked`, and takes masks out of it.
    fn index(&mut self, repository: &Repository, checked: &BTreeSet<PathBuf>) -> io::Result<()> {
        let Repository {
            work_tree, git_dir, ..
        } = repository;
        let mut intruders = Intruders {
            secrets: Secrets::new(self.shadows, work_tree),
            tracked: &self.baseline.tracked,
            was_clean: self.baseline.clean.contains(git_dir),
        };
        let mut masks = Vec::new();
        let read = Index::read(git_dir, repository.hash_length()).and_then(|index| {
            let Some(index) = index else { return Ok(()) };
            index.visit(|entry| {
                masks.extend(intruders.find(entry)?);
                if entry.kind() == GITLINK {
                    let path = index::place(work_tree, entry.name());
                    let path = path.ok_or_else(|| files::damaged(git_dir))?;
                    let real = files::resolve(&path)?.map(|found| found.real);
                    let new = real.filter(|real| !checked.contains(real));
                    self.pending.extend(new.map(Suspect::Submodule));
                }
                Ok(())
            })
        });
        match read {
            Err(error) if !files::is_failure(&error) || is_out_of_reach(&error) => {
                return self.set_aside(&git_dir.join("index"), None);
            }
            other => other?,
        }
        let named = match &masks[..] {
            [] => return Ok(()),
            [only] => Printable(only).to_string(),
            [first, more @ ..] => format!("{} and {} more", Printable(first), more.len()),
        };
        let expelled = aside::reclaim(git_dir).and_then(|_| intruders.expel(repository));
        self.notices.push(match expelled {
            Ok(()) => format!("took the mask of the shadowed {named} out of git's index"),
            Err(error) if files::is_failure(&error) => return Err(files::about(git_dir, error)),
            Err(error) => format!(
                "cannot take the mask of the shadowed {named} out of git's index ({}); do it with git rm --cached, or git reset --hard may destroy the file",
                describe(&error)
            ),
        });
        Ok(())
    }
}

/// Git's paths are relative, so it gets further than ours do.
fn is_out_of_reach(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidFilename
}

fn is_set_aside(path: &Path) -> bool {
    bytes_of(path).ends_with(aside::SUFFIX.as_bytes())
}

/// What git may run of `directory`; that itself if it cannot be listed.
fn live_hooks(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(entries) = files::usable(files::list(directory))? else {
        return Ok(vec![directory.to_owned()]);
    };
    let paths = entries.into_iter().map(|(path, _)| path);
    Ok(paths
        .filter(|path| !bytes_of(path).ends_with(b".sample"))
        .collect())
}
