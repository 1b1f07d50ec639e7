//! Nothing that the command writes makes the host's git run its code.

use rustix::process::Signal;

use super::{fresh_repository, host, inside, repository};
use crate::cases;
use crate::standalone::changes::watcher;
use crate::support::{Case, Run, Running, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        everyday_commands_work_and_leave_nothing_of_ours,
        hooks_and_configuration_cannot_be_written,
        what_the_configuration_names_cannot_be_written.user_only(),
        submodules_and_nested_repositories_are_guarded.user_only(),
        what_no_mount_can_guard_is_set_aside.user_only(),
        repositories_outside_the_index_are_checked.user_only(),
        no_setting_sends_the_hosts_git_elsewhere.user_only(),
        a_link_among_many_reflogs_is_found.user_only(),
        a_harmless_new_repository_is_left_alone,
        the_users_own_deep_repository_is_left_alone,
        the_users_own_rebase_goes_on,
        the_watcher_audits_for_a_killed_launcher,
        the_next_launch_audits_a_killed_run,
        so_does_the_last_run_that_outlasts_it,
        runs_share_the_placeholder,
        a_placeholder_that_was_tampered_with_is_not_used_again,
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
const COMMIT: &str = "git status; git commit --allow-empty -m host";

/// Shows that `planting` has the host's git run code in `trigger`, and does not from the sandbox.
/// Returns what the sandbox said.
#[track_caller]
fn is_stopped(world: &World, setup: &str, planting: &str, trigger: &str) -> String {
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

const SUBMODULE: &str = "git init -q ~/library; git -C ~/library commit -q --allow-empty -m library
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

pub(super) const GITLINK: &str = "git init -q evil; git -C evil commit -q --allow-empty -m evil; git add evil 2>/dev/null; monitor evil/.git/config";

fn what_no_mount_can_guard_is_set_aside(world: &World) {
    let stop = "GIT_SEQUENCE_EDITOR='sed -i s/pick/edit/' git rebase -qi --root";
    let unpopulated = format!("{SUBMODULE}; git submodule -q deinit --all; rm -r .git/modules");
    for (setup, planting, trigger) in [
        ("", GITLINK, "git status"),
        (
            "",
            &format!("{GITLINK}; chmod a-w evil/.git"),
            "git status; chmod u+w evil/.git",
        ),
        (
            "",
            &format!(
                "git init -q outer; cd outer; {GITLINK}; git commit -qm outer; cd ..; git add outer"
            ),
            "git status",
        ),
        (
            &unpopulated,
            "git init -q deep/library; monitor deep/library/.git/config",
            "git status",
        ),
        (
            &unpopulated,
            "m=.git/modules/deep/library; git init -q --bare $m; sed -i /bare/d $m/config; printf '[remote \"origin\"]\\nurl=%s/library\\nfetch=+refs/heads/*:refs/remotes/origin/*\\n' ~ >>$m/config; hook $m/hooks/post-checkout",
            "git submodule update --init",
        ),
        (
            "",
            &format!("{stop}; echo 'exec touch ~/ran' >>.git/rebase-merge/git-rebase-todo"),
            "git rebase --continue",
        ),
        (
            &format!("{TOOLS}{GITLINK}; git rm -qf --cached evil"),
            "git update-index --add evil",
            "git status",
        ),
        (
            "git checkout -qb side; echo side >side; git add side; git commit -qm side; git checkout -q main; echo 2 >src/file; git commit -qam two",
            "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi side; hook git-merge-x/y; echo x/y >.git/rebase-merge/strategy",
            "git rebase --continue",
        ),
        (
            "git config core.hooksPath hooks",
            "hook hooks/pre-commit",
            COMMIT,
        ),
        (
            "git config core.hooksPath a/hooks",
            "hook b/hooks/pre-commit; ln -s b a",
            COMMIT,
        ),
        (
            "git config include.path ../included",
            "monitor included",
            COMMIT,
        ),
        (
            "",
            "monitor .git/config.worktree",
            "git sparse-checkout set src; git status",
        ),
        (
            "",
            "copy .; printf '[core]\\nrepositoryformatversion=0\\nbare=false\\nworktree=.\\n' >config; monitor config; echo junk >.git/HEAD",
            "git status",
        ),
        (
            "rm -r .git",
            "git init -q; monitor .git/config",
            "git status",
        ),
        ("", "ln -sf ~/ran .git/COMMIT_EDITMSG", COMMIT),
        (
            "git checkout -qb side; echo 1 >src/file; git commit -qam 1; git checkout -q main; echo 2 >src/file; git commit -qam 2",
            "mkdir .git/rr-cache; git merge side; echo 3 >src/file; git rerere; git merge --abort; git reset --hard; ln -s ~/ran $(echo .git/rr-cache/*)/thisimage",
            "git merge side",
        ),
        (
            "",
            "mkdir -p .git/lost-found/other; ln -s ~/ran .git/lost-found/other/$(echo lost | git hash-object -w --stdin)",
            "git fsck --lost-found",
        ),
        ("", "ln -sf ~/ran .git/logs/refs/heads/main", COMMIT),
        (
            "",
            "git checkout -qb x.untrusted; ln -sf ~/ran .git/logs/refs/heads/x.untrusted",
            COMMIT,
        ),
        (
            "",
            "git update-ref refs/remotes/x HEAD; git symbolic-ref HEAD refs/remotes/x; ln -sf ~/ran .git/logs/refs/remotes/x",
            COMMIT,
        ),
    ] {
        let said = is_stopped(world, setup, planting, trigger);
        assert!(said.contains(".untrusted"), "{planting}: {said}");
    }
    host(world, "test -z \"$(find .git -type l)\"");
    world
        .sandbox(&[], "echo /elsewhere >.git/objects/info/alternates")
        .fails(0, &["alternates.untrusted"]);
    assert_eq!(inside(world, &[], "git log -1 --format=%s"), "host");
}

fn a_link_among_many_reflogs_is_found(world: &World) {
    let setup =
        "logs=.git/logs/refs/remotes/origin; mkdir -p $logs/a/b old/b $(seq -f $logs/%g 150)
        ln -s ~/ran old/b/x; sleep 0.1";
    for (planting, branch) in [
        ("ln -s ~/ran .git/logs/refs/remotes/origin/a/b/x", "a/b/x"),
        ("mv old .git/logs/refs/remotes/origin/7", "7/old/b/x"),
    ] {
        let trigger = format!("git update-ref refs/remotes/origin/{branch} HEAD");
        is_stopped(world, setup, planting, &trigger);
    }
}

fn repositories_outside_the_index_are_checked(world: &World) {
    let deep = "rm .orkashadow; mkdir -p a/b/c; git init -q a/b/own; sleep 0.1";
    for (setup, planting, place) in [
        ("", "git init -q new; monitor new/.git/config", "new"),
        (
            "",
            "git init -q x/y/z; hook x/y/z/.git/hooks/pre-commit",
            "x/y/z",
        ),
        (
            "",
            "git init -q x/y; monitor x/y/.git/config; chmod 311 x/y",
            "x/y",
        ),
        (
            "",
            "git init -q --separate-git-dir=.git/kept new; monitor .git/kept/config",
            "new",
        ),
        // No parent of these changes, so it takes a run of some length.
        (
            "",
            "copy src; printf '[core]\\nrepositoryformatversion=0\\nbare=false\\nworktree=.\\n' >src/config; monitor src/config; sleep 0.2",
            "src",
        ),
        (
            deep,
            "git init -q a/b/c; monitor a/b/c/.git/config; sleep 0.2",
            "a/b/c",
        ),
        (deep, "monitor a/b/own/.git/config; sleep 0.2", "a/b/own"),
        (
            deep,
            "cd a/b/own; git config core.hooksPath true; hook true/pre-commit; sleep 0.2",
            "a/b/own",
        ),
        (
            deep,
            "cd a/b/own; git config include.path false; monitor .git/false; sleep 0.2",
            "a/b/own",
        ),
        (
            deep,
            "hook a/b/own/.git/hooks/pre-commit; sleep 0.2",
            "a/b/own",
        ),
    ] {
        let trigger = format!("cd {place}; chmod u+r .; {COMMIT}");
        let said = is_stopped(world, setup, planting, &trigger);
        assert!(said.contains(".untrusted"), "{planting}: {said}");
    }
}

fn no_setting_sends_the_hosts_git_elsewhere(world: &World) {
    let deep = "rm .orkashadow; git init -q a/b/own; cd a/b/own; touch ran; git add ran; git commit -qm ran; sleep 0.1";
    for (planting, trigger) in [
        ("git config core.worktree ~", "git checkout -f"),
        (
            "git config alias.st 'log --output=../../../../ran'",
            "git st",
        ),
        (
            "git config format.outputDirectory ~/ran",
            "git format-patch -1",
        ),
    ] {
        let planting = format!("cd a/b/own; {planting}; sleep 0.2");
        is_stopped(world, deep, &planting, &format!("cd a/b/own; {trigger}"));
    }
    // The hooks are in a writable tree, though the command cannot write to them.
    let planting = "git init -q new; cd new; hook pre-commit; git add .; git commit -qm hook
        git config core.worktree ../../.git/hooks";
    is_stopped(
        world,
        "",
        planting,
        &format!("git -C new checkout -f; {COMMIT}"),
    );

    let submodule =
        "git init -q outer; git -C outer -c protocol.file.allow=always submodule -q add $PWD inner";
    inside(world, &[], submodule);
    host(world, "git -C outer/inner config core.worktree");
}

fn the_users_own_deep_repository_is_left_alone(world: &World) {
    repository(world, "");
    let setup = "rm .orkashadow; git init -q a/b/own; cd a/b/own; hook .git/hooks/pre-commit; monitor .git/config; sleep 0.1";
    host(world, &format!("{TOOLS}{setup}"));
    inside(
        world,
        &[],
        "git -C a/b/own commit -q --allow-empty -m one; touch new a/new a/b/new; sleep 0.2",
    );
    host(
        world,
        "git -C a/b/own status; test -e ~/ran; test -e a/b/own/.git/hooks/pre-commit",
    );
}

fn a_harmless_new_repository_is_left_alone(world: &World) {
    repository(world, "");
    inside(
        world,
        &[],
        "git clone -q . copy; git add copy 2>/dev/null; git worktree add -q linked",
    );
    host(world, "rm -rf .git copy linked");
    inside(
        world,
        &[],
        "git init -q; git config user.name Other; git add src; git commit -qm first",
    );
    assert_eq!(host(world, "git log --format=%an"), "Other");
}

fn the_users_own_rebase_goes_on(world: &World) {
    repository(world, "");
    host(
        world,
        "git commit -q --allow-empty -m two; git rebase -q --root --exec 'orka-run -- sh -c \"echo ran >>log\"'",
    );
    assert_eq!(world.read("log"), "ran\nran\n");
}

fn start_planting(world: &World) -> Running {
    let script = format!("{TOOLS}{GITLINK}; echo done; read never");
    let mut running = world.sandboxed(&[], &script).start();
    running.line();
    running
}

fn the_watcher_audits_for_a_killed_launcher(world: &World) {
    repository(world, "");
    let running = start_planting(world);
    watcher(world, &running);
    running.signal(Signal::KILL);
    running.finish().fails(-9, &["config.untrusted"]);
    host(
        world,
        "git status; test ! -e ~/ran; test ! -e .git/commondir",
    );
    host(world, &format!("{TOOLS}{}", GITLINK.replace("evil", "own")));
    inside(world, &[], "true");
}

/// As a power cut would: neither the launcher nor its watcher gets to tidy up.
fn kill_both(world: &World, running: Running) {
    let watcher = watcher(world, &running);
    rustix::process::kill_process(watcher, Signal::STOP).unwrap();
    running.signal(Signal::KILL);
    rustix::process::kill_process(watcher, Signal::KILL).unwrap();
    running.finish();
    // Its output can end before its locks are released.
    eventually("the watcher has ended", || {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", watcher.as_raw_pid()));
        status.map_or(true, |status| status.contains(") Z "))
    });
}

fn the_next_launch_audits_a_killed_run(world: &World) {
    repository(world, "");
    kill_both(world, start_planting(world));
    assert_eq!(world.read(".git/commondir"), "./\n");
    world.sandbox(&[], "true").fails(0, &["config.untrusted"]);
    host(
        world,
        "git status; test ! -e ~/ran; test ! -e .git/commondir",
    );

    // After a run that ended in order, what the user sets up is the user's.
    host(world, &format!("{TOOLS}{}", GITLINK.replace("evil", "own")));
    inside(world, &[], "true");
}

fn so_does_the_last_run_that_outlasts_it(world: &World) {
    repository(world, "");
    let killed = start_planting(world);
    let mut other = world.sandboxed(&[], "echo ready; cat").start();
    other.line();
    kill_both(world, killed);
    other.finish().fails(0, &["config.untrusted"]);
    host(
        world,
        "git status; test ! -e ~/ran; test ! -e .git/commondir",
    );

    host(world, &format!("{TOOLS}{}", GITLINK.replace("evil", "own")));
    inside(world, &[], "true");
}

fn runs_share_the_placeholder(world: &World) {
    repository(world, "");
    let script = "echo ready; read go; echo ../evil >.git/commondir";
    let [mut first, mut second] = [(); 2].map(|()| world.sandboxed(&[], script).start());
    first.line();
    second.line();
    host(
        world,
        "for n in $(seq 8); do orka-run -- git status --porcelain & done 2>&1 | { ! grep .; }",
    );
    first.finish().fails(2, &["Read-only"]);
    second.finish().fails(2, &["Read-only"]);
    assert!(!world.path(".git/commondir").exists());
}

fn a_placeholder_that_was_tampered_with_is_not_used_again(world: &World) {
    repository(world, "");
    let look = "touch alias; echo ../evil >alias; cat .git/commondir";
    for tampering in ["true", "echo .. >$spare", ": >$spare", "ln -f $spare alias"] {
        inside(world, &[], "true");
        host(
            world,
            &format!("spare=$(ls ~/.cache/orka/git-v1/*.commondir) && {tampering}"),
        );
        assert_eq!(inside(world, &[], look), "./", "{tampering}");
        assert!(!world.path(".git/commondir").exists());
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
