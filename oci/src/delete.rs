//! `delete`: undoing whatever a container's record says may have been done.

use std::time::Duration;

use crate::container::{Container, Init, Status};
use crate::error::{Attempt, Error, Result};
use crate::state_directory::StateDirectory;
use crate::{Runtime, root_mount};

const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LOCK_INTERVAL: Duration = Duration::from_millis(5);

impl Runtime<'_> {
    /// Deletes a container. Without `force`, it must exist, and must be created or stopped.
    pub fn delete(&self, id: &str, force: bool) -> Result<()> {
        match StateDirectory::open(&self.root, id)
            .and_then(|directory| self.delete_in(directory, force))
        {
            Err(Error::NotFound(_)) if force => Ok(()),
            other => other,
        }
    }

    fn delete_in(&self, directory: StateDirectory, force: bool) -> Result<()> {
        if force {
            // The command that holds the lock may be waiting for the container's process, so kill
            // that. It may also not have made the process yet, so keep looking.
            while !directory.try_lock()? {
                if let Some(init) = Init::of(&directory)? {
                    init.process
                        .signal(libc::SIGKILL)
                        .to("kill the container")?;
                }
                std::thread::sleep(LOCK_INTERVAL);
            }
        } else {
            directory.lock()?;
        }
        let record = match directory.record() {
            // `create` was killed before it had made anything else.
            Err(missing @ Error::NotFound(_)) => return directory.remove().and(Err(missing)),
            Err(damage @ Error::DamagedRecord { .. }) if force => {
                (self.warn)(&format!("the container's cgroup may be left: {damage}"));
                Init::of(&directory)?.as_ref().map_or(Ok(()), kill)?;
                return directory.remove();
            }
            record => record?,
        };
        let container = Container { directory, record };
        if !force
            && let status @ (Status::Running | Status::Paused) =
                container.status(Init::of(&container.directory)?.as_ref())?
        {
            let id = &container.directory.id;
            return Err(Error::new(format_args!(
                "cannot delete {id}: the container is {status}; stop it first, or pass --force"
            )));
        }
        self.destroy_locked(&container)
    }

    /// Kills `container` and removes all that belongs to it, unless another command has done so.
    pub(crate) fn destroy(&self, container: &Container) -> Result<()> {
        match container.directory.lock() {
            Err(Error::NotFound(_)) => Ok(()),
            locked => locked.and_then(|()| self.destroy_locked(container)),
        }
    }

    fn destroy_locked(&self, container: &Container) -> Result<()> {
        let Container { directory, record } = container;
        if let Some(init) = Init::of(directory)? {
            if record.cgroup.is_frozen()? {
                record.cgroup.kill()?;
            }
            kill(&init)?;
        }
        record.cgroup.remove()?;
        if let Some(covered) = record.covered_mount {
            root_mount::uncover(&record.rootfs, covered).on("unmount", &record.rootfs)?;
        }
        directory.remove()?;
        for hook in container.hooks()?.poststop {
            if let Err(error) = container.run_hooks(vec![hook], Status::Stopped, 0, None) {
                (self.warn)(&error.to_string());
            }
        }
        Ok(())
    }
}

fn kill(init: &Init) -> Result<()> {
    let ended = init
        .process
        .signal(libc::SIGKILL)
        .and_then(|()| init.process.ends_within(Some(LONGEST_WAIT)));
    if ended.to("kill the container")? {
        return Ok(());
    }
    Err(Error::new(format_args!(
        "process {} was killed but has not exited yet: try again",
        init.identity.pid()
    )))
}
