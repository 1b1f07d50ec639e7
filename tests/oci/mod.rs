//! The OCI runtime, called directly and through Podman.

pub mod bundle;
mod cgroups;
mod checkpoint;
mod crashes;
mod docker;
mod errors;
mod hooks;
mod hostile;
mod lifecycle;
mod mount_links;
mod mounts;
mod namespaces;
mod net_devices;
mod notify;
mod podman;
mod process;
mod streams;

use crate::support::Case;
use crate::support::podman::BUSYBOX;

pub fn cases() -> Vec<Case> {
    let cases = [
        cgroups::cases(),
        checkpoint::cases(),
        crashes::cases(),
        docker::cases(),
        errors::cases(),
        hooks::cases(),
        hostile::cases(),
        lifecycle::cases(),
        mount_links::cases(),
        mounts::cases(),
        namespaces::cases(),
        net_devices::cases(),
        notify::cases(),
        podman::cases(),
        process::cases(),
        streams::cases(),
    ];
    let cases = cases.concat().into_iter();
    cases.map(|case| case.needs(BUSYBOX).enclosed()).collect()
}
