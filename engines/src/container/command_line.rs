//! A program and its arguments, to run or to print.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fmt, io};

use orka_host::{FileError, ShellWord};

use crate::Error;

/// Displays as a shell would need it.
#[derive(Clone, Debug)]
pub struct CommandLine(Vec<OsString>);

impl CommandLine {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self(vec![program.as_ref().to_owned()])
    }

    pub fn push(&mut self, word: impl AsRef<OsStr>) -> &mut Self {
        self.extend([word])
    }

    pub fn option(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.push(name).push(value)
    }

    pub fn extend(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.0
            .extend(words.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// Gives the first `option` another value.
    pub(super) fn set(&mut self, option: &str, value: impl Into<OsString>) {
        if let Some(word) = self.0.iter_mut().skip_while(|word| *word != option).nth(1) {
            *word = value.into();
        }
    }

    pub(crate) fn to_command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    /// Becomes the program, or returns why not.
    pub fn replace_this_process(&self) -> Error {
        self.cannot_start(self.to_command().exec())
    }

    pub(crate) fn cannot_start(&self, source: io::Error) -> Error {
        let remedy = match source.kind() {
            io::ErrorKind::ArgumentListTooLong => {
                "; shadow whole directories rather than many files"
            }
            _ => "; install it, or choose another --engine",
        };
        Error::File(FileError {
            action: "run",
            path: self.0[0].clone().into(),
            source,
            remedy,
        })
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, word) in self.0.iter().enumerate() {
            out.write_str(if index == 0 { "" } else { " " })?;
            write!(out, "{}", ShellWord(word))?;
        }
        Ok(())
    }
}
