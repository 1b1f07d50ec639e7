//! Mutated input for each parser of ours, with a cap on memory and a deadline.

mod bwrap;
mod git;
mod harness;
mod layers;
mod mutator;
mod oci;
mod proxy;
mod seccomp;
mod text;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let all = [
        bwrap::cases(),
        git::cases(),
        layers::cases(),
        oci::cases(),
        proxy::cases(),
        seccomp::cases(),
        text::cases(),
    ];
    all.concat().into_iter().map(Case::user_only).collect()
}
