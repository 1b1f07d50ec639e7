//! From a job to the options of an engine's `run` command, apart from mounts and variables.

use std::ffi::OsString;
use std::path::PathBuf;

use orka_host::os_path;
use orka_policy::network::Allowed;

use orka_policy::{Caller, Credentials, InternalMount, Job, Network};
use serde::{Deserialize, Serialize};

use super::{CommandLine, Tool};
use crate::Error;

/// What a container needs besides its job, whose `command` follows the image and may be empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Container {
    pub image: String,
    /// In place of the image's, whose default arguments then go too.
    pub entrypoint: Option<OsString>,
    /// A uid and gid; the caller's by default. Podman maps the caller to them.
    pub user: Option<(u32, u32)>,
    /// For Podman: the line for `/etc/passwd`, if the image has none for `user`.
    pub passwd_entry: Option<String>,
    pub read_only_root: bool,
    /// Empty directories in memory, which anyone may write to and run programs from.
    #[serde(with = "os_path")]
    pub scratch: Vec<PathBuf>,
    /// Host paths of the caller's making, which are never shadowed.
    pub extras: Vec<InternalMount>,
    /// A name that the engine knows, or for Podman and nerdctl a path.
    pub oci_runtime: Option<OsString>,
    /// Fail rather than pull a missing image.
    pub never_pull: bool,
    pub stdin: bool,
    pub terminal: bool,
    /// Leave the container in place when it has ended.
    pub preserve: bool,
    /// Without a `workdir`, start in the image's, and not where the current directory shows.
    pub starts_where_image_says: bool,
    /// Whole words for the engine's `run`, after the options that confine the container.
    pub more_options: Vec<String>,
}

pub(crate) fn refuse_unenforceable(
    tool: Tool,
    job: &Job,
    container: &Container,
) -> Result<(), Error> {
    if container.image.is_empty() || container.image.starts_with('-') {
        return Err(Error::Refused(format!(
            "{:?} is no image name",
            container.image
        )));
    }
    let is_apple = tool == Tool::Apple;
    let asked = [
        (
            "--allow-host, --allow-port or --publish",
            job.network
                .allowed()
                .is_some_and(|allowed| *allowed != Allowed::default()),
        ),
        // An engine's own network reaches the host through its gateway, and the metadata services.
        (
            "--net internet",
            matches!(job.network, Network::Internet(_)),
        ),
        (
            "--secret",
            !job.secret_variables.is_empty() || !job.secrets.is_empty(),
        ),
        (Credentials::OPTIONS, job.credentials.any()),
        ("--discard-writes", job.discard_writes),
        ("--allow-nested", job.allow_nested),
        ("--device", !job.devices.is_empty()),
        ("--seccomp-profile", job.seccomp_profile.is_some()),
        ("--keep-fd", !job.descriptors.is_empty()),
        ("--pids", is_apple && job.limits.pids.is_some()),
        (
            "a fraction in --cpus",
            is_apple && job.limits.cpus.is_some_and(|cpus| cpus.fract() != 0.0),
        ),
        ("--oci-runtime", is_apple && container.oci_runtime.is_some()),
    ];
    let refused = asked.into_iter().find(|(_, is_asked)| *is_asked);
    refused.map_or(Ok(()), |(what, _)| Err(tool.cannot_enforce(what)))
}

pub(super) fn add_confinement(
    run: &mut CommandLine,
    tool: Tool,
    container: &Container,
    caller: &Caller,
) {
    run.push("--cap-drop=ALL");
    if tool != Tool::Apple {
        run.push("--security-opt=no-new-privileges");
    }
    let (uid, gid) = container.user.unwrap_or((caller.uid, caller.gid));
    match tool {
        Tool::Podman => {
            // By default it copies the host's proxy variables, passwords included.
            run.push("--http-proxy=false");
            if container.read_only_root {
                run.extend(["--read-only-tmpfs=false", "--image-volume=ignore"]);
            }
            if let Some(entry) = &container.passwd_entry {
                run.option("--passwd-entry", entry);
            }
            match (caller.uid, container.user) {
                // Podman 4 has keep-id only when it is rootless.
                (0, _) => run.option("--user", format!("{uid}:{gid}")),
                // Root is the caller already.
                (_, Some((0, _))) => run.option("--user", format!("0:{gid}")),
                (_, None) => run.push("--userns=keep-id"),
                (_, Some(_)) => run
                    .push(format!("--userns=keep-id:uid={uid},gid={gid}"))
                    .option("--user", format!("{uid}:{gid}")),
            };
        }
        Tool::Docker | Tool::Nerdctl => {
            run.option("--user", format!("{uid}:{gid}"));
            if let Some(runtime) = &container.oci_runtime {
                run.option("--runtime", runtime);
            }
        }
        Tool::Apple => {
            run.option("--arch", "arm64")
                .option("--uid", uid.to_string())
                .option("--gid", gid.to_string());
        }
    }
}

pub(super) fn add_limits(run: &mut CommandLine, tool: Tool, job: &Job) {
    if job.network == Network::None {
        run.push("--network=none");
    }
    if let Some(bytes) = job.limits.memory {
        run.option("--memory", bytes.to_string());
        if tool != Tool::Apple {
            run.option("--memory-swap", bytes.to_string());
        }
    }
    if let Some(cpus) = job.limits.cpus {
        run.option("--cpus", cpus.to_string());
    }
    if let Some(pids) = job.limits.pids {
        run.option("--pids-limit", pids.to_string());
    }
}
