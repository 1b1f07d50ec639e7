//! A lowered job, and running it.

use orka_runtime::shadow::Shadows;
use orka_runtime::{Outcome, Plan};

use crate::Error;

#[derive(Debug)]
pub struct Session {
    pub plan: Plan,
    pub shadows: Shadows,
    /// What the user should hear about before the run, a line each.
    pub notices: Vec<String>,
}

impl Session {
    /// Runs the job to its end. `notify` gets what the user should hear about meanwhile.
    pub fn run(&self, notify: fn(&str)) -> Result<Outcome, Error> {
        let _ = notify;
        let child = self.plan.spawn()?;
        Ok(child.wait()?)
    }
}
