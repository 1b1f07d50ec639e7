//! Comparing a snapshot with the project as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Stat;

use crate::snapshot::listing::{Directory, Entry, Kind, Listing};
use crate::snapshot::scan::{Area, Guide, scan};

/// A path that is not as it was.
#[derive(Clone, Debug)]
pub struct Change {
    /// Relative to the project.
    pub path: PathBuf,
    pub before: Option<Entry>,
    pub now: Option<Entry>,
}

/// All paths are relative to the project, and each list is sorted.
#[derive(Debug, Default)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// The paths that have changed too, but are shadowed now.
    pub shadowed: Vec<PathBuf>,
    /// The files that confine sandboxes, which an undo leaves as they are unless they are named.
    pub confining: Vec<PathBuf>,
    /// The directories that cannot be listed now, so that changes in them are unknown.
    pub unlisted: Vec<PathBuf>,
    /// Each `.git` that has appeared.
    pub new_repositories: Vec<PathBuf>,
}

/// Leads a scan by the rules that a snapshot has recorded, whatever the project has now.
struct Recorded<'a>(&'a [Directory]);

impl<'a> Guide for Recorded<'a> {
    /// The recorded directory, and whether there is a `.git` now.
    type Place = (Option<&'a Directory>, bool);
    type Inherited = ();

    fn previous(&self) -> &[Directory] {
        self.0
    }

    fn enter(
        &self,
        _: &mut (),
        directory: &mut Directory,
        _: &Path,
        _: &[OsString],
    ) -> io::Result<Self::Place> {
        let (recorded, has_git) = (Directory::find(self.0, &directory.path), directory.has_git);
        directory.has_git = recorded.is_some_and(|recorded| recorded.has_git);
        directory.rules = recorded
            .map(|recorded| recorded.rules.clone())
            .unwrap_or_default();
        Ok((recorded, has_git))
    }

    fn knows(&self, place: &mut Self::Place, name: &OsStr, _: &mut Entry, _: &Stat) -> bool {
        place
            .0
            .is_some_and(|recorded| recorded.entry(name).is_some())
    }
}

impl Comparison {
    pub(super) fn of(listing: &Listing, area: &Area<'_>) -> io::Result<Self> {
        let mut comparison = Self::default();
        match listing {
            Listing::Tree(recorded) => comparison.add_tree(recorded, area)?,
            Listing::Paths(paths) => {
                for (path, before) in paths {
                    let now = Entry::at(&area.project.join(path))?;
                    comparison.add(area, || path.into(), before.as_ref(), now.as_ref())?;
                }
            }
        }
        comparison
            .changes
            .sort_unstable_by(|one, other| one.path.cmp(&other.path));
        Ok(comparison)
    }

    /// Takes out each change for which `leave` gives a path, and returns those paths. A new
    /// directory stays for the sake of what is left in it.
    pub(super) fn set_aside(&mut self, leave: impl Fn(&Change) -> Option<PathBuf>) -> Vec<PathBuf> {
        let mut left = Vec::new();
        self.changes
            .retain(|change| leave(change).map(|path| left.push(path)).is_none());
        left.dedup();
        let above = BTreeSet::from_iter(left.iter().flat_map(|path| path.ancestors()));
        self.changes
            .retain(|change| change.before.is_some() || !above.contains(&*change.path));
        left
    }

    fn add_tree(&mut self, recorded: &[Directory], area: &Area<'_>) -> io::Result<()> {
        let found = scan(area, &Recorded(recorded))?;
        let mut pairs = BTreeMap::<&Path, [Option<&Directory>; 2]>::new();
        for directory in recorded {
            pairs.entry(Path::new(&directory.path)).or_default()[0] = Some(directory);
        }
        // These could not be removed, because something in them is left out.
        let mut occupied = BTreeSet::new();
        for (directory, (_, has_git)) in &found {
            let path = Path::new(&directory.path);
            pairs.entry(path).or_default()[1] = Some(directory);
            if *has_git && !directory.has_git {
                self.new_repositories.push(path.join(".git"));
            }
            occupied.extend(path.ancestors().filter(|_| !directory.others.is_empty()));
        }
        let mut unknown: Option<&Path> = None;
        for (path, sides @ [before, now]) in pairs {
            if unknown.is_some_and(|unknown| path.starts_with(unknown)) {
                continue;
            } else if sides.iter().flatten().any(|side| side.is_unlisted) {
                let was_unlisted = before.is_some_and(|before| before.is_unlisted);
                self.unlisted
                    .extend((!was_unlisted).then(|| path.to_owned()));
                unknown = Some(path);
                continue;
            }
            for (name, entry) in before.iter().flat_map(|before| &before.entries) {
                self.add(
                    area,
                    || path.join(name),
                    Some(entry),
                    now.and_then(|now| now.entry(name)),
                )?;
            }
            for (name, entry) in now.iter().flat_map(|now| &now.entries) {
                if before.is_none_or(|before| before.entry(name).is_none())
                    && !occupied.contains(path.join(name).as_path())
                {
                    self.add(area, || path.join(name), None, Some(entry))?;
                }
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        area: &Area<'_>,
        path: impl Fn() -> PathBuf,
        before: Option<&Entry>,
        now: Option<&Entry>,
    ) -> io::Result<()> {
        let is_same = match (before, now) {
            (Some(before), Some(now))
                if (&before.kind, before.mode, before.size) == (&now.kind, now.mode, now.size) =>
            {
                match before.content {
                    _ if before.kind != Kind::File || before.stamp.proves_unchanged(now.stamp) => {
                        true
                    }
                    Some(content) => content.is_in(&area.project.join(path()))?,
                    None => before.stamp.looks_like(now.stamp),
                }
            }
            (before, now) => before.is_none() && now.is_none(),
        };
        if !is_same {
            self.changes.push(Change {
                path: path(),
                before: before.cloned(),
                now: now.cloned(),
            });
        }
        Ok(())
    }
}
