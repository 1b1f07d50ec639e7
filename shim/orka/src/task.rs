//! `orka task`.

use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use orka_cli_common::message;
use orka_cli_common::policy_options::PolicyOptions;
use orka_cli_common::project_settings::{self, Subject};
use orka_config::{project, yaml};
use orka_engines::runner::{
    Output, Phase, Record, Runner, Settings, Stop, fork_first_step, keep_schedule, run_in_turn,
};
use orka_engines::task::{CloneOptions, DIRECT_SECRETS, HOME, Manifests, Secret, Task};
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
    /// Pass on a variable, or set it to VALUE, in place of the manifest's
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Keep this directory of the Task from run to run; ~ is the Task's home
    #[arg(long, value_name = "PATH")]
    cache: Vec<String>,
}

#[derive(Debug, Args)]
pub struct RunOptions {
    #[command(flatten)]
    selection: Selection,
    /// Run up to N Tasks at once, with each line of output after its Task's name
    #[arg(long, short, value_name = "N", default_value = "1", value_parser = job_count)]
    jobs: NonZeroUsize,
    /// Print a result record for each Task; the Tasks' own output then goes to standard error
    #[arg(long)]
    json: bool,
    /// Run now, and ignore the schedule
    #[arg(long)]
    once: bool,
    /// Ignore spec.resources
    #[arg(long)]
    no_limits: bool,
    /// Do not fetch a clone's submodules
    #[arg(long)]
    no_submodules: bool,
    /// Leave a clone's LFS files as pointers
    #[arg(long)]
    no_lfs: bool,
    /// Fetch a clone's submodules and LFS files with your credentials, wherever the repository says they are
    #[arg(long)]
    trust_repo: bool,
    /// On Kubernetes, how long the cluster may take to start the Task
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = orka_cli_common::job_options::duration)]
    start_timeout: std::time::Duration,
    /// On Kubernetes, the image that clones; it needs sh and git, and git-lfs for LFS files
    #[arg(long, value_name = "IMAGE", default_value = "buildpack-deps:scm")]
    git_image: String,
    #[command(flatten)]
    policy: PolicyOptions,
}

fn job_count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "give a whole number above zero")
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
        Command::Check(selection) => check(context, selection),
    };
    status.unwrap_or_else(message::fail)
}

impl Selection {
    fn read(&self, context: &Context) -> Result<Manifests, Error> {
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

fn check(context: &Context, selection: Selection) -> Result<u8, Error> {
    let (mut report, tasks) = (String::new(), selection.read(context)?.tasks);
    let settings = Settings {
        workspace: selection.workspace,
        caches: selection.cache,
        ..Settings::default()
    };
    for task in tasks {
        let hints = runner(context, &settings, &orka_image::Silent).hints(&task, "");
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

/// The user's shell turns `~` into the user's own home, which the Task does not have.
fn warn_if_expanded(context: &Context, cache: &str) {
    let (path, home) = (Path::new(cache), &context.caller.home);
    if let (Ok(rest), false) = (path.strip_prefix(home), Path::new(HOME).starts_with(home)) {
        message::say(format_args!(
            "--cache {} is a path in the Task, not on this machine; for the Task's home, write --cache '~/{}'",
            Printable(path),
            Printable(rest)
        ));
    }
}

fn run_all(context: &Context, options: RunOptions) -> Result<u8, Error> {
    let mut manifests = options.selection.read(context)?;
    for task in &mut manifests.tasks {
        task.schedule.take_if(|_| options.once);
    }
    let delivers_secrets = delivers_secrets(context)?;
    manifests.look_up_variables(delivers_secrets)?;
    manifests
        .tasks
        .sort_by_key(|task| std::cmp::Reverse(task.priority));
    options
        .selection
        .cache
        .iter()
        .for_each(|path| warn_if_expanded(context, path));
    let settings = &Settings {
        ignores_resources: options.no_limits,
        delivers_secrets,
        caches: options.selection.cache,
        cloning: CloneOptions {
            skips_submodules: options.no_submodules,
            skips_lfs: options.no_lfs,
            trusts_repository: options.trust_repo,
        },
        start_timeout: options.start_timeout,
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

    let is_handed_over = runner(context, settings, &Bars::new(true)).hands_over_schedules();
    let (scheduled, at_once): (Vec<_>, Vec<_>) =
        (manifests.tasks.iter()).partition(|task| task.schedule.is_some() && !is_handed_over);
    let (json, jobs) = (options.json, options.jobs.get());
    if !at_once.is_empty() {
        fork_first_step(&Output::passed_through(json), context.caller.notify);
    }
    Stop::on_signals();
    let run = |task: &Task, stop: &Stop| {
        let mut output = Output::passed_through(json);
        if jobs > 1 {
            output = output.labelled(&task.name);
        }
        let (progress, secret) = (Bars::new(context.quiet), manifests.secret_of(task));
        runner(context, settings, &progress).run(task, secret, &mut output, stop)
    };
    let run_once = |task: &Task| run(task, &Stop::default());
    match run_in_turn(&at_once, jobs, run_once, |record| report(record, json)) {
        None => Ok(keep_schedules(&scheduled, json, &run)),
        Some(status) => {
            for task in scheduled {
                report(
                    &Record::skipped(&task.name, "a Task before its schedule did not succeed"),
                    json,
                );
            }
            Ok(status)
        }
    }
}

/// Runs `tasks` whenever they are due, until a signal comes. Returns the status to exit with.
fn keep_schedules(
    tasks: &[&Task],
    json: bool,
    run: &(impl Fn(&Task, &Stop) -> Record + Sync),
) -> u8 {
    let mut all_kept = true;
    std::thread::scope(|scope| {
        for (task, schedule) in tasks
            .iter()
            .flat_map(|task| Some((task, task.schedule.as_ref()?)))
        {
            let say = move |text: &str| message::say(format_args!("{}: {text}", task.name));
            let skip = move |why: &str| {
                report(&Record::skipped(&task.name, why), json);
            };
            let run_now = move |stop: &Stop| {
                let record = run(task, stop);
                if let (status @ 1.., Phase::Failed) = (report(&record, json), record.phase) {
                    say(&format!("the run failed with status {status}"));
                }
            };
            let keep = move || keep_schedule(schedule, say, skip, run_now);
            if schedule.suspend {
                skip("it is suspended; to run it now, add --once");
            } else if let Err(cause) = std::thread::Builder::new().spawn_scoped(scope, keep) {
                skip(&format!(
                    "its schedule cannot be kept: {}",
                    orka_host::describe(&cause)
                ));
                all_kept = false;
            }
        }
    });
    let status = if all_kept { 0 } else { 125 };
    Stop::default()
        .signal()
        .map_or(status, |signal| 128 + signal as u8)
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
        _ => record.exit_code.unwrap_or(0),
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
