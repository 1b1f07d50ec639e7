//! `orka-run doctor`: starts real sandboxes, and says what works here and how to fix the rest.

use std::ffi::OsStr;
use std::fmt::{Display, Write};

use clap::{Command, CommandFactory, Parser};
use orka_cli_common::message;
use orka_native::Session;
use orka_policy::{Caller, Job, Limits, Network};
use orka_runtime::{Enforcement, Kernel};

const APPARMOR_PROFILE: &str = include_str!("../orka-run.apparmor");

const LINKED_DYNAMICALLY: &str = "dynamically linked, which is as safe but slower to start
  for a static one, unset RUSTFLAGS and run `cargo install --locked --path .` in a checkout";

const THROUGH_PROXY: &str =
    "a namespace of its own, and an HTTP proxy in place of transparent connections
  this is as safe, but a program that ignores http_proxy, such as ssh, has no network
  the kernel or an outer sandbox denies routes, raw sockets or IP_TRANSPARENT in a new namespace";

const NO_SOCK_DIAG: &str = "show on the host only with --publish
  the kernel cannot list sockets; load its module tcp_diag";

/// Check what this machine supports; the status is 1 if the default sandbox cannot start
#[derive(Debug, Parser)]
#[command(name = "doctor", bin_name = "orka-run doctor")]
struct Options {
    /// Print an AppArmor profile that lets this program make user namespaces
    #[arg(long)]
    apparmor_profile: bool,
}

pub fn command() -> Command {
    Options::command()
}

pub fn main(arguments: &[&OsStr]) -> u8 {
    match Options::try_parse_from(arguments) {
        Err(error) => message::usage(&error),
        Ok(Options {
            apparmor_profile: true,
        }) => print_apparmor_profile(),
        Ok(_) => examine(),
    }
}

fn examine() -> u8 {
    let mut report = String::new();
    let mut line = |verdict: &str, topic: &str, text: &dyn Display| {
        let _ = writeln!(
            report,
            "{verdict:<5} {topic}: {}",
            text.to_string().replace("\n  ", "\n      ")
        );
    };
    line("ok", "kernel", &Kernel::running().release);
    if cfg!(target_feature = "crt-static") {
        line("ok", "program", &"statically linked");
    } else {
        line("warn", "program", &LINKED_DYNAMICALLY);
    }
    let internet = try_sandbox(Job::default());
    let on_host = || Job {
        network: Network::Host,
        ..Job::default()
    };
    // A second try tells whether the network is all that is missing.
    let without_network = internet.is_err().then(|| try_sandbox(on_host()));
    match without_network.as_ref().unwrap_or(&internet) {
        Err(problem) => line("FAIL", "sandbox", problem),
        Ok(session) => {
            let landlock = &session.landlock();
            line(
                "ok",
                "sandbox",
                &"namespaces, mounts, no capabilities, seccomp",
            );
            let words = orka_native::landlock_in_words(*landlock);
            match landlock_remedy(*landlock) {
                None => line("ok", "Landlock", &words),
                Some(remedy) => line("warn", "Landlock", &format_args!("{words}\n  {remedy}")),
            }
            match &internet {
                Ok(session) if session.has_fallen_back_to_proxy() => {
                    line("warn", "network", &THROUGH_PROXY)
                }
                Ok(_) => line(
                    "ok",
                    "network",
                    &"a namespace of its own, whose connections need no proxy setting",
                ),
                Err(problem) => line(
                    "FAIL",
                    "network",
                    &format_args!("{problem}\n  only --net host works here"),
                ),
            }
            match orka_native::egress::can_find_listeners() {
                true => line(
                    "ok",
                    "listening ports",
                    &"show on the host's loopback by themselves",
                ),
                false => line("warn", "listening ports", &NO_SOCK_DIAG),
            }
            let limits = Limits {
                memory: Some(1 << 30),
                cpus: Some(1.0),
                pids: Some(100),
            };
            match try_sandbox(Job {
                limits,
                ..on_host()
            }) {
                Ok(_) => line("ok", "--memory, --cpus, --pids", &"enforced by a cgroup"),
                Err(problem) => line("warn", "--memory, --cpus, --pids", &problem),
            }
        }
    }
    message::print(report).max(internet.is_err().into())
}

fn landlock_remedy(landlock: Enforcement) -> Option<&'static str> {
    match landlock {
        Enforcement { abi: 0, .. } => Some(
            "the sandbox runs without its second wall; add landlock to the kernel's lsm= boot parameter",
        ),
        Enforcement {
            filesystem: false, ..
        } => Some("filesystem rules need Linux 5.19, and scopes 6.12"),
        Enforcement { scopes: false, .. } => Some(
            "scopes need Linux 6.12; until then, a command with --net host can reach the host's abstract sockets",
        ),
        _ => None,
    }
}

/// Runs `true` under `job`'s options, away from any project.
fn try_sandbox(job: Job) -> Result<Session, String> {
    let job = Job {
        command: vec!["true".into()],
        ..job
    };
    let mut caller = Caller::current().map_err(|error| error.to_string())?;
    caller.current_directory = "/".into();
    let mut session = Session::new(job, &caller).map_err(|error| error.to_string())?;
    match session.run().map_err(|error| error.to_string())?.status() {
        0 => Ok(session),
        status => Err(format!("`true` exited with status {status} in the sandbox")),
    }
}

fn print_apparmor_profile() -> u8 {
    let program = std::env::current_exe()
        .ok()
        .and_then(|path| path.into_os_string().into_string().ok());
    // AppArmor reads the path as a pattern, in which these are not plain text.
    match program
        .filter(|path| !path.contains(|c: char| c.is_control() || "\"\\*?[]{}^@".contains(c)))
    {
        Some(path) => message::print(APPARMOR_PROFILE.replace("/usr/{,local/}bin/orka-run", &path)),
        None => message::fail(
            "this program's path cannot be written in an AppArmor profile; install it in /usr/local/bin",
        ),
    }
}
