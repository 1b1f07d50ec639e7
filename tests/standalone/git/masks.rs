//! A mask never enters the index.

use rustix::process::Signal;

use super::{SECRET, fresh_repository, host, inside, repository, under_a_plain_mask};
use crate::cases;
use crate::support::needs::BWRAP;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        adding_everything_leaves_masks_out.needs(BWRAP),
        no_way_of_adding_takes_a_mask,
        rules_cover_what_appears_later_and_odd_names,
        negated_patterns_and_the_users_own_rules_still_work,
        a_tracked_secret_keeps_its_content.needs(BWRAP),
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
    // These read no file, so no filter can stop them.
    for attempt in [
        "git add -f -N .env",
        "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env",
    ] {
        world
            .sandbox(&[], attempt)
            .fails(0, &["git rm --cached", ".env"]);
        host(world, "git rm -qf --cached .env");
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

fn commit_secrets(world: &World) {
    fresh_repository(world, "");
    world.write("secrets/token", "line\r\n$Id: kept $\n");
    host(
        world,
        "chmod +x secrets/token; ln -s /nowhere link.pem; git add -A; git commit -qm secrets; echo '* text ident' >.git/info/attributes; echo two >src/file",
    );
}

fn a_tracked_secret_keeps_its_content(world: &World) {
    commit_secrets(world);
    under_a_plain_mask(world, "git commit -qam all").ok();
    assert_eq!(host(world, "git show HEAD:.env"), "");

    for commit in ["git commit -qam all", "git add -A; git commit -qm all"] {
        commit_secrets(world);
        let status = inside(
            world,
            &["--git-history"],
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

fn the_index_is_current_after_a_kill(world: &World) {
    commit_secrets(world);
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
