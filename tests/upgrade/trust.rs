//! The journal of runs, and approvals. They are tied to inode numbers and change times, which differ
//! once the files are unpacked, so the cases first carry the records over to the new ones.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ring::digest::{SHA256, digest};

use super::{at_home, unpack};
use crate::cases;
use crate::support::{Case, World};

const RECORDS: &str = "~/.local/state/orka";

pub fn cases() -> Vec<Case> {
    cases![what_a_run_wrote_stays_suspect, an_approval_holds]
}

fn what_a_run_wrote_stays_suspect(world: &World) {
    unpack(world);
    carry_journal_over(world, "written");
    let ran = at_home(world, "written", "orka-run -- cat .env");
    assert_eq!(ran.ok(), "");
    ran.fails(0, &["orka-run trust"]);
}

fn an_approval_holds(world: &World) {
    unpack(world);
    let content = world.read("~/approved/.orkashadow");
    let [old, new] = carry_journal_over(world, "approved").map(|file| {
        let chain = [1, file.inode, file.changed].map(i64::to_le_bytes).concat();
        let hash = digest(&SHA256, &[&chain, content.as_bytes()].concat());
        let name = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
        world.path(format!("{RECORDS}/approved-v1/{name}"))
    });
    // That the old name exists shows that the new one is made by 0.2.1's rule.
    fs::rename(old, new).unwrap();
    assert_eq!(
        at_home(world, "approved", "orka-run -- cat .env").ok(),
        "hunter2"
    );
}

#[derive(Clone, Copy)]
struct Stamp {
    inode: i64,
    /// In nanoseconds.
    changed: i64,
}

/// Renames the journal of `project` and shifts its times, so that they lie around the pattern file's
/// as they did. Returns that file's old and new stamps.
fn carry_journal_over(world: &World, project: &str) -> [Stamp; 2] {
    let noted = world.read(&format!("~/{project}/stamps"));
    let mut numbers = noted.split_whitespace().map(|word| word.parse().unwrap());
    let [old_directory, old_file] = [(); 2].map(|()| Stamp {
        inode: numbers.next().unwrap(),
        changed: numbers.next().unwrap(),
    });
    let [directory, file] = [".", ".orkashadow"].map(|name| {
        let found = fs::metadata(world.path(format!("~/{project}/{name}"))).unwrap();
        Stamp {
            inode: found.ino() as i64,
            changed: found.ctime() * 1_000_000_000 + found.ctime_nsec(),
        }
    });
    let journal = |of: Stamp| world.path(format!("{RECORDS}/runs-v1/{}", of.inode));
    let old = fs::read(journal(old_directory)).unwrap();
    let shifted = old.as_chunks().0.iter().flat_map(|&bytes| {
        let time = match i64::from_le_bytes(bytes) {
            0 => 0,
            time => time - old_file.changed + file.changed,
        };
        time.to_le_bytes()
    });
    // The other journals' names are now the numbers of unrelated directories.
    world.host(&format!("rm {RECORDS}/runs-v1/*")).ok();
    fs::write(journal(directory), Vec::from_iter(shifted)).unwrap();
    [old_file, file]
}
