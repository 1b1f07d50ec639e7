//! The script that clones a Task's repository, on every engine.

use orka_host::Printable;

use super::Workspace;

/// Those that run no program of the URL's choosing.
pub(super) const PROTOCOLS: &str = "https:http:ssh:git:file";

/// Takes the directory, then [`Workspace::clone_arguments`].
///
/// Fetching uses the user's configuration, for its credentials. Checking out does not, since the
/// repository's attributes could pick any filter in it. No submodule is followed.
pub(crate) const CLONE_SCRIPT: &str = r#"set -eu
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c gc.auto=0 -c maintenance.auto=false "$@"; }
commit() { git rev-parse --quiet --verify --end-of-options "$1^{commit}"; }
git clone --quiet --no-checkout --no-local --no-recurse-submodules --template= --origin=origin ${3:+"--branch=$3"} -- "$2" "$1"
cd "$1"
wanted=
if [ -n "$4" ]; then
  wanted=$(commit "$4" || commit "origin/$4" || { git fetch --quiet --no-recurse-submodules -- origin "$4" && commit FETCH_HEAD; })
fi
export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_COUNT=0 HOME=/dev/null XDG_CONFIG_HOME=/dev/null
git checkout --quiet --force ${wanted:+--detach "$wanted"}
"#;

pub(crate) const CLONE_VARIABLES: [(&str, &str); 2] = [
    ("GIT_ALLOW_PROTOCOL", PROTOCOLS),
    ("GIT_TERMINAL_PROMPT", "0"),
];

impl Workspace {
    /// The command that runs `script` to clone into `directory`, if there is a repository.
    pub(crate) fn clone_arguments(&self, script: &str, directory: &str) -> Option<Vec<String>> {
        let optional = [&self.branch, &self.revision, &self.sub_path]
            .map(|text| text.as_deref().unwrap_or_default());
        let words = [
            "sh",
            "-c",
            script,
            "sh",
            directory,
            self.repository.as_deref()?,
        ];
        Some(
            words
                .into_iter()
                .chain(optional)
                .map(str::to_owned)
                .collect(),
        )
    }

    pub(crate) fn clone_failure(&self) -> String {
        format!(
            "cannot clone {}; see git's message, and check gitRepo, branch and ref",
            Printable(self.repository.as_deref().unwrap_or_default())
        )
    }
}
