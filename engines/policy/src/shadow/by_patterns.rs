//! The selector for what patterns match.
//!
//! It enters a directory only if one of the user's patterns can match below it. The built-in patterns
//! could match anywhere, so the launch takes them only to the directories where such files are known
//! to be. The watcher has time to go further.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path;
use rustix::fs::{AtFlags, CWD, FileType};

use super::inodes::SecretInodes;
use super::rules::{Cursor, Descent, Rules};
use super::select::{Directory, Finding, Selector, is_skipped, walk_tree};
use super::unchanged::Unchanged;
use super::walk::Entry;
use super::watching::{Need, Watching};
use super::{Error, Origin, PATTERN_FILE, Pattern, Reason, os_name, packages};

pub(super) struct ByPatterns<'a> {
    pub(super) rules: &'a Rules,
    pub(super) watching: Option<&'a dyn Watching>,
    pub(super) secrets: &'a SecretInodes,
    pub(super) unchanged: Option<&'a Unchanged<'a>>,
}

pub(super) struct Place {
    cursor: Cursor,
    is_required: bool,
    /// The pattern that matches it, if it shows only because the command has made it.
    matched_by: Option<Arc<Pattern>>,
}

impl Selector for ByPatterns<'_> {
    type Place = Place;

    fn is_watchers(&self) -> bool {
        self.watching.is_some()
    }

    fn before_reading(&self, directory: &Path) {
        self.watching
            .inspect(|watching| watching.before_reading(directory));
    }

    fn is_required(&self, place: &Place) -> bool {
        place.is_required
    }

    fn wants_pattern_file(&self, place: &Place) -> bool {
        !place.cursor.is_in_packages
    }

    fn unchanged(&self) -> Option<&Unchanged<'_>> {
        self.unchanged
    }

    fn select(
        &self,
        place: &Place,
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Finding>, Error> {
        let name = entry.name.to_bytes();
        let path = || directory.path.join(os_name(name));
        let verdict = |is_directory| self.verdict(place, directory.path, name, is_directory);
        if entry.kind != FileType::Symlink {
            return Ok(match verdict(entry.kind == FileType::Directory)? {
                Some(pattern) => self.hide(path(), pattern),
                None => self.secrets.other_name(entry.inode, path),
            });
        }
        // `secrets/` is meant to hide `secrets -> ../vault` too.
        let as_directory = verdict(true)?;
        let pattern = match as_directory {
            Some(_) if may_lead_to_directory(directory.handle, entry.name) => as_directory,
            _ => verdict(false)?,
        };
        Ok(pattern
            .and_then(|pattern| self.hide_link(path(), pattern))
            .or_else(|| {
                self.unmatched_link(&place.cursor, directory.path, name, as_directory.is_some())
            }))
    }

    fn enter(&self, place: &Place, directory: &Directory<'_>, name: &[u8]) -> Option<Place> {
        let cursor = self.rules.descend(&place.cursor, directory.path, name);
        let Some(watching) = self.watching else {
            return self
                .rules
                .reaches_below(&cursor)
                .then(|| self.place(cursor, None));
        };
        let matched_by = self
            .verdict(place, directory.path, name, true)
            .ok()
            .flatten();
        let inside = self.place(cursor, matched_by.cloned());
        let need = self.need_for(&inside, name)?;
        watching
            .enters(&directory.path.join(os_name(name)), need)
            .then_some(inside)
    }
}

impl ByPatterns<'_> {
    fn place(&self, cursor: Cursor, matched_by: Option<Arc<Pattern>>) -> Place {
        Place {
            is_required: self.rules.reaches_below(&cursor),
            cursor,
            matched_by,
        }
    }

    /// Why the watcher would read the directory `name`, if at all.
    fn need_for(&self, place: &Place, name: &[u8]) -> Option<Need> {
        if place.is_required || place.matched_by.is_some() {
            return Some(Need::Patterns);
        }
        (self.rules.built_in.is_some() && !place.cursor.is_spared && name != b".git")
            .then_some(Need::Chance)
    }

    fn verdict<'s>(
        &'s self,
        place: &'s Place,
        directory: &Path,
        name: &[u8],
        is_directory: bool,
    ) -> Result<Option<&'s Arc<Pattern>>, Error> {
        match &place.matched_by {
            Some(pattern) => Ok(Some(pattern)),
            None => self
                .rules
                .verdict(&place.cursor, directory, name, is_directory),
        }
    }

    fn hide(&self, path: PathBuf, pattern: &Arc<Pattern>) -> Option<Finding> {
        let is_commands = self
            .watching
            .is_some_and(|watching| watching.is_commands(&path));
        (!is_commands).then(|| Finding::Hide(path, Reason::Pattern(pattern.clone())))
    }

    /// As [`ByPatterns::hide`], for a path that may be a link.
    fn hide_link(&self, path: PathBuf, pattern: &Arc<Pattern>) -> Option<Finding> {
        let built_in = self
            .rules
            .built_in
            .as_ref()
            .filter(|_| pattern.origin == Origin::BuiltIn);
        let is_spared =
            built_in.is_some_and(|built_in| path.is_dir() || built_in.spares_target_of(&path));
        (!is_spared).then(|| self.hide(path, pattern))?
    }

    /// What the rules pick out in `directory`, which is known to hold a pattern file or a likely secret.
    pub(super) fn findings_in(&self, directory: &Path) -> Result<Vec<Finding>, Error> {
        match self.rules.follow(directory, true)? {
            // A walk from above comes by here anyway.
            Descent::Open(cursor) if !self.is_walked_into(directory)? => {
                let place = Place {
                    cursor,
                    is_required: true,
                    matched_by: None,
                };
                walk_tree(self, directory, place)
            }
            _ => Ok(Vec::new()),
        }
    }

    fn is_walked_into(&self, directory: &Path) -> Result<bool, Error> {
        let parent = self
            .rules
            .follow(directory.parent().unwrap_or(directory), true)?;
        let name = directory.file_name().unwrap_or_default().as_encoded_bytes();
        Ok(
            matches!(parent, Descent::Open(cursor) if Rules::floats_in(&cursor) && !packages::is_package_directory(name)),
        )
    }

    /// What the rules pick out at or below `path`. They may come from a directory above it, and
    /// hide it whole. A tree's root is searched even if a walk would pass over its name.
    pub(super) fn findings_at(
        &self,
        path: &Path,
        is_root: bool,
        is_known: bool,
    ) -> Result<Vec<Finding>, Error> {
        if !is_root && path.ends_with(PATTERN_FILE) {
            let parent = self.rules.follow(path.parent().unwrap_or(path), true)?;
            let is_wanted = matches!(parent, Descent::Open(cursor) if !cursor.is_in_packages);
            return Ok(Vec::from_iter(
                is_wanted.then(|| Finding::PatternFile(path.to_owned())),
            ));
        } else if !is_root && is_skipped(path) {
            return Ok(Vec::new());
        }
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let itself = host_path::if_reachable(path, path.symlink_metadata())?;
        let is_directory = itself.as_ref().is_some_and(|found| found.is_dir());
        let as_directory = self.rules.follow(path, true)?;
        let matches_as_directory = matches!(as_directory, Descent::Hidden(_));
        match as_directory {
            // One that has gone again gets no cover.
            Descent::Hidden(pattern) if may_lead_to_directory(CWD, path) => {
                return match self.hide(path.to_owned(), pattern) {
                    None if is_directory => walk_tree(
                        self,
                        path,
                        self.place(Cursor::default(), Some(pattern.clone())),
                    ),
                    finding => Ok(Vec::from_iter(finding)),
                };
            }
            Descent::Open(cursor) if is_directory => {
                let mut place = self.place(cursor, None);
                place.is_required |= is_known;
                let is_read = place.is_required
                    || self.watching.is_some()
                        && (is_root || self.need_for(&place, name).is_some());
                return if is_read {
                    walk_tree(self, path, place)
                } else {
                    Ok(Vec::new())
                };
            }
            _ => {}
        }
        if let Descent::Hidden(pattern) = self.rules.follow(path, false)?
            && !host_path::if_reachable(path, path.metadata())?.is_some_and(|found| found.is_dir())
            && let Some(finding) = self.hide_link(path.to_owned(), pattern)
        {
            return Ok(vec![finding]);
        }
        let finding = match (itself, path.parent()) {
            (Some(found), Some(parent)) if found.is_symlink() => {
                match self.rules.follow(parent, true)? {
                    Descent::Open(cursor) => {
                        self.unmatched_link(&cursor, parent, name, matches_as_directory)
                    }
                    Descent::Hidden(_) => None,
                }
            }
            (Some(found), _) => self.secrets.other_name(found.ino(), || path.to_owned()),
            (None, _) => None,
        };
        Ok(Vec::from_iter(finding))
    }

    /// It matters where a link leads if a pattern goes on below it, or if it would match as soon as
    /// a directory took the place of its target.
    fn unmatched_link(
        &self,
        cursor: &Cursor,
        directory: &Path,
        name: &[u8],
        matches_as_directory: bool,
    ) -> Option<Finding> {
        let link = directory.join(os_name(name));
        let mut rest = self.rules.beyond_link(cursor, name);
        // A command could turn `config` into a link to `node_modules`, and wait for the user to save a key there.
        let mut sparing = self.rules.sparing_packages(cursor).peekable();
        if sparing.peek().is_some()
            && packages::may_be_target_of(&link)
            && may_lead_to_directory(CWD, &link)
        {
            rest.extend(sparing.cloned());
        }
        (matches_as_directory || !rest.is_empty()).then_some(Finding::LinkInPattern(link, rest))
    }
}

/// A target that is missing or cannot be examined may yet be a directory.
fn may_lead_to_directory(parent: impl AsFd, link: impl rustix::path::Arg) -> bool {
    rustix::fs::statat(parent, link, AtFlags::empty()).map_or(true, |target| {
        FileType::from_raw_mode(target.st_mode) == FileType::Directory
    })
}
