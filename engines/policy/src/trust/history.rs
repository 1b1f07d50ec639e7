//! Asking the journals about many paths, with one look at each directory.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path;

use super::{Records, Span, Time, is_stamped_in};

/// Unlike [`Records::suspects`], this suspects nothing where no records can be kept.
pub(crate) struct RunHistory<'a> {
    records: &'a Records,
    spans: RefCell<BTreeMap<PathBuf, Vec<Span>>>,
    unexamined: OnceCell<host_path::Error>,
}

impl<'a> RunHistory<'a> {
    pub(crate) fn of(records: &'a Records) -> Self {
        Self {
            records,
            spans: RefCell::default(),
            unexamined: OnceCell::new(),
        }
    }

    /// Its answers hold only if this succeeds.
    pub(crate) fn finish(self) -> Result<(), host_path::Error> {
        self.unexamined.into_inner().map_or(Ok(()), Err)
    }

    fn examine<T>(&self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        host_path::if_reachable(path, outcome)
            .map_err(|error| self.unexamined.set(error))
            .ok()?
    }

    /// Whether a run may have put there what is at the real `path`, or have written to it. A
    /// directory whose entries alone have changed is still the user's.
    pub(crate) fn may_have_planted(&self, path: &Path) -> bool {
        let spans = self.spans_over(path);
        if spans.is_empty() {
            return false;
        }
        let parent = path.parent().unwrap_or(path);
        let [Some(file), Some(parent)] =
            [path, parent].map(|path| self.examine(path, path.symlink_metadata()))
        else {
            return true;
        };
        // Making or moving a directory also changes the one that it is in.
        spans.into_iter().any(|span @ (start, _)| {
            is_stamped_in(&file, span)
                && (!file.is_dir() || is_stamped_in(&parent, (start, Time::MAX)))
        })
    }

    /// The times at which a sandbox could write to the real `path`.
    pub(crate) fn spans_over(&self, path: &Path) -> Vec<Span> {
        let mut known = self.spans.borrow_mut();
        let mut all = Vec::new();
        for place in path.ancestors() {
            all.extend_from_slice(known.entry(place.to_owned()).or_insert_with(|| {
                self.examine(place, self.records.spans_of(place))
                    .unwrap_or_default()
            }));
        }
        all
    }
}
