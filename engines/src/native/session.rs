//! A lowered job, and running it.

use std::path::PathBuf;

use orka_runtime::creations::Creations;
use orka_runtime::egress::Egress;
use orka_runtime::git::Protection;
use orka_runtime::shadow::Shadows;
use orka_runtime::trust::Records;
use orka_runtime::watch::{Duty, Watch};
use orka_runtime::{Outcome, Plan};

use crate::Error;
use crate::vacancies::Vacancies;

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
        let run = self.records.begin_run(&self.writable)?;
        let tidy_up = || {
            self.git
                .audit(&self.shadows)
                .iter()
                .for_each(|notice| notify(notice));
            self.vacancies.end(&note, notify);
            run.end();
        };
        let descriptors: Vec<_> = run.descriptors().chain(self.git.descriptors()).collect();
        let outcome = self.supervise(Duty {
            shadows: &self.shadows,
            tidy_up: &tidy_up,
            descriptors: &descriptors,
            notify,
        });
        tidy_up();
        outcome
    }

    fn supervise(&self, duty: Duty<'_>) -> Result<Outcome, Error> {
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
        let outcome = child.wait()?;
        watch.map_or(Ok(()), |watch| watch.finish(outcome))?;
        if let (Some(egress), Outcome::Exited(_)) = (egress, outcome) {
            egress.finish();
        }
        Ok(outcome)
    }
}
