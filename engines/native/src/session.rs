//! A job that is ready to run, and running it.

use orka_host::{Outcome, host_path};
use orka_policy::etc::EtcCopy;
use orka_policy::{Caller, Job, Run, View};
use orka_runtime::sandbox::Pause;
use orka_runtime::{Enforcement, Plan, Sandbox};

use crate::creations::Creations;
use crate::egress::Egress;
use crate::scratch::{self, OnDisk};
use crate::watch::{Watcher, WatcherConfig};
use crate::{Error, describe, lower};

/// A planned job. Nothing has been written to the host until [`Session::run`].
#[derive(Debug)]
pub struct Session {
    job: Job,
    view: View,
    plan: Plan,
    egress: Option<Egress>,
    creations: Creations,
    on_disk: OnDisk,
    notify: fn(&str),
}

impl Session {
    /// Plans `job`. What the user should know, now or during the run, goes to [`Caller::notify`].
    pub fn new(job: Job, caller: &Caller) -> Result<Self, Error> {
        Self::customized(job, caller, |_, _, _| Ok(()))
    }

    /// As [`Session::new`], but `customize` may change the sandbox before it is checked.
    pub fn customized<E: From<Error>>(
        job: Job,
        caller: &Caller,
        customize: impl FnOnce(&Job, &View, &mut Sandbox) -> Result<(), E>,
    ) -> Result<Self, E> {
        let (mut view, (mut sandbox, egress)) = host_path::remembering(|| {
            let mut view = orka_policy::plan(&job, caller)?;
            lower::lower(&job, caller, &mut view).map(|lowered| (view, lowered))
        })?;
        customize(&job, &view, &mut sandbox)?;
        let mut on_disk = OnDisk::default();
        if job.root.is_none() {
            let home = host_path::resolve_as_far_as_it_exists(&caller.home).map_err(Error::from)?;
            (view.scratch, on_disk) = scratch::plan(
                &sandbox.filesystem,
                &[&home.real, &caller.current_directory],
            );
        }
        if view.etc.as_ref().is_some_and(EtcCopy::needs_check) {
            sandbox.supervision.pauses.push(Pause::Mounted);
        }
        Ok(Self {
            on_disk,
            creations: Creations::watch(&job.watched, &mut sandbox),
            plan: Plan::new(sandbox).map_err(Error::from)?,
            notify: caller.notify,
            job,
            view,
            egress,
        })
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// How much of Landlock this kernel will enforce.
    pub fn landlock(&self) -> Enforcement {
        self.plan.landlock()
    }

    /// The mounts, the shadowed paths and the layers, in words or as JSON. No variable's value is shown.
    pub fn describe(&self, as_json: bool) -> String {
        describe::describe(&self.job, &self.view, &self.plan, as_json)
    }

    /// Runs the job to its end, on this process's standard streams. Call it once.
    pub fn run(&mut self) -> Result<Outcome, Error> {
        let run = Run::begin(&self.view)?;
        if let directories @ [_, ..] = run.scratch_directories() {
            self.plan
                .edit_filesystem(|operations| self.on_disk.apply(operations, directories));
        }
        let killed = Outcome::Exited(128 + libc::SIGKILL as u8);
        let mut watcher = None;
        let ran = self.launch(&run, &mut watcher);
        let was_killed = ran.as_ref().is_ok_and(|outcome| *outcome == killed);
        // The watcher is still there, to do this in our place should we be killed.
        let finished = run.finish(ran, &|path| self.creations.made(path));
        if let Some(Err(lost)) = watcher.filter(|_| was_killed).map(Watcher::finish) {
            finished
                .err()
                .inspect(|error| (self.notify)(&error.to_string()));
            return Err(lost.into());
        }
        finished
    }

    fn launch(&self, run: &Run<'_>, watcher: &mut Option<Watcher>) -> Result<Outcome, Error> {
        let ports = self.egress.as_ref().map(Egress::bind).transpose()?;
        let mut child = self.plan.spawn()?;
        let _supervising = self.creations.supervise(&mut child)?;
        if self
            .plan
            .sandbox()
            .supervision
            .pauses
            .contains(&Pause::Mounted)
        {
            // Meanwhile the child builds the root, which takes longer.
            run.check_etc()?;
            child.reach(Pause::Mounted)?;
            child.resume()?;
        }
        let (mut egress, mut received) = (None, None);
        if let Some(ports) = ports {
            let mut handles = child.handles()?.into_iter();
            egress = Some(ports.start(&mut handles, self.notify)?);
            received = Some(handles.collect());
        }
        *watcher = Watcher::start(
            &mut child,
            received,
            WatcherConfig {
                view: &self.view,
                run,
            },
        )?;
        // A sandbox that has ended at once has no watcher, and needs no thread either.
        let outcome = match watcher {
            None => child.wait()?,
            Some(_) => run.keep_in_step(|| child.wait())??,
        };
        if let (Some(egress), Outcome::Exited(_)) = (egress, outcome) {
            egress.finish();
        }
        Ok(outcome)
    }
}
