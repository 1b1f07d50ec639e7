//! When sandboxes could write to a directory: one append-only file for each such directory.
//!
//! A record is two little-endian times in nanoseconds, on the clock that stamps files:
//!
//! | First | Second | Meaning |
//! |---|---|---|
//! | start | 0 | A run began |
//! | start | end | That run ended |
//! | 0 | time | No run was going on, so any that was killed had ended by then |
//!
//! The file has no lock. Appending is atomic, and the runs' own records say which are going on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use orka_host::user_file;
use rustix::fs::{Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::time::{ClockId, Timespec};

pub(crate) type Time = i64;

const RECORD_BYTES: usize = 16;
/// Past this size, some 5,000 runs, a journal is cut down to [`KEPT_SPANS`].
const COMPACT_AT_BYTES: u64 = 256 * 1024;
const KEPT_SPANS: usize = 2000;

pub(crate) fn time(seconds: i64, nanoseconds: i64) -> Time {
    seconds
        .saturating_mul(1_000_000_000)
        .saturating_add(nanoseconds)
}

pub(crate) fn now() -> Time {
    let now = rustix::time::clock_gettime(ClockId::Realtime);
    time(now.tv_sec, now.tv_nsec)
}

/// A journal that is open for appending.
#[derive(Debug)]
pub(crate) struct Journal {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
}

impl Journal {
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        let open = || {
            File::options()
                .read(true)
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&path)
        };
        let file = match (open(), path.parent()) {
            (Err(error), Some(directory)) if error.kind() == io::ErrorKind::NotFound => {
                user_file::make_private_directory(directory)?;
                open()
            }
            (other, _) => other,
        }?;
        Ok(Self { path, file })
    }

    /// Whether it has grown long, or a write to it was cut short.
    pub(crate) fn needs_compacting(&self) -> io::Result<bool> {
        let length = self.file.metadata()?.len();
        Ok(length % RECORD_BYTES as u64 != 0 || length > COMPACT_AT_BYTES)
    }

    /// Replaces the journal with a shorter one that covers no less. No other run may have been
    /// going on at `alone_at`, but one may have begun since.
    pub(crate) fn compact(&mut self, alone_at: Time) -> io::Result<()> {
        let mut content = Vec::new();
        self.file.read_to_end(&mut content)?;
        content.truncate(content.len() - content.len() % RECORD_BYTES);
        content.extend(encode([(0, alone_at)].into_iter()));
        let (open, ended): (Vec<_>, _) = decode(&content)
            .into_iter()
            .partition(|&(_, end)| end == Time::MAX);
        let open = open.into_iter().map(|(start, _)| (start, 0));
        user_file::replace(
            &self.path,
            &encode(merge(ended, KEPT_SPANS).into_iter().chain(open)),
        )?;
        let mut appended_meanwhile = Vec::new();
        self.file.read_to_end(&mut appended_meanwhile)?;
        *self = Self::open(self.path.clone())?;
        self.file.write_all(&appended_meanwhile)
    }

    /// Notes that a run has begun, and with `alone_at` that no other was going on at that time.
    pub(crate) fn begin(&self, start: Time, alone_at: Option<Time>) -> io::Result<()> {
        self.append(&encode(
            alone_at
                .map(|time| (0, time))
                .into_iter()
                .chain([(start, 0)]),
        ))
    }

    pub(crate) fn end(&self, start: Time, end: Time) -> io::Result<()> {
        self.append(&encode([(start, end)].into_iter()))
    }

    fn append(&self, records: &[u8]) -> io::Result<()> {
        (&self.file).write_all(records)?;
        match self.file.metadata()?.nlink() {
            // Another run has compacted it since it was opened.
            0 => Self::open(self.path.clone())?.append(records),
            _ => Ok(()),
        }
    }
}

/// Makes every later change to any file be stamped after every earlier one, where the kernel can
/// (Linux 6.13): it takes a fresh time, and keeps to it from then on, for a file that changes twice
/// within one tick and is looked at in between. Returns that stamp.
pub(crate) fn advance_stamps(file: &File) -> io::Result<Time> {
    let at = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
    let touch = || {
        rustix::fs::futimens(
            file,
            &Timestamps {
                last_access: at(UTIME_OMIT),
                last_modification: at(UTIME_NOW),
            },
        )?;
        file.metadata()
    };
    touch()?;
    let metadata = touch()?;
    Ok(time(metadata.ctime(), metadata.ctime_nsec()))
}

fn encode(records: impl Iterator<Item = (Time, Time)>) -> Vec<u8> {
    records
        .flat_map(|(first, second)| [first, second])
        .flat_map(Time::to_le_bytes)
        .collect()
}

/// The spans of time, ends included, in which a run was going on, in order of their start.
pub(super) fn spans(mut file: &File) -> io::Result<Vec<(Time, Time)>> {
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    Ok(decode(&content))
}

fn decode(content: &[u8]) -> Vec<(Time, Time)> {
    let mut spans = Vec::new();
    // Runs may start at the same stamp, so each has a count.
    let mut open = BTreeMap::<Time, usize>::new();
    for [first, second] in content.as_chunks::<8>().0.as_chunks::<2>().0 {
        match (Time::from_le_bytes(*first), Time::from_le_bytes(*second)) {
            (0, alone_at) => {
                let later = open.split_off(&alone_at);
                spans.extend(
                    std::mem::replace(&mut open, later)
                        .into_keys()
                        .map(|start| (start, alone_at)),
                );
            }
            (start, 0) => *open.entry(start).or_default() += 1,
            (start, end) => {
                spans.push((start, end));
                if let Some(others @ 1..) = open.remove(&start).map(|count| count - 1) {
                    open.insert(start, others);
                }
            }
        }
    }
    spans.extend(open.into_keys().map(|start| (start, Time::MAX)));
    spans.sort_unstable();
    spans
}

/// Closes the shortest gaps between `spans` until at most `most` remain.
fn merge(spans: Vec<(Time, Time)>, most: usize) -> Vec<(Time, Time)> {
    let join = |spans: Vec<(Time, Time)>, longest_gap: Time| {
        let mut joined: Vec<(Time, Time)> = Vec::new();
        for (start, end) in spans {
            match joined.last_mut() {
                Some((_, last_end)) if start.saturating_sub(*last_end) <= longest_gap => {
                    *last_end = end.max(*last_end)
                }
                _ => joined.push((start, end)),
            }
        }
        joined
    };
    let apart = join(spans, 0);
    let mut gaps: Vec<Time> = apart
        .windows(2)
        .map(|pair| pair[1].0.saturating_sub(pair[0].1))
        .collect();
    gaps.sort_unstable_by_key(|&gap| std::cmp::Reverse(gap));
    join(apart, gaps.get(most - 1).copied().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_killed_run_lasts_until_another_finds_itself_alone() {
        let records = [
            (10, 0),
            (10, 0),
            (10, 15),
            (20, 0),
            (20, 25),
            (0, 30),
            (31, 0),
        ];
        assert_eq!(
            decode(&encode(records.into_iter())),
            [(10, 15), (10, 30), (20, 25), (31, Time::MAX)]
        );
    }

    #[test]
    fn a_long_or_ragged_journal_is_compacted() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        for count in [3, 20_000] {
            let records = (1..=count).map(|run| (run * run * 10, run * run * 10 + 5));
            std::fs::write(&path, [encode(records), vec![7]].concat()).unwrap();
            let mut journal = Journal::open(path.clone()).unwrap();
            let opened_earlier = Journal::open(path.clone()).unwrap();
            assert!(journal.needs_compacting().unwrap());
            journal.compact(now()).unwrap();
            assert!(!journal.needs_compacting().unwrap());
            opened_earlier.end(now(), now()).unwrap();
            let spans = spans(&File::open(&path).unwrap()).unwrap();
            assert_eq!(
                (spans.len(), spans[0].0),
                (KEPT_SPANS.min(count as usize) + 1, 10)
            );
        }
    }

    proptest! {
        #[test]
        fn merging_never_uncovers_a_moment(runs in prop::collection::vec((0..1000i64, 0..40i64), 0..40), most in 1..10usize) {
            let mut spans: Vec<_> = runs.iter().map(|&(start, length)| (start, start + length)).collect();
            spans.sort_unstable();
            let merged = merge(spans.clone(), most);
            prop_assert!(merged.len() <= most);
            for (start, end) in spans {
                prop_assert!(merged.iter().any(|&(first, last)| first <= start && end <= last));
            }
        }
    }
}
