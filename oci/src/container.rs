//! A container that exists, and the commands that look at it or act on its processes.

use std::collections::BTreeMap;
use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use orka_runtime::Starting;
use orka_runtime::cgroup::{Cgroup, Limits};
use orka_runtime::identity::{Identity, Pidfd};
use serde::Serialize;

use crate::error::{Attempt, Error, Result};
use crate::record::Record;
use crate::state_directory::{StateDirectory, check_id};
use crate::{Runtime, SPEC_VERSION};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// The specification's state, with the properties that runc adds.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State<'a> {
    pub oci_version: &'static str,
    pub id: &'a str,
    /// Zero without a process.
    pub pid: i32,
    pub status: Status,
    pub bundle: &'a Path,
    pub rootfs: &'a Path,
    pub created: &'a str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: &'a BTreeMap<String, String>,
    pub owner: &'a str,
}

impl State<'_> {
    pub(crate) fn json(&self) -> Result<String> {
        serde_json::to_string(self).to("encode the container's state")
    }
}

/// A container in the state directory, as returned by [`Runtime::container`].
#[derive(Debug)]
pub struct Container {
    pub(crate) directory: StateDirectory,
    pub(crate) record: Record,
}

/// A container's first process, which was alive when it was looked up.
pub(crate) struct Init {
    pub identity: Identity,
    pub process: Pidfd,
    pub is_created: bool,
}

impl Init {
    pub(crate) fn of(directory: &StateDirectory) -> Result<Option<Self>> {
        let Some((identity, is_created)) = directory.init()? else {
            return Ok(None);
        };
        let process = identity.open().to("find the container's process")?;
        Ok(process.map(|process| Self {
            identity,
            process,
            is_created,
        }))
    }
}

impl Runtime<'_> {
    pub fn container(&self, id: &str) -> Result<Container> {
        let directory = StateDirectory::open(&self.root, id)?;
        Ok(Container {
            record: directory.record()?,
            directory,
        })
    }

    /// Waits until no other command is changing the container, and keeps them out until the
    /// returned value is dropped.
    pub fn locked(&self, id: &str) -> Result<Container> {
        let directory = StateDirectory::open(&self.root, id)?;
        directory.lock()?;
        Ok(Container {
            record: directory.record()?,
            directory,
        })
    }

    /// The names in the state directory that could be ids, sorted.
    pub fn ids(&self) -> Result<Vec<String>> {
        let entries = match std::fs::read_dir(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.on("list", &self.root)?,
        };
        let directories = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let names = directories.filter_map(|entry| entry.file_name().into_string().ok());
        let mut ids: Vec<String> = names.filter(|name| check_id(name).is_ok()).collect();
        ids.sort_unstable();
        Ok(ids)
    }
}

impl Container {
    pub fn cgroup(&self) -> &Cgroup {
        &self.record.cgroup
    }

    /// Do not call this on a container from [`Runtime::locked`]: it probes the lock, and would
    /// release it.
    pub fn state(&self) -> Result<State<'_>> {
        // Check this before the lock, because `create` may finish between the two checks.
        let is_finished = self
            .directory
            .init()?
            .is_some_and(|(_, is_created)| is_created);
        let is_creating = !is_finished && self.directory.is_busy();
        let init = Init::of(&self.directory)?;
        let status = if is_creating {
            Status::Creating
        } else {
            self.status(init.as_ref())?
        };
        let pid = init
            .filter(|_| status != Status::Stopped)
            .map_or(0, |init| init.identity.pid());
        Ok(self.state_as(status, pid))
    }

    pub(crate) fn state_as(&self, status: Status, pid: i32) -> State<'_> {
        let Record {
            bundle,
            rootfs,
            created,
            annotations,
            ..
        } = &self.record;
        State {
            oci_version: SPEC_VERSION,
            id: &self.directory.id,
            pid,
            status,
            bundle,
            rootfs,
            created,
            annotations,
            owner: "",
        }
    }

    /// A container whose `create` did not finish counts as stopped.
    pub(crate) fn status(&self, init: Option<&Init>) -> Result<Status> {
        Ok(match init.filter(|init| init.is_created) {
            None => Status::Stopped,
            Some(_) if self.cgroup().is_frozen()? => Status::Paused,
            Some(_) if Starting::is_awaited_at(&self.directory.start_socket())? => Status::Created,
            Some(_) => Status::Running,
        })
    }

    /// Returns the first process if the container's status is one of `allowed`, and otherwise an
    /// error that says why `verb` cannot be done.
    pub(crate) fn require(&self, verb: &'static str, allowed: &[Status]) -> Result<Init> {
        let init = Init::of(&self.directory)?;
        let (status, id) = (self.status(init.as_ref())?, &self.directory.id);
        init.filter(|_| allowed.contains(&status))
            .ok_or_else(|| match status {
                Status::Stopped => Error::NotRunning {
                    verb,
                    id: id.clone(),
                },
                _ => Error::new(format_args!(
                    "cannot {verb} {id}: the container is {status}"
                )),
            })
    }

    /// Sends `signal` to the first process or, with `all`, to every one.
    pub fn kill(&self, signal: i32, all: bool) -> Result<()> {
        let init = Init::of(&self.directory)?.filter(|init| init.is_created);
        let is_fatal = signal == libc::SIGKILL;
        // SIGKILL goes to the whole cgroup in two cases. Without a PID namespace, the other
        // processes would outlive the first. And on cgroup v1, a frozen process cannot die.
        let through_cgroup = !self.cgroup().is_empty()
            && (all
                || is_fatal
                    && match init {
                        Some(_) => !self.record.is_pid_one || self.cgroup().is_frozen()?,
                        None => !self.record.is_pid_one && !self.cgroup().pids()?.is_empty(),
                    });
        match init {
            _ if through_cgroup => Ok(self.cgroup().signal(signal)?),
            Some(init) if all && !is_fatal => {
                let members = self.members(init)?;
                let signal = |member: Identity| {
                    member
                        .open()?
                        .map_or(Ok(()), |process| process.signal(signal))
                };
                members
                    .into_iter()
                    .try_for_each(signal)
                    .to("signal the container's processes")
            }
            Some(init) => init
                .process
                .signal(signal)
                .to("signal the container's process"),
            None if all => Ok(()),
            None => Err(Error::NotRunning {
                verb: "signal",
                id: self.directory.id.clone(),
            }),
        }
    }

    /// The container's processes, as numbered in the caller's PID namespace.
    pub fn pids(&self) -> Result<Vec<i32>> {
        if !self.cgroup().is_empty() {
            return Ok(self
                .cgroup()
                .pids()?
                .into_iter()
                .map(|pid| pid.as_raw_pid())
                .collect());
        }
        let members = Init::of(&self.directory)?
            .map(|init| self.members(init))
            .transpose()?;
        Ok(members.iter().flatten().map(Identity::pid).collect())
    }

    /// The processes that are known to belong to a container without a cgroup.
    fn members(&self, init: Init) -> Result<Vec<Identity>> {
        if self.record.is_pid_one {
            init.identity
                .in_same_pid_namespace()
                .to("list the container's processes")
        } else {
            Ok(vec![init.identity])
        }
    }

    pub fn pause(&self) -> Result<()> {
        self.require("pause", &[Status::Created, Status::Running])?;
        Ok(self.cgroup().freeze()?)
    }

    pub fn resume(&self) -> Result<()> {
        self.require("resume", &[Status::Paused])?;
        Ok(self.cgroup().thaw()?)
    }

    /// Changes the limits that `limits` gives, and leaves the others.
    pub fn update(&self, mut limits: Limits) -> Result<()> {
        self.require(
            "update",
            &[Status::Created, Status::Running, Status::Paused],
        )?;
        limits.memory.check_before_update |= self.record.checks_memory_updates;
        Ok(self.cgroup().update(&limits)?)
    }
}
