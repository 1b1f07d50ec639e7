//! Random git work on both sides of the sandbox, in each kind of repository.
//!
//! `twin::LAYOUT` compares each step with a repository that has no sandbox. `kills::LAYOUT` and
//! `a_full_disk` have no twin, because their outcome depends on timing: they check that nothing is lost.

mod dice;
mod layouts;
mod mishaps;
mod site;
mod state;
mod steps;
mod twin;

use self::layouts::Layout;
use self::mishaps::a_full_disk;
use crate::cases;
use crate::support::Case;

macro_rules! for_each_layout {
    ($($layout:ident)*) => {
        vec![$(
            case("twin", Layout::$layout, |world| twin::compare(world, Layout::$layout)),
            case("kills", Layout::$layout, |world| mishaps::kills(world, Layout::$layout)),
        )*]
    };
}

pub fn cases() -> Vec<Case> {
    let all = [
        for_each_layout!(
            Plain Unshadowed Redacted Bare Worktree Submodule Lfs Shallow Partial Sparse Reftable
        ),
        cases![a_full_disk.root_only().enclosed()],
    ];
    all.concat()
}

fn case(form: &str, layout: Layout, function: fn(&crate::support::World)) -> Case {
    let name = format!("{form}::{layout:?}").to_lowercase();
    let case = Case::new(module_path!(), &name, function).user_only();
    layout.need().into_iter().fold(case, Case::needs)
}
