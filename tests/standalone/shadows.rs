//! Shadow mounts: where patterns come from, what a shadow looks like, and the names it covers.

use crate::cases;

use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_shadow_is_an_empty_read_only_file,
        a_directory_is_one_read_only_replica,
        hidden_and_git_ignored_files_count,
        installed_packages_are_not_secrets,
        a_command_cannot_pass_a_secret_off_as_a_package,
        later_sources_override_earlier_ones,
        the_global_file_covers_every_share,
        a_pattern_file_covers_only_its_tree,
        files_above_apply_up_to_the_repository,
        pattern_files_are_readable_and_fixed,
        files_as_people_save_them_work,
        a_bad_pattern_stops_the_launch,
        an_unreadable_pattern_file_stops_the_launch,
        parents_cannot_be_renamed,
        parents_side_by_side_cannot_be_renamed,
        special_files_are_covered,
        only_gits_own_directories_are_skipped,
        what_cannot_be_searched_is_hidden.user_only(),
        a_very_deep_tree_is_hidden_not_leaked,
        a_large_tree_is_searched_whole,
        a_large_directory_shows_every_name,
    ]
}

/// Lifts the built-in patterns, to show what a command can do without a shadow.
pub const UNSHADOWED: [&str; 2] = ["--shadow", "!.env*"];

/// Writes each of `names` with its own name as content, so that `cat` lists the visible ones.
pub fn plant(world: &World, names: &str) {
    names
        .split(' ')
        .for_each(|name| world.write(name, format!("{name}\n")));
}

/// Which of `names` have their content in the sandbox.
#[track_caller]
pub fn visible(world: &World, options: &[&str], names: &str) -> String {
    world
        .sandbox(options, &format!("cat {names}"))
        .ok()
        .replace('\n', " ")
}

fn installed_packages_are_not_secrets(world: &World) {
    let packages = "node_modules/x/ca.pem .venv/lib/site-packages/certifi/ca.pem";
    let names = &format!("own.pem {packages}");
    plant(world, names);
    for pattern in ["*.pem", "**/*.pem"] {
        assert_eq!(visible(world, &["--shadow", pattern], names), packages);
    }
    let named = [
        "--shadow",
        "**/node_modules/**/*.pem",
        "--shadow",
        "/.venv/**/*.pem",
    ];
    assert_eq!(visible(world, &named, names), "own.pem");
    let inside = "cd node_modules/x && orka-run --shadow '*.pem' -- cat ca.pem";
    assert_eq!(world.host(inside).ok(), "");

    world.host("ln own.pem node_modules/x/copy").ok();
    assert_eq!(
        visible(world, &["--shadow", "*.pem"], "node_modules/x/copy"),
        ""
    );
    world.sandbox(&["--shadow", "*.pem"], "rm -r .venv").ok();
}

fn a_command_cannot_pass_a_secret_off_as_a_package(world: &World) {
    world.write(".orkashadow", "*.pem\n");
    plant(world, "keys/old.pem config/settings");
    let moves = "mv keys site-packages 2>/dev/null
        mv config node_modules; ln -s node_modules between; ln -s between config; ls -d keys";
    assert_eq!(world.sandbox(&[], moves).ok(), "keys");
    plant(world, "config/new.pem");
    assert_eq!(
        visible(
            world,
            &[],
            "keys/old.pem config/new.pem node_modules/new.pem"
        ),
        ""
    );
    world.host("rm between config").ok();
    assert_eq!(
        visible(world, &[], "node_modules/new.pem"),
        "config/new.pem"
    );
}

fn a_shadow_is_an_empty_read_only_file(world: &World) {
    plant(world, ".env plain");
    let before = world.host("ls -lAR --full-time").ok();
    assert_eq!(visible(world, &UNSHADOWED, ".env plain"), ".env plain");
    let shadowed = ["--shadow", ".env", "--shadow", "absent"];
    assert_eq!(
        world
            .sandbox(&shadowed, "ls -A; stat -c '%F %s' .env; cat .env")
            .ok(),
        ".env\nplain\nregular empty file 0"
    );
    for attack in [
        "echo >.env",
        "chmod u+w .env",
        "rm -f .env",
        "mv .env other",
        "mv -f plain .env",
        "ln .env other",
        "umount .env",
    ] {
        assert_ne!(world.sandbox(&shadowed, attack).status, 0, "{attack}");
    }
    assert_eq!(world.host("ls -lAR --full-time").ok(), before);
}

fn a_directory_is_one_read_only_replica(world: &World) {
    plant(
        world,
        "secrets/a secrets/deep/er/b secrets/deep/c secrets/z",
    );
    let listing = world.host("find secrets | sort").ok();
    for pattern in ["secrets", "secrets/", "/secrets/*", "secrets/**"] {
        let options = ["--shadow", pattern];
        assert_eq!(
            world
                .sandbox(
                    &options,
                    "find secrets | sort; find secrets -type f | xargs cat"
                )
                .ok(),
            listing
        );
        assert_eq!(
            world
                .sandbox(&options, "grep -c /project/secrets /proc/self/mountinfo")
                .ok(),
            "1",
            "{pattern}"
        );
        world
            .sandbox(&options, "touch secrets/deep/new")
            .fails(1, &["Read-only"]);
    }
    let with_exception = ["--shadow", "secrets/*", "--shadow", "!secrets/z"];
    assert_eq!(
        visible(world, &with_exception, "secrets/a secrets/deep/c secrets/z"),
        "secrets/z"
    );
}

fn hidden_and_git_ignored_files_count(world: &World) {
    let names = ".hidden/a.key ignored/b.key target/x/c.key";
    plant(world, names);
    world.write(".gitignore", "ignored\ntarget\n");
    world.write(".ignore", "*\n");
    assert_eq!(visible(world, &["--shadow", "*.key"], names), "");
}

fn later_sources_override_earlier_ones(world: &World) {
    let names = "a.key b.key c.key d.txt";
    plant(world, names);
    world.write("~/.config/orka/orkashadow", "*.key\n");
    assert_eq!(visible(world, &[], names), "d.txt");
    world.write(".orkashadow", "!b.key\n!c.key\nd.txt\n");
    assert_eq!(visible(world, &[], names), "b.key c.key");
    assert_eq!(
        visible(world, &["--shadow", "c.key", "--shadow", "!d.txt"], names),
        "b.key d.txt"
    );

    world.write("~/elsewhere/orka/orkashadow", "!a.key\n");
    let moved = world
        .sandboxed(&[], "cat a.key")
        .env("XDG_CONFIG_HOME", world.path("~/elsewhere"))
        .run();
    assert_eq!(moved.ok(), "a.key");
}

fn the_global_file_covers_every_share(world: &World) {
    plant(
        world,
        "top ~/one/top ~/one/sub/top ~/two/x.key ~/single.key",
    );
    world.write("~/.config/orka/orkashadow", "/top\n*.key\n");
    let options = [
        "--ro",
        "../one",
        "--rw",
        "../two:/two",
        "--ro",
        "../single.key:/renamed",
    ];
    assert_eq!(
        visible(
            world,
            &options,
            "top ~/one/top ~/one/sub/top /two/x.key /renamed"
        ),
        "~/one/sub/top"
    );
}

fn a_pattern_file_covers_only_its_tree(world: &World) {
    plant(world, "a b ~/other/a ~/other/b");
    world.write(".orkashadow", "a\n");
    world.write("~/other/.orkashadow", "b\n");
    assert_eq!(
        visible(world, &["--ro", "../other"], "a b ~/other/a ~/other/b"),
        "b ~/other/a"
    );
}

fn files_above_apply_up_to_the_repository(world: &World) {
    plant(
        world,
        "app/api/a app/api/b app/api/c app/api/d app/api/e vault/inner/f .git/HEAD",
    );
    world.write("~/.orkashadow", "d\n");
    world.write("~/.config/orka/orkashadow", "/app/api/e\n");
    world.write(".orkashadow", "/app/api/a\nc\nvault/\n");
    world.write("app/.orkashadow", "api/b\n!c\n");
    let shown_in = |directory| {
        world
            .sandboxed(&[], "cat *")
            .current_dir(world.path(directory))
            .run()
            .ok()
    };
    assert_eq!(shown_in("app/api"), "app/api/c\napp/api/d");
    assert_eq!(shown_in("vault/inner"), "");

    // A command cannot cut the search short for a later run.
    world
        .sandboxed(&[], "mkdir .git")
        .current_dir(world.path("app/api"))
        .run()
        .ok();
    assert_eq!(shown_in("app/api"), "app/api/c\napp/api/d");
}

fn pattern_files_are_readable_and_fixed(world: &World) {
    world.write("lists/patterns", ".*\n");
    world.symlink("lists/patterns", ".orkashadow");
    world.write("sub/.orkashadow", "key\n");
    assert_eq!(
        world.sandbox(&[], "cat .orkashadow sub/.orkashadow").ok(),
        ".*\nkey"
    );
    for attack in [
        "echo >.orkashadow",
        "rm .orkashadow",
        "ln -sfn /dev/null .orkashadow",
        "rm lists/patterns",
        "mv lists old",
        "rm sub/.orkashadow",
    ] {
        assert_ne!(world.sandbox(&[], attack).status, 0, "{attack}");
    }
    assert_eq!(
        world.host("cat .orkashadow sub/.orkashadow").ok(),
        ".*\nkey"
    );
}

fn files_as_people_save_them_work(world: &World) {
    plant(world, "a b c {d} plain");
    world.write(
        ".orkashadow",
        b"\xef\xbb\xbfa\r\n\r\n# caf\xe9\r\n   \r\nb  \r\n{d}\r\nc",
    );
    assert_eq!(visible(world, &[], "a b c {d} plain"), "plain");
}

fn a_bad_pattern_stops_the_launch(world: &World) {
    let utf16: Vec<u8> = "\u{feff}.env\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let cases: [(&[u8], &[&str]); 8] = [
        (b"fine\n\n[abc\n", &[".orkashadow:3", "[abc", "not closed"]),
        (b"trailing\\\n", &[".orkashadow:1", "backslash"]),
        (b"./.env\n", &[".orkashadow:1", "can match nothing"]),
        (b"fine\n  .env\n", &[".orkashadow:2", "white space"]),
        (b"# list\r.env\rother\r", &[".orkashadow:1", "line break"]),
        (b"caf\xe9\n", &[".orkashadow:1", "UTF-8"]),
        (&utf16, &[".orkashadow:1", "UTF-8"]),
        (&[b'\n'; 2 << 20], &[".orkashadow", "limit"]),
    ];
    for (content, words) in cases {
        world.write(".orkashadow", content);
        world.sandbox(&[], "touch ran").fails(125, words);
    }
    world.write(".orkashadow", "");
    for pattern in ["[", "", "#x", "../up"] {
        world
            .sandbox(&["--shadow", pattern], "touch ran")
            .fails(125, &["--shadow"]);
    }
    assert!(!world.path("ran").exists());
}

fn an_unreadable_pattern_file_stops_the_launch(world: &World) {
    let closed = (!world.is_root()).then_some("touch .orkashadow && chmod 0 .orkashadow");
    for make in [
        "mkfifo .orkashadow",
        "mkdir .orkashadow",
        "ln -s gone .orkashadow",
    ]
    .into_iter()
    .chain(closed)
    {
        world.host(&format!("rm -rf .orkashadow && {make}")).ok();
        world
            .sandbox(&[], "true")
            .fails(125, &["cannot read the shadow patterns", ".orkashadow"]);
    }
}

fn parents_cannot_be_renamed(world: &World) {
    plant(world, "app/config/prod.yaml app/config/dev.yaml free/file");
    world.write(".orkashadow", "app/config/prod.yaml\n");
    for attack in ["mv app other", "mv app/config app/other"] {
        world.sandbox(&[], attack).fails(1, &["busy"]);
    }
    // rename(2) itself, where `mv` would fall back to copying.
    let renames = "perl -e 'rename($$_[0], $$_[1]) or die $! for [qw(app/config/dev.yaml dev.yaml)], [qw(free app/config/free)]'";
    world.sandbox(&[], renames).ok();
    assert_eq!(
        visible(
            world,
            &[],
            "app/config/prod.yaml dev.yaml app/config/free/file"
        ),
        "app/config/dev.yaml free/file"
    );
}

fn parents_side_by_side_cannot_be_renamed(world: &World) {
    plant(world, "a/b/.env a.b/.env c/d/.env");
    for directory in ["a", "a/b", "a.b", "c", "c/d"] {
        let there_and_back = format!("mv {directory} moved && mv moved {directory}");
        world.sandbox(&UNSHADOWED, &there_and_back).ok();
        world
            .sandbox(&["--shadow", ".env"], &there_and_back)
            .fails(1, &["busy"]);
    }
}

fn only_gits_own_directories_are_skipped(world: &World) {
    let own = ".git/refs/a.key .git/modules/lib/x/logs/a.key";
    plant(world, &format!("{own} .git/modules/lib/x/HEAD"));
    plant(world, ".git/trees/fix/HEAD .git/trees/fix/logs/a.key");
    let plan = world
        .orka_run(&["--shadow", "*.key", "--dry-run", "--", "true"])
        .run()
        .ok();
    let shadowed: Vec<&str> = plan
        .lines()
        .filter(|line| line.contains("a.key: "))
        .collect();
    assert!(
        matches!(shadowed[..], [line] if line.contains("trees/fix/logs/a.key")),
        "{plan}"
    );
    let below = "cd .git/trees/fix && orka-run --shadow '*.key' -- cat logs/a.key";
    assert_eq!(world.host(below).ok(), "");
}

fn special_files_are_covered(world: &World) {
    let _listener = std::os::unix::net::UnixListener::bind(world.path("agent.sock")).unwrap();
    world.host("mkfifo pipe.sock").ok();
    assert_eq!(
        world
            .sandbox(&["--shadow", "*.sock"], "stat -c %F *.sock | uniq")
            .ok(),
        "regular empty file"
    );
}

fn what_cannot_be_searched_is_hidden(world: &World) {
    plant(
        world,
        "closed/.env no-list/.env no-search/.env no-search-either/inner/.env",
    );
    world
        .host("chmod 0 closed && chmod 100 no-list && chmod 400 no-search*")
        .ok();
    let ran = world.sandbox(
        &["--shadow", ".env"],
        "chmod 700 * 2>/dev/null; cat */.env */*/.env 2>/dev/null; true",
    );
    assert_eq!(ran.ok(), "");
    assert!(
        ran.stderr.contains("closed is hidden") && ran.stderr.contains("3 more"),
        "{ran:?}"
    );
}

fn a_very_deep_tree_is_hidden_not_leaked(world: &World) {
    let descend = |step: &str, last: &str| {
        format!("perl -e 'for (1..1200) {{ {step} chdir q(nested) or exit }} {last}'")
    };
    world
        .host(&descend(
            "mkdir q(nested);",
            "open F, q(>.env); print F q(secret)",
        ))
        .ok();
    let read = descend("", "open F, q(.env); print <F>");
    assert_eq!(world.sandbox(&[], &read).ok(), "secret");
    let ran = world.sandbox(&["--shadow", ".env"], &read);
    assert_eq!(ran.ok(), "");
    assert!(ran.stderr.contains("too deep"), "{ran:?}");
}

/// Large enough for the walk to start its threads.
fn a_large_tree_is_searched_whole(world: &World) {
    for index in 0..600 {
        let directory = format!("d{}/e{}", index % 20, index / 20);
        world.write(
            format!(
                "{directory}/{}",
                if index % 2 == 0 { "x.key" } else { "x.txt" }
            ),
            "line\n",
        );
    }
    assert_eq!(
        world
            .sandbox(
                &["--shadow", "*.key"],
                "cat */*/*.key | wc -l; cat */*/*.txt | wc -l"
            )
            .ok(),
        "0\n300"
    );
}

fn a_large_directory_shows_every_name(world: &World) {
    (0..1500).for_each(|index| world.write(format!("secrets/d{}/{index}", index % 7), "secret"));
    let script = "find secrets -type f -empty | wc -l; chmod u+w secrets/*/* 2>&1 | wc -l";
    assert_eq!(world.host(script).ok(), "0\n0");
    assert_eq!(
        world.sandbox(&["--shadow", "secrets/"], script).ok(),
        "1500\n1500"
    );
}
