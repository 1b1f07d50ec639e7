//! crun's mount options for symbolic links and for ids.

use serde_json::json;

use super::bundle::Bundle;
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_link_is_not_followed_if_an_option_says_so,
        a_mount_can_cover_a_link,
        ids_can_be_mapped_in_the_option.root_only(),
    ]
}

fn a_link_is_not_followed_if_an_option_says_so(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("private", "private\n");
    world.write("plain", "plain\n");
    world.symlink(world.path("private"), "link");
    bundle.mount("bind", "link", "/followed", "bind");
    for option in ["copy-symlink", "src-nofollow"] {
        let options = format!("rbind {option}");
        bundle.mount("bind", "link", &format!("/{option}"), &options);
        bundle.mount("bind", "plain", &format!("/plain-{option}"), &options);
    }
    let script = "cat /followed /plain-*; for link in /copy-symlink /src-nofollow; do readlink $link; ! cat $link; done";
    let target = world.text("private");
    // The second time, the link and the mount points are there already.
    for _ in 0..2 {
        assert_eq!(
            bundle.run(script).ok(),
            format!("private\nplain\nplain\n{target}\n{target}")
        );
    }
    bundle.mount("bind", "link", "/both", "bind copy-symlink dest-nofollow");
    bundle.run("true").fails(1, &["/both", "copy-symlink"]);
}

fn a_mount_can_cover_a_link(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("given", "given\n");
    world.write("rootfs/target", "the image's\n");
    world.symlink("target", "rootfs/link");
    bundle.mount("bind", "given", "/link", "bind dest-nofollow");
    assert_eq!(bundle.run("cat /link /target").ok(), "given\nthe image's");
}

fn ids_can_be_mapped_in_the_option(world: &World) {
    let mut bundle = Bundle::new(world);
    world.write("volume/file", "");
    let mounts = bundle.config["mounts"].clone();
    let run = |bundle: &mut Bundle<'_>, ids: &str| {
        bundle.set("mounts", json!(mounts));
        bundle.mount("bind", "volume", "/volume", &format!("bind idmap={ids}"));
        bundle.run("stat -c %u:%g /volume/file")
    };
    assert_eq!(run(&mut bundle, "uids=5-1-1#0-7-1;gids=0-8-10").ok(), "7:8");
    run(&mut bundle, "uids=0-7-1").fails(1, &["/volume", "gids=RANGES"]);
    run(&mut bundle, "uids=@0-7-1;gids=0-8-1").fails(1, &["container lacks"]);
    bundle.in_user_namespace();
    assert_eq!(run(&mut bundle, "uids=@0-3-1;gids=@0-4-1").ok(), "3:4");
}
