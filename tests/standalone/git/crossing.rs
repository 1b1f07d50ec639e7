//! Data crosses both ways while a run lasts, and no commit is lost. `differential` tries it at random.

use rustix::process::Signal;

use super::{Shell, awaits, fresh_repository, host, inside, repository};
use crate::cases;
use crate::standalone::changes::watcher;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        everyday_commands_work_and_leave_nothing_of_ours,
        remotes_and_upstreams_cross,
        many_refs_are_packed_as_git_packs_them,
        objects_that_the_host_prunes_in_a_race_are_delivered_again,
        a_branch_that_both_sides_move_keeps_both.user_only(),
        stashes_from_both_sides_are_kept.user_only(),
        a_killed_runs_work_is_delivered_whatever_the_next_runs_options,
        a_locked_host_delays_the_delivery_and_says_so.user_only(),
        only_true_and_whole_objects_cross.user_only(),
        a_large_fetch_crosses_as_a_pack.user_only(),
        a_rebase_crosses_without_its_exec_lines.user_only(),
        a_shared_bare_repository_takes_pushes_and_no_hooks,
        a_clone_that_is_made_inside_works_on_both_sides.user_only(),
        a_caller_with_no_state_directory_can_commit.user_only(),
        a_copy_that_the_command_has_wrecked_is_made_anew.user_only(),
    ]
}

fn everyday_commands_work_and_leave_nothing_of_ours(world: &World) {
    for options in ["", "--object-format=sha256"] {
        fresh_repository(world, options);
        let script = "git checkout -qb side; echo two >src/file; git stash -q; git stash pop -q; git commit -qam two
            git checkout -q main; echo new >new; git add new; git commit -qm new; git tag -am tag tag
            git rebase -q main side; git checkout -q main; git merge -q --no-ff -m merge side; git branch -qd side
            git revert --no-edit HEAD^2 >/dev/null; git gc -q; git worktree add -q /tmp/w; git fsck --no-dangling; rm -r /tmp/w";
        inside(world, &[], script);
        let state = "git fsck --no-dangling; git rev-list --count HEAD; git describe | cut -c-5; git worktree list | wc -l
            find .git -name '*.lock' -o -name 'tmp_*' -o -name commondir; git status --porcelain -uno";
        assert_eq!(host(world, state), "5\ntag-3\n1");
        assert_eq!(inside(world, &[], state), "5\ntag-3\n1");
    }
}

/// Other readers of the file, such as GitPython, refuse what git itself would still accept.
fn many_refs_are_packed_as_git_packs_them(world: &World) {
    repository(world, "");
    host(
        world,
        "for n in $(seq 20); do git branch b$n; git tag -am note t$n; done; git tag -am nested outer t1; git pack-refs --all",
    );
    assert_eq!(
        inside(world, &[], "cat .git/packed-refs"),
        host(world, "cat .git/packed-refs")
    );
}

/// Removing them by hand stands for a gc that looked at the refs just before the commit crossed.
fn objects_that_the_host_prunes_in_a_race_are_delivered_again(world: &World) {
    repository(world, "");
    for packing in ["true", "git repack -qdl"] {
        host(world, "git gc -q");
        let script = format!(
            "git commit -q --allow-empty -m '{packing}'; {packing}; git rev-parse HEAD; cat"
        );
        let mut running = world.sandboxed(&[], &script).start();
        let id = running.line();
        eventually("the commit crosses", || {
            host(world, "git rev-parse HEAD") == id
        });
        world.host("sleep 0.3; git repack -qd").ok();
        host(
            world,
            "rm -f .git/objects/pack/$(ls -t .git/objects/pack | head -1 | cut -d. -f1).*",
        );
        eventually("it crosses again", || {
            world.host(&format!("git cat-file -e {id}")).status == 0
        });
        running.finish().ok();
        host(world, "git fsck");
    }
}

fn remotes_and_upstreams_cross(world: &World) {
    repository(world, "");
    host(
        world,
        "git clone -q --bare . ../origin.git; git -C ../origin.git branch topic; chmod 600 .git/config; echo '# mine' >>.git/config
         git remote add old https://TOKEN@example.com/a.git",
    );
    let script = "git remote add origin ../origin.git; git fetch -q origin; git switch -q topic; git pull -q
        git switch -qc new; git push -qu origin new; git branch -m renamed; git remote rename old upstream";
    inside(world, &["--rw", "../origin.git"], script);
    let state = "git rev-parse --abbrev-ref HEAD @{u} topic@{u}; git remote get-url upstream; git remote; stat -c %a .git/config; grep '#' .git/config";
    assert_eq!(
        host(world, state),
        "renamed\norigin/new\norigin/topic\nhttps://TOKEN@example.com/a.git\norigin\nupstream\n600\n# mine"
    );
}

/// Does `meanwhile` on the host and `script` in a sandbox, neither seeing the other. Returns what was said.
fn side_by_side(world: &World, script: &str, meanwhile: &str) -> String {
    let mut shell = Shell::start(world, &[]);
    let paused = pause_passes(world);
    shell.ok(script);
    host(world, meanwhile);
    drop(paused);
    shell.end()
}

/// Nothing crosses until the result is dropped, because it holds the locks that a pass takes.
fn pause_passes(world: &World) -> Vec<std::fs::File> {
    let locks = world.host("ls ~/.local/state/orka/private-v2/*/lock").ok();
    let locks = Vec::from_iter(locks.lines().map(|lock| std::fs::File::open(lock).unwrap()));
    locks.iter().for_each(|lock| lock.lock().unwrap());
    locks
}

fn a_branch_that_both_sides_move_keeps_both(world: &World) {
    repository(world, "");
    let said = side_by_side(
        world,
        "echo a >a; git add a; git commit -qm inside",
        "echo b >b; git add b; git commit -qm outside",
    );
    let kept = host(
        world,
        "git branch --list 'main-sandbox-*' --format='%(refname:short)'",
    );
    assert!(said.contains(&format!("main was changed both on the host and in the sandbox; it keeps the host's value, and the sandbox's is now {kept}\n")), "{said}");
    let state = format!(
        "git log --format=%s main; git log --format=%s {kept}; git status --porcelain -uno"
    );
    assert_eq!(host(world, &state), "outside\none\ninside\none\nA  a");
    assert_eq!(
        inside(world, &[], &state),
        "outside\none\ninside\none\nA  a"
    );

    // A deletion yields to the other side's commit, and a name to the host's.
    host(
        world,
        "git commit -qm a; git branch mine; git branch theirs",
    );
    let advance = |branch: &str| {
        format!(
            "git update-ref refs/heads/{branch} $(git commit-tree -p HEAD -m {branch} HEAD^{{tree}})"
        )
    };
    let (script, meanwhile) = (
        format!(
            "git branch -qD mine; {}; {}",
            advance("theirs"),
            advance("x/y")
        ),
        format!("git branch -qD theirs; {}; git branch x", advance("mine")),
    );
    side_by_side(world, &script, &meanwhile);
    let names = "git fsck --no-dangling; git branch --format='%(refname:short) %(subject)' | grep -v ^main | sed 's/-sandbox-[^ ]*/-/'";
    assert_eq!(
        host(world, names),
        "mine mine\ntheirs- theirs\nx a\nx-y- x/y"
    );
}

fn stashes_from_both_sides_are_kept(world: &World) {
    repository(world, "");
    side_by_side(
        world,
        "echo a >src/file; git stash -qm inside",
        "echo b >src/file; git stash -qm outside",
    );
    assert_eq!(
        host(
            world,
            "git stash list --format=%gs; git stash pop -q; cat src/file"
        ),
        "On main: inside\nOn main: outside\na"
    );
}

fn a_killed_runs_work_is_delivered_whatever_the_next_runs_options(world: &World) {
    for options in [&[][..], &["--shadow", "other"], &["--git-history"]] {
        fresh_repository(world, "");
        let mut shell = Shell::start(world, &[]);
        let watcher = watcher(world, &shell.0);
        let paused = pause_passes(world);
        shell.ok("git commit -q --allow-empty -m killed; git config user.name Held; touch .git/index.lock");
        rustix::process::kill_process(watcher, Signal::KILL).unwrap();
        shell.0.signal(Signal::KILL);
        drop(paused);
        shell.0.finish();
        assert_eq!(
            host(world, "git gc -q --prune=now; git log --format=%s"),
            "one"
        );
        let script = "git commit -q --allow-empty -m next; git log -2 --format='%s %an'";
        assert_eq!(inside(world, options, script), "next Held\nkilled Tess Ter");
        assert_eq!(
            host(world, "git fsck; git log --format=%s"),
            "next\nkilled\none"
        );
    }
    // The watcher does it at once for a launcher that is killed alone.
    let mut shell = Shell::start(world, &[]);
    watcher(world, &shell.0);
    let paused = pause_passes(world);
    shell.ok("git commit -q --allow-empty -m last");
    shell.0.signal(Signal::KILL);
    drop(paused);
    shell.0.finish();
    awaits(world, "git log -1 --format=%s", "last");
}

fn a_locked_host_delays_the_delivery_and_says_so(world: &World) {
    repository(world, "");
    world.write(".git/index.lock", "the user's");
    world
        .sandbox(&[], "echo new >new; git add new")
        .fails(125, &["index.lock", "the next launch here delivers it"]);
    assert_eq!(world.read(".git/index.lock"), "the user's");
    host(world, "rm .git/index.lock");
    inside(world, &[], "true");
    assert_eq!(host(world, "git status --porcelain -uno"), "A  new");
}

fn only_true_and_whole_objects_cross(world: &World) {
    let file = "file() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }";
    let commit = "git update-ref refs/heads/bad $(git commit-tree -m bad $tree)";
    for damage in [
        // Another object's content under this one's name.
        format!("id=$(echo a | git hash-object -w --stdin); other=$(echo b | git hash-object -w --stdin)
            tree=$(printf '100644 blob %s\\tf\\n' $id | git mktree); cp -f $(file $other) $(file $id); {commit}"),
        format!("tree=$(printf '100644 blob %040d\\tf\\n' 7 | git mktree --missing); {commit}"),
        format!("tree=$(printf '040000 tree %s\\t.git\\n' $(git rev-parse HEAD:src) | git mktree); {commit}"),
        "git rev-parse HEAD:src/file >.git/refs/heads/bad".to_owned(),
    ] {
        fresh_repository(world, "");
        let script = format!("{file}; {damage}");
        let mut shell = Shell::start(world, &[]);
        let paused = pause_passes(world);
        shell.ok(&script.replace('\n', ";"));
        drop(paused);
        assert!(shell.end().contains("refs/heads/bad stays in the sandbox"), "{damage}");
        assert_eq!(host(world, "git fsck --no-dangling 2>&1; git branch --list bad"), "", "{damage}");
        let unprotected = world.host(&format!("{script}; git fsck --no-dangling 2>&1"));
        assert_ne!(unprotected.stdout, "", "{damage}");
    }
    fresh_repository(world, "");
    let ran = world.sandbox(
        &[],
        "git replace $(git rev-parse HEAD:src/file) $(echo lie | git hash-object -w --stdin)",
    );
    ran.fails(0, &["refs/replace/", "stays in the sandbox"]);
    assert_eq!(host(world, "git show HEAD:src/file"), "one");
}

fn a_large_fetch_crosses_as_a_pack(world: &World) {
    repository(world, "");
    host(
        world,
        "git clone -q . ../other; cd ../other; for n in $(seq 60); do seq $n 300 >src/file; git commit -qam $n; done; git gc -q",
    );
    inside(
        world,
        &["--ro", "../other"],
        "git pull -q --ff-only ../other",
    );
    let state = "git fsck --no-dangling; git verify-pack .git/objects/pack/*.idx; git rev-list --count HEAD; git count-objects -v | grep in-pack";
    assert_eq!(host(world, state), "61\nin-pack: 240");
    assert_eq!(inside(world, &[], "git log -p | grep -c '^-[0-9]'"), "59");
}

fn a_rebase_crosses_without_its_exec_lines(world: &World) {
    let setup = "for n in 2 3; do echo $n >src/file; git commit -qam $n; done";
    let planting =
        "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec 'touch ~/ran' HEAD~2";
    super::is_stopped(world, setup, planting, "git rebase --continue");
    // It stops where the command would have run, and so passes no commit unchecked.
    assert_eq!(
        host(
            world,
            "git log -1 --format=%s; grep -c 'not run here' .git/rebase-merge/git-rebase-todo"
        ),
        "2\n2"
    );
    assert_eq!(
        host(
            world,
            "git rebase --continue; git rebase --continue; git branch --show-current"
        ),
        "main"
    );

    let setup = "git switch -qc side; touch side; git add side; git commit -qm side; git switch -q main; echo 2 >src/file; git commit -qam two";
    let planting = "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi side; hook git-merge-x/y; echo x/y >.git/rebase-merge/strategy";
    super::is_stopped(world, setup, planting, "git rebase --continue");
}

fn a_shared_bare_repository_takes_pushes_and_no_hooks(world: &World) {
    repository(world, "");
    host(world, "git init -q --bare ../origin.git");
    let ran = world.sandbox(
        &["--rw", "../origin.git"],
        "git push -q ../origin.git main; touch ../origin.git/hooks/update",
    );
    ran.fails(0, &["kept in the sandbox", "origin.git/hooks/update"]);
    assert_eq!(
        host(
            world,
            "git -C ../origin.git log --format=%s; test ! -e ../origin.git/hooks/update"
        ),
        "one"
    );
}

fn a_clone_that_is_made_inside_works_on_both_sides(world: &World) {
    repository(world, "");
    host(
        world,
        "git add .env; git commit -qm add; git rm -q --cached .env; git commit -qm remove",
    );
    inside(
        world,
        &[],
        "git clone -q . copy; git -C copy commit -q --allow-empty -m more",
    );
    let state = "git -C copy log --format=%s 2>&1";
    assert_eq!(host(world, state), "more\nremove\nadd\none");
    // With no secret to borrow, it owes its source nothing.
    host(
        world,
        "git init -q ../other; git -C ../other commit -q --allow-empty -m other; git -C ../other gc -q",
    );
    inside(world, &["--ro", "../other"], "git clone -q ../other second");
    assert_eq!(
        host(
            world,
            "rm -rf ../other; git -C second fsck 2>&1; git -C second log --format=%s"
        ),
        "other"
    );
    // Its alternates must not show the secret under a name that no pattern matches.
    host(
        world,
        "cd copy; git update-index --add --cacheinfo 100644,$(git rev-parse HEAD~2:.env),plain; git commit -qm plain",
    );
    assert_eq!(host(world, "git -C copy show HEAD:plain"), super::SECRET);
    assert_eq!(
        inside(
            world,
            &[],
            "git -C copy show HEAD:plain; git -C copy log -1 --format=%s"
        ),
        "plain"
    );
}

fn a_caller_with_no_state_directory_can_commit(world: &World) {
    repository(world, "");
    host(world, "mkdir ~/tmp ~/closed; chmod 500 ~/closed");
    let mut command = world.sandboxed(&[], "git commit -q --allow-empty -m inside");
    command
        .env("XDG_STATE_HOME", world.path("~/closed/state"))
        .env("TMPDIR", world.path("~/tmp"))
        .run()
        .ok();
    assert_eq!(host(world, "git log -1 --format=%s; ls -A ~/tmp"), "inside");
}

fn a_copy_that_the_command_has_wrecked_is_made_anew(world: &World) {
    repository(world, "");
    host(world, "mkdir ~/target; git branch side");
    for damage in [
        "chmod 0 .git/refs/heads .git/objects .git",
        "mv .git/logs .git/old; ln -s ~/target .git/logs",
        "mv .git/refs .git/old; ln -s ~/target .git/refs",
        "rm -r .git/info; ln -s ~/target .git/info",
        "mkdir .git/reftable; echo junk >.git/reftable/tables.list",
        "echo junk >.git/index; echo '[' >.git/config; echo junk >.git/HEAD",
        "rm .git/index; mkfifo .git/index",
        "mkdir .git/reftable; touch .git/reftable/tables.list",
        ": >.git/refs/heads/side",
    ] {
        world.sandbox(&[], damage);
        host(
            world,
            "git commit -q --allow-empty -m host; git fsck --no-dangling; git rev-parse side; test -z \"$(ls -A ~/target)\"",
        );
        let state = "git status --porcelain -uno; git rev-parse HEAD side";
        assert_eq!(
            world.sandbox(&[], state).ok(),
            host(world, state),
            "{damage}"
        );
    }
}
