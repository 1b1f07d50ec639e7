//! A stack of reftables. A change is one more table; git merges them when it next writes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

use orka_host::user_file;

use super::table::Table;
use super::{LogEntry, Name, Update, Value};
use crate::files::{self, Draft, LARGEST_DATA, LARGEST_TEXT, StagingLog, Stamps, path_of};
use crate::git::format::object_store::ObjectStore;

pub(super) const LIST: &str = "reftable/tables.list";
/// A table of ours has one block of each kind, and a block holds less than 16 MiB.
const LARGEST_TABLE: usize = 8 << 20;

pub(super) struct Stack {
    /// The content of `tables.list`.
    list: Vec<u8>,
    next_index: u64,
    /// For each ref, by update index.
    logs: BTreeMap<Name, BTreeMap<u64, LogEntry>>,
}

impl Stack {
    pub(super) fn read(
        git_dir: &Path,
        hash_length: usize,
        values: &mut BTreeMap<Name, Value>,
        stamps: &mut Stamps,
    ) -> io::Result<Self> {
        stamps.add(&git_dir.join(LIST));
        let list = files::read(&git_dir.join(LIST), LARGEST_TEXT)?.unwrap_or_default();
        let (mut next_index, mut logs) = (1, BTreeMap::<_, BTreeMap<_, _>>::new());
        for name in files::lines(&list).filter(|name| !name.is_empty()) {
            let path = git_dir.join("reftable").join(path_of(name));
            if name.contains(&b'/') {
                return Err(files::damaged(&git_dir.join(LIST)));
            }
            let Some(content) = files::read(&path, LARGEST_DATA)? else {
                // A git that merges tables replaces the list before it removes them.
                let file = git_dir.join(LIST);
                return Err(match files::read(&file, LARGEST_TEXT)? {
                    Some(now) if now == list => files::damaged(&file),
                    _ => files::busy(&path),
                });
            };
            let table = Table::parse(&content, hash_length).ok_or_else(|| files::damaged(&path))?;
            next_index = table.last_index.max(next_index - 1).min(u64::MAX >> 1) + 1;
            for (name, value) in table.refs {
                match value {
                    Some((value, _)) => values.insert(name, value),
                    None => values.remove(&name),
                };
            }
            for ((name, index), entry) in table.logs {
                let log = logs.entry(name).or_default();
                match entry {
                    Some(entry) => log.insert(index, entry),
                    None => log.remove(&index),
                };
            }
        }
        logs.retain(|_, log| !log.is_empty());
        Ok(Self {
            list,
            next_index,
            logs,
        })
    }

    pub(super) fn log_version(&self, name: &[u8]) -> u64 {
        self.logs.get(name).map_or(0, |log| {
            let mut hash = DefaultHasher::new();
            log.hash(&mut hash);
            hash.finish() | 1
        })
    }

    /// An entry without ids only says that the log exists.
    pub(super) fn log(&self, name: &[u8]) -> Vec<LogEntry> {
        let entries = self.logs.get(name).into_iter().flat_map(BTreeMap::values);
        entries
            .filter(|entry| !(entry.old.is_null() && entry.new.is_null()))
            .cloned()
            .collect()
    }

    pub(super) fn apply(
        &self,
        git_dir: &Path,
        updates: &[Update],
        objects: &mut ObjectStore,
        staging: &StagingLog,
    ) -> io::Result<()> {
        let (mut tables, mut size) = (vec![Table::starting_at(self.next_index)], 0);
        for update in updates {
            let peeled = update
                .value
                .as_ref()
                .and_then(Value::id)
                .map(|id| objects.peel(id))
                .transpose()?;
            let (stale, fresh) = self.log_changes(update);
            let records = stale.into_iter().map(|index| (Some(index), None));
            let mut records = records.chain(fresh.iter().map(|entry| (None, Some(entry.clone()))));
            let mut own = Some(update.value.clone().map(|value| (value, peeled.flatten())));
            let mut next_log_index = tables[tables.len() - 1].first_index;
            loop {
                if size > LARGEST_TABLE {
                    next_log_index = tables[tables.len() - 1].last_index + 1;
                    tables.push(Table::starting_at(next_log_index));
                    size = 0;
                }
                let last = tables.len() - 1;
                let table = &mut tables[last];
                size += update.name.len() + 300;
                if let Some(value) = own.take() {
                    table.refs.insert(update.name.clone(), value);
                    continue;
                }
                let Some((index, entry)) = records.next() else {
                    break;
                };
                let index = index.unwrap_or_else(|| {
                    table.last_index = table.last_index.max(next_log_index);
                    next_log_index += 1;
                    next_log_index - 1
                });
                size += entry.as_ref().map_or(0, |entry| entry.rest.len().min(4096));
                table.logs.insert((update.name.clone(), index), entry);
            }
        }
        self.append(git_dir, &tables, objects.hash_length, staging)
    }

    /// The update indexes of the entries to delete, and the entries to add.
    fn log_changes<'a>(&self, update: &'a Update) -> (Vec<u64>, &'a [LogEntry]) {
        let all = || {
            self.logs
                .get(&update.name)
                .into_iter()
                .flat_map(BTreeMap::keys)
                .copied()
                .collect()
        };
        match &update.log {
            _ if update.value.is_none() => (all(), &[]),
            None => (Vec::new(), &[]),
            Some(log) => match log.strip_prefix(&self.log(&update.name)[..]) {
                Some(added) => (Vec::new(), added),
                None => (all(), log),
            },
        }
    }

    fn append(
        &self,
        git_dir: &Path,
        tables: &[Table],
        hash_length: usize,
        staging: &StagingLog,
    ) -> io::Result<()> {
        let (file, mut list, mut drafts) = (git_dir.join(LIST), self.list.clone(), Vec::new());
        for table in tables {
            let name = format!(
                "0x{:012x}-0x{:012x}-{:08x}.ref",
                table.first_index,
                table.last_index,
                user_file::unique() as u32
            );
            let path = file.with_file_name(&name);
            drafts.push((
                Draft::holding(&path, 0o666, &table.encode(hash_length)?)?,
                path,
            ));
            list.extend(name.bytes().chain([b'\n']));
        }
        let lock = staging.lock(&file, Draft::holding(&file, 0o666, &list)?)?;
        if files::read(&file, LARGEST_TEXT)?.unwrap_or_default() != self.list {
            return Err(files::busy(&file));
        }
        drafts
            .iter()
            .try_for_each(|(draft, path)| draft.link(path).map(drop))?;
        lock.commit()
    }
}
