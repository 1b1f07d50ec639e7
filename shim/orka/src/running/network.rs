//! `orka allow` and `orka log`: the commands for a sandbox's network.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use clap::Args;
use orka_cli_common::message;
use orka_host::{Printable, describe};
use orka_native::control::{self, Destinations, Entry, Event};
use orka_policy::network::{Rule, Rules, parse_authority, parse_port};

use super::find::{self, in_words, list};
use crate::Context;

const WHICH_HAVE_NONE: &str =
    "there are no rules and no log with --net host, with --net none, or on a container engine";

#[derive(Debug, Args)]
pub struct Allow {
    /// The sandbox's id, which orka ps shows [default: the one that runs in this project]
    #[arg(long, value_name = "ID")]
    sandbox: Option<String>,
    /// A rule or a list as for --allow-host, or a port of the host's loopback as for --allow-port
    #[arg(value_name = "HOST[:PORT]|PORT", required = true, value_parser = Destination::parse)]
    destinations: Vec<Destination>,
}

#[derive(Clone, Debug)]
enum Destination {
    Hosts(Vec<Rule>),
    Port(u16),
}

impl Destination {
    fn parse(text: &str) -> Result<Self, String> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self::Port(parse_port(text)?));
        }
        match parse_authority(text) {
            Ok((host, Some(port))) if host.is_localhost() => Ok(Self::Port(port)),
            _ => match text.parse::<Rules>() {
                Ok(rules) => Ok(Self::Hosts(Rules::flatten(vec![rules]))),
                Err(error) => Err(error.to_string()),
            },
        }
    }
}

#[derive(Debug, Args)]
pub struct Log {
    /// The sandbox's id [default: the one that runs in this project, or else its last run]
    id: Option<String>,
    /// Print each entry as a line of JSON
    #[arg(long)]
    json: bool,
}

pub fn allow(context: &Context, options: Allow) -> u8 {
    let id = options.sandbox.as_deref();
    let sandbox = match find::running(context, id, |one| one.header.has_log(), "--sandbox ID") {
        Ok(sandbox) => sandbox,
        Err(problem) => return message::fail(problem),
    };
    let name = in_words(&sandbox);
    if !sandbox.header.has_log() {
        return message::fail(format_args!(
            "cannot widen the sandbox {name}: {WHICH_HAVE_NONE}"
        ));
    }
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for destination in options.destinations {
        match destination {
            Destination::Hosts(rules) => hosts.extend(rules.iter().map(Rule::to_string)),
            Destination::Port(port) => ports.push(port),
        }
    }
    let on_host = ports.iter().map(|port| format!("localhost:{port}"));
    let all = hosts
        .iter()
        .cloned()
        .chain(on_host)
        .collect::<Vec<_>>()
        .join(", ");
    if context.dry_run {
        return message::print(format!("would let the sandbox {name} reach {all}\n"));
    }
    match control::allow(&sandbox, Destinations { hosts, ports }) {
        Ok(()) if context.quiet => 0,
        Ok(()) => message::print(format!("the sandbox {name} can now reach {all}\n")),
        Err(error) => message::fail(format_args!(
            "cannot widen the sandbox {name}: {}",
            Printable(describe(&error))
        )),
    }
}

pub fn log(context: &Context, options: Log) -> u8 {
    let mut found = find::all(context, options.id.as_deref());
    found.retain(|sandbox| sandbox.header.has_log());
    let mut found = found.into_iter();
    let Some(sandbox) = found.next() else {
        return match options.id {
            Some(id) => message::fail(format_args!(
                "there is no log of a sandbox with the id {}",
                Printable(id)
            )),
            None => message::fail(format_args!("this project has no log; {WHICH_HAVE_NONE}")),
        };
    };
    let others = list(found.as_slice().iter().filter(|other| other.is_running));
    if !others.is_empty() {
        message::say(format_args!("also running in this project: {others}"));
    }
    let mut text = String::new();
    if !options.json {
        let state = if sandbox.is_running {
            "running"
        } else {
            "ended"
        };
        let _ = writeln!(
            text,
            "sandbox {}, started {}, {state}",
            in_words(&sandbox),
            time(sandbox.header.time)
        );
    }
    for entry in sandbox.entries() {
        text += &match options.json {
            true => serde_json::to_string(&entry).unwrap_or_default(),
            false => as_line(&entry),
        };
        text.push('\n');
    }
    message::print(text)
}

fn time(milliseconds: u64) -> impl std::fmt::Display {
    // The formatter fails after the year 9999, which only a damaged file can name.
    let since = Duration::from_millis(milliseconds.min(250_000_000_000_000));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since)
}

fn as_line(entry: &Entry) -> String {
    let event = match entry.event {
        Event::Connected => "connected",
        Event::Refused => "refused",
        Event::Failed => "failed",
        Event::Listening => "listening",
        Event::Allowed => "allowed",
        Event::Full => "full",
    };
    let (subject, detail) = (Printable(&entry.subject), Printable(&entry.detail));
    format!("{}  {event:<9}  {subject}  {detail}", time(entry.time))
        .trim_end()
        .to_owned()
}
