//! Freeing the disk space of a private git directory that no command is using.

use std::io;
use std::path::Path;

use super::{GitCopy, Repo};
use crate::context::Context;
use crate::files;
use crate::git::format::loose;
use crate::git::{UNREACHABLE, visible_objects};
use crate::store::Layout;
use crate::sync::{Checkpoint, Pass, PassMode};

/// Whether the private git directory `copy`, or one of a submodule in it, has objects of its own.
pub(crate) fn has_own_objects(copy: &Path) -> io::Result<bool> {
    let is_object = |file: &Path| {
        let mut parts = file.strip_prefix(copy).unwrap_or(file).iter().rev().skip(1);
        parts.next().is_some_and(|directory| directory != "info")
            && parts.next().is_some_and(|outer| outer == "objects")
    };
    Ok(files::list_below(copy, |_| {})?
        .iter()
        .any(|file| is_object(file)))
}

/// Empties the private object directories, once the host has all their objects. The command then
/// reads them among the visible objects, where they are redacted like any other, and no launch has
/// to list them.
pub(crate) fn drop_delivered_objects(
    copy: &GitCopy,
    layout: &Layout,
    context: Context<'_>,
) -> io::Result<()> {
    let staging = files::StagingLog::open(layout.store.join("journal"))?;
    let pass = Pass::new(context, PassMode::Idle, staging, Checkpoint::default(), 0);
    let mut pending = vec![copy.repo(layout, &pass)?];
    while let Some(mut repo) = pending.pop().filter(|_| copy.is_writable) {
        repo.drop_delivered_objects()?;
        let mut git_dirs = repo.linked_worktrees(&mut Default::default())?;
        git_dirs.push(repo.main_git_dir());
        for git_dir in git_dirs {
            if files::exists(&git_dir.private.join("modules"))? {
                pending.extend(
                    repo.modules(&git_dir, &mut Default::default())?
                        .into_iter()
                        .filter(|module| module.is_writable),
                );
            }
        }
    }
    Ok(())
}

impl Repo<'_> {
    fn drop_delivered_objects(&mut self) -> io::Result<()> {
        let (private, hash_length) = (self.paths.private.clone(), self.hash_length);
        let objects = private.join("objects");
        // A gc that began during the last pass may have pruned some on the host, so deliver them
        // again before removing the only other copies.
        self.let_a_new_gc_finish()?;
        self.receive_directory(&objects, &mut Default::default(), &mut Default::default())?;
        let ids = loose::list(&objects, hash_length, |_| true)?;
        if !ids.is_empty() {
            let visible = self.visible_objects()?;
            for id in visible.store.lacking(ids)? {
                let kept = loose::path(&visible.paths.visible.join(UNREACHABLE), id, hash_length);
                files::link_or_copy(&loose::path(&objects, id, hash_length), &kept)?;
            }
        }
        for directory in ["", "pack", "info"] {
            for (path, _) in files::list(&orka_host::host_path::join(&objects, directory.as_ref()))?
            {
                if !["pack", "info", "info/alternates"]
                    .iter()
                    .any(|kept| path == objects.join(kept))
                {
                    files::remove_tree(&path)?;
                }
            }
        }
        for (oid, file) in visible_objects::lfs_objects_below(&private, |_| true)? {
            if files::exists(&visible_objects::lfs_path(&self.paths.visible, oid))? {
                files::remove(&file)?;
                self.visible_objects()?.link_lfs(oid)?;
            }
        }
        Ok(())
    }
}
