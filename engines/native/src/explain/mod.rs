//! Telling the user what the sandbox hides, and which flag changes that.
//!
//! For example, a command run with `--explain` opens `~/data/a.csv` and `~/data/b.csv`, and fails:
//!
//! 1. The supervisor in [`crate::creations`] has recorded both paths.
//! 2. [`locate`] follows each through the sandbox's operations, and finds the private home there.
//! 3. [`hidden`] sees that the host has both, and that they are no [`credentials`], and merges them.
//! 4. [`findings`] prints `--ro ~/data`, as [`flag`] spells it, and [`report`] writes it as JSON.
//!
//! Nothing here decides what the sandbox shows. It only reads the plan, so it cannot disagree with it.

pub(crate) mod credentials;
pub(crate) mod findings;
pub(crate) mod flag;
pub(crate) mod hidden;
pub(crate) mod locate;
pub(crate) mod opened;
pub(crate) mod report;
pub(crate) mod rule;
