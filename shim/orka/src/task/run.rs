//! `orka task run`.

use std::num::NonZeroUsize;
use std::path::Path;

use clap::Args;
use orka_cli_common::message;
use orka_cli_common::policy_options::PolicyOptions;
use orka_engines::runner::{
    Output, Phase, Record, Settings, Stop, fork_first_step, keep_schedule, run_in_turn,
};
use orka_engines::task::{CloneOptions, DIRECT_SECRETS, HOME, Secret, Task};
use orka_engines::{Error, Format};
use orka_host::Printable;

use super::selection::{Selection, at};
use super::settings::{runner, settings};
use crate::Context;
use crate::progress::Bars;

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

pub(super) fn run_all(context: &Context, options: RunOptions) -> Result<u8, Error> {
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
