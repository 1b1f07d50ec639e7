//! The directories of a Task that last from run to run: `--cache`.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use orka_host::Printable;
use orka_policy::{InternalMount, TaskCache, TaskCacheLock};

use crate::Error;
use crate::runner::request::Request;
use crate::runner::step::{Ending, Steps};
use crate::task::{HOME, SECRETS, WORKSPACE};

const LOCK_INTERVAL: Duration = Duration::from_millis(100);

/// A cache may not be, hold or lie in one of these.
const RESERVED: [&str; 6] = [
    "/dev",
    "/proc",
    "/sys",
    "/run/orka",
    SECRETS,
    "/workspace/.git",
];

pub(super) struct Caches {
    cache: TaskCache,
    pub(super) mounts: Vec<InternalMount>,
}

impl Caches {
    /// `None` if the Task has none. `owner` is the host's user whom the Task's files belong to.
    pub(super) fn of(request: Request<'_>, owner: u32) -> Result<Option<Self>, Error> {
        let (
            Request {
                caller,
                settings,
                task,
                ..
            },
            places,
        ) = (request, places(request)?);
        if places.is_empty() {
            return Ok(None);
        }
        let project = settings
            .workspace
            .as_ref()
            .unwrap_or(&caller.current_directory);
        // One repository's build must not leave programs for another's.
        let cloned = task
            .workspace
            .as_ref()
            .filter(|_| settings.workspace.is_none());
        let scope = [
            task.namespace.as_deref(),
            cloned.and_then(|cloned| cloned.repository.as_deref()),
        ];
        let cache = TaskCache::of(
            caller,
            project,
            &task.name,
            &scope.map(Option::unwrap_or_default),
        )?;
        let mounts = places.into_iter().map(|dest| InternalMount {
            host: Some(cache.source(&dest, owner)),
            dest,
            writable: true,
        });
        Ok(Some(Self {
            mounts: mounts.collect(),
            cache,
        }))
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Path> {
        self.mounts.iter().filter_map(|mount| mount.host.as_deref())
    }

    /// Waits until no other run has them, since few of the programs that fill one could share it.
    pub(super) fn take(
        &self,
        request: Request<'_>,
        steps: &Steps<'_>,
    ) -> Result<TaskCacheLock, Ending> {
        let failure = || Error::io("keep the Task's cache in", &self.cache.directory);
        let mut has_said = false;
        let lock = loop {
            if let Some(lock) = self.cache.try_lock().map_err(failure())? {
                break lock;
            }
            if !std::mem::replace(&mut has_said, true) {
                request.notify(&format!(
                    "{}: waiting for another run, which is using its cache",
                    request.task.name
                ));
            }
            if !steps.stop.sleep(LOCK_INTERVAL) {
                return Err(Ending::Retryable("stopped".into()));
            } else if steps.time_left() == Some(Duration::ZERO) {
                return Err(Ending::TimedOut);
            }
        };
        self.sources()
            .try_for_each(|path| orka_host::user_file::make_directory(path, 0o777))
            .map_err(failure())?;
        Ok(lock)
    }
}

/// The absolute paths in the Task, in order and each once.
pub(in crate::runner) fn places(request: Request<'_>) -> Result<Vec<PathBuf>, Error> {
    let place = |text: &String| {
        place(text, request)
            .map_err(|why| Error::Refused(format!("--cache {} {why}", Printable(text))))
    };
    let mut places: Vec<_> = request
        .settings
        .caches
        .iter()
        .map(place)
        .collect::<Result<_, _>>()?;
    places.sort();
    // What lies in another cache lasts already.
    places.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(places)
}

/// The home that `~` stands for.
fn home(request: Request<'_>) -> PathBuf {
    let process = request
        .task
        .process(request.has_workspace())
        .unwrap_or_default();
    let chosen = process.env.into_iter().rfind(|(name, _)| name == "HOME");
    Path::new("/").join(chosen.as_ref().map_or(HOME, |(_, home)| home))
}

fn place(text: &str, request: Request<'_>) -> Result<PathBuf, &'static str> {
    let (path, workdir) = (
        Path::new(text),
        request.task.workdir(request.has_workspace()),
    );
    let path = match path.strip_prefix("~") {
        Ok(in_home) => home(request).join(in_home),
        _ if path.is_absolute() => path.to_owned(),
        _ => workdir
            .as_ref()
            .ok_or("is relative, and the Task has no workspace; give an absolute path")?
            .join(path),
    };
    let is_reserved =
        |reserved: &&str| path.starts_with(reserved) || Path::new(reserved).starts_with(&path);
    if path.components().any(|part| part == Component::ParentDir) {
        Err("has a '..'; write the path without it")
    } else if RESERVED.iter().any(is_reserved)
        || workdir.is_some_and(|workdir| workdir.starts_with(&path))
    {
        Err(
            "would hide what the Task needs; name a directory that only holds a cache, such as /tmp/cache",
        )
    } else if path.starts_with(WORKSPACE) && !request.has_workspace() {
        Err("is in /workspace, and the Task has none; add spec.workspace or --workspace DIR")
    } else {
        Ok(path.components().collect())
    }
}
