//! Running the user's git, ssh and gpg outside the sandbox, with nothing that the command controls.
//!
//! They start in `/`, and their search paths leave out what the command can write to. They have no
//! terminal either, because the command could read a passphrase that is typed there.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use orka_host::host_path::{self, is_within};
use orka_host::waiting;
use orka_policy::view::shares;
use orka_policy::{Caller, Job, View};
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags, Signal};

use super::error::Error;
use super::protocol::Output;

/// These would lead a program back to the project or to the terminal.
const WITHHELD: &str =
    "PWD OLDPWD GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_CONFIG GIT_PROTOCOL GPG_TTY";
/// Long enough to answer a dialog, or to touch a hardware key.
const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_OUTPUT: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub(super) struct HostPrograms {
    pub(super) caller: Caller,
    /// The real paths that this command, or an earlier one in the project, can write to.
    writable: Vec<PathBuf>,
}

impl HostPrograms {
    pub(super) fn new(job: &Job, caller: &Caller, view: &View) -> Result<Self, Error> {
        let mut writable = shares::writable(&view.trees);
        let internal = job.internal_mounts.iter().filter(|mount| mount.writable);
        writable.extend(internal.filter_map(|mount| mount.host.as_deref()));
        let project = shares::project_of(job, caller)?;
        let is_shared = view.trees.iter().any(|tree| tree.host.real == project);
        writable.extend((is_shared && !is_within(&caller.home, project)).then_some(project));
        Ok(Self {
            caller: caller.clone(),
            writable: writable.into_iter().map(Path::to_owned).collect(),
        })
    }

    /// Whether the command can change what is at the absolute `path`, or a link on the way there.
    fn is_writable(&self, path: &Path) -> bool {
        host_path::resolve_as_far_as_it_exists(path).map_or(true, |found| {
            let links = found.links.iter().map(|link| &link.path);
            (links.chain([&found.real]))
                .any(|path| self.writable.iter().any(|tree| is_within(path, tree)))
        })
    }

    /// `text` as a path, in which `~` and `$HOME` are the home.
    pub(super) fn path(&self, text: &[u8]) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(text));
        let in_home = ["~", "$HOME", "${HOME}"].map(|home| path.strip_prefix(home).ok());
        match in_home.into_iter().flatten().next() {
            Some(rest) => self.caller.home.join(rest),
            None => path.to_owned(),
        }
    }

    /// Refuses the `value` of a `setting` if it, or a word in it, is a path that the command can
    /// write to.
    pub(super) fn check(&self, setting: &'static str, value: &[u8]) -> Result<(), Error> {
        let quoted = value.split(|byte| b"\"'".contains(byte));
        let words = value.split(|byte| b" \t\n\"'=!;".contains(byte));
        let mut paths = quoted.chain(words).map(|word| self.path(word));
        match paths.find(|path| path.is_absolute() && self.is_writable(path)) {
            Some(path) => Err(Error::Writable { setting, path }),
            None => Ok(()),
        }
    }

    /// The entries of a search path that are absolute, and that the command cannot write to.
    fn safe_entries(&self, list: &OsStr) -> Vec<PathBuf> {
        let entries = std::env::split_paths(list);
        (entries.filter(|entry| entry.is_absolute() && !self.is_writable(entry))).collect()
    }

    pub(super) fn has(&self, program: &Path) -> bool {
        let mut directories = self.safe_entries(self.caller.variable("PATH").unwrap_or_default());
        directories.extend(std::env::split_paths(orka_runtime::DEFAULT_PATH));
        (directories.iter()).any(|directory| directory.join(program).is_file())
    }

    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir("/").env_clear();
        command.env("PATH", orka_runtime::DEFAULT_PATH);
        for (name, value) in self.caller.variables() {
            if name.as_bytes().ends_with(b"PATH") {
                let list = std::env::join_paths(self.safe_entries(value)).ok();
                command.envs(
                    list.filter(|list| !list.is_empty())
                        .map(|list| (name, list)),
                );
            } else if !WITHHELD.split(' ').any(|withheld| name == withheld) {
                command.env(name, value);
            }
        }
        orka_runtime::sys::detach(&mut command);
        command
    }

    /// A setting that is a shell command, to which arguments can be added.
    pub(super) fn shell(&self, script: &[u8]) -> Command {
        let mut command = self.command("/bin/sh");
        let script = [script, b" \"$@\""].concat();
        command.arg("-c").arg(OsStr::from_bytes(&script)).arg("sh");
        command
    }
}

/// Runs `command` to its end. It is killed if `asker` hangs up, or after two minutes.
pub(super) fn run(
    command: &mut Command,
    input: &[u8],
    asker: Option<BorrowedFd<'_>>,
) -> io::Result<Output> {
    // A pipe would stay open in an agent that the program leaves running.
    let new_file = || rustix::fs::memfd_create(c"stream", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, stdout, stderr) = (new_file()?, new_file()?, new_file()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    command.stdin(stdin);
    command.stdout(stdout.try_clone()?);
    command.stderr(stderr.try_clone()?);
    let status = wait(command.spawn()?, asker, Some(PATIENCE))?;
    let content = |mut file: File| {
        let mut content = Vec::new();
        file.rewind()?;
        file.take(LONGEST_OUTPUT).read_to_end(&mut content)?;
        io::Result::Ok(content)
    };
    Ok(Output {
        status,
        stdout: content(stdout)?,
        stderr: content(stderr)?,
    })
}

/// Returns the status of `child`, as a shell gives it. Its process group is killed if `asker` hangs
/// up, or if the time `limit` passes.
pub(super) fn wait(
    mut child: Child,
    asker: Option<BorrowedFd<'_>>,
    limit: Option<Duration>,
) -> io::Result<u8> {
    let pid = Pid::from_child(&child);
    let ready = rustix::process::pidfd_open(pid, PidfdFlags::empty())
        .and_then(|pidfd| waiting::for_any([pidfd.as_fd(), asker.unwrap_or(pidfd.as_fd())], limit));
    if !ready.is_ok_and(|[has_ended, _]| has_ended) {
        let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    }
    let status = child.wait()?;
    match ready? {
        [false, false] => Err(io::ErrorKind::TimedOut.into()),
        _ => Ok(status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(255) as u8),
    }
}
