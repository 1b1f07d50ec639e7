//! The guide for a new snapshot: what git tracks and ignores, and which contents are known already.

use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use orka_host::host_path::below;
use rustix::fs::Stat;

use super::content::Content;
use super::conversion::{Conversion, Conversions};
use super::listing::{Directory, Entry, Kind};
use super::rules::{RuleFile, Rules};
use super::scan::Guide;
use crate::Caller;
use crate::files::{self, bytes_of};
use crate::git::format::id::Id;
use crate::git::format::index::Index;
use crate::git::format::tree::{EXECUTABLE, FILE};
use crate::git::repository::Repository;
use crate::git::user::{self, UserConfig};
use crate::trust::Span;
use crate::trust::journal::Time;

const NANOSECONDS: Time = 1_000_000_000;

/// A repository with its index.
pub(super) struct Checkout {
    pub(super) repository: Repository,
    index: Index,
    /// When the index was written.
    written: Time,
}

/// What the index says of a file.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub(super) id: Id,
    /// Whether the file is what git made that blob from, or made from that blob.
    pub(super) is_clean: bool,
    pub(super) conversion: Conversion,
}

pub(super) struct Tracking<'a> {
    caller: &'a Caller,
    previous: &'a [Directory],
    /// The times at which a sandbox could write to the project. They are sorted, and none overlap.
    runs: Vec<Span>,
}

#[derive(Clone, Default)]
pub(super) struct Inherited {
    pub(super) checkout: Option<Arc<Checkout>>,
    conversions: Conversions,
}

pub(super) struct Place<'a> {
    pub(super) git: Inherited,
    pub(super) path: PathBuf,
    previous: Option<&'a Directory>,
    /// The directory's path in the index, with a final slash. A name is appended for each look-up.
    key: Vec<u8>,
    prefix_length: usize,
    positions: Range<usize>,
    /// Whether a file here is in a blob that the previous snapshot did not use for it.
    pub(super) has_new_blobs: bool,
    /// The tracked files whose content is still to be found, sorted by name.
    pub(super) undecided: Vec<(OsString, Staged)>,
}

impl<'a> Tracking<'a> {
    pub(super) fn new(caller: &'a Caller, previous: &'a [Directory], mut runs: Vec<Span>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            earlier.1 = earlier.1.max(if overlaps { later.1 } else { 0 });
            overlaps
        });
        Self {
            caller,
            previous,
            runs,
        }
    }

    /// Starts afresh at the top of a work tree, or of a project that is in none.
    fn start(
        &self,
        top: &Path,
        git: &mut Inherited,
        rules: &mut Vec<RuleFile>,
        has_git: bool,
    ) -> io::Result<()> {
        let repository = files::usable(has_git.then(|| Repository::of(top)).transpose())?;
        let repository = repository.flatten().flatten();
        let config = user::host_config(self.caller, repository.as_ref())?;
        let texts = |key: &str, default: &str, own: &str| {
            let named = (config.last("core", key)).and_then(|set| set.path(top, &self.caller.home));
            let global = named.unwrap_or_else(|| self.caller.config_home().join(default));
            let own = repository.as_ref().map(|found| found.common_dir.join(own));
            let all = [global].into_iter().chain(own);
            all.map(|file| Ok(UserConfig::content_of(&file)?.unwrap_or_default()))
                .collect::<io::Result<Vec<_>>>()
        };
        let excludes = texts("excludesfile", "git/ignore", "info/exclude")?;
        rules.extend(excludes.iter().filter_map(|text| RuleFile::new(top, text)));
        *git = Inherited::default();
        git.conversions.has_line_endings = config
            .last("core", "autocrlf")
            .is_some_and(|setting| setting.is_true() || setting.value.as_deref() == Some(b"input"));
        for text in texts("attributesfile", "git/attributes", "info/attributes")? {
            git.conversions.add(top, &text)?;
        }
        if let Some(repository) = repository {
            let index = Index::read(&repository.git_dir.join("index"), repository.hash_length());
            let index = files::usable(index)?.unwrap_or_default();
            let written = index
                .modified
                .and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
            let written = written.unwrap_or_default().as_nanos() as Time;
            git.checkout = Some(Arc::new(Checkout {
                repository,
                index,
                written,
            }));
        }
        Ok(())
    }

    /// Starts in a project that has no `.git`, with what applies from the directories above it.
    fn start_above(
        &self,
        project: &Path,
        git: &mut Inherited,
        rules: &mut Vec<RuleFile>,
    ) -> io::Result<()> {
        let above = Vec::from_iter(project.ancestors().skip(1));
        for (count, top) in (1..).zip(&above) {
            if !files::exists(&top.join(".git"))? {
                continue;
            }
            self.start(top, git, rules, true)?;
            for directory in above[..count].iter().rev() {
                add_files_of(directory, &|_| true, git, rules)?;
            }
            let mut matcher = Rules::default();
            rules.iter().try_for_each(|file| matcher.add(file))?;
            let is_ignored =
                (project.ancestors().take(count)).any(|path| matcher.matches(path, true));
            let is_tracked = git.checkout.as_ref().is_some_and(|checkout| {
                !checkout
                    .index
                    .starting_with(&checkout.prefix_of(project))
                    .is_empty()
            });
            // A repository of dotfiles ignores every project in the home, and is none of theirs.
            if is_tracked || !is_ignored {
                return Ok(());
            }
            break;
        }
        rules.clear();
        self.start(project, git, rules, false)
    }

    /// Whether git's word that a file with `status` is unchanged can be taken.
    fn can_believe_index(&self, checkout: &Checkout, status: &Stat) -> bool {
        let changed = (status.st_ctime as Time)
            .saturating_mul(NANOSECONDS)
            .saturating_add(status.st_ctime_nsec as Time);
        let next_run = self
            .runs
            .get(self.runs.partition_point(|run| run.1 < changed));
        // Git misses a change in the tick in which it wrote the index. And a command can stage any
        // blob with the stat data of a file that it has written.
        changed < checkout.written && next_run.is_none_or(|run| changed < run.0)
    }
}

impl Checkout {
    /// What the names in the index start with for the real path `directory`.
    fn prefix_of(&self, directory: &Path) -> Vec<u8> {
        match below(directory, &self.repository.work_tree).map(bytes_of) {
            None | Some(b"") => Vec::new(),
            Some(relative) => [relative, b"/"].concat(),
        }
    }
}

/// Adds the `.gitignore` and `.gitattributes` of `directory`, if it `may_have` them.
fn add_files_of(
    directory: &Path,
    may_have: &dyn Fn(&str) -> bool,
    git: &mut Inherited,
    rules: &mut Vec<RuleFile>,
) -> io::Result<()> {
    let text = |name| match may_have(name) {
        true => files::text(&directory.join(name)),
        false => Ok(Vec::new()),
    };
    rules.extend(RuleFile::new(directory, &text(".gitignore")?));
    git.conversions.add(directory, &text(".gitattributes")?)
}

impl<'a> Guide for Tracking<'a> {
    type Place = Place<'a>;
    type Inherited = Inherited;

    fn previous(&self) -> &[Directory] {
        self.previous
    }

    fn enter(
        &self,
        git: &mut Inherited,
        directory: &mut Directory,
        path: &Path,
        names: &[OsString],
    ) -> io::Result<Place<'a>> {
        if directory.has_git {
            self.start(path, git, &mut directory.rules, true)?;
        } else if directory.path.is_empty() {
            self.start_above(path, git, &mut directory.rules)?;
        }
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        add_files_of(path, &has, git, &mut directory.rules)?;
        let checkout = git.checkout.as_ref();
        let key = checkout
            .map(|found| found.prefix_of(path))
            .unwrap_or_default();
        Ok(Place {
            positions: checkout.map_or(0..0, |found| found.index.starting_with(&key)),
            prefix_length: key.len(),
            key,
            git: git.clone(),
            path: path.to_owned(),
            previous: Directory::find(self.previous, &directory.path),
            has_new_blobs: false,
            undecided: Vec::new(),
        })
    }

    fn knows(&self, place: &mut Place<'a>, name: &OsStr, entry: &mut Entry, status: &Stat) -> bool {
        let previous = place.previous.and_then(|directory| directory.entry(name));
        let unchanged = previous.filter(|previous| previous.stamp.proves_unchanged(entry.stamp));
        let known = unchanged.and_then(|previous| previous.content);
        // A blob is used only for as long as the index keeps git from pruning it.
        entry.content = known.filter(|content| !matches!(content, Content::Blob { .. }));
        let Some(checkout) = &place.git.checkout else {
            return false;
        };
        place.key.truncate(place.prefix_length);
        place.key.extend(name.as_bytes());
        let Some(staged) = checkout.index.find(place.positions.clone(), &place.key) else {
            place.key.push(b'/');
            return entry.is_directory() && !checkout.index.starting_with(&place.key).is_empty();
        };
        if entry.kind != Kind::File || !matches!(staged.mode(), FILE | EXECUTABLE) {
            return entry.kind != Kind::Special;
        }
        let (id, hash_length) = (staged.id(), checkout.repository.hash_length() as u8);
        let blob = Content::Blob { id, hash_length };
        if known == Some(blob) {
            entry.content = known;
            return true;
        }
        let is_clean = known.is_none()
            && staged.has_status(status)
            && self.can_believe_index(checkout, status);
        let conversion = place.git.conversions.of(&place.path, Path::new(name));
        if known == Some(Content::Copy(id)) || is_clean && conversion == Conversion::None {
            entry.content = Some(blob);
            place.has_new_blobs = true;
        } else if entry.content.is_none() {
            place.undecided.push((
                name.to_owned(),
                Staged {
                    id,
                    is_clean,
                    conversion,
                },
            ));
        }
        true
    }
}
