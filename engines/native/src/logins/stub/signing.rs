//! The stub as a signing program. Signing is done outside. Verifying needs no secret, so the real
//! program does that inside, and none on the host reads a signature that the command has made up.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::logins::protocol::{self, Output, Request, SOCKET};

fn ask(request: &Request) -> io::Result<Output> {
    let launcher = UnixStream::connect(SOCKET)?;
    protocol::send(&launcher, request)?;
    protocol::receive_pipes(&launcher)?;
    protocol::receive(&launcher)
}

/// Git signs with `-Y sign ... FILE`, and then reads `FILE.sig`.
pub(super) fn ssh_keygen(arguments: &[&OsStr]) -> io::Result<Output> {
    let file = match arguments {
        [option, action, .., file] if *option == "-Y" && *action == "sign" => file,
        _ => return Err(Command::new("ssh-keygen").args(arguments).exec()),
    };
    let mut output = ask(&Request::Sign(std::fs::read(file)?))?;
    if output.status == 0 {
        let signature = [*file, ".sig".as_ref()].join(OsStr::new(""));
        std::fs::write(signature, std::mem::take(&mut output.stdout))?;
    }
    Ok(output)
}

/// Git signs its standard input with `-bsau KEY`.
pub(super) fn gpg(name: &OsStr, arguments: &[&OsStr]) -> io::Result<Output> {
    if arguments.iter().any(|word| *word == "-bsau") {
        let mut object = Vec::new();
        io::stdin().read_to_end(&mut object)?;
        ask(&Request::Sign(object))
    } else if name == "gpg" {
        verify(arguments)
    } else {
        Err(Command::new(name).args(arguments).exec())
    }
}

/// Runs gpg with a keyring that has the user's public key, and trusts it as the host does.
fn verify(arguments: &[&OsStr]) -> io::Result<Output> {
    let home = tempfile::tempdir()?;
    let gpg = || {
        let mut gpg = Command::new("gpg");
        gpg.args(["--batch", "--no-autostart", "--quiet", "--homedir"])
            .arg(home.path());
        gpg
    };
    let key = home.path().join("key");
    std::fs::write(&key, ask(&Request::PublicKey)?.stdout)?;
    let imported = gpg()
        .args(["--status-fd=1", "--import"])
        .arg(key)
        .output()?
        .stdout;
    let imported = String::from_utf8_lossy(&imported);
    let fingerprints = imported
        .lines()
        .filter_map(|line| line.strip_prefix("[GNUPG:] IMPORT_OK ")?.split(' ').nth(1));
    let trust = String::from_iter(fingerprints.map(|fingerprint| format!("{fingerprint}:6:\n")));
    let file = home.path().join("trust");
    std::fs::write(&file, trust)?;
    gpg().arg("--import-ownertrust").arg(file).output()?;
    let verified = gpg().args(arguments).stdin(Stdio::inherit()).output()?;
    Ok(Output {
        status: verified.status.code().unwrap_or(255) as u8,
        stdout: verified.stdout,
        stderr: verified.stderr,
    })
}
