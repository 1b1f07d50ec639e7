//! `--worktree`, for a command and for an agent.

use std::ffi::OsString;

use clap::Args;
use orka_policy::{Caller, Job};
use orka_worktree::{Entered, Error};

#[derive(Clone, Debug, Default, Args)]
pub struct WorktreeOption {
    /// Work in a private git work tree on the branch NAME, which is made or resumed
    #[arg(long, value_name = "NAME")]
    worktree: Option<OsString>,
}

impl WorktreeOption {
    /// Moves `job` into the work tree, if one is named. It is then to be planned for [`Entered::caller`].
    pub fn enter(
        &self,
        job: &mut Job,
        caller: &Caller,
        is_dry_run: bool,
    ) -> Result<Option<Entered>, Error> {
        let enter = |name: &OsString| orka_worktree::enter(name, job, caller, is_dry_run);
        self.worktree.as_ref().map(enter).transpose()
    }
}
