//! Signing commits and tags with the key and the program that the host's settings name.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use orka_host::{Printable, user_file};

use super::config::HostConfig;
use crate::logins::error::Error;
use crate::logins::host_programs::{HostPrograms, run};
use crate::logins::protocol::Output;

#[derive(Debug)]
pub(super) struct Signer {
    /// The value of `gpg.format`.
    pub(super) format: &'static str,
    program: PathBuf,
    key: Key,
}

#[derive(Debug)]
enum Key {
    /// Whatever gpg takes for `--local-user`.
    Gpg(Vec<u8>),
    SshFile(PathBuf),
    /// A public key, whose private half is in the agent.
    SshLiteral(Vec<u8>),
}

impl Signer {
    pub(super) fn plan(config: &HostConfig<'_>) -> Result<Self, Error> {
        let (format, names, usual): (_, &[_], _) = match config.last(&["gpg.format"]) {
            None | Some(b"openpgp") => ("openpgp", &["gpg.program", "gpg.openpgp.program"], "gpg"),
            Some(b"x509") => ("x509", &["gpg.x509.program"], "gpgsm"),
            Some(b"ssh") => ("ssh", &["gpg.ssh.program"], "ssh-keygen"),
            Some(_) => {
                return Err(refusal(
                    "gpg.format is unknown; set it to openpgp, x509 or ssh",
                ));
            }
        };
        let programs = config.programs;
        let named = config.last(names).unwrap_or(usual.as_bytes());
        programs.check(names[0], named)?;
        let program = programs.path(named);
        if !programs.has(&program) {
            let (program, setting) = (Printable(&program), names[0]);
            return Err(refusal(format!(
                "cannot find {program}; install it, or set {setting} to an absolute path"
            )));
        }
        let key = match config.last(&["user.signingkey"]) {
            key if format == "ssh" => ssh_key(config, key)?,
            key => {
                let home = programs.caller.variable("GNUPGHOME");
                programs.check(
                    "gpg's configuration",
                    home.map_or(b"~/.gnupg", OsStr::as_bytes),
                )?;
                Key::Gpg(key.map_or_else(|| committer(config), |key| Ok(key.to_vec()))?)
            }
        };
        Ok(Self {
            format,
            program,
            key,
        })
    }

    pub(super) fn describe(&self) -> String {
        format!("sign commits and tags with {}", Printable(&self.program))
    }

    /// The signature is the output's `stdout`. The program is killed if `asker` hangs up.
    pub(super) fn sign(
        &self,
        object: &[u8],
        programs: &HostPrograms,
        asker: BorrowedFd<'_>,
    ) -> io::Result<Output> {
        if !is_commit_or_tag(object) {
            return Ok(Output::failure(
                "--sign signs commits and tags, and this is neither",
            ));
        }
        let mut signer = programs.command(&self.program);
        if let Key::Gpg(key) = &self.key {
            signer
                .args(["--status-fd=2", "-bsau"])
                .arg(OsStr::from_bytes(key));
            return run(&mut signer, object, Some(asker));
        }
        // Other ssh signers take only the files that git gives them. No sandbox can write here, as
        // one might in /tmp.
        let state = programs.caller.state_directory();
        user_file::make_private_directory(&state)?;
        let directory = tempfile::TempDir::with_prefix_in("signing-", state)?;
        let file = |name| directory.path().join(name);
        signer.args(["-Y", "sign", "-n", "git", "-f"]);
        match &self.key {
            Key::SshFile(path) => signer.arg(path),
            Key::SshLiteral(key) | Key::Gpg(key) => {
                std::fs::write(file("key"), key)?;
                signer.arg(file("key")).arg("-U")
            }
        };
        std::fs::write(file("object"), object)?;
        let mut output = run(signer.arg(file("object")), b"", Some(asker))?;
        if output.status == 0 {
            output.stdout = std::fs::read(file("object.sig"))?;
        }
        Ok(output)
    }

    pub(super) fn public_key(
        &self,
        programs: &HostPrograms,
        asker: BorrowedFd<'_>,
    ) -> io::Result<Output> {
        let (Key::Gpg(key), "openpgp") = (&self.key, self.format) else {
            return Ok(Output::default());
        };
        let mut gpg = programs.command(&self.program);
        gpg.args(["--batch", "--export", "--"])
            .arg(OsStr::from_bytes(key));
        run(&mut gpg, b"", Some(asker))
    }
}

fn refusal(message: impl Into<String>) -> Error {
    Error::Signing(message.into())
}

/// `NAME <EMAIL>`, by which git has gpg find a key if none is named.
fn committer(config: &HostConfig<'_>) -> Result<Vec<u8>, Error> {
    let identity = run(config.git().args(["var", "GIT_COMMITTER_IDENT"]), b"", None)?.stdout;
    let end = identity.iter().rposition(|&byte| byte == b'>');
    let identity = end.map(|end| identity[..=end].to_vec());
    identity.ok_or_else(|| refusal("git names no key; set user.signingKey on the host"))
}

fn ssh_key(config: &HostConfig<'_>, named: Option<&[u8]>) -> Result<Key, Error> {
    let programs = config.programs;
    let literal = |text: &[u8]| {
        let key = text
            .strip_prefix(b"key::")
            .or(text.starts_with(b"ssh-").then_some(text))?;
        Some(Key::SshLiteral(key.to_vec()))
    };
    match (named, config.last(&["gpg.ssh.defaultkeycommand"])) {
        (Some(named), _) => literal(named).map(Ok).unwrap_or_else(|| {
            programs.check("user.signingKey", named)?;
            match programs.path(named) {
                path if path.is_absolute() && path.exists() => Ok(Key::SshFile(path)),
                path => Err(refusal(format!(
                    "cannot find the key {}; set user.signingKey to an absolute path",
                    Printable(path)
                ))),
            }
        }),
        (None, Some(script)) => {
            programs.check("gpg.ssh.defaultKeyCommand", script)?;
            let keys = run(&mut programs.shell(script), b"", None)?.stdout;
            let first = keys.split(|&byte| byte == b'\n').next().and_then(literal);
            first.ok_or_else(|| {
                refusal("gpg.ssh.defaultKeyCommand gives no key; add one to your agent")
            })
        }
        (None, None) => Err(refusal(
            "git names no ssh key; set user.signingKey on the host",
        )),
    }
}

/// Whether `object` has the headers that git requires of a commit or of an annotated tag. A push
/// certificate does not. Git writes no zero byte either, which keeps out archives that are read
/// from their end.
fn is_commit_or_tag(object: &[u8]) -> bool {
    let is_id = |id: &[u8]| matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
    let is_person = |person: &[u8]| {
        let mut words = person.rsplitn(3, |&byte| byte == b' ');
        let is_number = |word: &[u8]| !word.is_empty() && word.iter().all(u8::is_ascii_digit);
        matches!(words.next(), Some([b'+' | b'-', zone @ ..]) if is_number(zone))
            && words.next().is_some_and(is_number)
            && words
                .next()
                .is_some_and(|name| name.contains(&b'<') && name.ends_with(b">"))
    };
    let is_kind = |kind: &[u8]| matches!(kind, b"commit" | b"tree" | b"blob" | b"tag");
    let mut lines = object.split(|&byte| byte == b'\n').peekable();
    let mut take = |name: &str, is_value: &dyn Fn(&[u8]) -> bool| {
        (lines.next_if(|line| line.strip_prefix(name.as_bytes()).is_some_and(is_value))).is_some()
    };
    let has_headers = if take("tree ", &is_id) {
        while take("parent ", &is_id) {}
        take("author ", &is_person) && take("committer ", &is_person)
    } else {
        take("object ", &is_id)
            && take("type ", &is_kind)
            && take("tag ", &|name| !name.is_empty())
            && take("tagger ", &is_person)
    };
    has_headers && object.windows(2).any(|pair| pair == b"\n\n") && !object.contains(&0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn only_an_object_with_all_its_headers_is_signed(message in "[^\0]{0,20}", is_tag: bool, lost in 0..3usize) {
            let (id, person) = ("a".repeat(40), "A <a@b> 1 +0000");
            let mut headers = match is_tag {
                true => vec![format!("object {id}"), "type commit\ntag v1".into(), format!("tagger {person}")],
                false => vec![format!("tree {id}\nparent {id}"), format!("author {person}"), format!("committer {person}")],
            };
            let object = |headers: &[String]| format!("{}\n\n{message}", headers.join("\n"));
            prop_assert!(is_commit_or_tag(object(&headers).as_bytes()));
            prop_assert!(!is_commit_or_tag((object(&headers) + "\0").as_bytes()));
            prop_assert!(!is_commit_or_tag(message.as_bytes()));
            headers.remove(lost);
            prop_assert!(!is_commit_or_tag(object(&headers).as_bytes()));
        }
    }
}
