//! Stands in for bubblewrap when Codex runs inside our sandbox, where no namespace can be made.
//!
//! Codex shows each path at its own place, so its mounts amount to a list of what may be read and
//! written. Landlock enforces that list. Codex itself then denies the network with seccomp.
//! A layout that this cannot enforce is refused.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use orka_host::{CODEX_BWRAP, Printable, describe};
use orka_runtime::sandbox::{Action, Bind, Kinds, Source};
use orka_runtime::{Sandbox, restrict_self};

/// What Codex makes read-only in each writable directory. Landlock cannot take a right away below a
/// directory that has it. In the project, the outer sandbox holds the changes to the first three.
const LEFT_WRITABLE: [&str; 4] = [".git", ".codex", ".agents", ".aws"];

pub fn is_meant() -> bool {
    std::env::current_exe().is_ok_and(|program| program == Path::new(CODEX_BWRAP))
}

/// Becomes the command, or returns why it cannot.
pub fn execute(sandbox: &Sandbox) -> String {
    let process = &sandbox.process;
    let name = process
        .arguments
        .first()
        .map_or(OsStr::new(""), |name| name);
    // Before its first command, Codex tries whether bubblewrap works.
    if name != "codex-linux-sandbox" && !Path::new(&process.program).ends_with("true") {
        return "this sandbox allows no namespaces; start orka with --allow-nested".into();
    }
    let paths = match allowed_paths(sandbox) {
        Ok(paths) => paths,
        Err(path) => {
            return format!(
                "inside orka, Codex's sandbox cannot restrict {}; start orka with --shadow or --volume PATH:ro for it, or with --allow-nested",
                Printable(path)
            );
        }
    };
    if let Err(failure) = restrict_self(
        &paths,
        !sandbox.namespaces.create.contains(Kinds::CLONE_NEWNET),
    ) {
        return format!("{failure}; on this kernel, start Codex with -s danger-full-access");
    }
    let mut command = Command::new(&process.program);
    command.arg0(name).args(process.arguments.iter().skip(1));
    command
        .env_clear()
        .envs(process.environment.iter().cloned());
    if let Some(directory) = process.workdir.candidates.first() {
        command.current_dir(directory);
    }
    format!(
        "execvp {}: {}",
        Printable(&process.program),
        describe(&command.exec())
    )
}

/// Each path that the command may read, with whether it may write there too. An error is a path
/// at which the layout asks for more than such a list can give.
fn allowed_paths(sandbox: &Sandbox) -> Result<Vec<(PathBuf, bool)>, &Path> {
    let mut allowed: Vec<(PathBuf, bool)> = Vec::new();
    for operation in &sandbox.filesystem {
        let dest = operation.dest.as_path();
        let around = allowed.iter().filter(|(outer, _)| dest.starts_with(outer));
        let inherited = around.map(|(_, is_writable)| *is_writable).max();
        let is_exempt = LEFT_WRITABLE.iter().any(|name| dest.ends_with(name))
            || dest
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"codex-"))
                && dest.starts_with("/tmp");
        let is_closed = || rustix::fs::access(dest, rustix::fs::Access::WRITE_OK).is_err();
        match &operation.action {
            Action::Mount(_) if dest == "/dev" || dest == "/proc" => {
                allowed.push((dest.to_owned(), true))
            }
            _ if dest.starts_with("/proc") || dest.starts_with("/dev") => {}
            Action::Bind(
                bind @ Bind {
                    source: Source::Path(source),
                    ..
                },
            ) if source == dest => {
                if !bind.is_writable() && inherited == Some(true) && !is_exempt && !is_closed() {
                    return Err(dest);
                }
                allowed.push((dest.to_owned(), bind.is_writable()));
            }
            Action::Directory { .. } | Action::Symlink { .. } | Action::Restrict(_) => {}
            // Any other mount hides what is there.
            _ if inherited.is_none() || is_exempt || is_closed() && is_empty(dest) => {}
            _ => return Err(dest),
        }
    }
    allowed.retain(|(path, _)| path.exists());
    Ok(allowed)
}

/// Whether there is nothing to read at `path`, as with a shadow.
fn is_empty(path: &Path) -> bool {
    match path.read_dir() {
        Ok(mut entries) => entries.all(|entry| {
            entry.is_ok_and(|entry| !entry.path().is_symlink() && is_empty(&entry.path()))
        }),
        Err(_) => !path.metadata().is_ok_and(|found| found.len() > 0),
    }
}
