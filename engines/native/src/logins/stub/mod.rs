//! What git runs inside the sandbox in place of ssh, gpg, gpgsm and ssh-keygen.
//!
//! It is this same program under another name. It holds no secret and enforces nothing: it only
//! puts git's request to the launcher, as the command could do itself.

mod signing;
mod ssh;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use orka_host::describe;

use super::protocol::{DIRECTORY, Output};

pub(super) const NAMES: [&str; 4] = ["ssh", "ssh-keygen", "gpg", "gpgsm"];

/// Does the stub's work and returns its status, if this program was started as the stub.
pub fn run_if_meant(arguments: &[&OsStr]) -> Option<u8> {
    let (program, arguments) = arguments.split_first()?;
    let name = program.as_bytes().strip_prefix(DIRECTORY.as_bytes())?;
    Some(run(OsStr::from_bytes(name), arguments))
}

#[cold]
fn run(name: &OsStr, arguments: &[&OsStr]) -> u8 {
    let ended = match name.as_bytes() {
        b"ssh" => ssh::run(arguments),
        b"ssh-keygen" => signing::ssh_keygen(arguments),
        _ => signing::gpg(name, arguments),
    };
    let output = ended.unwrap_or_else(|error| {
        Output::failure(format!(
            "cannot stand in for {}: {}",
            name.display(),
            describe(&error)
        ))
    });
    let _ = io::stderr().write_all(&output.stderr);
    let mut stdout = io::stdout();
    let written = stdout
        .write_all(&output.stdout)
        .and_then(|()| stdout.flush());
    written.map_or(255, |()| output.status)
}
