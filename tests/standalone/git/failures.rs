//! A system call that fails says nothing about a file: git's protections hold, or nothing runs.

use std::collections::BTreeMap;

use super::{SECRET, host, repository, settle};
use crate::cases;
use crate::support::needs::STRACE;
use crate::support::{Case, Ran, World, amount};

pub fn cases() -> Vec<Case> {
    cases![
        no_failure_at_the_launch_leaves_a_gap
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
            && !matches!(name, "execve" | "close" | "fcntl" | "write")
        {
            calls.push((format!("-e inject={name}:error=EIO:when={count}"), line));
        }
    }
    assert!(calls.len() > 20, "{trace}");
    for (option, line) in calls.iter().step_by(amount(3, 1)) {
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
        for path in .git/config .git/hooks own script included; do touch $path && echo $path; done; echo ran";
    let subject = ["/.git", "/own", "/script", "/included", "git-v1"];
    let setup = "rm -f ~/.cache/orka/git-v1/*.answer";
    fail_each(world, setup, script, &subject, false, |ran, call| {
        if ran.stdout != "ran\n" {
            assert_eq!((ran.status, &*ran.stdout), (125, ""), "{call}: {ran:#?}");
            ran.fails(125, &["Input/output error"]);
        }
    });
}
