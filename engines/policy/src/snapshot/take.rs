//! Taking the snapshot with which a run begins.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use orka_host::Printable;
use orka_host::host_path::{self, is_within};

use super::content::Content;
use super::listing::{Directory, Entry, Kind, Listing};
use super::pins::Pins;
use super::prune;
use super::scan::scan;
use super::store::{self, Cause, Head, Scope, Snapshot, Store};
use super::tracking::{Place, Tracking};
use crate::context::Context;
use crate::shadow::Shadows;
use crate::trust::RunHistory;
use crate::{Caller, Error, Job, Snapshotting, files};

/// How much a snapshot may hold that git lacks.
const LIMIT: u64 = 512 << 20;
/// What a file takes on a disk at least. This limits the number of files too.
const SMALLEST_COPY: u64 = 4096;
const MOST_NAMED: usize = 3;

/// A snapshot that is still to be taken.
#[derive(Debug)]
pub struct Plan {
    /// A real path.
    pub project: PathBuf,
    program: OsString,
    scope: Scope,
    caller: Box<Caller>,
}

impl Plan {
    /// `None` if the job can change nothing of `project`. All paths are real.
    pub(crate) fn new(
        job: &Job,
        caller: &Caller,
        project: &Path,
        writable: &[&Path],
        shadows: &Shadows,
    ) -> Result<Option<Self>, Error> {
        let mut only = Vec::new();
        if !writable.iter().any(|tree| is_within(project, tree)) {
            let inside = writable.iter().filter(|tree| is_within(tree, project));
            only.extend(inside.map(|tree| tree.to_path_buf()));
            if only.is_empty() {
                return Ok(None);
            }
        }
        if job.snapshot == Snapshotting::ByDefault && !caller.records().can_be_kept() {
            (caller.notify)(&format!(
                "no snapshot is taken, so orka undo cannot take this run back: {} is not writable",
                Printable(caller.state_directory())
            ));
            return Ok(None);
        }
        let mut left_out = Vec::from_iter(shadows.hidden().map(|(path, _)| path.to_owned()));
        for own in [caller.state_directory(), caller.cache_home().join("orka")] {
            left_out.push(host_path::resolve_as_far_as_it_exists(&own)?.real);
        }
        left_out.retain(|path| is_within(path, project));
        let program = job.command.first().map(Path::new).and_then(Path::file_name);
        Ok(Some(Self {
            project: project.to_owned(),
            program: program.unwrap_or_default().to_owned(),
            scope: Scope {
                only,
                left_out,
                shadows: job.shadows.clone(),
                settings_files: job.settings_files.clone(),
            },
            caller: Box::new(caller.clone()),
        }))
    }

    pub(crate) fn take(&self, context: Context<'_>) -> io::Result<()> {
        let root = store::root(&self.caller).map_err(io::Error::other)?;
        let store = Store::of(&self.project, &root);
        let lock = store.lock()?;
        let mut snapshots = store.snapshots()?;
        let is_first = snapshots.is_empty();
        if is_first {
            lock.record_host_path(&self.project)?;
        }
        // Half a snapshot is of no use, and may be what has filled the disk.
        let added = self.add_to(&store, &snapshots, context);
        snapshots.push(added.inspect_err(|_| drop(prune::remove_unneeded(&store, &snapshots)))?);
        // What cannot be removed now only takes room until the next attempt.
        if prune::old_snapshots(&store, snapshots).unwrap_or(false) || is_first {
            let _ = prune::unused_stores(&root);
        }
        Ok(())
    }

    /// Adds a snapshot to `store`, which is locked and has `snapshots`.
    fn add_to(
        &self,
        store: &Store,
        snapshots: &[Snapshot],
        context: Context<'_>,
    ) -> io::Result<Snapshot> {
        let last = snapshots
            .iter()
            .rfind(|one| matches!(one.cause, Cause::Run(_)));
        let previous = files::usable(last.map(|last| store.listing(last)).transpose())?.flatten();
        let known = match &previous {
            Some(Listing::Tree(directories)) => &directories[..],
            _ => &[],
        };
        let runs = RunHistory::of(context.records).spans_over(&self.project);
        let number = store.next_number()?;
        let mut snapshot = Snapshot {
            number,
            time: SystemTime::now(),
            cause: Cause::Run(self.program.clone()),
            listing: number,
            scope: self.scope.clone(),
            head: None,
            packs: BTreeMap::new(),
            object_directories: Vec::new(),
            copied: 0,
        };
        let mut found = scan(
            &self.scope.area(&self.project),
            &Tracking::new(&self.caller, known, runs),
        )?;
        if let Some(checkout) = found.first().and_then(|(_, top)| top.git.checkout.as_ref()) {
            snapshot.head = Head::of(&checkout.repository)?;
        }
        pin_tracked(&mut found, store, last, &mut snapshot, context)?;
        let mut directories = Vec::from_iter(found.into_iter().map(|(directory, _)| directory));
        snapshot.copied = self.copy_the_rest(&mut directories, store)?;
        let listing = Listing::Tree(directories);
        if let Some(last) = last.filter(|_| previous.as_ref() == Some(&listing)) {
            snapshot.listing = last.listing;
        }
        store.add(&snapshot, &listing).map(|()| snapshot)
    }

    /// Copies the files that git lacks, smallest first, and names those that are left. Returns the bytes copied.
    fn copy_the_rest(&self, directories: &mut [Directory], store: &Store) -> io::Result<u64> {
        let (mut uncommitted, mut unreadable) = (Vec::<(PathBuf, &mut Entry)>::new(), Vec::new());
        for directory in directories {
            let path = Path::new(&directory.path);
            unreadable.extend(directory.is_unlisted.then(|| path.to_owned()));
            for (name, entry) in &mut directory.entries {
                if entry.kind == Kind::File
                    && matches!(entry.content, None | Some(Content::Copy(_)))
                {
                    uncommitted.push((path.join(name), entry));
                }
            }
        }
        uncommitted.sort_by_key(|(_, entry)| entry.size);
        let (mut total, mut copied, mut too_large) = (0u64, 0, Vec::new());
        for (path, entry) in uncommitted {
            total = total.saturating_add(entry.size.max(SMALLEST_COPY));
            if entry.content.is_some() {
                continue;
            } else if total > LIMIT {
                too_large.push(path);
            } else if store.copy_in(&self.project.join(&path), entry)? {
                copied += entry.size;
            } else {
                unreadable.push(path);
            }
        }
        too_large.reverse();
        self.name_missing(&too_large, &format!(
            "uncommitted files take more than its limit of {} MiB; commit the large ones, or list them in .gitignore",
            LIMIT >> 20
        ));
        self.name_missing(&unreadable, "it cannot read them");
        Ok(copied)
    }

    fn name_missing(&self, paths: &[PathBuf], reason: &str) {
        let mut names = Vec::from_iter(
            paths
                .iter()
                .take(MOST_NAMED)
                .map(|path| Printable(path).to_string()),
        );
        names.extend(
            (paths.len() > MOST_NAMED).then(|| format!("and {} more", paths.len() - MOST_NAMED)),
        );
        if !names.is_empty() {
            (self.caller.notify)(&format!(
                "orka undo cannot restore {}: the snapshot leaves them out, because {reason}",
                names.join(", ")
            ));
        }
    }
}

/// Pins the objects that hold tracked files. A file whose object is missing is left with no content.
fn pin_tracked(
    found: &mut [(Directory, Place<'_>)],
    store: &Store,
    last: Option<&Snapshot>,
    snapshot: &mut Snapshot,
    context: Context<'_>,
) -> io::Result<()> {
    // Each repository's objects are opened once, and closed before the next one's.
    let mut by_repository = BTreeMap::new();
    for (directory, place) in found {
        if let Some(checkout) = &place.git.checkout {
            let slot = by_repository.entry(&checkout.repository.common_dir);
            slot.or_insert((checkout, Vec::new()))
                .1
                .push((directory, &*place));
        }
    }
    for (git_dir, (checkout, directories)) in by_repository {
        let mut pins = Pins::open(store, &checkout.repository, context)?;
        pins.pin_packs()?;
        let (packs, hash_length) = (pins.packs(), pins.objects.hash_length as u8);
        // After a repack, a blob that the last snapshot had from a pack may be loose.
        let is_repacked = last
            .and_then(|last| last.packs.get(git_dir.as_os_str()))
            .is_none_or(|earlier| !earlier.is_subset(&packs));
        for (directory, place) in directories {
            let mut undecided = place.undecided.iter().peekable();
            let has_new_blobs = is_repacked || place.has_new_blobs;
            for (name, entry) in &mut directory.entries {
                if let Some((_, staged)) = undecided.next_if(|(other, _)| other == name) {
                    entry.content = pins.pin_file(&place.path.join(name), entry.size, *staged)?;
                } else if let Some(Content::Blob { id, .. }) = entry.content
                    && has_new_blobs
                    && !pins.pin_blob(id)?
                {
                    entry.content = None;
                }
            }
        }
        snapshot.packs.insert(git_dir.into(), packs);
        let directories = pins.objects.directories.into_iter();
        snapshot
            .object_directories
            .extend(directories.map(|path| (path.into(), hash_length)));
    }
    Ok(())
}
