//! `orka-run`: the first argument picks the interface.
#![no_main]

mod doctor;
mod dry_run;
mod message;
mod network_options;
mod standalone;

use orka_runtime::sys::Arguments;

orka_runtime::entry_point!(run);

fn run(arguments: Arguments) -> u8 {
    match arguments.get(1).and_then(|first| first.to_str()) {
        Some("doctor") => doctor::main(&arguments[1..]),
        _ => standalone::main(&arguments),
    }
}
