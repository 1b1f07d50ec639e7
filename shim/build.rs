//! Links the functions that a launch runs side by side, so that it touches few pages of the program.

use std::env::{var, var_os};
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let is = |name, value: &str| var(name).is_ok_and(|actual| actual == value);
    let root = var("CARGO_MANIFEST_DIR").unwrap_or_default();
    let argument = |program| format!("-T{root}/shim/link-order/{program}.ld");
    let is_ordered = is("PROFILE", "release")
        && is("CARGO_CFG_TARGET_OS", "linux")
        && linker_accepts(&argument("orka-run")) == Some(true);
    for program in ["orka-run", "orka"] {
        println!("cargo::rerun-if-changed=shim/link-order/{program}.ld");
        if is_ordered {
            println!("cargo::rustc-link-arg-bin={program}={}", argument(program));
        }
    }
}

/// GNU ld and lld can add to their default script. gold and mold cannot, and can do without. There
/// are many ways to choose a linker, so this links an empty program as cargo would.
fn linker_accepts(argument: &str) -> Option<bool> {
    let source = PathBuf::from(var_os("OUT_DIR")?).join("probe.rs");
    std::fs::write(&source, "fn main() {}").ok()?;
    let flags = var("CARGO_ENCODED_RUSTFLAGS").ok()?;
    let linked = Command::new(var_os("RUSTC")?)
        .arg(&source)
        .arg("-o")
        .arg(source.with_extension(""))
        .args(["--target", &var("TARGET").ok()?])
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(flags.split('\x1f').filter(|flag| !flag.is_empty()))
        .arg(format!("-Clink-arg={argument}"))
        .output();
    Some(linked.ok()?.status.success())
}
