//! Tests of the parser, the compiler and the built-in profiles.
//!
//! A test whose peer is missing is reported as ignored; with `CI=true` it runs and fails.

mod bpf;
mod builtin;
mod compiler;
mod generate;
mod json;
mod kernel;
mod libseccomp;

use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use orka_seccomp::{Arch, Host, Profile, Syscall};

const ARCHES: [Arch; 5] = [Arch::X86_64, Arch::X86, Arch::X32, Arch::Aarch64, Arch::Arm];
const PODMAN_PROFILE: &str = "/usr/share/containers/seccomp.json";

/// Trials named after their functions, ignored unless `$ready`.
macro_rules! trials {
    ($ready:expr => $($test:ident),+ $(,)?) => {
        vec![$($crate::trial(concat!(module_path!(), "::", stringify!($test)), $ready, $test)),+]
    };
}
use trials;

fn main() {
    let trials = [
        builtin::trials,
        compiler::trials,
        json::trials,
        kernel::trials,
        libseccomp::trials,
    ];
    libtest_mimic::run(
        &Arguments::from_args(),
        trials.iter().flat_map(|list| list()).collect(),
    )
    .exit();
}

fn trial(path: &str, ready: bool, test: fn()) -> Trial {
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    let run = move || {
        test();
        Ok(())
    };
    Trial::test(path.trim_start_matches("seccomp::"), run).with_ignored_flag(!ready && !in_ci)
}

/// Builds `NAME.c` from this directory, or says why it cannot.
fn build_c(name: &str, libraries: &[&str]) -> Result<PathBuf, String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/seccomp/{name}.c"));
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seccomp-{name}"));
    // Renamed into place, because another test run may be executing the old one.
    let fresh = program.with_extension(std::process::id().to_string());
    let output = Command::new("cc")
        .arg(source)
        .arg("-o")
        .arg(&fresh)
        .args(libraries)
        .output();
    let output = output.map_err(|error| format!("cc: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    std::fs::rename(fresh, &program).unwrap();
    Ok(program)
}

fn call(name: &str) -> Syscall {
    Syscall::from_name(name).unwrap_or_else(|| panic!("no call is named {name}"))
}

fn host(arch: Arch, capabilities: &[&str]) -> Host {
    Host {
        arch,
        capabilities: capabilities.iter().map(|&name| name.into()).collect(),
        kernel: (6, 1),
    }
}

fn parse(json: &str) -> Profile {
    Profile::from_json(json.as_bytes(), &host(Arch::X86_64, &[])).unwrap()
}
