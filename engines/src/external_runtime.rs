//! Handing a Task to another OCI runtime, such as gVisor's.
//!
//! The runtime runs inside the Task's own sandbox, whose tree moves down to become a bundle's root.
//! So the shadows, the git guards, the network, the limits and the timeout are the native engine's,
//! and the runtime adds its confinement. It needs an id of its own to be root with, since the
//! caller's is the Task's: as for rootless Podman, that comes from /etc/subuid.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use orka_host::{Printable, host_path};
use orka_native::ProcRule;
use orka_policy::{Caller, Job, View};
use orka_runtime::sandbox::{
    Action, Attributes, Bind, Change, Credentials, Filesystem, IdMaps, Landlock, Operation,
    Process, Propagation, User, Workdir,
};
use orka_runtime::subordinate::SubordinateIds;
use orka_runtime::{Kernel, Sandbox, devices};
use orka_seccomp::{Action as Verdict, Arch, Comparison, Condition, Host, Profile, builtin};
use serde_json::{Value, json};

use crate::Error;
use crate::task::{ID, WORKSPACE};

const BUNDLE: &str = "/bundle";
const ROOT: &str = "/bundle/rootfs";
const PROGRAM: &str = "/bundle/runtime";

/// A manifest names the runtime, so it must not be able to name any program at all.
const KNOWN: [&str; 5] = ["runsc", "crun", "runc", "youki", "orka-run"];

/// The program of the runtime `name`.
pub(crate) fn find(name: &OsStr, caller: &Caller) -> Result<PathBuf, Error> {
    if !KNOWN.iter().any(|known| name == *known) {
        return Err(Error::Refused(format!(
            "{} is no runtime that the native engine knows; use gvisor, {}",
            Printable(name),
            KNOWN.join(", ")
        )));
    }
    let directories = std::env::split_paths(caller.variable("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()]);
    let mut paths = directories
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(name));
    let absent = || {
        Error::Refused(format!(
            "the OCI runtime {} is not on PATH; install it, or remove runtimeClassName",
            Printable(name)
        ))
    };
    paths.find(|path| path.is_file()).ok_or_else(absent)
}

/// Has `sandbox` run the program `runtime` on a bundle for `job`, in place of the job's command.
pub(crate) fn hand_to(
    runtime: &Path,
    job: &Job,
    view: &View,
    caller: &Caller,
    sandbox: &mut Sandbox,
) -> Result<(), Error> {
    if job.seccomp_profile.is_some() {
        return Err(Error::Refused("an external runtime takes only the default seccomp profile; leave out --seccomp-profile".into()));
    }
    if job.credentials.git || job.credentials.signing {
        return Err(Error::Refused("an external runtime cannot reach git's credentials; leave out --git-credentials and --sign".into()));
    }
    let root = std::mem::replace(&mut sandbox.filesystem, runtime_filesystem(runtime));
    sandbox
        .filesystem
        .extend(root.iter().flat_map(moved_into_bundle));
    let config = config(job, view, caller, &sandbox.process.environment)?
        .to_string()
        .into_bytes()
        .into();
    sandbox.filesystem.push(Operation::new(
        Path::new(BUNDLE).join("config.json"),
        Action::File {
            mode: 0o644,
            content: config,
        },
    ));
    // Shadows that are made during the run then reach the runtime's own mount namespace.
    sandbox.filesystem.push(Operation {
        changes: vec![Change {
            set: Attributes::empty(),
            clear: Attributes::empty(),
            propagation: Propagation::SHARED,
            recursive: true,
        }],
        ..Operation::new(ROOT, Action::Restrict(Attributes::empty()))
    });

    let options = match runtime.file_name().and_then(OsStr::to_str) {
        Some("runsc") => "--network=host --ignore-cgroups --file-access-mounts=shared",
        Some("crun") => "--cgroup-manager=disabled",
        Some("runc") => "--rootless=true",
        _ => "",
    };
    let words = format!("{PROGRAM} --root=/run/state {options} run --bundle={BUNDLE} task");
    sandbox.process = Process {
        program: PROGRAM.into(),
        arguments: words.split_whitespace().map(Into::into).collect(),
        environment: vec![("PATH".into(), orka_runtime::DEFAULT_PATH.into())],
        workdir: Workdir {
            candidates: vec![BUNDLE.into()],
            export: false,
        },
        reopen_null: sandbox.process.reopen_null,
        ..Process::default()
    };
    let ids = SubordinateIds::of_caller()
        .map_err(|missing| Error::Refused(format!("cannot use an external runtime: {missing}")))?;
    sandbox.namespaces.id_maps = IdMaps::Ranges(ids.ranges(&User { uid: ID, gid: ID }));
    sandbox.credentials = Credentials {
        user: Some(User { uid: 0, gid: 0 }),
        groups: Some(Vec::new()),
        ..Credentials::default()
    };
    // Both would keep the runtime from mounting.
    (sandbox.seccomp, sandbox.landlock) = (
        Vec::new(),
        Landlock {
            filesystem: false,
            ..sandbox.landlock
        },
    );
    Ok(())
}

/// What the runtime itself sees of the host: programs and libraries.
fn runtime_filesystem(runtime: &Path) -> Vec<Operation> {
    let shown = [
        "/usr",
        "/bin",
        "/sbin",
        "/lib",
        "/lib64",
        "/nix/store",
        "/etc/ld.so.cache",
        "/sys",
    ];
    let mut operations: Vec<_> = shown
        .iter()
        .map(|path| {
            Operation::new(
                path,
                Action::Bind(Bind {
                    optional: true,
                    ..Bind::of(path, false)
                }),
            )
        })
        .collect();
    operations.extend(
        ["/tmp", "/run"].map(|path| Operation::new(path, Action::Scratch { mode: 0o1777 })),
    );
    operations.push(Operation::new("/proc", Action::Mount(Filesystem::proc())));
    operations.extend(devices::populate(Path::new("/dev"), None, false));
    operations.push(Operation::new(
        PROGRAM,
        Action::Bind(Bind::of(runtime, false)),
    ));
    operations
}

fn moved_into_bundle(operation: &Operation) -> Vec<Operation> {
    let dest = host_path::join(
        Path::new(ROOT),
        operation.dest.strip_prefix("/").unwrap_or(&operation.dest),
    );
    match &operation.action {
        _ if operation.dest.starts_with("/proc") || operation.dest.starts_with("/dev") => {
            Vec::new()
        }
        // A pin holds in one mount namespace only, and a mount in its copies too.
        Action::Pin(directories) => directories
            .iter()
            .rev()
            .map(|directory| {
                Operation::new(dest.join(directory), Action::Rebind { read_only: false })
            })
            .collect(),
        _ => vec![Operation {
            dest,
            ..operation.clone()
        }],
    }
}

/// The bundle's config.json.
fn config(
    job: &Job,
    view: &View,
    caller: &Caller,
    environment: &[(OsString, OsString)],
) -> Result<Value, Error> {
    let bind = |path: &Path, writable: bool| {
        let (path, access) = (path.to_string_lossy(), if writable { "rw" } else { "ro" });
        json!({ "destination": path, "type": "bind", "source": format!("{ROOT}{path}"), "options": ["rbind", "rslave", "nosuid", "nodev", access] })
    };
    let mut mounts = vec![
        json!({ "destination": "/proc", "type": "proc", "source": "proc" }),
        json!({ "destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"] }),
        json!({ "destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": ["nosuid", "noexec", "newinstance", "ptmxmode=0666"] }),
        json!({ "destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": ["nosuid", "nodev", "mode=1777"] }),
    ];
    mounts.push(bind(Path::new("/tmp"), true));
    if let Some(root) = &job.root {
        mounts.extend(root.scratch.iter().map(|directory| bind(directory, true)));
        mounts.extend(
            root.secrets
                .iter()
                .map(|secrets| bind(&secrets.directory, false)),
        );
    }
    let workspace = view
        .trees
        .iter()
        .find(|tree| tree.dest == Path::new(WORKSPACE));
    mounts.extend(workspace.map(|tree| bind(&tree.dest, tree.writable || tree.discards_writes)));
    let caches = job.internal_mounts.iter().filter(|mount| mount.writable);
    mounts.extend(caches.map(|cache| bind(&cache.dest, true)));
    // The runtime mounts its own /proc, where root's Task would own the kernel's settings.
    let proc_rules = orka_native::proc_rules(job, caller)?;
    let in_proc = |wanted: ProcRule| -> Value {
        proc_rules
            .iter()
            .filter(|(_, rule)| *rule == wanted)
            .map(|(path, _)| path.to_string_lossy())
            .collect()
    };
    let none = json!([]);
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": { "path": ROOT, "readonly": true },
        "mounts": mounts,
        "process": {
            "user": { "uid": ID, "gid": ID },
            "args": job.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
            "env": environment.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect::<Vec<_>>(),
            "cwd": Path::new("/").join(job.workdir.as_deref().unwrap_or(Path::new("/"))).to_string_lossy(),
            "capabilities": { "bounding": none, "effective": none, "permitted": none, "inheritable": none, "ambient": none },
            "noNewPrivileges": true,
        },
        "linux": {
            "namespaces": [{ "type": "mount" }, { "type": "pid" }, { "type": "ipc" }, { "type": "uts" }],
            "rootfsPropagation": "rslave",
            "maskedPaths": in_proc(ProcRule::Hidden),
            "readonlyPaths": in_proc(ProcRule::ReadOnly),
            "seccomp": seccomp()?,
        },
    }))
}

/// The default profile as an OCI configuration has it: for this machine, and with no capabilities.
fn seccomp() -> Result<Value, Error> {
    let host = Host {
        arch: Arch::NATIVE,
        capabilities: Vec::new(),
        kernel: Kernel::running().version,
    };
    let profile = Profile::from_json(builtin::DEFAULT_JSON.as_bytes(), &host)
        .map_err(|error| Error::Refused(error.to_string()))?;
    let verdict = |action| match action {
        Verdict::Allow => ("SCMP_ACT_ALLOW", None),
        Verdict::Errno(errno) => ("SCMP_ACT_ERRNO", Some(errno)),
        _ => ("SCMP_ACT_KILL_PROCESS", None),
    };
    let condition = |condition: &Condition| {
        let (name, value, second) = match condition.comparison {
            Comparison::NotEqual => ("NE", condition.value, 0),
            Comparison::Less => ("LT", condition.value, 0),
            Comparison::LessOrEqual => ("LE", condition.value, 0),
            Comparison::Equal => ("EQ", condition.value, 0),
            Comparison::GreaterOrEqual => ("GE", condition.value, 0),
            Comparison::Greater => ("GT", condition.value, 0),
            Comparison::MaskedEqual(mask) => ("MASKED_EQ", mask, condition.value),
        };
        json!({ "index": condition.index, "op": format!("SCMP_CMP_{name}"), "value": value, "valueTwo": second })
    };
    let rules = profile.rules.iter().filter(|rule| !rule.names.is_empty() && rule.action != profile.default_action).map(|rule| {
        let (action, errno) = verdict(rule.action);
        let names: Value = rule.names.iter().map(|call| call.name()).collect();
        let mut rule = json!({ "names": names, "action": action, "args": rule.conditions.iter().map(condition).collect::<Value>() });
        if let Some(errno) = errno {
            rule["errnoRet"] = errno.into();
        }
        rule
    });
    let (action, errno) = verdict(profile.default_action);
    Ok(
        json!({ "defaultAction": action, "defaultErrnoRet": errno, "syscalls": rules.collect::<Value>() }),
    )
}
