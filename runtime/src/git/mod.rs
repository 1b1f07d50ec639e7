//! Git repositories in a sandbox: what their data would give away, and what the host's git would
//! run on the command's word.
//!
//! Everything in a repository may have been written by a hostile command in an earlier run. So no
//! program is run, no link in a git directory is followed, and what cannot be checked is hidden.
//! The result is plain data about host paths, for any engine to apply.

mod aside;
mod audit;
mod baseline;
mod config;
mod exposure;
mod files;
mod guard;
mod history;
mod index;
mod lease;
mod links;
mod masks;
mod objects;
mod pack;
mod record;
mod refs;
mod repository;
mod secrets;
mod staging;
mod steps;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::failure::describe;
use crate::host_path::{Resolved, is_within};
use crate::shadow::Shadows;
use baseline::Baseline;
use config::{Config, Setting};
use exposure::Examiner;
use guard::Guards;
use history::Wait;
use lease::{Journal, Leases};
use record::Shelf;
use survey::Survey;
use user::UserConfig;

pub use user::Account;

/// The system would not say what is in a repository, so it cannot be guarded.
#[derive(Debug, thiserror::Error)]
#[error("cannot check git's files: {}", describe(.0))]
pub struct Error(#[from] io::Error);

/// A real host path that the sandbox shows.
#[derive(Clone, Debug)]
pub struct Tree {
    pub path: PathBuf,
    /// Whether the command's writes there reach the host.
    pub writable: bool,
}

#[derive(Clone, Copy)]
struct Trees<'a>(&'a [Tree]);

impl Trees<'_> {
    fn show(self, path: &Path) -> bool {
        self.0.iter().any(|tree| is_within(path, &tree.path))
    }

    fn overlap(self, path: &Path) -> bool {
        self.show(path) || self.0.iter().any(|tree| is_within(&tree.path, path))
    }

    fn can_write(self, path: &Path) -> bool {
        self.0
            .iter()
            .any(|tree| tree.writable && is_within(path, &tree.path))
    }

    fn has_root(self, path: &Path) -> bool {
        self.0.iter().any(|tree| tree.writable && tree.path == path)
    }
}

#[derive(Debug)]
pub struct Request<'a> {
    pub trees: Vec<Tree>,
    /// The real directory whose repository decides `includeIf` conditions.
    pub project: &'a Path,
    pub account: Account<'a>,
    /// Where to keep records. The command must not be able to write there.
    pub records: &'a Path,
    /// Show git data even if it holds a shadowed file.
    pub shows_history: bool,
    /// Change nothing on the host.
    pub is_dry_run: bool,
    /// Gets a line if the survey takes long.
    pub notify: fn(&str),
}

/// What to show, read-only, in place of the real host path `path`.
#[derive(Debug)]
pub struct Replacement {
    pub path: PathBuf,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    File(Vec<u8>),
    /// Names of files, and what is in them.
    Directory(Vec<(&'static str, Vec<u8>)>),
}

/// What a sandbox needs for git besides the additions to its [`Shadows`]. Keep it until the
/// sandbox has ended, then call [`Protection::audit`].
#[derive(Debug)]
pub struct Protection {
    /// Git directories to mount at their own places, and whether they are writable.
    pub mounts: Vec<(Resolved, bool)>,
    pub replacements: Vec<Replacement>,
    /// The patterns that git is to ignore everywhere.
    pub ignored: Vec<u8>,
    /// The work tree that the project is part of, if its git data is not in the sandbox.
    pub outer_work_tree: Option<PathBuf>,
    pub notices: Vec<String>,
    settings: Vec<Setting>,
    overrides: Vec<Setting>,
    trees: Vec<Tree>,
    baseline: Baseline,
    leases: Leases,
}

impl Protection {
    /// Surveys the repositories, and adds what to hide and guard to `shadows`.
    pub fn new(request: Request<'_>, shadows: &mut Shadows) -> Result<Self, Error> {
        let Request {
            mut trees,
            account,
            shows_history,
            ..
        } = request;
        let is_real = !request.is_dry_run;
        let shelf = Shelf {
            directory: request.records,
            is_writable: is_real,
        };
        let writable = trees
            .iter()
            .filter(|tree| tree.writable)
            .map(|tree| files::bytes_of(&tree.path));
        let journal = is_real.then(|| Journal::find(shelf.path("journal", writable)));
        let journal = journal.transpose()?;

        let mut survey = Survey::start(Trees(&trees), shadows)?;
        let shared = trees.len();
        let outside = survey.outside.iter();
        trees.extend(outside.map(|(host, writable)| Tree {
            path: host.real.clone(),
            writable: *writable,
        }));
        if let Some(killed) = journal
            .as_ref()
            .and_then(Journal::unfinished)
            .and_then(Baseline::from_record)
        {
            let report = audit::run(&killed, Trees(&trees), shadows);
            journal.iter().for_each(Journal::close);
            survey = Survey::start(Trees(&trees[..shared]), shadows)?;
            survey.notices.extend(report.notices);
        }
        let wait = Wait::new(request.notify);
        let examiner = Examiner::new(shadows, Trees(&trees), shelf, &wait);
        survey.finish(Trees(&trees), shadows, &examiner, shows_history)?;
        let project = survey.project(request.project);
        let user = UserConfig::read(account, project)?;

        let mut guards = Guards {
            shadows,
            trees: Trees(&trees),
            home: account.home,
            is_real,
            baseline: Baseline::default(),
            leases: Leases::default(),
            replacements: Vec::new(),
            notices: survey.notices.clone(),
            done: BTreeSet::new(),
        };
        let shown = steps::hide_exposed(&survey, shows_history, &mut guards)?;
        steps::guard_all(&survey, &shown, &user, &mut guards)?;
        let has_rules = steps::exclude_masks(&survey, &shown, &mut guards)?;
        let ignored = steps::ignored(
            &survey,
            !shown.is_empty(),
            &user.ignore_file(account),
            &guards,
        )?;
        let Guards {
            mut baseline,
            mut leases,
            replacements,
            mut notices,
            ..
        } = guards;
        baseline.started = Some(SystemTime::now());

        if let Some(mut journal) = journal.filter(|_| !baseline.watched.is_empty()) {
            if journal.is_new() {
                shelf.prune();
            }
            let record = baseline.to_record();
            let begun = journal
                .begin(&record)
                .or_else(|_| shelf.make().and_then(|()| journal.begin(&record)));
            // Only a killed run would miss it, and a caller may well have nowhere to write.
            leases.journal = begun.is_ok().then_some(journal);
        }
        notices.dedup();
        let mut settings = Vec::from_iter(user.identity());
        // It would write to `info`.
        settings
            .extend(has_rules.then(|| Setting::new("repack", None, "updateserverinfo", b"false")));
        let outer = project.filter(|project| !Trees(&trees).show(&project.work_tree));
        Ok(Self {
            ignored,
            outer_work_tree: outer.map(|outer| outer.work_tree.clone()),
            mounts: survey
                .outside
                .iter()
                .filter(|(host, _)| shadows.covering(&host.real).is_none())
                .cloned()
                .collect(),
            replacements,
            notices,
            settings,
            overrides: if has_rules {
                masks::settings(&baseline.tracked)
            } else {
                Vec::new()
            },
            trees,
            baseline,
            leases,
        })
    }

    /// The sandbox's system-wide git configuration; empty if none is needed. `ignore_file` is where
    /// [`Protection::ignored`] shows.
    pub fn config_file(&self, ignore_file: &Path) -> Vec<u8> {
        let mut settings = self.settings.clone();
        settings.extend_from_slice(&self.overrides);
        if !self.ignored.is_empty() {
            settings.push(Setting::new(
                "core",
                None,
                "excludesfile",
                files::bytes_of(ignore_file),
            ));
        }
        Config::from_iter(settings).render()
    }

    /// The settings that neither a repository's own nor `GIT_CONFIG_NOSYSTEM` may undo.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        const NAMES: [[&str; 2]; 7] = [
            ["GIT_CONFIG_KEY_0", "GIT_CONFIG_VALUE_0"],
            ["GIT_CONFIG_KEY_1", "GIT_CONFIG_VALUE_1"],
            ["GIT_CONFIG_KEY_2", "GIT_CONFIG_VALUE_2"],
            ["GIT_CONFIG_KEY_3", "GIT_CONFIG_VALUE_3"],
            ["GIT_CONFIG_KEY_4", "GIT_CONFIG_VALUE_4"],
            ["GIT_CONFIG_KEY_5", "GIT_CONFIG_VALUE_5"],
            ["GIT_CONFIG_KEY_6", "GIT_CONFIG_VALUE_6"],
        ];
        let mut variables = Vec::new();
        for ([key, value], setting) in NAMES.into_iter().zip(&self.overrides) {
            variables.push((key, OsString::from_vec(setting.name())));
            variables.push((
                value,
                OsString::from_vec(setting.value.clone().unwrap_or_default()),
            ));
        }
        if !variables.is_empty() {
            variables.push(("GIT_CONFIG_COUNT", (variables.len() / 2).to_string().into()));
        }
        variables
    }

    /// What [`Protection::audit`] needs.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.leases.descriptors()
    }

    /// Disarms what the command planted for the host's git, and takes our files out of the git
    /// directories. Returns what the user should hear.
    pub fn audit(&self, shadows: &Shadows) -> Vec<String> {
        let check = |baseline: &Baseline| audit::run(baseline, Trees(&self.trees), shadows);
        let mut report = check(&self.baseline);
        let journal = self.leases.journal.as_ref();
        let inherited = journal.map_or(Ok(None), Journal::inherited);
        report.is_complete &= inherited.is_ok();
        if let Some(first) = inherited
            .ok()
            .flatten()
            .and_then(|record| Baseline::from_record(&record))
        {
            let mut second = check(&first);
            second
                .notices
                .retain(|notice| !report.notices.contains(notice));
            report.notices.append(&mut second.notices);
            report.is_complete &= second.is_complete;
        }
        self.leases.release(report.is_complete);
        report.notices
    }
}
