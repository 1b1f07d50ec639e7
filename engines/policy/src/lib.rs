//! What a sandbox sees of the directories that the host takes code and settings from, and what it
//! may send back.
//!
//! The command never gets such a directory itself. It gets a private copy, mounted in its place,
//! and may do as it likes there. Data is carried between the two while the run lasts; the rest
//! stays in the copy and is named to the user. So who wrote what is known by construction.
//!
//! [`Protection::plan`] only reads, and says what an engine has to mount. [`Protection::begin`]
//! fills the copies and gives a [`Run`], which is the only writer to the host.

mod error;
mod files;
pub mod git;
pub mod held;
mod private;
mod protection;
mod run;
mod sync;
mod trees;
mod wakeup;

pub use error::Error;
pub use protection::{Protection, Replacement, Request, Substitute};
pub use run::{Progress, Run};
pub use trees::Tree;
