//! Reads the value of `--secret`.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};
use orka_policy::secrets::SecretVariable;

/// Unlike clap's own parsers, it does not quote a bad value, which may be the secret itself.
#[derive(Clone)]
pub(crate) struct SecretParser;

impl TypedValueParser for SecretParser {
    type Value = SecretVariable;

    fn parse_ref(
        &self,
        _: &Command,
        _: Option<&Arg>,
        text: &OsStr,
    ) -> Result<SecretVariable, clap::Error> {
        SecretVariable::parse(&text.to_string_lossy()).map_err(|why| {
            clap::Error::raw(ErrorKind::ValueValidation, format!("--secret: {why}\n"))
        })
    }
}
