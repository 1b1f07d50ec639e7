//! From options and the project's files to the settings under which Tasks run.

use std::path::Path;

use orka_cli_common::policy_options::PolicyOptions;
use orka_cli_common::project_settings::{self, Subject};
use orka_config::project;
use orka_engines::Error;
use orka_engines::runner::{Runner, Settings};
use orka_policy::Project;

use crate::Context;

/// The settings for a Task, with the shadows of config.yaml before those of `options`, and confined
/// by the settings of the project: the workspace if there is one, or else the current directory.
pub fn settings(
    context: &Context,
    options: PolicyOptions,
    workspace: Option<&Path>,
) -> Result<Settings, Error> {
    let mut policy = options
        .into_job()
        .map_err(|problem| Error::Refused(problem.into()))?;
    let configured = context.config.values("shadow");
    policy
        .shadows
        .splice(..0, configured.map(|(pattern, _)| pattern.clone()));
    let mut settings = Settings {
        engine: context.engine,
        policy,
        ..Settings::default()
    };
    if let Some(directory) = workspace {
        settings.use_directory(directory, &context.caller)?;
    }
    let (caller, policy) = (&context.caller, &mut settings.policy);
    let of_workspace = settings
        .workspace
        .as_deref()
        .map(|directory| project::find(directory, caller))
        .transpose()?;
    let files = of_workspace.as_ref().unwrap_or(&context.project_files);
    project_settings::apply(files, Subject::Task, &context.given, policy, caller)?;
    for workspace in &mut policy.shares {
        workspace.writable &= policy.project != Project::ReadOnly && !policy.discard_writes;
    }
    Ok(settings)
}

pub fn runner<'a>(
    context: &'a Context,
    settings: &'a Settings,
    progress: &'a dyn orka_image::Progress,
) -> Runner<'a> {
    Runner {
        caller: &context.caller,
        settings,
        progress,
    }
}
