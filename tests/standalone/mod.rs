//! `orka-run [OPTIONS] -- COMMAND`.

mod aliases;
mod cache;
mod changes;
mod changing_links;
mod command_line;
mod confinement;
mod default_shadows;
mod etc;
mod explain;
mod filesystem;
mod foreground;
mod git;
mod host_lists;
mod init;
mod lifecycle;
mod logins;
mod memory;
mod network;
mod network_clients;
pub mod network_lab;
mod network_proxy;
mod network_running;
mod network_streams;
mod own_files;
mod package_managers;
mod path;
mod patterns;
mod project_settings;
mod relaxations;
mod run_record;
mod scratch;
mod search_record;
pub mod secrets;
mod shadows;
mod terminal;
mod toolchains;
mod trust;
mod watching;
mod why;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let modules = [
        aliases::cases(),
        cache::cases(),
        changes::cases(),
        changing_links::cases(),
        command_line::cases(),
        confinement::cases(),
        default_shadows::cases(),
        own_files::cases(),
        watching::cases(),
        explain::cases(),
        filesystem::cases(),
        foreground::cases(),
        git::cases(),
        host_lists::cases(),
        init::cases(),
        lifecycle::cases(),
        logins::cases(),
        memory::cases(),
        network::cases(),
        network_clients::cases(),
        network_proxy::cases(),
        network_running::cases(),
        network_streams::cases(),
        patterns::cases(),
        project_settings::cases(),
        relaxations::cases(),
        run_record::cases(),
        etc::cases(),
        package_managers::cases(),
        path::cases(),
        scratch::cases(),
        search_record::cases(),
        secrets::cases(),
        shadows::cases(),
        terminal::cases(),
        toolchains::cases(),
        trust::cases(),
        why::cases(),
    ];
    modules.concat()
}
