//! The annotations that change what the runtime does. The names are crun's, which engines use.

/// Unless it is `0`, the process keeps the caller's supplementary groups.
pub(crate) const KEEP_GROUPS: &str = "run.oci.keep_original_groups";
/// The files that the hooks' standard output and error are appended to.
pub(crate) const HOOK_OUTPUT: [&str; 2] = ["run.oci.hooks.stdout", "run.oci.hooks.stderr"];
/// The container's cgroup within its systemd scope.
pub(crate) const SUB_CGROUP: &str = "run.oci.systemd.subgroup";
/// A cgroup below the container's, which its process is moved to and may manage.
pub(crate) const DELEGATED_CGROUP: &str = "run.oci.delegate-cgroup";
/// A socket that is sent a pidfd of the container's process.
pub(crate) const PIDFD_RECEIVER: &str = "run.oci.pidfd_receiver";
/// CRIU's configuration file.
pub(crate) const CRIU_CONFIG: &str = "org.criu.config";

/// These ask for a confinement or a check that this runtime lacks, so they cannot be ignored.
pub(crate) const UNSUPPORTED: [&str; 5] = [
    "run.oci.handler",
    "run.oci.seccomp.plugins",
    "run.oci.seccomp.receiver",
    "run.oci.seccomp_bpf_data",
    "run.oci.seccomp_fail_unknown_syscall",
];

/// The names and prefixes that an engine should not take from an image or an untrusted user.
pub(crate) const UNSAFE: [&str; 3] = ["org.systemd.property.", CRIU_CONFIG, "run.oci."];
