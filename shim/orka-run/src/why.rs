//! `orka-run why [OPTIONS] PATH|HOST...`: what a sandbox with these options would see, and why.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Command, value_parser};
use orka_cli_common::message;
use orka_native::Error;
use orka_policy::Caller;

use crate::standalone_options;

/// The sandbox's options that are about running a command.
const NOT_TAKEN: [&str; 4] = ["dry_run", "json", "explain", "report"];

pub fn command() -> Command {
    let sandbox = standalone_options::command();
    let options = sandbox
        .get_arguments()
        .filter(|option| !option.is_positional() && !NOT_TAKEN.contains(&option.get_id().as_str()));
    let subjects = Arg::new("subjects")
        .value_name("PATH|HOST")
        .help("A path, a host with an optional port, or a URL; write ./NAME for a file that does not exist")
        .value_parser(value_parser!(OsString))
        .num_args(1..)
        .required(true);
    Command::new("why")
        .bin_name("orka-run why")
        .about(
            "Say whether a path or a host is visible, by which rule, and which flag changes that",
        )
        .args_override_self(true)
        .args(options)
        .arg(subjects)
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    let matches = match command().try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(error) => return message::usage(&error),
    };
    let subjects = Vec::from_iter(
        matches
            .get_many::<OsString>("subjects")
            .into_iter()
            .flatten(),
    );
    let options = match standalone_options::parse(&as_launch(arguments)) {
        Ok(options) => options,
        Err(error) => return message::usage(&error),
    };
    let answered = Caller::current()
        .map_err(Error::from)
        .and_then(|mut caller| {
            caller.notify = |notice| message::say(notice);
            match options.into_job(&caller) {
                Ok(job) => orka_native::why(&job, &caller, &subjects).map(message::print),
                Err(error) => Ok(message::fail(error)),
            }
        });
    message::status(answered, Error::status)
}

/// The command line of a launch with the same options, so that they mean exactly what they would there.
fn as_launch<'a>(arguments: &[&'a OsStr]) -> Vec<&'a OsStr> {
    let why = command();
    let takes_value = |word: &OsStr| {
        let name = word.to_str().and_then(|word| word.strip_prefix("--"));
        why.get_arguments()
            .any(|option| option.get_long() == name && option.get_action().takes_values())
    };
    let (mut launch, mut words) = (vec![arguments[0]], arguments[1..].iter().copied());
    while let Some(word) = words.next().filter(|word| *word != "--") {
        if word.as_encoded_bytes().starts_with(b"--") {
            launch.push(word);
            launch.extend(takes_value(word).then(|| words.next()).flatten());
        }
    }
    launch.extend(["--", "true"].map(OsStr::new));
    launch
}
