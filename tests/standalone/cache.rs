//! `orka-run cache`.

use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        it_prunes_what_is_gone_or_old,
        it_takes_what_0_2_left,
        it_keeps_what_a_running_sandbox_uses,
        it_follows_no_link,
        a_time_needs_its_unit.user_only(),
    ]
}

const CACHE: &str = "~/.cache/orka";

fn cache(world: &World, words: &str) -> String {
    world.host(&format!("orka-run cache {words}")).ok()
}

/// Runs `script` in the package cache of a project with this name.
fn in_cache_of(world: &World, name: &str, script: &str) {
    let project = world.at(world.home.clone(), world.path(format!("~/{name}")));
    project
        .sandbox(&[], &format!("cd /run/orka/cache && {script}"))
        .ok();
}

/// The names of the projects that have a package cache.
fn projects(world: &World) -> String {
    world
        .host(&format!("ls {CACHE}/projects-v1 | cut -d- -f1 | xargs"))
        .ok()
}

fn it_prunes_what_is_gone_or_old(world: &World) {
    assert_eq!(cache(world, "list"), "0.0 KiB in all");
    // Go leaves its modules read-only.
    let fill = "mkdir -p mod/a && head -c 3145728 /dev/urandom >mod/a/file && chmod -R a-w mod";
    for name in ["fresh", "gone", "old", "revived"] {
        in_cache_of(world, name, fill);
    }
    world
        .host(&format!(
            "rmdir ~/gone && cd {CACHE}/project-notes-v1 && touch -d '40 days ago' old-* revived-*"
        ))
        .ok();
    in_cache_of(world, "revived", "true");
    let list = cache(world, "list");
    for row in [
        format!(" MiB  just now      {}\n", world.text("~/fresh")),
        format!("{} (gone)\n", world.text("~/gone")),
        format!(" days ago   {}\n", world.text("~/old")),
        "etc-v1".into(),
        "scratch-v1".into(),
        "toolchains-v1".into(),
    ] {
        assert!(list.contains(&row), "no {row} in {list}");
    }

    let everything = || world.host("find ~ -printf '%p %C@\\n' | sort").ok();
    let before = everything();
    let report = cache(world, "prune --dry-run");
    let total = report.lines().last().unwrap();
    assert!(
        total.starts_with("6.") && total.ends_with(" MiB would be removed"),
        "{report}"
    );
    assert_eq!(everything(), before);
    cache(world, "prune --older-than 50d");
    assert_eq!(projects(world), "fresh old revived");
    cache(world, "prune");
    assert_eq!(projects(world), "fresh revived");
    cache(world, "prune --all");
    assert_eq!(world.host(&format!("find {CACHE} -mindepth 2")).ok(), "");
    in_cache_of(world, "fresh", "touch again");
}

fn it_takes_what_0_2_left(world: &World) {
    for name in [
        "projects-v1/old-1/npm/file",
        "projects-v1/used-2/npm/file",
        "git-v1/a/file",
        "masks-v1/file",
    ] {
        world.write(format!("{CACHE}/{name}"), "content");
    }
    world.host(&format!("cd {CACHE} && find . -exec touch -d '40 days ago' {{}} + && touch git-v1 projects-v1/used-2/npm/file")).ok();
    assert!(cache(world, "list").contains("projects-v1/old-1 (project unknown)"));
    cache(world, "prune");
    assert_eq!(projects(world), "used");
    assert_eq!(
        world.host(&format!("ls {CACHE} | xargs")).ok(),
        "masks-v1 projects-v1"
    );
}

fn it_keeps_what_a_running_sandbox_uses(world: &World) {
    let script = "for d in /run/orka/cache /tmp ~; do echo kept >$d/.file; done; echo ready; read line; \
        cat /run/orka/cache/.file /tmp/.file ~/.file; test -s /etc/passwd";
    let mut running = world.sandboxed(&[], script).start();
    assert_eq!(running.line(), "ready");
    in_cache_of(world, "idle", "true");
    assert!(cache(world, "list").contains(&format!("in use        {}\n", world.text(""))));
    assert!(cache(world, "prune --all").ends_with("what running sandboxes use is kept"));
    assert_eq!(projects(world), "project");
    assert_eq!(
        world.host(&format!("ls {CACHE}/scratch-v1 | wc -l")).ok(),
        "1"
    );
    running.send("go on");
    assert_eq!(running.finish().ok(), "kept\nkept\nkept");
    cache(world, "prune --all");
    assert_eq!(projects(world), "");
}

fn it_follows_no_link(world: &World) {
    world.write("~/precious/directory/file", vec![1; 2 << 20]);
    in_cache_of(world, "one", "ln -s ~/precious link");
    for name in ["projects-v1/linked-1", "git-v1", "git-v2"] {
        world
            .host(&format!(
                "rm -rf {CACHE}/{name} && ln -s ~/precious {CACHE}/{name}"
            ))
            .ok();
    }
    let list = cache(world, "list");
    assert!(
        !list
            .lines()
            .any(|row| row.contains("MiB") && row.contains("/") && !row.contains("etc-v1")),
        "{list}"
    );
    cache(world, "prune --all");
    assert_eq!(projects(world), "");
    assert!(world.path("~/precious/directory/file").exists());
}

fn a_time_needs_its_unit(world: &World) {
    world
        .host("orka-run cache prune --older-than 30")
        .fails(125, &["7d"]);
    world
        .host("orka-run cache prune --older-than 1d --all")
        .fails(125, &["--all"]);
}
