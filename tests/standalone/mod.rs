//! `orka-run [OPTIONS] -- COMMAND`.

mod command_line;
mod confinement;
mod filesystem;
mod lifecycle;
mod patterns;
mod shadows;
mod terminal;
mod toolchains;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let modules = [
        command_line::cases(),
        confinement::cases(),
        filesystem::cases(),
        lifecycle::cases(),
        patterns::cases(),
        shadows::cases(),
        terminal::cases(),
        toolchains::cases(),
    ];
    modules.concat()
}
