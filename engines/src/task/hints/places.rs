//! The places that tools write to, which in an image are read-only, and how to move each to `/tmp`.

use super::script::Simple;

pub(super) struct Place {
    /// The variable that chooses it, and then those that its default follows.
    pub(super) variables: &'static [&'static str],
    pub(super) what: &'static str,
    /// The variables to set.
    pub(super) fix: &'static [&'static str],
    /// Where the programs then are that the tool installs.
    pub(super) programs: Option<&'static str>,
    /// Where the usual images have it. `None` if the tool would then use the home.
    pub(super) default: Option<&'static str>,
    /// Whether a command writes to it, given whether there is a workspace.
    pub(super) is_used_by: fn(&Simple, bool) -> bool,
    /// Parts of the tool's complaints about it, in lower case.
    pub(super) signs: &'static [&'static str],
}

/// Parts of a line that, with a place's sign, says that the place could not be written to.
pub(super) const REFUSALS: [&str; 7] = [
    "read-only file system",
    "erofs",
    "permission denied",
    "not writable",
    "enoent",
    "could not be located",
    "externally-managed-environment",
];

const GO_BUILDS: [&str; 6] = ["build", "test", "run", "vet", "install", "generate"];

fn runs(command: &Simple, program: &str, verbs: &[&str]) -> bool {
    let verb = command.arguments().first();
    command.program() == program && verb.is_some_and(|verb| verbs.contains(&verb.as_str()))
}

fn has_word(command: &Simple, wanted: &[&str]) -> bool {
    (command.arguments().iter()).any(|word| wanted.contains(&word.as_str()))
}

fn runs_pip(command: &Simple, verbs: &[&str]) -> bool {
    let is_pip = command.program().starts_with("pip")
        || (command.program().starts_with("python") && has_word(command, &["pip"]));
    is_pip && has_word(command, verbs)
}

/// Whether `command` changes the system's packages, for which no variable helps.
pub(super) fn installs_system_packages(command: &Simple) -> bool {
    ["apt-get", "apt", "apk", "dnf", "microdnf", "yum", "zypper"].contains(&command.program())
        && has_word(command, &["install", "add", "update", "upgrade"])
}

/// Parts of those programs' complaints, in lower case.
pub(super) const SYSTEM_PACKAGE_SIGNS: [&str; 4] = [
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists",
    "unable to lock database",
    "has to be run with superuser privileges",
];

pub(super) const PLACES: [Place; 7] = [
    Place {
        variables: &["GOCACHE", "XDG_CACHE_HOME", "HOME"],
        what: "Go's build cache",
        fix: &["GOCACHE=/tmp/gocache"],
        programs: None,
        default: None,
        is_used_by: |command, _| runs(command, "go", &GO_BUILDS),
        signs: &["build cache", ".cache/go-build"],
    },
    Place {
        variables: &["GOPATH"],
        what: "GOPATH",
        fix: &["GOPATH=/tmp/go"],
        programs: Some("/tmp/go/bin"),
        default: Some("/go/pkg"),
        // These ask the checksum database, whose state is there too.
        is_used_by: |command, _| {
            runs(command, "go", &["get", "install"])
                || (runs(command, "go", &["mod"]) && has_word(command, &["tidy"]))
        },
        signs: &["/go/bin", "/pkg/sumdb"],
    },
    Place {
        variables: &["GOMODCACHE", "GOPATH"],
        what: "Go's module cache",
        // GOMODCACHE alone would leave the checksum database and the programs behind.
        fix: &["GOPATH=/tmp/go", "GOMODCACHE=/tmp/gomodcache"],
        programs: None,
        default: Some("/go/pkg/mod"),
        // Without a workspace, a build has no go.mod that could need modules.
        is_used_by: |command, workspace| {
            let downloads = runs(command, "go", &["mod"]) && has_word(command, &["download"]);
            downloads
                || (workspace
                    && runs(command, "go", &GO_BUILDS)
                    && !runs(command, "go", &["install"]))
        },
        signs: &["module cache", "/pkg/mod", "mkdir /go"],
    },
    Place {
        variables: &["npm_config_cache", "NPM_CONFIG_CACHE", "HOME"],
        what: "npm's cache",
        fix: &["npm_config_cache=/tmp/npm-cache"],
        programs: None,
        default: None,
        is_used_by: |command, _| {
            command.program() == "npx"
                || runs(command, "npm", &["ci", "install", "i", "exec", "update"])
        },
        signs: &["/.npm", "_cacache"],
    },
    Place {
        variables: &["npm_config_prefix", "NPM_CONFIG_PREFIX"],
        what: "the place for npm's global packages",
        // The image's home may be read-only too, and npm reports only the first that it meets.
        fix: &[
            "npm_config_prefix=/tmp/npm",
            "npm_config_cache=/tmp/npm-cache",
        ],
        programs: Some("/tmp/npm/bin"),
        default: Some("/usr/local/lib/node_modules"),
        is_used_by: |command, _| {
            command.program() == "npm"
                && has_word(command, &["install", "i", "add"])
                && has_word(command, &["-g", "--global"])
                && !command
                    .arguments()
                    .iter()
                    .any(|word| word.starts_with("--prefix"))
        },
        signs: &["/lib/node_modules"],
    },
    Place {
        variables: &["PIP_CACHE_DIR", "XDG_CACHE_HOME", "HOME"],
        what: "pip's cache",
        fix: &["PIP_CACHE_DIR=/tmp/pip-cache"],
        programs: None,
        default: None,
        is_used_by: |command, _| {
            runs_pip(command, &["install", "download", "wheel"])
                && !has_word(command, &["--no-cache-dir", "--cache-dir"])
        },
        signs: &["/.cache/pip"],
    },
    Place {
        variables: &["PIP_TARGET"],
        what: "the place for pip's packages",
        // Unlike a virtual environment, this needs nothing that an image may lack.
        fix: &["PIP_TARGET=/tmp/pip", "PYTHONPATH=/tmp/pip"],
        programs: Some("/tmp/pip/bin"),
        default: None,
        is_used_by: |command, _| runs_pip(command, &["install"]),
        signs: &[
            "could not install packages",
            "externally-managed-environment",
        ],
    },
];
