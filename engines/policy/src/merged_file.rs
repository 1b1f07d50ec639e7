//! A JSON file of an agent's in which logins sit beside commands to run.
//!
//! All sandboxes share one copy. Before and after each run it is merged with the host's file, against
//! what that file held at the last merge. Only keys known to be harmless ever reach the host.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use orka_host::FileError;
use orka_host::user_file::{self, create, replace};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

const LARGEST_FILE: u64 = 256 << 20;
pub const EMPTY: &[u8] = b"{}\n";

/// Where a change made in the sandbox goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    /// To the host.
    Shared,
    /// To later sandboxes only.
    Inside,
    Dropped,
    /// It is an object whose keys are judged one by one.
    ByKey,
}

/// Judges the new value at these keys; `None` is a removal.
pub type Policy = fn(&[&str], Option<&Value>) -> Flow;

#[derive(Clone, Debug)]
pub struct MergedFile {
    /// A real path.
    pub host: PathBuf,
    pub copy: PathBuf,
    pub policy: Policy,
    /// Whether the host's file is a mount point in other runs, which replacing it would unmount.
    pub is_mounted_on: bool,
}

impl MergedFile {
    pub(crate) fn synchronize(&self) -> Result<(), FileError> {
        let failed = |path: &Path| FileError::of("update", path.to_owned());
        let open = || File::options().read(true).write(true).open(&self.copy);
        let copy = open().or_else(|error| {
            // It is missing, or a command has changed its mode.
            if !matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) {
                return Err(error);
            }
            let _ = fs::remove_file(&self.copy);
            let _ = fs::remove_file(self.record());
            create(&self.copy, EMPTY).and_then(|_| open())
        });
        let copy = copy
            .and_then(|copy| copy.lock().map(|()| copy))
            .map_err(failed(&self.copy))?;
        let host = read(&self.host)
            .map_err(failed(&self.host))?
            .unwrap_or_else(|| EMPTY.into());
        let own = match user_file::read_to_limit(&copy, host.len() as u64, LARGEST_FILE) {
            // Too large, and so as good as damaged.
            Err(error) if error.raw_os_error().is_none() => Vec::new(),
            own => own.map_err(failed(&self.copy))?,
        };
        let record = read(&self.record())
            .map_err(failed(&self.record()))?
            .unwrap_or_default();
        let (own_hash, base) = record.split_at_checked(32).unwrap_or((&[], &own));
        if base == host && own_hash == &Sha256::digest(&own)[..] {
            return Ok(());
        }

        let (new_host, new_own) = merge_files(self.policy, base, &host, &own);
        if new_host != host {
            self.write_host(&new_host).map_err(failed(&self.host))?;
        }
        if new_own != own {
            overwrite(&copy, &new_own).map_err(failed(&self.copy))?;
        }
        replace(
            &self.record(),
            &[&Sha256::digest(&new_own)[..], &new_host].concat(),
        )
        .map_err(failed(&self.record()))
    }

    /// Holds the hash of the copy, then the host's content, as of the last merge.
    fn record(&self) -> PathBuf {
        self.copy.with_added_extension("merged")
    }

    fn write_host(&self, content: &[u8]) -> io::Result<()> {
        if self.is_mounted_on {
            overwrite(&File::options().write(true).open(&self.host)?, content)
        } else {
            replace(&self.host, content)
        }
    }
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match user_file::read(path, LARGEST_FILE + 32) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(|(content, _)| Some(content)),
    }
}

/// The part that needs new space goes first, so that a full disk leaves the old content.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    let (head, tail) = content.split_at(content.len().min(length as usize));
    file.write_all_at(tail, length)
        .inspect_err(|_| drop(file.set_len(length)))?;
    file.write_all_at(head, 0)?;
    file.set_len(content.len() as u64)
}

/// The new content of the host's file and of the copy. What is not JSON gives way to the host's.
fn merge_files(policy: Policy, base: &[u8], host: &[u8], own: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let parse = |bytes| serde_json::from_slice(bytes).ok().filter(Value::is_object);
    let [Some(base_value), Some(host_value), Some(own_value)] = [base, host, own].map(parse) else {
        return (host.into(), host.into());
    };
    let merged = merge(
        policy,
        &[],
        [&base_value, &host_value, &own_value].map(Some),
    );
    let text = |value: Option<Value>| match value {
        Some(value) if value == host_value => host.into(),
        Some(value) if value == own_value => own.into(),
        other => format!("{:#}\n", other.unwrap_or_default()).into_bytes(),
    };
    let [new_host, new_own] = merged;
    // The host never gets the copy's bytes, which another parser might read differently.
    let new_host = new_host.filter(|value| *value != host_value);
    (
        new_host.map_or_else(|| host.into(), |value| format!("{value:#}\n").into_bytes()),
        text(new_own),
    )
}

/// The host's and the copy's new values. Where both have changed, the host wins.
fn merge(policy: Policy, keys: &[&str], sides: [Option<&Value>; 3]) -> [Option<Value>; 2] {
    let [base, host, own] = sides;
    let chosen = match policy(keys, own) {
        _ if own == base => [host, host],
        Flow::ByKey if own.is_some() && sides.iter().flatten().all(|side| side.is_object()) => {
            let names: BTreeSet<&String> = sides
                .iter()
                .flatten()
                .filter_map(|side| side.as_object())
                .flat_map(Map::keys)
                .collect();
            let mut merged = [Map::new(), Map::new()];
            for name in names {
                let values = merge(
                    policy,
                    &[keys, &[name]].concat(),
                    sides.map(|side| side?.get(name)),
                );
                for (object, value) in merged.iter_mut().zip(values) {
                    object.extend(value.map(|value| (name.clone(), value)));
                }
            }
            return merged
                .map(|object| (host.is_some() || !object.is_empty()).then_some(object.into()));
        }
        Flow::Shared if host == base => [own, own],
        Flow::Inside if host == base => [host, own],
        _ => [host, host],
    };
    chosen.map(Option::<&Value>::cloned)
}
