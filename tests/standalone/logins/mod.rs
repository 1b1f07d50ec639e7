//! `--git-credentials`, `--sign` and `--registry-credentials`, against real servers and agents.

mod fixture;
mod https;
mod registries;
mod remotes;
mod signing;
mod ssh;

use super::network_lab as lab;
use crate::support::Case;
use crate::support::needs::GIT;

pub fn cases() -> Vec<Case> {
    let all = [
        ssh::cases(),
        remotes::cases(),
        signing::cases(),
        https::cases(),
        registries::cases(),
    ];
    lab::equipped(
        all.concat()
            .into_iter()
            .map(|case| case.needs(GIT))
            .collect(),
    )
}
