//! Describes a failed launch in bubblewrap's words. Programs that call bwrap match on them: see
//! docs/bwrap.md.

use orka_host::strerror;
use orka_runtime::sandbox::{Action, Kinds, Operation, Source};
use orka_runtime::{Failure, Sandbox, Step, advice};

pub fn describe(failure: &Failure, sandbox: &Sandbox) -> String {
    let operation = failure
        .operation
        .and_then(|index| sandbox.filesystem.get(index));
    let text = operation
        .and_then(|operation| of_operation(failure, operation))
        .or_else(|| of_step(failure, sandbox));
    text.unwrap_or_else(|| failure.to_string())
}

fn of_step(failure: &Failure, sandbox: &Sandbox) -> Option<String> {
    let subject = failure.subject.display();
    let makes_user = sandbox.namespaces.create.contains(Kinds::CLONE_NEWUSER);
    let attempt = match (failure.step, failure.errno) {
        // glycin runs unsandboxed on seeing the first three, so no other failure may use them.
        (Step::Clone, libc::EPERM) if makes_user => {
            let remedy = advice::remedy(failure)?;
            return Some(format!(
                "No permissions to create a new namespace, likely because the kernel does not allow \
                 non-privileged user namespaces. Here, {remedy}."
            ));
        }
        (Step::Clone, libc::EINVAL) if makes_user => {
            return Some("Creating new namespace failed, likely because the kernel does not support user namespaces.".into());
        }
        (Step::Clone, libc::ENOSPC) => {
            return Some("Creating new namespace failed: nesting depth or /proc/sys/user/max_*_namespaces exceeded (ENOSPC)".into());
        }
        (Step::Clone, libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
            "Can't fork".into()
        }
        (Step::Clone, _) => "Creating new namespace failed".into(),
        (Step::Join, libc::EINVAL) if failure.subject == "user" => {
            return Some("Joining the specified user namespace failed, it might not be a descendant of the current user namespace.".into());
        }
        (Step::Join, _) if failure.subject == "user" => {
            "Joining specified user namespace failed".into()
        }
        (Step::Join, _) => "Setting pidns failed".into(),
        (Step::MapUsers, _) => "setting up uid map".into(),
        (Step::MapGroups, _) => "setting up gid map".into(),
        (Step::Loopback, _) => "loopback: Failed RTM_NEWADDR".into(),
        (Step::Hostname, _) => format!("Can't set hostname to {subject}"),
        (Step::Propagation, _) => "Failed to make / slave".into(),
        (Step::PrepareRoot | Step::EnterRoot, _) => "pivot_root".into(),
        (Step::NestUser, _) if sandbox.namespaces.require_no_user_namespaces => {
            "unshare user ns".into()
        }
        (Step::NestUser, _) => "Setting userns2 failed".into(),
        (Step::ForbidUserNamespaces, _) => {
            return Some("creation of new user namespaces was not disabled as requested".into());
        }
        (Step::Credentials, _) => format!("{subject} failed"),
        (Step::Workdir, 1..) => format!("Can't chdir to {subject}"),
        (Step::Session, _) => "setsid".into(),
        (Step::OpenLockFile, _) => format!("Unable to open lock file {subject}"),
        (Step::LockFile, _) => format!("Unable to lock file {subject}"),
        (Step::Seccomp, libc::EINVAL) => {
            return Some(
                "Unable to set up system call filtering as requested: prctl(PR_SET_SECCOMP) reported EINVAL. \
                 (Hint: this requires a kernel configured with CONFIG_SECCOMP and CONFIG_SECCOMP_FILTER.)"
                    .into(),
            );
        }
        (Step::Seccomp, _) => "prctl(PR_SET_SECCOMP)".into(),
        (Step::Spawn, _) => "Can't fork for pid 1".into(),
        (Step::Exec, _) => format!("execvp {subject}"),
        _ => return None,
    };
    Some(format!("{attempt}: {}", strerror(failure.errno)))
}

fn of_operation(failure: &Failure, operation: &Operation) -> Option<String> {
    let (dest, subject, detail) = (
        operation.dest.display(),
        failure.subject.display(),
        failure.detail.display(),
    );
    let attempt = match (failure.step, &operation.action, failure.errno) {
        (Step::FindSource | Step::Mount | Step::Overlay, _, libc::ENOSPC) => {
            return Some(format!(
                "Can't mount on {dest}: Limit exceeded (ENOSPC). \
                 (Hint: Check that /proc/sys/fs/mount-max is sufficient, typically 100000)"
            ));
        }
        (Step::FindSource, _, libc::ESTALE) => "Race condition binding dirfd".into(),
        (Step::FindSource, ..) => format!("Can't find source path {subject}"),
        (Step::MakeParents, ..) => format!("Can't mkdir parents for {dest}"),
        (Step::FindDestination, Action::Chmod { .. }, _) => format!("Can't open {dest}"),
        (Step::FindDestination, Action::File { .. } | Action::Restrict(_), _) => {
            format!("Can't create file {dest}")
        }
        (Step::FindDestination, _, libc::ENOTDIR) => {
            return Some(format!("Destination is not a directory {dest}"));
        }
        (Step::FindDestination, _, libc::EISDIR) => {
            return Some(format!("Destination is not a file {dest}"));
        }
        (Step::FindDestination | Step::MakeDestination, ..) => format!("Can't create file {dest}"),
        (Step::Write, ..) => format!("Can't write data to file {dest}"),
        (Step::Chmod, Action::Chmod { mode }, _) => format!("Can't chmod 0{mode:o} {dest}"),
        (Step::Symlink, _, libc::EEXIST) if failure.detail.is_empty() => {
            return Some(format!(
                "Can't make symlink at {dest}: destination exists and is not a symlink"
            ));
        }
        (Step::Symlink, _, libc::EEXIST) => {
            return Some(format!(
                "Can't make symlink at {dest}: existing destination is {detail}"
            ));
        }
        (Step::Symlink, ..) => format!("Can't make symlink at {dest}"),
        (Step::Attributes, Action::Restrict(_), libc::EINVAL) => {
            return Some(format!(
                "Can't remount readonly on {dest}: Unable to find \"/newroot{dest}\" in mount table"
            ));
        }
        (Step::Attributes, Action::Restrict(_), _) => format!("Can't remount readonly on {dest}"),
        (Step::Overlay, _, libc::ELOOP) => {
            return Some(format!(
                "Can't make overlay mount on {dest} with options {detail}: Overlay directories may not overlap"
            ));
        }
        (Step::Overlay, ..) => {
            format!("Can't make overlay mount on {dest} with options {detail}")
        }
        // Codex retries without --proc only if it sees the path as bubblewrap 0.11 wrote it.
        (Step::Mount, Action::Mount(filesystem), _) if filesystem.kind == "proc" => {
            format!("Can't mount proc on /newroot{dest}")
        }
        (Step::Mount, Action::Mount(filesystem), _) => {
            format!("Can't mount {} on {dest}", filesystem.kind)
        }
        (Step::Mount | Step::Attributes, Action::Bind(bind), _) => match &bind.source {
            Source::Path(source) => format!(
                "Can't bind mount {} on {dest}: Unable to mount source on destination",
                source.display()
            ),
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("{attempt}: {}", strerror(failure.errno)))
}
