//! A run's scratch trees: providing them, and saying what is lost with them.

use std::path::PathBuf;

use orka_host::Printable;

use super::Run;
use crate::files;

const MOST_NAMED: usize = 4;

impl Run<'_> {
    /// The directory to mount for each of the view's scratch trees. It is empty if the disk cannot
    /// take them, and the engine then has to keep them in memory.
    pub fn scratch_directories(&self) -> &[PathBuf] {
        &self.scratch
    }

    /// After [`Run::finish`]: the sandbox's paths of what looked like work, and was not kept.
    pub fn lost_writes(&self) -> &[PathBuf] {
        self.lost_writes.get().map_or(&[], Vec::as_slice)
    }

    pub(super) fn provide_scratch(&mut self) {
        let Some(record) = &self.record else { return };
        let (view, parent) = (self.view, self.view.scratch_root.join(record.name()));
        for tree in &view.scratch {
            match tree.provide(&parent, &view.copies.project, &self.scratch) {
                Ok(Some(directory)) => self.scratch.push(directory),
                _ => return self.scratch.clear(),
            }
        }
    }

    pub(super) fn empty_scratch(&self) {
        let mut lost = Vec::new();
        for (tree, directory) in self.view.scratch.iter().zip(&self.scratch) {
            let named_before = lost.len();
            // The next run must not find this one's files, so a tree that resists loses its name.
            if tree.empty(directory, self.start, &mut lost).is_err()
                && files::remove_tree(directory).is_err()
            {
                let _ = std::fs::rename(directory, orka_host::user_file::draft_of(directory));
            }
            if !tree.names_lost_work {
                lost.truncate(named_before);
            }
        }
        lost.sort_unstable();
        if !lost.is_empty() {
            let mut names = Vec::from_iter(
                lost.iter()
                    .take(MOST_NAMED)
                    .map(|path| Printable(path).to_string()),
            );
            names.extend(
                (lost.len() > MOST_NAMED).then(|| format!("and {} more", lost.len() - MOST_NAMED)),
            );
            self.notify(&format!(
                "not kept, because the host does not share that place: {}; write inside the project, or create the place on the host and share it with --rw",
                names.join(", ")
            ));
        }
        let _ = self.lost_writes.set(lost);
    }
}
