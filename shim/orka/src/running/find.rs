//! Finding the sandbox that the user means.

use std::time::Duration;

use orka_host::Printable;
use orka_native::control::{self, Found};

use crate::Context;

/// A sandbox is listed only once it has lasted 5 ms. A script that has just started one gets this
/// long to see it.
pub(super) const TIME_TO_BE_LISTED: Duration = Duration::from_millis(20);
const ATTEMPTS: usize = 10;

/// The sandboxes with `id`, or else this project's. Those that run come first, and the newer before the older.
pub(super) fn all(context: &Context, id: Option<&str>) -> Vec<Found> {
    let (state, here) = (
        context.caller.state_directory(),
        &context.caller.current_directory,
    );
    id.map_or_else(
        || control::find_for_project(&state, here),
        |id| control::find_by_id(&state, id),
    )
}

/// The one that runs with `id`, or else in the nearest project, among those that `suit` the command.
/// `usage` says how to give an id.
pub(super) fn running(
    context: &Context,
    id: Option<&str>,
    suit: fn(&Found) -> bool,
    usage: &str,
) -> Result<Found, String> {
    let mut found = Vec::new();
    for _ in 0..ATTEMPTS {
        found = all(context, id);
        found.retain(|sandbox| sandbox.is_running);
        if !found.is_empty() {
            break;
        }
        std::thread::sleep(TIME_TO_BE_LISTED);
    }
    // If none suits, the command has a better error for that.
    if found.iter().any(suit) {
        found.retain(suit);
    }
    let nearest = found.first().map(|first| first.header.project.clone());
    found.retain(|sandbox| Some(&sandbox.header.project) == nearest.as_ref());
    match (found.len(), id) {
        (1, _) => Ok(found.remove(0)),
        (0, Some(id)) => Err(format!(
            "no sandbox with the id {} is running; orka ps lists those that are",
            Printable(id)
        )),
        (0, None) => Err(format!(
            "no sandbox is running in this project; find another with orka ps, and name it with {usage}"
        )),
        _ => Err(format!(
            "several sandboxes are running in this project: {}; choose one with {usage}",
            list(found.iter())
        )),
    }
}

pub(super) fn in_words(sandbox: &Found) -> String {
    format!(
        "{} ({})",
        Printable(&sandbox.header.id),
        Printable(&sandbox.header.program)
    )
}

pub(super) fn list<'a>(sandboxes: impl Iterator<Item = &'a Found>) -> String {
    sandboxes.map(in_words).collect::<Vec<_>>().join(", ")
}
