//! Translates `hooks`, the programs that run at given points of a container's lifecycle.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use oci_spec::runtime as spec;
use orka_runtime::sandbox::Hook;

use super::absolute;
use crate::config::items;
use crate::error::{Error, Result};

pub(crate) const NAMES: [&str; 6] = [
    "prestart",
    "createRuntime",
    "createContainer",
    "startContainer",
    "poststart",
    "poststop",
];

/// The hooks of each point in the lifecycle.
#[derive(Default)]
pub(crate) struct Hooks {
    /// `prestart`, then `createRuntime`.
    pub create_runtime: Vec<Hook>,
    pub create_container: Vec<Hook>,
    pub start_container: Vec<Hook>,
    pub poststart: Vec<Hook>,
    pub poststop: Vec<Hook>,
}

pub(crate) fn lower(hooks: &Option<spec::Hooks>, bundle: &Path) -> Result<Hooks> {
    let Some(hooks) = hooks else {
        return Ok(Hooks::default());
    };
    // Those that run in the container's namespaces start in its root and its working directory.
    let bundle = Some(bundle);
    #[allow(deprecated, reason = "Docker relies on it")]
    let prestart = list("prestart", hooks.prestart(), bundle)?;
    Ok(Hooks {
        create_runtime: [
            prestart,
            list("createRuntime", hooks.create_runtime(), bundle)?,
        ]
        .concat(),
        create_container: list("createContainer", hooks.create_container(), None)?,
        start_container: list("startContainer", hooks.start_container(), None)?,
        poststart: list("poststart", hooks.poststart(), bundle)?,
        poststop: list("poststop", hooks.poststop(), bundle)?,
    })
}

fn list(
    name: &str,
    hooks: &Option<Vec<spec::Hook>>,
    directory: Option<&Path>,
) -> Result<Vec<Hook>> {
    let lower = |(index, hook): (usize, &spec::Hook)| {
        let field = format!("hooks.{name}[{index}]");
        let text =
            |bytes: &[u8]| CString::new(bytes).map_err(|_| Error::field(&field, "it holds a NUL"));
        let texts = |list| {
            items::<String>(list)
                .iter()
                .map(|word| text(word.as_bytes()))
                .collect::<Result<Vec<_>>>()
        };
        let path = text(absolute(&field, hook.path())?.as_os_str().as_bytes())?;
        let mut arguments = texts(hook.args())?;
        if arguments.is_empty() {
            arguments.push(path.clone());
        }
        let timeout = match hook.timeout() {
            Some(..=0) => return Err(Error::field(&field, "the timeout must be above zero")),
            seconds => seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
        };
        Ok(Hook {
            path,
            arguments,
            environment: (hook.env().is_some())
                .then(|| texts(hook.env()))
                .transpose()?,
            directory: directory.map(Into::into),
            output: [None, None],
            timeout,
        })
    };
    items(hooks).iter().enumerate().map(lower).collect()
}
