//! An agent's own sandbox for its commands, which it makes with bubblewrap.
//!
//! That needs user namespaces, and with those a command could get past the shadows and the private
//! copies. So unless the user has allowed them, each agent gets the nearest thing that works.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::{CODEX_BWRAP, Printable, host_path};
use orka_policy::Variable;

use super::definition::InnerSandbox;
use super::places::{self, Places};
use super::{Agent, keys};
use crate::{Engine, Error};

/// Returns the arguments to put before all others.
pub(super) fn adapt(
    places: &mut Places<'_>,
    agent: &Agent,
    engine: Engine,
) -> Result<Vec<OsString>, Error> {
    match (agent.inner_sandbox, engine) {
        _ if places.job.allow_nested => {}
        (Some(InnerSandbox::Codex), Engine::Native) => offer_landlock(places)?,
        (Some(InnerSandbox::Codex), _) => {
            return Ok(vec![
                "-c".into(),
                "sandbox_mode=\"danger-full-access\"".into(),
            ]);
        }
        (Some(InnerSandbox::ClaudeCode), Engine::Native) => hide_bwrap(places, agent)?,
        _ => {}
    }
    Ok(Vec::new())
}

fn search_path(places: &Places<'_>) -> OsString {
    places::variable("PATH", places.job, places.caller)
        .unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into())
}

/// Codex takes the first `bwrap` on its `PATH`. At that path `orka-run` applies Landlock instead.
fn offer_landlock(places: &mut Places<'_>) -> Result<(), Error> {
    let program = std::env::current_exe()
        .unwrap_or_default()
        .with_file_name("orka-run");
    if !program.is_absolute() || !program.is_file() {
        return Err(Error::Refused(format!(
            "Codex needs {} for its own sandbox; keep orka and orka-run in one directory",
            Printable(program)
        )));
    }
    let mut path = OsString::from(Path::new(CODEX_BWRAP).parent().unwrap_or(Path::new("/")));
    path.extend([":".into(), search_path(places)]);
    places.job.variables.push(Variable {
        name: "PATH".into(),
        value: Some(path),
    });
    places.mount(CODEX_BWRAP.into(), Some(program), false);
    Ok(())
}

/// Where Claude Code finds no bubblewrap, it follows its own policy: it asks before each command,
/// or if `sandbox.failIfUnavailable` is set, it does not start. With one that fails, every command would.
fn hide_bwrap(places: &mut Places<'_>, agent: &Agent) -> Result<(), Error> {
    let candidates = std::env::split_paths(&search_path(places))
        .map(|directory| directory.join("bwrap"))
        .collect::<Vec<_>>();
    let mut programs: Vec<PathBuf> = (candidates
        .iter()
        .filter(|path| path.is_absolute() && path.is_file()))
    .filter_map(|path| Some(host_path::resolve(path).ok()?.real))
    // A link to orka-run has other uses.
    .filter(|real| real.ends_with("bwrap") && !places.can_write(real))
    .collect();
    programs.sort();
    programs.dedup();
    for program in programs {
        places.mount(program, Some("/dev/null".into()), false);
    }
    let own = agent
        .directories
        .iter()
        .map(|directory| places.on_host(&directory.path).join("settings.json"));
    let others = [".claude/settings.local.json", ".claude/settings.json"]
        .map(|name| places.caller.current_directory.join(name));
    for file in [PathBuf::from("/etc/claude-code/managed-settings.json")]
        .into_iter()
        .chain(others)
        .chain(own)
    {
        if let Some(is_on) = keys::read_settings(&file)?["sandbox"]["enabled"].as_bool() {
            if is_on {
                (places.caller.notify)(
                    "Claude Code's own sandbox cannot start inside this one, so its rules for files and hosts do not apply; use --shadow and --allow-host instead, or add --allow-nested",
                );
            }
            break;
        }
    }
    Ok(())
}
