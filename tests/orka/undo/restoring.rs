//! What `orka undo` and `orka redo` put back, and what they leave alone.

use super::super::{agent, install_stand_ins};
use super::{SNAPSHOTS, commit, host, project, run, state};
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    cases![
        every_kind_of_change_is_undone_and_redone,
        agents_get_a_snapshot_unless_told_otherwise,
        paths_are_undone_one_by_one,
        the_users_later_edits_are_never_lost,
        ignored_and_shadowed_files_are_not_touched,
        no_secret_is_uncovered,
        no_link_leads_a_write_elsewhere,
        closed_directories_and_files_come_back.user_only(),
        commits_stay_and_are_named,
        a_directory_that_is_no_repository,
        a_launch_from_a_subdirectory,
        mistakes_are_explained,
    ]
}

const CHANGE_EVERYTHING: &str = r#"echo more >>src/main.c; echo theirs >edited; rm notes; rmdir empty
    rm -r src/deep; echo file >src/deep; rm README; mkdir -p README/inner; echo new >README/inner/file
    chmod 644 tool; ln -sfn tool link; mkdir -p made/empty; chmod 700 src; touch -- "$(printf 'odd\n\377 name')" -n"#;

fn every_kind_of_change_is_undone_and_redone(world: &World) {
    for options in ["", "--object-format=sha256"] {
        host(world, "find . -mindepth 1 -delete");
        project(world, options);
        let git_data = "find .git -type f -printf '%p %T@ %s\\n' | sort";
        let (before, git_before) = (state(world), host(world, git_data));
        run(world, CHANGE_EVERYTHING);
        let after = state(world);
        assert_ne!(before, after);
        host(world, "orka --dry-run undo");
        assert_eq!(state(world), after);
        for _ in 0..2 {
            host(world, "orka undo");
            assert_eq!(state(world), before);
            assert_eq!(host(world, "orka diff"), "");
            world
                .host("orka undo")
                .fails(0, &["nothing to take back", "orka redo"]);
            host(world, "orka redo");
            assert_eq!(state(world), after);
        }
        assert_eq!(host(world, git_data), git_before);
    }
}

fn agents_get_a_snapshot_unless_told_otherwise(world: &World) {
    install_stand_ins(world);
    world.write("file", "mine");
    world.sandbox(&[], "true").ok();
    for words in ["--no-snapshot", "--dry-run", "--read-only"] {
        agent(world, words, "true").ok();
    }
    assert!(!world.path(SNAPSHOTS).exists());
    assert!(
        agent(world, "--dry-run", "true")
            .ok()
            .contains(&format!("snapshot: {}", world.text("")))
    );

    agent(world, "", "echo theirs >file").ok();
    world
        .host("orka undo")
        .fails(0, &["1 change", "before pi ran"]);
    assert_eq!(world.read("file"), "mine");

    // What the agent cannot see is not its work.
    agent(world, "--file file", "echo theirs >file").ok();
    world.write("other", "mine");
    assert_eq!(host(world, "orka diff --stat"), "M  file");

    world.write("~/.config/orka/config.yaml", "no-snapshot: true\n");
    let count = || host(world, "orka undo --list | wc -l");
    agent(world, "", "true").ok();
    assert_eq!(count(), "3");
    agent(world, "--snapshot", "true").ok();
    assert_eq!(count(), "4");
    world.write(".orka.yaml", "snapshot: true\n");
    world.sandbox(&[], "true").ok();
    assert_eq!(count(), "5");
}

fn paths_are_undone_one_by_one(world: &World) {
    project(world, "");
    run(
        world,
        "rm -r src; echo theirs >edited; echo theirs >notes; mkdir made; touch made/a made/b",
    );
    host(
        world,
        "orka undo src/deep/util.c made/a; cd src; orka undo ../edited",
    );
    assert_eq!(world.read("src/deep/util.c"), "src/deep/util.c\n");
    assert_eq!(
        host(world, "orka diff --stat"),
        "A  made/b\nM  notes\nD  src/main.c"
    );
    host(world, "orka redo");
    assert_eq!(host(world, "cat edited; ls src"), "theirs\ndeep");
    host(world, "orka redo; test ! -e src; test -e made/a");
    world
        .host("orka redo")
        .fails(125, &["no undo to take back"]);
}

fn the_users_later_edits_are_never_lost(world: &World) {
    project(world, "");
    run(world, "echo theirs >edited");
    host(
        world,
        "echo first >>README; echo first >later; orka undo; test ! -e later; echo second >README",
    );
    world
        .host("orka redo")
        .fails(0, &["orka undo --snapshot 3"]);
    assert_eq!(host(world, "cat README later"), "README\nfirst\nfirst");
    host(world, "orka undo --snapshot 3 README");
    assert_eq!(world.read("README"), "second\n");

    // Another run does not put an earlier snapshot out of reach.
    run(world, "true");
    host(world, "orka undo --snapshot 1");
    assert_eq!(world.read("edited"), "the user's edited\n");
}

fn ignored_and_shadowed_files_are_not_touched(world: &World) {
    project(world, "");
    world.write("kept.log", "tracked");
    world.write("~/.config/git/ignore", "*.tmp\n");
    host(
        world,
        "git add -f kept.log; echo private >>.git/info/exclude; echo 1 >a.tmp; echo 1 >private",
    );
    run(
        world,
        "rm .gitignore; for name in old.log build/out kept.log a.tmp private; do echo theirs >$name; done; mkdir logs; touch logs/new.log",
    );
    host(
        world,
        "echo rotated >prod.key; mkdir keys; echo hunter2 >keys/new.key; echo hunter2 >.env",
    );
    let shown = world.host("orka diff --stat");
    assert_eq!(shown.ok(), "D  .gitignore\nM  kept.log");
    shown.fails(0, &["shadowed now", ".env, keys/new.key"]);
    host(world, "orka undo");
    assert_eq!(
        host(
            world,
            "cat old.log build/out a.tmp private logs/new.log prod.key keys/new.key .env kept.log"
        ),
        "theirs\ntheirs\ntheirs\ntheirs\nrotated\nhunter2\nhunter2\ntracked"
    );
    assert_eq!(
        world.host(&format!("grep -rl hunter2 {SNAPSHOTS}")).stdout,
        ""
    );
}

fn no_secret_is_uncovered(world: &World) {
    project(world, "");
    world.write("sub/sub.key", "hunter2");
    run(world, "echo '!sub.key' >sub/.orkashadow");
    host(world, "echo old.log >>.orkashadow");
    world.host("orka undo").fails(
        0,
        &["may protect your secrets", ".orkashadow, sub/.orkashadow"],
    );
    host(
        world,
        "orka undo sub/.orkashadow; test ! -e sub/.orkashadow; orka redo",
    );
    let read = "cat old.log sub/sub.key";
    assert_eq!(world.sandbox(&[], read).ok(), "");
    host(
        world,
        "orka-run trust sub/.orkashadow; orka undo .orkashadow",
    );
    assert_eq!(world.sandbox(&[], read).ok(), "the user's old.log\nhunter2");
}

fn no_link_leads_a_write_elsewhere(world: &World) {
    project(world, "");
    for name in ["main.c", "deep/util.c", "file"] {
        world.write(format!("~/outside/{name}"), "outside");
    }
    let (before, outside) = (state(world), "find ~/outside -printf '%p %m %s %T@\\n'");
    let outside_before = host(world, outside);
    run(
        world,
        "rm -r src edited notes README; ln -s ~/outside src; ln -s ~/outside/file edited; ln -s ~/outside/new notes; ln old.log README",
    );
    assert_eq!(host(world, "cat src/main.c"), "outside");
    assert!(!host(world, "orka diff").contains("+outside"));
    host(world, "orka undo src/deep/util.c; orka undo");
    assert_eq!(
        (state(world), host(world, outside)),
        (before, outside_before)
    );
}

fn closed_directories_and_files_come_back(world: &World) {
    project(world, "");
    let before = state(world);
    run(
        world,
        "echo theirs | tee src/deep/util.c >edited; mkdir -p made/inner; touch made/inner/file; chmod 555 made/inner made; chmod 0 src/deep src edited",
    );
    world
        .host("orka diff")
        .fails(0, &["cannot be listed", "src"]);
    host(world, "orka undo");
    assert_eq!(state(world), before);
    host(world, "orka redo");
    assert_eq!(
        host(
            world,
            "stat -c %a src made edited; chmod -R u+rwx .; cat edited src/deep/util.c"
        ),
        "0\n555\n0\ntheirs\ntheirs"
    );
}

fn commits_stay_and_are_named(world: &World) {
    project(world, "");
    let (before, start) = (state(world), host(world, "git rev-parse --short=12 HEAD"));
    run(
        world,
        "echo more >>README; git commit -qam theirs; git init -q clone; touch clone/file",
    );
    assert_eq!(host(world, "orka diff --stat"), "M  README\nA  clone/file");
    world.host("orka undo").fails(
        0,
        &[
            &format!("git reset {start}"),
            "a new repository",
            "clone/.git",
        ],
    );
    assert_eq!(
        host(
            world,
            "git log -1 --format=%s; rm -r clone/.git; rmdir clone"
        ),
        "theirs"
    );
    assert_eq!(state(world), before);
}

fn a_directory_that_is_no_repository(world: &World) {
    // The home is a repository of dotfiles, which ignores everything else.
    host(world, "cd; git init -q; echo '*' >.gitignore");
    world.write(".gitignore", "\u{feff}*.log\r\n{a,b}\r\n");
    host(world, "echo mine | tee a file x.log");
    run(world, "echo theirs | tee a file x.log; git init -q");
    host(world, "orka undo");
    assert_eq!(host(world, "cat a file x.log"), "mine\nmine\ntheirs");
}

fn a_launch_from_a_subdirectory(world: &World) {
    world.write(".gitignore", "*.log\n");
    world.write("web/page", "committed");
    world.write("top", "committed");
    commit(world, "");
    world
        .host("cd web; orka-run --snapshot -- sh -c 'echo theirs | tee page x.log'")
        .ok();
    world.write("top", "mine");
    world
        .host("orka undo")
        .fails(125, &["there is one of", "project/web"]);
    assert_eq!(
        host(world, "cd web; orka undo; cat page x.log ../top"),
        "committedtheirs\nmine"
    );

    host(
        world,
        "cd web; orka-run --snapshot --repo -- rm page ../top; orka undo",
    );
    assert_eq!(host(world, "cat web/page top"), "committedmine");
}

fn mistakes_are_explained(world: &World) {
    for command in ["diff", "undo", "redo"] {
        world
            .host(&format!("orka {command}"))
            .fails(125, &["no snapshot of", "--snapshot"]);
    }
    project(world, "");
    run(world, "echo theirs >edited");
    world
        .host("orka undo edited typo")
        .fails(125, &["typo is not in the snapshot"]);
    world
        .host("orka undo old.log")
        .fails(125, &["ignored and shadowed"]);
    world
        .host("orka undo ../library")
        .fails(125, &["outside the project"]);
    world
        .host("orka diff --snapshot 9")
        .fails(125, &["no snapshot 9", "--list"]);
    assert_eq!(world.read("edited"), "theirs\n");

    // A run that has asked for a snapshot does not start without one.
    host(world, &format!("rm -r {SNAPSHOTS}; touch {SNAPSHOTS}"));
    world
        .sandbox(&["--snapshot"], "touch ran")
        .fails(125, &["cannot take a snapshot"]);
    assert!(!world.path("ran").exists());
}
