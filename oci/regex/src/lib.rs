//! Stands in for the regex crate, through the workspace's `[patch]` table.
//!
//! oci-spec asks for regex's default features. Cargo would turn them on for the ignore crate's
//! matcher too, and so link Unicode tables into `orka-run` whose thousands of pointers are
//! relocated at every start. oci-spec's patterns are ASCII, for which regex-lite is enough.

pub use regex_lite::*;
