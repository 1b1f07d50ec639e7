//! The `.orkashadow` that `orka-run init` writes, for the secrets that the project has now.
//!
//! A usual pattern is written if all that it matches looks secret. Otherwise the secrets are named
//! one by one. For example, `*.pem` would also hide a public certificate that
//! the build needs, and therefore a project that has one gets `/certs/server.pem`.

use std::path::Path;

use orka_host::{host_path, user_file};
use orka_policy::Caller;
use orka_policy::credentials::has_literal_credential;
use orka_policy::shadow::{
    Error, Known, Reason, Request, Shadows, holds_no_secrets, is_sample, literal_pattern,
};

const HEADER: &str = "\
# Files that read as empty in the sandbox, in .gitignore syntax.
# To check it, run: orka-run --dry-run -- true
";

/// Written even if it matches nothing yet.
const USUAL: &str = ".env";
/// Patterns for files that are secret by their name.
const BY_NAME: &str = ".env .env.* id_rsa id_ecdsa id_ed25519 *.p12 *.pfx .netrc .pgpass .git-credentials *.tfstate *.tfstate.backup secrets.yaml secrets.yml secrets.json secrets.toml credentials.json master.key";
/// Patterns for files that are secret only if they hold a key or a token.
const BY_CONTENT: &str =
    "*.pem *.key *.env .envrc .npmrc .yarnrc.yml .pypirc *.tfvars *service-account*.json";
const LARGEST_READ: u64 = 1 << 20;

pub(super) fn text_for(caller: &Caller) -> Result<String, Error> {
    let project = caller.current_directory.as_path();
    // Of two that match a file the later counts, so that `master.key` is secret by its name.
    let candidates = Vec::from_iter(
        BY_CONTENT
            .split(' ')
            .chain(BY_NAME.split(' '))
            .map(String::from),
    );
    let request = Request {
        global_file: &caller.config_home().join("orka/orkashadow"),
        home: &caller.home,
        known: &Known::default(),
        command_line: &candidates,
        settings_files: &[],
        records: &caller.records(),
        is_from_sandbox: &|file, content| orka_policy::view::is_from_sandbox(file, content, caller),
    };
    let shadows = Shadows::find(&[project], request)?;
    let mut text = format!("{HEADER}\n");
    for candidate in candidates.iter().rev() {
        let matches = shadows
            .hidden()
            .filter_map(|(path, hidden)| match &hidden.reason {
                Reason::Pattern(pattern) if pattern.text == *candidate => {
                    host_path::below(path, project)
                }
                _ => None,
            });
        let (secrets, others): (Vec<_>, Vec<_>) =
            matches.partition(|path| looks_secret(project, path, candidate));
        if others.is_empty() && (!secrets.is_empty() || candidate == USUAL) {
            text += &format!("{candidate}\n");
        } else {
            text.extend(secrets.iter().map(|path| literal_pattern(path) + "\n"));
        }
    }
    Ok(text)
}

/// `relative` is a path in `project` that `pattern` matches.
fn looks_secret(project: &Path, relative: &Path, pattern: &str) -> bool {
    let path = project.join(relative);
    let is_sample = is_sample(relative.file_name().unwrap_or_default().as_encoded_bytes());
    let is_others = relative
        .iter()
        .any(|part| part == "vendor" || holds_no_secrets(part.as_encoded_bytes()));
    // A directory called `.env` is a virtual environment.
    if is_sample || is_others || path.is_dir() {
        return false;
    }
    BY_NAME.split(' ').any(|name| name == pattern)
        || user_file::read(&path, LARGEST_READ)
            .is_ok_and(|(content, _)| has_literal_credential(&content))
}
