//! Reads Docker and Podman profiles, and the `linux.seccomp` object of an OCI config.
//!
//! Unknown fields and values are errors, because a misspelt `args` or `excludes` would allow more
//! than its author meant. Values are checked while they are read, so that errors carry a position.

mod schema;
mod words;

use crate::arch::Arch;
use crate::error::Error;
use crate::limits::MAX_PROFILE_BYTES;
use crate::profile::{Flag, Profile, Rule};
use schema::{Document, Entry, Filter};

/// What a rule's `includes` and `excludes` are matched against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The native ABI.
    pub arch: Arch,
    /// The process's bounding set, by names such as `CAP_SYS_ADMIN`.
    pub capabilities: Vec<String>,
    /// The kernel's major and minor version.
    pub kernel: (u32, u32),
}

impl Profile {
    /// Reads a profile and keeps the rules and architectures that apply to `host`.
    pub fn from_json(json: &[u8], host: &Host) -> Result<Profile, Error> {
        let document = parse(json)?;
        let mut profile = Profile::new(document.default_action());
        profile.architectures = architectures(&document, host.arch)?;
        profile.flags = document.flags.unwrap_or_else(|| vec![Flag::SpecAllow]);
        profile.listener_path = document
            .listener_path
            .filter(|path| !path.is_empty())
            .map(Into::into);
        profile.listener_metadata = document.listener_metadata.filter(|text| !text.is_empty());

        let entries = document.syscalls.unwrap_or_default();
        profile.rules.reserve(entries.len());
        for entry in entries.into_iter().filter(|entry| host.selects(entry)) {
            let Entry {
                names,
                action,
                conditions,
                ..
            } = entry;
            if profile.default_action.is_permissive() && !action.is_permissive() {
                profile
                    .unknown_denied_names
                    .extend(names.unknown.into_iter().map(Into::into));
            }
            profile.rules.push(Rule {
                names: names.known,
                action,
                conditions,
            });
        }
        Ok(profile)
    }
}

fn parse(json: &[u8]) -> Result<Document<'_>, Error> {
    if json.len() > MAX_PROFILE_BYTES {
        return Err(Error::ProfileTooLarge);
    }
    let not_utf8 = |offset: usize| Error::Encoding {
        line: json[..offset].split(|&byte| byte == b'\n').count(),
    };
    let text = str::from_utf8(json).map_err(|error| not_utf8(error.valid_up_to()))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        // UTF-16 without a byte order mark passes for UTF-8 that is full of zeros.
        if let Some(offset) = text.find('\0') {
            return not_utf8(offset);
        }
        let (line, column) = (error.line(), error.column());
        let message = error.to_string();
        let cause = message.trim_end_matches(&format!(" at line {line} column {column}"));
        // It may quote the profile, which must not drive the terminal.
        let cause = cause.replace(char::is_control, "\u{fffd}");
        let remedy = match error.classify() {
            serde_json::error::Category::Syntax => {
                "; a profile is plain JSON, with notes in `comment` fields"
            }
            serde_json::error::Category::Eof => "; the profile is empty or cut short",
            _ => "",
        };
        Error::Json {
            line,
            column,
            message: format!("{cause}{remedy}"),
        }
    })
}

fn architectures(document: &Document<'_>, native: Arch) -> Result<Vec<Arch>, Error> {
    let listed = document.architectures.as_deref().unwrap_or_default();
    let map = document.arch_map.as_deref().unwrap_or_default();
    if !listed.is_empty() && !map.is_empty() {
        return Err(Error::Invalid(
            "the profile has both `architectures` and `archMap`; keep one".into(),
        ));
    }
    let mapped = map
        .iter()
        .filter(|row| row.architecture.0 == Some(native))
        .flat_map(|row| {
            [&row.architecture]
                .into_iter()
                .chain(row.sub_architectures.iter().flatten())
        });
    Ok(listed
        .iter()
        .chain(mapped)
        .filter_map(|name| name.0)
        .collect())
}

impl Host {
    /// As in Docker: every part of `includes` must match, and no part of `excludes`.
    fn selects(&self, entry: &Entry<'_>) -> bool {
        self.matches(&entry.includes).all(|matched| matched)
            && !self.matches(&entry.excludes).any(|matched| matched)
    }

    /// One answer for the architectures, one for the kernel and one for each capability, if given.
    fn matches(&self, filter: &Filter) -> impl Iterator<Item = bool> {
        let arches = filter.arches.as_ref().filter(|arches| !arches.is_empty());
        let arch = arches.map(|arches| arches.iter().any(|name| name.0 == Some(self.arch)));
        let kernel = filter
            .min_kernel
            .as_ref()
            .and_then(|version| version.0)
            .map(|version| self.kernel >= version);
        let capabilities = filter
            .caps
            .iter()
            .flatten()
            .map(|name| self.capabilities.iter().any(|held| held == name.0));
        arch.into_iter().chain(kernel).chain(capabilities)
    }
}
