//! Getting variables into a container without showing their values.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use orka_host::Printable;
use orka_policy::{Caller, Job};

use super::CommandLine;
use crate::Error;

/// The descriptor's number is known only when the engine starts.
pub(super) const VALUES_FILE: &str = "/dev/fd/N";

/// The engines read the file with Go's `bufio.Scanner`.
const LONGEST_LINE: usize = 64 * 1024 - 1;

/// Variables that the engine cannot copy from its own environment, and so reads from a file.
#[derive(Default)]
pub(super) struct Values(pub(super) Vec<(OsString, OsString)>);

impl std::fmt::Debug for Values {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_list()
            .entries(self.0.iter().map(|(name, _)| name))
            .finish()
    }
}

impl Values {
    pub(super) fn file(&self) -> Vec<u8> {
        let lines = self
            .0
            .iter()
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\n"]);
        lines.flatten().copied().collect()
    }
}

pub(super) fn add_to(
    run: &mut CommandLine,
    job: &Job,
    caller: &Caller,
    defaults: Vec<(&'static str, OsString)>,
) -> Result<Values, Error> {
    let mut all: BTreeMap<OsString, OsString> = defaults
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect();
    all.extend(job.variables.iter().filter_map(|variable| {
        let value = variable
            .value
            .as_deref()
            .or(caller.variable(&variable.name))?;
        Some((variable.name.clone(), value.to_owned()))
    }));
    let mut values = Values::default();
    for (name, value) in all {
        let refuse = |why: &str| {
            Error::Refused(format!(
                "cannot pass {} to a container: {why}",
                Printable(&name)
            ))
        };
        // Podman takes `*` for a wildcard, and `#` starts a comment.
        if name.is_empty()
            || !name
                .as_bytes()
                .iter()
                .all(|byte| byte.is_ascii_graphic() && !b"*#=".contains(byte))
        {
            return Err(refuse("use letters, digits and '_' in its name"));
        }
        if caller.variable(&name) == Some(&value) {
            run.option("--env", &name);
        } else if value.to_str().is_some_and(|text| {
            !text.contains(['\n', '\r', '\0']) && name.len() + text.len() < LONGEST_LINE
        }) {
            values.0.push((name, value));
        } else {
            return Err(refuse(
                "its value is not one line of UTF-8 below 64 KiB; export it, and pass on its name alone",
            ));
        }
    }
    if !values.0.is_empty() {
        run.option("--env-file", VALUES_FILE);
    }
    Ok(values)
}
