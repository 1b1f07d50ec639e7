//! The one place where a sandboxed process gives up privilege.

use rustix::io::Errno;
use rustix::process::DumpableBehavior;
use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid};

use crate::failure::{During, Result, Step};
use crate::sandbox::{Capabilities, Sandbox, TRACING_GUARD, User};
use crate::sys;

/// The order matters: the bounding set and the ids can be changed only with capabilities that the
/// later steps drop.
pub(super) fn apply(sandbox: &Sandbox) -> Result<()> {
    let credentials = &sandbox.credentials;
    if let Some(keep) = credentials.bounding {
        cut_bounding_set(keep)?;
    }
    if let Some(groups) = &credentials.groups {
        set_groups(groups, credentials.user.as_ref())?;
    }
    if let Some(user) = &credentials.user {
        set_ids(user)?;
        if sandbox.process.undumpable {
            // A change of ids resets the flag to the value of fs.suid_dumpable.
            become_undumpable()?;
        }
    }
    if let Some(mut capabilities) = credentials.capabilities {
        // Without no_new_privs, loading a filter takes CAP_SYS_ADMIN. The command never has it
        // from this: `execve` works out the new sets without a look at these two.
        if !credentials.no_new_privs && !sandbox.seccomp.is_empty() {
            capabilities.effective |= CapabilitySet::SYS_ADMIN.bits();
            capabilities.permitted |= CapabilitySet::SYS_ADMIN.bits();
        }
        if sandbox.is_joinable() {
            capabilities.permitted |= TRACING_GUARD.bits();
        }
        set_capabilities(capabilities)?;
    }
    for capability in each_in(credentials.ambient_if_inheritable) {
        match thread::configure_capability_in_ambient_set(capability, true) {
            Err(Errno::PERM) => {}
            other => other.during_on(Step::Credentials, "PR_CAP_AMBIENT")?,
        }
    }
    if credentials.no_new_privs {
        thread::set_no_new_privs(true).during_on(Step::Credentials, "PR_SET_NO_NEW_PRIVS")?;
    }
    Ok(())
}

/// Keeps the permitted capabilities.
pub(super) fn set_ids(user: &User) -> Result<()> {
    let (uid, gid) = (
        Uid::from_raw_unchecked(user.uid),
        Gid::from_raw_unchecked(user.gid),
    );
    thread::set_keep_capabilities(true).during_on(Step::Credentials, "PR_SET_KEEPCAPS")?;
    thread::set_thread_res_gid(gid, gid, gid).during_on(Step::Credentials, "setgid")?;
    thread::set_thread_res_uid(uid, uid, uid).during_on(Step::Credentials, "setuid")
}

/// Keeps the effective capabilities too, and keeps the new ids' other processes from tracing it.
pub(super) fn set_ids_and_stay_privileged(user: &User) -> Result<()> {
    let sets = thread::capabilities(None).during_on(Step::Credentials, "capget")?;
    set_ids(user)?;
    thread::set_capabilities(None, sets).during_on(Step::Credentials, "capset")?;
    become_undumpable()
}

fn set_groups(groups: &[u32], user: Option<&User>) -> Result<()> {
    let ids: Vec<Gid> = groups
        .iter()
        .copied()
        .map(Gid::from_raw_unchecked)
        .collect();
    match thread::set_thread_groups(&ids) {
        // A namespace that an unprivileged user has mapped alone forbids the call, and has no
        // group besides the primary one.
        Err(Errno::PERM)
            if groups
                .iter()
                .all(|&gid| user.is_some_and(|user| user.gid == gid)) =>
        {
            Ok(())
        }
        other => other.during_on(Step::Credentials, "setgroups"),
    }
}

pub(super) fn become_undumpable() -> Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during_on(Step::Credentials, "PR_SET_DUMPABLE")
}

pub(super) fn leave_keyring() -> Result<()> {
    match sys::join_new_keyring() {
        // A kernel without keyrings has none to leak.
        Ok(()) | Err(Errno::NOSYS) => Ok(()),
        Err(errno) => Err(errno).during_on(Step::Tune, "session keyring"),
    }
}

fn each_in(mask: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS)
        .map(|bit| 1 << bit)
        .filter(move |bit| mask & bit != 0)
        .map(CapabilitySet::from_bits_retain)
}

fn cut_bounding_set(keep: u64) -> Result<()> {
    for capability in each_in(!keep) {
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel knows, which may be more than any list of ours.
            Err(Errno::INVAL) if capability.bits() > CapabilitySet::CHECKPOINT_RESTORE.bits() => {
                break;
            }
            other => other.during_on(Step::Credentials, "PR_CAPBSET_DROP")?,
        }
    }
    Ok(())
}

pub(super) fn set_capabilities(capabilities: Capabilities) -> Result<()> {
    let sets = CapabilitySets {
        effective: CapabilitySet::from_bits_retain(capabilities.effective),
        permitted: CapabilitySet::from_bits_retain(capabilities.permitted),
        inheritable: CapabilitySet::from_bits_retain(capabilities.inheritable),
    };
    thread::set_capabilities(None, sets).during_on(Step::Credentials, "capset")?;
    // capabilities(7): the kernel has lowered each ambient one that is not in both of these.
    if capabilities.permitted & capabilities.inheritable != 0 {
        thread::clear_ambient_capability_set().during_on(Step::Credentials, "PR_CAP_AMBIENT")?;
    }
    each_in(capabilities.ambient).try_for_each(|capability| {
        thread::configure_capability_in_ambient_set(capability, true)
            .during_on(Step::Credentials, "PR_CAP_AMBIENT")
    })
}
