//! A bundle's `config.json`, as it is written.
//!
//! The parts come from oci-spec. The structures that hold them are declared here, because
//! oci-spec's own refuse what engines send (a capability that is new to it, a device rule of type
//! `""`, the scheduler flags' real names) and would parse the seccomp profile a second time.

mod linux;
mod process;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use oci_spec::runtime::{Hooks, Mount, Root};
use orka_host::{Printable, user_file};
use serde::Deserialize;
use serde_json::error::Category;
use serde_json::value::RawValue;

use crate::Warn;
use crate::error::{Attempt, Error, Result};

pub use linux::{Linux, NetDevice, Resources};
pub use process::{Capabilities, Process, Scheduler};

/// The largest file that is read, which is about five hundred times what engines write.
const MOST_BYTES: u64 = 16 << 20;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config<'a> {
    pub oci_version: String,
    pub root: Root,
    pub mounts: Option<Vec<Mount>>,
    pub process: Option<Process>,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    pub hooks: Option<Hooks>,
    pub annotations: Option<BTreeMap<String, String>>,
    #[serde(borrow)]
    pub linux: Option<Linux<'a>>,
    pub vm: Option<&'a RawValue>,
}

impl Config<'_> {
    pub(crate) fn annotation(&self, name: &str) -> Option<&str> {
        Some(self.annotations.as_ref()?.get(name)?)
    }

    /// `None` unless `ociVersion` starts with 1 and a second number.
    pub(crate) fn minor_version(&self) -> Option<u32> {
        let rest = self.oci_version.strip_prefix("1.")?;
        rest.split(['.', '-', '+']).next()?.parse().ok()
    }
}

/// The content of a JSON file, which may be a pipe; of the standard input if `path` is `-`.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let read = |source: &mut dyn Read, size| user_file::read_to_limit(source, size, MOST_BYTES);
    if path == Path::new("-") {
        return read(&mut std::io::stdin(), 0).to("read the standard input");
    }
    let content = std::fs::File::open(path).and_then(|mut file| {
        let size = file.metadata()?.len();
        read(&mut file, size)
    });
    content.on("read", path)
}

/// Parses what was [`read`] from `path`. Unknown properties only cause a warning, because the
/// specification says to ignore them.
pub(crate) fn parse<'a, T: Deserialize<'a>>(
    json: &'a [u8],
    path: &Path,
    warn: Warn<'_>,
) -> Result<T> {
    let json = json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json);
    let file = Printable(path);
    let json = str::from_utf8(json)
        .map_err(|error| Error::field(&file, format_args!("{error}; save it as UTF-8")))?;
    let mut parser = serde_json::Deserializer::from_str(json);
    let mut unknown = |property: serde_ignored::Path<'_>| {
        let property = property.to_string().replace(".?", "");
        warn(&format!(
            "{file}: ignoring the unknown property {}",
            Printable(property)
        ));
    };
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
        &mut parser,
        &mut unknown,
    ));
    let malformed =
        |error: &dyn Display| Error::field(&file, format_args!("it is not valid JSON: {error}"));
    let parsed = parsed.map_err(|error| match error.inner().classify() {
        Category::Data => Error::field(&file, error),
        _ => malformed(&error),
    })?;
    parser.end().map_err(|error| malformed(&error))?;
    Ok(parsed)
}

impl Process {
    /// Reads the file at `path`, or with `-` the standard input.
    pub fn load(path: &Path, warn: Warn<'_>) -> Result<Self> {
        parse(&read(path)?, path, warn)
    }
}

impl Resources {
    /// Reads the file at `path`, or with `-` the standard input.
    pub fn load(path: &Path, warn: Warn<'_>) -> Result<Self> {
        parse(&read(path)?, path, warn)
    }
}

/// The elements of a list that may be absent or `null`.
pub(crate) fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// The text, unless it is absent or empty. Engines in Go write an unset string as an empty one.
pub(crate) fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
