//! Recognising the host paths that we must not invite the user to share.
//!
//! A hostile command can look for `~/.ssh` only to have `--ro ~/.ssh` suggested. This errs towards
//! caution, since a wrong guess costs the user no more than writing the flag by hand.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use orka_host::user_file;
use orka_policy::credentials::{has_literal_credential, is_credential_file};

use super::rule::is_restricted;

/// Files and directories of credentials whose names do not say so.
const PLACES: &str = ".ssh .gnupg .aws .azure .kube .docker .oci .pki .pypirc .npmrc .mozilla .thunderbird \
    .claude .claude.json .codex .pi .terraform.d .config/gcloud .config/gh .config/hub .config/glab-cli \
    .config/rclone .config/op .config/sops .config/containers .config/google-chrome .config/chromium \
    .config/BraveSoftware .local/share/keyrings .local/share/kwalletd";

/// A directory is searched this far for the names of credentials.
const MOST_ENTRIES: usize = 5000;
const LARGEST_FILE: u64 = 256 << 10;

/// Why sharing the host's `path` is a risk, if it is one. It completes "it ...".
pub(crate) fn risk_of(path: &Path) -> Option<&'static str> {
    let real = path.canonicalize().ok()?;
    let kind = real.metadata().ok()?.file_type();
    // Reading one of the kernel's files can have effects.
    let is_kernels = real.starts_with("/sys") || real.starts_with("/proc");
    let has_credential = || {
        user_file::read(&real, LARGEST_FILE)
            .is_ok_and(|(content, _)| has_literal_credential(&content))
    };
    if kind.is_socket() {
        Some("is a socket, through which a service would act for the command")
    } else if kind.is_block_device() {
        Some("is a disk, with every file on it")
    } else if path
        .ancestors()
        .chain(real.ancestors())
        .any(is_named_as_credential)
    {
        Some("is where credentials are kept")
    } else if real.starts_with("/etc") && is_restricted(&real) {
        Some("is closed to other users")
    } else if !is_kernels
        && (kind.is_file() && has_credential() || kind.is_dir() && holds_credentials(&real))
    {
        Some("seems to hold credentials")
    } else {
        None
    }
}

fn is_named_as_credential(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    is_credential_file(name)
        // People type passwords into shells and database clients.
        || name.ends_with(b"_history")
        || PLACES.split_ascii_whitespace().any(|place| path.ends_with(place))
}

/// Searches the shallowest entries first, and follows no link.
fn holds_credentials(top: &Path) -> bool {
    let (mut directories, mut room) = (
        std::collections::VecDeque::from([top.to_owned()]),
        MOST_ENTRIES,
    );
    while let Some(directory) = directories.pop_front().filter(|_| room > 0) {
        for entry in directory
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .take(room)
        {
            room -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_socket() || is_named_as_credential(&entry.path()) => {
                    return true;
                }
                Ok(kind) if kind.is_dir() => directories.push_back(entry.path()),
                _ => {}
            }
        }
    }
    false
}
