//! Load, failing system calls, killed processes and hostile surroundings, through each interface.

mod injection;
mod kept_work;
mod leftovers;
mod load;
mod nested;
mod serving;
mod strace;
mod subject;
mod surroundings;
mod trials;
mod unreadable;
mod verdict;
mod watcher;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let modules = [
        injection::cases(),
        kept_work::cases(),
        load::cases(),
        nested::cases(),
        serving::cases(),
        surroundings::cases(),
        unreadable::cases(),
        watcher::cases(),
    ];
    modules.concat().into_iter().map(Case::enclosed).collect()
}
