//! Container Tasks: one command in an image, under the same rules on every engine.
//!
//! This module is the Task as data: [`Manifests`] reads and validates it. [`crate::runner`] runs it.

mod clone;
mod hints;
mod manifest;
mod process;
mod schedule;
mod times;
pub(crate) mod units;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::Error;

pub use clone::CloneOptions;
pub(crate) use clone::{Cloning, PARTS_FAILED, PARTS_LEFT_OUT, Reach};
pub(crate) use hints::{Reader, Surroundings};
pub(crate) use manifest::API_VERSION;
pub use manifest::Manifests;
pub use process::Process;
pub(crate) use process::literal;
pub use schedule::{Concurrency, Schedule};
pub use variables::Source;

pub const WORKSPACE: &str = "/workspace";
/// The user's name, if the image has none for it.
pub(crate) const USER: &str = "worker";
pub const HOME: &str = "/home/worker";
pub const SECRETS: &str = "/secrets/task";
/// The user and the group.
pub const ID: u32 = 1000;
/// The variable that has Secrets delivered.
pub const DIRECT_SECRETS: &str = "ORKA_AGENT_DIRECT_SECRET_MOUNTS";

#[derive(Clone, Debug, Default)]
pub struct Task {
    /// Its file and line.
    pub origin: String,
    pub name: String,
    pub namespace: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub image: String,
    /// With its `$(NAME)` references.
    pub written: Process,
    /// Where the values come from that `written` does not hold, by the variable's index there.
    pub sources: BTreeMap<usize, Source>,
    /// Those with a higher one start first.
    pub priority: u16,
    /// The fields that only upstream's controller can act on.
    pub passed_over: Vec<&'static str>,
    /// The fields of a pod that choose its node, as an object.
    pub placement: serde_json::Value,
    /// For all attempts together.
    pub timeout: Option<Duration>,
    pub retry: Retry,
    pub requests: Quantities,
    pub limits: Quantities,
    pub runtime_class: Option<String>,
    pub workspace: Option<Workspace>,
    pub secret: Option<SecretRef>,
    pub schedule: Option<Schedule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    /// Attempts after the first.
    pub most: u32,
    pub initial_delay: Duration,
    pub multiplier: f64,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            most: 0,
            initial_delay: Duration::from_secs(10),
            multiplier: 2.0,
        }
    }
}

impl Retry {
    pub(crate) fn delay_after(&self, failures: u32) -> Duration {
        const LONGEST_SECONDS: f64 = 300.0;
        let factor = self
            .multiplier
            .powf(f64::from(failures) - 1.0)
            .min(f64::MAX);
        Duration::from_secs_f64((self.initial_delay.as_secs_f64() * factor).min(LONGEST_SECONDS))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quantities {
    pub millicpus: Option<u64>,
    /// In bytes.
    pub memory: Option<u64>,
    /// Those that only a cluster has, as they are written.
    pub others: BTreeMap<String, String>,
}

/// Without a repository, it is an empty directory.
#[derive(Clone, Debug, Default)]
pub struct Workspace {
    pub repository: Option<String>,
    pub branch: Option<String>,
    pub revision: Option<String>,
    pub sub_path: Option<String>,
    /// A local directory in its place must stay as it is.
    pub is_for_reading: bool,
    /// Whether it names a Secret of the cluster's to clone with.
    pub names_credential: bool,
}

#[derive(Clone, Debug)]
pub struct SecretRef {
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Clone)]
pub struct Secret {
    pub name: String,
    pub namespace: Option<String>,
    pub files: BTreeMap<String, Vec<u8>>,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Secret")
            .field(&self.name)
            .finish_non_exhaustive()
    }
}

impl Task {
    pub(crate) fn process(&self, has_workspace: bool) -> Result<Process, Error> {
        let too_large = || {
            Error::Refused(format!(
                "command, args and env expand to more than {} KiB; shorten them",
                process::MOST_BYTES / 1024
            ))
        };
        // A value that this machine lacks is refused by the engine that needs it.
        let process = self.with_values(|_, source| self.local_value(source).ok().flatten());
        process.expanded(has_workspace).ok_or_else(too_large)
    }

    /// The known mistakes that its text shows, and `output`, if a run has failed with that.
    pub(crate) fn hints(
        &self,
        surroundings: &Surroundings,
        output: &str,
    ) -> Result<Vec<String>, Error> {
        Ok(hints::find(
            &self.process(surroundings.has_workspace)?,
            surroundings,
            output,
        ))
    }

    /// `None` leaves it to the image.
    pub(crate) fn workdir(&self, has_workspace: bool) -> Option<PathBuf> {
        let sub_path = self
            .workspace
            .as_ref()
            .and_then(|workspace| workspace.sub_path.as_deref());
        has_workspace.then(|| {
            PathBuf::from(WORKSPACE)
                .join(sub_path.unwrap_or_default())
                .components()
                .collect()
        })
    }
}

/// Whether an engine would take `text` for an image, and not for an option.
fn is_image_name(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && !text.contains(char::is_control)
}

/// Whether Podman, if not every engine, reads this image from the host and not from a registry.
pub(crate) fn is_local_image(name: &str) -> bool {
    const TRANSPORTS: &str = "oci oci-archive docker-archive docker-daemon dir containers-storage tarball sif ostree atomic";
    name.split_once(':')
        .is_some_and(|(prefix, _)| TRANSPORTS.split(' ').any(|transport| transport == prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_from_ten_seconds_to_five_minutes() {
        let delays =
            [1, 2, 3, 5, 6, 1000].map(|failures| Retry::default().delay_after(failures).as_secs());
        assert_eq!(delays, [10, 20, 40, 160, 300, 300]);
        let at_once = Retry {
            most: 9,
            initial_delay: Duration::ZERO,
            multiplier: 1e300,
        };
        assert_eq!(at_once.delay_after(9), Duration::ZERO);
    }
}
