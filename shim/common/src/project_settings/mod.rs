//! Applies the settings of a project's `.orka.yaml` files to a job.
//!
//! A setting that *tightens* leaves the job with no more than it had before, and applies at once.
//! Any other *waits* until the user trusts the file. So it depends on the earlier settings which is
//! which. With `timeout: 10m` in config.yaml:
//!
//! | In `.orka.yaml` | Until it is trusted | Then |
//! |---|---|---|
//! | `timeout: 5m` | 5m | 5m |
//! | `timeout: 1h` | 10m | 1h |
//!
//! An option on the command line wins in both cases, and lists add up.

mod given;
mod network;
mod value;

use std::path::PathBuf;

use orka_config::keys::{self, Role, Shape};
use orka_config::{Config, Error, ProjectFile, Setting, project};
use orka_host::Printable;
use orka_policy::secrets::SecretVariable;
use orka_policy::{Caller, Job, Project, SettingsFile, Snapshotting};

use crate::{job_options, limits};
use network::NetworkSettings;
use value::parse_each;

pub use given::{ALLOW_LIST, GivenOptions};

/// What the job runs, which decides the keys that count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Command,
    Agent,
    Task,
}

/// Applies `files` to a `job` that has all other options, and tells the user which settings wait.
///
/// The caller is left with the keys of [`orka_config::Access`] and of [`Role::Agent`], for which it
/// reads the [`trusted`] files.
pub fn apply(
    files: &[ProjectFile],
    subject: Subject,
    given: &GivenOptions,
    job: &mut Job,
    caller: &Caller,
) -> Result<(), Error> {
    for file in files {
        let mut waiting = apply_one(file, subject, given, job, caller)?;
        if subject == Subject::Agent && !file.is_trusted && !file.config.harness_args.is_empty() {
            waiting.push(keys::AGENT_ARGUMENTS);
        }
        if !waiting.is_empty() {
            let path = Printable(&file.config.file);
            (caller.notify)(&format!(
                "not applied, because they could widen the sandbox: {}; read the file, then run: orka-run trust {path}",
                waiting.join(", ")
            ));
        }
    }
    Ok(())
}

/// The settings of those `files` that are trusted.
pub fn trusted(files: &[ProjectFile]) -> impl Iterator<Item = &Config> {
    files
        .iter()
        .filter(|file| file.is_trusted)
        .map(|file| &file.config)
}

/// Refuses a file with a value that no run could use.
pub fn check(file: &ProjectFile, caller: &Caller) -> Result<(), Error> {
    let given = GivenOptions::default();
    apply_one(file, Subject::Command, &given, &mut Job::default(), caller).map(drop)
}

/// Returns the keys that wait.
fn apply_one<'a>(
    file: &'a ProjectFile,
    subject: Subject,
    given: &GivenOptions,
    job: &mut Job,
    caller: &Caller,
) -> Result<Vec<&'a str>, Error> {
    let (config, mut waiting) = (&file.config, Vec::new());
    let mut record = SettingsFile {
        path: config.file.clone(),
        shadows: Vec::new(),
        confines: false,
    };
    let mut network = NetworkSettings::default();
    for (setting, role) in file.settings() {
        let key = setting.key.as_str();
        let counts = match role {
            Role::Confines => true,
            Role::Grants => subject != Subject::Task,
            Role::GrantsToCommand => subject == Subject::Command,
            Role::Agent => subject == Subject::Agent,
        };
        let is_switch = keys::find(key).is_some_and(|key| key.shape == Shape::Switch);
        if !counts || setting.values.is_empty() || is_switch && !config.is_on(setting)? {
            continue;
        }
        record.confines |= role == Role::Confines || key == "seccomp-profile";
        let entry = Entry {
            file,
            setting,
            is_given: given.has(key),
        };
        let is_applied = match key {
            "shadow" => entry.add_shadows(&mut record.shadows),
            "timeout" => entry.set_limit(&mut job.timeout, job_options::duration)?,
            "memory" => entry.set_limit(&mut job.limits.memory, limits::size)?,
            "cpus" => entry.set_limit(&mut job.limits.cpus, limits::cpus)?,
            "pids" => entry.set_limit(&mut job.limits.pids, limits::pids)?,
            "read-only" => {
                job.project = Project::ReadOnly;
                true
            }
            "discard-writes" => {
                job.discard_writes = true;
                true
            }
            "snapshot" => {
                if subject != Subject::Task {
                    job.snapshot = Snapshotting::Required;
                }
                true
            }
            _ if key == "net" || ALLOW_LIST.contains(&key) => {
                network.add(config, setting).map(|()| true)?
            }
            _ if file.is_trusted => entry.grant(job, caller).map(|()| true)?,
            _ => false,
        };
        waiting.extend((!is_applied).then_some(key));
    }
    waiting.extend(network.apply(&mut job.network, file.is_trusted, given));
    job.read_only.push(config.file.clone());
    job.read_only
        .extend(file.named_files.iter().filter(|_| file.is_trusted).cloned());
    job.settings_files.push(record);
    Ok(waiting)
}

/// A setting that has a value, in its file.
struct Entry<'a> {
    file: &'a ProjectFile,
    setting: &'a Setting,
    /// Whether the command line has the same option.
    is_given: bool,
}

impl Entry<'_> {
    /// Returns false if a negation is left out.
    fn add_shadows(&self, shadows: &mut Vec<(String, usize)>) -> bool {
        let patterns = self.setting.values.iter();
        let patterns =
            patterns.filter(|(pattern, _)| self.file.is_trusted || !pattern.starts_with('!'));
        shadows.extend(patterns.map(|(pattern, line)| (pattern.clone(), *line as usize)));
        shadows.len() == self.setting.values.len()
    }

    /// Returns false if the value waits, because it is above the `limit` that there is.
    fn set_limit<T: PartialOrd + Copy>(
        &self,
        limit: &mut Option<T>,
        parser: fn(&str) -> Result<T, &'static str>,
    ) -> Result<bool, Error> {
        let wanted = parse_each(&self.file.config, self.setting, parser)?.pop();
        if self.is_given {
            return Ok(true);
        }
        let is_allowed = self.file.is_trusted || limit.is_none() || wanted <= *limit;
        if is_allowed {
            *limit = wanted;
        }
        Ok(is_allowed)
    }

    /// Applies a trusted setting that widens the job.
    fn grant(&self, job: &mut Job, caller: &Caller) -> Result<(), Error> {
        let (config, key) = (&self.file.config, self.setting.key.as_str());
        let paths = || {
            parse_each(config, self.setting, |value| {
                match project::is_path(key, value) {
                    true => config.path(value, caller),
                    false => Ok(PathBuf::from(value)),
                }
            })
        };
        match key {
            "repo" => job.whole_repository = true,
            "git-history" => job.git_history = true,
            "git-credentials" => job.credentials.git = true,
            "registry-credentials" => job.credentials.registries = true,
            "sign" => job.credentials.signing = true,
            "allow-nested" => job.allow_nested = true,
            "secret" => job.secret_variables.extend(parse_each(
                config,
                self.setting,
                SecretVariable::parse,
            )?),
            "device" => job.devices.extend(paths()?),
            "workdir" if !self.is_given => job.workdir = paths()?.pop(),
            "seccomp-profile" if !self.is_given => job.seccomp_profile = paths()?.pop(),
            _ => {}
        }
        Ok(())
    }
}
