//! Repairing repositories that the command has cloned from a private git directory by its path.
//!
//! Such a clone copies the list of alternates and not the objects in them, and those directories
//! exist only in the sandbox. No program on the host writes such a line, so the clone is certain to
//! be the command's, and giving it its objects only completes the command's work.

use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::below;

use super::format::loose;
use super::{HOST_OBJECTS, REACHABLE, UNREACHABLE};
use crate::context::Context;
use crate::files::{self, bytes_of, path_of};

/// An alternate that names a directory of visible objects by its path in the sandbox.
pub(crate) struct SandboxAlternate {
    /// Where it really is.
    pub(crate) visible: PathBuf,
    /// The host's object directory that it stands for.
    objects: PathBuf,
}

/// Whether a clone has copied this line from the alternates of a private git directory.
pub(crate) fn is_borrowed(line: &[u8]) -> bool {
    let named = path_of(line);
    named.is_absolute()
        && named.iter().any(|part| part == HOST_OBJECTS)
        && [REACHABLE, UNREACHABLE]
            .iter()
            .any(|part| named.ends_with(part))
}

fn alternate(line: &[u8], context: Context<'_>) -> Option<SandboxAlternate> {
    let named = is_borrowed(line).then(|| files::normalize(path_of(line)))?;
    context.substitutes.iter().find_map(|substitute| {
        let inner = below(&named, &substitute.host.join(HOST_OBJECTS))?;
        Some(SandboxAlternate {
            visible: substitute.objects.as_ref()?.join(inner),
            objects: substitute.host.join(inner).with_file_name("objects"),
        })
    })
}

fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    files::lines(content).filter(|line| !line.is_empty())
}

/// The sandbox-only alternates of the clone whose common directory is `git_dir`.
pub(crate) fn sandbox_alternates(
    git_dir: &Path,
    context: Context<'_>,
) -> io::Result<Vec<SandboxAlternate>> {
    let alternates = files::text(&git_dir.join("objects/info/alternates"))?;
    Ok(lines(&alternates)
        .filter_map(|line| alternate(line, context))
        .collect())
}

/// Copies the borrowed objects into the clone whose common directory is `git_dir`. If one is the
/// stand-in for a secret, the clone borrows from the host's repository instead, which a sandbox
/// sees redacted.
pub(crate) fn complete(git_dir: &Path, hash_length: usize, context: Context<'_>) -> io::Result<()> {
    let (objects, file) = (
        git_dir.join("objects"),
        git_dir.join("objects/info/alternates"),
    );
    let (before, mut after) = (files::text(&file)?, Vec::new());
    for line in lines(&before) {
        let kept = match alternate(line, context) {
            None => line.to_vec(),
            Some(alternate) if copy_objects(&alternate.visible, &objects, hash_length)? => continue,
            Some(alternate) => bytes_of(&alternate.objects).to_vec(),
        };
        after.extend(kept.into_iter().chain([b'\n']));
    }
    match after[..] {
        _ if lines(&before).eq(lines(&after)) => Ok(()),
        [] => files::remove(&file),
        _ => files::replace(&file, &after),
    }
}

/// Returns false if one of the objects is a stand-in. They are copied, because through hard links a
/// later command could change the host's objects.
fn copy_objects(from: &Path, to: &Path, hash_length: usize) -> io::Result<bool> {
    let mut are_all_real = true;
    for id in loose::list(from, hash_length, |_| true)? {
        are_all_real &= loose::copy_verified(from, to, id, hash_length)?;
    }
    let mut packs = files::list(&from.join("pack"))?;
    packs.sort_by_key(|(path, _)| path.extension().is_some_and(|ending| ending == "idx"));
    for (path, _) in packs {
        if let Some((mut source, _)) = files::open_file(&path)? {
            let copy = to.join("pack").join(path_of(files::name_of(&path)));
            files::copy_read_only(&mut source, &copy)?;
        }
    }
    Ok(are_all_real)
}
