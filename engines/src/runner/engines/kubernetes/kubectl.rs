//! Calling the user's kubectl, with its context and its credentials.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use serde_json::Value;

use crate::Error;

/// We keep this time ourselves. With `--request-timeout`, kubectl would not use the service account
/// of the pod that it runs in.
const LONGEST_CALL: Duration = Duration::from_secs(30);

pub(super) struct Kubectl<'a> {
    /// The context's by default.
    pub(super) namespace: Option<&'a str>,
}

impl Kubectl<'_> {
    /// `words` are split at spaces.
    pub(super) fn command(&self, words: &str) -> Command {
        let mut command = Command::new("kubectl");
        command
            .args(
                self.namespace
                    .map(|namespace| format!("--namespace={namespace}")),
            )
            .args(words.split(' '));
        command
    }

    /// What it prints, if that is JSON. An object goes in on standard input, never as an argument.
    pub(super) fn call(&self, words: &str, input: Option<&Value>) -> Result<Value, Error> {
        let run = || run_for_a_while(self.command(words), input.map(Value::to_string));
        let output = run().map_err(|source| {
            Error::File(orka_host::FileError {
                action: "run",
                path: "kubectl".into(),
                source,
                remedy: "; install it, or choose another --engine",
            })
        })?;
        let verb = words.split(' ').next().unwrap_or_default();
        let output = output.ok_or_else(|| {
            Error::Refused(format!(
                "kubectl {verb} got no answer in {} seconds; check that its context names a cluster that you can reach",
                LONGEST_CALL.as_secs()
            ))
        })?;
        if !output.status.success() {
            return Err(Error::Refused(format!(
                "kubectl {verb} failed: {}",
                String::from_utf8_lossy(output.stderr.trim_ascii())
            )));
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    }
}

/// `None` if it had to be killed. Its streams are files in memory, which cannot fill up as pipes do,
/// and which a credential plugin that outlives it cannot keep us waiting for.
fn run_for_a_while(mut command: Command, input: Option<String>) -> io::Result<Option<Output>> {
    let file = || rustix::fs::memfd_create("kubectl", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input.unwrap_or_default().as_bytes())?;
    stdin.rewind()?;
    command.stdin(stdin).stdout(stdout.try_clone()?);
    let (mut child, start) = (command.stderr(stderr.try_clone()?).spawn()?, Instant::now());
    let content = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes).map(|_| bytes)
    };
    while start.elapsed() < LONGEST_CALL {
        if let Some(status) = child.try_wait()? {
            let (stdout, stderr) = (content(stdout)?, content(stderr)?);
            return Ok(Some(Output {
                status,
                stdout,
                stderr,
            }));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    child.wait().map(|_| None)
}
