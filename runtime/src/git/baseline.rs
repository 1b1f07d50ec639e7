//! How the repositories stood at the launch, for the audit to tell what is new.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::config::Config;
use super::files::{self, bytes_of, path_of};
use super::objects::Id;
use super::record::{Record, stamp};
use super::repository::Repository;
use super::staging::Tracked;

pub(super) const TODO: &str = "rebase-merge/git-rebase-todo";
const STRATEGY: &str = "rebase-merge/strategy";
pub(super) const ALTERNATES: &str = "objects/info/alternates";

#[derive(Debug, Default)]
pub(super) struct Baseline {
    pub(super) started: Option<SystemTime>,
    pub(super) watched: Vec<Watched>,
    /// The git directories, `.git` entries and symbolic links that were there.
    pub(super) known: BTreeSet<PathBuf>,
    /// The work trees that were submodules.
    pub(super) gitlinks: BTreeSet<PathBuf>,
    /// Directories with no `.git`, in which the host's git would use one.
    pub(super) vacant: Vec<PathBuf>,
    /// Hooks and included files that the configuration names, and that were not there.
    pub(super) absent: Vec<PathBuf>,
    /// The lines of the rebases in progress, and of the lists of alternates.
    pub(super) lines: BTreeSet<Vec<u8>>,
    pub(super) tracked: Tracked,
    /// The git directories with no secret in their index or history.
    pub(super) clean: BTreeSet<PathBuf>,
}

/// A repository that the command can write to.
#[derive(Debug)]
pub(super) struct Watched {
    pub(super) work_tree: PathBuf,
    pub(super) git_dir: PathBuf,
    pub(super) index: Option<u64>,
    /// The host's git drops the mount on this file when it saves it.
    pub(super) config: Option<(u64, Config)>,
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
    pub(super) fn note_lines(&mut self, git_dir: &Path, may_be_rebasing: bool) -> io::Result<()> {
        let rebase = [TODO, STRATEGY].into_iter().filter(|_| may_be_rebasing);
        for name in rebase.chain([ALTERNATES]) {
            self.lines
                .extend(lines(&files::text(&git_dir.join(name))?).map(Vec::from));
        }
        Ok(())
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
        record.push_paths(b'g', &self.gitlinks);
        record.push_paths(b'v', &self.vacant);
        record.push_paths(b'a', &self.absent);
        record.push_paths(b'c', &self.clean);
        for (path, (mode, id)) in &self.tracked {
            let mode = (*mode as u32).to_be_bytes();
            record.push(b'm', &[&mode[..], &id.0, bytes_of(path)].concat());
        }
        let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        if let Some(started) = self.started.and_then(since_epoch) {
            record.push(b't', &(started.as_nanos() as u64).to_be_bytes());
        }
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
                b'g' => drop(baseline.gitlinks.insert(path_of(value).into())),
                b'v' => baseline.vacant.push(path_of(value).into()),
                b'a' => baseline.absent.push(path_of(value).into()),
                b'l' => drop(baseline.lines.insert(value.into())),
                b'c' => drop(baseline.clean.insert(path_of(value).into())),
                b'm' => {
                    let mut rest = files::Bytes(value);
                    let entry = (rest.number(4)?, Id::from_bytes(rest.take(32)?));
                    baseline.tracked.insert(path_of(rest.0).into(), entry);
                }
                b't' => {
                    let nanoseconds = u64::from_be_bytes(value.try_into().ok()?);
                    baseline.started =
                        Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds));
                }
                _ => return None,
            }
        }
        Some(baseline)
    }
}

/// Without blank lines and comments.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !matches!(line, [] | [b'#', ..]))
}
