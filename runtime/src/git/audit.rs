//! After a run: disarming what the command planted under names that no mount could guard.
//!
//! Nothing is deleted. What would make the host's git run a program is renamed to `*.untrusted`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Mode};

use super::Trees;
use super::config::{Config, Setting};
use super::files::{self, bytes_of, path_of};
use super::index::{self, GITLINK};
use super::objects::Id;
use super::record::{Record, stamp};
use super::repository::{self, Repository, is_git_dir};
use crate::failure::{Printable, describe};
use crate::host_path::{self, is_within};
use crate::shadow::Shadows;

const TODO: &str = "rebase-merge/git-rebase-todo";
const STRATEGY: &str = "rebase-merge/strategy";
const ALTERNATES: &str = "objects/info/alternates";

/// How things stood at the launch.
#[derive(Debug, Default)]
pub(super) struct Baseline {
    pub(super) watched: Vec<Watched>,
    /// The git directories, `.git` entries and symbolic links that were there.
    pub(super) known: BTreeSet<PathBuf>,
    /// Directories with no `.git`, in which the host's git would use one.
    pub(super) vacant: Vec<PathBuf>,
    /// Hooks and included files that the configuration names, and that were not there.
    pub(super) absent: Vec<PathBuf>,
    /// The lines of the rebases in progress, and of the lists of alternates.
    lines: BTreeSet<Vec<u8>>,
}

/// A repository that the command can write to.
#[derive(Debug)]
pub(super) struct Watched {
    work_tree: PathBuf,
    git_dir: PathBuf,
    index: Option<u64>,
    /// The host's git drops the mount on this file when it saves it.
    config: Option<(u64, Config)>,
}

impl Baseline {
    pub(super) fn watch(&mut self, repository: &Repository) {
        let Repository {
            work_tree,
            git_dir,
            common_dir,
            config,
            ..
        } = repository;
        let (index, settled) = stamp(&git_dir.join("index"));
        self.watched.push(Watched {
            work_tree: work_tree.clone(),
            git_dir: git_dir.clone(),
            index: (settled < SystemTime::now()).then_some(index),
            config: Some((stamp(&common_dir.join("config")).0, config.clone())),
        });
    }

    /// Notes what the user has in the files of `git_dir` that name programs or other places.
    pub(super) fn note_lines(&mut self, git_dir: &Path) {
        for name in [TODO, STRATEGY, ALTERNATES] {
            self.lines
                .extend(lines(&files::text(&git_dir.join(name))).map(Vec::from));
        }
    }

    pub(super) fn to_record(&self) -> Vec<u8> {
        let mut record = Record::new();
        for watched in &self.watched {
            record.push(
                b'w',
                &[
                    bytes_of(&watched.work_tree),
                    b"\0",
                    bytes_of(&watched.git_dir),
                ]
                .concat(),
            );
        }
        record.push_paths(b'k', &self.known);
        record.push_paths(b'v', &self.vacant);
        record.push_paths(b'a', &self.absent);
        self.lines.iter().for_each(|line| record.push(b'l', line));
        record.finish()
    }

    pub(super) fn from_record(content: &[u8]) -> Option<Self> {
        let mut baseline = Self::default();
        for (tag, value) in Record::fields(content)? {
            match tag {
                b'w' => {
                    let mut rest = files::Bytes(value);
                    let work_tree = path_of(rest.until(0)?).to_owned();
                    baseline.watched.push(Watched {
                        work_tree,
                        git_dir: path_of(rest.0).into(),
                        index: None,
                        config: None,
                    });
                }
                b'k' => drop(baseline.known.insert(path_of(value).into())),
                b'v' => baseline.vacant.push(path_of(value).into()),
                b'a' => baseline.absent.push(path_of(value).into()),
                b'l' => drop(baseline.lines.insert(value.into())),
                _ => return None,
            }
        }
        Some(baseline)
    }

    /// Disarms what is new, and returns what the user should hear.
    pub(super) fn audit(&self, trees: Trees<'_>, shadows: &Shadows) -> Vec<String> {
        let mut audit = Audit {
            baseline: self,
            shadows,
            trees,
            visited: BTreeSet::new(),
            pending: Vec::new(),
            notices: Vec::new(),
        };
        self.absent.iter().for_each(|path| audit.absent(path));
        self.vacant
            .iter()
            .for_each(|directory| audit.work_tree(directory));
        for watched in &self.watched {
            audit.watched(watched);
        }
        while let Some(repository) = audit.pending.pop() {
            audit.stranger(&repository);
        }
        audit.notices
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !matches!(line, [] | [b'#', ..]))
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
            self.index(&Repository::at(work_tree.clone(), git_dir.clone()));
        }
        let file = common_dir.unwrap_or(git_dir).join("config");
        if let Some((_, before)) = watched
            .config
            .as_ref()
            .filter(|(before, _)| *before != stamp(&file).0)
        {
            let before: std::collections::HashSet<&Setting> = before.0.iter().collect();
            let now = Config::read(&file).unwrap_or_default();
            if let Some(new) = now
                .0
                .iter()
                .find(|setting| !setting.is_inert() && !before.contains(setting))
            {
                self.notices.push(format!(
                    "{} was replaced during the run and has a new {}.{}; if you did not set it, remove it before you run git",
                    Printable(&file), new.section, new.key
                ));
            }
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
        self.index(&Repository::at(work_tree.clone(), git_dir.clone()));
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

    /// The host's `git status` enters every submodule that the index names.
    fn index(&mut self, repository: &Repository) {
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
                .for_each(|path| self.work_tree(&path)),
            None => self.set_aside(&repository.git_dir.join("index"), None),
        }
    }

    fn config(&mut self, path: &Path, git_dir: &Path) {
        let Ok(config) = Config::read(path) else {
            return self.set_aside(path, None);
        };
        let stays_inside = |setting: &Setting| {
            let named = setting
                .path(git_dir, Path::new("/"))
                .and_then(|path| path.canonicalize().ok());
            setting.is("core", "worktree") && named.is_some_and(|path| self.trees.can_write(&path))
        };
        let inert = Config(
            config
                .0
                .iter()
                .filter(|setting| setting.is_inert() || stays_inside(setting))
                .cloned()
                .collect(),
        );
        if inert != config {
            self.set_aside(path, Some(&inert.render()));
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
                "{} was written during a run and could make git run a program or reach other files; it is now {}: read it before you put it back",
                Printable(path), Printable(new_name)
            ),
            Err(error) => format!(
                "{} was written during a run and cannot be set aside ({}); read it before you run git here",
                Printable(path), describe(&error)
            ),
        });
    }
}

/// Gives the owner back the rights to a directory, which the command can take away.
fn reclaim(directory: &Path) -> io::Result<()> {
    let handle = files::open(
        directory,
        rustix::fs::OFlags::PATH | rustix::fs::OFlags::DIRECTORY,
    )?;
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
