//! What a snapshot adds to a launch in a large, clean repository, and how long `orka diff` takes there.

use crate::cases;
use crate::measure::{Contender, compare};
use crate::scale::{COMMIT, plant_tree};
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

const FILES: usize = 50_000;

pub fn cases() -> Vec<Case> {
    let cases = cases![clean_repository, diff].into_iter();
    cases
        .map(|case| case.needs(GIT).user_only().seconds(900))
        .collect()
}

/// Each file has content of its own, and the objects are packed, as after a clone.
fn make_repository(world: &World) {
    plant_tree(world, ".", FILES);
    world.write(".gitignore", "/target\n*.log\nnode_modules/\n");
    let fill = "find package* -type f | while read -r file; do echo $file >$file; done";
    world.host(&format!("{fill}; {COMMIT} && git gc -q")).ok();
}

fn clean_repository(world: &World) {
    make_repository(world);
    let snapshot = || [world.orka_run(&["--snapshot", "--", "true"])];
    let forget = || drop(world.host("rm -rf ~/.local/state/orka/snapshots-v1").ok());
    let mut status = world.command("git");
    status.args(["--no-optional-locks", "status", "--short"]);
    let title = format!("A clean repository of {FILES} files");
    compare(
        &title,
        vec![
            Contender::new("no snapshot", [world.orka_run(&["--", "true"])]),
            Contender::new("`--snapshot`", snapshot()),
            Contender::new("`git status`, for scale", [status]),
        ],
    );
    compare(
        &title,
        vec![Contender::new("the first `--snapshot`", snapshot()).preparing(forget)],
    );
}

fn diff(world: &World) {
    make_repository(world);
    let edit = "for file in package[0-9]/module0/*; do echo more >>$file; done";
    world.sandboxed(&["--snapshot"], edit).run().ok();
    assert_eq!(world.host("orka diff --stat | wc -l").ok(), "100");
    let contenders =
        [("`orka diff`", "orka diff"), ("`git diff`", "git diff")].map(|(label, command)| {
            Contender::new(label, [world.shell(&format!("{command} >/dev/null 2>&1"))])
        });
    compare(
        &format!("100 changed files among {FILES}"),
        contenders.into(),
    );
}
