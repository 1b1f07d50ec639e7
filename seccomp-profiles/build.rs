//! Compiles the built-in profiles for the target, so that a launch parses and compiles nothing.

// The library's modules are shared as source, and this script uses only a part of them.
#![allow(dead_code)]

#[path = "src/arch.rs"]
mod arch;
#[path = "src/compile/mod.rs"]
mod compile;
#[path = "src/error.rs"]
mod error;
#[path = "src/json/mod.rs"]
mod json;
#[path = "src/limits.rs"]
mod limits;
#[path = "src/profile.rs"]
mod profile;
#[path = "src/program.rs"]
mod program;
#[path = "src/syscall.rs"]
mod syscall;

use std::path::Path;
use std::{env, fs};

use arch::Arch;
use json::Host;
use profile::Profile;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=profiles");
    let arch = match env::var("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "x86_64" => Arch::X86_64,
        "aarch64" => Arch::Aarch64,
        other => return Err(format!("orka-seccomp has no system call table for {other}").into()),
    };
    let out_dir = env::var("OUT_DIR")?;
    for name in ["default", "minimal"] {
        let path = format!("profiles/{name}.json");
        let json = fs::read(&path)?;
        for (suffix, capabilities) in [("", vec![]), ("-nested", vec!["CAP_SYS_ADMIN".into()])] {
            // The oldest supported kernel: one program has to serve them all.
            let kernel = (5, 15);
            let host = Host {
                arch,
                capabilities,
                kernel,
            };
            let program = Profile::from_json(&json, &host)
                .and_then(|profile| profile.compile(arch))
                .map_err(|error| format!("{path}: {error}"))?;
            let source = format!("&{:?}", program.instructions());
            fs::write(
                Path::new(&out_dir).join(format!("{name}{suffix}.rs")),
                source,
            )?;
        }
    }
    Ok(())
}
