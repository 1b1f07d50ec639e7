//! Each system call of a launch fails in turn, and each of its processes is killed at each call.

use std::cell::Cell;

use super::strace::{ATTACHING, Point, Tracer};
use super::subject::{Interface, Subject, Twist, for_each_interface};
use super::verdict::{Fault, Judge};
use crate::cases;
use crate::support::needs::{LANDLOCK_SCOPES, STRACE};
use crate::support::{Case, World, amount, for_each_sample, limited};

pub fn cases() -> Vec<Case> {
    let others = cases![
        no_error_passes_for_absence
            .needs(LANDLOCK_SCOPES)
            .root_only(),
        a_reset_does_not_hide_the_childs_last_words.user_only(),
    ];
    let all = [
        for_each_interface!(in_the_launcher),
        for_each_interface!(in_its_children: Plain AllowHost Memory Bwrap OciRun OciSteps OciExec Task),
        for_each_interface!(in_a_created_container: OciSteps),
        others,
    ];
    let all = all.concat().into_iter();
    all.map(|case| case.needs(STRACE).needs(ATTACHING).seconds(300))
        .collect()
}

const KILL: (&str, Fault<'_>) = ("signal=KILL", Fault::Kill);

/// The error for the `index`th point. The code tells none of the usual three from another.
fn error_at(point: &Point, index: usize) -> (&'static str, Fault<'static>) {
    let (effect, cause) = match index % 3 {
        // The C library and the Landlock crate put errors of their own in the kernel's place.
        _ if point.line.contains("CLONE_THREAD") => ("error=EAGAIN", "temporarily unavailable"),
        _ if point.line.contains("RULESET_VERSION") => ("error=EIO", "Landlock"),
        // A created container has nobody to tell until `start` has been heard.
        _ if ["accept4", "recvfrom"].contains(&&*point.call) => ("error=EIO", ""),
        0 => ("error=EIO", "Input/output error"),
        1 => ("error=ENOMEM", "Cannot allocate memory"),
        _ => ("error=EMFILE", "Too many open files"),
    };
    (effect, Fault::Error(cause))
}

/// Calls `inject` with an error and a kill for `count` points, evenly spread from a random start.
pub fn sweep(
    points: &[Point],
    count: usize,
    mut inject: impl FnMut(&str, &str, Fault<'_>) -> bool,
) {
    let stride = points.len().div_ceil(limited(count));
    let (mut tried, mut hit) = (0, 0);
    for_each_sample(1, 0..stride, |start| {
        let spread = (start..points.len())
            .step_by(stride)
            .map(|index| (index, false));
        // Timing decides whether some calls are made at all, so a small sample may hit none.
        for (index, is_spare) in spread.chain((0..points.len()).map(|index| (index, true))) {
            if is_spare && hit > 0 {
                break;
            }
            let point = &points[index];
            let kill = Some(KILL).filter(|_| !point.only_looks());
            for (effect, fault) in [error_at(point, index)].into_iter().chain(kill) {
                let title = format!("{effect} at {} {}: {}", point.call, point.nth, point.line);
                tried += 1;
                hit += usize::from(inject(&title, &point.options(effect), fault));
            }
        }
    });
    println!("{hit} of {tried} faults were injected");
    assert!(hit > 0);
}

fn in_the_launcher(subject: &Subject<'_>) {
    let (mut judge, tracer) = (Judge::new(subject), Tracer::new(subject.world));
    for step in 0..subject.interface.steps() {
        let mut inject = |title: &str, options: &str, fault: Fault<'_>| {
            let shell = tracer.launcher(options);
            judge.judge(
                title,
                fault,
                Twist {
                    step: Some(step),
                    ..Twist::shell(&shell)
                },
            );
            tracer.has_injected()
        };
        inject("traced", "", Fault::Harmless);
        sweep(&tracer.points(None), amount(5, usize::MAX), inject);
    }
    judge.conclude();
}

/// Init, the command before its exec, relays and the start of the watcher.
fn in_its_children(subject: &Subject<'_>) {
    sweep_children(subject, "", amount(5, usize::MAX));
}

/// From its wait to its exec, where `start` must not take silence for success.
fn in_a_created_container(subject: &Subject<'_>) {
    sweep_children(subject, "accept", usize::MAX);
}

/// Leaves out the points before the first call whose name starts with `first`.
fn sweep_children(subject: &Subject<'_>, first: &str, count: usize) {
    let (mut judge, tracer) = (Judge::new(subject), Tracer::new(subject.world));
    let (launcher, is_task) = (Cell::new(None), subject.interface == Interface::Task);
    let mut inject = |title: &str, options: &str, fault: Fault<'_>| {
        let attend = |pid| {
            launcher.set(Some(pid));
            match is_task {
                true => tracer.follow_step(options),
                false => tracer.follow_from_first_clone(pid, options),
            }
        };
        let shell = if is_task {
            tracer.until_step()
        } else {
            tracer.until_first_clone()
        };
        let twist = Twist {
            shell: &shell,
            step: Some(0),
            attend: &attend,
        };
        let fault = || match tracer.injections() {
            0 | 1 => fault,
            _ => Fault::Several,
        };
        judge.judge_in_hindsight(title, fault, twist);
        tracer.has_injected()
    };
    inject("traced", "", Fault::Harmless);
    let points = tracer.points(launcher.get());
    let start = points
        .iter()
        .position(|point| point.call.starts_with(first));
    sweep(&points[start.unwrap()..], count, inject);
    judge.conclude();
}

/// Every look that the launcher takes at what it protects, even in the quick form.
fn no_error_passes_for_absence(world: &World) {
    let subject = Subject::new(world, Interface::Plain);
    let (mut judge, tracer) = (Judge::new(&subject), Tracer::new(world));
    judge.judge(
        "traced",
        Fault::Harmless,
        Twist::shell(&tracer.launcher("")),
    );
    let names = [
        "project",
        "orkashadow",
        "pip.conf",
        "versions",
        "\"keys\"",
        "\"file\"",
        "\"/proc\"",
    ];
    let mut points = tracer.points(None);
    points.retain(|point| {
        point.call.starts_with("getdents") || names.iter().any(|name| point.line.contains(name))
    });
    assert!(points.len() > 20);
    for point in points {
        let (effect, fault) = error_at(&point, 0);
        judge.judge(
            &point.line,
            fault,
            Twist::shell(&tracer.launcher(&point.options(effect))),
        );
    }
    judge.conclude();
}

/// The kernel reports it once, to whichever call comes first, if the child left a message unread.
fn a_reset_does_not_hide_the_childs_last_words(world: &World) {
    let fault = "-e inject=recvmsg:error=ECONNRESET:when=1";
    world
        .host(&format!("strace -o trace {fault} orka-run -- absent"))
        .fails(127, &["absent", "not found"]);
    assert!(world.read("trace").contains("(INJECTED)"));
}
