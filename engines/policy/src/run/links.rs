//! Symbolic links that should be read-only. No engine can mount on one, so they are put back
//! after the run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use orka_host::{Printable, describe};

use crate::set_aside;

/// File stamps lag by up to this, and a link stamped within the run would not be followed again.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Each link's real path, and its target.
#[derive(Debug, Default)]
pub(super) struct Links(BTreeMap<PathBuf, PathBuf>);

impl Links {
    pub(super) fn read(links: &[PathBuf]) -> Self {
        let with_target = |link: &PathBuf| Some((link.clone(), link.read_link().ok()?));
        Self(links.iter().filter_map(with_target).collect())
    }

    pub(super) fn restore(&self, notify: fn(&str)) {
        for (path, target) in &self.0 {
            if path.read_link().is_ok_and(|now| now == *target) {
                continue;
            }
            std::thread::sleep(CLOCK_TICK);
            let restored = set_aside::rename_if_present(path)
                .and_then(|_| std::os::unix::fs::symlink(target, path));
            let result = restored.map_or_else(
                |error| format!("cannot be put back: {}", describe(&error)),
                |()| "is put back".to_owned(),
            );
            notify(&format!(
                "the link {} was changed during the run, and {result}",
                Printable(path)
            ));
        }
    }
}
