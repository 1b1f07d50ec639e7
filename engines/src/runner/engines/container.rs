//! Tasks on a container engine, which has the image and applies its configuration.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use orka_host::Printable;
use orka_policy::{Caller, InternalMount, Job};

use super::limits::{self, WITHOUT_LIMITS};
use super::local::{self, LocalAttempts, LocalEngine, Parts};
use super::{Attempts, TaskEngine, scratch};
use crate::container::{Container, Tool};
use crate::runner::request::Request;
use crate::task::{HOME, ID, SECRETS, USER, is_local_image};
use crate::{Error, Format, Target};

impl TaskEngine for Tool {
    fn admit(&self, request: Request<'_>) -> Result<(), Error> {
        local::admit(request)?;
        if *self != Self::Podman && is_local_image(&request.task.image) {
            return Err(Error::Refused(format!(
                "{} cannot run {}; load it there and use its name, or use --engine native",
                self.program(),
                Printable(&request.task.image)
            )));
        }
        Ok(())
    }

    fn describe(&self, request: Request<'_>, format: Format) -> Result<String, Error> {
        LocalAttempts {
            request,
            engine: *self,
        }
        .describe(format)
    }

    fn prepare<'a>(&self, request: Request<'a>) -> Result<Box<dyn Attempts + 'a>, Error> {
        let remedy = |error| Error::Refused(format!("{error}; {WITHOUT_LIMITS}"));
        self.check_limits(&limits::of(request.settings, request.task))
            .map_err(remedy)?;
        Ok(Box::new(LocalAttempts {
            request,
            engine: *self,
        }))
    }
}

impl LocalEngine for Tool {
    const NEEDS_SECRET_DIRECTORY: bool = true;

    /// Only rootless Podman can show the caller's files as the Task's user's.
    fn owner_of_files(&self, caller: &Caller) -> u32 {
        match (self, caller.uid) {
            (Self::Podman, uid @ 1..) => uid,
            _ => ID,
        }
    }

    /// The others may have their daemon on another machine, and make files that we cannot remove.
    fn needs_scratch_on_disk(&self) -> bool {
        *self == Self::Podman
    }

    fn let_user_write(
        &self,
        request: Request<'_>,
        root: &Path,
        is_fresh: bool,
    ) -> Result<(), Error> {
        let is_root = request.caller.uid == 0;
        let change_owner = || {
            let mut chown = std::process::Command::new("chown");
            chown
                .args(["-RhP", &format!("{ID}:{ID}")])
                .arg(root)
                .status()
                .is_ok_and(|status| status.success())
        };
        if (*self == Self::Podman && !is_root)
            || root.metadata().is_ok_and(|found| found.uid() == ID)
            || (is_root && is_fresh && change_owner())
        {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{} cannot let uid {ID} write to {}, which another user owns; use --engine native, or rootless podman",
            self.program(),
            Printable(root)
        )))
    }

    fn complete(
        &self,
        request: Request<'_>,
        job: &mut Job,
        parts: Parts<'_>,
    ) -> Result<Target, Error> {
        let (Request { settings, task, .. }, process) = (request, parts.process);
        job.command = process
            .command
            .iter()
            .skip(1)
            .chain(&process.args)
            .map(Into::into)
            .collect();
        if *self != Self::Podman {
            // These add no account to an image. Many programs then take the name from here.
            job.variables
                .splice(..0, local::variables([("USER", USER)].into_iter()));
        }
        let secret = parts.secret_directory.map(|staged| InternalMount {
            dest: SECRETS.into(),
            host: Some(staged),
            writable: false,
        });
        let shared = job.shares.iter().filter_map(|share| share.dest.as_deref());
        let mount_points =
            Vec::from_iter(shared.chain(job.internal_mounts.iter().map(|mount| &*mount.dest)));
        let scratch = scratch::directories(
            &[parts.scratch, vec!["/tmp".into()]].concat(),
            &mount_points,
        );
        let (on_disk, in_memory) = match parts.disk {
            Some(disk) => {
                let failure = Error::io("make the Task's /tmp in", request.caller.cache_home());
                (disk.provide(&scratch).map_err(failure)?, Vec::new())
            }
            None => (Vec::new(), Vec::from_iter(scratch)),
        };
        let container = Container {
            image: task.image.clone(),
            entrypoint: process.command.first().map(Into::into),
            user: Some((ID, ID)),
            passwd_entry: Some(format!("{USER}:x:{ID}:{ID}::{HOME}:/bin/sh")),
            read_only_root: true,
            scratch: in_memory,
            extras: on_disk.into_iter().chain(secret).collect(),
            oci_runtime: local::runtime_of(task).or_else(|| settings.oci_runtime.clone()),
            never_pull: settings.for_agent,
            ..Container::default()
        };
        Ok(Target::Container(*self, container))
    }
}
