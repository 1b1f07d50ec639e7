//! Searching part of the trees again, while the sandbox runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::CWD;

use super::aliases::Gatherer;
use super::crossings::{self, Crossings, Search};
use super::mounts::cover_of;
use super::rules::{Course, Cursor, Rules};
use super::search::{self, Directory, Finding, Selector};
use super::walk::Entry;
use super::{Error, Lead, PATTERN_FILE, Pattern, Reason, Shadows};
use crate::host_path::{self, MOST_LINKS, Resolved, is_within};
use crate::sandbox::Action;

type Announce<'a> = &'a (dyn Fn(&Path) + Sync);

/// Rules that announce each directory before it is read, so that no later change goes unseen.
struct Announcing<'a> {
    rules: &'a Rules,
    before_reading: Announce<'a>,
}

impl Selector for Announcing<'_> {
    type Place = Cursor;

    fn before_reading(&self, directory: &Path) {
        (self.before_reading)(directory);
    }

    fn select(
        &self,
        cursor: &Cursor,
        directory: &Directory<'_>,
        entry: &Entry<'_>,
    ) -> Result<Option<Reason>, Error> {
        self.rules.select(cursor, directory, entry)
    }

    fn cross(
        &self,
        cursor: &Cursor,
        directory: &Path,
        link: &[u8],
    ) -> Result<Option<Finding>, Error> {
        self.rules.cross(cursor, directory, link)
    }

    fn enter(&self, cursor: &Cursor, directory: &Directory<'_>, name: &[u8]) -> Option<Cursor> {
        self.rules.enter(cursor, directory, name)
    }
}

impl Announcing<'_> {
    /// What the rules pick out at or below `path`.
    fn findings_at(&self, path: &Path) -> Result<Vec<Finding>, Error> {
        if path.ends_with(PATTERN_FILE) || search::is_skipped(path) {
            return Ok(Vec::new());
        }
        let hide = |pattern: &Arc<Pattern>| {
            Ok(vec![Finding::Hide(
                path.to_owned(),
                Reason::Pattern(pattern.clone()),
            )])
        };
        let status = || host_path::if_reachable(path, path.symlink_metadata());
        // Most new files match nothing, which can be told without a look at them.
        let itself = match self.rules.follow(path, true)? {
            // One that has gone again gets no cover.
            Course::Hidden(pattern) if search::may_lead_to_directory(CWD, path) => {
                return hide(pattern);
            }
            Course::Hidden(_) => status()?,
            Course::Open(cursor) if self.rules.reaches_below(&cursor) => match status()? {
                Some(found) if found.is_dir() => return search::search(self, path, cursor),
                other => other,
            },
            Course::Open(_) => None,
        };
        if let Course::Hidden(pattern) = self.rules.follow(path, false)?
            && !host_path::if_reachable(path, path.metadata())?.is_some_and(|found| found.is_dir())
        {
            return hide(pattern);
        }
        if itself.is_some_and(|found| found.is_symlink())
            && let (Some(parent), Some(name)) = (path.parent(), path.file_name())
            && let Course::Open(cursor) = self.rules.follow(parent, true)?
        {
            let crossing = self.cross(&cursor, parent, name.as_encoded_bytes())?;
            return Ok(Vec::from_iter(crossing));
        }
        Ok(Vec::new())
    }
}

/// The launch's searches, and those that links have called for since.
pub(crate) struct Rescan {
    searches: Vec<Search>,
    crossings: Crossings,
    /// Each path that a link on a pattern's way leads through or to, with that link.
    waypoints: BTreeSet<(PathBuf, PathBuf)>,
}

#[derive(Default)]
pub(crate) struct Matches {
    pub(crate) paths: Vec<(PathBuf, Reason)>,
    /// The links without which the next run would not find them.
    pub(crate) links: BTreeSet<PathBuf>,
}

impl Rescan {
    pub(crate) fn of(shadows: &Shadows) -> Self {
        Self {
            searches: shadows.searches.clone(),
            crossings: shadows.crossings.clone(),
            waypoints: BTreeSet::new(),
        }
    }

    /// What the patterns now match at or below `path`, and beyond the links that lead there.
    pub(crate) fn matches_at(
        &mut self,
        path: &Path,
        before_reading: Announce<'_>,
    ) -> Result<Matches, Error> {
        let from = self.waypoints.range((path.to_owned(), PathBuf::new())..);
        let links: BTreeSet<PathBuf> = from
            .take_while(|(waypoint, _)| is_within(waypoint, path))
            .filter(|(_, link)| !is_within(link, path))
            .map(|(_, link)| link.clone())
            .collect();
        let mut matches = Matches::default();
        // The links first, so that the way to each target is watched before that is read.
        for place in links.iter().map(PathBuf::as_path).chain([path]) {
            let known = self.searches.len();
            let mut next = 0;
            while let Some(search) = self.searches.get(next) {
                if next >= known || is_within(&search.root, place) {
                    let search = search.clone();
                    self.search(&search, &search.root, before_reading, &mut matches)?;
                } else if is_within(place, &search.root) {
                    self.search(&search.clone(), place, before_reading, &mut matches)?;
                }
                next += 1;
            }
        }
        Ok(matches)
    }

    fn search(
        &mut self,
        search: &Search,
        place: &Path,
        before_reading: Announce<'_>,
        matches: &mut Matches,
    ) -> Result<(), Error> {
        let (rules, earlier) = (&*search.rules, matches.paths.len());
        for finding in (Announcing {
            rules,
            before_reading,
        })
        .findings_at(place)?
        {
            match finding {
                Finding::Hide(path, reason) => matches.paths.push((path, reason)),
                Finding::Crossing(link, rest) => match self.follow(&link, before_reading) {
                    Err(error) if error.is_refusal() => {
                        matches.paths.push((link, Reason::Unlistable))
                    }
                    way => self
                        .searches
                        .extend(self.crossings.beyond(way?, rest, search)?),
                },
                Finding::PatternFile(_) | Finding::Repository(_) => {}
            }
        }
        if matches.paths.len() > earlier {
            let links = search.ways.iter().flat_map(|way| &way.links);
            matches.links.extend(links.map(|link| link.path.clone()));
        }
        Ok(())
    }

    /// Where `link` leads, as seen once the directories on that way have been announced.
    fn follow(
        &mut self,
        link: &Path,
        before_reading: Announce<'_>,
    ) -> Result<Resolved, host_path::Error> {
        let mut way = crossings::way_from(link)?;
        for _ in 0..MOST_LINKS {
            for waypoint in way.links.iter().map(|link| &link.path).chain([&way.real]) {
                let is_shown = |parent: &&Path| {
                    self.crossings
                        .trees
                        .iter()
                        .any(|tree| is_within(parent, tree))
                };
                let parents = Vec::from_iter(waypoint.ancestors().skip(1).take_while(is_shown));
                // Outermost first, so that one that is made meanwhile is heard of.
                parents.into_iter().rev().for_each(before_reading);
                self.waypoints.insert((waypoint.clone(), link.to_owned()));
            }
            if std::mem::replace(&mut way, crossings::way_from(link)?) == way {
                break;
            }
        }
        Ok(way)
    }
}

/// A host path, what to mount on it, and why.
type NewCover = (PathBuf, Action, Reason);

impl Shadows {
    /// Whether a change on the host could call for a mount.
    pub fn need_watching(&self) -> bool {
        !self.guarded.is_empty() || self.trees_with_patterns().next().is_some()
    }

    pub fn trees_with_patterns(&self) -> impl Iterator<Item = &Path> {
        self.patterns()
            .filter_map(|(tree, mut patterns)| patterns.next().map(|_| tree))
    }

    /// The covers for `matches`, for what the links behind `leads` point at, and for the other names
    /// that their content goes by; and the leads of all the links among these.
    pub(crate) fn covers_for(
        &self,
        matches: Vec<(PathBuf, Reason)>,
        leads: &[Lead],
    ) -> Result<(Vec<NewCover>, Vec<Lead>), Error> {
        let trees = Vec::from_iter(self.crossings.trees.iter().map(PathBuf::as_path));
        let mut gatherer = Gatherer::new(&trees);
        matches
            .into_iter()
            .try_for_each(|(path, reason)| gatherer.hide(path, reason))?;
        leads.iter().try_for_each(|lead| gatherer.follow(lead))?;
        let (hidden, leads) = gatherer.finish()?;
        let covers = hidden.into_iter().map(|(path, hidden)| {
            let action = cover_of(&hidden.cover, Path::new(""), &path);
            (path, action, hidden.reason)
        });
        Ok((covers.collect(), leads))
    }
}
