//! Container Tasks, on each engine.

mod agents;
mod clone_parts;
mod engines;
pub mod fixture;
mod kubernetes;
mod lifecycle;
mod manifests;
mod options;
mod rules;
mod workspaces;

use crate::support::Case;
use crate::support::podman::BUSYBOX;

pub fn cases() -> Vec<Case> {
    let running = [
        agents::cases(),
        clone_parts::cases(),
        engines::cases(),
        lifecycle::cases(),
        options::cases(),
        rules::cases(),
        workspaces::cases(),
    ];
    let running = running.concat().into_iter().map(|case| case.needs(BUSYBOX));
    running
        .chain(manifests::cases())
        .chain(kubernetes::cases())
        .collect()
}
