//! Why a job cannot be run.

use std::io;
use std::path::PathBuf;

use orka_runtime::failure::describe;
use orka_runtime::{Printable, host_path, shadow, trust};
#[cfg(feature = "native")]
use {
    orka_runtime::{Failure, Step, advice, watch},
    rustix::io::Errno,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the current directory: {}; change to one that exists", describe(.0))]
    CurrentDirectory(io::Error),
    #[error(
        "cannot mount {}: {}{}",
        Printable(path),
        describe(source),
        share_hint(path)
    )]
    Share { path: PathBuf, source: io::Error },
    #[error("cannot mount on {}: give an absolute path without '..'", Printable(.0))]
    Destination(PathBuf),
    #[error("cannot use the seccomp profile {}: {cause}", Printable(path))]
    Seccomp { path: PathBuf, cause: String },
    #[cfg(feature = "native")]
    #[error(transparent)]
    Network(#[from] orka_runtime::egress::Error),
    #[error(
        "cannot mount {}: the link {} appeared while a sandbox could write there; if you do want {}, name that path",
        Printable(path),
        Printable(link),
        Printable(target)
    )]
    PlantedLink {
        path: PathBuf,
        link: PathBuf,
        target: PathBuf,
    },
    #[error("--device {}: it is neither a device nor a directory under /dev; use --ro or --rw for it", Printable(.0))]
    NotADevice(PathBuf),
    #[error("--allow-nested would let the command rename or delete {}, which is shadowed or read-only; add --discard-writes, or mount its directory with --ro", Printable(.0))]
    Nested(PathBuf),
    #[error(
        "cannot create {}, to keep the command from doing so: {}; create it, or mount less with --rw",
        Printable(path),
        describe(source)
    )]
    OwnDirectory { path: PathBuf, source: io::Error },
    #[error("the {engine} engine cannot enforce {what}; leave that out, or use --engine native")]
    Unsupported { engine: &'static str, what: String },
    #[error("cannot {action} {}: {}{remedy}", Printable(path), describe(source))]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
        remedy: &'static str,
    },
    /// Complete as it stands: the cause and the remedy.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Path(#[from] host_path::Error),
    #[error(transparent)]
    Policy(#[from] orka_policy::Error),
    #[error(transparent)]
    Records(#[from] trust::Error),
    #[cfg(feature = "native")]
    #[error(transparent)]
    Watch(#[from] watch::Error),
    #[error(transparent)]
    Shadow(#[from] shadow::Error),
    #[cfg(feature = "native")]
    #[error("{}", advice::with_remedy(.0))]
    Launch(#[from] Failure),
}

impl Error {
    /// For `map_err`: "cannot ACTION PATH: cause".
    pub fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            action,
            path: path.into(),
            source,
            remedy: "",
        }
    }

    /// The status to exit with: as a shell's if the command could not be run, otherwise 125.
    pub fn status(&self) -> u8 {
        match self {
            #[cfg(feature = "native")]
            Self::Launch(failure) if failure.step == Step::Exec => {
                match Errno::from_raw_os_error(failure.errno) {
                    Errno::NOENT | Errno::NOTDIR => 127,
                    _ => 126,
                }
            }
            _ => 125,
        }
    }
}

fn share_hint(path: &std::path::Path) -> &'static str {
    if path.starts_with("~") {
        "; your shell did not expand the ~, so write $HOME"
    } else if path.as_os_str().as_encoded_bytes().contains(&b':') {
        "; in PATH:DEST, DEST must start with /"
    } else {
        "; name a file or directory that you can reach"
    }
}
