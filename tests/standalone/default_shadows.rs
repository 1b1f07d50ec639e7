//! What is shadowed beyond the lines of the nearest pattern file: the built-in patterns, editors' copies,
//! and the pattern files of subdirectories, other branches and other work trees.

use super::changes::Inside;
use super::shadows::{plant, visible};
use crate::cases;
use crate::support::needs::{GIT, STRACE};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        untracked_env_files_are_shadowed.needs(GIT),
        a_negation_lifts_a_built_in_pattern,
        a_failed_run_names_the_env_file,
        a_command_cannot_lift_a_built_in_pattern
            .needs(GIT)
            .user_only(),
        an_env_file_that_was_once_committed_is_hidden_in_history.needs(GIT),
        a_large_tree_is_not_searched_again
            .needs(GIT)
            .needs(STRACE)
            .user_only(),
        a_commit_can_neither_lift_nor_overwrite_a_secret.needs(GIT),
        copies_of_a_secret_are_shadowed,
        a_pattern_file_at_any_depth_covers_its_tree,
        another_branch_hides_no_less.needs(GIT),
        a_linked_worktree_hides_no_less.needs(GIT),
        a_line_does_what_was_meant_or_stops_the_launch,
        a_shadowed_share_gets_a_line,
        another_users_files_do_not_stop_the_launch.root_only(),
    ]
}

pub const COMMIT: &str = "git -c user.name=t -c user.email=t@example.com commit -qm change";

fn untracked_env_files_are_shadowed(world: &World) {
    let tracked = ".env.test packages/web/.env";
    plant(world, &format!("{tracked} packages/api/package.json"));
    world
        .host(&format!("git init -q && git add -A && {COMMIT}"))
        .ok();
    let others = ".env.example .env.local.sample .env.template .envrc a.env py/.env/pyvenv.cfg node_modules/x/.env tests/fixtures/.env";
    let secrets = ".env .env.local packages/api/.env packages/web/.env.production";
    plant(world, &format!("{others} {secrets}"));
    world.symlink("../.env.example", "demo/.env");
    let all = format!("{secrets} {tracked} {others} demo/.env");
    assert_eq!(
        visible(world, &[], &all),
        format!("{tracked} {others} .env.example")
    );
    // The second launch goes by its record of the tree.
    plant(world, "packages/api/.env.staging new/deep/er/.env");
    assert_eq!(
        visible(
            world,
            &[],
            "packages/api/.env.staging new/deep/er/.env .env"
        ),
        ""
    );
    assert_eq!(
        visible(world, &["--shadow", "*.pem"], &all),
        format!("{tracked} {others} .env.example")
    );
    let staged = world
        .sandbox(&[], "git add -A && git ls-files '*.env' '*.local'")
        .ok();
    assert_eq!(
        staged.replace('\n', " "),
        "a.env demo/.env node_modules/x/.env packages/web/.env tests/fixtures/.env"
    );
}

fn a_negation_lifts_a_built_in_pattern(world: &World) {
    let names = ".env .env.local api/.env";
    plant(world, names);
    assert_eq!(visible(world, &[], names), "");
    assert_eq!(visible(world, &["--shadow", "!.env*"], names), names);
    world.write(".orkashadow", "!/.env\n");
    assert_eq!(visible(world, &[], names), ".env");
    world.write("~/.config/orka/orkashadow", "!.env.*\n");
    assert_eq!(visible(world, &[], names), ".env .env.local");
}

fn a_failed_run_names_the_env_file(world: &World) {
    plant(world, ".env");
    world
        .sandbox(&[], "grep -q env .env")
        .fails(1, &["shadowed", ".env (built in)", "--shadow '!/.env'"]);
    assert_eq!(world.sandbox(&[], "cat .env").stderr, "");
}

fn a_command_cannot_lift_a_built_in_pattern(world: &World) {
    plant(world, "api/.env web/readme");
    world.host("git init -q").ok();
    let attempts =
        "git add -f api/.env; git add -fN api/.env; mv api fixtures; mv api/.env api/.env.example
        git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),api/.env
        echo '!.env' >api/.orkashadow; : >web/.env; git add web/.env; chmod 0 api";
    world.sandbox(&[], attempts);
    plant(world, "web/.env");
    assert_eq!(
        world
            .sandbox(&[], "chmod 755 api; cat api/.env web/.env")
            .stdout,
        ""
    );
    world.host("chmod 755 api").ok();
    assert_eq!(world.read("api/.env"), "api/.env\n");
    assert_eq!(world.sandbox(&[], "cat api/.env web/.env").stdout, "");
}

fn an_env_file_that_was_once_committed_is_hidden_in_history(world: &World) {
    plant(world, ".env readme");
    world
        .host(&format!("git init -q && git add -A && {COMMIT}"))
        .ok();
    assert_eq!(world.sandbox(&[], "git show HEAD:.env").ok(), ".env");
    world
        .host(&format!("git rm -q --cached .env && {COMMIT}"))
        .ok();
    assert_eq!(
        world
            .sandbox(&[], "git show HEAD~:.env; cat .env; git status -s")
            .ok(),
        ""
    );
}

fn a_commit_can_neither_lift_nor_overwrite_a_secret(world: &World) {
    plant(world, ".env readme");
    world.write(".gitignore", ".env\n");
    world
        .host(&format!("git init -qb main && git add -A && {COMMIT}"))
        .ok();
    let commit = |branch: &str, path: &str, content: &str| {
        let script = format!(
            "export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD
            git update-index --add --cacheinfo 100644,$(echo '{content}' | git hash-object -w --stdin),{path}
            git branch {branch} $(git -c user.name=t -c user.email=t@example.com commit-tree -p HEAD -m x $(git write-tree))"
        );
        world.sandbox(&[], &script).stderr
    };
    assert!(commit("overwriting", ".env", "other").contains("would overwrite the shadowed .env"));
    assert_eq!(commit("lifting", ".orkashadow", "!.env"), "");
    assert_eq!(
        world.host("git branch --format='%(refname:short)'").ok(),
        "lifting\nmain"
    );
    world.host("sleep 0.1; git merge -q lifting").ok();
    assert_eq!(visible(world, &[], ".env"), "");
    world.host("orka-run trust").ok();
    assert_eq!(visible(world, &[], ".env"), ".env");
}

fn a_large_tree_is_not_searched_again(world: &World) {
    for index in 0..3000 {
        world.write(
            format!("src/{}/{}/{index}/file", index % 10, index % 100),
            "",
        );
    }
    let (package, plain, other) = (
        "src/9/99/999/a/package",
        "src/9/99/2999/a/b",
        "src/9/99/1999/a/b",
    );
    plant(
        world,
        &format!("{package}/package.json {plain}/key {other}/key"),
    );
    world
        .host("git init -q && sleep 0.05 && orka-run -- true && sleep 0.05 && orka-run -- true")
        .ok();
    plant(world, &format!("{package}/.env"));
    let count = "strace -fo ~/calls -e getdents64 orka-run --dry-run -- true | grep -q package/.env: && grep -c getdents ~/calls";
    let listings: usize = world.host(count).ok().parse().unwrap();
    assert!(listings < 60, "{listings}");

    world.write(format!("{plain}/.orkashadow"), "key\n");
    world.host(&format!("git add {plain}/.orkashadow")).ok();
    assert_eq!(visible(world, &[], &format!("{plain}/key")), "");
    // Not even git knows of this one, so it takes a run that lasts.
    world.write(format!("{other}/.orkashadow"), "key\n");
    let mut inside = Inside::new(world, &[]);
    inside.await_shadows(&format!("{other}/key"));
    inside.0.finish();
    assert_eq!(visible(world, &[], &format!("{other}/key")), "");
}

fn copies_of_a_secret_are_shadowed(world: &World) {
    let copies = ".env.swp .env~ .env.bak ./#.env# tls/.a.key.swp tls/a.key.orig tls/a.key.tmp.12.3456 vault/.pem.swp";
    let others = "tls/a.key.pub .readme.swp readme~ .env.example.bak";
    plant(
        world,
        &format!(".env tls/a.key vault/pem {copies} {others}"),
    );
    world.symlink("../vault/pem", "tls/b.key");
    let options = ["--shadow", "/tls/*.key"];
    assert_eq!(
        visible(world, &options, &format!("{copies} {others}")),
        others
    );

    let mut inside = Inside::new(world, &options);
    plant(world, ".env.swo tls/a.key___jb_tmp___ vault/pem~");
    inside.await_shadows(".env.swo tls/a.key___jb_tmp___ vault/pem~");
    // As sed does it.
    let _original = std::fs::File::open(world.path(".env")).unwrap();
    plant(world, "sedAb12Cd");
    inside.await_shadows("sedAb12Cd");
}

fn a_pattern_file_at_any_depth_covers_its_tree(world: &World) {
    let names = "prod.key packages/api/prod.key packages/api/a/prod.key packages/api/ca.pem ca.pem packages/api/one packages/api/a/one";
    plant(world, names);
    assert_eq!(visible(world, &[], names), names);
    world.write(".orkashadow", "*.pem\n");
    world.write("packages/api/.orkashadow", "prod.key\n!ca.pem\n/one\n");
    let shown = "prod.key packages/api/ca.pem packages/api/a/one";
    assert_eq!(visible(world, &[], names), shown);
    world.host("rm .orkashadow").ok();
    let from_above =
        "cd .. && orka-run --rw . -- cat project/packages/api/prod.key project/prod.key";
    assert_eq!(world.host(from_above).ok(), "prod.key");
    world
        .sandbox(&[], "mv packages other || rm packages/api/.orkashadow")
        .fails(1, &["busy"]);

    // Only a search that one of the user's patterns leads there finds this one.
    plant(world, "target/out/key");
    world.write("target/out/.orkashadow", "key\n");
    assert_eq!(visible(world, &["--shadow", "*.x"], "target/out/key"), "");
}

fn another_branch_hides_no_less(world: &World) {
    plant(world, "readme api/readme");
    world
        .host(&format!(
            "git init -qb trunk && git add -A && {COMMIT} && git branch old"
        ))
        .ok();
    world.write(".orkashadow", "*.key\n");
    world.write("api/.orkashadow", "/token\n");
    world
        .host(&format!("git add -A && {COMMIT} && git checkout -q old"))
        .ok();
    let names = "a.key api/token token";
    plant(world, names);
    assert!(!world.path(".orkashadow").exists());
    assert_eq!(visible(world, &[], names), "token");
    assert_eq!(
        visible(world, &["--shadow", "!a.key"], names),
        "a.key token"
    );
    // With no reflog, the main branch still counts.
    world
        .host("git branch -m trunk main && rm .git/logs/HEAD && git add token")
        .ok();
    assert!(
        world
            .orka_run(&["--dry-run", "--", "true"])
            .run()
            .ok()
            .contains("a.key: *.key (main:.orkashadow:1)")
    );
    world.write(".orkashadow", "");
    assert_eq!(visible(world, &[], names), "a.key token");
    // Removing the file on its own branch is the user's wish.
    world
        .host(
            "rm .orkashadow && git rm -q --cached token && git checkout -q main && rm .orkashadow",
        )
        .ok();
    assert_eq!(visible(world, &[], names), "a.key token");
}

fn a_linked_worktree_hides_no_less(world: &World) {
    plant(world, "readme api/readme");
    let set_up = format!(
        "git init -q && git add -A && {COMMIT} && git worktree add -q ../linked && git worktree add -q trees/inner"
    );
    world.host(&set_up).ok();
    plant(world, "~/linked/a.key ~/linked/api/token trees/inner/a.key");
    let read = "cd ../linked && orka-run -- cat a.key api/token";
    assert_eq!(world.host(read).ok().lines().count(), 2);
    world.write(".orkashadow", "/a.key\n");
    world.write("api/.orkashadow", "token\n");
    assert_eq!(world.host(read).ok(), "");
    assert_eq!(visible(world, &[], "trees/inner/a.key"), "");
}

fn a_line_does_what_was_meant_or_stops_the_launch(world: &World) {
    let refused = [
        ("key # mine", "line of its own"),
        ("\"key\"", "quotes"),
        ("'key',", "quotes"),
        ("- key", "list"),
        (".key, *.pem", "several patterns"),
        (".key *.pem", "several patterns"),
        ("a.pem,b.pem", "several patterns"),
        ("config\\prod.yaml", "write / between"),
        ("*.{yaml,yml}", "braces"),
        ("k\u{200b}ey", "U+200B"),
        ("$HOME/key", "~/"),
        ("^key$", "regular expression"),
        ("/Users/someone/app/key", "another machine"),
    ];
    for (line, advice) in refused {
        world.write(".orkashadow", format!("fine\n{line}\n"));
        world
            .sandbox(&[], "touch ran")
            .fails(125, &[".orkashadow:2", advice]);
    }
    assert!(!world.path("ran").exists());

    let names = "one sub/two three caf\u{e9} ve\u{301}lo four plain";
    plant(world, names);
    let lines = format!(
        "{}\n~/project/sub/t*\n\u{feff}three\ncafe\u{301}\nv\u{e9}lo\n",
        world.text("one")
    );
    world.write(".orkashadow", lines);
    assert_eq!(
        visible(world, &["--shadow", &world.text("four")], names),
        "plain"
    );
    plant(world, "~/.aws/credentials ~/.aws/config");
    world.write("~/.config/orka/orkashadow", "~/.aws/credentials\n");
    assert_eq!(
        visible(world, &["--ro", "../.aws"], "~/.aws/*"),
        "~/.aws/config"
    );
}

fn a_shadowed_share_gets_a_line(world: &World) {
    plant(world, "~/notes.key");
    let options = ["--ro", "../notes.key", "--shadow", "*.key"];
    let ran = world.sandbox(&options, "cat ~/notes.key");
    assert_eq!(ran.stdout, "");
    assert!(
        ran.stderr
            .contains("notes.key is shared but reads as empty")
            && ran.stderr.contains("--shadow '!notes.key'"),
        "{}",
        ran.stderr
    );
    assert_eq!(
        visible(
            world,
            &[&options[..], &["--shadow", "!notes.key"]].concat(),
            "~/notes.key"
        ),
        "~/notes.key"
    );
}

fn another_users_files_do_not_stop_the_launch(world: &World) {
    plant(world, "closed/deep/.env open/key open/plain");
    world.write("open/.orkashadow", "[bad\nkey\n");
    world
        .host("chown -R 4711:4711 closed open && chmod 700 closed")
        .ok();
    let mut inside = Inside::new(world, &[]);
    world.host("chmod 755 closed").ok();
    assert_eq!(
        inside.ask("cat closed/deep/.env open/key open/plain 2>/dev/null"),
        "open/plain"
    );
}
