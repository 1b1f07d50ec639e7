//! `orka [OPTIONS] [-- ARGS]`: an agent in the current directory.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{OsStringValueParser, PossibleValue, StringValueParser, TypedValueParser};
use orka_cli_common::job_options::JobOptions;
use orka_cli_common::message;
use orka_cli_common::project_settings::{self, Subject};
use orka_cli_common::report_options::ReportOptions;
use orka_cli_common::worktree_option::WorktreeOption;
use orka_config::{Access, Config, Presets, yaml};
use orka_engines::agents::{self, Agent, Agents, ImageOptions, Launch, Setup, Verbosity};
use orka_engines::{Engine, Error, Format, Target};
use orka_policy::{Job, Project, Reporting, Run, Share, Snapshotting};
use orka_worktree::Entered;

use crate::Context;
use crate::context::{TaskImages, say};

#[cfg(feature = "native")]
use crate::mcp::offer as offer_tasks;

#[derive(Debug, Default, Args)]
pub struct Options {
    /// Which agent to run; config.yaml can define more [default: pi]
    #[arg(long, visible_alias = "harness", value_name = "AGENT", value_parser = AgentName)]
    runtime: Option<String>,
    /// Add a preset of environments.yaml; 'list' prints their names
    #[arg(long, value_name = "NAME")]
    preset: Vec<String>,
    /// Show a host path, at DEST or at its own place; writable unless :ro
    #[arg(long, value_name = "PATH[:DEST][:ro]", value_parser = OsStringValueParser::new().try_map(|text| Share::parse_volume(&text)))]
    volume: Vec<Share>,
    /// Show only these files of the project
    #[arg(long, short, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Make the project and all volumes read-only
    #[arg(long)]
    read_only: bool,
    /// Let the agent run container Tasks, with no more access than its own
    #[arg(long)]
    tasks: bool,
    #[command(flatten)]
    task_images: TaskImages,
    #[command(flatten)]
    job: JobOptions,
    /// Take no snapshot, so that orka diff and orka undo know nothing of this run
    #[arg(long, overrides_with = "snapshot")]
    no_snapshot: bool,
    #[command(flatten)]
    worktree: WorktreeOption,
    #[command(flatten, next_help_heading = NATIVE)]
    reports: ReportOptions,
    /// Let the agent make namespaces, for its own sandbox; this weakens ours
    #[arg(long, help_heading = NATIVE)]
    allow_nested: bool,
    /// Run this program as pi
    #[arg(long, value_name = "PATH", help_heading = NATIVE)]
    pi_path: Option<PathBuf>,
    /// Run this program as Claude Code
    #[arg(long, value_name = "PATH", help_heading = NATIVE)]
    claude_path: Option<PathBuf>,
    /// Run this program as Codex
    #[arg(long, value_name = "PATH", help_heading = NATIVE)]
    codex_path: Option<PathBuf>,
    /// Install this version of the agent in the image [default: latest]
    #[arg(long, short = 'v', value_name = "VERSION", value_parser = version, help_heading = CONTAINERS)]
    harness_version: Option<String>,
    /// Build the image and its base anew
    #[arg(long, help_heading = CONTAINERS)]
    no_cache: bool,
    /// Have the engine use this OCI runtime, such as orka-run
    #[arg(long, value_name = "NAME", help_heading = CONTAINERS)]
    oci_runtime: Option<OsString>,
    /// Keep the container when the agent has ended
    #[arg(long, help_heading = CONTAINERS)]
    preserve_container: bool,
    /// Arguments for the agent
    #[arg(value_name = "ARGS", last = true, help_heading = None::<&str>)]
    pub arguments: Vec<OsString>,
    /// Whether `orka shell` runs the user's shell in the agent's place.
    #[arg(skip)]
    pub is_shell: bool,
}

/// Takes any name, since config.yaml has not been read yet, and offers the built-in ones.
#[derive(Clone)]
struct AgentName;

impl TypedValueParser for AgentName {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        option: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, option, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Agents::built_in_names().map(PossibleValue::new)))
    }
}

const NATIVE: &str = "Native engine";
const CONTAINERS: &str = "Container engines";

fn version(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
    is_plain
        .then(|| text.to_owned())
        .ok_or("give a version or an npm tag, such as 1.2.3 or latest")
}

impl Options {
    /// Keeps the user's relative paths meaning the same when the project is another directory.
    pub fn anchor(&mut self, directory: &std::path::Path) {
        let programs = [
            &mut self.pi_path,
            &mut self.claude_path,
            &mut self.codex_path,
        ]
        .into_iter()
        .flatten();
        let volumes = self.volume.iter_mut().map(|share| &mut share.host);
        for path in volumes.chain(&mut self.file).chain(programs) {
            *path = directory.join(&path);
        }
    }

    pub fn lists_presets(&self) -> bool {
        self.preset.iter().any(|name| name == "list")
    }
}

pub fn main(context: &Context, options: Options) -> Result<u8, Error> {
    let mut unreported = Reporting {
        suggests_volumes: true,
        ..options.reports.reporting(context.dry_run)
    };
    let result = run(context, options, &mut unreported);
    if let (Err(error), Engine::Native) = (&result, context.engine) {
        error.report(&unreported, &context.caller);
    }
    result
}

/// Takes `reporting` once the job is about to run, since the engine writes the report from then on.
fn run(context: &Context, options: Options, reporting: &mut Reporting) -> Result<u8, Error> {
    let caller = &context.caller;
    if options.lists_presets() {
        return Ok(message::print(Presets::load(caller)?.listing()));
    }
    let (agent, configured) = choose_agent(context, options.runtime.as_deref())?;
    let agent = &agent;
    let mut job = options
        .job
        .into_job()
        .map_err(|problem| Error::Refused(problem.into()))?;
    job.reporting = reporting.clone();
    job.shares = options.volume;
    job.allow_nested = options.allow_nested;
    project_settings::apply(
        &context.project_files,
        Subject::Agent,
        &context.given,
        &mut job,
        caller,
    )?;
    Access::gather(&context.trusted_configs(), &options.preset, caller)?.add_to(&mut job);
    job.snapshot = match job.snapshot {
        _ if options.no_snapshot => Snapshotting::Off,
        Snapshotting::Off if !options.is_shell => Snapshotting::ByDefault,
        chosen => chosen,
    };
    let entered = options.worktree.enter(&mut job, caller, context.dry_run);
    let entered = entered.map_err(|error| Error::Refused(error.to_string()))?;
    let entered = entered.as_ref();
    let caller = entered.map_or(caller, |entered| &entered.caller);
    let read_only = options.read_only || job.project == Project::ReadOnly;
    if options.is_shell {
        crate::shell::complete(context, &mut job, options.arguments)?;
        agents::add_trees(&options.file, read_only, &mut job, caller)?;
        let native = Target::Native { oci_runtime: None };
        return run_job(context, entered, &native, job, String::new, reporting);
    }

    let image_options = ImageOptions {
        version: options.harness_version,
        no_cache: options.no_cache,
        oci_runtime: options.oci_runtime.clone(),
        preserve_container: options.preserve_container,
    };
    let setup = Setup::new(context.engine, agent, image_options, &job, caller)?;
    if !context.dry_run {
        setup.build(&job, context.verbosity(), say)?;
        // A killed agent may have refreshed its login, or under an earlier release planted files.
        Run::finish_killed(caller)?;
    }
    let launch = Launch {
        agent,
        engine: context.engine,
        program: match agent.name.as_str() {
            "claude-code" => options.claude_path,
            "codex" => options.codex_path,
            "pi" => options.pi_path,
            _ => None,
        },
        arguments: [configured, options.arguments].concat(),
        files: options.file,
        read_only,
    };
    if !context.dry_run {
        launch.prepare(&job, caller)?;
    }
    launch.complete(&mut job, caller)?;
    let offer = || {
        offer_tasks(
            context,
            caller,
            agent,
            &mut job,
            options.oci_runtime,
            options.task_images.task_image,
        )
    };
    let _service = options.tasks.then(offer).transpose()?;
    run_job(
        context,
        entered,
        &setup.target,
        job,
        || setup.describe(),
        reporting,
    )
}

/// `preparation` is what a dry run prints before the job itself.
fn run_job(
    context: &Context,
    worktree: Option<&Entered>,
    target: &Target,
    job: Job,
    preparation: impl FnOnce() -> String,
    reporting: &mut Reporting,
) -> Result<u8, Error> {
    let timeout = job.timeout;
    let caller = worktree.map_or(&context.caller, |entered| &entered.caller);
    let mut session = target.plan(job, caller)?;
    if context.dry_run {
        return Ok(message::print(
            preparation() + &session.describe(Format::Shell),
        ));
    }
    if context.verbose {
        message::say(session.describe(Format::Shell).trim_end());
    }
    *reporting = Reporting::default();
    worktree.inspect(|entered| entered.keep());
    let outcome = session.run()?;
    if let Some(name) = session.kept_container().filter(|_| !context.quiet) {
        message::say(format_args!("kept the container {name}"));
    }
    Ok(message::ended(outcome, timeout))
}

/// The agent called `name`, and the arguments that the settings files have for it.
fn choose_agent(context: &Context, name: Option<&str>) -> Result<(Agent, Vec<OsString>), Error> {
    let (agents, configs) = (Agents::of(&context.config)?, context.trusted_configs());
    let name = name.unwrap_or(Agents::DEFAULT);
    let name = agents.resolve(name).map_err(|problem| {
        let line_in = |config: &Config| {
            let mut values = config.values("runtime").chain(config.values("harness"));
            let (_, line) = values.find(|(value, _)| value == name)?;
            Some(yaml::at(&config.file, *line, &problem).into())
        };
        let in_file = configs.iter().copied().find_map(line_in);
        in_file.unwrap_or_else(|| Error::Refused(format!("--runtime: {problem}")))
    })?;
    let mut words = Vec::new();
    for config in configs {
        for setting in &config.harness_args {
            let named = agents.resolve(&setting.key);
            if name == named.map_err(|problem| yaml::at(&config.file, setting.line, problem))? {
                words.extend(setting.values.iter().map(|(word, _)| word.into()));
            }
        }
    }
    Ok((agents.take(name)?, words))
}

/// For `--allow-host @NAME`. An error in config.yaml is reported when the file is read for the run.
pub fn hosts_of_users_agent(name: &str) -> Option<Vec<String>> {
    let config = Config::load(&orka_policy::Caller::current().ok()?).ok()?;
    Some(Agents::of(&config).ok()?.take_users(name)?.hosts)
}

#[cfg(not(feature = "native"))]
fn offer_tasks(
    _: &Context,
    _: &orka_policy::Caller,
    _: &Agent,
    _: &mut Job,
    _: Option<OsString>,
    _: Vec<String>,
) -> Result<(), Error> {
    Err(Error::Refused(
        "this build has no Tasks, which need Linux; leave out --tasks".into(),
    ))
}

impl Context {
    /// config.yaml, and then the project's trusted files.
    fn trusted_configs(&self) -> Vec<&Config> {
        let of_project = project_settings::trusted(&self.project_files);
        [&self.config].into_iter().chain(of_project).collect()
    }

    fn verbosity(&self) -> Verbosity {
        match (self.quiet, self.verbose) {
            (true, _) => Verbosity::Quiet,
            (_, true) => Verbosity::Verbose,
            _ => Verbosity::Normal,
        }
    }
}
