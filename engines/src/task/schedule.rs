//! A Task's schedule.

use jiff::tz::TimeZone;

use super::times::Times;

#[derive(Clone, Debug)]
pub struct Schedule {
    pub text: String,
    pub times: Times,
    /// `None` is the machine's.
    pub zone: Option<TimeZone>,
    pub concurrency: Concurrency,
    pub suspend: bool,
    /// In seconds: a run that would start later than this after its time is skipped.
    pub starting_deadline: Option<u32>,
    /// How many finished Jobs a cluster keeps.
    pub successes_kept: Option<u32>,
    pub failures_kept: Option<u32>,
}

/// What happens when a run is due and the last has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Concurrency {
    Allow,
    #[default]
    Forbid,
    Replace,
}
