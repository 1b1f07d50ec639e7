//! `restore`: making a container from the image files of `checkpoint`.
//!
//! The bundle is first launched like any other, but only until its mounts are made. That *stand-in*
//! leaves the container's cgroup, and the mount points that a fresh root lacks. CRIU then takes its
//! place in the cgroup, and restores the processes as children of ours.

use std::fs::File;
use std::io;
use std::path::Path;

use orka_runtime::sandbox::{Pause, TIME};
use orka_runtime::{Child, Plan, Sandbox, sys};
use rustix::io::Errno;
use rustix::mount::MountPropagationFlags;
use rustix::process::Pid;

use super::protobuf::Message;
use super::rpc::{Kind, Notification, Worker, field};
use super::{CriuOptions, Request, STREAMS_FILE, external};
use crate::container::{Container, Status};
use crate::error::{Attempt, Error, Result};
use crate::state_directory::CRIU_ROOT;
use crate::{CreateOptions, Runtime, config, create, thread};

/// The arguments of [`Runtime::restore`], besides those of `create`.
#[derive(Debug, Default)]
pub struct RestoreOptions {
    pub criu: CriuOptions,
    /// Restore connected TCP sockets as closed ones.
    pub tcp_close: bool,
    /// `apparmor:NAME` or `selinux:LABEL`, in place of the saved one.
    pub lsm_profile: Option<String>,
    /// The SELinux context of the mounts, in place of the saved one.
    pub lsm_mount_context: Option<String>,
}

impl Runtime<'_> {
    /// Makes a running container from a bundle and a checkpoint. Unless it is detached, this waits
    /// for the process, deletes the container and returns its status.
    pub fn restore(&self, creation: &CreateOptions, options: &RestoreOptions) -> Result<u8> {
        let (mut record, mut prepared) = self.prepare(creation)?;
        let mut request = options.criu.request(&record, "restore.log")?;
        options.add_to(&mut request.options)?;
        inherit_namespaces(&prepared.sandbox, &mut request.options)?;
        // CRIU makes a time namespace, so that the clocks go on from where they were.
        if Path::new("/proc/self/ns/time").exists() {
            record.namespaces |= TIME.bits();
        }
        prepared.sandbox.supervision.pauses.push(Pause::Mounted);
        let plan = Plan::new(prepared.sandbox)?;

        let (container, status) = self.with_new_container(&creation.id, record, |container| {
            let (directory, io) = (&container.directory, &creation.io);
            prepared.files.store(directory)?;
            let worker = container.start_worker(&plan, &mut request)?;
            let (mut child, mut master): (Option<Child<'_>>, _) = (None, None);
            let mut hooks = prepared.hooks.create_runtime;
            let notified = |Notification {
                                step,
                                pid,
                                descriptor,
                            }| {
                match (&step[..], descriptor) {
                    (b"setup-namespaces", _) => container.run_hooks(
                        std::mem::take(&mut hooks),
                        Status::Created,
                        pid,
                        None,
                    )?,
                    (b"orphan-pts-master", Some(terminal)) => {
                        master = io.hand_over_terminal(terminal)?
                    }
                    (b"post-restore", _) => {
                        directory.record_init(&child.insert(plan.adopt(pid)?).identity()?)?
                    }
                    _ => {}
                }
                Ok(())
            };
            worker.call(Kind::Restore, &request.options, notified, || {
                request.failure("restore")
            })?;
            let child = child.ok_or_else(|| request.failure("restore"))?;
            io.write_pid_file(child.pid())?;
            directory.mark_created()?;
            directory.unlock();
            io.leave_or_wait(child, master)
        })?;
        if !creation.io.detach {
            self.destroy(&container)?;
        }
        Ok(status)
    }
}

impl RestoreOptions {
    fn add_to(&self, options: &mut Message) -> Result<()> {
        options
            .number(field::RST_SIBLING, true)
            .number(field::EVASIVE_DEVICES, true)
            .number(field::TCP_CLOSE, self.tcp_close);
        for (field, label) in [
            (field::LSM_PROFILE, &self.lsm_profile),
            (field::LSM_MOUNT_CONTEXT, &self.lsm_mount_context),
        ] {
            if let Some(label) = config::given(label) {
                options.text(field, label);
            }
        }
        // Each standard stream that was a pipe is replaced by ours.
        let path = self.criu.images.join(STREAMS_FILE);
        let names: Vec<String> = config::parse(&config::read(&path)?, &path, &|_| ())?;
        for (number, name) in (0..3)
            .zip(names)
            .filter(|(_, name)| name.starts_with("pipe:"))
        {
            inherit(options, &name, number);
        }
        Ok(())
    }
}

/// Has CRIU use its descriptor `number` for what the images call `key`.
fn inherit(options: &mut Message, key: &str, number: i32) {
    options.nested(
        field::INHERIT_FD,
        Message::default().text(1, key).number(2, number),
    );
}

fn inherit_namespaces(sandbox: &Sandbox, options: &mut Message) -> Result<()> {
    for external::Namespace { name, path, key } in external::namespaces(sandbox) {
        match key {
            Some(key) => {
                let opened = File::open(path).and_then(|file| Ok(sys::add_inherited(file.into())?));
                inherit(options, key, opened.on("open", path)?);
            }
            None if matches!(name, "cgroup" | "mnt") => {
                return Err(Error::field(
                    "linux.namespaces",
                    format_args!("CRIU cannot restore into an existing {name} namespace"),
                ));
            }
            None => _ = options.pair(field::JOIN_NS, name, path),
        }
    }
    Ok(())
}

impl Container {
    /// Starts CRIU in the container's cgroup, and tells it where that and the mounts are.
    fn start_worker(&self, plan: &Plan, request: &mut Request) -> Result<Worker> {
        self.directory.make_directory(CRIU_ROOT)?;
        let root = self.directory.file(CRIU_ROOT);
        let root = root.canonicalize().on("find", &root)?;
        let start = || {
            show_root(&self.record.rootfs, &root)?;
            request.reopen_directories()?;
            Worker::start()
        };
        let worker = thread::run(start).to("run criu")?;
        let options = &mut request.options;
        options.text(field::ROOT, &root);
        for mount in external::mounts(plan.sandbox()) {
            options.pair(field::EXT_MNT, &mount.operation.dest, mount.source);
        }

        let mut stand_in = create::spawn(plan)?;
        stand_in.reach(Pause::Mounted)?;
        // systemd removes a scope that is empty, so CRIU enters before the stand-in is killed.
        let attacher = self.cgroup().attacher()?;
        Pid::from_raw(worker.pid()).map_or(Ok(()), |pid| attacher.attach(pid))?;
        drop(stand_in);
        let path = format!("/proc/{}/cgroup", worker.pid());
        for line in std::fs::read_to_string(&path)
            .on("read", path.as_ref())?
            .lines()
        {
            if let [_, controllers, cgroup] = line.splitn(3, ':').collect::<Vec<_>>()[..] {
                options.pair(field::CG_ROOT, controllers, cgroup);
            }
        }
        Ok(worker)
    }
}

/// CRIU wants the root to be a mount that covers no other. This thread makes one at `place`, in a new
/// mount namespace, so that it goes away with CRIU however the restore ends.
fn show_root(rootfs: &Path, place: &Path) -> io::Result<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)?;
    // Only the mount that holds `place` stops propagating. Volumes may have to stay shared.
    let detach = |path| rustix::mount::mount_change(path, MountPropagationFlags::DOWNSTREAM);
    place
        .ancestors()
        .map(detach)
        .find(|done| *done != Err(Errno::INVAL))
        .transpose()?;
    Ok(rustix::mount::mount_bind_recursive(rootfs, place)?)
}
