//! What to do about a failed launch, judged from the failure and this machine's settings.

use std::path::Path;

use orka_host::user_file;

use crate::failure::{Failure, Step};

const IN_A_CONTAINER: &str = "this is a container, whose engine blocks what a sandbox needs. Start it with \
    `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined` \
    (Docker), or with `--security-opt unmask=ALL` (Podman)";

/// `failure`, with its [`remedy`] on a second line if there is one.
pub fn with_remedy(failure: &Failure) -> String {
    remedy(failure).map_or_else(
        || failure.to_string(),
        |remedy| format!("{failure}\n  {remedy}"),
    )
}

/// The remedy for `failure`, if one is known.
pub fn remedy(failure: &Failure) -> Option<&'static str> {
    let is_refusal = matches!(failure.errno, libc::EPERM | libc::EACCES);
    Some(match (failure.step, failure.errno) {
        (Step::Kernel, _) => "upgrade the kernel",
        (Step::Clone, libc::ENOSPC) if setting("user/max_user_namespaces") == "0" => {
            "user namespaces are turned off. Run `sudo sysctl -w user.max_user_namespaces=15000`, \
             and put that setting in /etc/sysctl.d/ to keep it"
        }
        (Step::Clone, libc::ENOSPC) => {
            "a limit on namespaces is reached. Raise the user.max_*_namespaces settings with sysctl, \
             or nest sandboxes less deeply"
        }
        (Step::CreateNetwork, _) => {
            "it needs CONFIG_NET_NS, and room under the sysctl user.max_net_namespaces; \
             or give the command all of the host's network, with --net host"
        }
        (Step::Clone, libc::EINVAL) => {
            "the kernel lacks a kind of namespace. It needs CONFIG_USER_NS, CONFIG_PID_NS, \
             CONFIG_IPC_NS, CONFIG_UTS_NS and CONFIG_NET_NS"
        }
        (Step::Clone | Step::Spawn | Step::UpdateMounts, libc::EAGAIN) => {
            "the limit on processes is reached; see `ulimit -u`"
        }
        (
            Step::Clone | Step::MapUsers | Step::MapGroups | Step::Propagation | Step::Loopback,
            _,
        ) if is_refusal => user_namespace_remedy(failure.step),
        (Step::Mount, _) if is_refusal && failure.subject == "/proc" => {
            if is_in_container() {
                IN_A_CONTAINER
            } else {
                "something is mounted over part of /proc, so the kernel refuses a fresh one; see `findmnt -R /proc`"
            }
        }
        (Step::Overlay, libc::EINVAL) => {
            "the kernel refuses an overlay on a directory that has something mounted inside it; \
             see `findmnt`, and unmount that or work on a copy"
        }
        (Step::Mount | Step::Overlay | Step::FindSource, libc::ENOSPC) => {
            "the kernel's limit on mounts is reached. Shadow whole directories, not their files, \
             or raise fs.mount-max with sysctl"
        }
        (Step::Propagation | Step::PrepareRoot, libc::EINVAL) => {
            "the root directory is a chroot or an initramfs; run from a mounted root filesystem"
        }
        (Step::FindDestination | Step::MakeParents, libc::ENOENT) => {
            "it would have to be created inside a host directory; create it there first, or mount elsewhere"
        }
        (Step::Descriptors, libc::EISDIR) => {
            "an open directory leads out of the sandbox; mount it with --ro or --rw"
        }
        (Step::Workdir, libc::ENOENT) => {
            "choose a directory that the sandbox shows, or mount it with --ro or --rw"
        }
        (Step::Exec, libc::ENOENT) => missing_command_remedy(Path::new(&failure.subject)),
        (Step::Exec, libc::EACCES) => "it must be a file that you may execute; see `chmod +x`",
        (Step::Landlock, libc::E2BIG) => {
            "Landlock nests at most 16 deep; nest sandboxes less deeply"
        }
        (_, libc::EMFILE) => "the limit on open files is too low; raise it with `ulimit -n`",
        _ => return None,
    })
}

fn missing_command_remedy(command: &Path) -> &'static str {
    let name = command.as_os_str().as_encoded_bytes();
    let has_crlf = |script: &[u8]| {
        let line = script.split(|&byte| byte == b'\n').next();
        script.starts_with(b"#!") && line.is_some_and(|line| line.ends_with(b"\r"))
    };
    if user_file::read(command, 1 << 20).is_ok_and(|(script, _)| has_crlf(&script)) {
        "its #! line ends in a carriage return; save it with Unix line endings"
    } else if !name.contains(&b'/') && command.is_file() {
        "the command was not found on PATH; for the file in this directory, put ./ before its name"
    } else if name.iter().any(|byte| b" =".contains(byte)) && !command.exists() {
        "the command was not found, and no shell reads it; give each argument as a word of its own, or use sh -c '...'"
    } else {
        "the command was not found in the sandbox; if it or its interpreter lies in an unusual place, add that with --ro"
    }
}

fn user_namespace_remedy(step: Step) -> &'static str {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if setting("kernel/unprivileged_userns_clone") == "0" {
        "unprivileged user namespaces are turned off. Run `sudo sysctl -w kernel.unprivileged_userns_clone=1`, \
         and put that setting in /etc/sysctl.d/ to keep it"
    } else if is_restricted_by_apparmor(step) {
        "AppArmor restricts user namespaces, as on Ubuntu 23.10 and later. Allow them for this program: \
         `orka-run doctor --apparmor-profile | sudo tee /etc/apparmor.d/orka-run`, \
         then `sudo apparmor_parser -r /etc/apparmor.d/orka-run`"
    } else if is_in_container() {
        IN_A_CONTAINER
    } else if step == Step::Clone && status.contains("Seccomp:\t2") {
        "a seccomp filter forbids new namespaces. Run outside the enclosing sandbox or service, \
         or let it make namespaces"
    } else {
        "the kernel or a security module refuses user namespaces here, as it does in a chroot; see the kernel log"
    }
}

/// In a container the restriction is at fault only once the engine's own profiles are out of the way.
fn is_restricted_by_apparmor(step: Step) -> bool {
    let label = std::fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
    let engine_refused = is_in_container() && (step == Step::Clone || label.contains("(enforce)"));
    setting("kernel/apparmor_restrict_unprivileged_userns") == "1" && !engine_refused
}

fn setting(name: &str) -> String {
    let value = std::fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    value.trim().to_owned()
}

fn is_in_container() -> bool {
    let markers = [
        "/.dockerenv",
        "/run/.containerenv",
        "/run/secrets/kubernetes.io",
    ];
    markers.iter().any(|marker| Path::new(marker).exists())
}
