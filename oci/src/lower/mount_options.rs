//! The words in a mount's `options`. Of two that contradict each other, the later counts, except
//! that recursive ones are applied last.

use std::ffi::OsString;

use orka_runtime::sandbox::{Attributes, Change, Propagation};
use rustix::mount::MountFlags;

use crate::error::{Error, Result};

const ACCESS_TIMES: Attributes = Attributes::MOUNT_ATTR__ATIME;

/// The option that sets each mount attribute, and the one that clears it. The prefix `r` makes
/// either recursive, as in `rro`.
const SWITCHES: [(&str, &str, Attributes); 6] = [
    ("ro", "rw", Attributes::MOUNT_ATTR_RDONLY),
    ("nosuid", "suid", Attributes::MOUNT_ATTR_NOSUID),
    ("nodev", "dev", Attributes::MOUNT_ATTR_NODEV),
    ("noexec", "exec", Attributes::MOUNT_ATTR_NOEXEC),
    ("nodiratime", "diratime", Attributes::MOUNT_ATTR_NODIRATIME),
    (
        "nosymfollow",
        "symfollow",
        Attributes::MOUNT_ATTR_NOSYMFOLLOW,
    ),
];

/// Access times have three modes. An option that turns one off selects the kernel's default, as in
/// mount(8).
const TIME_MODES: [(&str, Attributes); 6] = [
    ("noatime", Attributes::MOUNT_ATTR_NOATIME),
    ("strictatime", Attributes::MOUNT_ATTR_STRICTATIME),
    ("relatime", Attributes::MOUNT_ATTR_RELATIME),
    ("atime", Attributes::MOUNT_ATTR_RELATIME),
    ("norelatime", Attributes::MOUNT_ATTR_RELATIME),
    ("nostrictatime", Attributes::MOUNT_ATTR_RELATIME),
];

const PROPAGATIONS: [(&str, Propagation); 4] = [
    ("private", Propagation::PRIVATE),
    ("shared", Propagation::SHARED),
    ("slave", Propagation::DOWNSTREAM),
    ("unbindable", Propagation::UNBINDABLE),
];

const FILESYSTEM_FLAGS: [(&str, &str, u64); 6] = [
    ("sync", "async", libc::MS_SYNCHRONOUS),
    ("dirsync", "nodirsync", libc::MS_DIRSYNC),
    ("lazytime", "nolazytime", libc::MS_LAZYTIME),
    ("mand", "nomand", libc::MS_MANDLOCK),
    ("iversion", "noiversion", libc::MS_I_VERSION),
    ("silent", "loud", libc::MS_SILENT),
];

const OTHERS: [&str; 10] = [
    "bind",
    "rbind",
    "defaults",
    "remount",
    "tmpcopyup",
    "idmap",
    "ridmap",
    "copy-symlink",
    "src-nofollow",
    "dest-nofollow",
];

#[derive(Debug)]
pub(super) struct Options {
    /// The attributes of the mount alone.
    pub top: Change,
    /// The attributes of the mount and all mounts below it.
    pub tree: Change,
    pub propagation: Vec<Change>,
    pub flags: MountFlags,
    /// The options that are passed to the filesystem, such as `size=1m`.
    pub data: Vec<(String, Option<OsString>)>,
    /// `Some` for a bind mount, and true if it is recursive.
    pub bind: Option<bool>,
    /// `Some` for an id-mapped mount, and true if the mapping is recursive.
    pub id_map: Option<bool>,
    /// The ids that crun's `idmap=...` gives.
    pub inline_ids: Option<String>,
    /// If the source is a symbolic link, make one like it instead of mounting.
    pub copies_link: bool,
    /// If the source is a symbolic link, mount the link.
    pub mounts_link: bool,
    /// If the destination is a symbolic link, mount on the link.
    pub covers_link: bool,
    pub remount: bool,
    pub copy_up: bool,
}

const fn no_change(recursive: bool) -> Change {
    Change {
        set: Attributes::empty(),
        clear: Attributes::empty(),
        propagation: Propagation::empty(),
        recursive,
    }
}

impl Options {
    pub(super) fn parse(options: &[String]) -> Self {
        let mut parsed = Self {
            top: no_change(false),
            tree: no_change(true),
            propagation: Vec::new(),
            flags: MountFlags::empty(),
            data: Vec::new(),
            bind: None,
            id_map: None,
            inline_ids: None,
            copies_link: false,
            mounts_link: false,
            covers_link: false,
            remount: false,
            copy_up: false,
        };
        options
            .iter()
            .flat_map(|option| words(option))
            .for_each(|word| parsed.add(word));
        parsed
    }

    fn add(&mut self, word: &str) {
        if set_attribute(&mut self.top, word)
            || word
                .strip_prefix('r')
                .is_some_and(|word| set_attribute(&mut self.tree, word))
        {
            return;
        }
        if let Some((propagation, recursive)) = propagation(word) {
            return self.propagation.push(Change {
                propagation,
                ..no_change(recursive)
            });
        }
        // crun knows these with the prefix `r` too, although a filesystem has none below it.
        let plain = word.strip_prefix('r').unwrap_or(word);
        if let Some((on, _, flag)) = FILESYSTEM_FLAGS
            .iter()
            .find(|(on, off, _)| [*on, *off].contains(&plain))
        {
            return self
                .flags
                .set(MountFlags::from_bits_retain(*flag as u32), plain == *on);
        }
        if let Some((name @ ("idmap" | "ridmap"), ids)) = word.split_once('=') {
            self.inline_ids = Some(ids.to_owned());
            return self.add(name);
        }
        match word {
            "defaults" => {}
            "bind" | "rbind" => self.bind = self.bind.max(Some(word == "rbind")),
            "idmap" | "ridmap" => self.id_map = Some(word == "ridmap"),
            "copy-symlink" => self.copies_link = true,
            "src-nofollow" => self.mounts_link = true,
            "dest-nofollow" => self.covers_link = true,
            "remount" => self.remount = true,
            "tmpcopyup" => self.copy_up = true,
            _ => self.data.push(match word.split_once('=') {
                Some((key, value)) => {
                    let unquoted = value
                        .strip_prefix('"')
                        .and_then(|rest| rest.strip_suffix('"'));
                    (key.to_owned(), Some(unquoted.unwrap_or(value).into()))
                }
                None => (word.to_owned(), None),
            }),
        }
    }

    pub(super) fn is_read_only(&self) -> bool {
        (self.top.set | self.tree.set).contains(Attributes::MOUNT_ATTR_RDONLY)
    }

    /// The flags of its source that a bind mount loses. Other runtimes remount it if it has any flag,
    /// which turns off those that it lacks, apart from the ones about access times.
    pub(super) fn unnamed_flags(&self) -> Attributes {
        let named = self.top.set | self.top.clear;
        let all = Attributes::from_iter(SWITCHES.map(|(.., flag)| flag));
        match named.is_empty() {
            true => named,
            false => all - named - Attributes::MOUNT_ATTR_NODIRATIME,
        }
    }

    /// What to do to a mount that exists, in order.
    pub(super) fn changes(&self) -> Vec<Change> {
        let attributes = [self.top, self.tree]
            .into_iter()
            .filter(|change| *change != no_change(change.recursive));
        attributes.chain(self.propagation.iter().copied()).collect()
    }
}

/// Other runtimes join the options with commas, so one may hold several. A comma within quotes, or
/// after a backslash, is part of a value.
fn words(option: &str) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut previous) = (false, ' ');
    let is_separator = move |c| {
        is_quoted ^= c == '"';
        std::mem::replace(&mut previous, c) != '\\' && c == ',' && !is_quoted
    };
    option.split(is_separator).filter(|word| !word.is_empty())
}

fn set_attribute(change: &mut Change, word: &str) -> bool {
    if let Some((on, _, attribute)) = SWITCHES
        .iter()
        .find(|(on, off, _)| [*on, *off].contains(&word))
    {
        change.set.set(*attribute, word == *on);
        change.clear.set(*attribute, word != *on);
    } else if let Some((_, mode)) = TIME_MODES.iter().find(|(name, _)| *name == word) {
        change.set = (change.set - ACCESS_TIMES) | *mode;
        change.clear |= ACCESS_TIMES;
    } else {
        return false;
    }
    true
}

/// The kind, and whether it is recursive.
fn propagation(word: &str) -> Option<(Propagation, bool)> {
    let name = word.strip_prefix('r').unwrap_or(word);
    PROPAGATIONS
        .iter()
        .find(|(known, _)| *known == name)
        .map(|&(_, kind)| (kind, name != word))
}

pub(super) fn root_propagation(word: &str) -> Result<Propagation> {
    let problem = || {
        Error::field(
            "linux.rootfsPropagation",
            format_args!("{word:?} is none of shared, slave, private and unbindable"),
        )
    };
    let (mut kind, recursive) = propagation(word).ok_or_else(problem)?;
    kind.set(Propagation::REC, recursive);
    Ok(kind)
}

/// Every word that is not passed to the filesystem.
pub(crate) fn names() -> Vec<String> {
    let switches = SWITCHES.iter().flat_map(|(on, off, _)| [*on, *off]);
    let recursive = switches
        .chain(TIME_MODES.map(|(name, _)| name))
        .chain(PROPAGATIONS.map(|(name, _)| name));
    let plain = FILESYSTEM_FLAGS
        .iter()
        .flat_map(|(on, off, _)| [*on, *off])
        .chain(OTHERS);
    let mut names: Vec<String> = recursive
        .flat_map(|name| [name.to_owned(), format!("r{name}")])
        .chain(plain.map(Into::into))
        .collect();
    names.sort_unstable();
    names
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #[test]
        fn known_words_parse_alike_apart_and_joined(words in prop::collection::vec(select(names()), 0..12)) {
            let (apart, joined) = (Options::parse(&words), Options::parse(&[words.join(",")]));
            prop_assert_eq!(format!("{apart:?}"), format!("{joined:?}"));
            prop_assert!(apart.data.is_empty());
            let last = words.iter().rfind(|word| ["ro", "rw"].contains(&word.as_str()));
            prop_assert_eq!(apart.top.set.contains(Attributes::MOUNT_ATTR_RDONLY), last.is_some_and(|word| word == "ro"));
            prop_assert!((apart.top.set & (apart.top.clear - ACCESS_TIMES)).is_empty());
        }

        #[test]
        fn a_quoted_value_stays_one(value in "[a-z,:=]{0,20}") {
            let parsed = Options::parse(&[format!("context=\"{value}\",ro")]);
            prop_assert_eq!(parsed.data, [("context".to_owned(), Some(value.into()))]);
            prop_assert_eq!(parsed.top.set, Attributes::MOUNT_ATTR_RDONLY);
        }
    }
}
