//! `orka-run [OPTIONS] -- COMMAND`.

mod filesystem;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    [filesystem::cases()].concat()
}
