//! A lowered job, and running it.

use orka_runtime::egress::Egress;
use orka_runtime::git::Protection;
use orka_runtime::shadow::Shadows;
use orka_runtime::{Outcome, Plan};

use crate::Error;

#[derive(Debug)]
pub struct Session {
    pub plan: Plan,
    pub egress: Option<Egress>,
    pub git: Protection,
    pub shadows: Shadows,
    /// What the user should hear about before the run, a line each.
    pub notices: Vec<String>,
}

impl Session {
    /// Runs the job to its end. `notify` gets what the user should hear about meanwhile.
    pub fn run(&self, notify: fn(&str)) -> Result<Outcome, Error> {
        let ports = self.egress.as_ref().map(Egress::bind).transpose()?;
        let mut child = self.plan.spawn()?;
        let mut handles = child.handles()?.into_iter();
        let egress = ports.map(|ports| ports.start(&mut handles, notify));
        let egress = egress.transpose()?;
        let outcome = child.wait();
        self.git
            .audit(&self.shadows)
            .iter()
            .for_each(|notice| notify(notice));
        let outcome = outcome?;
        if let (Some(egress), Outcome::Exited(_)) = (egress, outcome) {
            egress.finish();
        }
        Ok(outcome)
    }
}
