//! `--env-file`, as `docker run` reads it: a line is `NAME=VALUE` or `NAME`, and quotes are part of the value.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_host::{Printable, user_file};
use orka_policy::Variable;

use crate::Error;

/// More than the kernel passes to a program.
const MOST_BYTES: u64 = 8 << 20;

/// The variables in `file`, which may be a pipe.
pub fn read_env_file(file: &Path) -> Result<Vec<Variable>, Error> {
    let content =
        std::fs::File::open(file).and_then(|file| user_file::read_to_limit(file, 0, MOST_BYTES));
    // A line may hold a secret, so the error does not quote it.
    parse(&content.map_err(Error::io("read", file))?).map_err(|line| {
        Error::Refused(format!(
            "{}:{line}: write NAME=VALUE or NAME on a line of its own, in UTF-8, with no space in the name and no `export`",
            Printable(file)
        ))
    })
}

/// An error is the number of the first bad line.
fn parse(content: &[u8]) -> Result<Vec<Variable>, usize> {
    let content = content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content);
    let mut variables = Vec::new();
    for (line, number) in content.split(|&byte| byte == b'\n').zip(1usize..) {
        let line = line.strip_suffix(b"\r").unwrap_or(line).trim_ascii_start();
        // In a file whose lines end in a carriage return alone, a comment would hide all the rest.
        if line.contains(&b'\r') {
            return Err(number);
        }
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let is_valid = |variable: &Variable| {
            !line.contains(&0) && !variable.name.as_bytes().iter().any(u8::is_ascii_whitespace)
        };
        variables.push(
            Variable::parse(OsStr::from_bytes(line))
                .ok()
                .filter(is_valid)
                .ok_or(number)?,
        );
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::parse;

    #[test]
    fn a_bad_line_is_counted() {
        for bad in ["export A=1", "=1", "A =1", "A=\0", "#\rA=1"] {
            assert_eq!(parse(format!("# note\n\n{bad}").as_bytes()).err(), Some(3));
        }
    }

    proptest! {
        #[test]
        fn a_value_stays_as_it_is(value in "[ a#='\"$\u{e9}]{0,12}") {
            let parsed = parse(format!("\u{feff} A={value}\r\nB\r\n").as_bytes()).unwrap();
            let values = Vec::from_iter(parsed.into_iter().map(|variable| variable.value));
            prop_assert_eq!(values, [Some(value.into()), None]);
        }
    }
}
