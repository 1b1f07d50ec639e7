//! Choosing the directory that each private copy is kept in.

use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::is_within;
use orka_host::user_file;
use rustix::fs::Access;
use rustix::io::Errno;

use crate::copies::{Original, PrivateCopy};
use crate::files::record::Name;
use crate::files::{self, bytes_of};
use crate::git::secrets;
use crate::shadow::Shadows;
use crate::store::{self, Layout};
use crate::trees::Trees;

/// The real directory for the stores, and whether it is only for this run.
pub(super) fn choose_root(state: &Path) -> io::Result<(PathBuf, bool)> {
    let root = files::real_path(&state.join(store::ROOT))?;
    let is_closed = |path: &Path| {
        let mut verdicts = path
            .ancestors()
            .map(|directory| rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK));
        matches!(
            verdicts.find(|verdict| *verdict != Err(Errno::NOENT)),
            Some(Err(Errno::ACCESS | Errno::ROFS | Errno::NOTDIR))
        )
    };
    if !is_closed(&root) {
        return Ok((root, false));
    }
    // `TMPDIR` is often in the home directory, and then just as unwritable.
    let temporary = Some(std::path::absolute(std::env::temp_dir())?)
        .filter(|path| !is_closed(path))
        .unwrap_or_else(|| "/tmp".into());
    Ok((
        files::real_path(&temporary.join(format!("orka-git-{:x}", user_file::unique())))?,
        true,
    ))
}

pub(super) fn copy_of(
    original: Original,
    root: &Path,
    trees: Trees<'_>,
    shadows: &Shadows,
) -> io::Result<PrivateCopy> {
    let store = root.join(original.store_name()?);
    let directory = store.join(copy_name(&original, trees, shadows)?);
    Ok(PrivateCopy {
        original,
        layout: Layout { store, directory },
    })
}

/// A digest of all that decides what a copy of `original` shows and delivers. Runs share a copy
/// only if they agree on it.
fn copy_name(original: &Original, trees: Trees<'_>, shadows: &Shadows) -> io::Result<String> {
    // It shows no project files, so all the runs in a project share it.
    if let Original::Home(_) = original {
        return Ok("home".into());
    }
    // This text changes whenever the same patterns come to hide other paths.
    let (mut name, mut paths) = (Name::of("rules 2"), vec![original.host()]);
    if let Original::Git(copy) = original {
        paths.extend(copy.work_trees.iter().map(|tree| tree.path.as_path()));
        let is_reftable = crate::git::format::refs::uses_reftable(&copy.host)?;
        name.add([copy.is_writable, copy.shows_history, is_reftable].map(u8::from));
    }
    let matters = |tree: &Path| {
        paths
            .iter()
            .any(|path| is_within(path, tree) || is_within(tree, path))
    };
    for tree in trees.0.iter().filter(|tree| matters(&tree.path)) {
        name.add(bytes_of(&tree.path))
            .add([u8::from(tree.writable)]);
    }
    for (base, pattern) in shadows
        .patterns()
        .filter(|(tree, _)| matters(tree))
        .flat_map(|(_, patterns)| patterns)
    {
        name.add(bytes_of(base)).add(&pattern.text);
    }
    for alias in paths
        .iter()
        .flat_map(|path| secrets::aliases_in(shadows, path))
    {
        name.add(bytes_of(alias));
    }
    Ok(name.finish())
}
