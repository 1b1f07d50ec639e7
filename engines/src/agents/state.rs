//! An agent's own files: writable, except for those that would make it run something on the host.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, is_within};
use orka_host::{Printable, user_file};
use orka_policy::merged_file::{self, MergedFile};
use orka_policy::view::shares;
use orka_policy::{Caller, InternalMount, Job, PendingWrite};

use super::catalog::{Agent, Rule};
use crate::Error;

const SCRIPT_EXTENSIONS: [&str; 8] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb"];

struct Builder<'a> {
    job: &'a mut Job,
    caller: &'a Caller,

    /// The real paths of the project and the volumes, where they are writable.
    writable: Vec<PathBuf>,
    /// The agent's directory as the sandbox names it, and its real path.
    directory: (PathBuf, PathBuf),
}

/// Adds the agent's mounts and guards to `job`, whose shares must be complete.
pub(super) fn add_to(job: &mut Job, agent: &Agent, caller: &Caller) -> Result<(), Error> {
    let trees = shares::resolve(job, caller, |_| {})?;
    let named = caller.home.join(agent.directory);
    let real = real_path(&named, caller)?;
    if !named.is_dir() {
        job.pending_writes
            .push(PendingWrite::Directory(real.clone()));
    }
    let mut builder = Builder {
        job,
        caller,
        writable: shares::writable(&trees)
            .into_iter()
            .map(Path::to_owned)
            .collect(),
        directory: (named, real),
    };
    builder.add_home(agent)?;
    builder.add_project(agent)
}

impl Builder<'_> {
    fn add_home(&mut self, agent: &Agent) -> Result<(), Error> {
        let (named, real) = self.directory.clone();
        self.show(named.clone(), real, true);
        let skills = self.caller.home.join(".agents");
        if skills.exists() {
            self.show(skills.clone(), real_path(&skills, self.caller)?, false);
        }
        self.guard_other_views(&skills)?;

        for &(name, rule) in agent.home_entries {
            let path = self.caller.home.join(name);
            let is_inside = is_within(&path, &named);
            let found = host_path::status(&path)?;
            if found.is_none() && is_inside {
                let real = real_path(&path, self.caller)?;
                self.job.pending_writes.extend(match rule {
                    Rule::Directory | Rule::Private => Some(PendingWrite::Directory(real)),
                    Rule::File(content) => Some(PendingWrite::File(real, content.into())),
                    Rule::Merged(_) => Some(PendingWrite::File(real, merged_file::EMPTY.into())),
                    Rule::Optional => None,
                });
            }
            // The sandbox follows a link too, so what it leads to is the place to mount on.
            let is_link = found.as_ref().is_some_and(|found| found.is_symlink());
            let dest = if is_link && is_inside {
                self.job.read_only.push(path.clone());
                real_path(&path, self.caller)?
            } else {
                path.clone()
            };
            match rule {
                Rule::Private => {
                    self.guard_other_views(&path)?;
                    self.job.internal_mounts.push(InternalMount {
                        dest,
                        host: None,
                        writable: true,
                    });
                }
                Rule::Merged(policy) => {
                    self.guard_other_views(&path)?;
                    let copy = self.caller.data_directory().join("agents-v1").join(name);
                    let merged = MergedFile {
                        host: real_path(&path, self.caller)?,
                        copy: real_path(&copy, self.caller)?,
                        policy,
                        is_mounted_on: is_inside,
                    };

                    self.show(dest, merged.copy.clone(), true);
                    self.job.merged_files.push(merged);
                }
                _ => {
                    if is_link && dest.exists() {
                        self.show(dest.clone(), dest, false);
                    }
                    if found.as_ref().is_some_and(|found| !found.is_dir()) {
                        self.protect_scripts_named_in(&path, agent)?;
                    }
                    self.make_read_only(&path)?;
                }
            }
        }
        Ok(())
    }

    fn add_project(&mut self, agent: &Agent) -> Result<(), Error> {
        let project = &self.caller.current_directory;
        let is_writable = self.writable.iter().any(|tree| is_within(project, tree));
        if !is_writable || *project == self.caller.home {
            return Ok(());
        }
        for name in agent.project_entries.iter().chain([&agent.directory]) {
            let path = project.join(name);
            // Sharing exactly that path is how the user asks for it to be writable.
            if self.writable.contains(&path) {
                continue;
            }
            match host_path::target_status(&path)? {
                Some(_) => self.job.held.push(path),
                None => {
                    let found = host_path::resolve_as_far_as_it_exists(&path)?;
                    self.job
                        .read_only
                        .extend((!found.links.is_empty()).then_some(path));
                    self.job.watched.push(found.real);
                }
            }
        }
        Ok(())
    }

    fn show(&mut self, dest: PathBuf, host: PathBuf, writable: bool) {
        self.job.internal_mounts.push(InternalMount {
            dest,
            host: Some(host),
            writable,
        });
    }

    fn make_read_only(&mut self, path: &Path) -> Result<(), Error> {
        let real = host_path::resolve_as_far_as_it_exists(path)?.real;
        let will_exist = self
            .job
            .pending_writes
            .iter()
            .any(|write| is_within(write.path(), &real));
        let exists = will_exist || host_path::target_status(path)?.is_some();
        if exists || host_path::status(path)?.is_some() {
            self.job.read_only.push(path.to_owned());
        }
        if !exists {
            self.job.must_not_exist.push(real);
        }
        Ok(())
    }

    /// A mount covers `path` in the home, but a volume may show it somewhere else.
    fn guard_other_views(&mut self, path: &Path) -> Result<(), Error> {
        let real = host_path::resolve_as_far_as_it_exists(path)?.real;
        if self
            .writable
            .iter()
            .any(|tree| is_within(&real, tree) && *tree != real)
        {
            self.make_read_only(path)?;
        }
        Ok(())
    }

    /// Hooks and status lines often run a script that is kept in the agent's directory.
    fn protect_scripts_named_in(&mut self, settings: &Path, agent: &Agent) -> Result<(), Error> {
        let text = match user_file::read(settings, 1 << 20) {
            // Too large, or of the wrong kind, to be settings.
            Err(error) if error.raw_os_error().is_none() => None,
            read => host_path::if_reachable(settings, read)?,
        };
        let text = text.map(|(bytes, _)| bytes).unwrap_or_default();
        for rest in String::from_utf8_lossy(&text)
            .split(&format!("{}/", agent.directory))
            .skip(1)
        {
            let name = rest
                .split(|c: char| c.is_whitespace() || "\"'\\;&|)".contains(c))
                .next();
            let script = self.directory.0.join(name.unwrap_or_default());
            let is_source = script
                .extension()
                .is_some_and(|ending| SCRIPT_EXTENSIONS.iter().any(|known| ending == *known));
            let found = match script.metadata() {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::InvalidFilename | ErrorKind::InvalidInput
                    ) =>
                {
                    None
                }
                // An agent could open a closed directory on the way.
                found => host_path::if_present(&script, found)?,
            };
            if found.is_some_and(|found| {
                found.is_file() && (is_source || found.permissions().mode() & 0o111 != 0)
            }) {
                // With the modules beside it, unless it sits among the agent's data.
                let directory = script.parent().filter(|parent| *parent != self.directory.0);
                self.job
                    .read_only
                    .push(directory.unwrap_or(&script).to_owned());
            }
        }
        Ok(())
    }
}

/// Where `path` is or would be, unless a link on the way may be a sandbox's.
fn real_path(path: &Path, caller: &Caller) -> Result<PathBuf, Error> {
    let found = host_path::resolve_as_far_as_it_exists(path)?;
    match caller.refuse_planted(path, found) {
        Err(orka_policy::Error::PlantedLink { link, target, .. }) => Err(Error::Refused(format!(
            "the link {} appeared while a sandbox could write there, and leads to {}; remove it, and if it is yours make it again while no sandbox runs",
            Printable(link),
            Printable(target)
        ))),
        other => Ok(other?.real),
    }
}
