//! What the shadow watcher has a run write to the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use orka_host::host_path::is_within;

use super::Run;
use crate::copies::Original;
use crate::files::record::Cache;
use crate::survey::Survey;

impl Run<'_> {
    /// Keeps git in the sandbox from committing the empty file that has just been mounted on the real
    /// path `path`. If this fails, only git's view is out of date.
    pub fn note_shadowed(&self, path: &Path) {
        for (copy, _) in &self.copies {
            if let Original::Git(git) = &copy.original
                && git
                    .work_trees
                    .iter()
                    .any(|tree| is_within(path, &tree.path))
            {
                let _ = copy.layout.add_late_shadow(self.launcher, path);
            }
        }
    }

    pub(super) fn forget_shadowed(&self) {
        for (copy, _) in &self.copies {
            let _ = copy.layout.forget_late_shadows(self.launcher);
        }
    }

    /// The directories in which the launch has checked for new pattern files and `.env` files. There are
    /// none unless a tree has too many for it to check them all.
    pub fn checked_directories(&self) -> impl Iterator<Item = &Path> {
        let surveys = &self.view.copies.discovery.overview.surveys;
        let is_partial = surveys.iter().any(Survey::is_partial);
        surveys
            .iter()
            .filter(move |_| is_partial)
            .flat_map(Survey::directories)
            .map(|(path, _)| path)
    }

    /// Searches the rest of such trees, until `stop` is set. Returns the directories there that hold
    /// such a file, which later launches will check.
    pub fn search_unchecked(&self, stop: &AtomicBool) -> Vec<PathBuf> {
        let overview = &self.view.copies.discovery.overview;
        let (cache, mut found) = (Cache::new(overview.cache.directory.clone()), Vec::new());
        for survey in overview.surveys.iter().filter(|survey| survey.is_partial()) {
            let known = BTreeSet::from_iter(survey.finds().map(|(path, _)| path));
            let mut renewed = survey.clone();
            if renewed.renew(stop, &cache).is_ok() {
                let finds = renewed.finds().filter(|(path, contents)| {
                    !known.contains(path) && (contents.has_env_file || contents.has_pattern_file)
                });
                found.extend(finds.map(|(path, _)| path.to_owned()));
            }
        }
        cache.save();
        found
    }
}
