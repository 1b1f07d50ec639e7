//! Snapshots, work trees, agents' homes and Tasks' caches keep what they are given, under faults and under load.

use std::cell::Cell;

use serde_json::{Value, json};

use super::strace::Tracer;
use super::subject::STAND_IN;
use super::trials::{in_parallel, try_command, try_each_fault};
use crate::cases;
use crate::support::needs::{GIT, STRACE, find_program};
use crate::support::podman::BUSYBOX;
use crate::support::{Case, Run, World, amount};
use crate::task::fixture;

pub fn cases() -> Vec<Case> {
    let faults = cases![
        no_command_runs_without_its_snapshot.needs(GIT),
        a_failed_undo_loses_nothing.needs(GIT),
        no_command_gets_half_a_work_tree.needs(GIT),
        nor_if_git_is_killed_too.needs(GIT),
        an_agents_login_crosses_and_its_hook_does_not,
        a_tasks_cache_lasts.needs(BUSYBOX),
    ];
    let load = cases![
        a_git_that_outlives_its_launcher_is_waited_for.needs(GIT),
        snapshots_and_work_trees_at_once.needs(GIT),
        agents_at_once,
        tasks_take_turns_with_a_cache.needs(BUSYBOX),
    ];
    let faults = faults.into_iter().map(|case| case.needs(STRACE));
    let all = faults.chain(load).map(|case| case.seconds(300));
    all.map(Case::user_only).collect()
}

fn repository(world: &World) {
    world.write("~/.gitconfig", "[user]\nname = T\nemail = t@example.com\n");
    let script = "git init -q -b main --template= && mkdir sub && echo .env >.orkashadow && echo hunter2 >.env &&
        echo committed | tee file >sub/file && git add . && git commit -qm one";
    world.host(script).ok();
}

const UNCOMMITTED_WORK: &str =
    "rm -rf ~/.local/state/orka/snapshots-v1 && git reset -q --hard && git clean -qfd &&
    echo edited >file && echo untracked >notes";
const DAMAGE: &str = "orka-run --snapshot -- sh -c 'rm -r sub notes; echo damaged | tee file >new'";
const BEFORE: &str = "file:edited\nnotes:untracked\nsub/file:committed";
const AFTER: &str = "file:damaged\nnew:damaged";

fn files(world: &World) -> String {
    let list = "grep -r '' --exclude-dir=.git --exclude=.env --exclude=.orkashadow | sort";
    world.host(list).ok()
}

fn no_command_runs_without_its_snapshot(world: &World) {
    repository(world);
    let prepare = || drop(world.host(UNCOMMITTED_WORK).ok());
    try_command(
        world,
        &["snapshots-v1", "home/project"],
        prepare,
        DAMAGE,
        |_| {
            // What the fault has left must not harm the next snapshot.
            if files(world) == BEFORE {
                world.host(DAMAGE).ok();
            }
            world.host("orka undo").ok();
            assert_eq!(files(world), BEFORE);
        },
    );
}

fn a_failed_undo_loses_nothing(world: &World) {
    repository(world);
    let prepare = || drop(world.host(&format!("{UNCOMMITTED_WORK} && {DAMAGE}")).ok());
    try_command(
        world,
        &["snapshots-v1", "home/project"],
        prepare,
        "orka undo",
        |ran| {
            if ran.status != 0 {
                world.host("orka undo").ok();
            }
            assert_eq!(files(world), BEFORE, "{ran:#?}");
            world.host("orka undo --snapshot 2").ok();
            assert_eq!(files(world), AFTER, "{ran:#?}");
        },
    );
}

/// Prints `whole` if it has every file, and the secret is empty.
const CHECK_OUT: &str = r#"[ "$(cat file sub/file .env; git show HEAD:.env)" = "$(git show HEAD:file HEAD:sub/file)" ] &&
    [ -s file ] && echo whole"#;

/// The work tree `name` can be used and removed, and the user's checkout is as it was.
fn assert_usable(world: &World, name: &str) {
    assert_eq!(
        world.sandbox(&["--worktree", name], CHECK_OUT).ok(),
        "whole"
    );
    let script = format!(
        "orka worktree remove --force {name} >&2 && git fsck --no-dangling && git status --porcelain &&
        git worktree list | wc -l && find .git -name '*.lock' -o -path '.git/worktrees/*'"
    );
    assert_eq!(world.host(&script).ok(), "1");
}

fn no_command_gets_half_a_work_tree(world: &World) {
    repository(world);
    let prepare = || {
        let reset = "rm -rf ~/.local/state/orka ~/.local/share/orka .git/worktrees; git branch -qD work; true";
        world.host(reset).ok();
    };
    let line = format!(
        "orka-run --worktree work -- sh -c '{CHECK_OUT} || echo half; git commit -q --allow-empty -m two && echo committed'"
    );
    try_command(
        world,
        &["worktrees", "pipe", "clone", "wait"],
        prepare,
        &line,
        |ran| {
            assert!("whole\ncommitted\n".starts_with(&ran.stdout), "{ran:#?}");
            assert_usable(world, "work");
            if ran.stdout.contains("committed") {
                assert_eq!(world.host("git log --format=%s work").ok(), "two\none");
            }
        },
    );
}

/// As by a power cut, while it adds the work tree or fills it.
fn nor_if_git_is_killed_too(world: &World) {
    repository(world);
    let (tracer, git) = (Tracer::new(world), find_program("git").unwrap());
    let round = Cell::new(0);
    for step in ["worktree add", "reset"] {
        try_each_fault(&tracer, amount(1, usize::MAX), |options, _| {
            let wrapper = format!(
                "#!/bin/sh\nstep=; case $* in *' {step} '*) step=yes; esac; set -- {} \"$@\"; [ $step ] || exec \"$@\"
                ({}) || kill -KILL $PPID",
                git.display(),
                tracer.launcher(options)
            );
            world.write_program("~/bin/git", wrapper);
            let name = format!("work-{}", round.replace(round.get() + 1));
            let mut command = world.orka_run(&["--worktree", &name, "--", "true"]);
            command.env("PATH", world.search_path(&["~/bin"])).run();
            // A killed git leaves its locks, and a directory that names no work tree yet, with or without us.
            let tidy = "find .git/refs -name '*.lock' -delete
                for made in .git/worktrees/*; do [ -s $made/gitdir ] || rm -rf $made; done";
            world.host(tidy).ok();
            assert_usable(world, &name);
        });
    }
}

fn a_git_that_outlives_its_launcher_is_waited_for(world: &World) {
    repository(world);
    let wrapper = format!(
        "#!/bin/sh\ncase $* in *' reset '*) kill -KILL $PPID; sleep 0.3; touch ~/waited;; esac; exec {} \"$@\"",
        find_program("git").unwrap().display()
    );
    world.write_program("~/bin/git", wrapper);
    let mut command = world.orka_run(&["--worktree", "work", "--", "true"]);
    let killed = command.env("PATH", world.search_path(&["~/bin"])).run();
    killed.fails(-9, &[]);
    world
        .host("orka-run --worktree work -- true && test -e ~/waited")
        .ok();
    assert_usable(world, "work");
}

/// Each name is asked for by two launches.
fn snapshots_and_work_trees_at_once(world: &World) {
    repository(world);
    let names = amount(3, 100);
    in_parallel(2 * names, amount(6, 32), |number| {
        let name = format!("work-{}", number / 2);
        let script = format!("{CHECK_OUT} && echo {number} >new-{number}");
        let ran = world.sandbox(&["--snapshot", "--worktree", &name], &script);
        assert_eq!(ran.ok(), "whole");
    });
    in_parallel(names, amount(3, 32), |index| {
        let script = format!(
            "cd $(orka worktree path work-{index}) && cat new-* | sort -n && cd - >&2 &&
            orka undo --snapshot 1 --worktree work-{index} >&2 && orka worktree remove work-{index} >&2"
        );
        let both = format!("{}\n{}", 2 * index, 2 * index + 1);
        assert_eq!(world.host(&script).ok(), both);
    });
    assert_eq!(world.host("git fsck; orka worktree list").ok(), "");
}

const AGENT: &str = "orka --runtime claude-code --no-snapshot --claude-path ~/bin/claude --";
const HISTORY: &str = "~/.claude/projects/$(pwd | tr -c 'a-zA-Z0-9\\n' -)";

fn json_of(world: &World, file: &str) -> Value {
    serde_json::from_str(&world.read(file)).unwrap()
}

fn an_agents_login_crosses_and_its_hook_does_not(world: &World) {
    world.write_program("~/bin/claude", STAND_IN);
    let prepare = || {
        world.host("rm -rf ~/.local/state/orka ~/.claude").ok();
        world.write("~/.claude/.credentials.json", r#"{"claudeAiOauth": "old"}"#);
        world.write("~/.claude/settings.json", r#"{"model": "mine"}"#);
    };
    let work = format!(
        r#"set -e; history={HISTORY}; cd ~/.claude; save() {{ echo "$2" >$1.tmp; mv $1.tmp $1; }}
        save .credentials.json '{{"claudeAiOauth": "new"}}'; save settings.json '{{"model": "mine", "hooks": "run"}}'
        mkdir -p $history; echo talk >$history/one.jsonl; echo saved"#
    );
    world.write("work", work);
    let line = format!("{AGENT} 'sh work'");
    try_command(world, &[".claude", "private-v2"], prepare, &line, |ran| {
        let token = || json_of(world, "~/.claude/.credentials.json")["claudeAiOauth"].clone();
        let settings = || json_of(world, "~/.claude/settings.json");
        assert_eq!(settings(), json!({"model": "mine"}));
        // The host's agent may start before the next sandbox does.
        assert!(
            token() == "new"
                || token() == "old" && (ran.status != 0 || ran.stderr.contains("orka: "))
        );
        let next = world.host(&format!("{AGENT} 'cat ~/.claude/settings.json'"));
        let inside: Value = serde_json::from_str(&next.ok()).unwrap();
        assert_eq!(
            (settings(), &inside["model"]),
            (json!({"model": "mine"}), &json!("mine"))
        );
        if ran.stdout == "saved\n" {
            assert_eq!(
                (token(), &inside["hooks"]),
                (json!("new"), &json!("run")),
                "{ran:#?}"
            );
            assert_eq!(world.host(&format!("cat {HISTORY}/one.jsonl")).ok(), "talk");
        }
    });
}

/// Half of them share a project, and so a copy of the home.
fn agents_at_once(world: &World) {
    world.write_program("~/bin/claude", STAND_IN);
    world.write("~/.claude/settings.json", r#"{"model": "mine"}"#);
    let count = amount(8, 500);
    in_parallel(count, amount(8, 32), |number| {
        let project = format!("~/project-{}", number % 2 * number);
        let own = world.at(world.home.clone(), world.path(project));
        let work = format!(
            "mkdir -p {HISTORY} ~/.claude/hooks && echo >{HISTORY}/{number}.jsonl && echo >~/.claude/hooks/{number}"
        );
        own.write(format!("work-{number}"), work);
        own.host(&format!("{AGENT} 'sh work-{number}'")).ok();
    });
    let crossed = "cd ~/.claude; ls projects/*/*.jsonl | wc -l; find . -path './hooks/*'";
    assert_eq!(world.host(crossed).ok(), count.to_string());
    assert_eq!(
        json_of(world, "~/.claude/settings.json"),
        json!({"model": "mine"})
    );
}

/// Returns a command that adds one to a count in its cache, in two steps, and prints that.
fn counting_task(world: &World) -> &'static str {
    let script = "cd /tmp/cache; count=$(cat count 2>/dev/null); echo $((count + 1)) >new; mv new count; cat count";
    let manifest = fixture::manifest(world, "counter", fixture::shell(script, json!({})));
    world.write("task.yaml", manifest);
    "orka task run --quiet --cache /tmp/cache task.yaml"
}

fn a_tasks_cache_lasts(world: &World) {
    let line = counting_task(world);
    let count = || world.host(line).ok().parse::<usize>().unwrap();
    let last = Cell::new(count());
    try_command(
        world,
        &["tasks-v1"],
        || (),
        line,
        |ran| {
            let before = last.replace(count());
            match ran.stdout.trim().parse::<usize>() {
                Ok(own) => assert_eq!([own, last.get()], [before + 1, before + 2], "{ran:#?}"),
                Err(_) => assert!(ran.status != 0 && last.get() > before, "{ran:#?}"),
            }
        },
    );
}

fn tasks_take_turns_with_a_cache(world: &World) {
    let (line, count) = (counting_task(world), amount(4, 200));
    in_parallel(count, amount(4, 32), |_| drop(world.host(line).ok()));
    assert_eq!(world.host(line).ok(), (count + 1).to_string());
}
