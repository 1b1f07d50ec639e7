//! The commands that clone a Task's repository, on every engine.
//!
//! The manifest names the repository, but the repository names its *parts*: its submodules and its
//! LFS server. So the parts are not fetched with the user's credentials and the host's network from
//! just anywhere. See [`Reach`].

use serde::{Deserialize, Serialize};

use super::{Process, Workspace};

/// Those that run no program of the URL's choosing.
pub(super) const PROTOCOLS: &str = "https:http:ssh:git:file";

const COMMON: &str = include_str!("common.sh");
const CLONE: &str = include_str!("clone.sh");
const PARTS: &str = include_str!("parts.sh");

/// The status of a command that has cloned, and has left out parts that are beyond its [`Reach`].
pub(crate) const PARTS_LEFT_OUT: u8 = 73;
/// The status of a command that has cloned, and could not fetch a part.
pub(crate) const PARTS_FAILED: u8 = 74;

/// What the user has chosen about the parts of a clone.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CloneOptions {
    pub skips_submodules: bool,
    pub skips_lfs: bool,
    /// Fetch all of them as the user would.
    pub trusts_repository: bool,
}

/// Where a command may fetch parts from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// The repository's own host and directory, such as one owner's repositories on a forge.
    Siblings,
    /// Any server. It is for a command that has no credentials, and is confined itself.
    Network,
    /// Any server, and this machine's own repositories.
    Everywhere,
}

/// One command that works on a clone.
pub(crate) struct Cloning<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) directory: &'a str,
    pub(crate) options: CloneOptions,
    pub(crate) reach: Reach,
}

impl Cloning<'_> {
    /// Clones, fetches the parts, and runs the script `then`, which has `subPath` as `$5`. The words
    /// hold no `$(NAME)` references.
    pub(crate) fn clone_command(&self, then: &str) -> Process {
        self.command(CLONE, then)
    }

    /// Fetches the parts that an earlier command has left out.
    pub(crate) fn parts_command(&self) -> Process {
        self.command("cd \"$1\"\n", "")
    }

    fn command(&self, first: &str, then: &str) -> Process {
        let Self {
            workspace,
            options,
            reach,
            ..
        } = *self;
        let protocols = match reach {
            Reach::Everywhere => PROTOCOLS,
            _ => PROTOCOLS.trim_end_matches(":file"),
        };
        let parts = format!(
            r#"export ORKA_REPOSITORY="$2" ORKA_LEFT_OUT="$PWD/.git/left-out"
GIT_ALLOW_PROTOCOL={protocols} sh -c "$ORKA_PARTS_SCRIPT" || exit {PARTS_FAILED}
[ ! -e "$ORKA_LEFT_OUT" ] || {{ rm "$ORKA_LEFT_OUT"; exit {PARTS_LEFT_OUT}; }}
"#
        );
        let script = without_comments(&[COMMON, first, &parts, then]);
        let given = [
            &workspace.repository,
            &workspace.branch,
            &workspace.revision,
            &workspace.sub_path,
        ];
        let words = ["sh", "-c", &script, "sh", self.directory].into_iter();
        let words = words.chain(given.map(|text| text.as_deref().unwrap_or_default()));
        let unless = |is_skipped: bool| if is_skipped { "" } else { "yes" };
        let env = [
            ("GIT_ALLOW_PROTOCOL", PROTOCOLS),
            ("GIT_TERMINAL_PROMPT", "0"),
            (
                "ORKA_FETCH_FROM",
                if reach == Reach::Siblings {
                    "siblings"
                } else {
                    "anywhere"
                },
            ),
            ("ORKA_FETCH_LFS", unless(options.skips_lfs)),
            ("ORKA_FETCH_SUBMODULES", unless(options.skips_submodules)),
            ("ORKA_PARTS_SCRIPT", &without_comments(&[COMMON, PARTS])),
        ];
        Process {
            command: words.map(str::to_owned).collect(),
            args: Vec::new(),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
        }
    }
}

/// A cluster's dry run prints the scripts, which are long enough as they are.
fn without_comments(scripts: &[&str]) -> String {
    let lines = scripts
        .iter()
        .flat_map(|script| script.split_inclusive('\n'));
    lines
        .filter(|line| !line.trim_start().starts_with('#') && *line != "\n")
        .collect()
}
