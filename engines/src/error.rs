//! Why an agent or a Task cannot be run.

use std::io;
use std::path::PathBuf;

use orka_host::{FileError, host_path};
use orka_policy::{Caller, Reporting};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the {engine} engine cannot enforce {what}; leave that out, or use --engine native")]
    Unsupported { engine: &'static str, what: String },
    /// Bad input that no caller acts on. The text is complete: it has the cause and the remedy.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Config(#[from] orka_config::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Path(#[from] host_path::Error),
    #[error(transparent)]
    Policy(#[from] orka_policy::Error),
    #[cfg(feature = "native")]
    #[error(transparent)]
    Native(#[from] orka_native::Error),
    #[cfg(feature = "native")]
    #[error(transparent)]
    Image(#[from] orka_image::Error),
}

impl Error {
    /// For `map_err`: "cannot ACTION PATH: cause".
    pub fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| FileError::of(action, path)(source).into()
    }

    /// Writes the report, if one is wanted, of a job that this error has kept from running.
    #[cfg_attr(not(feature = "native"), allow(unused_variables))]
    pub fn report(&self, reporting: &Reporting, caller: &Caller) {
        #[cfg(feature = "native")]
        orka_native::report_failure(reporting, caller, self.status(), self);
    }

    /// The status to exit with: as a shell's if the command could not be run, otherwise 125.
    pub fn status(&self) -> u8 {
        match self {
            #[cfg(feature = "native")]
            Self::Native(error) => error.status(),
            _ => 125,
        }
    }
}
