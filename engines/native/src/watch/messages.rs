//! What the watcher tells the user, and the launcher.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use rustix::net::SendFlags;

const MOST_LINES: usize = 20;
/// The launcher reads none of them until the run ends, so they must fit in its socket.
const MOST_EXPOSED: usize = 50;

/// `None` if there are no `files`.
pub(crate) fn rotation_advice(files: &[PathBuf]) -> Option<String> {
    let names = Vec::from_iter(files.iter().map(|file| Printable(file).to_string())).join(", ");
    (!files.is_empty()).then(|| {
        format!("rotate the secrets in {names}: just after a save, while the shadow was missing, it was opened by the command or by a program on the host")
    })
}

pub(super) struct Messages<'a> {
    launcher: BorrowedFd<'a>,
    said: BTreeSet<String>,
    exposed: BTreeSet<PathBuf>,
}

impl<'a> Messages<'a> {
    pub(super) fn new(launcher: BorrowedFd<'a>) -> Self {
        let (said, exposed) = Default::default();
        Self {
            launcher,
            said,
            exposed,
        }
    }

    /// Says `line`, unless it has been said before or there have been too many.
    pub(super) fn say(&mut self, line: String) {
        if self.said.len() > MOST_LINES || self.said.contains(&line) {
            return;
        }
        match self.said.len() {
            MOST_LINES => {
                orka_host::say("further files are shadowed as they appear, without a message")
            }
            _ => orka_host::say(&line),
        }
        self.said.insert(line);
    }

    /// The launcher repeats this when the run ends.
    pub(super) fn report_exposed(&mut self, file: &Path) {
        if self.exposed.len() < MOST_EXPOSED && self.exposed.insert(file.to_owned()) {
            let advice = rotation_advice(&[file.to_owned()]);
            advice
                .filter(|_| self.exposed.len() <= MOST_LINES)
                .inspect(|line| orka_host::say(line));
            self.send(file);
        }
    }

    /// Tells the launcher that it has heard of every exposed file.
    pub(super) fn finish(&self) {
        self.send(Path::new(""));
    }

    fn send(&self, path: &Path) {
        let record = [path.as_os_str().as_bytes(), b"\0"].concat();
        let _ = rustix::net::send(
            self.launcher,
            &record,
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        );
    }
}
