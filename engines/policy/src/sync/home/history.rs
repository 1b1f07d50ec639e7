//! An agent's records of its conversations, which can be large and grow all the time.
//!
//! So the two sides share each file through a hard link, and a pass reads none of them. Only the
//! names are carried across, and only those of regular files: a link that a command has made could
//! lead the agent on the host to read or write anywhere. Where the two sides are on different
//! filesystems, a file is copied whenever it has changed.
//!
//! A file that the command removes stays on the host, and stays out of the copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use orka_host::host_path;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::HomeCopy;
use crate::files::{self, Stamps, bytes_of, path_of};
use crate::home::{Pattern, parts_of};
use crate::sync::Pass;

/// A session names its project within so many bytes.
const HEAD_BYTES: u64 = 2048;

/// Each file on the host and in the copy, as of the last pass.
pub(super) type Base = BTreeMap<Vec<u8>, [Option<Version>; 2]>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    inode: (u64, u64),
    content: (u64, i64, i64),
}

fn version_of(path: &Path) -> io::Result<Option<Version>> {
    let found = files::status(path)?.filter(|found| found.is_file());
    Ok(found.map(|found| Version {
        inode: (found.dev(), found.ino()),
        content: (found.len(), found.mtime(), found.mtime_nsec()),
    }))
}

fn are_linked([host, copy]: [Option<Version>; 2]) -> bool {
    host.zip(copy)
        .is_some_and(|(host, copy)| host.inode == copy.inode)
}

pub(super) fn synchronize(
    own: &HomeCopy,
    copy: &Path,
    pass: &Pass<'_>,
    stamps: &mut Stamps,
    base: &mut Base,
) -> io::Result<()> {
    let patterns = Vec::from_iter(own.home.history.iter().chain(&own.home.sessions));
    let records = pass.context.records;
    // The user may have moved a directory of the host's elsewhere, and left a link.
    let follow = |directory: &Path| {
        let found = host_path::resolve_as_far_as_it_exists(directory).ok()?;
        (!found.links.iter().any(|link| records.suspects(&link.path))).then_some(found.real)
    };
    let listings = [
        list(&own.home.host, &patterns, &follow, stamps)?,
        list(copy, &patterns, &|_| None, stamps)?,
    ];
    let mut outcome = Ok(());
    for name in BTreeSet::from_iter(listings.iter().flat_map(BTreeMap::keys)) {
        let known = base.get(bytes_of(name)).copied();
        // It is another project's, or the command has removed it.
        if known.is_some() && !listings[1].contains_key(name) {
            continue;
        }
        let new_place =
            || Some(follow(own.home.host.join(name).parent()?)?.join(name.file_name()?));
        let Some(on_host) = listings[0].get(name).cloned().or_else(new_place) else {
            continue;
        };
        match reconcile(own, name, [on_host, copy.join(name)], known, pass, stamps) {
            Ok(None) => {}
            Ok(Some(now)) => drop(base.insert(bytes_of(name).to_vec(), now)),
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    base.retain(|name, _| listings.iter().any(|side| side.contains_key(path_of(name))));
    outcome
}

/// Returns what to remember of the file, unless the base is to stay as it is.
fn reconcile(
    own: &HomeCopy,
    name: &Path,
    paths: [PathBuf; 2],
    known: Option<[Option<Version>; 2]>,
    pass: &Pass<'_>,
    stamps: &mut Stamps,
) -> io::Result<Option<[Option<Version>; 2]>> {
    let read = || io::Result::Ok([version_of(&paths[0])?, version_of(&paths[1])?]);
    let (mut now, known) = (read()?, known.unwrap_or_default());
    if are_linked(now) {
        return Ok(Some(now));
    }
    // What is written to a shared inode is on both sides already.
    let has_changed = |side: usize| match are_linked(known) {
        true => now[side].map(|now| now.inode) != known[side].map(|known| known.inode),
        false => now[side] != known[side],
    };
    let from = match now {
        [Some(host), Some(copy)] if host.content == copy.content => None,
        [Some(_), _] if has_changed(0) => Some(0),
        [_, Some(_)] if has_changed(1) => Some(1),
        [None, Some(_)] => return files::remove(&paths[1]).map(|()| None),
        _ => None,
    };
    if from == Some(0) && !pass.imports() {
        return Ok(None);
    }
    if now[0].is_some() && known[1].is_none() {
        match is_of_project(own, name, &paths[0])? {
            Some(true) => {}
            Some(false) => return Ok(Some([now[0], None])),
            None => {
                stamps.add(&paths[0]);
                return Ok(None);
            }
        }
    }
    if let Some(from) = from {
        // Taken first, so that a write during the copying is seen by the next pass.
        stamps.add(&paths[from]);
        files::share(&paths[from], &paths[1 - from], &pass.staging)?;
        now[1 - from] = version_of(&paths[1 - from])?;
    }
    if !are_linked(now) {
        paths.iter().for_each(|path| stamps.add(path));
    }
    Ok(Some(now))
}

/// Whether the host's file `name` is for this project's sandbox to see. `None` while it is empty.
fn is_of_project(own: &HomeCopy, name: &Path, path: &Path) -> io::Result<Option<bool>> {
    let parts = parts_of(name);
    if own
        .home
        .history
        .iter()
        .any(|pattern| pattern.covers(&parts))
    {
        return Ok(Some(true));
    }
    let mut head = vec![b' '];
    if let Some((file, _)) = files::usable(files::open_file(path))?.flatten() {
        file.take(HEAD_BYTES).read_to_end(&mut head)?;
    }
    head.push(b'\n');
    let project = bytes_of(&own.project);
    let is_whole =
        |at: usize| b" \"".contains(&head[at - 1]) && b"\"\n".contains(&head[at + project.len()]);
    let hash = format!("\"{:x}\"", Sha256::digest(project));
    Ok((head.len() > 2).then(|| {
        memmem::find_iter(&head[..head.len() - 1], project).any(is_whole)
            || memmem::find(&head, hash.as_bytes()).is_some()
    }))
}

/// The regular files below `root` that one of the `patterns` matches exactly, each with its real
/// path. `follow` says where a link in place of a directory leads, if it is to be entered.
fn list(
    root: &Path,
    patterns: &[&Pattern],
    follow: &dyn Fn(&Path) -> Option<PathBuf>,
    stamps: &mut Stamps,
) -> io::Result<BTreeMap<PathBuf, PathBuf>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![(PathBuf::new(), root.to_owned())]);
    while let Some((parent, directory)) = pending.pop().filter(|_| !patterns.is_empty()) {
        stamps.add(&directory);
        for (path, kind) in files::list_if_usable(&directory)? {
            let name = parent.join(path.file_name().unwrap_or_default());
            let parts = parts_of(&name);
            let mut ahead = patterns
                .iter()
                .filter(|pattern| pattern.leads_through(&parts));
            let is_file = kind == FileType::RegularFile;
            match kind {
                _ if !ahead.any(|pattern| pattern.covers(&parts) == is_file) => {}
                FileType::RegularFile => drop(found.insert(name, path)),
                FileType::Directory => pending.push((name, path)),
                FileType::Symlink => pending.extend(follow(&path).map(|real| (name, real))),
                _ => {}
            }
        }
    }
    Ok(found)
}
