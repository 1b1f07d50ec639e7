//! What the private git directory costs a launch, git's own commands, and a commit on its way across.

use std::time::{Duration, Instant};

use crate::cases;
use crate::measure::{Contender, compare, compare_for};
use crate::scale::{COMMIT, launch, plant_tree};
use crate::standalone::make_project;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

const IDENTITY: &str = "git config --global user.name a; git config --global user.email a@b; git config --global gc.auto 0";

pub fn cases() -> Vec<Case> {
    let cases = cases![large_index, many_refs, status_and_commit, crossing].into_iter();
    cases
        .map(|case| case.needs(GIT).user_only().seconds(600))
        .collect()
}

/// The pattern is anchored, so that the search for shadows does not hide git's part.
fn large_index(world: &World) {
    for files in [10_000, 100_000] {
        let tree = format!("tree{files}");
        plant_tree(world, &tree, files);
        world
            .host(&format!("cd {tree} && {COMMIT} && echo secret >.env"))
            .ok();
        let ours = || {
            launch(
                world,
                &tree,
                &["--shadow", "/.env"],
                "test ! -s .env && git log",
            )
        };
        let stage = || {
            drop(
                world
                    .host(&format!("cd {tree} && date +%N >new && git add new"))
                    .ok(),
            )
        };
        let title = format!("A git index of {files} files");
        compare(&title, vec![Contender::new("unchanged", ours())]);
        compare(
            &title,
            vec![Contender::new("after `git add`", ours()).preparing(stage)],
        );
    }
}

fn many_refs(world: &World) {
    let sizes = [
        ("1", 1, ""),
        ("10,000, loose", 10_000, ""),
        ("10,000, packed", 10_000, "git pack-refs --all"),
    ];
    let contenders = sizes.map(|(label, count, packing)| {
        let branches = format!("seq -f 'create refs/heads/topic%g HEAD' {count} | git update-ref --stdin");
        world.host(&format!("mkdir '{label}'; cd '{label}'; touch file; {COMMIT}; echo secret >.env; {branches}; {packing}")).ok();
        let proof = format!("test ! -s .env && git log topic{count}");
        Contender::new(label, launch(world, label, &["--shadow", "/.env"], &proof))
    });
    compare("Branches", contenders.into());
}

/// Each side has a repository of its own, with a tracked secret. The launch and the delivery are in the time.
fn status_and_commit(world: &World) {
    world.host(IDENTITY).ok();
    for side in ["outside", "inside"] {
        plant_tree(world, side, 10_000);
        world
            .host(&format!(
                "cd {side} && echo secret >.env && date >file && {COMMIT}"
            ))
            .ok();
    }
    let commands = [
        ("`git status`", "git status >/dev/null"),
        ("`git commit -a`", "date +%N >file; git commit -qam next"),
    ];
    for (title, command) in commands {
        let script = format!("for round in $(seq 50); do {command}; done");
        let (mut outside, mut inside) = (
            world.shell(&script),
            world.sandboxed(&["--shadow", "/.env"], &script),
        );
        outside.current_dir(world.path("outside"));
        inside.current_dir(world.path("inside"));
        let contenders = vec![
            Contender::new("outside", [outside]),
            Contender::new("in the sandbox", [inside]),
        ];
        compare_for(
            Duration::from_secs(40),
            &format!("50 times {title}, with 10,000 files"),
            contenders,
        );
    }
}

/// From the end of `git commit` on one side until the branch has moved on the other.
fn crossing(world: &World) {
    make_project(world);
    world
        .host(&format!("{IDENTITY}; {COMMIT}; git branch -M main"))
        .ok();
    let mut running = world
        .sandboxed(&[], "while read -r line; do eval \"$line\"; done")
        .start();
    let commit = "git commit -q --allow-empty -m next; git rev-parse HEAD";
    let (mut outwards, mut inwards) = (Vec::new(), Vec::new());
    for _ in 0..50 {
        running.send(commit);
        let (id, start) = (running.line(), Instant::now());
        while !std::fs::read_to_string(world.path(".git/refs/heads/main"))
            .unwrap()
            .starts_with(&id)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        outwards.push(start.elapsed());
        let (id, start) = (world.host(commit).ok(), Instant::now());
        running.send(&format!(
            "until grep -q {id} .git/refs/heads/main; do sleep 0.001; done; echo"
        ));
        running.line();
        inwards.push(start.elapsed());
    }
    running.finish().ok();
    for (direction, mut times) in [("to the host", outwards), ("into the sandbox", inwards)] {
        times.sort_unstable();
        println!(
            "\nA commit crosses {direction}: median {:.0?}, worst of 50 {:.0?}",
            times[25], times[49]
        );
    }
}
