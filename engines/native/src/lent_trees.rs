//! The host directories in which an image's root user can give files to subordinate ids.
//!
//! The caller could not read or remove such files, nor could the next launch search them for secrets.
//! So when the command has ended, they are given back.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use orka_host::Printable;
use orka_policy::Job;
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{Action, Bind, Source};
use orka_runtime::subordinate::SubordinateIds;

pub(crate) struct LentTrees {
    trees: Vec<PathBuf>,
    /// These keep another run from taking the files away while this one uses them.
    locks: Vec<File>,
    since: SystemTime,
}

impl LentTrees {
    /// `None` unless the command can change owners.
    pub(crate) fn of(job: &Job, sandbox: &Sandbox) -> Option<Self> {
        let root = job.root.as_ref()?;
        root.writes
            .as_ref()
            .filter(|writes| writes.has_other_users && root.uid == 0)?;
        let trees =
            Vec::from_iter(sandbox.filesystem.iter().filter_map(
                |operation| match &operation.action {
                    Action::Bind(
                        bind @ Bind {
                            source: Source::Resolved(host),
                            ..
                        },
                    ) if bind.is_writable() => Some(host.clone()),
                    _ => None,
                },
            ));
        let directories = trees
            .iter()
            .filter(|tree| tree.is_dir())
            .flat_map(File::open);
        Some(Self {
            locks: directories
                .filter(|top| top.try_lock_shared().is_ok())
                .collect(),
            trees,
            since: SystemTime::now(),
        })
    }

    pub(crate) fn take_back(self, notify: fn(&str)) {
        // A forked process may have the same descriptors.
        self.locks.iter().for_each(|lock| drop(lock.unlock()));
        if let (Some(first), Ok(ids)) = (self.trees.first(), SubordinateIds::of_caller())
            && let Err(failure) = ids.take_back(&self.trees, self.since)
        {
            notify(&format!(
                "files in volumes such as {} may still belong to subordinate ids: {failure}",
                Printable(first)
            ));
        }
    }
}
