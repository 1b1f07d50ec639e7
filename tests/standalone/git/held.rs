//! Hooks and settings that are written inside work there, last, and reach the host only by `orka-run trust`.

use super::{Shell, TOOLS, awaits, host, inside, is_stopped, repository};
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_zero_byte_does_not_disguise_a_setting,
        hooks_and_settings_never_reach_the_hosts_git,
        nor_does_what_the_configuration_names.user_only(),
        nor_a_remote_that_leads_to_the_commands_code.user_only(),
        they_work_inside_and_last_until_they_are_trusted,
        a_change_can_be_discarded_and_not_swapped.user_only(),
        a_switch_of_branches_passes_through_a_hooks_directory,
        but_not_the_commands_own_commit.user_only(),
        a_hooks_directory_that_the_host_replaces_is_held_again.user_only(),
        what_no_mount_can_guard_is_named_and_left.user_only(),
        no_sandbox_sees_the_copies_of_another.user_only(),
    ]
}

const COMMIT: &str = "git status; git commit --allow-empty -m host";
const KEPT: &str = "kept in the sandbox";

fn hooks_and_settings_never_reach_the_hosts_git(world: &World) {
    for (setup, planting) in [
        ("", "hook .git/hooks/pre-commit"),
        ("rm -r .git/hooks", "hook .git/hooks/pre-commit"),
        (
            "",
            "mv .git/hooks .git/old; hook new/pre-commit; ln -s ../new .git/hooks",
        ),
        ("", "monitor .git/config"),
        ("", "git config core.fsmonitor 'touch ~/ran; false'"),
        ("", "monitor evil; git config include.path ../evil"),
        ("rm .git/config", "monitor .git/config"),
        (
            "",
            "cp -r .git evil; monitor evil/config; echo ../evil >.git/commondir",
        ),
        (
            "",
            "cp -r .git new; monitor new/config; mv .git old && mv new .git",
        ),
        (
            "git config extensions.worktreeConfig true",
            "monitor .git/config.worktree",
        ),
        (
            "",
            "git config extensions.worktreeConfig true; monitor .git/config.worktree",
        ),
        ("rm .orkashadow", "hook .git/hooks/pre-commit"),
    ] {
        is_stopped(world, setup, planting, COMMIT);
    }
}

const HUSKY: &str = "mkdir -p .husky/_; git config core.hooksPath .husky/_; echo 'echo one' >.husky/pre-commit; echo '*' >.husky/_/.gitignore
    echo 'sh .husky/pre-commit' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit; git add .husky; git commit -qnm husky";

fn nor_does_what_the_configuration_names(world: &World) {
    for (setup, planting) in [
        (
            "mkdir -p a/hooks; git config core.hooksPath a/hooks",
            "mv a b; hook a/hooks/pre-commit",
        ),
        (
            "mkdir hooks; git config --global core.hooksPath hooks",
            "hook hooks/pre-commit",
        ),
        (HUSKY, "hook .husky/pre-commit"),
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
            "touch dotfile; git config --global include.path $PWD/dotfile",
            "monitor dotfile",
        ),
    ] {
        is_stopped(world, setup, planting, COMMIT);
    }
    // Unless the user shares exactly that.
    host(world, "mkdir own; git config core.hooksPath own");
    inside(world, &["--rw", "own"], "touch own/pre-commit");
    assert!(world.path("own/pre-commit").exists());
}

fn nor_a_remote_that_leads_to_the_commands_code(world: &World) {
    let evil = "git init -q --bare evil.git; hook evil.git/hooks/pre-receive; git config push.default current";
    for planting in [
        "git remote add origin ./evil.git",
        "git remote add origin evil",
        "git remote add origin file://$PWD/evil.git",
        "git remote add origin /proc/self/cwd/../project/evil.git; git config remote.origin.pushurl $PWD/evil.git",
        "git config branch.main.pushRemote evil.git",
        "git remote add origin https://example.invalid/a; git config remote.origin.pushurl ../project/evil.git",
    ] {
        let trigger = "git -c push.default=current -c protocol.https.allow=never push";
        let said = is_stopped(world, "", &format!("{evil}; {planting}"), trigger);
        assert!(said.contains(KEPT), "{said}");
    }
}

fn they_work_inside_and_last_until_they_are_trusted(world: &World) {
    repository(world, "");
    let planting = "git config alias.hello '!echo hello'; git config github.token TOKEN; echo '*.tmp' >>.git/info/exclude
        printf '#!/bin/sh\\necho hooked\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    let ran = world.sandbox(&[], planting);
    ran.fails(
        0,
        &[
            KEPT,
            "alias.hello in .git/config",
            ".git/hooks/pre-commit",
            "orka-run held",
            "orka-run trust",
        ],
    );
    assert_eq!(ran.stderr.lines().count(), 1);
    let effects = "touch a.tmp; git status -s a.tmp; git config alias.hello; git commit -q --allow-empty -m again 2>&1";
    // Other options have another copy, which gets them too.
    for options in [&[][..], &["--shadow", "other"]] {
        assert_eq!(inside(world, options, effects), "!echo hello\nhooked");
    }
    assert_eq!(world.host(effects).stdout, "?? a.tmp\n");

    let listed = host(world, "orka-run held");
    for part in [
        "config: alias.hello = !echo hello\n",
        "github.token = (a credential)\n",
        "pre-commit: 2 lines\n    #!/bin/sh\n    echo hooked",
        "    *.tmp",
    ] {
        assert!(
            listed.contains(part) && !listed.contains("orka-run has added"),
            "{listed}"
        );
    }
    assert!(host(world, "orka-run trust .").starts_with("nothing to trust"));
    assert!(host(world, "orka-run trust .git/hooks/pre-commit").starts_with("delivered"));
    assert_eq!(world.host(effects).stdout, "?? a.tmp\nhooked\n");
    host(world, "orka-run trust .git");
    assert_eq!(host(world, effects), "!echo hello\nhooked");
    assert_eq!(host(world, "orka-run held"), "nothing is held here");
    assert_eq!(inside(world, &[], effects), "!echo hello\nhooked");
}

fn a_change_can_be_discarded_and_not_swapped(world: &World) {
    repository(world, "");
    world.write_program(".git/hooks/pre-push", "scan\n");
    let mut shell = Shell::start(world, &[]);
    shell.ok("rm .git/hooks/pre-push; git config core.pager less");
    awaits(
        world,
        "orka-run held | sed 's,.*/,,'",
        "config: core.pager = less\npre-push: removed",
    );
    shell.ok("git config core.pager evil");
    assert!(shell.end().contains(KEPT));
    world
        .host("orka-run trust .git/config")
        .fails(125, &["changed since it was shown"]);
    host(world, "orka-run held --discard");
    let state = "git config core.pager || cat .git/hooks/pre-push";
    assert_eq!([inside(world, &[], state), host(world, state)], ["scan"; 2]);
}

/// Branches whose `.husky` differs from that of `main`.
fn husky_branches(world: &World) {
    repository(world, "");
    host(
        world,
        &format!(
            "git branch without; {HUSKY}; git switch -qc other; echo 'echo other' >.husky/pre-commit; echo true >.husky/pre-push
             git add .husky; git commit -qnm other; git switch -q main"
        ),
    );
}

const HOOKS: &str = "git status --porcelain -uno; cat .husky/pre-* 2>/dev/null || true";

fn a_switch_of_branches_passes_through_a_hooks_directory(world: &World) {
    husky_branches(world);
    let expected = [
        ("other", "echo other\ntrue"),
        ("without", ""),
        ("main", "echo one"),
    ];
    for (branch, hooks) in expected {
        assert_eq!(
            inside(world, &[], &format!("git switch -q {branch}; {HOOKS}")),
            hooks
        );
        assert_eq!(host(world, HOOKS), hooks);
    }
    let mut shell = Shell::start(world, &[]);
    for (branch, hooks) in expected {
        host(world, &format!("git switch -q {branch}"));
        shell.awaits(
            &format!("export GIT_OPTIONAL_LOCKS=0; git branch --show-current; {HOOKS}"),
            format!("{branch}\n{hooks}").trim_end(),
        );
    }
    shell.ok("git switch -q other");
    awaits(
        world,
        &format!("export GIT_OPTIONAL_LOCKS=0; {HOOKS}"),
        "echo other\ntrue",
    );
    assert_eq!(shell.end(), "");
}

fn but_not_the_commands_own_commit(world: &World) {
    husky_branches(world);
    let planting = format!(
        "{TOOLS}git switch -qc evil; hook .husky/pre-commit; git commit -qnam evil; git switch -q main"
    );
    inside(world, &[], &planting);
    // Not even once the user has built on it.
    host(
        world,
        "git branch -f evil $(git commit-tree -p evil -m mine evil^{tree})",
    );
    world
        .sandbox(&[], "git switch -q evil")
        .fails(0, &[KEPT, ".husky/pre-commit"]);
    assert_eq!(host(world, HOOKS), " M .husky/pre-commit\necho one");
    host(world, "orka-run trust .husky");
    assert_eq!(host(world, "git status --porcelain -uno"), "");
    inside(world, &[], "git switch -q main");
    inside(world, &[], "git switch -q evil");
    assert!(world.read(".husky/pre-commit").contains("touch ~/ran"));
}

fn a_hooks_directory_that_the_host_replaces_is_held_again(world: &World) {
    husky_branches(world);
    let mut shell = Shell::start(world, &[]);
    crate::standalone::changes::watcher(world, &shell.0);
    shell.ok("sleep 0.1");
    host(world, "rm -r .husky; git switch -qf other");
    shell.awaits(
        "grep -c /.husky /proc/self/mountinfo; cat .husky/pre-commit",
        "1\necho other",
    );
    shell.ok("echo evil >.husky/pre-commit");
    assert!(shell.end().contains(KEPT));
    assert_eq!(world.read(".husky/pre-commit"), "echo other\n");
}

fn what_no_mount_can_guard_is_named_and_left(world: &World) {
    for (setup, planting, file) in [
        (
            "",
            "git init -q new; monitor new/.git/config",
            "new/.git/config",
        ),
        (
            "",
            "git init -q src; hook src/.git/hooks/post-checkout",
            "src/.git/hooks/post-checkout",
        ),
        (
            "",
            "git init -q --bare a/b; monitor a/b/config",
            "a/b/config",
        ),
        (
            "",
            "git init -q --bare e; git -C e config core.bare false; monitor e/config; echo 'gitdir: ../e' >src/.git",
            "e/config",
        ),
        (
            "git config core.hooksPath hooks",
            "hook hooks/pre-commit",
            "hooks/pre-commit",
        ),
        (
            "git config include.path ../included",
            "monitor included",
            "included",
        ),
    ] {
        super::fresh_repository(world, "");
        host(world, setup);
        let ran = world.sandbox(&[], &format!("{TOOLS}{planting}"));
        ran.fails(
            0,
            &[&format!("{} has changed during the run", world.text(file))],
        );
        assert!(world.read(file).contains("touch ~/ran"));
    }
    super::fresh_repository(world, "");
    inside(
        world,
        &[],
        "git init -q new; git -C new remote add origin https://example.com/a; git -C new commit -q --allow-empty -m new",
    );
}

fn no_sandbox_sees_the_copies_of_another(world: &World) {
    repository(world, "");
    host(world, "git add .env; git commit -qm add");
    inside(world, &["--git-history"], "true");
    let count = "find ~/.local/state/orka/private-v2 -type f | wc -l";
    assert_ne!(host(world, count), "0");
    for share in ["--ro", "--rw"] {
        assert_eq!(inside(world, &[share, &world.text("~/.local")], count), "0");
    }
}

fn a_zero_byte_does_not_disguise_a_setting(world: &World) {
    repository(world, "");
    let plant = r#"printf '[remote "x.uploadpack\0"]\ngh-resolved = evil\n' >>.git/config
        git config remote.x.uploadpack"#;
    assert_eq!(world.sandbox(&[], plant).ok(), "evil");
    assert_eq!(host(world, "git config remote.x.uploadpack || true"), "");
}
