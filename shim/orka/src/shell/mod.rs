//! `orka shell`: the user's shell in a new sandbox, with a prompt that says so.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use clap::{Arg, Args};
use orka_cli_common::message;
use orka_config::keys::{self, Role};
use orka_engines::{Engine, Error};
use orka_host::Printable;
use orka_policy::{Job, Variable};

use crate::Context;

/// Where the start-up files are in the sandbox. Each reads the user's own, if that is shared.
const DIRECTORY: &str = "/run/orka/shell";

/// Of the keys that only `orka` has, those that are not about the agent.
const ALSO_FOR_SHELL: [&str; 4] = ["engine", "quiet", "verbose", "file"];

#[derive(Debug, Args)]
#[group(skip)]
#[command(mut_args = adapt)]
pub struct Options<OfAgent: Args> {
    /// config.yaml may name any of these, so the agent's own are accepted from there, and unused.
    #[command(flatten)]
    pub sandbox: OfAgent,
}

fn is_for_agents(option: &str) -> bool {
    keys::find(option).is_some_and(|key| key.role == Role::Agent)
        && !ALSO_FOR_SHELL.contains(&option)
}

fn adapt(option: Arg) -> Arg {
    match option.get_long().map(is_for_agents) {
        Some(true) => option.hide(true),
        Some(false) => option,
        None => option.help("Arguments for the shell"),
    }
}

/// Gives `job` the shell as its command.
pub fn complete(context: &Context, job: &mut Job, arguments: Vec<OsString>) -> Result<(), Error> {
    if context.engine != Engine::Native {
        return Err(Error::Refused(format!(
            "orka shell runs your own shell, which the {} engine does not have; add --engine native, or join an agent's container with orka exec -- sh",
            context.engine
        )));
    }
    let mut names = keys::all().map(|key| key.name);
    if let Some(name) = names.find(|name| is_for_agents(name) && context.given.has(name)) {
        return Err(Error::Refused(format!(
            "orka shell starts no agent, so --{name} cannot apply; leave it out"
        )));
    }
    let chosen = context.caller.variable("SHELL");
    let shell = Path::new(
        chosen
            .filter(|path| !path.is_empty())
            .unwrap_or("/bin/sh".as_ref()),
    );
    let mut add_file = |name: &str, content: &str| {
        let path = Path::new(DIRECTORY).join(name);
        job.internal_files.push((path.clone(), content.into()));
        path
    };
    let mut words: Vec<OsString> = Vec::new();
    let mut variable = None;
    match shell.file_name().and_then(|name| name.to_str()) {
        Some("bash") => {
            let file = add_file("bashrc", include_str!("bashrc"));
            words = vec!["--rcfile".into(), file.into()];
        }
        Some("zsh") => {
            add_file(".zshrc", include_str!("zshrc"));
            variable = Some(("ZDOTDIR", DIRECTORY));
        }
        Some("fish") => {
            let file = add_file("prompt.fish", include_str!("prompt.fish"));
            words = vec![format!("--init-command=source {}", file.display()).into()];
        }
        Some("sh" | "ash" | "dash" | "ksh" | "mksh") => {
            let is_root = context.caller.uid == 0;
            variable = Some(("PS1", if is_root { "(orka) # " } else { "(orka) $ " }));
        }
        _ if context.quiet || context.dry_run || !std::io::stdin().is_terminal() => {}
        _ => message::say(format_args!(
            "{} runs in a sandbox, although its prompt does not say so",
            Printable(shell)
        )),
    }
    // The user's own --env comes later, and so wins.
    let variable = variable.map(|(name, value)| Variable {
        name: name.into(),
        value: Some(value.into()),
    });
    job.variables.splice(..0, variable);
    job.command = [vec![shell.into()], words, arguments].concat();
    Ok(())
}
