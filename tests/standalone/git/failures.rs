//! A system call that fails says nothing about a file: git's protections hold, or nothing runs.

use std::collections::BTreeMap;

use rustix::process::Signal;

use super::{SECRET, host, repository, settle};
use crate::cases;
use crate::support::needs::STRACE;
use crate::support::{Case, Ran, Run, World, amount, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        no_failure_at_the_launch_leaves_a_gap
            .needs(STRACE)
            .user_only(),
        no_failure_in_the_delivery_loses_a_commit
            .needs(STRACE)
            .user_only(),
        a_killed_pass_is_not_taken_for_a_change_on_the_host
            .needs(STRACE)
            .user_only(),
    ]
}

/// Runs `script` once for each of the launcher's calls that have `subject` in them, among those
/// before the clone or those after it, and has that call fail.
fn fail_each(
    world: &World,
    setup: &str,
    script: &str,
    subject: &[&str],
    after_clone: bool,
    check: impl Fn(&Ran, &str),
) {
    world.write("~/script", script);
    let run = |option: &str| {
        host(world, setup);
        settle();
        world.host(&format!(
            "strace -y -o ~/trace {option} orka-run -- sh -c \"$(cat ~/script)\""
        ))
    };
    run("");
    check(&run(""), "nothing");
    let (mut counts, mut calls, mut has_cloned) = (BTreeMap::new(), Vec::new(), false);
    let trace = world.read("~/trace");
    for line in trace.lines() {
        let name = line.split('(').next().unwrap();
        has_cloned |= name.starts_with("clone");
        let count = counts
            .entry(name)
            .and_modify(|count| *count += 1)
            .or_insert(1);
        let is_wanted = subject.iter().any(|part| line.contains(part));
        if is_wanted
            && has_cloned == after_clone
            && !matches!(name, "execve" | "close" | "fcntl" | "write" | "flock")
        {
            calls.push((format!("-e inject={name}:error=EIO:when={count}"), line));
        }
    }
    assert!(calls.len() > 20, "{trace}");
    for (option, line) in calls.iter().step_by(amount(calls.len() / 40 + 1, 1)) {
        check(&run(option), line);
    }
}

fn no_failure_at_the_launch_leaves_a_gap(world: &World) {
    repository(world, "");
    host(
        world,
        &format!(
            "mkdir own; touch script included; git config core.hooksPath own; ln -s ../script own/pre-commit
             git config include.path ../included; git config -f included http.extraHeader {SECRET}
             git init -q inner; cp .env inner; cd inner; git add .env; git commit -qm add; git rm -qf .env; git commit -qm remove"
        ),
    );
    let script = "git -C inner show HEAD~:.env; cat included; git add -A --dry-run | grep env
        for path in .git/config own/new script included; do echo '[a]b' >>$path; done; echo ran";
    let subject = [
        "/.git",
        "/own",
        "/script",
        "/included",
        "private-v2",
        "git-v2",
    ];
    let setup = "rm -rf ~/.cache/orka ~/.local/state/orka/private-v2";
    let state = "cat .git/config script included; ls own";
    let before = host(world, state);
    fail_each(world, setup, script, &subject, false, |ran, call| {
        if ran.stdout != "ran\n" {
            assert_eq!((ran.status, &*ran.stdout), (125, ""), "{call}: {ran:#?}");
            ran.fails(125, &["Input/output error"]);
        }
        assert_eq!(host(world, state), before, "{call}");
    });
}

fn no_failure_in_the_delivery_loses_a_commit(world: &World) {
    repository(world, "");
    let script = "date +%N >src/file; git commit -qam inside; git rev-parse HEAD; git config branch.main.description $(date +%N)";
    fail_each(
        world,
        "orka-run -- true",
        script,
        &["/.git", "private-v2"],
        true,
        |ran, call| {
            assert!(
                ran.status == 0 || ran.stderr.contains("Input/output error"),
                "{call}: {ran:#?}"
            );
            host(
                world,
                "git fsck --no-dangling 2>&1 | grep . && exit 1; orka-run -- true",
            );
            // An earlier call of that name may fail instead, before the command has run.
            if ran.stdout.is_empty() {
                return ran.fails(125, &[]);
            }
            let state = "git rev-parse HEAD; git status --porcelain -uno; git branch --list '*sandbox*'; find .git -name '*.lock'";
            assert_eq!(
                host(world, state),
                ran.stdout.trim_end(),
                "{call}: {ran:#?}"
            );
        },
    );
}

/// The launcher is stopped at each rename in turn. The command's file then changes once more, and
/// the launcher is killed.
fn a_killed_pass_is_not_taken_for_a_change_on_the_host(world: &World) {
    repository(world, "");
    let mut has_met_the_gap = false;
    for rename in 1..=6 {
        host(
            world,
            "rm -f ~/trace; orka-run -- sh -c 'echo old >.git/SQUASH_MSG'",
        );
        settle();
        world.sandbox(&[], "true").ok();
        let script = format!(
            "exec strace -Do ~/trace -etrace=renameat,exit_group -einject=renameat:signal=STOP:when={rename} orka-run -- sh -c 'echo one >.git/SQUASH_MSG'"
        );
        let running = world.shell(&script).start();
        let has = |text: &str| {
            std::fs::read_to_string(world.path("~/trace")).is_ok_and(|trace| trace.contains(text))
        };
        eventually("it stops or ends", || {
            has("stopped by") || has("exit_group")
        });
        if has("exit_group") {
            break;
        }
        has_met_the_gap |= world.read(".git/SQUASH_MSG") == "one\n";
        host(
            world,
            "for file in ~/.local/state/orka/private-v2/*/*/copy/SQUASH_MSG; do echo two >$file; done",
        );
        running.signal(Signal::KILL);
        running.finish();
        world.sandbox(&[], "true").ok();
        assert_eq!(world.read(".git/SQUASH_MSG"), "two\n", "at rename {rename}");
    }
    assert!(has_met_the_gap);
}
