//! The command's environment: the caller's variables that are known to be settings, and what the job adds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_policy::credentials::{is_credential_key, without_credentials};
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
const PATHS: [&str; 17] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "GOROOT",
    "M2_HOME",
    "MAVEN_HOME",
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

/// Tools' settings. They are passed on without credentials, and one that is a path only if that is
/// visible. A name that ends in `_` stands for all that start with it.
const SETTINGS: &str = "EDITOR VISUAL PAGER MANPAGER GIT_EDITOR GIT_PAGER LESS TERMINFO_DIRS \
    npm_config_ NPM_CONFIG_ pnpm_config_ YARN_ COREPACK_ NODE_ENV PIP_ UV_ CONDA_DEFAULT_ENV \
    CARGO_BUILD_ CARGO_HTTP_ CARGO_INCREMENTAL CARGO_NET_ CARGO_PROFILE_ CARGO_REGISTRIES_ CARGO_REGISTRY_ CARGO_RESOLVER_ CARGO_TARGET_ CARGO_TERM_ \
    RUSTFLAGS RUSTDOCFLAGS RUSTC_WRAPPER RUST_BACKTRACE RUSTUP_DIST_SERVER \
    GOPROXY GONOPROXY GOPRIVATE GOSUMDB GONOSUMDB GOINSECURE GOFLAGS GOTOOLCHAIN GOEXPERIMENT GOVCS CGO_ \
    MAVEN_OPTS MAVEN_ARGS GRADLE_OPTS JAVA_TOOL_OPTIONS CC CXX AR CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PKG_CONFIG_PATH";

/// The value to pass on, if `name` is one of the [`SETTINGS`].
fn setting(name: &[u8], value: &[u8], is_visible: impl Fn(&Path) -> bool) -> Option<Vec<u8>> {
    let is_named = |listed: &str| {
        if listed.ends_with('_') {
            name.starts_with(listed.as_bytes())
        } else {
            name == listed.as_bytes()
        }
    };
    let is_hidden_path = || {
        value.starts_with(b"/")
            && !value.contains(&b' ')
            && !value.contains(&b':')
            && !is_visible(Path::new(OsStr::from_bytes(value)))
    };
    if !SETTINGS.split(' ').any(is_named) || is_credential_key(name) || is_hidden_path() {
        return None;
    }
    // With its name, since that is part of what tells a credential.
    let cleaned = without_credentials(&[name, b"=", value].concat())?;
    cleaned.get(name.len() + 1..).map(<[u8]>::to_vec)
}

/// Gives `name` this value, in place of any that it has.
pub(super) fn set(environment: &mut Environment, name: &str, value: OsString) {
    environment.retain(|(other, _)| other != name);
    environment.push((name.into(), value));
}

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
    from_layout: Environment,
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
        } else if let Some(value) = setting(name.as_bytes(), value.as_bytes(), &is_visible) {
            set(name, OsStr::from_bytes(&value));
        }
    }
    for (name, value) in &from_layout {
        set(name, value);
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
