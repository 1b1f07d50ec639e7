//! What release 0.2.1 stored opens whole.
//!
//! `0.2.1.tar.gz` is a home in which that release's own programs have written each format, as the
//! script `capture` says. Names in it are hashes of paths, so each case mounts it where it was made.

mod trust;

use serde_json::{Value, json};

use crate::cases;
use crate::support::needs::GIT;
use crate::support::podman::BUSYBOX;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    let cases = cases![
        package_caches_are_used,
        images_run_and_can_get_their_owners.needs(BUSYBOX),
        containers_are_listed_and_deleted,
        a_killed_runs_marks_leave_the_repository.needs(GIT),
        agents_keep_their_logins_and_history,
        what_a_killed_agent_made_is_set_aside,
        masks_are_shared,
    ];
    let all = [cases, trust::cases()].concat().into_iter();
    all.map(Case::user_only).collect()
}

fn unpack(world: &World) {
    world.write("../../home.tar.gz", include_bytes!("0.2.1.tar.gz"));
    world.host("cd && tar -xpmf ../home.tar.gz").ok();
}

/// Runs `script` with the home at `/home/me`, in its subdirectory `project`.
fn at_home(world: &World, project: &str, script: &str) -> Ran {
    let mounts = format!(
        "--dev-bind / / --tmpfs /home --bind {} /home/me --chdir /home/me/{project} --setenv HOME /home/me --setenv PATH /home/me/bin:{}",
        world.text("~"),
        world.search_path(&[])
    );
    let mut command = world.orka_run(&Vec::from_iter(mounts.split(' ')));
    command.args(["sh", "-ec", script]).run()
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn package_caches_are_used(world: &World) {
    unpack(world);
    world.write_program("~/bin/cargo", "#!/bin/sh\n");
    let run = |script| at_home(world, "cached", script).ok();
    assert!(run("orka-run cache list").contains("projects-v1/cached-"));
    let read = "orka-run -- sh -c 'for cache in ~/.cargo/registry $npm_config_cache $YARN_CACHE_FOLDER \
        $BUN_INSTALL_CACHE_DIR $PIP_CACHE_DIR $UV_CACHE_DIR $GOCACHE $GOMODCACHE; do cat $cache/file; done'";
    assert_eq!(run(read), ["kept"; 8].join("\n"));
    run("orka-run cache prune");
    assert!(!world.path("~/.cache/orka/git-v1").exists());
    assert_eq!(run(read), ["kept"; 8].join("\n"));
}

fn images_run_and_can_get_their_owners(world: &World) {
    unpack(world);
    let listed = parsed(&at_home(world, "image", "orka image ls --json").ok());
    assert_eq!(listed[0]["names"], json!(["localhost:5000/app:1"]));
    // The image has only a mount point for its one program.
    let run = |options: &str, script: &str| {
        let line = format!(
            "orka image run --pull never {options} -v $(command -v busybox):/bin/busybox:ro \
            localhost:5000/app:1 -- /bin/busybox sh -c '{script}'"
        );
        at_home(world, "image", &line)
    };
    let read = "echo $FROM $(cat /file /hard /soft /closed)";
    assert_eq!(run("", read).ok(), "image kept kept kept closed");
    assert_eq!(
        run("--writable --user 0", "echo more >>/file; cat /file").ok(),
        "kept\nmore"
    );

    let id = at_home(world, "image", "orka image pull oci:$PWD").ok();
    assert_eq!(listed[0]["id"], id);
    run("", "cat /closed").fails(1, &["Permission denied"]);
    assert_eq!(run("", "cat /file").ok(), "kept");
    let left = "orka image prune --all >&2; cd ~/.local/share/orka/images; find images layers names -mindepth 1";
    assert_eq!(at_home(world, "image", left).ok(), "");
}

fn containers_are_listed_and_deleted(world: &World) {
    unpack(world);
    let call = |words: &str| {
        let line = format!("orka-run --root ~/containers {words}");
        at_home(world, "bundle", &line).ok()
    };
    assert_eq!(call("list --quiet"), "created\nran");
    for id in ["created", "ran"] {
        let state = parsed(&call(&format!("state {id}")));
        assert_eq!(
            json!([state["status"], state["bundle"], state["annotations"]]),
            json!(["stopped", "/home/me/bundle", {"kept": "yes"}])
        );
        call(&format!("delete {id}"));
    }
    assert_eq!(world.read("~/bundle/poststop"), "ran\nran\n");
    assert_eq!(world.host("ls -A ~/containers").ok(), "");
}

fn a_killed_runs_marks_leave_the_repository(world: &World) {
    unpack(world);
    let run = |script| at_home(world, "repository", script).ok();
    let marks = "ls .git | grep -c commondir || true; grep -ac FSMN .git/index || true";
    assert_eq!(run(marks), "1\n1");
    let inside =
        "orka-run -- sh -c 'git log --format=%s; git show HEAD:.env; git status --porcelain'";
    assert_eq!(run(inside), "two\none");
    assert_eq!(run(marks), "0\n0");
    let outside = "git fsck; git status --porcelain; git show :.env :file";
    assert_eq!(run(outside), "hunter2\ntwo");
}

/// Each login was refreshed in a run that was killed, so only the stored copy has it.
fn agents_keep_their_logins_and_history(world: &World) {
    unpack(world);
    let inside = |agent: &str, file: &str| {
        let line = format!("orka --runtime {agent} -- 'cat {file}'");
        at_home(world, "agents", &line).ok()
    };
    let changed = json!({"primaryApiKey": "old", "theme": "light"});
    world.write("~/.claude.json", changed.to_string());
    let projects = json!({"/home/me/agents": {"hasTrustDialogAccepted": true}});
    assert_eq!(
        parsed(&inside("claude", "$CLAUDE_CONFIG_DIR/.claude.json")),
        json!({"primaryApiKey": "new", "theme": "light", "projects": projects})
    );
    assert_eq!(
        parsed(&world.read("~/.claude.json")),
        json!({"primaryApiKey": "new", "theme": "light"})
    );

    let (logins, trust) = ("~/.pi/agent/auth.json", "~/.pi/agent/trust.json");
    let login = json!({"one": {"type": "api_key", "key": "new"}});
    assert_eq!(parsed(&inside("pi", logins)), login);
    assert_eq!(parsed(&world.read(logins)), login);
    assert_eq!(
        parsed(&inside("pi", trust)),
        json!({"/home/me/agents": true})
    );
    assert_eq!(parsed(&world.read(trust)), json!({}));

    let session = inside("codex", "~/.codex/sessions/*/*/*/rollout-1.jsonl");
    assert_eq!(parsed(&session)["payload"]["id"], "kept");
    let scratchpad = "orka --runtime claude scratchpad notes -- 'cat file'";
    assert_eq!(at_home(world, "agents", scratchpad).ok(), "kept");
}

fn what_a_killed_agent_made_is_set_aside(world: &World) {
    unpack(world);
    let line = "orka --runtime claude -- 'test ! -e ~/.claude/daemon.json'";
    at_home(world, "agents", line).fails(0, &["daemon.json.untrusted"]);
    assert_eq!(world.read("~/.claude/daemon.json.untrusted"), "planted\n");
    assert_eq!(world.host("ls -A ~/.local/state/orka/vacant-v1").ok(), "");
}

/// A container that was preserved still has them mounted.
fn masks_are_shared(world: &World) {
    unpack(world);
    let plan = at_home(
        world,
        "masked",
        "orka --engine podman --runtime codex --dry-run",
    )
    .ok();
    let source_of = |dest: &str| {
        let mount = plan.split(' ').find(|word| word.contains(dest)).unwrap();
        let name = &mount[mount.find("masks-v1/").unwrap()..][.."masks-v1/".len() + 32];
        world.path("~/.cache/orka").join(name)
    };
    assert_eq!(std::fs::read(source_of("masked/.env")).unwrap(), b"");
    assert!(source_of("masked/vault").join("key").is_file());
}
