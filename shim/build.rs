//! Links the functions that a launch runs side by side, so that it touches few pages of `orka-run`.

use std::env::var;

const ORDER: &str = "shim/orka-run/start-up.ld";

fn main() {
    println!("cargo::rerun-if-changed={ORDER}");
    let is = |name, value: &str| var(name).is_ok_and(|actual| actual == value);
    // GNU ld and lld can add to their default script. Other linkers may not, and can do without.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_default_linker =
        var("RUSTC_LINKER").is_err() && !flags.contains("link") && !flags.contains("fuse-ld");
    if is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") && has_default_linker {
        let root = var("CARGO_MANIFEST_DIR").expect("cargo sets it");
        println!("cargo::rustc-link-arg-bin=orka-run=-T{root}/{ORDER}");
    }
}
