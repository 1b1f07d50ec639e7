//! `orka task` and `orka image run`.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use orka_cli_common::message;
use orka_cli_common::policy_options::PolicyOptions;
use orka_cli_common::project_settings::{self, Subject};
use orka_config::{project, yaml};
use orka_engines::runner::{
    Output, Phase, Record, Runner, Settings, Stop, fork_first_step, keep_schedule,
};
use orka_engines::task::{self, DIRECT_SECRETS, Manifests, Process, Secret, Task};
use orka_engines::{Error, Format};
use orka_host::Printable;
use orka_policy::{Project, Variable};

use crate::Context;
use crate::progress::Bars;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the Tasks in manifests, in order, until one fails
    Run(Box<RunOptions>),
    /// Validate manifests and look for known mistakes; the status is 1 if there are any
    Check(Selection),
}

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
    workspace: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct RunOptions {
    #[command(flatten)]
    selection: Selection,
    /// Print a result record for each run; the Task's own output then goes to standard error
    #[arg(long)]
    json: bool,
    /// Run now, and ignore the schedule
    #[arg(long)]
    once: bool,
    /// Ignore spec.resources
    #[arg(long)]
    no_limits: bool,
    /// On Kubernetes, the image that clones; it needs git and sh
    #[arg(long, value_name = "IMAGE", default_value = "buildpack-deps:scm")]
    git_image: String,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Debug, Args)]
pub struct ImageRunOptions {
    /// A name, as for orka image pull
    image: String,
    /// In place of the image's ENTRYPOINT and CMD
    #[arg(last = true)]
    command: Vec<String>,
    /// Use this directory as /workspace, with its shadows
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Pass on a variable, or set it to VALUE
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Kill everything after this long: 90s, 20m
    #[arg(long, value_name = "DURATION", value_parser = orka_cli_common::job_options::duration)]
    timeout: Option<std::time::Duration>,
    #[command(flatten)]
    policy: PolicyOptions,
}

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

pub fn run(context: &Context, command: Command) -> u8 {
    let status = match command {
        Command::Run(options) => run_all(context, *options),
        Command::Check(selection) => check(&selection),
    };
    status.unwrap_or_else(message::fail)
}

impl Selection {
    fn read(&self) -> Result<Manifests, Error> {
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
        match manifests.tasks.is_empty() {
            true => Err(Error::Refused(
                "there is no Task in the input; name a file with a document of kind Task".into(),
            )),
            false => Ok(manifests),
        }
    }
}

fn check(selection: &Selection) -> Result<u8, Error> {
    let mut report = String::new();
    for task in selection.read()?.tasks {
        let hints = task.hints(
            selection.workspace.is_some() || task.workspace.is_some(),
            "",
        );
        for hint in hints.map_err(|error| at(&task, &error))? {
            report += &format!("{}: {}: {hint}\n", task.origin, task.name);
        }
    }
    Ok(message::print(&report).max(u8::from(!report.is_empty())))
}

fn at(task: &Task, error: &Error) -> Error {
    Error::Refused(format!("{}: {error}", task.origin))
}

fn delivers_secrets(context: &Context) -> Result<bool, Error> {
    let value = context.caller.variable(DIRECT_SECRETS).unwrap_or_default();
    match value.to_string_lossy().trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::Refused(format!(
            "set {DIRECT_SECRETS} to true or false"
        ))),
    }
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

fn run_all(context: &Context, options: RunOptions) -> Result<u8, Error> {
    let mut manifests = options.selection.read()?;
    manifests
        .tasks
        .iter_mut()
        .filter(|_| options.once)
        .for_each(|task| task.schedule = None);
    let settings = &Settings {
        ignores_resources: options.no_limits,
        delivers_secrets: delivers_secrets(context)?,
        git_image: options.git_image,
        ..settings(
            context,
            options.policy,
            options.selection.workspace.as_deref(),
        )?
    };
    let tasks = || {
        manifests
            .tasks
            .iter()
            .map(|task| (task, manifests.secret_of(task)))
    };
    for (task, secret) in tasks() {
        runner(context, settings, &Bars::new(true))
            .admit(task, secret)
            .map_err(|error| at(task, &error))?;
    }
    if context.dry_run {
        let described =
            tasks().map(|(task, secret)| describe(context, settings, task, secret, options.json));
        return Ok(message::print(described.collect::<Result<String, _>>()?));
    }

    if tasks().any(|(task, _)| task.schedule.is_none()) {
        fork_first_step(&Output::passed_through(options.json), context.caller.notify);
    }
    Stop::on_signals();
    let run = &|task: &Task, secret: Option<&Secret>, stop: &Stop| {
        let mut output = Output::passed_through(options.json);
        let record = runner(context, settings, &Bars::new(context.quiet)).run(
            task,
            secret,
            &mut output,
            stop,
        );
        (report(&record, options.json), record.phase)
    };
    let is_handed_over = runner(context, settings, &Bars::new(true)).hands_over_schedules();
    let own_schedule =
        |task| -> Option<&task::Schedule> { Option::as_ref(task).filter(|_| !is_handed_over) };
    for (task, secret) in tasks().filter(|(task, _)| own_schedule(&task.schedule).is_none()) {
        if let (status @ 1.., _) | (status, Phase::Cancelled) = run(task, secret, &Stop::default())
        {
            return Ok(status);
        }
    }
    let mut all_kept = true;
    std::thread::scope(|scope| {
        for (task, secret) in tasks() {
            let say = move |text: &str| message::say(format_args!("{}: {text}", task.name));
            match own_schedule(&task.schedule) {
                None => {}
                Some(schedule) if schedule.suspend => {
                    say("it is suspended; to run it now, add --once")
                }
                Some(schedule) => {
                    let keep = move || {
                        keep_schedule(schedule, say, |stop| {
                            if let (status @ 1.., Phase::Failed) = run(task, secret, stop) {
                                say(&format!("the run failed with status {status}"));
                            }
                        });
                    };
                    if let Err(cause) = std::thread::Builder::new().spawn_scoped(scope, keep) {
                        say(&format!(
                            "cannot keep its schedule: {}",
                            orka_host::describe(&cause)
                        ));
                        all_kept = false;
                    }
                }
            }
        }
    });
    Ok(Stop::default()
        .signal()
        .map_or(if all_kept { 0 } else { 125 }, |signal| 128 + signal as u8))
}

fn describe(
    context: &Context,
    settings: &Settings,
    task: &Task,
    secret: Option<&Secret>,
    json: bool,
) -> Result<String, Error> {
    let format = if json { Format::Json } else { Format::Words };
    runner(context, settings, &Bars::new(true)).describe(task, secret, format)
}

/// Returns the status to exit with.
fn report(record: &Record, json: bool) -> u8 {
    record
        .message
        .iter()
        .for_each(|text| message::say(format_args!("{}: {text}", record.name)));
    record
        .hints
        .iter()
        .for_each(|hint| message::say(format_args!("hint: {hint}")));
    match serde_json::to_string(record)
        .ok()
        .filter(|_| json)
        .map(|line| message::print(line + "\n"))
    {
        Some(status @ 1..) => status,
        _ => record.exit_code,
    }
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

pub fn run_image(context: &Context, options: ImageRunOptions) -> u8 {
    let run = || {
        let env = variables(context, &options.env)?;
        let task = Task {
            name: "image run".into(),
            image: options.image,
            written: Process::verbatim(&options.command, &env),
            timeout: options.timeout,
            ..Task::default()
        };
        let settings = Settings {
            interactive: true,
            ..settings(context, options.policy, options.workspace.as_deref())?
        };
        let progress = Bars::new(context.quiet);
        let runner = runner(context, &settings, &progress);
        runner.admit(&task, None)?;
        Ok::<_, Error>(match context.dry_run {
            true => message::print(describe(context, &settings, &task, None, false)?),
            false => report(
                &runner.run(&task, None, &mut Output::default(), &Stop::default()),
                false,
            ),
        })
    };
    run().unwrap_or_else(message::fail)
}
