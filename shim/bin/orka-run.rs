//! The program `orka-run`. Its command line is in `shim/orka-run`.

#![no_main]

// SAFETY: the program changes no variable, opens everything close-on-exec, and has one resolver.
orka_host::entry_point!(unsafe orka_run_cli::run);
