//! The result of one run of a Task.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Phase {
    Succeeded,
    Failed,
    Cancelled,
    /// A cluster has taken over its schedule.
    Scheduled,
    /// It was not started.
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: String,
    pub phase: Phase,
    pub attempts: u32,
    /// `None` if it was skipped.
    pub exit_code: Option<u8>,
    pub duration_seconds: f64,
    /// Why it ended, unless by the command's own exit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub hints: Vec<String>,
}

impl Record {
    pub fn skipped(name: &str, why: &str) -> Self {
        Self {
            name: name.to_owned(),
            phase: Phase::Skipped,
            attempts: 0,
            exit_code: None,
            duration_seconds: 0.0,
            message: Some(format!("skipped, because {why}")),
            hints: Vec::new(),
        }
    }
}
