//! Listing a project: one `stat` for each path, on several threads, and through no link.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::host_path::{self, is_within};
use rustix::fs::{CWD, Stat};
use rustix::io::Errno;

use super::listing::{Directory, Entry, Kind};
use super::rules::Rules;
use crate::files::{self, Stamp};
use crate::shadow::walk;

/// With any name after it, such a path is still one that system calls take.
const LONGEST_DIRECTORY: usize = 3500;

/// Says which ignore rules apply, and which paths count even if they match one.
pub(crate) trait Guide: Sync {
    /// What the guide knows about one directory.
    type Place: Send;
    /// What a directory passes on to those in it.
    type Inherited: Clone + Default + Send;

    /// An earlier listing of the project, which saves reading the directories that are unchanged.
    fn previous(&self) -> &[Directory];

    /// Fills in the rules of `directory`, which is at the real `path` and has the sorted `names`.
    fn enter(
        &self,
        inherited: &mut Self::Inherited,
        directory: &mut Directory,
        path: &Path,
        names: &[OsString],
    ) -> io::Result<Self::Place>;

    /// Whether `name` counts whatever the rules say. The guide may also complete `entry`.
    fn knows(
        &self,
        place: &mut Self::Place,
        name: &OsStr,
        entry: &mut Entry,
        status: &Stat,
    ) -> bool;
}

/// The part of a project that a snapshot is about. All paths are real.
pub(crate) struct Area<'a> {
    pub(crate) project: &'a Path,
    /// If there are any, nothing outside them counts.
    pub(crate) only: &'a [PathBuf],
    pub(crate) left_out: &'a [PathBuf],
}

struct Pending<G: Guide> {
    path: PathBuf,
    inherited: G::Inherited,
    rules: Rules,
    /// Whether it, or a directory above it, matches a rule.
    is_ignored: bool,
}

/// The directories of `area`, sorted by path.
pub(crate) fn scan<G: Guide>(area: &Area<'_>, guide: &G) -> io::Result<Vec<(Directory, G::Place)>> {
    let mut left_out = BTreeMap::<&OsStr, BTreeSet<&OsStr>>::new();
    for (parent, name) in
        (area.left_out.iter()).filter_map(|path| path.parent().zip(path.file_name()))
    {
        left_out.entry(parent.as_os_str()).or_default().insert(name);
    }
    let first = Pending::<G> {
        path: PathBuf::new(),
        inherited: Default::default(),
        rules: Rules::default(),
        is_ignored: false,
    };
    let mut found = walk::run(first, true, |pending, more, found| {
        let path = host_path::join(area.project, &pending.path);
        let left_out = left_out.get(path.as_os_str());
        let counts = |name: &OsStr| {
            let is_near = |only: &PathBuf| {
                let path = path.join(name);
                is_within(&path, only) || is_within(only, &path)
            };
            name != ".git"
                && !left_out.is_some_and(|names| names.contains(name))
                && (area.only.is_empty() || area.only.iter().any(is_near))
        };
        found.push(visit(pending, &path, &counts, guide, more)?);
        io::Result::Ok(())
    })?;
    found.sort_unstable_by(|(one, _), (other, _)| one.path.cmp(&other.path));
    Ok(found)
}

fn visit<G: Guide>(
    mut pending: Pending<G>,
    path: &Path,
    counts: &dyn Fn(&OsStr) -> bool,
    guide: &G,
    more: &mut Vec<Pending<G>>,
) -> io::Result<(Directory, G::Place)> {
    let now = SystemTime::now();
    let previous = Directory::find(guide.previous(), pending.path.as_os_str());
    let (handle, stamp, names) = match open(path, previous, now)? {
        Some((handle, stamp, names)) => (Some(handle), stamp, names),
        None => Default::default(),
    };
    let mut directory = Directory {
        path: pending.path.clone().into(),
        entries: Vec::with_capacity(names.len()),
        has_git: names.iter().any(|name| name == ".git"),
        is_unlisted: handle.is_none(),
        stamp,
        ..Directory::default()
    };
    let mut place = guide.enter(&mut pending.inherited, &mut directory, path, &names)?;
    if directory.has_git {
        (pending.rules, pending.is_ignored) = (Rules::default(), false);
    }
    for file in &directory.rules {
        pending.rules.add(file)?;
    }
    let Some(handle) = handle else {
        return Ok((directory, place));
    };
    for name in names {
        if !counts(&name) {
            directory.others.push(name);
            continue;
        }
        let (mut entry, status) = match Entry::read(&handle, &name, now) {
            Ok(Some(found)) => found,
            Ok(None) => continue,
            Err(Errno::ACCESS) => {
                directory.is_unlisted = true;
                continue;
            }
            Err(errno) => return Err(files::error_at(&path.join(name), errno)),
        };
        let is_known = guide.knows(&mut place, &name, &mut entry, &status);
        let is_ignored = (!is_known || entry.is_directory())
            && (pending.is_ignored
                || pending
                    .rules
                    .matches(&path.join(&name), entry.is_directory()));
        if !is_known && (is_ignored || entry.kind == Kind::Special) {
            directory.others.push(name);
            continue;
        }
        if entry.is_directory() {
            more.push(Pending {
                path: pending.path.join(&name),
                inherited: pending.inherited.clone(),
                rules: pending.rules.clone(),
                is_ignored,
            });
        }
        directory.entries.push((name, entry));
    }
    Ok((directory, place))
}

/// The directory at `path`, its stamp and its sorted names; `None` if it cannot be listed.
fn open(
    path: &Path,
    previous: Option<&Directory>,
    now: SystemTime,
) -> io::Result<Option<(OwnedFd, Stamp, Vec<OsString>)>> {
    if path.as_os_str().len() > LONGEST_DIRECTORY {
        return Ok(None);
    }
    let list = || {
        let (handle, mut names) = (walk::open_directory(CWD, path)?, Vec::new());
        let stamp = Stamp::of(&rustix::fs::fstat(&handle)?, now);
        match previous.filter(|known| !known.is_unlisted && known.stamp.proves_unchanged(stamp)) {
            Some(known) => {
                let listed = known.entries.iter().map(|(name, _)| name);
                names.extend(listed.chain(&known.others).cloned());
            }
            None => walk::list(&handle, |entry| {
                names.push(OsStr::from_bytes(entry.name.to_bytes()).to_owned());
                Ok::<_, Errno>(())
            })??,
        }
        names.sort_unstable();
        Ok((handle, stamp, names))
    };
    files::usable(list().map_err(|errno: Errno| files::error_at(path, errno)))
}
