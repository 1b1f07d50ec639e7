//! What can be wrong with a profile. The caller adds the file's name.

use crate::json::MAX_PROFILE_BYTES;
use crate::program::MAX_INSTRUCTIONS;

/// Why a profile or a raw program was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}, column {column}: {message}")]
    Json {
        line: usize,
        column: usize,
        message: String,
    },
    #[error("line {line}: the text is not UTF-8; save the profile as UTF-8")]
    Encoding { line: usize },
    #[error(
        "the profile is larger than the limit of {} MiB; check that this is the right file",
        MAX_PROFILE_BYTES >> 20
    )]
    ProfileTooLarge,
    /// A value out of range, or fields that contradict each other.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "the filter needs more than the kernel's limit of {MAX_INSTRUCTIONS} instructions; \
         use fewer argument conditions or architectures"
    )]
    ProgramTooLarge,
    #[error("a BPF program is a multiple of 8 bytes long, and this one has {0} bytes")]
    PartialInstruction(usize),
}
