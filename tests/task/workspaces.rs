//! Local directories and fresh clones.

use serde_json::{Value, json};

use super::fixture::*;
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let all = cases![
        a_local_directory_has_its_shadows_and_guards,
        a_local_directory_has_its_settings,
        a_clone_is_at_what_was_asked_for.user_only(),
        a_clone_runs_nothing_on_the_host.user_only(),
        each_attempt_gets_a_fresh_workspace_that_is_removed,
        a_clone_leaves_no_records.user_only(),
    ];
    all.into_iter().map(|case| case.needs(GIT)).collect()
}

/// Checks what every engine promises of the project as a workspace. `go` runs a script there.
pub fn assert_guarded(world: &World, go: impl Fn(&str) -> crate::support::Ran) {
    assert_eq!(go(PROBE).ok(), CONFINED.replace("/tmp", "/tmp\n/workspace"));
    assert_eq!(
        go("echo $(pwd) $HOME $(cat app/open app/.env); echo made >app/new").ok(),
        "/workspace /home/worker plain"
    );
    assert_eq!(world.read("app/new"), "made\n");
    for script in ["mv app moved", "echo >.orkashadow", "echo x >app/.env"] {
        assert_ne!(go(script).status, 0, "{script}");
    }
    assert_eq!(world.read("app/.env"), "hunter2\n");
    // The image has no git, so the Task writes what git would.
    let ran = go("touch .git/hooks/post-merge; echo message >.git/SQUASH_MSG");
    ran.fails(0, &["kept in the sandbox", "hooks/post-merge"]);
    assert!(!world.path(".git/hooks/post-merge").exists());
    assert_eq!(world.read(".git/SQUASH_MSG"), "message\n");
    world
        .host("orka-run held --discard; rm .git/SQUASH_MSG")
        .ok();
}

/// Git tracks its `.env`, so that only a pattern hides it.
pub const PROJECT: &str = "git init -q . && mkdir app && echo plain >app/open && echo hunter2 >app/.env && git -c safe.directory='*' add app/.env";

fn a_local_directory_has_its_settings(world: &World) {
    world.host(PROJECT).ok();
    let script = "cat .env; echo >>.orka.yaml || echo guarded";
    let probe = || run(world, "--workspace app", script, json!({ "workspace": {} })).ok();
    assert_eq!(probe(), "hunter2");
    world.write("app/.orka.yaml", "shadow: [/.env]\n");
    assert_eq!(probe(), "guarded");
}

fn a_local_directory_has_its_shadows_and_guards(world: &World) {
    world.host(PROJECT).ok();
    let spec = json!({ "workspace": { "gitRepo": "/nowhere", "subPath": "app" } });
    assert_eq!(
        run(world, "--workspace .", "cat .env", spec.clone()).ok(),
        "hunter2"
    );
    assert_eq!(
        run(world, "--workspace . --shadow .env", "cat .env", spec).ok(),
        ""
    );
    world.write(".orkashadow", ".env");
    assert_guarded(world, |script| {
        run(world, "--workspace .", script, json!({}))
    });
    let reading = json!({ "workspace": { "intent": "read" }, "webhookURL": "https://example.com" });
    run(world, "--workspace .", "touch made", reading)
        .fails(1, &["Read-only", "passing over", "webhookURL"]);
    // For a command, this message would go on to suggest an option that Tasks lack.
    let inner = run(world, "--workspace app", "false", json!({}));
    inner.fails(1, &["the rest of the repository"]);
    assert!(!inner.stderr.contains("--repo"), "{inner:#?}");
    run(world, "--workspace absent", "true", json!({})).fails(125, &["absent"]);
    run(world, "--workspace app/open", "true", json!({})).fails(125, &["directory"]);
}

fn a_clone_is_at_what_was_asked_for(world: &World) {
    let origin = origin(world);
    let go = |mut workspace: Value| {
        workspace["gitRepo"] = origin.clone().into();
        run(world, "", "cat file", json!({ "workspace": workspace }))
    };
    let commit = world.host("git -C ~/origin rev-parse --short v1").ok();
    for (workspace, expected) in [
        (json!({}), "two"),
        (json!({ "branch": "side" }), "side"),
        (json!({ "ref": "side" }), "side"),
        (json!({ "branch": "side", "ref": "v1" }), "one"),
        (json!({ "ref": commit }), "one"),
        (json!({ "ref": "refs/pull/1/head" }), "pull"),
        (json!({ "subPath": "./sub/" }), "inner"),
    ] {
        assert_eq!(go(workspace.clone()).ok(), expected, "{workspace}");
    }
    // The clone is thrown away, so there is no change to hold for the user's review.
    let script = "printf '[core]\\nhooksPath = h\\n' >>.git/config && echo x >~/.gitconfig";
    let ran = run(
        world,
        "",
        script,
        json!({ "workspace": { "gitRepo": origin } }),
    );
    assert_eq!((ran.status, &*ran.stderr), (0, ""));
    go(json!({ "branch": "absent" })).fails(125, &["cannot clone", "absent"]);
    go(json!({ "ref": "absent" })).fails(125, &["cannot clone", "absent"]);
    for sub_path in ["out", "out/etc", "absent", "file"] {
        go(json!({ "subPath": sub_path })).fails(125, &["no directory within the workspace"]);
    }
}

fn a_clone_runs_nothing_on_the_host(world: &World) {
    let origin = origin(world);
    world.write_program(
        "~/origin/hooks/post-checkout",
        "#!/bin/sh\necho hook >>~/ran",
    );
    let settings = "git config --global filter.trap.smudge \"echo filter >>$HOME/ran; cat\" && git config --global core.hooksPath hooks";
    world.host(&format!("cd ~/origin && git add -A && git -c user.name=T -c user.email=t@example.com commit -qm hooks && {settings}")).ok();
    assert_eq!(
        world
            .host("git clone -q ~/origin ~/plain && uniq ~/ran && rm ~/ran")
            .ok(),
        "filter\nhook"
    );
    let spec = shell(
        "cat file",
        json!({ "workspace": { "gitRepo": format!("file://{origin}") } }),
    );
    assert_eq!(
        task(world, "", spec)
            .env("GIT_INDEX_FILE", world.path("~/ran"))
            .run()
            .ok(),
        "two"
    );
    assert!(!world.path("~/ran").exists());
}

fn each_attempt_gets_a_fresh_workspace_that_is_removed(world: &World) {
    world.write("~/kept/file", "");
    world.host("chmod 500 ~/kept").ok();
    let script = format!(
        "ls; mkdir -p a/b; ln -s {} a/link; chmod 0 a/b a; exit 1",
        world.text("~/kept")
    );
    let ran = run(
        world,
        "",
        &script,
        json!({ "workspace": {}, "retryPolicy": { "maxRetries": 1, "initialDelay": "0s" } }),
    );
    assert_eq!((ran.status, &*ran.stdout), (1, ""));
    // It can be deeper than a process has descriptors.
    task(
        world,
        "",
        shell("mkdir -p $(seq -s / 300)", json!({ "workspace": {} })),
    );
    world
        .host("ulimit -n 100; TMPDIR=~/tmp orka task run ~/task.yaml")
        .ok();
    assert_eq!(
        world.host("ls ~/tmp ~/kept/file; stat -c %a ~/kept").ok(),
        format!(
            "{}\n\n{}:\n500",
            world.text("~/kept/file"),
            world.text("~/tmp")
        )
    );
}

/// Under a schedule they would pile up.
fn a_clone_leaves_no_records(world: &World) {
    let spec = json!({ "workspace": { "gitRepo": origin(world) } });
    for _ in 0..7 {
        assert_eq!(
            run(world, "", "sleep 0.01; cat file", spec.clone()).ok(),
            "two"
        );
    }
    let records = world.host("find ~/.local/state ~/.cache -type f").stdout;
    // The logs of the network stay, but only the last five. Each run takes the same run record.
    let count = |part| records.lines().filter(|line| line.contains(part)).count();
    let counts = ["/sandboxes-v1/", "/running-v1/", ""].map(count);
    assert_eq!(counts, [5, 1, 6], "{records}");
}
