//! After a run: disarming what the command planted under names that no mount could guard.
//!
//! Nothing is deleted. What would make the host's git run a program is renamed to `*.untrusted`.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode};

use super::Trees;
use super::baseline::{ALTERNATES, Baseline, TODO, Watched, lines};
use super::config::{Config, Setting};
use super::files::{self, bytes_of};
use super::index::{self, GITLINK};
use super::objects::Id;
use super::record::stamp;
use super::repository::{self, Repository, is_git_dir};
use crate::failure::{Printable, describe};
use crate::host_path::{self, is_within};
use crate::shadow::Shadows;

/// Disarms what is new since `baseline`, and returns what the user should hear.
pub(super) fn run(baseline: &Baseline, trees: Trees<'_>, shadows: &Shadows) -> Vec<String> {
    let mut audit = Audit {
        baseline,
        shadows,
        trees,
        visited: BTreeSet::new(),
        pending: Vec::new(),
        notices: Vec::new(),
    };
    baseline.absent.iter().for_each(|path| audit.absent(path));
    baseline
        .vacant
        .iter()
        .for_each(|directory| audit.work_tree(directory));
    baseline
        .watched
        .iter()
        .for_each(|watched| audit.watched(watched));
    while let Some(repository) = audit.pending.pop() {
        audit.stranger(&repository);
    }
    audit.notices
}

struct Audit<'a> {
    baseline: &'a Baseline,
    shadows: &'a Shadows,
    trees: Trees<'a>,
    visited: BTreeSet<(PathBuf, PathBuf)>,
    /// Repositories that are new.
    pending: Vec<Repository>,
    notices: Vec<String>,
}

impl Audit<'_> {
    fn watched(&mut self, watched: &Watched) {
        let Watched {
            work_tree, git_dir, ..
        } = watched;
        // Git tries the work tree itself as a git directory, once `.git` is damaged.
        self.bare(work_tree);
        let common_dir = repository::common_dir_by_place(git_dir)
            .filter(|common| self.baseline.known.contains(*common));
        for directory in [git_dir.as_path()].into_iter().chain(common_dir) {
            self.git_dir(directory, work_tree);
        }
        if watched.index != Some(stamp(&git_dir.join("index")).0) {
            for gitlink in self.index(&Repository::at(work_tree.clone(), git_dir.clone())) {
                if !self.baseline.gitlinks.contains(&gitlink) {
                    self.submodule(&gitlink);
                }
            }
        }
        let file = common_dir.unwrap_or(git_dir).join("config");
        if let Some((_, before)) = watched
            .config
            .as_ref()
            .filter(|(before, _)| *before != stamp(&file).0)
        {
            // Nothing tells who wrote what, so only what is known to be dangerous goes.
            let before: HashSet<&Setting> = before.0.iter().collect();
            self.filter_settings(&file, |setting| {
                before.contains(setting) || !setting.runs_a_program()
            });
        }
    }

    fn absent(&mut self, path: &Path) {
        if let Ok(found) = host_path::resolve(path) {
            let new_links = found
                .links
                .into_iter()
                .map(|link| link.path)
                .filter(|link| !self.baseline.known.contains(link));
            let culprit = new_links
                .chain([found.real])
                .find(|path| self.trees.can_write(path));
            culprit.iter().for_each(|path| self.set_aside(path, None));
        }
    }

    fn work_tree(&mut self, directory: &Path) {
        let entry = directory.join(".git");
        if self.baseline.known.contains(&entry) || !self.trees.can_write(directory) {
            return;
        }
        self.bare(directory);
        if files::kind(&entry).is_none() {
            return;
        }
        match Repository::of(directory) {
            Some(new) if self.trees.can_write(&new.common_dir) => self.pending.push(new),
            Some(new)
                if self
                    .baseline
                    .known
                    .iter()
                    .any(|known| is_within(&new.git_dir, known)) => {}
            _ => self.set_aside(&entry, None),
        }
    }

    fn bare(&mut self, directory: &Path) {
        if is_git_dir(directory) && !self.baseline.known.contains(directory) {
            self.pending
                .push(Repository::at(directory.to_owned(), directory.to_owned()));
        }
    }

    /// A repository that no mount guarded.
    fn stranger(&mut self, repository: &Repository) {
        let Repository {
            work_tree,
            git_dir,
            common_dir,
            ..
        } = repository;
        if !self.visited.insert((work_tree.clone(), git_dir.clone())) {
            return;
        }
        if repository::common_dir_of(git_dir).is_err() {
            self.set_aside(&git_dir.join("commondir"), None);
        }
        if !self.baseline.known.contains(common_dir) {
            self.config(&common_dir.join("config"), git_dir);
            let hooks = common_dir.join("hooks");
            let is_sample = |(path, _): &(PathBuf, _)| bytes_of(path).ends_with(b".sample");
            if !files::list(&hooks).is_ok_and(|hooks| hooks.iter().all(is_sample)) {
                self.set_aside(&hooks, None);
            }
            if repository.is_linked() {
                self.git_dir(common_dir, work_tree);
            }
        }
        self.git_dir(git_dir, work_tree);
        self.submodules_of(&Repository::at(work_tree.clone(), git_dir.clone()));
    }

    fn submodules_of(&mut self, repository: &Repository) {
        self.index(repository)
            .iter()
            .for_each(|gitlink| self.submodule(gitlink));
    }

    /// A directory that the host's `git status` will enter from now on.
    fn submodule(&mut self, directory: &Path) {
        if !self.baseline.known.contains(&directory.join(".git")) {
            return self.work_tree(directory);
        }
        // It may be the user's own, or one that an earlier run left out of the index.
        let Some(old) = Repository::of(directory) else {
            return;
        };
        if self
            .visited
            .insert((old.work_tree.clone(), old.git_dir.clone()))
        {
            for file in [
                old.common_dir.join("config"),
                old.git_dir.join("config.worktree"),
            ] {
                self.filter_settings(&file, |setting| {
                    !setting.runs_a_program()
                        || setting.section == "alias"
                        || setting.section == "credential"
                });
            }
            if let Ok(hooks) = old.common_dir.join("hooks").canonicalize()
                && files::kind(&hooks.join("post-index-change")).is_some()
            {
                self.set_aside(&hooks.join("post-index-change"), None);
            }
            self.submodules_of(&old);
        }
    }

    /// What can be planted in any git directory.
    fn git_dir(&mut self, git_dir: &Path, work_tree: &Path) {
        let mut pending = vec![git_dir.to_owned()];
        while let Some(directory) = pending.pop() {
            for (path, kind) in self.list(&directory) {
                let name = host_path::below(&path, git_dir).map_or(&b""[..], bytes_of);
                match (kind, name) {
                    _ if self.baseline.known.contains(&path) => {}
                    // Git writes through a link, and a commit message can be a line of shell.
                    (FileType::Symlink, _) if !name.ends_with(b".untrusted") => {
                        self.set_aside(&path, None)
                    }
                    (_, b"config.worktree") => self.config(&path, git_dir),
                    (FileType::Directory, b"modules") => self.modules(git_dir, work_tree),
                    (FileType::Directory, b"logs/refs/remotes") => {}
                    (FileType::Directory, _)
                        if [&b"logs"[..], b"rebase-", b"sequencer"]
                            .iter()
                            .any(|start| name.starts_with(start)) =>
                    {
                        pending.push(path);
                    }
                    _ if name == TODO.as_bytes() => self.filter_lines(&path, |line| {
                        !line.starts_with(b"x") && !line.starts_with(b"ex")
                    }),
                    (_, b"rebase-merge/strategy" | b"sequencer/opts")
                        if files::text(&path).contains(&b'/') =>
                    {
                        // A strategy is a program, and with a slash it need not be on PATH.
                        self.filter_lines(&path, |line| !line.contains(&b'/'));
                    }
                    _ => {}
                }
            }
        }
        self.filter_lines(&git_dir.join(ALTERNATES), |_| false);
    }

    fn modules(&mut self, git_dir: &Path, work_tree: &Path) {
        let Ok((modules, links)) = repository::modules(git_dir) else {
            return self.set_aside(&git_dir.join("modules"), None);
        };
        let is_new = |path: &PathBuf| {
            !self.baseline.known.contains(path) && !bytes_of(path).ends_with(b".untrusted")
        };
        links
            .into_iter()
            .filter(is_new)
            .for_each(|link| self.set_aside(&link, None));
        for module in modules
            .into_iter()
            .filter(|module| !self.baseline.known.contains(module))
        {
            self.pending
                .push(Repository::module(work_tree, git_dir, module));
        }
    }

    /// Checks the index, and returns the real paths of the submodules that it names.
    fn index(&mut self, repository: &Repository) -> Vec<PathBuf> {
        let mut gitlinks = Vec::new();
        let (mut mask, hash_length) = (None, repository.hash_length());
        let empty = Id::of_empty_file(hash_length);
        let read = index::visit(&repository.git_dir, hash_length, |entry| {
            let path = || index::place(&repository.work_tree, entry.name);
            if entry.kind == GITLINK {
                gitlinks.push(path());
            } else if entry.id == empty && mask.is_none() {
                mask = path().filter(|path| {
                    self.shadows.covering(path).is_some()
                        && path.symlink_metadata().is_ok_and(|real| real.len() > 0)
                });
            }
            Ok(())
        });
        self.notices.extend(mask.map(|path| format!("the index has the shadowed {} as an empty file; undo that with git rm --cached, or git reset --hard may destroy it", Printable(path))));
        match gitlinks
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|_| read.is_ok())
        {
            Some(gitlinks) => gitlinks
                .iter()
                .filter_map(|path| path.canonicalize().ok())
                .collect(),
            None => {
                self.set_aside(&repository.git_dir.join("index"), None);
                Vec::new()
            }
        }
    }

    /// A configuration file that is all new.
    fn config(&mut self, path: &Path, git_dir: &Path) {
        let trees = self.trees;
        self.filter_settings(path, |setting| {
            let named = || setting.path(git_dir, Path::new("/"))?.canonicalize().ok();
            setting.is_inert()
                || setting.is("core", "worktree")
                    && named().is_some_and(|path| trees.can_write(&path))
        });
    }

    fn filter_settings(&mut self, path: &Path, may_stay: impl Fn(&Setting) -> bool) {
        match Config::read(path) {
            Ok(config) if config.0.iter().all(&may_stay) => {}
            Ok(config) => {
                let kept = Config(config.0.into_iter().filter(may_stay).collect());
                self.set_aside(path, Some(&kept.render()));
            }
            Err(_) => self.set_aside(path, None),
        }
    }

    /// Leaves in the file only the lines that are harmless or were there before.
    fn filter_lines(&mut self, path: &Path, is_harmless: impl Fn(&[u8]) -> bool) {
        let text = match files::read(path, files::LARGEST_TEXT) {
            Ok(text) => text.unwrap_or_default(),
            Err(_)
                if files::kind(path).is_none()
                    || self
                        .baseline
                        .known
                        .iter()
                        .any(|link| is_within(path, link) && link.is_symlink()) =>
            {
                return;
            }
            Err(_) => return self.set_aside(path, None),
        };
        let may_stay = |line: &&[u8]| is_harmless(line) || self.baseline.lines.contains(*line);
        if !lines(&text).all(|line| may_stay(&line)) {
            let kept: Vec<u8> = lines(&text)
                .filter(may_stay)
                .flat_map(|line| [line, b"\n"].concat())
                .collect();
            self.set_aside(path, Some(&kept));
        }
    }

    fn list(&mut self, directory: &Path) -> Vec<(PathBuf, FileType)> {
        let listed = files::list(directory)
            .or_else(|_| reclaim(directory).and_then(|()| files::list(directory)));
        listed.unwrap_or_else(|error| {
            self.notices.push(format!(
                "cannot check what the run left for git: {}",
                describe(&error)
            ));
            Vec::new()
        })
    }

    fn set_aside(&mut self, path: &Path, instead: Option<&[u8]>) {
        if !self.trees.can_write(path) {
            return;
        }
        let moved = rename_aside(path).and_then(|new_name| {
            instead
                .map_or(Ok(()), |content| files::replace(path, content))
                .map(|()| new_name)
        });
        self.notices.push(match moved {
            Ok(new_name) => format!(
                "{} is new to git since the run began, and could make it run a program or reach other files; it is now {}: read it before you put it back",
                Printable(path), Printable(new_name)
            ),
            Err(error) => format!(
                "{} is new to git since the run began, and cannot be set aside ({}); read it before you run git here",
                Printable(path), describe(&error)
            ),
        });
    }
}

/// Gives the owner back the rights to a directory, which the command can take away.
fn reclaim(directory: &Path) -> io::Result<()> {
    let handle = files::open(directory, crate::lookup::HANDLE)?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        rustix::fs::chmodat(&handle, ".", mode | Mode::RWXU, AtFlags::empty())?;
    }
    Ok(())
}

fn rename_aside(path: &Path) -> io::Result<std::ffi::OsString> {
    reclaim(path.parent().unwrap_or(path))?;
    let (parent, name) = files::parent_of(path)?;
    let mut new_name = files::with_suffix(name, ".untrusted");
    if rustix::fs::statat(&parent, &new_name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
        new_name = files::with_suffix(name, &format!(".{}.untrusted", files::unique()));
    }
    rustix::fs::renameat(&parent, name, &parent, &new_name)?;
    Ok(new_name)
}
