//! The watcher's second thread, which does all that can take long: searching trees, reading pattern
//! files, and polling the directories that have no watch.

use std::collections::{BTreeSet, VecDeque};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use orka_host::host_path::is_within;
use orka_host::strerror;
use orka_host::sync::lock;
use orka_policy::Run;
use orka_policy::shadow::{self, Guard, Hidden, Need, PathMatcher, Search, Watching};

use super::directories::{Directories, Level};
use super::own_files::OwnFiles;
use super::pace::{PollingPace, Turn};
use crate::processes;

/// How many directories one search enters for the sake of the built-in patterns alone.
const MOST_BY_CHANCE: usize = 2000;
/// Past this many waiting paths, one search of everything is quicker, and takes less memory.
const LONGEST_QUEUE: usize = 100_000;
/// A run that lasts this long has the parts of a large tree searched that the launch has left out.
const SEARCH_ALL_AFTER: Duration = Duration::from_secs(1);

/// What the first thread has to do.
pub(super) enum Task {
    Hide(PathBuf, Hidden),
    Guard(PathBuf, Guard),
    /// Use these patterns from now on.
    Match(PathMatcher),
    Say(String),
    Fail(shadow::Error),
}

/// What the two threads pass to each other.
pub(super) struct Queues {
    paths: Mutex<VecDeque<PathBuf>>,
    has_paths: Condvar,
    tasks: Mutex<VecDeque<Task>>,
    /// An eventfd that is readable when there are new tasks.
    pub(super) has_tasks: OwnedFd,
    stop: AtomicBool,
}

impl Queues {
    pub(super) fn new(has_tasks: OwnedFd) -> Self {
        let (paths, has_paths, tasks, stop) = Default::default();
        Self {
            paths,
            has_paths,
            tasks,
            has_tasks,
            stop,
        }
    }

    /// Has each of `paths` searched, with all below it.
    pub(super) fn search(&self, paths: Vec<PathBuf>) {
        if paths.is_empty() {
            return;
        }
        let mut queue = lock(&self.paths);
        queue.extend(paths);
        if queue.len() > LONGEST_QUEUE {
            *queue = ["/".into()].into();
        }
        self.has_paths.notify_one();
    }

    pub(super) fn next_task(&self) -> Option<Task> {
        lock(&self.tasks).pop_front()
    }

    pub(super) fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
        self.search(vec![PathBuf::new()]);
    }

    fn add_tasks(&self, tasks: impl IntoIterator<Item = Task>) {
        let mut tasks = VecDeque::from_iter(tasks);
        if !tasks.is_empty() {
            lock(&self.tasks).append(&mut tasks);
            let _ = rustix::io::write(&self.has_tasks, &1u64.to_ne_bytes());
        }
    }

    /// Waits for paths, but not past `deadline`.
    fn take_paths(&self, deadline: Option<Instant>) -> VecDeque<PathBuf> {
        let limit = deadline.map_or(Duration::MAX, |due| {
            due.saturating_duration_since(Instant::now())
        });
        let waited = self
            .has_paths
            .wait_timeout_while(lock(&self.paths), limit, |paths| paths.is_empty());
        std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}

pub(super) struct Searcher<'a> {
    pub(super) search: Search,
    pub(super) run: &'a Run<'a>,
    pub(super) queues: &'a Queues,
    pub(super) directories: &'a Directories<'a>,
    pub(super) own_files: &'a OwnFiles<'a>,
    pub(super) procfs: Option<&'a OwnedFd>,
    /// Each pattern file of the launch, by its own path and by the real path of what it links to.
    pub(super) pattern_files: BTreeSet<(PathBuf, PathBuf)>,
}

/// The watcher's part in one search.
struct Round<'a> {
    directories: &'a Directories<'a>,
    own_files: &'a OwnFiles<'a>,
    stop: &'a AtomicBool,
    /// How many more directories it may enter for [`Need::Chance`].
    allowance: AtomicUsize,
    /// Whether to leave out the subdirectories that are polled anyway.
    skips_polled: bool,
    turn: Mutex<Turn>,
}

impl Watching for Round<'_> {
    fn before_reading(&self, directory: &Path) {
        lock(&self.turn).end_if_long();
        self.directories.watch(directory, Level::Ordinary);
    }

    fn enters(&self, directory: &Path, need: Need) -> bool {
        let take_one = || {
            self.allowance
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
                    left.checked_sub(1)
                })
        };
        !(self.stop.load(Ordering::Relaxed)
            || self.skips_polled && self.directories.is_polled(directory))
            && (need == Need::Patterns || take_one().is_ok())
    }

    fn is_commands(&self, path: &Path) -> bool {
        self.own_files.contain(path)
    }
}

impl Searcher<'_> {
    /// Returns when it is told to stop, or after it has passed on an error.
    pub(super) fn run(mut self) {
        let result = self.search_until_stopped();
        self.queues.add_tasks(result.err().map(Task::Fail));
    }

    fn search_until_stopped(&mut self) -> Result<(), shadow::Error> {
        let mut search_all = Some(Instant::now() + SEARCH_ALL_AFTER)
            .filter(|_| self.run.checked_directories().next().is_some());
        for file in Vec::from_iter(self.search.pattern_files().map(Path::to_owned)) {
            self.watch_pattern_file(&file);
            self.reload(&file)?;
        }
        // Whatever has changed since the launch's own search is caught here.
        self.examine(
            Path::new("/"),
            if search_all.is_some() {
                0
            } else {
                MOST_BY_CHANCE
            },
            false,
        )?;
        for directory in self.run.checked_directories() {
            if !self.queues.stop.load(Ordering::Relaxed) && !self.search.reaches(directory) {
                self.examine(directory, 0, false)?;
            }
        }
        let mut pace = PollingPace::default();
        while !self.queues.stop.load(Ordering::Relaxed) {
            if let Some(errno) = self.directories.shortage().filter(|_| pace.start()) {
                self.queues.add_tasks([Task::Say(format!(
                    "cannot watch every directory for new secrets ({}), so some are polled, which is slower; \
                     raise fs.inotify.max_user_watches and max_user_instances with sysctl",
                    strerror(errno.raw_os_error())
                ))]);
            }
            let mut seen = BTreeSet::new();
            for path in self
                .queues
                .take_paths(search_all.into_iter().chain(pace.next_look()).min())
            {
                if !self.queues.stop.load(Ordering::Relaxed)
                    && seen.insert(path.clone().into_os_string())
                {
                    self.note_change(&path)?;
                }
            }
            if search_all.take_if(|due| *due <= Instant::now()).is_some() {
                self.queues
                    .search(self.run.search_unchecked(&self.queues.stop));
            }
            if pace.is_due(|| self.procfs.map(processes::activity)) {
                let started = Instant::now();
                let changed = self.directories.poll();
                pace.note_poll(started.elapsed());
                changed
                    .iter()
                    .try_for_each(|directory| self.examine(directory, MOST_BY_CHANCE, true))?;
            }
            self.search.prune();
        }
        Ok(())
    }

    fn note_change(&mut self, path: &Path) -> Result<(), shadow::Error> {
        let from = self
            .pattern_files
            .range((path.to_owned(), PathBuf::new())..);
        let affected = from.take_while(|(place, _)| is_within(place, path));
        for file in Vec::from_iter(affected.map(|(_, file)| file.clone())) {
            self.watch_pattern_file(&file);
            self.reload(&file)?;
        }
        // A signal says only that something has arrived in that directory itself.
        self.examine(
            path,
            MOST_BY_CHANCE,
            self.directories.signals.is_watched(path),
        )
    }

    /// The file may be outside the trees, and its directory may not exist yet.
    fn watch_pattern_file(&mut self, file: &Path) {
        let real = orka_host::host_path::resolve_as_far_as_it_exists(file).map(|found| found.real);
        let directory = file.parent().and_then(|parent| parent.canonicalize().ok());
        let own = directory
            .zip(file.file_name())
            .map(|(directory, name)| directory.join(name));
        for place in real.into_iter().chain(own) {
            let nearest = place
                .ancestors()
                .skip(1)
                .find(|directory| directory.is_dir());
            nearest.inspect(|directory| self.directories.watch(directory, Level::Guarded));
            self.pattern_files.insert((place, file.to_owned()));
        }
    }

    /// Applies the patterns that `file` has gained, unless the command has written it.
    fn reload(&mut self, file: &Path) -> Result<(), shadow::Error> {
        if self.own_files.contain(file) {
            return Ok(());
        }
        let (changed, errors) = self.search.reload(file);
        let errors = errors
            .iter()
            .map(|error| Task::Say(format!("{error}; this run goes on without that")));
        self.queues.add_tasks(errors);
        if !changed.is_empty() {
            let guard = file
                .canonicalize()
                .map(|real| Task::Guard(real, Guard::ReadOnly));
            self.queues.add_tasks(
                [Task::Match(self.search.matcher())]
                    .into_iter()
                    .chain(guard),
            );
        }
        changed
            .iter()
            .try_for_each(|path| self.examine(path, 0, false))
    }

    fn examine(
        &mut self,
        path: &Path,
        allowance: usize,
        skips_polled: bool,
    ) -> Result<(), shadow::Error> {
        let round = Round {
            directories: self.directories,
            own_files: self.own_files,
            stop: &self.queues.stop,
            allowance: allowance.into(),
            turn: Mutex::default(),
            skips_polled,
        };
        let found = self.search.run(path, Some(&round))?;
        let has_news = !found.hidden.is_empty();
        let hidden = found
            .hidden
            .into_iter()
            .map(|(path, hidden)| Task::Hide(path, hidden));
        let guarded = found
            .guarded
            .into_iter()
            .map(|(path, guard)| Task::Guard(path, guard));
        // An editor's copy of a new alias, or a new scope beyond a link, can now be told at once.
        let matcher = has_news.then(|| Task::Match(self.search.matcher()));
        self.queues.add_tasks(hidden.chain(guarded).chain(matcher));
        for file in found.pattern_files {
            file.parent()
                .inspect(|directory| self.directories.watch(directory, Level::Guarded));
            self.reload(&file)?;
        }
        Ok(())
    }
}
