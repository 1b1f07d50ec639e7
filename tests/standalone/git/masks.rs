//! A mask never enters the index.

use rustix::process::Signal;

use super::{INDEXES, SECRET, fresh_repository, host, inside, repository, under_a_plain_mask};
use crate::cases;
use crate::standalone::changes::watcher;
use crate::support::needs::BWRAP;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        adding_everything_leaves_masks_out.needs(BWRAP),
        no_way_of_adding_takes_a_mask,
        a_mask_that_gets_in_does_not_cross.user_only(),
        every_kind_of_index_crosses_without_it.user_only(),
        the_hosts_own_entries_stay,
        a_repository_made_inside_leaves_masks_out,
        stashes_resets_and_merges_pass_over_a_tracked_secret.user_only(),
        rules_cover_what_appears_later_and_odd_names,
        negated_patterns_and_the_users_own_rules_still_work,
        a_tracked_secret_keeps_its_content.needs(BWRAP),
        so_it_does_in_a_sparse_checkout.user_only(),
        a_checkout_that_would_change_a_secret_fails.user_only(),
        a_new_worktree_gets_an_empty_file_that_no_commit_takes.user_only(),
        the_index_is_current_after_a_kill,
    ]
}

fn adding_everything_leaves_masks_out(world: &World) {
    repository(world, "");
    under_a_plain_mask(world, "git add -A && git commit -qm all").ok();
    host(world, "git reset -q --hard");
    assert_eq!(world.read(".env"), "");

    fresh_repository(world, "");
    world.write("secrets/deep/token", SECRET);
    assert_eq!(inside(world, &[], "git status --porcelain"), "");
    inside(
        world,
        &[],
        "echo new >new; git stash -qu; git stash pop -q; git add -A; git commit -qm all",
    );
    assert_eq!(
        host(world, "git reset -q --hard; git ls-files"),
        ".orkashadow\nnew\nsrc/file"
    );
    assert_eq!(
        [world.read(".env"), world.read("secrets/deep/token")],
        [SECRET; 2]
    );
}

fn no_way_of_adding_takes_a_mask(world: &World) {
    repository(world, "");
    world.write("secrets/token", SECRET);
    for attempt in [
        "git add -f .env",
        "git add -f secrets",
        "git update-index --add .env",
        "git stash --all",
        "env -i git add -f .env",
        "GIT_CONFIG_NOSYSTEM=1 git add -f .env",
        "echo '* -filter' >.gitattributes; git add -f .env",
        "echo '!.env' >.gitignore; git add -A",
        "git stash -u",
    ] {
        let ran = world.sandbox(&[], attempt);
        assert!(
            ran.status != 0 && ran.stderr.contains("is shadowed, so git cannot add it"),
            "{attempt}: {ran:#?}"
        );
        assert_eq!(
            host(world, "git ls-files; git stash list"),
            ".orkashadow\nsrc/file"
        );
    }
}

const KEPT_OUT: &str = "stays out of git's index: it is shadowed";

fn a_mask_that_gets_in_does_not_cross(world: &World) {
    // These read no file, so no filter can stop them.
    for attempt in [
        "git add -f -N .env",
        "echo '!.env' >.gitignore; git add -N .; git rm -qf .gitignore",
        "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env",
        "git update-index --add --cacheinfo 100644,$(git rev-parse :src/file),.env; git status",
    ] {
        fresh_repository(world, "");
        host(world, &format!("{attempt}; git reset -q --hard"));
        assert!(!world.path(".env").exists(), "{attempt}");

        world.write(".env", SECRET);
        let ran = world.sandbox(&[], attempt);
        ran.fails(0, &[".env", KEPT_OUT]);
        host(world, "git reset -q --hard");
        assert_eq!(world.read(".env"), SECRET, "{attempt}");
    }
    let ran = world.sandbox(&[], "git add -f -N .env; git commit -qam all");
    ran.fails(128, &["is shadowed, so git cannot add it", KEPT_OUT]);
    assert_eq!(host(world, "git log --format=%s"), "one");

    let script = "git add -f -N .env; echo done; read never";
    let mut running = world.sandboxed(&[], script).start();
    running.line();
    watcher(world, &running);
    running.signal(Signal::KILL);
    running.finish().fails(-9, &[KEPT_OUT]);
    assert_eq!(host(world, "git status --porcelain"), "?? .env");

    host(world, "git add .env; git commit -qm add");
    let script = "git update-index --cacheinfo 100644,$(git hash-object -w /dev/null),.env";
    let ran = world.sandbox(&["--git-history"], script);
    ran.fails(0, &[KEPT_OUT]);
    assert_eq!(
        host(world, "git status --porcelain; git show :.env"),
        SECRET
    );
}

fn every_kind_of_index_crosses_without_it(world: &World) {
    let long = "d".repeat(200);
    let state = "git fsck --no-dangling; git ls-files -stv --sparse; git ls-files --resolve-undo; git write-tree; git status --porcelain";
    for (options, setting) in INDEXES {
        fresh_repository(world, options);
        host(
            world,
            &format!(
                "mkdir {long} other; for n in $(seq 150); do echo $n >src/$n; done; touch {long}/a other/b
                 git add src {long} other; git commit -qm many; {setting}"
            ),
        );
        let changes =
            "echo new >src/new; echo later >src/later; echo two >src/file; echo two >src/99
                       git add src/new src/file src/99; git add -N src/later; git rm -q src/70";
        inside(world, &[], changes);
        let expected = host(world, state);
        let ran = world.sandbox(&[], "git add -f -N .env");
        ran.fails(0, &[KEPT_OUT]);
        assert_eq!(host(world, state), expected, "{setting}");
    }
}

fn the_hosts_own_entries_stay(world: &World) {
    repository(world, "");
    world.write("empty.pem", "");
    let mut running = world.sandboxed(&[], "echo ready; read go").start();
    running.line();
    host(world, "git add .env empty.pem; echo later >empty.pem");
    running.send("go");
    assert_eq!(running.finish().stderr, "");
    assert_eq!(host(world, "git ls-files .env '*.pem'"), ".env\nempty.pem");
}

fn a_repository_made_inside_leaves_masks_out(world: &World) {
    repository(world, "");
    world.write("secrets/token", SECRET);
    host(world, "rm -rf .git; ln .env alias");
    inside(world, &[], "git init -q; git add -A; git commit -qm all");
    assert_eq!(host(world, "git ls-files"), ".orkashadow\nsrc/file");

    host(world, "rm -rf .git");
    world
        .sandbox(&[], "git init -q; git add -f .")
        .fails(128, &["is shadowed, so git cannot add it"]);
    assert_eq!(host(world, "git ls-files"), "");
}

fn stashes_resets_and_merges_pass_over_a_tracked_secret(world: &World) {
    let script = "git reset -q --hard; cat src/file
        echo two >src/file; echo new >new; git stash -qu; cat src/file; git stash pop -q; git status --porcelain
        git checkout -q .; git checkout -qb side; git add -A; git commit -qm side; git checkout -q main
        echo three >src/file; git --literal-pathspecs commit -qam three; git merge -q -m merge side
        rm src/file; git status --porcelain; git reset -q --hard; cat .env src/file";
    // A sparse checkout takes the mark off a file that its patterns include.
    let whole = INDEXES
        .iter()
        .filter(|(_, setting)| !setting.contains("sparse"));
    for ((options, setting), history) in
        whole.flat_map(|index| [(index, &[][..]), (index, &["--git-history"])])
    {
        commit_secrets(world, options);
        host(world, &format!("rm .git/info/attributes; {setting}"));
        world.write(".env", "not committed");
        assert_eq!(
            inside(world, history, script),
            "one\none\n M src/file\n?? new\n D src/file\nthree",
            "{setting}"
        );
        assert_eq!(
            host(
                world,
                "git ls-files -v | grep -v ^H || true; git status --porcelain; git show HEAD:.env"
            ),
            format!(" M .env\n{SECRET}")
        );
        assert_eq!(world.read(".env"), "not committed");
    }
}

fn rules_cover_what_appears_later_and_odd_names(world: &World) {
    repository(world, "");
    for name in ["a \"b\" [c]*.pem", "-n.pem", "line\nbreak.pem"] {
        world.write(name, SECRET);
    }
    host(world, "ln .env '$(other) name '");
    let mut running = world.sandboxed(&[], "echo ready; read go; git add -A; for file in *.pem *' ' src/later.pem; do git add -f -- \"$file\" 2>&1 | grep -m1 'is shadowed'; done | wc -l").start();
    running.line();
    world.write("src/later.pem", "");
    running.send("go");
    assert_eq!(running.finish().ok(), "5");
    assert_eq!(host(world, "git ls-files"), ".orkashadow\nsrc/file");
}

fn negated_patterns_and_the_users_own_rules_still_work(world: &World) {
    repository(world, "");
    world.write("~/.config/git/ignore", "*.swp\n");
    world.write(".git/info/exclude", "\u{feff}*.tmp");
    host(
        world,
        "touch a.swp a.tmp public.pem; git init -q nested; touch nested/private.pem nested/.env",
    );
    let options = ["--shadow", "!public.pem"];
    assert_eq!(
        inside(
            world,
            &options,
            "git add public.pem; git status --porcelain; git -C nested status --porcelain"
        ),
        "A  public.pem\n?? nested/"
    );
}

fn commit_secrets(world: &World, init_options: &str) {
    fresh_repository(world, init_options);
    world.write("secrets/token", "line\r\n$Id: kept $\n");
    host(
        world,
        "chmod +x secrets/token; ln -s /nowhere link.pem; git add -A; git commit -qm secrets; echo '* text ident' >.git/info/attributes; echo two >src/file",
    );
}

fn a_tracked_secret_keeps_its_content(world: &World) {
    commit_secrets(world, "");
    under_a_plain_mask(world, "git commit -qam all").ok();
    assert_eq!(host(world, "git show HEAD:.env"), "");

    for (options, commit) in [
        (&[][..], "git commit -qam all"),
        (&["--git-history"], "git add -A; git commit -qm all"),
    ] {
        commit_secrets(world, "");
        let status = inside(
            world,
            options,
            &format!(
                "git stash push -q src; git stash pop -q; git status --porcelain; {commit}; git status --porcelain"
            ),
        );
        assert_eq!(status, " M src/file");
        assert_eq!(
            host(
                world,
                "git show --format= --name-only; rm .git/info/attributes; git fsck --no-dangling; git status --porcelain"
            ),
            "src/file"
        );
    }
}

fn so_it_does_in_a_sparse_checkout(world: &World) {
    commit_secrets(world, "");
    host(
        world,
        "rm .git/info/attributes; git sparse-checkout set --sparse-index src secrets",
    );
    assert_eq!(
        inside(
            world,
            &[],
            "git commit -qam all; git add -A; git status --porcelain; git show --format= --name-only"
        ),
        "src/file"
    );
    assert_eq!(
        host(
            world,
            "git status --porcelain; git ls-files -v | grep -v ^H || true"
        ),
        ""
    );
}

fn the_index_is_current_after_a_kill(world: &World) {
    commit_secrets(world, "");
    host(world, "rm .git/info/attributes");
    let settings = "cat .git/config .git/info/*; git ls-files -v .env secrets";
    let before = host(world, settings);
    let mut running = world
        .sandboxed(
            &["--git-history"],
            "git commit -qam all; echo new >new; git add -A; echo done; read never",
        )
        .start();
    running.line();
    watcher(world, &running);
    running.signal(Signal::KILL);
    running.finish();
    assert_eq!(
        host(world, "git status --porcelain; git show HEAD:.env"),
        format!("A  new\n{SECRET}")
    );
    assert_eq!(host(world, settings), before);
    world.write(".env", "changed");
    assert_eq!(host(world, "git status --porcelain .env"), " M .env");
}

fn a_checkout_that_would_change_a_secret_fails(world: &World) {
    repository(world, "");
    host(
        world,
        "git add .env; git commit -qm add; git switch -qc changed; echo more >>.env; git commit -qam change
         git switch -qc added main; echo key >new.pem; git add new.pem; git commit -qm key; git switch -q main",
    );
    for (attempt, words) in [
        ("git switch changed", ".env"),
        ("git merge changed", ".env"),
        ("git reset --hard changed", ".env"),
        (
            "git switch added",
            "new.pem has shadowed content, so git cannot check it out",
        ),
    ] {
        let ran = world.sandbox(&[], attempt);
        assert!(
            ran.status != 0 && ran.stderr.contains(words),
            "{attempt}: {ran:#?}"
        );
        assert_eq!(
            host(world, "git status --porcelain --branch; cat .env"),
            format!("## main\n{SECRET}"),
            "{attempt}"
        );
    }
}

fn a_new_worktree_gets_an_empty_file_that_no_commit_takes(world: &World) {
    repository(world, "");
    host(world, "git add .env; git commit -qm add");
    let script = "git worktree add -q trees/new; cd trees/new; echo two >src/file
        until git commit -qam two 2>/dev/null; do sleep 0.02; done; git status --porcelain; git show --format= --name-only";
    let ran = world.sandbox(&["--timeout", "30"], script);
    ran.fails(
        0,
        &["trees/new/.env is shadowed, so it was checked out empty"],
    );
    assert_eq!(ran.ok(), "src/file");
    let state = "cd trees/new; git commit -q --allow-empty -am host; git show HEAD:.env";
    assert_eq!(host(world, state), SECRET);
}
