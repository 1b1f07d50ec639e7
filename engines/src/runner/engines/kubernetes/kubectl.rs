//! Calling the user's kubectl, with its context and its credentials.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::Error;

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
        let run = || {
            let mut command = self.command(&format!("--request-timeout=30s {words}"));
            let mut steps = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            if let (Some(mut stdin), Some(input)) = (steps.stdin.take(), input) {
                // If it has ended early, its own message says why.
                let _ = stdin.write_all(input.to_string().as_bytes());
            }
            steps.wait_with_output()
        };
        let output = run().map_err(|source| {
            Error::File(orka_host::FileError {
                action: "run",
                path: "kubectl".into(),
                source,
                remedy: "; install it, or choose another --engine",
            })
        })?;
        if !output.status.success() {
            let verb = words.split(' ').next().unwrap_or_default();
            return Err(Error::Refused(format!(
                "kubectl {verb} failed: {}",
                String::from_utf8_lossy(output.stderr.trim_ascii())
            )));
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    }
}
