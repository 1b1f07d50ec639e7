//! The command line of `orka-run`. Its first argument picks the interface:
//!
//! | Example | Interface |
//! |---|---|
//! | `orka-run --ro-bind / / true` | `bwrap`: bubblewrap's options |
//! | `orka-run create web` | `oci`: runc's verbs |
//! | `orka-run doctor` | One of the utilities |
//! | `orka-run --net none -- make` | `standalone`: anything else |

mod bwrap;
mod bwrap_table;
mod cache;
mod codex_sandbox;
mod doctor;
mod held;
mod hints;
mod init;
mod manual;
mod oci;
mod standalone;
mod standalone_options;
mod trust;
mod why;

use orka_cli_common::message;
use orka_host::program::Arguments;

/// Runs the program, and returns the status to exit with.
pub fn run(arguments: Arguments) -> u8 {
    message::set_program_name("orka-run");
    if rustix::process::getuid() != rustix::process::geteuid() {
        return message::fail(
            "refusing to run setuid, which it never needs; remove that bit with chmod u-s",
        );
    }
    if let Some(status) = orka_native::run_git_stub_if_meant(&arguments) {
        return status;
    }
    if bwrap::is_meant(&arguments) {
        return bwrap::main(&arguments);
    }
    if oci::is_meant(&arguments) {
        return oci::main(&arguments);
    }
    match arguments.get(1).and_then(|first| first.to_str()) {
        Some("held") => held::main(&arguments[1..]),
        Some("trust") => trust::main(&arguments[1..]),
        Some("init") => init::main(&arguments[1..]),
        Some("cache") => cache::main(&arguments[1..]),
        Some("why") => why::main(&arguments[1..]),
        Some("doctor") => doctor::main(&arguments[1..]),
        Some("completions") => manual::print_completions(&arguments[1..]),
        Some("man-pages") => manual::write_man_pages(&arguments[1..]),
        _ => standalone::main(&arguments),
    }
}
