//! Parsing a setting's values with the parser of its option.

use std::fmt::Display;

use orka_config::{Config, Error, Setting};

/// An error names the line of the value that `parser` refuses.
pub(super) fn parse_each<T, E: Display>(
    config: &Config,
    setting: &Setting,
    parser: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, Error> {
    let parse = |(value, line): &(String, u64)| {
        parser(value).map_err(|problem| config.invalid(&setting.key, *line, problem))
    };
    setting.values.iter().map(parse).collect()
}
