//! Projects whose git directory is elsewhere.

use super::{SECRET, host, repository};
use crate::cases;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        git_works_in_a_linked_worktree,
        git_works_in_a_submodule,
        shared_history_is_redacted_too,
        so_is_a_submodules,
        a_hostile_pointer_mounts_nothing,
        a_subdirectory_shows_its_repository_only_with_an_option,
    ]
}

fn run_in(world: &World, directory: &str, script: &str) -> Ran {
    world
        .sandboxed(&[], script)
        .current_dir(world.path(directory))
        .run()
}

const WORK: &str =
    "set -e; git checkout -qb work; echo two >new; git stash -qu; git stash pop >/dev/null; git add -A
                    git commit -qm inside; git status --porcelain; git show --format= --name-only";

/// Prints each of `paths` that can be written to.
fn writable(paths: &str) -> String {
    format!("for path in {paths}; do if touch $path 2>/dev/null; then echo $path; fi; done")
}

fn git_works_in_a_linked_worktree(world: &World) {
    repository(world, "");
    host(
        world,
        "git worktree add -q ../linked; git worktree add -q ../other; cp .env ../linked",
    );
    let ran = run_in(world, "~/linked", WORK);
    assert_eq!((ran.ok(), ran.stderr), ("new".into(), String::new()));
    assert_eq!(host(world, "git log -1 --format=%s work"), "inside");

    assert_eq!(run_in(world, "~/linked", "ls -A ../project").ok(), ".git");
    let others = "cat ../project/.git/HEAD ../project/.git/worktrees/*/commondir ../project/.git/worktrees/*/gitdir ../project/.git/worktrees/other/HEAD ../linked/.git";
    let before = host(world, others);
    run_in(
        world,
        "~/linked",
        &format!(
            "for file in {}; do echo 'ref: refs/heads/work' >$file; done",
            &others[4..]
        ),
    );
    assert_eq!(host(world, others), before);
    // The sandbox does not show them, so git takes them for deleted.
    for directory in ["~/linked", ""] {
        run_in(world, directory, "git worktree prune");
        host(world, "git -C ../other status; git -C ../linked status");
    }
}

fn add_submodule(world: &World, content: &str) {
    repository(world, "");
    host(
        world,
        &format!(
            "git init -q ~/library; cd ~/library; echo {SECRET} >{content}; git add .; git commit -qm library"
        ),
    );
    host(
        world,
        "git submodule -q add ~/library library; git commit -qm submodule",
    );
}

fn git_works_in_a_submodule(world: &World) {
    add_submodule(world, "file");
    world.write("library/.env", SECRET);
    let ran = run_in(world, "library", WORK);
    assert_eq!((ran.ok(), ran.stderr), ("new".into(), String::new()));
    assert_eq!(host(world, "git -C library log -1 --format=%s"), "inside");
    assert_eq!(run_in(world, "library", "ls -A ../.git").ok(), "modules");
    assert_eq!(run_in(world, "library", &writable(".git")).ok(), "");
}

fn shared_history_is_redacted_too(world: &World) {
    repository(world, "");
    host(
        world,
        "git worktree add -q ../linked; git add .env; git commit -qm add",
    );
    assert_eq!(host(world, "git -C ../linked show main:.env"), SECRET);
    assert_eq!(
        run_in(
            world,
            "~/linked",
            "git show main:.env; git log -1 --format=%s main"
        )
        .ok(),
        "add"
    );
}

fn so_is_a_submodules(world: &World) {
    add_submodule(world, "key.pem");
    let ran = run_in(
        world,
        "",
        &format!("git -C library show HEAD:key.pem; git status --porcelain; {WORK}"),
    );
    assert_eq!((ran.ok(), ran.stderr), ("new".into(), String::new()));
    // Its data stays when it is no longer checked out.
    host(world, "git rm -qf library; git commit -qm remove");
    let script = "git --git-dir .git/modules/library --work-tree . cat-file --batch-all-objects --batch | grep -ac hunter2; true";
    assert_eq!(
        [world.host(script).ok(), run_in(world, "", script).ok()],
        ["1", "0"]
    );
}

fn a_hostile_pointer_mounts_nothing(world: &World) {
    add_submodule(world, "file");
    host(
        world,
        "git worktree add -q ../linked; mkdir ~/.ssh; echo key >~/.ssh/id",
    );
    let forged = "mkdir -p f/worktrees/w; cd f/worktrees/w; echo 'ref: refs/heads/main' >HEAD; echo ~/hostile/.git >gitdir
                  echo ~/project/.git >commondir; cd ~/hostile; echo 'gitdir: f/worktrees/w' >.git";
    let parent =
        "mkdir -p ../big/objects ../big/refs; cp ../project/.git/HEAD ../big; touch ../big/id
                  git config -f ../big/config core.worktree ~/hostile; echo gitdir: ../big >.git";
    for planting in [
        "echo gitdir: ~/.ssh >.git",
        "echo gitdir: ~/project/.git >.git",
        "echo gitdir: ../project/.git/worktrees/linked >.git",
        "echo gitdir: ../project/.git/modules/library >.git",
        "ln -s ~/project/.git .git",
        "ln -s ~/linked/.git .git",
        "mkdir .git; cp ../project/.git/HEAD .git; echo ~/project/.git >.git/commondir",
        "mkfifo .git",
        forged,
        parent,
    ] {
        host(
            world,
            &format!("rm -rf ~/hostile; mkdir ~/hostile; cd ~/hostile; {planting}"),
        );
        assert_eq!(
            run_in(world, "~/hostile", "ls -A -I .gitconfig -I go ~").ok(),
            "hostile",
            "{planting}"
        );
    }
    run_in(world, "~/hostile", "true").fails(0, &["git will not work", "--rw"]);
}

fn a_subdirectory_shows_its_repository_only_with_an_option(world: &World) {
    repository(world, "");
    host(
        world,
        "mkdir src/hooks; git config core.hooksPath src/hooks",
    );
    let ran = run_in(world, "src", "ls -A ..; touch hooks/pre-commit");
    assert_eq!(ran.ok(), "src");
    assert!(!world.path("src/hooks/pre-commit").exists() && !ran.stderr.contains("--repo"));
    run_in(world, "src", "git status").fails(128, &["--repo shows it"]);

    let mut whole = world.sandboxed(
        &["--repo"],
        "echo two >file; git commit -qam two; pwd; wc -c <../.env",
    );
    assert_eq!(
        whole.current_dir(world.path("src")).run().ok(),
        format!("{}\n0", world.text("src"))
    );
    assert_eq!(host(world, "git log -1 --format=%s"), "two");
    host(world, "mkdir ~/plain");
    let mut outside = world.sandboxed(&["--repo"], "true");
    outside
        .current_dir(world.path("~/plain"))
        .run()
        .fails(125, &["is in no git repository"]);
    host(world, "git init -q ~");
    outside
        .run()
        .fails(125, &["holds your whole home directory"]);
}
