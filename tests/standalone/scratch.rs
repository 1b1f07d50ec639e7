//! `/tmp` and the home: on disk, empty for each run, and never losing work without a word.

use rustix::process::Signal;

use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        they_outgrow_a_memory_limit.root_only().enclosed(),
        work_that_is_not_kept_is_named.needs(GIT),
        caches_and_temporary_files_go_quietly,
        nothing_of_one_run_is_left_for_the_next,
        nor_of_a_killed_one,
        no_other_sandbox_sees_them,
    ]
}

fn left_on_disk(world: &World) -> String {
    world
        .host("grep -rl marker ~/.cache/orka/scratch-v1 || true")
        .ok()
}

fn they_outgrow_a_memory_limit(world: &World) {
    let fill = |place: &str| {
        world.sandbox(
            &["--memory", "32m"],
            &format!("dd if=/dev/zero of={place}/.big bs=1M count=100 oflag=dsync"),
        )
    };
    assert_eq!(fill("/dev/shm").status, 137);
    for place in ["/tmp", "/var/tmp", "$HOME"] {
        fill(place).ok();
    }
}

fn work_that_is_not_kept_is_named(world: &World) {
    world.write("~/.gitconfig", "[user]\nname = a\nemail = a@b\n");
    world
        .host("git init -q && git commit -q --allow-empty -m one")
        .ok();
    for (script, lost) in [
        ("git worktree add -q ../wt", "~/wt"),
        ("echo text >~/report.txt", "~/report.txt"),
        (
            "mkdir -p ~/.local/bin && touch ~/.local/bin/tool",
            "~/.local/bin",
        ),
        ("git config --global alias.a log", "~/.gitconfig"),
        ("echo alias >>~/.bashrc", "~/.bashrc"),
    ] {
        world
            .sandbox(&[], script)
            .fails(0, &["not kept", &world.text(lost), "--rw"]);
    }
    let ran = world.host("mkdir ~/wt2 && orka-run --rw ~/wt2 -- git worktree add -q ../wt2");
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
}

fn caches_and_temporary_files_go_quietly(world: &World) {
    let ran = world.sandbox(&[], "mkdir -p ~/.config/tool ~/.npm/_logs /tmp/build ~/empty && touch ~/.config/tool/state ~/.lesshst /tmp/build/a /var/tmp/b");
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
}

fn nothing_of_one_run_is_left_for_the_next(world: &World) {
    world.write("~/.npmrc", "registry=https://mirror/\n");
    world.write_program("~/a/b/bin/tool", "");
    world.write("~/precious/file", "kept");
    let run = |script: &str| {
        world
            .sandboxed(&[], script)
            .env("PATH", world.search_path(&["~/a/b/bin"]))
            .run()
    };
    let look = "find ~ /tmp /var/tmp -path ~/project -prune -o -printf '%p %y %m %l\\n' | sort; cat ~/.npmrc";
    let fresh = run(look).ok();
    for script in [
        "echo marker | tee /tmp/file /var/tmp/file ~/file ~/a/b/file",
        "echo marker >>~/.npmrc",
        "rm ~/.npmrc",
        "rm ~/.npmrc; ln -s ~/precious/file ~/.npmrc",
        "mv ~/a ~/old; ln -s ~/precious ~/a",
        "mv ~/a ~/old; mkdir -p ~/a/b/bin; echo marker >~/a/b/bin/file",
        "mkdir -p ~/c/d; echo marker >~/c/d/file; chmod 0 ~/c/d ~/c ~/a /var/tmp ~",
    ] {
        run(script).ok();
        assert_eq!(left_on_disk(world), "", "{script}");
        assert_eq!(run(look).ok(), fresh, "{script}");
    }
    assert_eq!(world.read("~/precious/file"), "kept");
}

fn nor_of_a_killed_one(world: &World) {
    let mut running = world
        .sandboxed(&[], "echo marker >/tmp/file; echo ready; sleep 1000")
        .start();
    assert_eq!(running.line(), "ready");
    assert_ne!(left_on_disk(world), "");
    running.signal(Signal::KILL);
    running.finish();
    world.sandbox(&[], "test ! -e /tmp/file").ok();
    assert_eq!(left_on_disk(world), "");
}

fn no_other_sandbox_sees_them(world: &World) {
    let mut running = world
        .sandboxed(&[], "echo marker >/tmp/file; echo ready; cat")
        .start();
    assert_eq!(running.line(), "ready");
    assert_ne!(left_on_disk(world), "");
    for options in [&[][..], &["--ro", ".."], &["--rw", ".."]] {
        assert_eq!(
            world
                .sandbox(
                    options,
                    "grep -rlsI marker /tmp ~/.cache/orka/scratch-v1; true"
                )
                .ok(),
            ""
        );
    }
    running.finish().ok();
}
