//! What a search starts from, and what it finds.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use orka_host::host_path::Link;
use orka_host::os_path;
use serde::{Deserialize, Serialize};

use crate::Caller;
use crate::trust::Records;

/// The host, as far as the search depends on it. All paths are real.
#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    pub caller: &'a Caller,
    /// The `PATH` that the command will have.
    pub path: &'a OsStr,
    pub home: &'a Path,
    pub project: &'a Path,
    pub workdir: &'a Path,
    /// Directories that the sandbox shows anyway.
    pub system: &'a [PathBuf],
    /// Trees in which nothing is believed.
    pub writable: &'a [&'a Path],
    /// What tells the work of earlier runs in other places.
    pub records: &'a Records,
}

impl Search<'_> {
    /// It has the same path in the sandbox, since cargo rebuilds a dependency whose sources have moved.
    pub fn cargo_home(&self) -> PathBuf {
        let chosen = self
            .caller
            .variable("CARGO_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        chosen.unwrap_or_else(|| self.home.join(".cargo"))
    }
}

/// What to add to a sandbox. All paths are real.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Toolchains {
    /// Files and directories to show read-only at their own place.
    #[serde(with = "os_path")]
    pub shown: Vec<PathBuf>,
    /// The symbolic links that lead to them.
    pub links: Vec<Link>,
    /// Paths to hide, which may lie in what is shown, each with the reason.
    pub hidden: Vec<(OsString, String)>,
    /// Files in what is shown, each with its content without credentials.
    pub replaced: Vec<(OsString, Vec<u8>)>,
    /// Copies of the user's settings without credentials, by their path in the sandbox.
    pub settings: Vec<(OsString, Vec<u8>)>,
    pub variables: Vec<(String, OsString)>,
    /// Which of `cargo`, `go` and `pnpm` are on `PATH`.
    pub package_managers: Vec<String>,
    /// The roots of the installations.
    #[serde(with = "os_path")]
    pub(super) roots: Vec<PathBuf>,
    /// See [`Toolchains::reveal_parents_of`].
    #[serde(skip)]
    needed_programs: Vec<PathBuf>,
}

impl Toolchains {
    pub(super) fn hide(&mut self, path: PathBuf, reason: &str) {
        // A directory beside the programs may hold some that links lead to.
        let holds_program = self
            .needed_programs
            .iter()
            .any(|program| program.starts_with(&path) && *program != path);
        if !holds_program && !self.hidden.iter().any(|(known, _)| *known == *path) {
            self.hidden.push((path.into(), reason.to_owned()));
        }
    }

    /// Keeps the directories above `program` from being hidden.
    pub(super) fn reveal_parents_of(&mut self, program: &Path) {
        self.hidden
            .retain(|(path, _)| !program.starts_with(path) || program == path);
        self.needed_programs.push(program.to_owned());
    }

    pub(super) fn replace(&mut self, path: PathBuf, content: Vec<u8>) {
        if !self.replaced.iter().any(|(known, _)| *known == *path) {
            self.replaced.push((path.into(), content));
        }
    }

    pub(super) fn set(&mut self, name: &str, value: &Path) {
        if !self.variables.iter().any(|(known, _)| known == name) {
            self.variables.push((name.to_owned(), value.into()));
        }
    }
}
