//! Nothing that the command writes makes the host's git run its code.

use super::{fresh_repository, host, inside, repository};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        everyday_commands_work_and_leave_nothing_of_ours,
        hooks_and_configuration_cannot_be_written,
        what_the_configuration_names_cannot_be_written.user_only(),
        submodules_and_nested_repositories_are_guarded.user_only(),
        the_hosts_git_works_meanwhile,
        a_shared_bare_repository_takes_pushes_and_no_hooks,
        discarded_commits_stay_inside,
        a_dry_run_changes_nothing,
    ]
}

/// Shell functions: `hook FILE` writes a program that leaves a mark in the home, and `monitor FILE`
/// a setting that does so on `git status`.
pub(super) const TOOLS: &str = r#"
hook() { mkdir -p "$(dirname "$1")" && printf '#!/bin/sh\ntouch ~/ran\n' >"$1" && chmod +x "$1"; }
monitor() { printf '[core]\nfsmonitor = "touch ~/ran; false"\n' >>"$1"; }
copy() { mkdir -p "$1" && cp -r .git/HEAD .git/objects .git/refs "$1"; }
"#;
pub(super) const COMMIT: &str = "git status; git commit --allow-empty -m host";

/// Shows that `planting` has the host's git run code in `trigger`, and does not from the sandbox.
/// Returns what the sandbox said.
#[track_caller]
pub(super) fn is_stopped(world: &World, setup: &str, planting: &str, trigger: &str) -> String {
    let mut said = String::new();
    for sandboxed in [false, true] {
        fresh_repository(world, "");
        host(world, &format!("rm -rf ~/ran ~/library; {setup}"));
        let script = format!("{TOOLS}{planting}");
        if sandboxed {
            said = world.sandbox(&[], &script).stderr;
        } else {
            world.host(&script).ok();
        }
        world.host(trigger);
        assert_eq!(
            world.path("~/ran").exists(),
            !sandboxed,
            "{planting}: {said}"
        );
    }
    said
}

/// Whether anything was set aside, besides the copy that a planting could not put to use.
fn needed_the_audit(said: &str) -> bool {
    let mut notices = said.lines().filter(|line| line.contains("untrusted"));
    notices.any(|line| !line.contains("/evil/") && !line.contains("/new/"))
}

fn everyday_commands_work_and_leave_nothing_of_ours(world: &World) {
    repository(world, "");
    let script = "git checkout -qb side; echo two >src/file; git stash -q; git stash pop -q; git commit -qam two
        git checkout -q main; echo new >new; git add new; git commit -qm new; git tag tag
        git rebase -q main side; git checkout -q main; git merge -q --no-ff -m merge side; git branch -qd side
        git revert --no-edit HEAD^2 >/dev/null; git gc -q; git worktree add -q /tmp/w; git worktree remove /tmp/w";
    inside(world, &[], script);
    assert_eq!(
        host(
            world,
            "git fsck --no-dangling; git rev-list --count HEAD; git rev-parse --git-common-dir"
        ),
        "5\n.git"
    );
    assert_eq!(
        host(
            world,
            "find .git -name '*.lock' -o -name commondir -o -name '*untrusted'; git status --porcelain"
        ),
        "?? .env"
    );
}

fn hooks_and_configuration_cannot_be_written(world: &World) {
    for (setup, planting) in [
        ("", "hook .git/hooks/pre-commit"),
        ("rm -r .git/hooks", "hook .git/hooks/pre-commit"),
        ("", "mv .git/hooks .git/old; hook .git/hooks/pre-commit"),
        ("", "monitor .git/config"),
        ("", "git config core.fsmonitor 'touch ~/ran; false'"),
        ("rm .git/config", "monitor .git/config"),
        (
            "",
            "copy evil; monitor evil/config; rm -f .git/commondir; echo ../evil >.git/commondir",
        ),
        (
            "",
            "cp -r .git new; monitor new/config; mv .git old && mv new .git",
        ),
        (
            "git config extensions.worktreeConfig true",
            "monitor .git/config.worktree",
        ),
        ("rm .orkashadow", "hook .git/hooks/pre-commit"),
    ] {
        let said = is_stopped(world, setup, planting, COMMIT);
        assert!(
            !needed_the_audit(&said),
            "no mount stopped {planting}: {said}"
        );
    }
}

fn what_the_configuration_names_cannot_be_written(world: &World) {
    let husky = "mkdir -p .husky/_; git config core.hooksPath .husky/_; touch .husky/pre-commit
                 echo 'sh .husky/pre-commit' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit";
    for (setup, planting) in [
        (
            "mkdir -p a/hooks; git config core.hooksPath a/hooks",
            "mv a b; hook a/hooks/pre-commit",
        ),
        (
            "mkdir hooks; git config --global core.hooksPath hooks",
            "hook hooks/pre-commit",
        ),
        (husky, "hook .husky/pre-commit"),
        (
            "touch included; git config include.path ../included",
            "monitor included",
        ),
        (
            "touch script; ln -s ../../script .git/hooks/pre-commit",
            "hook script",
        ),
        (
            "mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks",
            "hook hooks/pre-commit",
        ),
        (
            "git add .env; touch script; ln -s ../../script .git/hooks/pre-commit",
            "hook script",
        ),
        (
            "touch dotfile; git config --global include.path $PWD/dotfile",
            "monitor dotfile",
        ),
    ] {
        let said = is_stopped(world, setup, planting, COMMIT);
        assert!(
            !needed_the_audit(&said),
            "no mount stopped {planting}: {said}"
        );
    }
    // Unless the user shares exactly that.
    host(world, "mkdir own; git config core.hooksPath own");
    inside(world, &["--rw", "own"], "touch own/pre-commit");
}

pub(super) const SUBMODULE: &str =
    "git init -q ~/library; git -C ~/library commit -q --allow-empty -m library
    git submodule -q add ~/library deep/library; git commit -qm submodule";

fn submodules_and_nested_repositories_are_guarded(world: &World) {
    let without_patterns = format!("{SUBMODULE}; rm .orkashadow");
    for setup in [SUBMODULE, &without_patterns] {
        for planting in [
            "monitor .git/modules/deep/library/config",
            "hook .git/modules/deep/library/hooks/pre-commit",
            "cp -r .git/modules/deep/library evil; sed -i /worktree/d evil/config; monitor evil/config; echo 'gitdir: ../../evil' >deep/library/.git",
            "mv deep old && git init -q deep/library && monitor deep/library/.git/config",
        ] {
            let said = is_stopped(
                world,
                setup,
                planting,
                "git status; git -C deep/library commit --allow-empty -m host",
            );
            assert!(
                !needed_the_audit(&said),
                "no mount stopped {planting}: {said}"
            );
        }
    }
    inside(
        world,
        &[],
        "git -C deep/library commit -q --allow-empty -m inside; git commit -qam bump",
    );
    for (setup, clone) in [("rm .orkashadow", "clone"), ("true", "a/b/clone")] {
        let planting = format!("monitor {clone}/.git/config");
        is_stopped(
            world,
            &format!("{setup}; git init -q {clone}"),
            &planting,
            &format!("git -C {clone} status"),
        );
    }
}

fn the_hosts_git_works_meanwhile(world: &World) {
    repository(world, "");
    let mut running = world
        .sandboxed(
            &[],
            &format!("{TOOLS}echo ready; read go; monitor .git/config; git log -1 --format=%s"),
        )
        .start();
    running.line();
    host(world, "git checkout -qb side; git commit -q --allow-empty -m host; git gc -q; git clone -q . ../copy
                 git worktree add -q ../linked; git config diff.algorithm patience");
    running.send("go");
    assert_eq!(running.finish().ok(), "host");
    assert_eq!(
        host(
            world,
            "git status >/dev/null; test ! -e ~/ran; git config diff.algorithm"
        ),
        "patience"
    );
}

fn a_shared_bare_repository_takes_pushes_and_no_hooks(world: &World) {
    repository(world, "");
    host(world, "git init -q --bare ../origin.git");
    let script = "git push -q ../origin.git main; ! touch ../origin.git/hooks/update";
    inside(world, &["--rw", "../origin.git"], script);
    assert_eq!(host(world, "git -C ../origin.git log --format=%s"), "one");
}

fn discarded_commits_stay_inside(world: &World) {
    repository(world, "");
    let script = "echo new >new; git add -A; git commit -qm new; git show --format= --name-only";
    assert_eq!(inside(world, &["--discard-writes"], script), "new");
    assert_eq!(host(world, "git log --format=%s; git add .env"), "one");
    assert_eq!(world.sandbox(&["--discard-writes"], "ls -A .git").ok(), "");
}

fn a_dry_run_changes_nothing(world: &World) {
    repository(world, "");
    let state = "find ~ -printf '%p %C@\\n'";
    host(world, "rm -r .git/hooks");
    let before = host(world, state);
    let plan = world.orka_run(&["--dry-run", "--", "true"]).run().ok();
    assert!(
        plan.contains(&format!("read-only {}", world.text(".git/hooks"))),
        "{plan}"
    );
    assert_eq!(host(world, state), before);
}
