//! `--worktree`, and `orka worktree`.

use super::super::{agent, install_stand_ins};
use super::{commit, host, project, state};
use crate::cases;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        one_is_made_resumed_and_merged,
        several_run_at_once,
        the_checkouts_rules_and_paths_apply,
        removal_loses_no_work_unasked,
        git_runs_nothing_that_a_command_wrote,
        existing_and_remote_branches_are_used,
        mistakes_leave_nothing_behind,
    ]
}

#[track_caller]
fn in_worktree(world: &World, name: &str, script: &str) -> String {
    world
        .sandbox(&["--worktree", name], &format!("set -e\n{script}"))
        .ok()
}

fn remove(world: &World, words: &str) -> Ran {
    world.host(&format!("orka worktree remove {words}"))
}

fn one_is_made_resumed_and_merged(world: &World) {
    install_stand_ins(world);
    project(world, "");
    let checkout = || (state(world), host(world, "git status --short --branch"));
    let before = checkout();
    let script = format!(
        "git branch --show-current; ls; cat edited; ls -A {}; echo fixed >README; git commit -qam fix; echo draft >draft",
        world.text("")
    );
    assert_eq!(
        agent(world, "--worktree fix/login", &script).ok(),
        "fix/login\nREADME\nedited\nlink\nsrc\ntool\nedited\n.git"
    );
    assert_eq!(checkout(), before);
    assert_eq!(
        host(world, "orka diff --stat --worktree fix/login"),
        "M  README\nA  draft"
    );

    assert_eq!(
        in_worktree(world, "fix/login", "cat draft; rm draft"),
        "draft"
    );
    let path = host(world, "orka worktree path fix/login");
    assert_eq!(
        host(world, "orka shell --worktree fix/login -- -c pwd"),
        path
    );
    assert_eq!(
        host(world, "orka undo --list --worktree fix/login | wc -l"),
        "1"
    );
    assert_eq!(
        host(world, "orka worktree list"),
        format!("fix/login  1 unmerged commit  {path}")
    );
    assert_eq!(host(world, "git merge -q fix/login; cat README"), "fixed");
    remove(world, "fix/login").fails(0, &["no unmerged commits"]);
    assert_eq!(
        host(
            world,
            &format!("orka worktree list; test ! -e {path}; git worktree list | wc -l")
        ),
        "1"
    );
}

fn several_run_at_once(world: &World) {
    project(world, "");
    let script = "echo ready; read -r _; name=$(git branch --show-current); touch $name; git add .; git commit -qm $name; git worktree prune; git gc -q";
    let names = ["one", "two", "three"];
    let mut running = names.map(|name| world.sandboxed(&["--worktree", name], script).start());
    for sandbox in &mut running {
        assert_eq!(sandbox.line(), "ready");
    }
    assert_eq!(host(world, "orka worktree list | grep -c running"), "3");
    remove(world, "--force two").fails(125, &["a sandbox is running"]);
    running.iter_mut().for_each(|sandbox| sandbox.send("go"));
    for sandbox in running {
        sandbox.finish().ok();
    }
    for name in names {
        assert_eq!(
            host(
                world,
                &format!(
                    "git diff --name-only main {name}; git -C $(orka worktree path {name}) status --short"
                )
            ),
            name
        );
    }
    host(world, "git fsck");
}

fn the_checkouts_rules_and_paths_apply(world: &World) {
    for name in ["a.key", "by-path", "by-setting", ".env"] {
        world.write(name, format!("hunter2 {name}"));
    }
    world.write("web/vendor/file", "");
    commit(world, "");
    host(
        world,
        "git rm -q --cached .env; git commit -qm two; mkdir data; echo shared >data/file",
    );
    let read = "cat ../a.key ../by-path ../by-setting; git log -p";
    assert_eq!(
        host(world, &format!("cd web; {read}"))
            .matches("hunter2")
            .count(),
        8
    );
    world.write(".orkashadow", "*.key\n");
    world.write("~/.config/orka/orkashadow", "~/project/by-path\n");
    world.write(".orka.yaml", "shadow: [/by-setting]\n");
    let script = format!(
        "basename $PWD; cat {}; touch vendor/new 2>/dev/null || echo read-only; {read}",
        world.text("data/file")
    );
    let mut command = world.sandboxed(
        &["--worktree", "apart", "--ro", "../data", "--ro", "vendor"],
        &script,
    );
    let seen = command.current_dir(world.path("web")).run().ok();
    assert!(
        seen.starts_with("web\nshared\nread-only\ncommit") && !seen.contains("hunter2"),
        "{seen}"
    );
}

fn removal_loses_no_work_unasked(world: &World) {
    project(world, "");
    for (script, reason) in [
        ("touch new", "uncommitted changes"),
        ("echo more >>README", "uncommitted changes"),
        (
            "git update-index --assume-unchanged README; echo more >>README",
            "told not to check",
        ),
        (
            "git switch -q --detach; git commit -q --allow-empty -m lost",
            "on no branch",
        ),
    ] {
        in_worktree(world, "work", script);
        remove(world, "work").fails(125, &[reason, "--force"]);
        remove(world, "--force work").ok();
    }
    in_worktree(
        world,
        "work",
        "git commit -q --allow-empty -m kept; touch ignored.log",
    );
    remove(world, "work").fails(0, &["the branch work stays, with 1 unmerged commit"]);
    assert_eq!(in_worktree(world, "work", "git log -1 --format=%s"), "kept");

    host(
        world,
        "rm -r $(orka worktree path work); orka worktree list | grep 'is gone'",
    );
    assert_eq!(in_worktree(world, "work", "git log -1 --format=%s"), "kept");
}

fn git_runs_nothing_that_a_command_wrote(world: &World) {
    project(world, "");
    world.write_program(".git/hooks/post-checkout", "#!/bin/sh\n./tool hook\n");
    host(
        world,
        "git config filter.own.smudge './tool smudge'; git config filter.own.clean './tool clean'",
    );
    let plant = format!(
        "echo 'echo $1 >>{}; cat' >>tool; git commit -qam tool; echo 'z filter=own' >.gitattributes; touch z; git add .; git commit -qm z; echo 1 >z",
        world.text("~/ran")
    );
    in_worktree(world, "work", &plant);
    host(
        world,
        "git config core.fsmonitor './tool monitor'; cd $(orka worktree path work); git commit -qam z; rm ~/ran; touch z; cd -",
    );
    host(world, "orka worktree list; orka worktree remove work");
    world
        .sandbox(&["--worktree", "work"], "true")
        .fails(0, &["the filter own was not run"]);
    assert!(!world.path("~/ran").exists());
    assert_eq!(
        host(
            world,
            "git worktree add -q --detach ~/plain work; grep -e hook -e smudge ~/ran | sort"
        ),
        "hook\nsmudge"
    );

    host(
        world,
        "mkdir ~/new; cd ~/new; orka-run -- sh -c 'git init -q; git commit -q --allow-empty -m one; git config core.sshCommand ./evil'",
    );
    world
        .host("cd ~/new; orka-run --worktree work -- true")
        .fails(
            125,
            &["a sandbox may have written its settings", "orka-run trust"],
        );
    host(
        world,
        "cd ~/new; orka-run trust --remotes; orka-run --worktree work -- true",
    );
}

fn existing_and_remote_branches_are_used(world: &World) {
    project(world, "");
    host(
        world,
        "git branch local; git commit -qam two; git clone -q . ~/remote; git -C ~/remote switch -qc theirs HEAD~; git remote add origin ~/remote; git fetch -q",
    );
    assert_eq!(in_worktree(world, "local", "git log -1 --format=%s"), "one");
    assert_eq!(
        in_worktree(
            world,
            "theirs",
            "git log -1 --format=%s; git rev-parse --abbrev-ref @{u}"
        ),
        "one\norigin/theirs"
    );
    assert_eq!(in_worktree(world, "new", "git log -1 --format=%s"), "two");
}

fn mistakes_leave_nothing_behind(world: &World) {
    let attempt = |name: &str| world.sandbox(&[&format!("--worktree={name}")], "true");
    attempt("work").fails(125, &["in no git repository"]);
    host(world, "git init -q -b main");
    attempt("work").fails(125, &["no commit"]);
    project(world, "");
    for name in ["", "../up", "/root", "-b", "a b", "HEAD", ".lock"] {
        attempt(name).fails(125, &["cannot name a worktree"]);
    }
    attempt("main").fails(125, &["is checked out in", "choose another name"]);
    world
        .sandbox(&["--worktree", "work", "--ro", "missing"], "true")
        .fails(125, &["missing"]);
    world
        .sandbox(&["--worktree", "work", "--dry-run"], "true")
        .fails(0, &["would be made in"]);
    remove(world, "work").fails(125, &["no worktree 'work'"]);
    assert_eq!(host(world, "orka worktree list; git branch"), "* main");
}
