//! The kinds of repository, and the scripts that make them.

use std::process::Command;

use crate::support::needs::{GIT_LFS, Need, find_program};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Plain,
    /// Plain, with no shadow patterns.
    Unshadowed,
    /// Plain, with the shadowed `.env` in every commit.
    Redacted,
    /// The project holds `.bare`, a `.git` file that names it, and two worktrees.
    Bare,
    /// The project is a worktree of such a `.bare`, which thus lies outside it.
    Worktree,
    Submodule,
    Lfs,
    Shallow,
    Partial,
    Sparse,
    Reftable,
}

const REFTABLE: Need = Need::Condition("git 2.45", || {
    let usage =
        find_program("git").and_then(|git| Command::new(git).args(["init", "-h"]).output().ok());
    usage.is_some_and(|usage| String::from_utf8_lossy(&usage.stdout).contains("ref-format"))
});

/// No maintenance in the background, since that would change a repository between two steps.
pub const GLOBAL_CONFIG: &str = r#"[user]
name = Tess Ter
email = tess@example.com
[init]
defaultBranch = main
[protocol "file"]
allow = always
[maintenance]
auto = false
[filter "lfs"]
process = git-lfs filter-process
required = true
"#;

const BARE_CLONE: &str = "git clone -q --bare origin.git project/.bare; cd project
    echo 'gitdir: ./.bare' >.git; echo .env >.orkashadow
    git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'; git fetch -q
    git worktree add -q main; git branch -q -u origin/main main";

impl Layout {
    pub fn need(self) -> Option<Need> {
        match self {
            Self::Lfs => Some(GIT_LFS),
            Self::Reftable => Some(REFTABLE),
            _ => None,
        }
    }

    /// Where `orka-run` starts, from the directory in which [`Layout::script`] ran.
    pub fn project(self) -> &'static str {
        match self {
            Self::Worktree => "project/main",
            _ => "project",
        }
    }

    /// Where the steps run, from the project.
    pub fn checkout(self) -> &'static str {
        match self {
            Self::Bare => "main",
            _ => ".",
        }
    }

    /// The repositories that the project's git pushes to or fetches from.
    pub fn origins(self) -> &'static [&'static str] {
        match self {
            Self::Submodule => &["origin.git", "library.git"],
            _ => &["origin.git"],
        }
    }

    /// Makes, in `$top`, the origins, a colleague's clone and the project.
    pub fn script(self) -> String {
        let (first_commit, clone) = (self.first_commit(), self.clone_script());
        let patterns = match self {
            Self::Unshadowed => "",
            _ => "echo .env >.orkashadow",
        };
        format!(
            r#"cd $top
            git init -q --bare origin.git; git -C origin.git config uploadpack.allowFilter true
            git init -q colleague; cd colleague; git remote add origin $top/origin.git
            mkdir src docs tools; printf 'trees/\n.env\n' >.gitignore
            {patterns}
            {first_commit}
            for version in 1 2 3 4 5; do
                for file in notes src/code src/contested docs/guide tools/build; do echo $file $version >>$file; done
                git add -A; git commit -qm "version $version"
            done
            git tag v1; git push -q -u origin main v1 main~:refs/heads/stable
            cd $top
            {clone}
            echo $secret >$top/{}/{}/.env"#,
            self.project(),
            self.checkout(),
        )
    }

    /// What is there from the start, so that no step makes it come or go.
    fn first_commit(self) -> &'static str {
        match self {
            Self::Redacted => "echo $secret >.env; git add -f .env",
            Self::Lfs => "git lfs track '*.bin'; echo first >src/data.bin",
            Self::Submodule => {
                "git init -q $top/library; echo first >$top/library/code
                git -C $top/library add code; git -C $top/library commit -qm library
                git clone -q --bare $top/library $top/library.git
                git submodule -q add ../library.git library"
            }
            _ => "",
        }
    }

    fn clone_script(self) -> String {
        let clone = |options| format!("git clone -q {options} file://$top/origin.git project");
        match self {
            Self::Plain | Self::Unshadowed | Self::Redacted | Self::Lfs => clone(""),
            Self::Bare => format!("{BARE_CLONE}; git worktree add -q stable"),
            Self::Worktree => BARE_CLONE.into(),
            Self::Submodule => clone("--recurse-submodules"),
            // git's own fsck rejects a commit graph that was written before the history was cut again.
            Self::Shallow => clone("--depth 2 --no-single-branch -c gc.writeCommitGraph=false"),
            Self::Partial => clone("--filter=blob:none"),
            Self::Sparse => clone("--sparse") + "; git -C project sparse-checkout set src",
            Self::Reftable => clone("--ref-format=reftable"),
        }
    }
}
