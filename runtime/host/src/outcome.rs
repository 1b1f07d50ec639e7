//! How a run ended.

/// How a sandboxed command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The command's exit code, or 128 plus the number of the signal that killed it.
    Exited(u8),
    /// It was killed when its time ran out.
    TimedOut,
}

impl Outcome {
    /// The status for the launcher to exit with.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::TimedOut => 124,
        }
    }
}
