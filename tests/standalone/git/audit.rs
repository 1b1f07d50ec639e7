//! What no mount can guard is checked when the run ends, and what is harmless is left alone.

use super::host::{COMMIT, SUBMODULE, TOOLS, is_stopped};
use super::{host, inside, repository};
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        what_no_mount_can_guard_is_set_aside.user_only(),
        a_link_among_many_reflogs_is_found.user_only(),
        repositories_outside_the_index_are_checked.user_only(),
        no_setting_sends_the_hosts_git_elsewhere.user_only(),
        the_users_own_deep_repository_is_left_alone,
        a_harmless_new_repository_is_left_alone,
        the_users_own_rebase_goes_on,
    ]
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
