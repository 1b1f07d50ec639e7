//! What launches may leave behind: processes, files, mounts and cgroups.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::WaitOptions;

use crate::support::{World, eventually};

/// What exists at one moment.
pub struct Inventory {
    children: BTreeSet<String>,
    things: BTreeSet<PathBuf>,
}

impl Inventory {
    pub fn take(world: &World) -> Self {
        let mut things = BTreeSet::new();
        add_below(&world.home, true, &mut things);
        // A project has a few of each, some of them made only by a later launch.
        for (records, most) in [
            ("~/.cache/orka/git-v2", 8),
            ("~/.local/state/orka/runs-v1", 8),
            ("~/.local/state/orka/git-authors-v1", 8),
            // One for each run at a time, until they have been unused for a minute.
            ("~/.local/state/orka/running-v1", 80),
            // The last five, and one for each other run that was going on when the last began.
            ("~/.local/state/orka/sandboxes-v1", 80),
            ("~/.cache/orka/scratch-v1", 2000),
            ("~/.cache/orka/toolchains-v1", 8),
            ("~/.cache/orka/etc-v1", 4 * entries_in_etc()),
            ("~/.local/state/orka/private-v2", 100),
            // Each run of an agent adds a snapshot, and the oldest are pruned.
            ("~/.local/state/orka/snapshots-v1", 300),
        ] {
            let records = world.path(records);
            if things
                .iter()
                .filter(|path| path.starts_with(&records))
                .count()
                < most
            {
                things.retain(|path| !path.starts_with(&records));
            }
        }
        // Root's cases are enclosed, and have these to themselves.
        if world.is_root() {
            add_below(Path::new("/sys/fs/cgroup"), false, &mut things);
            add_below(Path::new("/dev/shm"), true, &mut things);
        }
        let mounts = fs::read("/proc/self/mountinfo").unwrap();
        let mounts = String::from_utf8_lossy(&mounts);
        let ours = mounts
            .lines()
            .filter(|line| line.contains(world.root.to_str().unwrap()));
        things.extend(ours.map(|line| line.split(" - ").next().unwrap().into()));
        Self {
            children: living_children(),
            things,
        }
    }

    /// Waits until every process that has started since has ended.
    pub fn await_processes(&self) {
        eventually("every process of the launch has ended", || {
            living_children().is_subset(&self.children)
        });
    }

    pub fn added_since(&self, world: &World) -> Vec<PathBuf> {
        Self::take(world)
            .things
            .difference(&self.things)
            .cloned()
            .collect()
    }
}

/// Reaps the others. As the subreaper, we inherit every orphan.
fn living_children() -> BTreeSet<String> {
    loop {
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        let threads = fs::read_dir("/proc/self/task").unwrap();
        let lists = threads.map(|thread| fs::read_to_string(thread?.path().join("children")));
        // A thread that ends hands its children to another, so look again.
        if let Ok(lists) = lists.collect::<Result<String, _>>() {
            return lists.split_whitespace().map(str::to_owned).collect();
        }
    }
}

fn add_below(directory: &Path, files_too: bool, things: &mut BTreeSet<PathBuf>) {
    let entries = match fs::read_dir(directory) {
        // An overlay's work directory is closed even to its owner.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return,
        entries => entries.unwrap(),
    };
    for entry in entries.map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            add_below(&entry.path(), files_too, things);
        } else if !files_too {
            continue;
        }
        things.insert(entry.path());
    }
}

fn entries_in_etc() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let listing = std::process::Command::new("find").arg("/etc").output();
        listing.unwrap().stdout.split(|&byte| byte == b'\n').count()
    });
    *COUNT
}
