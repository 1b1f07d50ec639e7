//! The commented files that `orka config init` writes.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// Names and contents. As they stand, they change nothing.
pub const TEMPLATES: [(&str, &str); 3] = [
    ("config.yaml", include_str!("templates/config.yaml")),
    (
        "environments.yaml",
        include_str!("templates/environments.yaml"),
    ),
    ("orkashadow", include_str!("templates/orkashadow")),
];

/// Writes a file that only its owner can read, with its directories. Returns false if the name is taken.
pub fn create(path: &Path, content: &[u8]) -> io::Result<bool> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.parent().unwrap_or(path))?;
    match File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
    {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        file => file?
            .write_all(content)
            .map(|()| true)
            .inspect_err(|_| drop(std::fs::remove_file(path))),
    }
}
