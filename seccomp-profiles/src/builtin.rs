//! The profiles in `profiles/`, compiled for the target by `build.rs`.

// The generated files use the type's own name.
use seccompiler::sock_filter;

use crate::program::Program;

/// The names that [`program`] and [`nested`] know.
pub const NAMES: &[&str] = &["default", "minimal"];

/// The source of `default`, for a runtime that compiles its own filter.
pub const DEFAULT_JSON: &str = include_str!("../profiles/default.json");

macro_rules! compiled {
    ($name:literal) => {
        Program::from_static(include!(concat!(env!("OUT_DIR"), "/", $name, ".rs")))
    };
}

/// The built-in profile of this name.
pub fn program(name: &str) -> Option<Program> {
    match name {
        "default" => Some(compiled!("default")),
        "minimal" => Some(compiled!("minimal")),
        _ => None,
    }
}

/// The variant of a built-in profile for programs that make their own user namespaces and mounts.
pub fn nested(name: &str) -> Option<Program> {
    match name {
        "default" => Some(compiled!("default-nested")),
        "minimal" => Some(compiled!("minimal-nested")),
        _ => None,
    }
}
