//! A Task's `/tmp` and home on a container engine, which by itself would keep them in memory.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use orka_host::user_file;
use orka_policy::{Caller, InternalMount};
use rustix::fs::StatVfsMountFlags;

use crate::runner::temporary::TemporaryDirectory;

/// In our cache, since `TMPDIR` is often in memory too.
const PARENT: &str = "orka/task-scratch-v1";

/// A directory on the host's disk, which is removed when this is dropped.
pub(super) struct ScratchOnDisk {
    path: PathBuf,
    /// `None` in a dry run, which makes nothing.
    made: Option<TemporaryDirectory>,
}

impl ScratchOnDisk {
    /// `None` if the caller has no place for it from which programs may run.
    pub(super) fn new(caller: &Caller) -> Option<Self> {
        let parent = caller.cache_home().join(PARENT);
        user_file::make_private_directory(&parent).ok()?;
        let flags = rustix::fs::statvfs(&parent).ok()?.f_flag;
        let made = (!flags.contains(StatVfsMountFlags::NOEXEC))
            .then(|| TemporaryDirectory::new(&parent, "orka-task-", caller))?;
        let made = made.ok()?;
        Some(Self {
            path: made.path().to_owned(),
            made: Some(made),
        })
    }

    pub(super) fn described(caller: &Caller) -> Self {
        Self {
            path: caller.cache_home().join(PARENT).join("RUN"),
            made: None,
        }
    }

    /// Makes the Task's `directories`, and returns the mounts that show them.
    pub(super) fn provide(
        &self,
        directories: &BTreeSet<PathBuf>,
    ) -> io::Result<Vec<InternalMount>> {
        let mut mounts: Vec<InternalMount> = Vec::new();
        for dest in directories {
            let host = self.path.join(dest.strip_prefix("/").unwrap_or(dest));
            if self.made.is_some() {
                user_file::make_directory(&host, 0o777)?;
                // The Task's user may not be ours. No one else can get here, past the closed parent.
                fs::set_permissions(&host, Permissions::from_mode(0o1777))?;
            }
            if !mounts.iter().any(|outer| dest.starts_with(&outer.dest)) {
                mounts.push(InternalMount {
                    dest: dest.clone(),
                    host: Some(host),
                    writable: true,
                });
            }
        }
        Ok(mounts)
    }
}

/// Those of `roots` that no mount covers, and the directories between them and the `mount_points`.
/// An engine would make the latter as root, and the Task could not write to them.
pub(super) fn directories(roots: &[PathBuf], mount_points: &[&Path]) -> BTreeSet<PathBuf> {
    let parents = mount_points.iter().flat_map(|point| point.ancestors());
    let all = roots.iter().map(PathBuf::as_path).chain(parents);
    all.filter(|path| roots.iter().any(|root| path.starts_with(root)))
        .filter(|path| !mount_points.iter().any(|point| path.starts_with(point)))
        .map(Path::to_owned)
        .collect()
}
