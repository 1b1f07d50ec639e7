//! `checkpoint`: saving a container's processes to image files.

use std::os::fd::RawFd;
use std::path::PathBuf;

use orka_host::user_file::{self, make_private_directory};
use orka_runtime::cgroup::Host;
use orka_runtime::{Sandbox, sys};
use rustix::fs::{Mode, OFlags};

use super::protobuf::Message;
use super::rpc::{Kind, Notification, Worker, field};
use super::{CriuOptions, STREAMS_FILE, external};
use crate::config::{self, Config};
use crate::container::{Container, Status};
use crate::error::{Attempt, Error, Result};
use crate::lower::namespaces::Isolation;
use crate::{Runtime, lower, notify, state_directory};

/// The arguments of [`Runtime::checkpoint`].
#[derive(Debug, Default)]
pub struct CheckpointOptions {
    pub criu: CriuOptions,
    pub leave_running: bool,
    /// Save only the memory, for a later checkpoint to build on, and leave the container running.
    pub pre_dump: bool,
    /// The images of an earlier `pre_dump`, relative to these.
    pub parent: Option<PathBuf>,
    /// The address and port that the memory is sent to, or with lazy pages served on.
    pub page_server: Option<(String, u16)>,
    /// An inherited descriptor that gets a zero byte once lazy pages can be fetched.
    pub status_descriptor: Option<RawFd>,
    pub tcp_skip_in_flight: bool,
    pub link_remap: bool,
}

impl Runtime<'_> {
    /// Saves a container. Unless it is left running, it is then deleted.
    pub fn checkpoint(&self, id: &str, options: &CheckpointOptions) -> Result<()> {
        let container = self.locked(id)?;
        let init = container.require("checkpoint", &[Status::Running, Status::Paused])?;
        let (pid, images) = (init.identity.pid(), &options.criu.images);
        make_private_directory(images).on("create", images)?;
        let mut request = options.criu.request(&container.record, "dump.log")?;
        options.add_to(&mut request.options)?;
        container.describe(pid, &mut request.options)?;
        let streams = images.join(STREAMS_FILE);
        let names = serde_json::json!(container.stream_names(pid)).to_string();
        user_file::replace(&streams, names.as_bytes()).on("write", &streams)?;

        let status = options
            .status_descriptor
            .map(sys::take_inherited)
            .transpose();
        let mut status = status.to("use --status-fd")?;
        let worker = Worker::start().to("run criu")?;
        let notified = |notification: Notification| {
            if let Some(status) = status.take_if(|_| notification.step == b"status-ready") {
                rustix::io::write(status, &[0]).to("write to --status-fd")?;
            }
            Ok(())
        };
        let kind = if options.pre_dump {
            Kind::PreDump
        } else {
            Kind::Dump
        };
        worker.call(kind, &request.options, notified, || {
            request.failure("checkpoint")
        })?;
        if options.leave_running || options.pre_dump {
            return Ok(());
        }
        self.destroy(&container)
    }
}

impl CheckpointOptions {
    fn add_to(&self, options: &mut Message) -> Result<()> {
        options
            .number(field::LEAVE_RUNNING, self.leave_running)
            .number(field::TCP_SKIP_IN_FLIGHT, self.tcp_skip_in_flight)
            .number(field::LINK_REMAP, self.link_remap)
            .number(field::TRACK_MEM, self.pre_dump || self.parent.is_some());
        if let Some(parent) = &self.parent {
            if parent.is_absolute() || !self.criu.images.join(parent).is_dir() {
                return Err(Error::field(
                    "--parent-path",
                    "give a directory, relative to --image-path",
                ));
            }
            options.text(field::PARENT_IMG, parent);
        }
        if let Some((address, port)) = &self.page_server {
            options.nested(
                field::PAGE_SERVER,
                Message::default().text(1, address).number(2, *port),
            );
        }
        Ok(())
    }
}

impl Container {
    /// Tells CRIU of the processes below `pid`, and of what is external to them.
    fn describe(&self, pid: i32, options: &mut Message) -> Result<()> {
        options
            .number(field::PID, pid)
            .text(field::ROOT, &self.record.rootfs);
        if let Some(freezer) = self.cgroup().freezer_path() {
            options.text(field::FREEZE_CGROUP, freezer);
        }
        let sandbox = self.sandbox()?;
        let root = rustix::fs::open(
            format!("/proc/{pid}/root"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let root = root.to("open the container's root")?;
        for mount in external::mounts(&sandbox) {
            if let Some(place) = mount.find_in(&root) {
                options.pair(field::EXT_MNT, place, &mount.operation.dest);
            }
        }
        for namespace in external::namespaces(&sandbox) {
            if let Some(key) = namespace.key {
                let inode = rustix::fs::stat(namespace.path)
                    .on("find", namespace.path)?
                    .st_ino;
                options.text(
                    field::EXTERNAL,
                    format!("{}[{inode}]:{key}", namespace.name),
                );
            }
        }
        Ok(())
    }

    /// The mounts and namespaces that the container was made with.
    fn sandbox(&self) -> Result<Sandbox> {
        let (record, quiet) = (&self.record, &|_: &str| ());
        let json = self.directory.read(state_directory::CONFIG)?;
        let mut config: Config<'_> =
            config::parse(&json, &self.directory.file(state_directory::CONFIG), quiet)?;
        let linux = config.linux.take().unwrap_or_default();
        let context = lower::Context {
            bundle: &record.bundle,
            rootfs: &record.rootfs,
            isolation: &Isolation::of(&linux)?,
            cgroup: &record.cgroup,
            host: &Host::detect()?,
            no_pivot: false,
            warn: quiet,
        };
        let mut sandbox = lower::container(&config, &linux, &context)?;
        if record.notifies {
            notify::offer(&mut sandbox, &self.directory.file(""));
        }
        Ok(sandbox)
    }

    /// CRIU's names for the standard streams that the container was given. It may have moved them to
    /// other descriptors since, so the process is asked only if an older release kept no record.
    fn stream_names(&self, pid: i32) -> [String; 3] {
        std::array::from_fn(|number| match self.record.pipes {
            Some(pipes) => {
                pipes[number].map_or("/dev/null".into(), |inode| format!("pipe:[{inode}]"))
            }
            None => (std::fs::read_link(format!("/proc/{pid}/fd/{number}")).unwrap_or_default())
                .display()
                .to_string(),
        })
    }
}
