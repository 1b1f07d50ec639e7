//! A lowered job, and running it.

use std::path::PathBuf;

use orka_policy::{Progress, Protection, Run};
use orka_runtime::creations::Creations;
use orka_runtime::egress::Egress;
use orka_runtime::shadow::Shadows;
use orka_runtime::trust::Records;
use orka_runtime::watch::{Duty, Watch};
use orka_runtime::{Outcome, Plan};

use crate::Error;
use crate::vacancies::Vacancies;
use crate::view::git::explain_failure;

#[derive(Debug)]
pub struct Session {
    pub plan: Plan,
    pub egress: Option<Egress>,
    pub git: Protection,
    pub shadows: Shadows,
    pub(super) records: Records,
    pub(super) vacancies: Vacancies,
    pub(super) creations: Creations,
    /// The host trees that the command can write to.
    pub(super) writable: Vec<PathBuf>,
    /// What the user should hear about before the run, a line each.
    pub notices: Vec<String>,
}

impl Session {
    /// Runs the job to its end, once. `notify` gets what the user should hear about meanwhile; it
    /// is called from other threads and from a forked process, so it must take no lock.
    pub fn run(&self, notify: fn(&str)) -> Result<Outcome, Error> {
        let note = self.vacancies.begin()?;
        // What is delivered is the command's work too, so the journal's span has to cover it.
        let journal = self.records.begin_run(&self.writable)?;
        let end = || {
            self.vacancies.end(&note, notify);
            journal.end();
        };
        let run = self
            .git
            .begin(&self.shadows, notify)
            .inspect_err(|_| end())?;
        let finish = |progress| {
            let finished = run.finish(progress, &|path| self.creations.made(path));
            end();
            finished
        };
        let descriptors: Vec<_> = journal.descriptors().chain(run.descriptors()).collect();
        let duty = Duty {
            shadows: &self.shadows,
            tidy_up: &|| {
                finish(Progress::default()).unwrap_or_else(|error| notify(&error.to_string()))
            },
            descriptors: &descriptors,
            notify,
        };
        let mut progress = Progress::default();
        let supervised = self.supervise(duty, &run, &mut progress);
        // The watcher is still there, to do this in our place should we be killed.
        let finished = finish(progress);
        let (outcome, watch) = supervised?;
        watch.map_or(Ok(()), |watch| watch.finish(outcome))?;
        finished?;
        explain_failure(&self.git, outcome, notify);
        Ok(outcome)
    }

    fn supervise(
        &self,
        duty: Duty<'_>,
        run: &Run<'_>,
        progress: &mut Progress,
    ) -> Result<(Outcome, Option<Watch>), Error> {
        let ports = self.egress.as_ref().map(Egress::bind).transpose()?;
        let mut child = self.plan.spawn()?;
        let _supervising = self.creations.supervise(&mut child)?;
        let (mut egress, mut received) = (None, None);
        if let Some(ports) = ports {
            let mut handles = child.handles()?.into_iter();
            egress = Some(ports.start(&mut handles, duty.notify)?);
            received = Some(handles.collect());
        }
        let watch = Watch::start(&mut child, received, duty)?;
        // A sandbox that has ended at once has no watcher, and needs no thread either.
        let outcome = match watch {
            None => child.wait()?,
            Some(_) => run.keep_in_step(progress, || child.wait())??,
        };
        if let (Some(egress), Outcome::Exited(_)) = (egress, outcome) {
            egress.finish();
        }
        Ok((outcome, watch))
    }
}
