//! Where an agent's files are on this machine, and showing them in its sandbox.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{self, is_within};
use orka_policy::view::shares;
use orka_policy::{Caller, InternalMount, Job};

use super::template;
use crate::Error;

/// Claude Code cuts a longer name here, and adds a hash.
const LONGEST_NAME: usize = 200;

/// The value of a variable that the agent would see, unless it is empty.
pub(super) fn variable(name: &str, job: &Job, caller: &Caller) -> Option<OsString> {
    let given = job.variables.iter().rfind(|variable| variable.name == name);
    let value = given
        .and_then(|variable| variable.value.as_deref())
        .or(caller.variable(name))?;
    (!value.is_empty()).then(|| value.to_owned())
}

/// `text` with the project's path in place of `{project}` and `{project-ascii}`, in the two forms
/// that agents name a directory after it.
pub(super) fn with_project(text: &[u8], project: &Path) -> Vec<u8> {
    let replace = |text: &[u8], word: &[u8], name: &dyn Fn() -> Vec<u8>| match text
        .windows(word.len())
        .position(|window| window == word)
    {
        Some(at) => [&text[..at], &name(), &text[at + word.len()..]].concat(),
        None => text.to_vec(),
    };
    let dashed = || {
        let bytes = project.as_os_str().as_bytes().iter();
        bytes
            .map(|&byte| if b"/\\:".contains(&byte) { b'-' } else { byte })
            .collect()
    };
    replace(
        &replace(text, b"{project-ascii}", &|| ascii_name(project)),
        b"{project}",
        &dashed,
    )
}

fn ascii_name(project: &Path) -> Vec<u8> {
    let units = Vec::from_iter(project.to_string_lossy().encode_utf16());
    let plain = |&unit: &u16| {
        u8::try_from(unit)
            .ok()
            .filter(u8::is_ascii_alphanumeric)
            .unwrap_or(b'-')
    };
    let mut name = Vec::from_iter(units.iter().take(LONGEST_NAME).map(plain));
    if units.len() > LONGEST_NAME {
        let hash = units.iter().fold(0i32, |hash, &unit| {
            hash.wrapping_mul(31).wrapping_add(unit.into())
        });
        let rests = std::iter::successors(Some(hash.unsigned_abs()), |rest| {
            (*rest >= 36).then_some(rest / 36)
        });
        let digits = Vec::from_iter(rests.filter_map(|rest| char::from_digit(rest % 36, 36)));
        name.push(b'-');
        name.extend(digits.iter().rev().map(|&digit| digit as u8));
    }
    name
}

/// The absolute path that `text` stands for on the host.
pub(super) fn on_host(text: &str, job: &Job, caller: &Caller) -> PathBuf {
    absolute(text, caller, &|name| variable(name, job, caller))
}

fn absolute(text: &str, caller: &Caller, value_of: &dyn Fn(&str) -> Option<OsString>) -> PathBuf {
    let path = template::expand(text, &caller.home, value_of).unwrap_or_default();
    let path = OsString::from_vec(with_project(path.as_bytes(), &caller.current_directory));
    caller.current_directory.join(path).components().collect()
}

/// Whether the agent gets this variable of a path. XDG's would move every other program's files too.
pub(super) fn is_passed_on(name: &str) -> bool {
    !name.starts_with("XDG_")
}

/// Adds an agent's files to a job whose shares are complete.
pub(super) struct Places<'a> {
    pub(super) job: &'a mut Job,
    pub(super) caller: &'a Caller,
    /// The real paths of the project and the volumes, each with whether it is writable.
    pub(super) trees: Vec<(PathBuf, bool)>,
}

impl<'a> Places<'a> {
    pub(super) fn new(job: &'a mut Job, caller: &'a Caller) -> Result<Self, Error> {
        let trees = shares::resolve(job, caller, |_| {})?;
        let writable = shares::writable(&trees);
        let trees = trees.iter().map(|tree| &tree.host.real);
        let trees = trees
            .map(|tree| (tree.clone(), writable.contains(&tree.as_path())))
            .collect();
        Ok(Self { job, caller, trees })
    }

    pub(super) fn on_host(&self, text: &str) -> PathBuf {
        on_host(text, self.job, self.caller)
    }

    /// Where the agent looks for `text` in the sandbox.
    pub(super) fn inside(&self, text: &str) -> PathBuf {
        let value_of =
            |name: &str| variable(name, self.job, self.caller).filter(|_| is_passed_on(name));
        absolute(text, self.caller, &value_of)
    }

    pub(super) fn can_write(&self, real: &Path) -> bool {
        self.trees
            .iter()
            .any(|(tree, is_writable)| *is_writable && is_within(real, tree))
    }

    pub(super) fn mount(&mut self, dest: PathBuf, host: Option<PathBuf>, writable: bool) {
        self.job.internal_mounts.push(InternalMount {
            dest,
            host,
            writable,
        });
    }

    /// Shows the host's `path` at `dest` if it exists, and keeps the agent from changing it.
    pub(super) fn show_read_only(&mut self, path: &Path, dest: PathBuf) -> Result<(), Error> {
        let real = self.real_path(path)?;
        self.guard(path)?;
        // A tree shows it already, with its shadows.
        let is_shown = dest == real && self.trees.iter().any(|(tree, _)| is_within(&real, tree));
        if !is_shown && host_path::target_status(&real)?.is_some() {
            self.mount(dest, Some(real), false);
        }
        Ok(())
    }

    /// Holds the changes to `path`, which the host obeys, if a writable tree reaches it.
    pub(super) fn guard(&mut self, path: &Path) -> Result<(), Error> {
        let found = host_path::resolve_as_far_as_it_exists(path)?;
        let is_reached = (found
            .links
            .iter()
            .map(|link| &link.path)
            .chain([&found.real]))
        .any(|step| self.can_write(step));
        // Sharing exactly that path is how the user asks for it to be writable.
        if !is_reached || self.trees.contains(&(found.real.clone(), true)) {
            return Ok(());
        }
        if host_path::target_status(path)?.is_some() {
            self.job.held.push(path.to_owned());
        } else {
            self.job
                .read_only
                .extend((!found.links.is_empty()).then(|| path.to_owned()));
            self.job.watched.push(found.real);
        }
        Ok(())
    }

    /// Where `path` is or would be, unless a link on the way may be a sandbox's.
    pub(super) fn real_path(&self, path: &Path) -> Result<PathBuf, Error> {
        let found = host_path::resolve_as_far_as_it_exists(path)?;
        match self.caller.refuse_planted(path, found) {
            Err(orka_policy::Error::PlantedLink { link, target, .. }) => {
                Err(Error::Refused(format!(
                    "the link {} appeared while a sandbox could write there, and leads to {}; remove it, and if it is yours make it again while no sandbox runs",
                    Printable(link),
                    Printable(target)
                )))
            }
            other => Ok(other?.real),
        }
    }
}
