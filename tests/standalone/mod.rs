//! `orka-run [OPTIONS] -- COMMAND`.

mod command_line;
mod confinement;
mod filesystem;
mod git;
mod lifecycle;
mod network;
mod network_clients;
mod network_lab;
mod network_streams;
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
        git::cases(),
        lifecycle::cases(),
        network::cases(),
        network_clients::cases(),
        network_streams::cases(),
        patterns::cases(),
        shadows::cases(),
        terminal::cases(),
        toolchains::cases(),
    ];
    modules.concat()
}
