//! Seccomp profiles as data, and their compiler.
