//! The command's environment: a short allow-list, and what the job adds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_policy::{Caller, Job};

pub(crate) type Environment = Vec<(OsString, OsString)>;

const FALLBACK_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Passed on as they are.
const HARMLESS: [&str; 17] = [
    "TERM",
    "COLORTERM",
    "TERM_PROGRAM",
    "NO_COLOR",
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "FORCE_COLOR",
    "COLUMNS",
    "LINES",
    "LANG",
    "LANGUAGE",
    "TZ",
    "CI",
    // These choose among a toolchain's versions.
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "PYENV_ROOT",
    "SOURCE_DATE_EPOCH",
];

/// The locale's categories. ssh passes on any `LC_*`, so people keep other things under that prefix.
const LOCALE: [&str; 13] = [
    "ALL",
    "ADDRESS",
    "COLLATE",
    "CTYPE",
    "IDENTIFICATION",
    "MEASUREMENT",
    "MESSAGES",
    "MONETARY",
    "NAME",
    "NUMERIC",
    "PAPER",
    "TELEPHONE",
    "TIME",
];

/// Passed on if the path that they hold is visible in the sandbox.
const PATHS: [&str; 12] = [
    "SHELL",
    "JAVA_HOME",
    "LOCALE_ARCHIVE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
];

/// The `PATH` that the command will have.
pub(super) fn search_path<'a>(job: &'a Job, caller: &Caller) -> &'a OsStr {
    let chosen = job
        .variables
        .iter()
        .rfind(|variable| variable.name == "PATH")
        .and_then(|variable| variable.value.as_deref());
    chosen
        .or(caller.variable("PATH"))
        .unwrap_or(OsStr::new(FALLBACK_PATH))
}

pub(super) fn build(
    job: &Job,
    caller: &Caller,
    home: &Path,
    from_layout: Vec<(&'static str, OsString)>,
    is_visible: impl Fn(&Path) -> bool,
) -> Vec<(OsString, OsString)> {
    let mut environment: Vec<(OsString, OsString)> = Vec::new();
    let mut set =
        |name: &OsStr, value: &OsStr| match environment.iter_mut().find(|(other, _)| other == name)
        {
            Some((_, earlier)) => value.clone_into(earlier),
            None => environment.push((name.to_owned(), value.to_owned())),
        };
    for (name, value) in [
        ("PATH", search_path(job, caller)),
        ("HOME", home.as_os_str()),
        ("USER", &caller.user),
        ("LOGNAME", &caller.user),
    ] {
        set(name.as_ref(), value);
    }
    for (name, value) in caller.variables() {
        let is_among =
            |name: &[u8], names: &[&str]| names.iter().any(|listed| listed.as_bytes() == name);
        let is_locale = name
            .as_bytes()
            .strip_prefix(b"LC_")
            .is_some_and(|category| is_among(category, &LOCALE));
        let is_usable_path = is_among(name.as_bytes(), &PATHS)
            && value.as_bytes().starts_with(b"/")
            && is_visible(Path::new(value));
        if is_locale || is_usable_path || is_among(name.as_bytes(), &HARMLESS) {
            set(name, value);
        }
    }
    for (name, value) in &from_layout {
        set(name.as_ref(), value);
    }
    for variable in &job.variables {
        if let Some(value) = variable
            .value
            .as_deref()
            .or(caller.variable(&variable.name))
        {
            set(&variable.name, value);
        }
    }
    environment
}
