//! Where the user keeps the certificate authorities that they trust.
//!
//! In the sandbox one list takes the place of all of these, so it must hold what each of them holds.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::user_file;
use orka_policy::{Caller, Job};

/// Each of these names a PEM file, for the programs in the comment.
pub(super) const FILE_VARIABLES: [&str; 13] = [
    // OpenSSL, and so Python and Ruby; Go, uv and Codex.
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    // Node and Bun.
    "NODE_EXTRA_CA_CERTS",
    // With a `cafile` in an .npmrc, npm ignores the one above.
    "npm_config_cafile",
    "DENO_CERT",
    // requests and conda.
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "HTTPLIB2_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
];

/// The system's list on Debian and Alpine, on Fedora, and on openSUSE.
const SYSTEM_FILES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// Settings that the variables above override: a key, and the files that may have it.
const SETTINGS: [(&str, &str); 4] = [
    (
        "sslcainfo",
        "/etc/gitconfig ~/.gitconfig ~/.config/git/config",
    ),
    ("cafile", "/etc/npmrc ~/.npmrc"),
    (
        "cert",
        "/etc/pip.conf ~/.pip/pip.conf ~/.config/pip/pip.conf",
    ),
    ("cainfo", "~/.cargo/config.toml"),
];

/// Directories of JDKs.
const JAVA_DIRECTORIES: [&str; 2] = ["/usr/lib/jvm", "~/.sdkman/candidates/java"];

/// The real paths of the system's lists.
pub(super) fn system_files() -> Vec<PathBuf> {
    real_paths(SYSTEM_FILES.map(PathBuf::from))
}

/// The real paths of the PEM files that the user's variables and settings name.
pub(super) fn users_files(job: &Job, caller: &Caller) -> Vec<PathBuf> {
    let from_variables = FILE_VARIABLES
        .into_iter()
        .filter_map(|name| variable(name, job, caller))
        .map(|path| caller.current_directory.join(path));
    let from_settings = SETTINGS.into_iter().flat_map(|(key, files)| {
        let files = files.split(' ').map(|file| in_home(file, caller));
        files.flat_map(move |file| values_of(key, &file))
    });
    real_paths(from_variables.chain(from_settings.map(|path| in_home(&path, caller))))
}

pub(super) fn users_directories(job: &Job, caller: &Caller) -> Vec<PathBuf> {
    let list = variable("SSL_CERT_DIR", job, caller).unwrap_or_default();
    real_paths(std::env::split_paths(list))
}

/// The real paths of the trust stores of the JDKs that are installed.
pub(super) fn java_stores(job: &Job, caller: &Caller) -> Vec<PathBuf> {
    let programs = std::env::split_paths(crate::environment::search_path(job, caller));
    let on_path = real_paths(programs.map(|directory| directory.join("java")));
    let installed = JAVA_DIRECTORIES
        .into_iter()
        .flat_map(|directory| in_home(directory, caller).read_dir())
        .flat_map(|entries| entries.flatten().map(|entry| entry.path()));
    let homes = (on_path.iter())
        .filter_map(|program| Some(program.parent()?.parent()?.to_owned()))
        .chain(variable("JAVA_HOME", job, caller).map(PathBuf::from))
        .chain(installed);
    let stores = ["lib/security/cacerts", "jre/lib/security/cacerts"];
    real_paths(homes.flat_map(|home| stores.map(|store| home.join(store))))
}

/// The store that the user's `JAVA_TOOL_OPTIONS` puts in the place of a JDK's own.
pub(super) fn chosen_java_store(job: &Job, caller: &Caller) -> Option<PathBuf> {
    let options = variable("JAVA_TOOL_OPTIONS", job, caller)?.as_bytes();
    let mut words = options.rsplit(u8::is_ascii_whitespace);
    let path = words.find_map(|word| word.strip_prefix(b"-Djavax.net.ssl.trustStore="))?;
    Some(caller.current_directory.join(OsStr::from_bytes(path)))
}

/// With an image, the job's variables are not the user's, and their paths are not the host's.
fn variable<'a>(name: &str, job: &'a Job, caller: &Caller) -> Option<&'a OsStr> {
    let given = job.variables.iter().rfind(|variable| variable.name == name);
    let given = given.and_then(|variable| variable.value.as_deref());
    given
        .filter(|_| job.root.is_none())
        .or(caller.variable(name))
}

fn in_home(path: &str, caller: &Caller) -> PathBuf {
    path.strip_prefix("~/")
        .map_or_else(|| path.into(), |rest| caller.home.join(rest))
}

/// The values of the lines `KEY = VALUE`, in any section. That is all that these formats share.
fn values_of(key: &str, file: &Path) -> Vec<String> {
    let (content, _) = match user_file::read(file, 1 << 20) {
        Ok(found) => found,
        Err(_) => return Vec::new(),
    };
    let content = String::from_utf8_lossy(&content);
    let lines = content.trim_start_matches('\u{feff}').lines();
    let settings = lines.filter_map(|line| line.split_once('='));
    let own = settings.filter(|(name, _)| name.trim().eq_ignore_ascii_case(key));
    own.map(|(_, value)| value.trim().trim_matches(['"', '\'']).to_owned())
        .collect()
}

/// Of those `paths` that are absolute and exist, each once.
fn real_paths(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let sorted = |mut paths: Vec<PathBuf>| {
        paths.sort();
        paths.dedup();
        paths
    };
    let named = sorted(
        paths
            .into_iter()
            .filter(|path| path.is_absolute())
            .collect(),
    );
    sorted(named.iter().flat_map(|path| path.canonicalize()).collect())
}
