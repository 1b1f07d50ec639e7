//! Joining namespaces, and making new ones usable.

use std::os::fd::{OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::Launch;
use super::procfs::Procfs;
use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{Existing, IdMaps, Kinds, Namespaces, NestedUser, TIME, TimeOffset};
use crate::sys;

/// Each kind of namespace, with its name in `/proc/PID/ns`.
pub const NAMES: [(Kinds, &str); 7] = [
    (Kinds::CLONE_NEWCGROUP, "cgroup"),
    (Kinds::CLONE_NEWIPC, "ipc"),
    (Kinds::CLONE_NEWNS, "mnt"),
    (Kinds::CLONE_NEWNET, "net"),
    (Kinds::CLONE_NEWPID, "pid"),
    (Kinds::CLONE_NEWUSER, "user"),
    (Kinds::CLONE_NEWUTS, "uts"),
];

pub(super) fn name(kind: Kinds) -> &'static str {
    NAMES
        .iter()
        .find(|(named, _)| kind.contains(*named))
        .map_or("", |(_, name)| name)
}

pub(super) fn join(kind: Kinds, descriptor: RawFd) -> rustix::io::Result<()> {
    sys::with_inherited(descriptor, |namespace| nix::sched::setns(namespace, kind))?
        .map_err(|errno| Errno::from_raw_os_error(errno as i32))
}

/// Joins `namespaces.existing`. Some can be joined only with the caller's privileges, and others
/// only with those of the user namespace, so the ones that are refused get a second try in it.
pub(super) fn join_existing(namespaces: &Namespaces) -> Result<()> {
    let mut opened = Vec::new();
    for (kinds, existing) in &namespaces.existing {
        let subject = match existing {
            Existing::Path(path) => path.as_os_str(),
            Existing::Process(_) => "of the running sandbox".as_ref(),
        };
        opened.push((
            *kinds,
            open(existing).during_on(Step::Join, subject)?,
            subject,
        ));
    }
    opened.sort_by_key(|(kinds, ..)| kinds.contains(Kinds::CLONE_NEWUSER));
    let mut refused = Vec::new();
    for entry @ (kinds, namespace, subject) in &opened {
        match nix::sched::setns(namespace, *kinds) {
            Err(nix::errno::Errno::EPERM) => refused.push(entry),
            other => other.during_on(Step::Join, subject)?,
        }
    }
    refused
        .into_iter()
        .try_for_each(|(kinds, namespace, subject)| {
            nix::sched::setns(namespace, *kinds).during_on(Step::Join, subject)
        })
}

fn open(existing: &Existing) -> std::io::Result<OwnedFd> {
    Ok(match existing {
        Existing::Path(path) => rustix::fs::open(
            path,
            OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?,
        Existing::Process(identity) => identity.open()?.ok_or(Errno::SRCH)?.0,
    })
}

pub(super) fn configure(launch: &Launch<'_>, procfs: &Procfs) -> Result<()> {
    let sandbox = &launch.plan.sandbox;
    let namespaces = &sandbox.namespaces;
    if let IdMaps::Caller { uid, gid } = namespaces.id_maps
        && namespaces.create.contains(Kinds::CLONE_NEWUSER)
    {
        map_own_ids(procfs, (uid, gid), launch.caller)?;
    }
    let late = launch.late_namespaces();
    if !late.is_empty() {
        nix::sched::unshare(late).during(Step::Clone)?;
    }
    if late.contains(TIME) {
        enter_time(&namespaces.time_offsets, procfs)?;
    }
    if launch.clone_flags() & libc::CLONE_NEWNET != 0 {
        sys::raise_loopback().during(Step::Loopback)?;
    }
    if let Some(hostname) = &sandbox.hostname {
        nix::unistd::sethostname(hostname).during_on(Step::Hostname, hostname)?;
    }
    if let Some(name) = &sandbox.domainname {
        rustix::system::setdomainname(name.as_encoded_bytes()).during_on(Step::Domainname, name)?;
    }
    Ok(())
}

/// A new time namespace takes offsets only until a process is in it, and its maker is not.
fn enter_time(offsets: &[TimeOffset], procfs: &Procfs) -> Result<()> {
    for offset in offsets {
        let line = format!(
            "{} {} {}\n",
            offset.clock, offset.seconds, offset.nanoseconds
        );
        procfs
            .write("self/timens_offsets", line)
            .during(Step::TimeOffsets)?;
    }
    let namespace = procfs
        .namespace("time_for_children")
        .during_on(Step::Join, "time")?;
    nix::sched::setns(namespace, TIME).during_on(Step::Join, "time")
}

/// A process may map its own ids with no help from outside, once it has given up setgroups(2).
fn map_own_ids(procfs: &Procfs, inside: (u32, u32), outside: (u32, u32)) -> Result<()> {
    procfs
        .write("self/uid_map", format!("{} {} 1\n", inside.0, outside.0))
        .during(Step::MapUsers)?;
    procfs
        .write("self/setgroups", "deny")
        .during(Step::MapGroups)?;
    procfs
        .write("self/gid_map", format!("{} {} 1\n", inside.1, outside.1))
        .during(Step::MapGroups)
}

pub(super) fn nest_user(namespaces: &Namespaces, procfs: &Procfs) -> Result<()> {
    match namespaces.nested_user {
        None => {}
        Some(NestedUser::Join(descriptor)) => {
            join(Kinds::CLONE_NEWUSER, descriptor).during(Step::NestUser)?;
        }
        Some(NestedUser::Create { last }) => {
            if last {
                // Room for the one below, from which this limit cannot be raised.
                let limit = "sys/user/max_user_namespaces";
                procfs
                    .write(limit, "1")
                    .during_on(Step::Write, format!("/proc/{limit}"))?;
            }
            let ids = (
                rustix::process::geteuid().as_raw(),
                rustix::process::getegid().as_raw(),
            );
            nix::sched::unshare(Kinds::CLONE_NEWUSER).during(Step::NestUser)?;
            map_own_ids(procfs, ids, ids)?;
        }
    }
    if namespaces.require_no_user_namespaces && nix::sched::unshare(Kinds::CLONE_NEWUSER).is_ok() {
        return Err(Failure::new(Step::ForbidUserNamespaces, "", 0));
    }
    Ok(())
}
