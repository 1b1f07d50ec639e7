//! Without the `native` feature: the standard library's way to start a program.

use std::ffi::OsStr;

pub type Arguments = Vec<&'static OsStr>;

#[macro_export]
macro_rules! entry_point {
    ($run:path) => {
        fn main() -> std::process::ExitCode {
            $run(std::env::args_os().map(|word| &*word.leak()).collect()).into()
        }
    };
}

pub fn environment() -> Vec<(&'static OsStr, &'static OsStr)> {
    std::env::vars_os()
        .map(|(name, value)| (&*name.leak(), &*value.leak()))
        .collect()
}
