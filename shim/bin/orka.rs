//! The program `orka`. Its command line is in `shim/orka`.

#![no_main]

orka_host::entry_point!(orka_cli::run);
