//! Shadows while the host makes and changes symbolic links under a running command.

use proptest::prelude::*;
use proptest::sample::select;

use super::changes::{Inside, watcher};
use super::shadows::plant;
use crate::cases;
use crate::support::{Case, World, amount, eventually, for_each_sample};

pub fn cases() -> Vec<Case> {
    cases![
        the_target_of_a_link_is_followed_through_changes,
        a_directory_that_appears_behind_a_link_is_shadowed,
        a_link_on_a_patterns_way_is_followed_through_changes,
        a_running_sandbox_comes_to_show_no_more_than_a_new_one.user_only(),
    ]
}

fn the_target_of_a_link_is_followed_through_changes(world: &World) {
    plant(world, "plain.key");
    world.symlink("not/yet", "dangling.key");
    let mut inside = Inside::new(world, &["--shadow", "/*.key"]);
    watcher(world, &inside.0);
    for (change, target) in [
        ("mkdir not && echo s >not/yet", "not/yet"),
        ("echo s >a && ln -sf a plain.key", "a"),
        ("echo s >b && ln -f b plain.key", "b"),
        ("echo s >c && ln -s c via && ln -s via new.key", "c"),
        ("echo s >draft && mv draft c", "c"),
        ("echo s >d && ln -sf d via", "d"),
    ] {
        world.host(change).ok();
        inside.await_shadows(target);
    }
    // Made last, so `via` has been seen to by the time that it is shadowed.
    plant(world, "last.key");
    inside.await_shadows("last.key");
    assert!(inside.ask("rm via").contains("busy"));
}

fn a_directory_that_appears_behind_a_link_is_shadowed(world: &World) {
    plant(world, "file other");
    world.symlink("file", "old-file.d");
    world.symlink("first", "old.d");
    let mut inside = Inside::new(world, &["--shadow", "*.d/", "--shadow", "*.key"]);
    watcher(world, &inside.0);
    world.symlink("second", "new.d");
    world.symlink("other", "new-file.d");
    // Made after the link, which has been seen to by the time that this is shadowed.
    plant(world, "plain.key");
    inside.await_shadows("plain.key");
    assert_eq!(inside.ask("cat *-file.d"), "other file");
    plant(
        world,
        "~/first/secret ~/second/secret ~/file/secret ~/other/secret ~/third/open",
    );
    world
        .host("rm file other && mv ~/first ~/second ~/file ~/other ~/third .")
        .ok();
    inside.await_shadows("first/secret second/secret file/secret other/secret");
    assert_eq!(inside.ask("cat third/open"), "~/third/open");
}

fn a_link_on_a_patterns_way_is_followed_through_changes(world: &World) {
    // Before the launch, and during the run. No pattern reaches into `r` but through a link.
    let changes = [
        ("ln -s r/v2 config", "mkdir -p r/v2"),
        ("mkdir -p r/v2", "ln -s r/v2 config"),
        (
            "mkdir -p r/v2 && ln -s r/v2 config",
            "mv r old && mkdir -p r/v2",
        ),
        (
            "mkdir -p r/v2 && ln -s r/v2 config",
            "rmdir r/v2 && mkdir r/v2",
        ),
        (
            "mkdir -p r/v1 r/v2 && echo s >r/v1/key && ln -s r/v1 config",
            "ln -sfn r/v2 config",
        ),
        (
            "mkdir -p r/v1 r/v2 && ln -s v1 r/now && ln -s r/now config",
            "ln -sfn v2 r/now",
        ),
        ("ln -s r/now config", "mkdir -p r/v2 && ln -s v2 r/now"),
    ];
    for (index, (before, during)) in changes.into_iter().enumerate() {
        let world = &world.at(world.home.clone(), world.path(index.to_string()));
        world.host(before).ok();
        let mut inside = Inside::new(world, &["--shadow", "/config/key", "--shadow", "/ready"]);
        plant(world, "ready");
        inside.await_shadows("ready");
        world
            .host(&format!("{during} && echo s | tee config/key >config/open"))
            .ok();
        inside.await_shadows("r/v2/key");
        assert_eq!(inside.ask("cat config/key config/open"), "s", "{during}");
        // Without it the next run would show the file.
        assert!(inside.ask("rm config").contains("busy"), "{during}");
    }
}

fn a_running_sandbox_comes_to_show_no_more_than_a_new_one(world: &World) {
    const READABLE: &str = "echo $(find . -type f -size +0)";
    let place = || select(&["a", "b", "c", "a/b", "a/c", "b/a", "c/b/a"][..]);
    let change = || {
        (0..6, place(), place()).prop_map(|(kind, one, other)| match kind {
            0 | 1 => format!("mkdir -p {one}; echo s >{one}/key"),
            2 | 3 => format!("mkdir -p $(dirname {one}); ln -sfT $PWD/{other} {one}"),
            4 => format!("mv -T {one} {other}"),
            _ => format!("rm -r {one}"),
        })
    };
    let changes = |most| prop::collection::vec(change(), 0..most).prop_map(|all| all.join("\n"));
    let pattern = select(&["/a/key", "/a/b/key", "**/a/key", "/*/key", "a/**/key"][..]);
    let mut sample = 0;
    for_each_sample(
        amount(100, 1000),
        (pattern, changes(4), changes(12)),
        |(pattern, before, during)| {
            sample += 1;
            println!("{pattern}\nBefore:\n{before}\nDuring:\n{during}");
            let world = &world.at(world.home.clone(), world.path(sample.to_string()));
            // Some of the changes fail, which is as good as any other.
            world.host(&before);
            let mut inside = Inside::new(world, &["--shadow", pattern, "--shadow", "/ready"]);
            plant(world, "ready");
            inside.await_shadows("ready");
            world.host(&during);
            let allowed = world.sandbox(&["--shadow", pattern], READABLE).ok();
            eventually("all matches are shadowed", || {
                let shown = inside.ask(READABLE);
                shown
                    .split_whitespace()
                    .all(|file| allowed.split(' ').any(|other| other == file))
            });
        },
    );
}
