//! Resolving a host path while keeping the symbolic links met on the way.
//!
//! Whatever decides on a protection asks here, and not `Path::exists` or its like: those take any
//! error for absence, and what seems absent is not protected.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use crate::message::{Printable, describe};

/// The kernel's own limit on links in one lookup.
pub const MOST_LINKS: usize = 40;

/// A symbolic link that a path leads through.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Link {
    /// Where the link is; its parents are not links.
    #[serde(with = "crate::os_path")]
    pub path: PathBuf,
    /// What the link points to.
    #[serde(with = "crate::os_path")]
    pub target: PathBuf,
}

/// Where a path leads, and through which links.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    /// Absolute, and free of links and `..`.
    pub real: PathBuf,
    /// The links that were followed on the way.
    pub links: Vec<Link>,
    /// The directories that `..` has left. A link in the place of one would change the way.
    pub left: Vec<PathBuf>,
}

/// The system would not say what is at a path.
#[derive(Debug, thiserror::Error)]
#[error("cannot examine {}: {}", Printable(path), describe(source))]
pub struct Error {
    /// The path that could not be examined.
    pub path: PathBuf,
    /// The cause.
    pub source: io::Error,
}

impl Error {
    /// The failure to examine `path`.
    pub fn new(path: &Path, source: impl Into<io::Error>) -> Self {
        Self {
            path: path.to_owned(),
            source: source.into(),
        }
    }

    /// Whether a directory on the way is closed to the caller.
    pub fn is_refusal(&self) -> bool {
        self.source.raw_os_error() == Some(libc::EACCES)
    }
}

/// The outcome of a look at `path`; `None` if that proves that nothing is there.
pub fn if_present<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>, Error> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP) => Ok(None),
            _ => Err(Error::new(path, error)),
        },
    }
}

/// As [`if_present`], for what needs no protection if even the caller cannot reach it.
pub fn if_reachable<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>, Error> {
    match if_present(path, outcome) {
        Err(error) if error.is_refusal() => Ok(None),
        other => other,
    }
}

/// What `path` itself is, if anything.
pub fn status(path: &Path) -> Result<Option<Metadata>, Error> {
    if_present(path, path.symlink_metadata())
}

/// What `path` leads to, if anything.
pub fn target_status(path: &Path) -> Result<Option<Metadata>, Error> {
    if_present(path, path.metadata())
}

/// Resolves the absolute `path`, all of which must exist.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let mut resolved = Resolved {
        real: PathBuf::with_capacity(path.as_os_str().len()),
        ..Resolved::default()
    };
    follow(path, &mut resolved, false)?;
    Ok(resolved)
}

/// Where the absolute `path` would be if it were made now.
pub fn resolve_as_far_as_it_exists(path: &Path) -> Result<Resolved, Error> {
    let mut resolved = Resolved::default();
    // Nothing can be made behind a loop of links.
    if_present(path, follow(path, &mut resolved, true))?;
    Ok(resolved)
}

fn follow(path: &Path, resolved: &mut Resolved, lenient: bool) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir | Component::Prefix(_) => {}
            Component::RootDir => resolved.real.push("/"),
            Component::ParentDir => {
                resolved.left.push(resolved.real.clone());
                resolved.real.pop();
            }
            Component::Normal(name) => {
                resolved.real.push(name);
                let target = match read_link(&resolved.real) {
                    Err(Errno::INVAL) => continue,
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::NAMETOOLONG)
                        if lenient =>
                    {
                        continue;
                    }
                    other => other?,
                };
                if resolved.links.len() == MOST_LINKS {
                    return Err(Errno::LOOP.into());
                }
                resolved.links.push(Link {
                    path: resolved.real.clone(),
                    target: target.clone(),
                });
                resolved.real.pop();
                follow(&target, resolved, lenient)?;
            }
        }
    }
    Ok(())
}

thread_local! {
    /// Within [`remembering`]: the paths that have been found to exist and not be links.
    static NOT_LINKS: RefCell<Option<Vec<PathBuf>>> = const { RefCell::new(None) };
}

/// Runs `work`, during which the same few parents are not looked at again for every path. For
/// working out one launch, which sees the host at one moment anyway.
pub fn remembering<T>(work: impl FnOnce() -> T) -> T {
    let outer = NOT_LINKS.replace(Some(Vec::new()));
    let result = work();
    NOT_LINKS.set(outer);
    result
}

fn read_link(path: &Path) -> rustix::io::Result<PathBuf> {
    // Enough for the usual parents, and few enough to scan.
    const MOST_REMEMBERED: usize = 64;
    NOT_LINKS.with_borrow_mut(|known| {
        if known
            .iter()
            .flatten()
            .any(|known| known.as_os_str() == path.as_os_str())
        {
            return Err(Errno::INVAL);
        }
        let target = rustix::fs::readlink(path, Vec::new());
        if let (Err(Errno::INVAL), Some(known)) = (
            &target,
            known.as_mut().filter(|known| known.len() < MOST_REMEMBERED),
        ) {
            known.push(path.to_owned());
        }
        Ok(OsStr::from_bytes(target?.as_bytes()).into())
    })
}

/// `path` relative to `directory`, if it is that or lies below it. Both must be in normal form,
/// which lets this compare bytes: `Path::strip_prefix` parses components, and is ten times slower.
pub fn below<'a>(path: &'a Path, directory: &Path) -> Option<&'a Path> {
    let directory = directory.as_os_str().as_bytes();
    let rest = match path.as_os_str().as_bytes().strip_prefix(directory)? {
        [b'/', rest @ ..] => rest,
        rest if rest.is_empty() || directory == b"/" => rest,
        _ => return None,
    };
    Some(Path::new(OsStr::from_bytes(rest)))
}

/// Whether `path` is `directory` or lies below it. See [`below`].
pub fn is_within(path: &Path, directory: &Path) -> bool {
    below(path, directory).is_some()
}

/// `directory` joined with `relative`, with no trailing slash if that is empty.
pub fn join(directory: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() {
        directory.to_owned()
    } else {
        directory.join(relative)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn agrees_with_realpath_and_lists_each_link() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("relative")).unwrap();
        symlink(root.join("relative/.."), root.join("absolute")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        let resolved = resolve(&root.join("absolute/./b")).unwrap();
        assert_eq!(
            resolved.real,
            root.join("absolute/b").canonicalize().unwrap()
        );
        let links: Vec<_> = resolved
            .links
            .iter()
            .map(|link| link.path.clone())
            .collect();
        assert_eq!(links, [root.join("absolute"), root.join("relative")]);
        assert_eq!(
            resolve(&root.join("loop")).unwrap_err().raw_os_error(),
            Some(libc::ELOOP)
        );
    }

    #[test]
    fn below_compares_whole_names() {
        let below = |path, directory| below(Path::new(path), Path::new(directory));
        assert_eq!(below("/a/b", "/a"), Some(Path::new("b")));
        assert_eq!(below("/a", "/a"), Some(Path::new("")));
        assert_eq!(below("/a", "/"), Some(Path::new("a")));
        assert_eq!(below("/ab", "/a"), None);
    }
}
