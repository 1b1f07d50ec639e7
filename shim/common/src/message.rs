//! Printing the programs' own messages, and choosing the status that they exit with.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use orka_host::Outcome;

/// The status for an error of ours, as opposed to the command's.
pub const OWN_ERROR: u8 = 125;

pub use orka_host::{program_name, say, set_program_name};

/// Says `text`, and returns the status to exit with.
pub fn fail(text: impl Display) -> u8 {
    say(text);
    OWN_ERROR
}

/// Writes to standard output, and returns the status to exit with.
pub fn print(text: impl AsRef<[u8]>) -> u8 {
    let mut out = std::io::stdout();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Ok(()) => 0,
        Err(error) => fail(format_args!(
            "cannot write to standard output: {}",
            orka_host::describe(&error)
        )),
    }
}

/// Shows what clap has to say, which may be help, and returns the status to exit with.
pub fn usage(error: &clap::Error) -> u8 {
    let text = error.to_string();
    match text.strip_prefix("error: ") {
        _ if !error.use_stderr() => print(text),
        Some(problem) => fail(problem.trim_end()),
        None => fail(format_args!("a command is missing\n\n{}", text.trim_end())),
    }
}

/// Says what went wrong, if anything did, and returns the status to exit with.
pub fn status<E: Display>(result: Result<u8, E>, status_of: fn(&E) -> u8) -> u8 {
    result.unwrap_or_else(|error| {
        say(&error);
        status_of(&error)
    })
}

/// Says so if the job timed out, and returns the status to exit with.
pub fn ended(outcome: Outcome, timeout: Option<Duration>) -> u8 {
    if let (Outcome::TimedOut, Some(timeout)) = (outcome, timeout) {
        say(format_args!(
            "timed out after {}",
            humantime::format_duration(timeout)
        ));
    }
    outcome.status()
}
