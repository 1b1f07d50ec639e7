//! Faults in any command line, for cases that judge the result by rules of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::Pid;

use super::injection::sweep;
use super::strace::Tracer;
use super::verdict::Fault;
use crate::support::{Ran, World, amount, eventually};

/// Calls `trial` once with no fault, and then with one at `count` of the points that this has traced.
/// It gets strace's options. A trial that panics does not keep the others from running.
pub fn try_each_fault(tracer: &Tracer<'_>, count: usize, trial: impl Fn(&str, Fault<'_>)) {
    try_faults_at(tracer, &[""], count, trial);
}

/// As [`try_each_fault`], for the calls that have one of the `words` in their name, their arguments
/// or the path of a descriptor.
fn try_faults_at(
    tracer: &Tracer<'_>,
    words: &[&str],
    count: usize,
    trial: impl Fn(&str, Fault<'_>),
) {
    trial("--decode-fds=path", Fault::Harmless);
    let (mut points, mut failed) = (tracer.points(None), Vec::new());
    points.retain(|point| words.iter().any(|word| point.line.contains(word)));
    sweep(&points, count, |title, options, fault| {
        println!("{title}");
        if catch_unwind(AssertUnwindSafe(|| trial(options, fault))).is_err() {
            failed.push(title.to_owned());
        }
        tracer.has_injected()
    });
    assert!(failed.is_empty(), "{failed:#?}");
}

/// Runs the shell command `line` with faults in its first process, at the calls that have one of the
/// `words`. `prepare` comes before each run, and `check` after it.
pub fn try_command(
    world: &World,
    words: &[&str],
    prepare: impl Fn(),
    line: &str,
    check: impl Fn(&Ran),
) {
    let tracer = Tracer::new(world);
    // A first launch makes calls that no later one does.
    prepare();
    check(&world.host(line));
    try_faults_at(&tracer, words, amount(3, usize::MAX), |options, fault| {
        prepare();
        let script = format!("set -- {line}\n{}", tracer.launcher(options));
        let ran = world.host(&script);
        assert_explained(&ran, fault);
        check(&ran);
    });
}

/// It has succeeded, or has said why not.
#[track_caller]
pub fn assert_explained(ran: &Ran, fault: Fault<'_>) {
    let says = |cause: &str| {
        ran.stderr.contains("orka") && ran.stderr.to_lowercase().contains(&cause.to_lowercase())
    };
    let is_explained = match fault {
        _ if ran.status == 0 => true,
        Fault::Harmless => false,
        Fault::Error(cause) => says(cause),
        Fault::Kill | Fault::Several => matches!(ran.status, -9 | 137) || says(""),
    };
    assert!(is_explained && !ran.stderr.contains("panicked"), "{ran:#?}");
}

/// The child of `parent` that `pgrep` finds with these options.
pub fn child_of(world: &World, parent: Pid, options: &str) -> Pid {
    let mut found = None;
    eventually("the child runs", || {
        let line = format!("pgrep -P {} {options}", parent.as_raw_pid());
        let ran = world.host(&line);
        found = ran.stdout.trim().parse().ok().and_then(Pid::from_raw);
        found.is_some()
    });
    found.unwrap()
}

/// Calls `each` with the numbers below `count`, from `at_once` threads.
pub fn in_parallel(count: usize, at_once: usize, each: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for first in 0..at_once {
            let each = &each;
            scope.spawn(move || (first..count).step_by(at_once).for_each(each));
        }
    });
}

/// Waits until `orka ps` lists a sandbox.
pub fn await_listing(world: &World) {
    eventually("the sandbox is listed", || {
        !world.host("orka ps --quiet").ok().is_empty()
    });
}
