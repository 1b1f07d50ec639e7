//! The shadows that a command has opened: choosing which to watch, and naming them afterwards.

use std::path::{Path, PathBuf};

use orka_host::host_path::{below, join};
use orka_policy::View;
use orka_policy::shadow::{Hidden, Origin, Reason};
use orka_runtime::sandbox::{Action, Operation};

/// Each costs the launch a file or a few inotify watches of its own.
const MOST_FILES: usize = 48;
const MOST_TREES: usize = 8;

/// A shadowed path of the host, and why it is shadowed.
#[derive(Debug, PartialEq)]
pub(crate) struct OpenedShadow {
    pub(crate) path: PathBuf,
    pub(crate) reason: String,
    pub(crate) is_built_in: bool,
}

impl OpenedShadow {
    pub(crate) fn new((path, hidden): (&Path, &Hidden)) -> Self {
        Self {
            path: path.to_owned(),
            reason: hidden.reason.to_string(),
            is_built_in: matches!(&hidden.reason, Reason::Pattern(pattern) if pattern.origin == Origin::BuiltIn),
        }
    }

    /// The one that `operation` mounts.
    pub(crate) fn of(operation: &Operation, view: &View) -> Option<Self> {
        shadow_at(&operation.dest, view).map(Self::new)
    }
}

/// Has the runtime report the opening of the first shadows that the user's patterns call for. A launch
/// without any then needs no inotify instance.
pub(crate) fn watch(operations: &mut [Operation], view: &View) {
    let is_users = |(_, hidden): (&Path, &Hidden)| hidden.reason.is_secret();
    if !view.shadows.hidden().any(is_users) {
        return;
    }
    let (mut files, mut trees) = (MOST_FILES, MOST_TREES);
    for operation in operations {
        let room = match operation.action {
            Action::EmptyFile => &mut files,
            Action::EmptyTree(_) => &mut trees,
            _ => continue,
        };
        operation.reports_opening =
            *room > 0 && shadow_at(&operation.dest, view).is_some_and(is_users);
        *room -= usize::from(operation.reports_opening);
    }
}

fn shadow_at<'a>(dest: &Path, view: &'a View) -> Option<(&'a Path, &'a Hidden)> {
    view.trees.iter().find_map(|tree| {
        view.shadows
            .covering(&join(&tree.host.real, below(dest, &tree.dest)?))
    })
}
