//! The in-process Linux sandbox runtime.
