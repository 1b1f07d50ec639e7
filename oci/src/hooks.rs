//! Running a container's hooks, with its state as their input.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use orka_runtime::sandbox::{Hook, Hooks};

use crate::container::{Container, Status};
use crate::error::{Attempt, Result};
use crate::{annotations, lower};

impl Container {
    pub(crate) fn hooks(&self) -> Result<lower::hooks::Hooks> {
        lower::hooks::lower(&self.record.hooks, &self.record.bundle)
    }

    /// Runs `hooks` in the runtime's namespaces. They are killed if the process `subject` ends.
    pub(crate) fn run_hooks(
        &self,
        hooks: Vec<Hook>,
        status: Status,
        pid: i32,
        subject: Option<BorrowedFd<'_>>,
    ) -> Result<()> {
        self.redirect(hooks)?
            .iter()
            .try_for_each(|hook| Ok(hook.run(&self.state_as(status, pid).json()?, subject)?))
    }

    /// The hooks that the container's first process runs itself, with the state that they read.
    pub(crate) fn hooks_inside(
        &self,
        before_entering: Vec<Hook>,
        before_command: Vec<Hook>,
    ) -> Result<Hooks> {
        if before_entering.is_empty() && before_command.is_empty() {
            return Ok(Hooks::default());
        }
        // The pid is not known yet, so the state is split where the runtime will insert it. The first
        // match is the right one: only the id, which holds no quotes, comes before it.
        let state = self.state_as(Status::Created, 0).json()?;
        let (before, after) = state.split_once("\"pid\":0").expect("the state has a pid");
        Ok(Hooks {
            before_entering: self.redirect(before_entering)?,
            before_command: self.redirect(before_command)?,
            input: (format!("{before}\"pid\":"), after.to_owned()),
        })
    }

    /// Has `hooks` append their output to the files that the annotations name.
    fn redirect(&self, mut hooks: Vec<Hook>) -> Result<Vec<Hook>> {
        for (stream, annotation) in annotations::HOOK_OUTPUT.into_iter().enumerate() {
            let path = self.record.annotations.get(annotation);
            let Some(path) = path.filter(|_| !hooks.is_empty()) else {
                continue;
            };
            let path = self.record.bundle.join(path);
            let opened = File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&path);
            let file = Arc::new(opened.on(&format!("open {annotation} at"), &path)?);
            for hook in &mut hooks {
                hook.output[stream] = Some(file.clone());
            }
        }
        Ok(hooks)
    }
}
