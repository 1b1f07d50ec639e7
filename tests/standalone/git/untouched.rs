//! The user's repository is byte for byte what it would be with no sandbox.

use rustix::process::Signal;

use super::{SUBMODULE, Shell, fresh_repository, host, inside, repository, settle};
use crate::cases;
use crate::standalone::changes::watcher;
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    cases![
        a_run_that_changes_nothing_writes_nothing,
        nor_does_one_that_is_killed_at_any_moment.user_only(),
        the_users_work_meanwhile_stays_as_it_is,
        git_clean_still_refuses_a_bare_repository.user_only(),
        git_in_a_submodule_finds_its_own_work_tree.user_only(),
        another_programs_repository_stays_sound.user_only(),
        removing_the_git_directory_inside_removes_nothing,
        a_dry_run_changes_nothing,
        the_user_can_remove_a_nested_repository_at_any_moment.user_only(),
        discarded_commits_stay_inside,
    ]
}

/// Every name in the project, with its mode, size, time and content.
const STATE: &str =
    "find . -printf '%p %m %s %T@\\n' | sort; find . -type f | sort | xargs cat | cksum";

fn a_run_that_changes_nothing_writes_nothing(world: &World) {
    repository(world, "");
    host(
        world,
        &format!("{SUBMODULE}; git add -f .env; git commit -qm secret; rm -r .git/hooks .git/info"),
    );
    let before = host(world, STATE);
    for options in [&[][..], &["--git-history"]] {
        let mut shell = Shell::start(world, options);
        shell.ok("git status; git log -p; git -C deep/library status; sleep 0.2");
        assert_eq!(host(world, STATE), before);
        assert_eq!(shell.end(), "");
        assert_eq!(host(world, STATE), before);
    }
}

fn nor_does_one_that_is_killed_at_any_moment(world: &World) {
    repository(world, "");
    host(world, "git add -f .env; git commit -qm secret");
    let before = host(world, STATE);
    for round in 0..amount(60, 600) as u64 {
        if round % 2 == 0 {
            host(world, "rm -rf ~/.local/state/orka/private-v2");
        }
        let running = world.sandboxed(&[], "sleep 5").start();
        std::thread::sleep(std::time::Duration::from_micros(round * 7919 % 20_000));
        running.signal([Signal::KILL, Signal::INT, Signal::KILL][round as usize % 3]);
        running.finish();
        assert_eq!(host(world, STATE), before, "round {round}");
        // Nor is the copy that it left half made of any harm.
        assert_eq!(
            inside(
                world,
                &[],
                "git status --porcelain; git show HEAD:.env; git log --format=%s"
            ),
            "secret\none"
        );
    }
    let shell = Shell::start(world, &[]);
    rustix::process::kill_process(watcher(world, &shell.0), Signal::KILL).unwrap();
    shell.0.finish();
    assert_eq!(host(world, STATE), before);
}

fn the_users_work_meanwhile_stays_as_it_is(world: &World) {
    repository(world, "");
    host(
        world,
        "chmod 600 .git/config; echo two >src/file; git commit -qam two; git tag loose",
    );
    let mut shell = Shell::start(world, &[]);
    host(
        world,
        "git config core.editor vim; git config alias.up '!git pull'; git config core.hooksPath hooks
         git config url.https://a.example/.insteadOf a:; git config filter.secret.clean rot13
         git config remote.origin.url https://TOKEN@example.com/a.git; echo '# a comment' >>.git/config
         mkdir hooks; echo true >hooks/pre-push; echo true >.git/hooks/pre-rebase.old
         git clone -q --shared . vendor/shared; git worktree add -q trees/linked
         GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec false HEAD~",
    );
    let before = host(world, STATE);
    shell.awaits(
        "git config core.editor; grep -c '^exec false' .git/rebase-merge/git-rebase-todo",
        "vim\n1",
    );
    shell.end();
    assert_eq!(host(world, STATE), before);
    assert_eq!(
        host(
            world,
            "stat -c %a .git/config; git -C vendor/shared log -1 --format=%s"
        ),
        "600\ntwo"
    );
    world
        .host("git rebase --continue")
        .fails(1, &["execution failed: false"]);
}

fn git_clean_still_refuses_a_bare_repository(world: &World) {
    repository(world, "");
    host(
        world,
        "git clone -q --bare . ~/top/.bare; cd ~/top; echo 'gitdir: ./.bare' >.git; git worktree add -q main",
    );
    let mut command = world.sandboxed(&[], Shell::LOOP);
    command.current_dir(world.path("~/top/main"));
    let shell = Shell::of(command);
    world
        .host("cd ~/top; git clean -fd")
        .fails(128, &["must be run in a work tree"]);
    assert_eq!(shell.end(), "");
}

fn git_in_a_submodule_finds_its_own_work_tree(world: &World) {
    repository(world, "");
    host(
        world,
        &format!(
            "{SUBMODULE}; cd deep/library; mkdir web; echo one >web/page; git add .; git commit -qm web"
        ),
    );
    world.write_program(
        ".git/modules/deep/library/hooks/pre-commit",
        "#!/bin/sh\ncd web && git add -u .\n",
    );
    let commit = "cd deep/library; echo more >>web/page; git commit -qam edit; git show --format= --name-status";
    let mut shell = Shell::start(world, &[]);
    assert_eq!(host(world, commit), "M\tweb/page");
    shell.awaits(
        "git -C deep/library log -1 --format=%s; git -C deep/library status --porcelain",
        "edit",
    );
    assert_eq!(shell.ok(commit), "M\tweb/page");
    super::awaits(
        world,
        "git -C deep/library rev-list --count HEAD; git -C deep/library status --porcelain",
        "4",
    );
    host(
        world,
        "echo mine >file; echo changed >deep/library/file; git --git-dir=.git/modules/deep/library reset -q --hard",
    );
    assert_eq!(
        [world.read("file"), world.read("deep/library/file")],
        ["mine\n", "one\n"]
    );
    assert_eq!(shell.end(), "");
}

/// As OpenCode keeps its snapshots: a git directory under another name, whose work tree is the project.
fn another_programs_repository_stays_sound(world: &World) {
    repository(world, "");
    let git = "git --git-dir ~/data/snapshot/one --work-tree .";
    host(
        world,
        &format!("mkdir -p ~/data/snapshot/one; {git} init -q")
            .replace("--git-dir ~", "--git-dir $HOME"),
    );
    settle();
    inside(
        world,
        &["--rw", "../data"],
        &format!("{git} add src; {git} write-tree"),
    );
    assert_eq!(
        host(
            world,
            &format!(
                "{git} fsck --no-dangling 2>/dev/null; {git} ls-files; ls ~/data/snapshot/one | grep -c commondir || true"
            )
        ),
        "src/file\n0"
    );
}

fn removing_the_git_directory_inside_removes_nothing(world: &World) {
    for (script, branches) in [
        ("sleep 0.2", "main\nside"),
        (
            "git init -q; git commit -q --allow-empty -m new",
            "main\nmain-sandbox\nside",
        ),
    ] {
        fresh_repository(world, "");
        host(world, "git branch side");
        let ran = world.sandbox(&[], &format!("sleep 0.1; rm -rf .git; {script}"));
        ran.fails(0, &["was removed in the sandbox, but the host's is kept"]);
        let state = "git fsck --no-dangling; git branch --format='%(refname:short)' | cut -d- -f1,2; git log --format=%s; git status -s -uno";
        assert_eq!(host(world, state), format!("{branches}\none"));
        assert_eq!(inside(world, &[], state), format!("{branches}\none"));
    }
}

fn the_user_can_remove_a_nested_repository_at_any_moment(world: &World) {
    let clone = "git clone -q . vendor";
    repository(world, "");
    host(world, clone);
    let shell = Shell::start(world, &[]);
    host(
        world,
        "git -C vendor commit -q --allow-empty -m host; sleep 0.2; rm -rf vendor",
    );
    assert_eq!(shell.end(), "");

    for delay in 0..amount(15, 100) {
        host(world, clone);
        let launch = world.sandboxed(&[], "sleep 0.02").start();
        std::thread::sleep(std::time::Duration::from_millis(delay as u64 % 30));
        std::fs::remove_dir_all(world.path("vendor")).unwrap();
        launch.finish().ok();
        assert!(!world.path("vendor").exists());
    }
}

fn a_dry_run_changes_nothing(world: &World) {
    repository(world, "");
    settle();
    let state = "find ~ -printf '%p %C@\\n'";
    let before = host(world, state);
    let plan = world.orka_run(&["--dry-run", "--", "true"]).run().ok();
    assert!(
        plan.contains(&format!("copy      {} (from", world.text(".git"))),
        "{plan}"
    );
    assert_eq!(host(world, state), before);
}

fn discarded_commits_stay_inside(world: &World) {
    repository(world, "");
    let before = host(world, STATE);
    let script = "echo new >new; git add -A; git commit -qm new; git show --format= --name-only";
    assert_eq!(inside(world, &["--discard-writes"], script), "new");
    assert_eq!(host(world, STATE), before);
    assert_eq!(
        inside(world, &["--discard-writes"], "git log --format=%s"),
        "one"
    );
    world
        .sandbox(&["--ro", "."], "git log --format=%s && git branch new")
        .fails(128, &["Read-only file system"]);
}
