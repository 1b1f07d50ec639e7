//! Telling the interfaces apart, and what to say when their options are mixed.

use std::ffi::OsStr;
use std::path::Path;

use crate::bwrap::table::{self, Meaning};

/// Standalone options, each with the bwrap options that do the same.
const EQUIVALENTS: [(&str, &[&str]); 9] = [
    ("--ro", &["--ro-bind", "--ro-bind-try"]),
    ("--rw", &["--bind", "--bind-try"]),
    ("--device", &["--dev-bind", "--dev-bind-try"]),
    ("--env", &["--setenv"]),
    ("--net", &["--unshare-net", "--share-net"]),
    ("--workdir", &["--chdir"]),
    ("--seccomp-profile", &["--seccomp", "--add-seccomp-fd"]),
    ("--shadow", &["--ro-bind-data"]),
    ("--discard-writes", &["--tmp-overlay", "--overlay-src"]),
];

pub fn is_bwrap(arguments: &[&OsStr]) -> bool {
    let is_named_so = arguments
        .first()
        .is_some_and(|program| Path::new(program).file_name() == Some("bwrap".as_ref()));
    let first = arguments
        .get(1)
        .and_then(|first| table::find(first.as_encoded_bytes()));
    is_named_so
        || first.is_some_and(|entry| !matches!(entry.meaning, Meaning::Help | Meaning::Version))
}

/// What to add when the bwrap interface meets `option`, if that is a standalone one.
pub fn hint_for_bwrap(option: &str) -> Option<String> {
    let option = option.split('=').next()?;
    let advice = match EQUIVALENTS
        .iter()
        .find(|(standalone, _)| *standalone == option)
    {
        Some((_, bwraps)) => format!("use {}", bwraps[0]),
        None => {
            crate::standalone::has_option(option).then_some("bwrap has no equivalent".to_owned())?
        }
    };
    Some(format!(
        "it belongs to the standalone sandbox, whose options do not mix with bwrap's; {advice}"
    ))
}

/// What to say when the standalone interface meets `option`, if that is one of bwrap's or Docker's.
pub fn hint_for_standalone(option: &str) -> Option<String> {
    let own = match option {
        "-v" | "--volume" | "--mount" => Some("--ro or --rw"),
        "-e" => Some("--env"),
        _ => None,
    };
    if let Some(own) = own {
        return Some(format!("there is no option {option}; use {own}"));
    }
    table::find(option.as_bytes())?;
    let advice = match EQUIVALENTS
        .iter()
        .find(|(_, bwraps)| bwraps.contains(&option))
    {
        Some((standalone, _)) => format!("use {standalone}"),
        None => "leave it out, or write the whole command line in bwrap's options".to_owned(),
    };
    Some(format!(
        "{option} is a bwrap option, and those do not mix with the standalone sandbox's; {advice}"
    ))
}

/// For `--help`. Codex looks there for several of these names before it trusts a `bwrap`.
pub fn bwrap_summary() -> String {
    let mut text = String::from(
        "With a bwrap option first, or under the name bwrap, it is a drop-in bubblewrap:\n ",
    );
    for name in table::documented().map(|(entry, _)| entry.name()) {
        let column = text.len() - text.rfind('\n').unwrap_or(0);
        text += if column + name.len() > 98 {
            "\n  "
        } else {
            " "
        };
        text += name;
    }
    text
}
