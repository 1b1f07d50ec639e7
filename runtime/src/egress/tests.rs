//! The parsers and the address check, as pure functions.
