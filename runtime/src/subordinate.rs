//! The caller's subordinate ids, as in subuid(5), with which a sandbox can have several users.

use std::fs::{File, Metadata, read_to_string};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use orka_host::Printable;

use crate::Failure;
use crate::sandbox::{IdRange, IdRanges, User};

/// With the caller's own, this is enough for the ids from 0 to 65535.
const COUNT: u32 = 65535;
/// How an id shows that a user namespace does not map.
const OVERFLOW: u32 = 65534;
/// Root needs no allotment. These lie above the ranges that systemd and shadow-utils hand out.
const FIRST_FOR_ROOT: u32 = 0x7000_0000;

/// The ids that the caller may map into a user namespace besides its own.
#[derive(Clone, Copy, Debug)]
pub struct SubordinateIds {
    first_uid: u32,
    first_gid: u32,
}

/// Why the caller has no subordinate ids. Its text has the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Missing {
    /// One of the two files has no range for the caller.
    #[error(
        "{file} has no {COUNT} subordinate ids for {user}; have root run: usermod --add-subuids FIRST-LAST --add-subgids FIRST-LAST {user}"
    )]
    Allotment {
        /// The file's path.
        file: &'static str,
        /// The caller's name.
        user: String,
    },
    /// The programs that map the ids are not installed.
    #[error("subordinate ids need newuidmap and newgidmap; install uidmap or shadow-utils")]
    Programs,
    /// The caller is in a user namespace that lacks the ids, or may gain no privilege.
    #[error("subordinate ids cannot be used in this container or sandbox; run it outside")]
    Confined,
}

impl SubordinateIds {
    /// The highest id that [`SubordinateIds::ranges`] always maps.
    pub const HIGHEST: u32 = COUNT - 1;

    /// Reads `/etc/subuid` and `/etc/subgid`.
    pub fn of_caller() -> Result<Self, Missing> {
        let uid = rustix::process::geteuid().as_raw();
        let user = name_of(uid);
        let first = |file, own_map| {
            let allotted = first_allotted(&read_to_string(file).unwrap_or_default(), uid, &user);
            match allotted.or((uid == 0).then_some(FIRST_FOR_ROOT)) {
                Some(first) if is_mapped(own_map, first) => Ok(first),
                Some(_) => Err(Missing::Confined),
                None => Err(Missing::Allotment {
                    file,
                    user: Printable(&user).to_string(),
                }),
            }
        };
        let ids = Self {
            first_uid: first("/etc/subuid", "/proc/self/uid_map")?,
            first_gid: first("/etc/subgid", "/proc/self/gid_map")?,
        };
        let path = std::env::var_os("PATH").unwrap_or(crate::DEFAULT_PATH.into());
        let is_installed =
            |name| std::env::split_paths(&path).any(|directory| directory.join(name).is_file());
        match uid {
            0 => Ok(ids),
            _ if !["newuidmap", "newgidmap"].into_iter().all(is_installed) => {
                Err(Missing::Programs)
            }
            // The two programs would get no privilege.
            _ if rustix::thread::no_new_privs() == Ok(true) => Err(Missing::Confined),
            _ => Ok(ids),
        }
    }

    /// The maps in which the caller appears as `user`, and all other ids are subordinate ones.
    pub fn ranges(self, user: &User) -> IdRanges {
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        IdRanges {
            users: around(user.uid, uid.as_raw(), self.first_uid),
            groups: around(user.gid, gid.as_raw(), self.first_gid),
        }
    }

    /// Runs `work` in a new process, which is all-powerful over the files of the caller and of these
    /// ids. It sees them as [`SubordinateIds::ranges`] maps them for `user`.
    ///
    /// The process is forked, so `work` must take no lock that another thread may hold.
    pub fn with_privilege(
        self,
        user: &User,
        work: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), Failure> {
        crate::launch::in_user_namespace(&self.ranges(user), work, |_| Ok(()))
    }

    /// Whether a file belongs to one of these ids.
    pub fn own(self, file: &Metadata) -> bool {
        (self.first_uid..self.first_uid + COUNT).contains(&file.uid())
    }

    /// Gives the caller the files in `trees` that belong to these ids, and have changed since
    /// `since`. A tree is passed over if a process holds a `flock` on its top.
    pub fn take_back(self, trees: &[PathBuf], since: SystemTime) -> Result<(), Failure> {
        // A file's stamp lags behind the clock.
        let since = since
            .duration_since(SystemTime::UNIX_EPOCH)
            .map_or(0, |time| time.as_secs() as i64 - 1);
        let is_in_use = |tree: &PathBuf| {
            let lock = tree
                .is_dir()
                .then(|| File::open(tree).map(|top| top.try_lock()));
            matches!(lock, Some(Ok(Err(std::fs::TryLockError::WouldBlock))))
        };
        self.with_privilege(&User { uid: 0, gid: 0 }, || {
            let mut pending = Vec::from_iter(trees.iter().filter(|tree| !is_in_use(tree)).cloned());
            while let Some(path) = pending.pop() {
                // The host may remove files meanwhile, and other users' files cannot be changed.
                let Ok(found) = path.symlink_metadata() else {
                    continue;
                };
                // A file of the caller's that is in another of the caller's groups stays there.
                if (found.uid() != 0 || ![0, OVERFLOW].contains(&found.gid()))
                    && found.ctime() >= since
                {
                    let _ = std::os::unix::fs::lchown(&path, Some(0), Some(0));
                }
                if let Some(Ok(entries)) = found.is_dir().then(|| path.read_dir()) {
                    pending.extend(entries.flatten().map(|entry| entry.path()));
                }
            }
            Ok(())
        })
    }
}

/// A static program has no name services, so a user from a directory is known only by `USER`.
fn name_of(uid: u32) -> String {
    let (accounts, uid) = (read_to_string("/etc/passwd"), uid.to_string());
    let name = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)? == uid).then(|| name.to_owned())
    };
    let known = accounts.unwrap_or_default().lines().find_map(name);
    known.or_else(|| std::env::var("USER").ok()).unwrap_or(uid)
}

fn first_allotted(allotments: &str, uid: u32, user: &str) -> Option<u32> {
    allotments.lines().find_map(|line| {
        let [owner, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (first, count) = (first.parse::<u32>().ok()?, count.parse::<u32>().ok()?);
        let is_ours = owner == user || owner.parse() == Ok(uid);
        (is_ours && count >= COUNT && first.checked_add(COUNT).is_some()).then_some(first)
    })
}

/// Whether the id map in the file `own_map` has all the ids from `first` on.
fn is_mapped(own_map: &str, first: u32) -> bool {
    let covers = |line: &str| {
        let numbers = line.split_ascii_whitespace().flat_map(str::parse::<u64>);
        matches!(Vec::from_iter(numbers)[..], [inside, _, count]
            if inside <= first.into() && u64::from(first + COUNT) <= inside + count)
    };
    read_to_string(own_map).is_ok_and(|map| map.lines().any(covers))
}

/// The caller's `own` id appears as `inside`. The ids below and above that start at `first`.
fn around(inside: u32, own: u32, first: u32) -> Vec<IdRange> {
    let below = inside.min(COUNT);
    let ranges = [
        (0, first, below),
        (inside, own, 1),
        (below + 1, first + below, COUNT - below),
    ];
    let range = |(inside, outside, count)| {
        (count > 0).then_some(IdRange {
            inside,
            outside,
            count,
        })
    };
    ranges.into_iter().filter_map(range).collect()
}
