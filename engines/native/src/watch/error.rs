//! Why the watcher ends a sandbox.

use std::path::PathBuf;

use orka_host::Printable;
use orka_policy::shadow;
use orka_runtime::advice;
use orka_runtime::failure::Failure;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", advice::with_remedy(.0))]
    Mount(#[from] Failure),
    #[error(transparent)]
    Search(#[from] shadow::Error),
    #[error("{} was moved during the run; start again at its new place", Printable(.0))]
    Moved(PathBuf),
    #[error("ended the sandbox, because files that appear in it could no longer be shadowed")]
    Lost,
}
