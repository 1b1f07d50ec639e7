//! What a container has from outside, which CRIU does not save. Each thing gets a key in the
//! images, by which its replacement is named at `restore`.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use orka_runtime::sandbox::{Action, Existing, Kinds, Operation, Root, Source};
use orka_runtime::{NAMESPACE_NAMES, Sandbox, in_root};
use rustix::fs::{FileType, OFlags, ResolveFlags};

/// A mount of something of the host's. Its key is its destination as the configuration has it.
pub(super) struct Mount<'a> {
    pub operation: &'a Operation,
    pub source: &'a Path,
}

/// Those that `sandbox` may have. CRIU ignores a key for which it has no mount.
pub(super) fn mounts(sandbox: &Sandbox) -> impl Iterator<Item = Mount<'_>> {
    let last = match &sandbox.root {
        Root::Directory(root) => root.last_operations.as_slice(),
        _ => &[],
    };
    sandbox
        .filesystem
        .iter()
        .chain(last)
        .filter_map(|operation| {
            let source = match &operation.action {
                Action::Bind(bind) => match &bind.source {
                    Source::Path(path) | Source::Resolved(path) | Source::Unfollowed(path) => path,
                    Source::Descriptor(_) => return None,
                },
                // In a user namespace, these are mounts of the host's nodes.
                Action::Device(_) => &operation.dest,
                Action::MaskedPath => Path::new("/dev/null"),
                _ => return None,
            };
            Some(Mount { operation, source })
        })
}

impl Mount<'_> {
    /// Where it is in the running container whose root is `root`, by a path without links.
    pub(super) fn find_in(&self, root: &OwnedFd) -> Option<PathBuf> {
        let mut flags = OFlags::PATH;
        flags.set(OFlags::NOFOLLOW, self.operation.covers_link);
        let found = in_root::open(
            root,
            &self.operation.dest,
            flags,
            ResolveFlags::NO_MAGICLINKS,
        )
        .ok()?;
        // A masked directory is a tmpfs of the container's own.
        let is_directory =
            FileType::from_raw_mode(rustix::fs::fstat(&found).ok()?.st_mode).is_dir();
        if is_directory && matches!(self.operation.action, Action::MaskedPath) {
            return None;
        }
        std::fs::read_link(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()
    }
}

/// A namespace that the container has joined.
pub(super) struct Namespace<'a> {
    /// As in `/proc/PID/ns`.
    pub name: &'static str,
    pub path: &'a Path,
    /// CRIU takes network and PID namespaces by a key. The others it saves, but can join instead.
    pub key: Option<&'static str>,
}

pub(super) fn namespaces(sandbox: &Sandbox) -> impl Iterator<Item = Namespace<'_>> {
    sandbox
        .namespaces
        .existing
        .iter()
        .filter_map(|(kind, existing)| {
            let Existing::Path(path) = existing else {
                return None;
            };
            let named = NAMESPACE_NAMES.iter().find(|(known, _)| known == kind);
            let key = match *kind {
                Kinds::CLONE_NEWNET => Some("extRootNetNS"),
                Kinds::CLONE_NEWPID => Some("extRootPidNS"),
                _ => None,
            };
            Some(Namespace {
                name: named.map_or("time", |(_, name)| name),
                path,
                key,
            })
        })
}
