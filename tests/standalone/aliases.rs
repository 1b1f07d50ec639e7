//! Shadows on a secret that goes by several names: through links, and in several mounts.

use super::changes::Inside;
use super::shadows::{plant, visible};
use crate::cases;
use crate::support::needs::Need;
use crate::support::{Case, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        hard_links_are_hidden,
        the_links_on_the_way_to_a_target_are_fixed,
        a_pattern_reaches_through_a_link_on_its_way,
        symbolic_links_hide_their_targets.needs(Need::File("/etc/hosts")),
        every_view_of_a_secret_is_covered,
        a_destination_behind_a_link_is_refused,
    ]
}

fn hard_links_are_hidden(world: &World) {
    plant(world, ".env vault/key plain ~/other/unrelated");
    world.host("mkdir far && ln .env far/copy && ln vault/key ~/other/key && ln .env ~/single && ln plain far/plain").ok();
    let options = [
        "--shadow",
        "/.env",
        "--shadow",
        "/vault/",
        "--ro",
        "../other",
        "--ro",
        "../single",
    ];
    assert_eq!(
        visible(
            world,
            &options,
            ".env far/copy ~/other/key ~/single far/plain"
        ),
        "plain"
    );
}

fn symbolic_links_hide_their_targets(world: &World) {
    plant(
        world,
        "real/env store/a linked/key packages/own/index ~/outside",
    );
    world.symlink("real/env", ".env");
    world.symlink("store", "secrets");
    world.symlink("../linked/key", "vault/key");
    world.symlink("../packages/own", "vault/own");
    world.symlink("../outside", "outside.key");
    world.symlink("nowhere", "dangling.key");
    world.symlink("loop.key", "loop.key");
    world.symlink("/etc/hosts", "hosts.key");
    world.write(".orkashadow", ".env\nsecrets/\nvault/\n*.key\n");
    let names = ".env real/env store/a linked/key outside.key dangling.key loop.key hosts.key packages/own/index";
    assert_eq!(visible(world, &[], names), "packages/own/index");
    assert_eq!(visible(world, &["--ro", "../outside"], "~/outside"), "");
    world.sandbox(&[], "test -s /etc/hosts").ok();
}

fn the_links_on_the_way_to_a_target_are_fixed(world: &World) {
    plant(world, "v2/env v2/plain");
    world.symlink("../v2", "links/current");
    world.symlink("scripts/../links/current/env", ".env");
    world.host("mkdir scripts").ok();
    let options = ["--shadow", ".env"];
    for change in ["rm links/current", "mv links other", "rmdir scripts"] {
        world.sandbox(&options, change).fails(1, &["busy"]);
    }
    assert_eq!(
        visible(world, &options, "v2/env links/current/plain"),
        "v2/plain"
    );
}

fn a_pattern_reaches_through_a_link_on_its_way(world: &World) {
    plant(
        world,
        "v2/prod.yaml v2/dev.yaml v2/a/b/key v3/token ~/other/key ~/other/plain idle/plain",
    );
    world.symlink("v2", "config");
    world.symlink("../v3", "v2/next");
    world.symlink("../other", "shared");
    world.symlink("idle", "spare");
    world.symlink(".", "self");
    world.symlink("nowhere", "dangling");
    for (pattern, names, shown) in [
        (
            "config/prod.yaml",
            "config/prod.yaml v2/prod.yaml config/dev.yaml",
            "v2/dev.yaml",
        ),
        (
            "/c?nfig/p*.yaml",
            "config/prod.yaml config/dev.yaml",
            "v2/dev.yaml",
        ),
        (
            "**/***/config/**/key",
            "v2/a/b/key v2/dev.yaml",
            "v2/dev.yaml",
        ),
        ("config/a/", "v2/a/b/key v2/dev.yaml", "v2/dev.yaml"),
        ("config/next/token", "v3/token v2/dev.yaml", "v2/dev.yaml"),
        ("shared/key", "shared/key shared/plain", "~/other/plain"),
        (
            "*/*/*/*/*/*/*/*/token",
            "v3/token v2/dev.yaml",
            "v2/dev.yaml",
        ),
    ] {
        let unprotected = visible(world, &["--ro", "../other"], names);
        assert_eq!(unprotected.split(' ').count(), names.split(' ').count());
        let options = ["--ro", "../other", "--shadow", pattern];
        assert_eq!(visible(world, &options, names), shown, "{pattern}");
    }
    let one_file = ["--ro", "../other/key", "--shadow", "shared/key"];
    assert_eq!(visible(world, &one_file, "shared/key"), "");
    // A link that the command makes cannot bring a negation to bear.
    let negated = ["--shadow", "*.yaml", "--shadow", "!config/prod.yaml"];
    assert_eq!(visible(world, &negated, "v2/prod.yaml"), "");

    let options = ["--shadow", "config/next/token", "--shadow", "spare/key"];
    for change in ["rm config", "rm v2/next", "mv v2 v4"] {
        world.sandbox(&options, change).fails(1, &["busy"]);
    }
    let mut inside = Inside::new(world, &options);
    plant(world, "idle/key");
    inside.await_shadows("idle/key");
    eventually("the link is guarded", || {
        inside.ask("touch -h spare").contains("Read-only")
    });
    assert!(inside.ask("rm spare").contains("busy"));
    inside.0.finish();
    // With no match beyond it, a link is the command's to change.
    world.host("rm idle/key").ok();
    world.sandbox(&options, "rm spare").ok();
}

fn every_view_of_a_secret_is_covered(world: &World) {
    plant(world, "config/prod.yaml config/dev.yaml vault/inner/key");
    world.write(".orkashadow", "/config/prod.yaml\n/vault/\n");
    for (share, names, shown) in [
        (
            ".:/twice",
            "/twice/config/prod.yaml /twice/vault/inner/key config/prod.yaml",
            "",
        ),
        (
            "config",
            "config/prod.yaml config/dev.yaml",
            "config/dev.yaml",
        ),
        (
            "config:/config",
            "/config/prod.yaml /config/dev.yaml",
            "config/dev.yaml",
        ),
        ("config/prod.yaml:/file", "/file", ""),
        ("config/prod.yaml", "config/prod.yaml", ""),
        ("vault/inner:/inner", "/inner/key", ""),
        ("vault/inner", "vault/inner/key", ""),
        (
            "..:/above",
            "/above/project/config/prod.yaml /above/project/vault/inner/key",
            "",
        ),
    ] {
        for mode in ["--ro", "--rw"] {
            assert_eq!(
                visible(world, &[mode, share], names),
                shown,
                "{mode} {share}"
            );
        }
    }
}

fn a_destination_behind_a_link_is_refused(world: &World) {
    plant(world, "plain ~/a.key");
    world.symlink("plain", "link");
    let share = format!("../a.key:{}", world.text("link"));
    assert_eq!(visible(world, &["--ro", &share], "plain"), "~/a.key");
    world
        .sandbox(&["--ro", &share, "--shadow", "*.key"], "cat plain")
        .fails(125, &["/link", "must not be a symbolic link"]);
}
