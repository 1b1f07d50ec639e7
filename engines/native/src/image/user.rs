//! Who the command is in an image: its ids, and for root its capabilities.

use orka_policy::{ImageRoot, Job};
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{Capabilities, IdMaps, User};
use orka_runtime::subordinate::SubordinateIds;
use orka_seccomp::{Action, Arch, Profile, Rule, Syscall};
use rustix::thread::CapabilitySet;

use crate::Error;

/// What package managers and entry points use. These count only in the sandbox's user namespace,
/// and none of them changes a mount or gets past one.
const OF_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE);

const CHANGING_OWNERS: &str = "chown chown32 lchown lchown32 fchown fchown32 fchownat";

/// The first port that any user may listen on.
const FIRST_FREE_PORT: u16 = 1024;

/// Makes the caller the image's user.
pub(crate) fn run_as(sandbox: &mut Sandbox, job: &Job, root: &ImageRoot) -> Result<(), Error> {
    let (uid, gid) = (root.uid, root.gid);
    match root.writes.as_ref().filter(|writes| writes.has_other_users) {
        Some(writes) => {
            let ranges = SubordinateIds::of_caller()?.ranges(&User { uid, gid });
            sandbox.namespaces.id_maps = IdMaps::Ranges(ranges);
            // Otherwise the caller's own stay, and give the access to volumes that they give outside.
            sandbox.credentials.groups = Some(writes.groups.clone()).filter(|all| !all.is_empty());
        }
        None => {
            sandbox.namespaces.id_maps = IdMaps::Caller { uid, gid };
            if uid == 0 {
                sandbox
                    .seccomp
                    .splice(..0, ignoring_owners().map(Into::into));
            }
        }
    }
    let mut published = job
        .network
        .allowed()
        .into_iter()
        .flat_map(|allowed| &allowed.published);
    let held = match uid {
        0 => OF_ROOT.bits(),
        _ if published.any(|port| port.inside < FIRST_FREE_PORT) => {
            CapabilitySet::NET_BIND_SERVICE.bits()
        }
        _ => return Ok(()),
    };
    // Root's programs get the bounding set, and any other user's the ambient one.
    let ambient = if uid == 0 { 0 } else { held };
    sandbox.credentials.bounding = Some(held);
    sandbox.credentials.capabilities = Some(Capabilities {
        effective: held,
        permitted: held,
        inheritable: ambient,
        ambient,
    });
    Ok(())
}

/// A filter under which a change of owner succeeds and does nothing. Where root is the only user, the
/// kernel would refuse it, and with that dpkg and tar would fail.
fn ignoring_owners() -> Option<orka_seccomp::Program> {
    let rule = Rule {
        names: CHANGING_OWNERS
            .split(' ')
            .filter_map(Syscall::from_name)
            .collect(),
        action: Action::Errno(0),
        conditions: Vec::new(),
    };
    let profile = Profile {
        architectures: Arch::NATIVE.family().to_vec(),
        rules: vec![rule],
        ..Profile::new(Action::Allow)
    };
    profile.compile(Arch::NATIVE).ok()
}
