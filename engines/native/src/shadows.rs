//! The runtime's operation for each of the mounts that hide or guard a path.

use std::path::PathBuf;

use orka_policy::shadow::Mount;
use orka_runtime::sandbox::{Action, Operation};

pub(crate) fn operation(dest: impl Into<PathBuf>, mount: Mount) -> Operation {
    let action = match mount {
        Mount::EmptyFile => Action::EmptyFile,
        Mount::EmptyTree(entries) => Action::EmptyTree(entries),
        Mount::ReadOnly => Action::Rebind { read_only: true },
        Mount::Pin(directories) => Action::Pin(directories),
    };
    Operation::new(dest, action)
}
