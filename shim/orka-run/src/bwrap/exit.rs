//! The reasons for which the bwrap interface exits without running a command.

use orka_runtime::Failure;

use super::Word;

/// Why no command is run.
#[derive(Debug)]
pub enum EarlyExit {
    Help,
    Version,
    /// There is no command.
    Usage,
    UnknownOption(Word),
    Message(String),
    Launch(Failure),
}

impl From<Failure> for EarlyExit {
    fn from(failure: Failure) -> Self {
        Self::Launch(failure)
    }
}

pub fn fail(message: impl Into<String>) -> EarlyExit {
    EarlyExit::Message(message.into())
}
