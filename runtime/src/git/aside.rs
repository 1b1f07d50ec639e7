//! Naming a file that may be dangerous. Nothing tells who made it, so it is left as it is.

use std::path::Path;

use crate::failure::Printable;
pub(super) use crate::user_file::aside::{SUFFIX, reclaim};

/// What to tell the user about `path`.
pub(super) fn report(path: &Path) -> String {
    format!(
        "{} is new to git since the run began, and could make it run a program or reach other files; read it before you run git here",
        Printable(path)
    )
}
