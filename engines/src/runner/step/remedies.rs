//! Keeping the sandbox's messages true for a Task, which lacks some of `orka-run`'s options.

use std::sync::OnceLock;

/// Those that the sandbox suggests for showing more of the host.
const MISSING_OPTIONS: [&str; 3] = ["--ro", "--rw", "--repo"];

static NOTIFY: OnceLock<fn(&str)> = OnceLock::new();

/// A message gives its remedy after the cause and a semicolon. This leaves out one that cannot be followed.
pub(super) fn for_task(message: &str) -> String {
    let can_be_followed = |clause: &&str| {
        let mut words = clause.split([' ', ',']);
        !words.any(|word| MISSING_OPTIONS.contains(&word))
    };
    let mut clauses = message.split("; ");
    let cause = clauses.next();
    Vec::from_iter(cause.into_iter().chain(clauses.filter(can_be_followed))).join("; ")
}

/// A function that gives `notify` each message [`for_task`]. A process has only one.
pub(super) fn notifying(notify: fn(&str)) -> fn(&str) {
    NOTIFY.get_or_init(|| notify);
    |message| {
        NOTIFY
            .get()
            .iter()
            .for_each(|notify| notify(&for_task(message)))
    }
}
