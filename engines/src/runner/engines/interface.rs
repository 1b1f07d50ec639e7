//! The one interface through which the runner reaches every engine.

use crate::runner::request::Request;
use crate::runner::step::{Ending, Steps};
use crate::{Error, Format};

pub(in crate::runner) trait TaskEngine {
    /// Refuses what is known to fail before anything is pulled or run.
    fn admit(&self, request: Request<'_>) -> Result<(), Error>;

    /// The dry run, which holds no Secret's content.
    fn describe(&self, request: Request<'_>, format: Format) -> Result<String, Error>;

    /// Does what all attempts share, such as pulling the image. The Task's timeout starts afterwards.
    fn prepare<'a>(&self, request: Request<'a>) -> Result<Box<dyn Attempts + 'a>, Error>;

    /// Whether an attempt at a Task with a schedule hands that schedule over.
    fn keeps_schedules(&self) -> bool {
        false
    }

    /// Whether it confines a clone, and can tell public images from private ones.
    fn confines_agents(&self) -> bool {
        false
    }
}

/// A Task that is ready to run.
pub(in crate::runner) trait Attempts {
    /// Returns how many times the command was started, which is more than once if a cluster has
    /// retried it, and how it last ended.
    fn attempt(&self, steps: &mut Steps<'_>) -> (u32, Ending);
}
