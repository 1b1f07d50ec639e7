//! Parses the command line together with config.yaml.
//!
//! Each setting becomes an option before the user's own. For example, with `net: none` in the file,
//! `orka --net host` is parsed as `orka --net=none --net host`. So one parser checks both, the
//! command line wins, and lists add up.

use std::ffi::{OsStr, OsString};

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, ValueHint};
use orka_cli_common::message;
use orka_engines::agents::{Agent, IMAGE_OPTIONS};
use orka_engines::config::{Access, Config, Setting, expand, yaml};
use orka_engines::{Engine, Error};
use orka_host::Printable;
use orka_policy::Caller;

use crate::{Cli, Context};

/// Options that would make no sense as a lasting setting.
const NO_KEYS: [&str; 3] = ["help", "version", "dry-run"];

/// The options of the network's allow-list, as keys and as the parser's ids.
const ALLOW_LIST: [(&str, &str); 3] = [
    ("allow-host", "allow_host"),
    ("allow-port", "allow_port"),
    ("publish", "publish"),
];

/// An error is the status to exit with.
pub fn parse(arguments: &[&OsStr]) -> Result<(Context, Cli), u8> {
    // Building the parser takes longer than any other step before the launch.
    let is_plain = arguments.get(1).is_none_or(|first| *first == "--");
    let mut parser = None;
    let mut cli = Cli::default();
    let mut words: Vec<OsString> = arguments.iter().map(OsString::from).collect();
    let (mut subcommands, mut overridden) = (Vec::new(), Vec::new());
    if is_plain {
        cli.agent.arguments.extend(words.iter().skip(2).cloned());
    } else {
        let parser = parser.insert(Cli::command());
        let matches = parser
            .try_get_matches_from_mut(arguments)
            .map_err(|error| misuse(&error))?;
        let levels = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
        subcommands.extend(levels.map(|(name, _)| name.to_owned()));
        overridden = overridden_keys(&matches);
        cli = Cli::from_arg_matches(&matches).map_err(|error| message::usage(&error))?;
        move_subcommands_first(parser, &subcommands, &mut words);
    }

    let mut caller = Caller::current().map_err(message::fail)?;
    caller.notify = |notice| message::say(notice);
    let first = subcommands.first().map(String::as_str);
    // `orka config` must work while config.yaml is broken.
    let config = if first == Some("config") {
        Config::default()
    } else {
        Config::load(&caller).map_err(message::fail)?
    };
    let mut settings = Vec::new();
    if !config.settings.is_empty() {
        let configured = config
            .values("engine")
            .last()
            .and_then(|(name, _)| name.parse().ok());
        let scope = Scope {
            runs_agent: matches!(first, None | Some("tmp" | "scratchpad")),
            is_native: cli.globals.engine.or(configured).unwrap_or_default() == Engine::Native,
            overridden: &overridden,
        };
        settings = options_of(
            &config,
            parser.get_or_insert_with(Cli::command),
            scope,
            &caller,
        )
        .map_err(message::fail)?;
    }
    let at = 1 + subcommands.len();
    words.splice(at..at, settings.iter().map(|(word, _)| word.clone()));
    if let Some(parser) = parser.as_mut().filter(|_| words != arguments) {
        let matches = parser.try_get_matches_from_mut(&words).map_err(|error| {
            first_invalid_setting(&config, &settings, parser)
                .map_or_else(|| misuse(&error), message::fail)
        })?;
        cli = Cli::from_arg_matches(&matches).map_err(|error| message::usage(&error))?;
    }
    let context = Context {
        caller,
        config,
        engine: cli.globals.engine.unwrap_or_default(),
        dry_run: cli.globals.dry_run,
        quiet: cli.globals.quiet,
        verbose: cli.globals.verbose,
    };
    Ok((context, cli))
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
            words[index] == **name && (index == place || !lacks_value(&words[..index]))
        });
        words[place..=found.unwrap_or(place)].rotate_right(1);
    }
}

/// `--net` and the allow-list make one choice between them, in which the command line wins.
fn overridden_keys(matches: &ArgMatches) -> Vec<&'static str> {
    let is_given = |id| {
        std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1))
            .any(|level| level.try_contains_id(id).unwrap_or(false))
    };
    if is_given("net") {
        ALLOW_LIST.map(|(key, _)| key).into()
    } else {
        Vec::from_iter(
            ALLOW_LIST
                .iter()
                .any(|(_, id)| is_given(id))
                .then_some("net"),
        )
    }
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    runs_agent: bool,
    is_native: bool,
    overridden: &'a [&'a str],
}

/// The options that `config` stands for, each with its line.
fn options_of(
    config: &Config,
    parser: &clap::Command,
    scope: Scope<'_>,
    caller: &Caller,
) -> Result<Vec<(OsString, u64)>, Error> {
    let mut options = Vec::new();
    for Setting {
        key,
        line,
        values,
        is_mapping,
    } in &config.settings
    {
        let Some(option) = parser
            .get_arguments()
            .find(|option| keys_of(option).any(|name| name == key))
        else {
            let known = parser
                .get_arguments()
                .flat_map(keys_of)
                .chain(["harness-args"]);
            return Err(yaml::at(
                &config.file,
                *line,
                yaml::unknown("key", key, known),
            ));
        };
        let takes_list = matches!(option.get_action(), ArgAction::Append);
        if *is_mapping || values.len() > 1 && !takes_list {
            let form = if takes_list {
                "a list, such as [a, b]"
            } else {
                "one value"
            };
            return Err(yaml::at(
                &config.file,
                *line,
                format_args!("{key}: give {form}"),
            ));
        }
        let is_passed_over = Access::KEYS.contains(&key.as_str())
            || scope.overridden.contains(&key.as_str())
            || scope.is_native && IMAGE_OPTIONS.contains(&key.as_str());
        if is_passed_over || !(scope.runs_agent || option.is_global_set()) {
            continue;
        }
        // An empty list would become no option at all, which means the host's whole network.
        if key == "allow-host" && values.is_empty() {
            let problem = "allow-host: the list is empty; for no network write net: none, and for the host's remove this line";
            return Err(yaml::at(&config.file, *line, problem));
        }
        for (value, line) in values {
            let invalid =
                |problem: &str| yaml::at(&config.file, *line, format_args!("{key}: {problem}"));
            let mut word = OsString::from(format!("--{key}"));
            if option.get_action().takes_values() {
                word.push("=");
                word.push(match option.get_value_hint() {
                    ValueHint::AnyPath => {
                        expand(value, caller).map_err(|problem| invalid(&problem))?
                    }
                    _ => value.into(),
                });
            } else {
                match value.to_ascii_lowercase().as_str() {
                    "true" | "yes" | "on" => {}
                    "false" | "no" | "off" => continue,
                    _ => return Err(invalid("write true or false")),
                }
            }
            options.push((word, *line));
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
fn first_invalid_setting(
    config: &Config,
    settings: &[(OsString, u64)],
    parser: &mut clap::Command,
) -> Option<Error> {
    settings.iter().find_map(|(word, line)| {
        let text = parser
            .try_get_matches_from_mut([OsStr::new("orka"), word])
            .err()?
            .to_string();
        let lines = text.trim_start_matches("error: ").lines().map(str::trim);
        let problem: Vec<&str> = lines
            .filter(|line| !line.is_empty() && !line.starts_with("For more"))
            .collect();
        Some(yaml::at(&config.file, *line, Printable(problem.join(" "))))
    })
}

fn misuse(error: &clap::Error) -> u8 {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (word, usage) = (
        context(ContextKind::InvalidArg),
        context(ContextKind::Usage),
    );
    let status = message::usage(error);
    if error.kind() == ErrorKind::UnknownArgument {
        if usage.contains("<ARGS>") {
            let meant = meant_by(&word);
            message::say(meant.unwrap_or("the agent's own arguments go after --".into()));
        } else if usage.contains("-- <COMMAND>") && !word.starts_with('-') {
            message::say("put -- before the command");
        }
    }
    status
}

/// Advice for a stray word that is, or is close to, the name of something.
fn meant_by(word: &str) -> Option<String> {
    let line = match word {
        "doctor" | "trust" => format!("orka-run {word}"),
        "completions" | "init" | "man-pages" => format!("orka config {word}"),
        "--ro" => "orka --volume PATH:ro".into(),
        "--rw" => "orka --volume PATH".into(),
        _ if word.starts_with('-') => return None,
        _ if Agent::named(word).is_some() => format!("orka --runtime {word}"),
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
