//! `orka image login` and `logout`.

use std::io::{self, IsTerminal};

use clap::Args;
use orka_engines::Error;
use orka_host::{Printable, user_file};
use orka_image::{LoginScope, Progress};

/// Far above the longest token that a registry hands out.
const LONGEST_PASSWORD: u64 = 1 << 20;

#[derive(Debug, Args)]
pub struct Registry {
    /// HOST[:PORT], or HOST/NAMESPACE for a part of it
    #[arg(default_value = "docker.io")]
    registry: String,
}

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    registry: Registry,
    /// The user name; it is asked for otherwise
    #[arg(long, short, value_name = "NAME")]
    username: Option<String>,
    /// Read the password or token from standard input; it is asked for otherwise
    #[arg(long, requires = "username")]
    password_stdin: bool,
    /// It is only here to be refused with a reason.
    #[arg(long, short, hide = true)]
    password: Option<String>,
}

pub fn log_in(options: Options, progress: &dyn Progress) -> Result<String, Error> {
    let scope = LoginScope::parse(&options.registry.registry)?;
    if options.password.is_some() {
        return Err(Error::Refused(
            "other users can read a command's arguments; pipe the password to --password-stdin"
                .into(),
        ));
    }
    if !options.password_stdin && !io::stdin().is_terminal() {
        return Err(Error::Refused(
            "there is no terminal to ask on; add --username NAME --password-stdin".into(),
        ));
    }
    let read = || {
        let user = options.username.map_or_else(|| ask("Username"), Ok)?;
        let password = match options.password_stdin {
            true => String::from_utf8(user_file::read_to_limit(io::stdin(), 0, LONGEST_PASSWORD)?)
                .map_err(|_| io::Error::other("it is not UTF-8"))?,
            false => ask_unseen("Password")?,
        };
        Ok((user, password))
    };
    let (user, password) = read().map_err(Error::io("read a login from", "standard input"))?;
    let password = password
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    let file = scope.log_in(user.trim(), password, progress)?;
    Ok(format!("logged in; the login is in {}\n", Printable(file)))
}

pub fn log_out(options: &Registry, progress: &dyn Progress) -> Result<String, Error> {
    let files = LoginScope::parse(&options.registry)?.log_out(progress)?;
    let line = |file| format!("removed the login from {}\n", Printable(file));
    Ok(files.into_iter().map(line).collect())
}

fn ask(question: &str) -> io::Result<String> {
    eprint!("{question}: ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map(|_| answer)
}

fn ask_unseen(question: &str) -> io::Result<String> {
    Ok(dialoguer::Password::new()
        .with_prompt(question)
        .interact()?)
}
