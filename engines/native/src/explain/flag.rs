//! The flags that we suggest, and how they are spelt for a shell.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use orka_host::ShellWord;
use orka_policy::network::Target;
use orka_policy::{Caller, Job, Share};

use super::locate::{Content, Locator};

#[derive(Clone, Debug)]
pub(crate) enum Flag {
    Share(Share),
    Device(PathBuf),
    Shadow(String),
    /// The text of a rule.
    AllowHost(String),
    AllowPort(u16),
}

impl Flag {
    /// The flag that shows the host's `path` at the same place in the sandbox, if one can.
    pub(crate) fn to_show(
        path: &Path,
        writable: bool,
        locator: &Locator<'_>,
        caller: &Caller,
    ) -> Option<Self> {
        // This refuses a link that a sandbox may have planted, as the launch would.
        let real = caller.find(path).ok()?.real;
        let kind = real.metadata().ok()?.file_type();
        if kind.is_char_device() || kind.is_block_device() {
            return Some(Self::Device(path.to_owned()));
        }
        // Sharing a link mounts its target at the target's own place. That must not change a mount
        // which is there already, and the link itself cannot be made in the copy of /etc.
        let needs_dest = real != path
            && (path.starts_with("/etc")
                || matches!(locator.content_at(&real), Content::Host { .. }));
        let share = match needs_dest {
            true => Share {
                host: real,
                dest: Some(path.to_owned()),
                writable,
            },
            false => Share {
                host: path.to_owned(),
                dest: None,
                writable,
            },
        };
        // A name with a colon in it can be taken for a destination, or for a mount option.
        let parsed = Share::parse_volume(&text_of(&share)).ok()?;
        (parsed.host == share.host && parsed.dest == share.dest).then_some(Self::Share(share))
    }

    /// The flag that lets the command connect to `target`. The loopback has a flag of its own.
    pub(crate) fn to_reach(target: &Target) -> Self {
        match target.port {
            port if target.host.is_localhost() => Self::AllowPort(port),
            80 | 443 => Self::AllowHost(target.host.to_string()),
            _ => Self::AllowHost(target.to_string()),
        }
    }

    /// As the program that runs `job` takes it, quoted for a shell.
    pub(crate) fn spelt_for(&self, job: &Job) -> String {
        let (name, value) = match self {
            Self::Share(share) if job.reporting.suggests_volumes => {
                let mut text = text_of(share);
                text.push(if share.writable { "" } else { ":ro" });
                ("--volume", text)
            }
            Self::Share(share) => (if share.writable { "--rw" } else { "--ro" }, text_of(share)),
            Self::Device(path) => ("--device", path.into()),
            Self::Shadow(pattern) => ("--shadow", pattern.into()),
            Self::AllowHost(rule) => ("--allow-host", rule.into()),
            Self::AllowPort(port) => ("--allow-port", port.to_string().into()),
        };
        // A separate word that starts with a dash would be taken for another option.
        let separator = if value.as_encoded_bytes().starts_with(b"-") {
            '='
        } else {
            ' '
        };
        format!("{name}{separator}{}", ShellWord(value))
    }
}

fn text_of(share: &Share) -> OsString {
    let mut text = OsString::from(&share.host);
    text.extend(
        share
            .dest
            .iter()
            .flat_map(|dest| [":".as_ref(), dest.as_os_str()]),
    );
    text
}
