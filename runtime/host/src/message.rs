//! Wording errors and names for the user.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

/// The C library's wording of `errno`, without Rust's " (os error N)".
pub fn strerror(errno: i32) -> String {
    let mut text = std::io::Error::from_raw_os_error(errno).to_string();
    text.truncate(text.rfind(" (os error").unwrap_or(text.len()));
    text
}

/// [`strerror`] for any I/O error.
pub fn describe(error: &std::io::Error) -> String {
    error
        .raw_os_error()
        .map_or_else(|| error.to_string(), strerror)
}

/// Shows a name that a stranger may have chosen. Control characters and bytes that are not UTF-8
/// are escaped, so that it cannot drive the terminal or forge a line.
#[derive(Debug)]
pub struct Printable<T>(pub T);

impl<T: AsRef<OsStr>> fmt::Display for Printable<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_ref().as_encoded_bytes().utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() {
                    write!(out, "{}", character.escape_default())?;
                } else {
                    write!(out, "{character}")?;
                }
            }
            write!(out, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// Shows one word as a shell would need it, and as safely as [`Printable`].
#[derive(Debug)]
pub struct ShellWord<T>(pub T);

impl<T: AsRef<OsStr>> fmt::Display for ShellWord<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = self.0.as_ref();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(&byte);
        match word
            .to_str()
            .filter(|text| !text.contains(char::is_control))
        {
            Some(text) if !text.is_empty() && text.bytes().all(is_plain) => out.write_str(text),
            Some(text) => write!(out, "'{}'", text.replace('\'', r"'\''")),
            // A raw control character could drive the terminal.
            None => write!(out, "$'{}'", word.as_encoded_bytes().escape_ascii()),
        }
    }
}

/// A failed operation on a file. It displays as "cannot ACTION PATH: cause", and then the remedy.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {}{remedy}", Printable(path), describe(source))]
pub struct FileError {
    /// What was attempted, worded to follow "cannot".
    pub action: &'static str,
    /// The file.
    pub path: PathBuf,
    /// The cause.
    pub source: io::Error,
    /// Empty, or starting with "; ".
    pub remedy: &'static str,
}

impl FileError {
    /// For `map_err`.
    pub fn of(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self {
            action,
            path: path.into(),
            source,
            remedy: "",
        }
    }
}

static PROGRAM_NAME: OnceLock<&str> = OnceLock::new();

/// Sets the name that each message starts with.
pub fn set_program_name(name: &'static str) {
    let _ = PROGRAM_NAME.set(name);
}

/// The name that each message starts with.
pub fn program_name() -> &'static str {
    PROGRAM_NAME.get().unwrap_or(&"orka")
}

/// One line on standard error, in one write so that it stays whole among the command's output.
/// It takes no lock, and so can be called after a fork.
pub fn say(text: impl Display) {
    let _ = rustix::io::write(
        rustix::stdio::stderr(),
        format!("{}: {text}\n", program_name()).as_bytes(),
    );
}
