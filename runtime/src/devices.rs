//! The minimal `/dev` that programs expect.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use crate::failure::os_str;
use crate::sandbox::{Action, Bind, Filesystem, Operation};

/// Character devices, with their major and minor numbers.
pub const NODES: [(&str, u32, u32); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];

/// Symbolic links, with their targets.
pub const LINKS: [(&str, &str); 5] = [
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
];

/// Fills the empty directory `dev` with the host's harmless devices and a new set of terminals.
/// The caller's `terminal` appears as `console`, where ttyname(3) finds it.
pub fn populate(dev: &Path, terminal: Option<PathBuf>, nodes_writable: bool) -> Vec<Operation> {
    let nodes = NODES
        .iter()
        .map(|&(name, ..)| (name, Path::new("/dev").join(name)));
    let nodes = nodes.chain(terminal.map(|terminal| ("console", terminal)));
    let nodes = nodes.map(|(name, host)| (name, Action::Bind(Bind::device(host, nodes_writable))));
    let links = LINKS.iter().map(|&(name, target)| {
        (
            name,
            Action::Symlink {
                target: target.into(),
            },
        )
    });
    let all = nodes
        .chain(links)
        .chain([("pts", Action::Mount(Filesystem::devpts()))]);
    all.map(|(name, action)| Operation::new(dev.join(name), action))
        .collect()
}

/// The path of the terminal that `stream` is open on, if it is.
pub fn terminal_of(stream: impl AsFd) -> Option<PathBuf> {
    let name =
        rustix::termios::isatty(&stream).then(|| rustix::termios::ttyname(stream, Vec::new()))?;
    Some(os_str(&name.ok()?).into())
}
