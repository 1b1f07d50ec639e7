//! What a search has decided for a path: to hide it, and why, or to guard it.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use orka_host::Printable;
use orka_host::tree::TreeEntry;

use super::Pattern;

#[derive(Clone, Debug)]
pub struct Hidden {
    pub cover: Cover,
    pub reason: Reason,
}

#[derive(Clone, Debug)]
pub enum Cover {
    File,
    Directory(Vec<TreeEntry>),
}

#[derive(Clone, Debug)]
pub enum Reason {
    Pattern(Arc<Pattern>),
    /// It is the target of this hidden symbolic link, or a hard link to this hidden file.
    Alias(PathBuf),
    /// It is an editor's copy of this hidden file, which no pattern matches.
    Copy(PathBuf),
    Unlistable,
    TooDeep,
    /// Not a pattern's doing; completes "it is hidden because ...".
    Policy(Cow<'static, str>),
}

impl Reason {
    /// Whether the path is hidden for being a secret, as opposed to what it might hold.
    pub fn is_secret(&self) -> bool {
        matches!(self, Self::Pattern(_) | Self::Alias(_) | Self::Copy(_))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => {
                write!(out, "{} ({})", Printable(&pattern.text), pattern.origin)
            }
            Self::Alias(path) => write!(out, "the same content as {}", Printable(path)),
            Self::Copy(path) => write!(out, "a copy of {}", Printable(path)),
            Self::Unlistable => out.write_str("it cannot be searched for matches"),
            Self::TooDeep => out.write_str("it lies too deep to be searched for matches"),
            Self::Policy(why) => out.write_str(why),
        }
    }
}

/// What the command may not do to a path that it can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Change, rename or remove it, or anything in it.
    ReadOnly,
    /// Rename or remove this directory.
    Pinned,
    /// Reach it at all: see [`super::Shadows::substitute`].
    Substituted,
}
