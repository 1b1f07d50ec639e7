//! `orka-run [GLOBAL OPTIONS] VERB ...`: the OCI runtime, with runc's command line.

mod criu;
pub mod description;
mod events;
mod exec;
mod inspect;
mod lifecycle;
mod list;
mod log;
mod ps;
mod update;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum};
use orka_cli_common::message;
use orka_host::Printable;
use orka_oci::{CgroupManager, Error, Runtime};
use orka_runtime::cgroup::Session;
use orka_runtime::{Step, advice, own_binary};

use log::Log;

type Handler = fn(&Invocation<'_>) -> Result<u8, VerbError>;

const VERBS: [(&str, Handler); 17] = [
    ("create", lifecycle::create),
    ("start", lifecycle::start),
    ("run", lifecycle::run),
    ("state", inspect::state),
    ("kill", lifecycle::kill),
    ("delete", lifecycle::delete),
    ("exec", exec::exec),
    ("list", list::list),
    ("ps", ps::ps),
    ("pause", lifecycle::pause),
    ("resume", lifecycle::resume),
    ("update", update::update),
    ("events", events::events),
    ("spec", inspect::spec),
    ("features", inspect::features),
    ("checkpoint", criu::checkpoint),
    ("restore", criu::restore),
];

const OPTIONS_WITH_VALUES: [&str; 5] = [
    "--root",
    "--log",
    "--log-format",
    "--cgroup-manager",
    "--rootless",
];
const SWITCHES: [&str; 2] = ["--debug", "--systemd-cgroup"];

const AFTER_HELP: &str = "\
Verbs: create, start, run, state, kill, delete, exec, list, ps, pause, resume, update, events,
checkpoint, restore, spec, features. See orka-run VERB --help.";

/// Run OCI containers, as runc and crun do
#[derive(Debug, Default, Parser)]
#[command(name = "orka-run", override_usage = "orka-run [OPTIONS] VERB ...", after_help = AFTER_HELP, args_override_self = true)]
struct Globals {
    /// Keep containers' state here [default: /run/orka-run, or $XDG_RUNTIME_DIR/orka-run]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Append warnings and errors to this file
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The form of warnings and errors [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<log::Format>,
    /// Log each verb and its result
    #[arg(long)]
    debug: bool,
    /// The same as --cgroup-manager systemd
    #[arg(long)]
    systemd_cgroup: bool,
    /// Who makes a new container's cgroup [default: cgroupfs]
    #[arg(long, value_name = "MANAGER")]
    cgroup_manager: Option<Manager>,
    /// Whether systemd's scopes are the user's [default: auto]
    #[arg(long, value_name = "BOOL")]
    rootless: Option<Rootless>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Manager {
    Cgroupfs,
    Systemd,
    Disabled,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Rootless {
    True,
    False,
    Auto,
}

/// What a verb's handler is given: the global options and its own arguments.
struct Invocation<'a> {
    globals: &'a Globals,
    /// From the verb on.
    words: &'a [&'a OsStr],
    warn: orka_oci::Warn<'a>,
}

/// Why a verb did not finish.
enum VerbError {
    /// The arguments could not be parsed, or they ask for help.
    Usage(clap::Error),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for VerbError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

fn refusal(text: impl ToString) -> VerbError {
    VerbError::Failed(Error::Other(text.to_string()))
}

impl Invocation<'_> {
    /// Parses the verb's arguments. Only its own parser is built, because building one takes a
    /// noticeable part of a launch's time.
    fn parse<T: Parser>(&self) -> Result<T, VerbError> {
        let name = format!("orka-run {}", self.words[0].display());
        let matches = T::command()
            .bin_name(name)
            .args_override_self(true)
            .try_get_matches_from(self.words);
        matches
            .and_then(|mut matches| T::from_arg_matches_mut(&mut matches))
            .map_err(VerbError::Usage)
    }

    fn runtime(&self) -> Result<Runtime<'_>, Error> {
        let root = self
            .globals
            .root
            .clone()
            .map_or_else(Runtime::default_root, Ok)?;
        Ok(Runtime {
            root,
            warn: self.warn,
        })
    }

    fn cgroup_manager(&self) -> CgroupManager {
        let session = match self.globals.rootless {
            Some(Rootless::True) => Session::User,
            Some(Rootless::False) => Session::System,
            Some(Rootless::Auto) | None => Session::OfCaller,
        };
        match (self.globals.cgroup_manager, self.globals.systemd_cgroup) {
            (Some(Manager::Disabled), _) => CgroupManager::Disabled,
            (Some(Manager::Systemd), _) | (None, true) => CgroupManager::Systemd(session),
            (Some(Manager::Cgroupfs), _) | (None, false) => CgroupManager::Cgroupfs,
        }
    }
}

fn handler_of(word: &OsStr) -> Option<Handler> {
    VERBS
        .iter()
        .find(|(verb, _)| word == *verb)
        .map(|&(_, handler)| handler)
}

pub fn is_meant(arguments: &[&OsStr]) -> bool {
    let Some(first) = arguments.get(1).and_then(|first| first.to_str()) else {
        return false;
    };
    let name = first.split('=').next().unwrap_or(first);
    handler_of(first.as_ref()).is_some()
        || OPTIONS_WITH_VALUES.contains(&name)
        || SWITCHES.contains(&name)
        // With more after it, `-v` is Docker's option for a volume.
        || is_version(first.as_ref()) && (first != "-v" || arguments.len() == 2)
}

fn is_version(word: &OsStr) -> bool {
    word == "--version" || word == "-v"
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    let mut verb_at = 1;
    while let Some(option) = arguments
        .get(verb_at)
        .filter(|word| word.as_encoded_bytes().starts_with(b"-"))
    {
        if is_version(option) {
            // Docker looks for the word "version".
            return message::print(format!(
                "orka-run version {}\nspec: {}\n",
                env!("CARGO_PKG_VERSION"),
                orka_oci::SPEC_VERSION
            ));
        }
        verb_at += 1 + usize::from(OPTIONS_WITH_VALUES.iter().any(|name| option == name));
    }
    let (options, words) = arguments.split_at(verb_at.min(arguments.len()));
    let verb = words.first().copied().unwrap_or_default();
    // This comes first, since protecting the binary may execute the program again.
    let launches = ["create", "run", "exec"].iter().any(|name| verb == *name);
    let protected = if launches {
        own_binary::protect(arguments)
    } else {
        Ok(())
    };

    let globals = match options {
        [_] => Ok(Globals::default()),
        _ => Globals::try_parse_from(options),
    };
    let globals = match globals {
        Ok(globals) => globals,
        Err(error) => return message::usage(&error).min(1),
    };
    let Some(log) = Log::open(
        globals.log.as_deref(),
        globals.log_format.unwrap_or_default(),
    ) else {
        return 1;
    };
    let invocation = Invocation {
        globals: &globals,
        words,
        warn: &|text| log.note("warning", text),
    };
    let result = protected
        .map_err(VerbError::from)
        .and_then(|()| match handler_of(verb) {
            Some(handler) => handler(&invocation),
            None if words.is_empty() => Err(refusal(format_args!(
                "no verb given. {}",
                AFTER_HELP.replace('\n', " ")
            ))),
            None => Err(refusal(format_args!(
                "unknown verb {verb:?}. {}",
                AFTER_HELP.replace('\n', " ")
            ))),
        });
    let status = result.unwrap_or_else(|stop| {
        match stop {
            VerbError::Usage(help) if !help.use_stderr() => return message::usage(&help),
            VerbError::Usage(error) => {
                log.error(error.to_string().trim_start_matches("error: ").trim_end())
            }
            VerbError::Failed(error) => log.error(&message_for_engine(&error)),
        }
        let names_bundle = |word: &&OsStr| {
            let word = word.to_string_lossy();
            word.starts_with("-b") || word.starts_with("--bundle")
        };
        if verb == "run" && !words.iter().any(names_bundle) && !Path::new("config.json").exists() {
            message::say(
                "`run` is for an OCI bundle; to sandbox a command, write orka-run -- COMMAND",
            );
        }
        // A failed `exec` exits with 255, as in runc, so that it is not taken for the process's own
        // status.
        if verb == "exec" { 255 } else { 1 }
    });
    if globals.debug {
        log.note(
            "debug",
            &format!("{} ended with status {status}", Printable(verb)),
        );
    }
    status
}

/// The message for an error. A failed execve is worded as Go words it, because Podman and Docker
/// choose between the statuses 126 and 127 by that text.
fn message_for_engine(error: &Error) -> String {
    match error {
        Error::Launch(failure) if failure.step == Step::Exec => {
            let reason = match failure.errno {
                // The program was found, and the detail says what else can be missing.
                libc::ENOENT if !failure.detail.is_empty() => {
                    let [program, detail] = [&failure.subject, &failure.detail].map(Printable);
                    return format!("exec {program}: no such file or directory ({detail})");
                }
                libc::ENOENT | libc::ENOTDIR => "executable file not found in $PATH".to_owned(),
                errno => orka_host::strerror(errno).to_lowercase(),
            };
            format!("exec: \"{}\": {reason}", Printable(&failure.subject))
        }
        // The remedies of other steps speak of the standalone sandbox's options.
        Error::Launch(failure)
            if matches!(
                failure.step,
                Step::Kernel | Step::Clone | Step::MapUsers | Step::MapGroups
            ) =>
        {
            advice::remedy(failure).map_or_else(
                || failure.to_string(),
                |remedy| format!("{failure}: {remedy}"),
            )
        }
        _ => error.to_string(),
    }
}
