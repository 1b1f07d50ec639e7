//! Why a launch, or the delivery of a held change, cannot go on.

use std::io;

use orka_runtime::failure::describe;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system would not say what is in a repository, so it cannot be protected.
    #[error("cannot check git's files: {}", describe(.0))]
    Survey(#[from] io::Error),
    #[error("cannot prepare the sandbox's private copy: {}{}", describe(.0), remedy(.0))]
    Prepare(io::Error),
    #[error(
        "not all of the run's work has reached the host: {}; it is kept, and the next launch here delivers it",
        describe(.0)
    )]
    Deliver(io::Error),
    #[error("{}", describe(.0))]
    Held(io::Error),
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "; make room there, or set XDG_STATE_HOME to another directory"
        }
        io::ErrorKind::FileTooLarge | io::ErrorKind::OutOfMemory => {
            "; if that file is damaged, repair or remove it"
        }
        _ => "",
    }
}
