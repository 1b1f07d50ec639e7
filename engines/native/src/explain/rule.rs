//! The rule by which a path is visible or hidden, in words.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use orka_host::{Printable, user_file};
use orka_policy::credentials::without_credentials;
use orka_policy::shadow::Reason;

use super::locate::{Content, Purpose, Writes};

/// How a file that we make compares with the host's at the same path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Likeness {
    Same,
    WithoutCredentials,
    Different,
}

impl Likeness {
    pub(crate) fn of(ours: &[u8], host_file: &Path) -> Self {
        match user_file::read(host_file, 8 << 20) {
            Ok((theirs, _)) if theirs == ours => Self::Same,
            Ok((theirs, _)) if without_credentials(&theirs).is_some_and(|cut| cut == ours) => {
                Self::WithoutCredentials
            }
            _ => Self::Different,
        }
    }
}

/// Whether only some users may read the host's `path`, or enter a directory above it.
pub(crate) fn is_restricted(path: &Path) -> bool {
    let lacks = |path: &Path, bit| path.metadata().is_ok_and(|found| found.mode() & bit == 0);
    lacks(path, 0o004) || path.ancestors().skip(1).any(|parent| lacks(parent, 0o001))
}

/// Completes "PATH is ..." for the sandbox's `path`, which has `content`. `home` is a real path.
pub(crate) fn in_words(path: &Path, content: &Content<'_>, home: &Path) -> String {
    match content {
        Content::Host {
            path: host,
            mount,
            purpose,
            writes,
        } => {
            let access = match (purpose, writes) {
                (Purpose::Device, _) => "visible",
                (_, Writes::Kept) => "visible and writable",
                (_, Writes::Discarded) => "visible, and changes to it are thrown away",
                (_, Writes::Refused | Writes::Guarded) => "visible and read-only",
            };
            let why = match purpose {
                Purpose::Shared => "is shared",
                Purpose::System => "is part of the system, which every sandbox sees",
                Purpose::Device => "is a device that is passed on",
                Purpose::Toolchain => "belongs to a toolchain on PATH",
                Purpose::Internal => "is a directory that is kept for the sandbox",
            };
            let mut words = format!("{access}: {} {why}", Printable(mount));
            if *writes == Writes::Guarded {
                words +=
                    ", but this path is guarded, because the host takes code or settings from it";
            }
            if host != path {
                words += &format!("; it is the host's {}", Printable(host));
            }
            words
        }
        Content::Shadow(Some((_, hidden))) if matches!(hidden.reason, Reason::Pattern(_)) => {
            format!(
                "shadowed, so it is empty and read-only: it matches {}",
                hidden.reason
            )
        }
        Content::Shadow(Some((_, hidden))) => {
            format!("shadowed, so it is empty and read-only: {}", hidden.reason)
        }
        Content::Shadow(None) => "hidden: it would tell the command about the host's kernel".into(),
        Content::PrivateCopy(top)
            if top
                .iter()
                .any(|name| name.as_encoded_bytes().ends_with(b".git")) =>
        {
            format!(
                "a private copy: {} is a git directory, whose commits reach the host while its hooks and settings are held; see orka-run held",
                Printable(top)
            )
        }
        Content::PrivateCopy(top) => format!(
            "a private copy: the host takes code or settings from {}, so changes there are held; see orka-run held",
            Printable(top)
        ),
        Content::File(ours) => {
            let why = match path.starts_with("/etc") {
                true => "the sandbox has a filtered copy of /etc",
                false => "the sandbox has a copy of these settings",
            };
            match Likeness::of(ours, path) {
                Likeness::Same => format!("visible as a copy: {why}"),
                Likeness::WithoutCredentials => {
                    format!("a copy with its credentials cut out: {why}")
                }
                Likeness::Different => "replaced: the sandbox has a version of its own".into(),
            }
        }
        Content::Link(_) => "unreachable: its links form a loop".into(),
        Content::EtcDirectory => {
            "visible as a copy: the sandbox has a filtered copy of /etc".into()
        }
        Content::LeftOutOfEtc if is_restricted(path) => {
            "hidden: the copy of /etc leaves out what not every user may read".into()
        }
        Content::LeftOutOfEtc => {
            "hidden: the copy of /etc leaves out credentials and the settings of services".into()
        }
        Content::Private(top) if *top == home => {
            "hidden: the sandbox has a private home, and what is written there is not kept".into()
        }
        Content::Private(top) => format!(
            "hidden: the sandbox has a private {}, and what is written there is not kept",
            Printable(top)
        ),
        Content::Kernel(top) => format!(
            "not the host's: the sandbox has a {} of its own",
            Printable(top)
        ),
        Content::Absent => {
            "hidden: it is not shared, and belongs neither to the system nor to a toolchain".into()
        }
    }
}
