//! Images in Podman's or Docker's own store, which are read through those programs.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::process::{Command, Output, Stdio};

use crate::error::{Context, Result, refuse};
use crate::local::Files;
use crate::{Digest, Engine, InEngine};

impl InEngine {
    /// The engine's id for the image that has this name now.
    pub(crate) fn id(&self) -> Result<Digest> {
        let mut inspect = self.command(&["image", "inspect", "--format={{.Id}}", "--", &self.name]);
        let output = self.succeeded(inspect.output())?;
        let id = String::from_utf8_lossy(output.stdout.trim_ascii()).into_owned();
        match Digest::from_hex(id.strip_prefix("sha256:").unwrap_or(&id)) {
            Some(id) => Ok(id),
            None => refuse!("{} gave no id for it", self.program()),
        }
    }

    /// Has the engine write the image with this `id` as an archive, into a file from `spool`.
    pub(crate) fn save(&self, id: &Digest, spool: impl FnOnce() -> Result<File>) -> Result<Files> {
        let (archive, writer) = std::io::pipe()?;
        let saving = self.command(&["save", id.hex()]).stdout(writer).spawn();
        // Its messages are read meanwhile, or a full pipe could stop it.
        std::thread::scope(|scope| {
            let waiting = std::thread::Builder::new()
                .spawn_scoped(scope, || {
                    self.succeeded(saving.and_then(|one| one.wait_with_output()))
                })
                .context("cannot start a thread")?;
            let files = Files::of_archive(OwnedFd::from(archive).into(), spool);
            let saved = crate::threads::join(waiting);
            files.and_then(|files| saved.map(|_| files))
        })
    }

    fn program(&self) -> &'static str {
        match self.engine {
            Engine::Podman => "podman",
            Engine::Docker => "docker",
        }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.program());
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stderr(Stdio::piped());
        command
    }

    fn succeeded(&self, output: std::io::Result<Output>) -> Result<Output> {
        let program = self.program();
        match output {
            Ok(output) if output.status.success() => Ok(output),
            Ok(output) => {
                let said = String::from_utf8_lossy(output.stderr.trim_ascii());
                let last = said.lines().next_back().unwrap_or_default();
                refuse!("{program} says: {last:.300}; `{program} images` lists its images")
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                refuse!("{program} is not on PATH; install it, or use `orka image load`")
            }
            Err(error) => Err(error).context(program),
        }
    }
}
