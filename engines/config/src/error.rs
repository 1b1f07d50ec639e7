//! Why a settings file cannot be used.

use orka_host::{FileError, host_path};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Bad input that no caller acts on. The text is complete: it has the place, the cause and the remedy.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Path(#[from] host_path::Error),
    #[error(transparent)]
    Trust(#[from] orka_policy::trust::Error),
}
