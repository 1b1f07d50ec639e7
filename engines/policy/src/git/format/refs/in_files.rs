//! Refs as git keeps them by default: a file each, or a line in `packed-refs`, and a file for each log.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use orka_host::host_path::below;
use rustix::fs::FileType;

use super::{LogEntry, Name, ROOT_REFS, Refs, Update, Value};
use crate::files::{self, Draft, LARGEST_DATA, StagingLog, Stamp, Stamps, bytes_of, path_of};
use crate::git::format::bytes::Bytes;
use crate::git::format::id::Id;
use crate::git::format::object_store::ObjectStore;

const PACKED: &str = "packed-refs";
/// From so many on, the first refs of a directory are written packed.
const MANY_REFS: usize = 32;

pub(super) struct Snapshot {
    packed_stamp: Stamp,
    packed: BTreeMap<Name, Value>,
    log_versions: BTreeMap<Name, u64>,
}

impl Snapshot {
    /// Git changes a ref by renaming, so directories are stamped and not each ref.
    pub(super) fn read(
        git_dir: &Path,
        hash_length: usize,
        values: &mut BTreeMap<Name, Value>,
        stamps: &mut Stamps,
    ) -> io::Result<Self> {
        // These logs can change while every ref stays as it is.
        for name in ["", "logs/HEAD", "logs/refs/stash"] {
            stamps.add(&orka_host::host_path::join(git_dir, name.as_ref()));
        }
        // Loose refs before packed ones, the direction in which git moves them.
        let mut loose =
            files::list_below(&git_dir.join("refs"), |directory| stamps.add(directory))?;
        loose.extend(ROOT_REFS.map(|name| git_dir.join(name)));
        let mut newer = Vec::new();
        for file in &loose {
            let name = bytes_of(below(file, git_dir).unwrap_or(file));
            newer.extend(read_loose(file, hash_length)?.map(|value| (name.to_vec(), value)));
        }
        let packed_stamp = files::stamp(&git_dir.join(PACKED));
        let content = files::read(&git_dir.join(PACKED), LARGEST_DATA)?.unwrap_or_default();
        let lines = files::lines(&content);
        let packed: BTreeMap<_, _> = lines
            .filter_map(|line| packed_ref(line, hash_length))
            .map(|(name, id)| (name.to_vec(), Value::Direct(id)))
            .collect();
        values.clone_from(&packed);
        values.extend(newer);

        let (logs, mut log_versions) = (git_dir.join("logs"), BTreeMap::new());
        for file in files::list_below(&logs, |_| {})? {
            let name = bytes_of(below(&file, &logs).unwrap_or(&file));
            log_versions.insert(name.to_vec(), version_of(&file)?);
        }
        Ok(Self {
            packed_stamp,
            packed,
            log_versions,
        })
    }

    pub(super) fn log_version(&self, name: &[u8]) -> u64 {
        self.log_versions.get(name).copied().unwrap_or(0)
    }

    pub(super) fn apply(
        &self,
        refs: &Refs,
        updates: &[Update],
        objects: &mut ObjectStore,
        staging: &StagingLog,
    ) -> io::Result<()> {
        let is_packable = |update: &&Update| {
            update.name.starts_with(b"refs/") && update.value.as_ref().and_then(Value::id).is_some()
        };
        let is_first = refs.values.is_empty() && updates.len() >= MANY_REFS;
        let (packable, single): (Vec<_>, Vec<_>) = updates
            .iter()
            .partition(|update| is_first && is_packable(update));
        let (deletions, others): (Vec<_>, Vec<_>) = single
            .into_iter()
            .partition(|update| update.value.is_none());
        self.pack(refs, &packable, objects, staging)?;
        // Deletions come first, since `a` may make way for `a/b`.
        let mut packed_stamp = self.packed_stamp;
        self.delete(refs, &deletions, &mut packed_stamp, staging)?;
        if is_first {
            packed_stamp = files::stamp(&refs.git_dir.join(PACKED));
        }
        others
            .into_iter()
            .try_for_each(|update| self.write(refs, update, packed_stamp, staging))
    }

    fn pack(
        &self,
        refs: &Refs,
        updates: &[&Update],
        objects: &mut ObjectStore,
        staging: &StagingLog,
    ) -> io::Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        let mut lines = BTreeMap::new();
        for update in updates {
            let id = update
                .value
                .as_ref()
                .and_then(Value::id)
                .unwrap_or_default();
            let hex = |id: Id| id.hex(refs.hash_length);
            let peeled = objects
                .peel(id)?
                .map_or_else(String::new, |peeled| format!("^{}\n", hex(peeled)));
            let start = hex(id) + " ";
            let line = [start.as_bytes(), &update.name, b"\n", peeled.as_bytes()];
            lines.insert(&update.name, line.concat());
            if let Some(log) = update.log.as_ref().filter(|log| !log.is_empty()) {
                files::replace(
                    &log_path(&refs.git_dir, &update.name),
                    &encode_log(log, refs.hash_length),
                )?;
            }
        }
        // Git would read any traits, but some libraries take only those that it writes.
        let mut content = b"# pack-refs with: peeled fully-peeled sorted \n".to_vec();
        content.extend(lines.into_values().flatten());
        replace_packed(&refs.git_dir, &content, self.packed_stamp, staging)
    }

    /// The packed entries go before the loose files, which would otherwise uncover older values.
    fn delete(
        &self,
        refs: &Refs,
        updates: &[&Update],
        packed_stamp: &mut Stamp,
        staging: &StagingLog,
    ) -> io::Result<()> {
        let git_dir = &refs.git_dir;
        let doomed: BTreeSet<&[u8]> = updates.iter().map(|update| &update.name[..]).collect();
        if doomed.iter().any(|name| self.packed.contains_key(*name)) {
            let content = files::read(&git_dir.join(PACKED), LARGEST_DATA)?.unwrap_or_default();
            let (mut kept, mut is_dropped) = (Vec::new(), false);
            for line in content.split_inclusive(|&byte| byte == b'\n') {
                // A line that starts so belongs to the one before.
                if !line.starts_with(b"^") {
                    is_dropped = packed_ref(line.trim_ascii_end(), refs.hash_length)
                        .is_some_and(|(name, _)| doomed.contains(name));
                }
                kept.extend_from_slice(if is_dropped { b"" } else { line });
            }
            replace_packed(git_dir, &kept, *packed_stamp, staging)?;
            *packed_stamp = files::stamp(&git_dir.join(PACKED));
        }
        for name in doomed {
            let (file, log) = (git_dir.join(path_of(name)), log_path(git_dir, name));
            let lock = staging.lock(&file, Draft::holding(&file, 0o666, b"")?)?;
            self.check_unchanged(refs, name, *packed_stamp)?;
            files::remove(&file)?;
            files::remove(&log)?;
            drop(lock);
            // As git does, this leaves `refs/heads` and its like.
            for (file, top) in [(file, git_dir.clone()), (log, git_dir.join("logs"))] {
                let may_go = |directory: &Path| {
                    below(directory, &top).is_some_and(|inner| inner.iter().count() > 2)
                };
                files::remove_empty_parents(file.parent().unwrap_or(&top), may_go);
            }
        }
        Ok(())
    }

    fn write(
        &self,
        refs: &Refs,
        update: &Update,
        packed_stamp: Stamp,
        staging: &StagingLog,
    ) -> io::Result<()> {
        let (git_dir, hash_length) = (&refs.git_dir, refs.hash_length);
        let content = match &update.value {
            Some(Value::Symbolic(target)) => [&b"ref: "[..], target, b"\n"].concat(),
            value => {
                let id = value.as_ref().and_then(Value::id).unwrap_or_default();
                (id.hex(hash_length) + "\n").into_bytes()
            }
        };
        let (file, log) = (
            git_dir.join(path_of(&update.name)),
            log_path(git_dir, &update.name),
        );
        // Git leaves the directory of a deleted `a/b` behind at times, in the way of `a`.
        for path in [&file, &log]
            .into_iter()
            .filter(|_| !refs.values.contains_key(&update.name))
        {
            files::remove_empty_parents(path, |directory| directory == path);
        }
        let entries = update
            .log
            .as_ref()
            .filter(|entries| !entries.is_empty() || self.log_version(&update.name) != 0);
        let log_draft = entries
            .map(|entries| Draft::holding(&log, 0o666, &encode_log(entries, hash_length)))
            .transpose()?;
        let lock = staging.lock(&file, Draft::holding(&file, 0o666, &content)?)?;
        self.check_unchanged(refs, &update.name, packed_stamp)?;
        if let Some(draft) = log_draft {
            staging.lock(&log, draft)?.commit()?;
        }
        if update.value.as_ref() == refs.values.get(&update.name) {
            Ok(())
        } else {
            lock.commit()
        }
    }

    /// To be called with the ref's lock held.
    fn check_unchanged(&self, refs: &Refs, name: &[u8], packed_stamp: Stamp) -> io::Result<()> {
        let file = refs.git_dir.join(path_of(name));
        let is_same = match read_loose(&file, refs.hash_length)? {
            // A broken ref was read as none.
            Some(value) => refs.values.get(name) == Some(&value).filter(|value| value.is_valid()),
            None => {
                self.packed.get(name).filter(|value| value.is_valid()) == refs.values.get(name)
                    && packed_stamp.looks_like(files::stamp(&refs.git_dir.join(PACKED)))
            }
        };
        let is_same =
            is_same && version_of(&log_path(&refs.git_dir, name))? == self.log_version(name);
        if is_same {
            Ok(())
        } else {
            Err(files::busy(&file))
        }
    }
}

fn replace_packed(
    git_dir: &Path,
    content: &[u8],
    expected: Stamp,
    staging: &StagingLog,
) -> io::Result<()> {
    let file = git_dir.join(PACKED);
    let draft = Draft::holding(&file, 0o666, content)?;
    staging.replace_if_unchanged(&file, draft, expected)
}

/// One that cannot be read has the null id, which is not valid.
fn read_loose(file: &Path, hash_length: usize) -> io::Result<Option<Value>> {
    let content = match files::read(file, 4096) {
        Ok(None) => return Ok(None),
        Err(error)
            if files::is_system_failure(&error) && error.kind() != io::ErrorKind::FileTooLarge =>
        {
            return Err(error);
        }
        Err(_) if files::kind(file)? == Some(FileType::Directory) => return Ok(None),
        read => read.ok().flatten().unwrap_or_default(),
    };
    Ok(Some(match content.strip_prefix(b"ref:") {
        Some(target) => Value::Symbolic(target.trim_ascii().to_vec()),
        None => Value::Direct(Id::from_hex(&content, hash_length).unwrap_or_default()),
    }))
}

fn packed_ref(line: &[u8], hash_length: usize) -> Option<(&[u8], Id)> {
    let id = Id::from_hex(line, hash_length)?;
    Some((line[2 * hash_length..].strip_prefix(b" ")?, id))
}

fn log_path(git_dir: &Path, name: &[u8]) -> std::path::PathBuf {
    git_dir.join("logs").join(path_of(name))
}

/// A log only grows, unless it is replaced.
fn version_of(log: &Path) -> io::Result<u64> {
    Ok(files::status(log)?
        .filter(|found| found.is_file())
        .map_or(0, |found| {
            let mut hash = DefaultHasher::new();
            (found.ino(), found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hash);
            hash.finish() | 1
        }))
}

pub(super) fn read_log(
    git_dir: &Path,
    name: &[u8],
    hash_length: usize,
) -> io::Result<Vec<LogEntry>> {
    let content = files::read(&log_path(git_dir, name), LARGEST_DATA)?.unwrap_or_default();
    let parse = |line: &[u8]| {
        let mut rest = Bytes(line.strip_suffix(b"\n")?);
        let mut id = || Id::from_hex(rest.until(b' ')?, hash_length);
        Some(LogEntry {
            old: id()?,
            new: id()?,
            rest: rest.0.to_vec(),
        })
    };
    Ok(content
        .split_inclusive(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect())
}

fn encode_log(log: &[LogEntry], hash_length: usize) -> Vec<u8> {
    let line = |entry: &LogEntry| {
        let ids = format!(
            "{} {} ",
            entry.old.hex(hash_length),
            entry.new.hex(hash_length)
        );
        [ids.as_bytes(), &entry.rest, b"\n"].concat()
    };
    log.iter().flat_map(line).collect()
}
