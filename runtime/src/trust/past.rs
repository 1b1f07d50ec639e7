//! Asking the journals about many paths, with one look at each directory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Records, Span, Time, is_stamped_in};
use crate::host_path;

const ALWAYS: Span = (0, Time::MAX);

/// Unlike [`Records::suspects`], this suspects nothing where no records can be kept.
pub(crate) struct Past<'a> {
    records: &'a Records,
    spans: RefCell<BTreeMap<PathBuf, Vec<Span>>>,
}

impl<'a> Past<'a> {
    pub(crate) fn of(records: &'a Records) -> Self {
        Self {
            records,
            spans: RefCell::default(),
        }
    }

    /// Whether a run may have put there what is at the real `path`, or have written to it. A
    /// directory whose entries alone have changed is still the user's.
    pub(crate) fn may_have_planted(&self, path: &Path) -> bool {
        let spans = self.spans_over(path);
        if spans.is_empty() {
            return false;
        }
        let parent = path.parent().unwrap_or(path);
        let (Ok(file), Ok(parent)) = (path.symlink_metadata(), parent.symlink_metadata()) else {
            return true;
        };
        // Making or moving a directory also changes the one that it is in.
        spans.into_iter().any(|span @ (start, _)| {
            is_stamped_in(&file, span)
                && (!file.is_dir() || is_stamped_in(&parent, (start, Time::MAX)))
        })
    }

    fn spans_over(&self, path: &Path) -> Vec<Span> {
        let mut known = self.spans.borrow_mut();
        let mut all = Vec::new();
        for place in path.ancestors() {
            all.extend_from_slice(known.entry(place.to_owned()).or_insert_with(|| {
                host_path::if_reachable(place, self.records.spans_of(place))
                    .map_or(vec![ALWAYS], Option::unwrap_or_default)
            }));
        }
        all
    }
}
