//! Advice for a user who gives one interface an option of another.
//!
//! For example, `--bind` among the standalone options gets the advice to use `--rw`.

use crate::{bwrap_table, standalone_options};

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

/// What to add when the bwrap interface meets `option`, if that is a standalone one.
pub fn for_bwrap(option: &str) -> Option<String> {
    let option = option.split('=').next()?;
    let advice = match EQUIVALENTS
        .iter()
        .find(|(standalone, _)| *standalone == option)
    {
        Some((_, bwraps)) => format!("use {}", bwraps[0]),
        None => standalone_options::has_option(option)
            .then_some("bwrap has no equivalent".to_owned())?,
    };
    Some(format!(
        "it belongs to the standalone sandbox, whose options do not mix with bwrap's; {advice}"
    ))
}

/// What to say when the standalone interface meets `option`, if that is one of bwrap's or Docker's.
pub fn for_standalone(option: &str) -> Option<String> {
    let own = match option {
        "-v" | "--volume" | "--mount" => Some("--ro or --rw"),
        "-e" => Some("--env"),
        _ => None,
    };
    if let Some(own) = own {
        return Some(format!("there is no option {option}; use {own}"));
    }
    bwrap_table::find(option.as_bytes())?;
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
