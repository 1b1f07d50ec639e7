//! What can be wrong with a profile. The caller adds the file's name.

use crate::limits::{MAX_INSTRUCTIONS, MAX_PROFILE_BYTES};

/// Why a profile or a raw program was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text is not JSON, or not a profile.
    #[error("line {line}, column {column}: {message}")]
    Json {
        /// The line, counted from 1.
        line: usize,
        /// The column, counted from 1.
        column: usize,
        /// What is wrong there.
        message: String,
    },
    /// The text is not UTF-8.
    #[error("line {line}: the text is not UTF-8; save the profile as UTF-8")]
    Encoding {
        /// The line of the first bad byte, counted from 1.
        line: usize,
    },
    /// The text is longer than [`MAX_PROFILE_BYTES`].
    #[error(
        "the profile is larger than the limit of {} MiB; check that this is the right file",
        MAX_PROFILE_BYTES >> 20
    )]
    ProfileTooLarge,
    /// A value out of range, or fields that contradict each other.
    #[error("{0}")]
    Invalid(String),
    /// The program would be longer than [`MAX_INSTRUCTIONS`].
    #[error(
        "the filter needs more than the kernel's limit of {MAX_INSTRUCTIONS} instructions; \
         use fewer argument conditions or architectures"
    )]
    ProgramTooLarge,
    /// A raw program has this many bytes, which is no whole number of instructions.
    #[error("a BPF program is a multiple of 8 bytes long, and this one has {0} bytes")]
    PartialInstruction(usize),
}
