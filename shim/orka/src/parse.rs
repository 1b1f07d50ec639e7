//! Parses the command line together with config.yaml.
//!
//! Each setting becomes an option before the user's own. For example, with `net: none` in the file,
//! `orka --net host` is parsed as `orka --net=none --net host`. So one parser checks both, the
//! command line wins, and lists add up.
//!
//! The keys of a trusted `.orka.yaml` that only `orka` has go between the two in the same way. Its
//! other keys are applied to the job, by [`project_settings`].

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, ValueHint};
use orka_cli_common::message;
use orka_cli_common::project_settings::{self, ALLOW_LIST, GivenOptions};
use orka_config::keys::{self, Role};
use orka_config::{Access, Config, Error, Setting, project, yaml};
use orka_engines::Engine;
use orka_engines::agents::{Agents, IMAGE_OPTIONS};
use orka_host::Printable;
use orka_policy::Caller;

use crate::{Cli, Context};

/// Options that would make no sense as a lasting setting.
const NO_KEYS: [&str; 7] = [
    "help",
    "print-license",
    "version",
    "dry-run",
    "explain",
    "report",
    "worktree",
];

/// An error is the status to exit with.
pub fn parse(arguments: &[&OsStr]) -> Result<(Context, Cli), u8> {
    orka_policy::network::Rules::know_agents(crate::agent::hosts_of_users_agent);
    // Building the parser takes longer than any other step before the launch.
    let is_plain = arguments.get(1).is_none_or(|first| *first == "--");
    let mut parser = None;
    let mut cli = Cli::default();
    let mut words: Vec<OsString> = arguments.iter().map(OsString::from).collect();
    let (mut subcommands, mut given) = (Vec::new(), GivenOptions::default());
    if is_plain {
        cli.agent.arguments.extend(words.iter().skip(2).cloned());
    } else {
        let parser = parser.insert(Cli::command());
        let matches = parser
            .try_get_matches_from_mut(arguments)
            .map_err(|error| misuse(&error))?;
        let levels = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
        subcommands.extend(levels.map(|(name, _)| name.to_owned()));
        given = GivenOptions::of(&matches);
        cli = Cli::from_arg_matches(&matches).map_err(|error| message::usage(&error))?;
        #[cfg(feature = "native")]
        if let Some(reordered) = options_before_image(&cli, parser, arguments) {
            return parse(&reordered);
        }
        move_subcommands_first(parser, &subcommands, &mut words);
    }

    let mut caller = Caller::current().map_err(message::fail)?;
    caller.notify = |notice| message::say(notice);
    let first = subcommands.first().map(String::as_str);
    // These must work while config.yaml is broken.
    let config = if matches!(
        first,
        Some("config" | "ps" | "exec" | "diff" | "undo" | "redo" | "allow" | "log")
    ) {
        Config::default()
    } else {
        Config::load(&caller).map_err(message::fail)?
    };
    // The others do not work in the current directory.
    let project_files = match first {
        None | Some("shell" | "task" | "image" | "mcp") => {
            project::find(&caller.current_directory, &caller).map_err(message::fail)?
        }
        _ => Vec::new(),
    };
    let configs = Vec::from_iter(
        [&config]
            .into_iter()
            .chain(project_settings::trusted(&project_files)),
    );
    let configured = configs
        .iter()
        .flat_map(|config| config.values("engine"))
        .last()
        .and_then(|(name, _)| name.parse().ok());
    let scope = Scope {
        runs_agent: matches!(first, None | Some("tmp" | "scratchpad" | "shell")),
        is_native: cli.globals.engine.or(configured).unwrap_or_default() == Engine::Native,
        given: &given,
    };
    let mut settings = Vec::new();
    for config in configs.iter().filter(|config| !config.settings.is_empty()) {
        let parser = parser.get_or_insert_with(Cli::command);
        settings.extend(options_of(config, parser, scope, &caller).map_err(message::fail)?);
    }
    let at = 1 + subcommands.len();
    words.splice(at..at, settings.iter().map(|option| option.word.clone()));
    if let Some(parser) = parser.as_mut().filter(|_| words != arguments) {
        let matches = parser.try_get_matches_from_mut(&words).map_err(|error| {
            first_invalid_setting(&settings, parser).map_or_else(|| misuse(&error), message::fail)
        })?;
        cli = Cli::from_arg_matches(&matches).map_err(|error| message::usage(&error))?;
    }
    let context = Context {
        caller,
        config,
        project_files,
        given,
        engine: cli.globals.engine.unwrap_or_default(),
        dry_run: cli.globals.dry_run,
        quiet: cli.globals.quiet,
        verbose: cli.globals.verbose,
    };
    Ok((context, cli))
}

/// The `arguments` in the usual order, if they are `image run IMAGE --OPTION... -- COMMAND`.
#[cfg(feature = "native")]
fn options_before_image<'a>(
    cli: &Cli,
    parser: &mut clap::Command,
    arguments: &[&'a OsStr],
) -> Option<Vec<&'a OsStr>> {
    fn options_of(cli: &Cli) -> Option<&crate::image::run::Options> {
        match &cli.command {
            Some(crate::Command::Image(crate::image::Command::Run(options))) => Some(options),
            _ => None,
        }
    }
    let reordered = options_of(cli)?.with_options_first(arguments)?;
    match parser.try_get_matches_from_mut(&reordered) {
        Ok(matches) => options_of(&Cli::from_arg_matches(&matches).ok()?)?
            .has_command()
            .then_some(reordered),
        // A bad value is reported, so that the command does not run without that option.
        Err(error) => matches!(
            error.kind(),
            ErrorKind::InvalidValue | ErrorKind::ValueValidation
        )
        .then_some(reordered),
    }
}

/// Moves the subcommands' names to the front, so that options on both sides of them count alike.
fn move_subcommands_first(
    parser: &mut clap::Command,
    subcommands: &[String],
    words: &mut [OsString],
) {
    for (name, place) in subcommands.iter().zip(1..) {
        // The same word can be an option's value.
        let mut lacks_value = |before: &[OsString]| {
            let error = parser.try_get_matches_from_mut(before).err();
            error.is_some_and(|error| error.kind() == ErrorKind::InvalidValue)
        };
        let found = (place..words.len()).find(|&index| {
            let is_alias = name == "scratchpad" && words[index] == "scratch";
            (words[index] == **name || is_alias)
                && (index == place || !lacks_value(&words[..index]))
        });
        words[place..=found.unwrap_or(place)].rotate_right(1);
    }
}

/// `--net` and the allow-list make one choice between them, in which the command line wins. But
/// `net: none` goes with any list, and without it a port would come with the internet.
fn is_overridden(setting: &Setting, given: &GivenOptions) -> bool {
    let is_none = setting.values.iter().any(|(value, _)| value == "none");
    match given.has("net") {
        true => ALLOW_LIST.contains(&setting.key.as_str()),
        false => setting.key == "net" && !is_none && given.has_allow_list(),
    }
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    runs_agent: bool,
    is_native: bool,
    given: &'a GivenOptions,
}

/// An option that a line of a settings file stands for.
struct Configured<'a> {
    word: OsString,
    file: &'a Path,
    line: u64,
}

/// The options that `config` stands for.
fn options_of<'a>(
    config: &'a Config,
    parser: &clap::Command,
    scope: Scope<'_>,
    caller: &Caller,
) -> Result<Vec<Configured<'a>>, Error> {
    let (file, is_projects) = (config.file.as_path(), config.base.is_some());
    let mut options = Vec::new();
    for setting in &config.settings {
        let key = setting.key.as_str();
        if is_projects && keys::find(key).is_none_or(|key| key.role != Role::Agent) {
            continue;
        }
        let Some(option) = parser
            .get_arguments()
            .find(|option| keys_of(option).any(|name| name == key))
        else {
            let known = parser
                .get_arguments()
                .flat_map(keys_of)
                .chain([keys::AGENT_ARGUMENTS, keys::AGENTS]);
            return Err(yaml::at(
                file,
                setting.line,
                yaml::unknown("key", key, known),
            ));
        };
        config.check_shape(setting, matches!(option.get_action(), ArgAction::Append))?;
        let is_passed_over = Access::KEYS.contains(&key)
            || is_overridden(setting, scope.given)
            || scope.is_native && IMAGE_OPTIONS.contains(&key);
        if is_passed_over || !(scope.runs_agent || option.is_global_set()) {
            continue;
        }
        config.check_allow_list(setting)?;
        for &(ref value, line) in &setting.values {
            let mut word = OsString::from(format!("--{key}"));
            if option.get_action().takes_values() {
                let is_path = option.get_value_hint() == ValueHint::AnyPath
                    || is_projects && project::is_path(key, value);
                word.push("=");
                word.push(match is_path {
                    true => config
                        .path(value, caller)
                        .map_err(|problem| config.invalid(key, line, problem))?,
                    false => value.into(),
                });
            } else if !config.is_on(setting)? {
                continue;
            }
            options.push(Configured { word, file, line });
        }
    }
    Ok(options)
}

fn keys_of(option: &Arg) -> impl Iterator<Item = &str> {
    let names = option
        .get_long()
        .into_iter()
        .chain(option.get_all_aliases().unwrap_or_default());
    names.filter(|name| !NO_KEYS.contains(name))
}

/// The error for the first of the settings that the parser refuses, if it refuses one.
fn first_invalid_setting(settings: &[Configured<'_>], parser: &mut clap::Command) -> Option<Error> {
    settings.iter().find_map(|Configured { word, file, line }| {
        let text = parser
            .try_get_matches_from_mut([OsStr::new("orka"), word])
            .err()?
            .to_string();
        let lines = text.trim_start_matches("error: ").lines().map(str::trim);
        let problem: Vec<&str> = lines
            .filter(|line| !line.is_empty() && !line.starts_with("For more"))
            .collect();
        Some(yaml::at(file, *line, Printable(problem.join(" "))))
    })
}

fn misuse(error: &clap::Error) -> u8 {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (word, usage) = (
        context(ContextKind::InvalidArg),
        context(ContextKind::Usage),
    );
    let status = message::usage(error);
    let is_stray = error.kind() == ErrorKind::UnknownArgument;
    if usage.contains("orka exec") {
        if is_stray || error.kind() == ErrorKind::MissingRequiredArgument {
            message::say("put -- before the command");
        }
    } else if is_stray && usage.contains("orka shell") {
        message::say("the shell's own arguments go after --");
    } else if is_stray && usage.contains("<ARGS>") {
        let meant = meant_by(&word);
        message::say(meant.unwrap_or("the agent's own arguments go after --".into()));
    }
    status
}

/// Advice for a stray word that is, or is close to, the name of something.
fn meant_by(word: &str) -> Option<String> {
    let line = match word {
        "cache" | "doctor" | "trust" => format!("orka-run {word}"),
        "completions" | "init" | "man-pages" => format!("orka config {word}"),
        "--ro" => "orka --volume PATH:ro".into(),
        "--rw" => "orka --volume PATH".into(),
        _ if word.starts_with('-') => return None,
        _ if Agents::built_in_names().any(|name| name == word) => format!("orka --runtime {word}"),
        _ => {
            // clap suggests a subcommand only where no argument can take the word.
            let names = clap::Command::new("orka").subcommands(Cli::command().get_subcommands());
            let error = names.try_get_matches_from(["orka", word]).err()?;
            match error.get(ContextKind::SuggestedSubcommand)? {
                ContextValue::Strings(near) => format!("orka {}", near.last()?),
                _ => return None,
            }
        }
    };
    Some(format!(
        "did you mean `{line}`? The agent's own arguments go after --"
    ))
}

#[cfg(test)]
mod tests {
    use orka_config::keys::Shape;

    use super::*;

    #[test]
    fn a_project_takes_every_key_of_config_yaml() {
        for option in Cli::command().get_arguments() {
            let shape = match option.get_action() {
                ArgAction::Append => Shape::List,
                ArgAction::Set => Shape::Value,
                _ => Shape::Switch,
            };
            for name in keys_of(option) {
                assert_eq!(keys::find(name).map(|key| key.shape), Some(shape), "{name}");
            }
        }
    }
}
