//! The options that `orka task run` and `orka task check` share, and reading the Tasks that they name.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::Args;
use orka_config::yaml;
use orka_engines::Error;
use orka_engines::task::{Manifests, Task};
use orka_host::Printable;
use orka_policy::Variable;

use crate::Context;

#[derive(Debug, Args)]
pub struct Selection {
    /// YAML files with Tasks and Secrets; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only the Task with this name
    #[arg(long)]
    name: Option<String>,
    /// Use this directory as /workspace, with its shadows, instead of a clone
    #[arg(long, value_name = "DIR")]
    pub(super) workspace: Option<PathBuf>,
    /// Pass on a variable, or set it to VALUE, in place of the manifest's
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Keep this directory of the Task from run to run; ~ is the Task's home
    #[arg(long, value_name = "PATH")]
    pub(super) cache: Vec<String>,
}

impl Selection {
    pub(super) fn read(&self, context: &Context) -> Result<Manifests, Error> {
        let mut manifests = Manifests::default();
        for file in &self.files {
            match file.to_str() {
                Some("-") => manifests.read(Path::new("stdin"), std::io::stdin())?,
                _ => manifests.read(file, File::open(file).map_err(Error::io("read", file))?)?,
            }
        }
        if let Some(name) = &self.name {
            let unknown = yaml::unknown(
                "Task",
                name,
                manifests.tasks.iter().map(|task| task.name.as_str()),
            );
            manifests.tasks.retain(|task| task.name == *name);
            manifests.tasks.first().ok_or(Error::Refused(unknown))?;
        }
        let given = variables(context, &self.env)?;
        (manifests.tasks.iter_mut()).for_each(|task| task.give_variables(&given));
        match manifests.tasks.is_empty() {
            true => Err(Error::Refused(
                "there is no Task in the input; name a file with a document of kind Task".into(),
            )),
            false => Ok(manifests),
        }
    }
}

/// `error`, after the file and the line of `task`.
pub(super) fn at(task: &Task, error: &Error) -> Error {
    Error::Refused(format!("{}: {error}", task.origin))
}

/// The variables of `--env` that have a value. As in a manifest, each value must be UTF-8.
fn variables(context: &Context, options: &[String]) -> Result<Vec<(String, String)>, Error> {
    let mut variables = Vec::new();
    for option in options {
        let Variable { name, value } =
            Variable::parse(option.as_ref()).map_err(|problem| Error::Refused(problem.into()))?;
        let name = name.to_string_lossy().into_owned();
        if let Some(value) = value.as_deref().or(context.caller.variable(&name)) {
            let value = value.to_str().ok_or_else(|| {
                Error::Refused(format!(
                    "the value of {} is not UTF-8, as a Task's variables must be; leave it out",
                    Printable(&name)
                ))
            })?;
            variables.push((name, value.to_owned()));
        }
    }
    Ok(variables)
}
