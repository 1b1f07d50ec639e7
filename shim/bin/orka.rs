//! The program `orka`. Its command line is in `shim/orka`.

#![no_main]

// SAFETY: the program changes no variable, opens everything close-on-exec, and has one resolver.
orka_host::entry_point!(unsafe orka_cli::run);
