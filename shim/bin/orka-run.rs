//! The program `orka-run`. Its command line is in `shim/orka-run`.

#![no_main]

orka_host::entry_point!(orka_run_cli::run);
