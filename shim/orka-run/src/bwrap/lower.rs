//! From bwrap's options to a [`Sandbox`] with exactly what they ask for.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_runtime::failure::During;
use orka_runtime::sandbox::{
    Capabilities, Credentials, Descriptors, IdMaps, Init, Kinds, Namespaces, NestedUser, Pause,
    Process, Supervision, User, Workdir,
};
use orka_runtime::{Sandbox, Step};
use rustix::thread::CapabilitySet;

use super::exit::{EarlyExit, fail};
use super::inputs;
use super::options::Options;
use crate::bwrap_table::FdOption;

/// The user who runs us.
struct Caller {
    uid: u32,
    gid: u32,
    /// The effective capabilities.
    capabilities: u64,
}

impl Caller {
    /// A user other than root can have ambient capabilities, as from a systemd unit. Neither set-up
    /// nor the command is to have them, so this process gives them up.
    fn without_stray_capabilities() -> Result<Self, EarlyExit> {
        let uid = rustix::process::getuid().as_raw();
        let mut sets = rustix::thread::capabilities(None).during(Step::Credentials)?;
        if uid != 0 && !sets.permitted.is_empty() {
            (sets.effective, sets.permitted) = (CapabilitySet::empty(), CapabilitySet::empty());
            rustix::thread::set_capabilities(None, sets).during_on(Step::Credentials, "capset")?;
        }
        Ok(Self {
            uid,
            gid: rustix::process::getgid().as_raw(),
            capabilities: sets.effective.bits(),
        })
    }
}

pub fn lower(mut options: Options) -> Result<Sandbox, EarlyExit> {
    let caller = Caller::without_stray_capabilities()?;
    check_user_namespace_options(&options)?;
    let joins_user = options.descriptor(FdOption::Userns).is_some();
    if (caller.uid != 0 && !joins_user) || (options.try_unshare_user && user_namespaces_are_on()) {
        options.unshare |= Kinds::CLONE_NEWUSER;
    }
    if options.command.is_empty() {
        return Err(EarlyExit::Usage);
    }
    check_dependent_options(&options, &caller)?;
    if let Some(descriptor) = options.descriptor(FdOption::Seccomp) {
        options.filters.push(inputs::filter(descriptor)?);
    }

    let credentials = credentials(&options, &caller);
    let has_pid_namespace = options.unshare.contains(Kinds::CLONE_NEWPID)
        || options.descriptor(FdOption::Pidns).is_some();
    Ok(Sandbox {
        namespaces: namespaces(&options, &caller, &credentials),
        hostname: options.hostname.map(Into::into),
        file_label: options.file_label.map(Into::into),
        process: process(&options),
        supervision: supervision(&options),
        credentials,
        seccomp: options.filters,
        filesystem: options.mounts.finish(has_pid_namespace)?,
        ..Sandbox::default()
    })
}

fn first_refusal<const N: usize>(rules: [(bool, &str); N]) -> Result<(), EarlyExit> {
    rules
        .into_iter()
        .find(|(is_broken, _)| *is_broken)
        .map_or(Ok(()), |(_, message)| Err(fail(message)))
}

fn check_user_namespace_options(options: &Options) -> Result<(), EarlyExit> {
    let has = |option| options.descriptor(option).is_some();
    let unshares_user = options.unshare.contains(Kinds::CLONE_NEWUSER);
    first_refusal([
        (
            has(FdOption::UsernsBlock) && !unshares_user,
            "--userns-block-fd requires --unshare-user",
        ),
        (
            has(FdOption::UsernsBlock) && !has(FdOption::Info),
            "--userns-block-fd requires --info-fd",
        ),
        (
            has(FdOption::Userns) && unshares_user,
            "--userns is not compatible with --unshare-user",
        ),
        (
            has(FdOption::Userns) && options.try_unshare_user,
            "--userns is not compatible with --unshare-user-try",
        ),
        (
            options.disable_userns && !unshares_user,
            "--disable-userns requires --unshare-user",
        ),
        (
            options.disable_userns && has(FdOption::UsernsBlock),
            "--disable-userns is not compatible with --userns-block-fd",
        ),
    ])
}

fn check_dependent_options(options: &Options, caller: &Caller) -> Result<(), EarlyExit> {
    let lacks = |kind| !options.unshare.contains(kind);
    let keeps_ids = lacks(Kinds::CLONE_NEWUSER) && options.descriptor(FdOption::Userns).is_none();
    first_refusal([
        (
            keeps_ids && options.uid.is_some_and(|uid| uid != caller.uid),
            "Specifying --uid requires --unshare-user or --userns",
        ),
        (
            keeps_ids && options.gid.is_some_and(|gid| gid != caller.gid),
            "Specifying --gid requires --unshare-user or --userns",
        ),
        (
            options.hostname.is_some() && lacks(Kinds::CLONE_NEWUTS),
            "Specifying --hostname requires --unshare-uts",
        ),
        (
            options.as_pid_1 && lacks(Kinds::CLONE_NEWPID),
            "Specifying --as-pid-1 requires --unshare-pid",
        ),
        (
            options.as_pid_1 && !options.lock_files.is_empty(),
            "Specifying --as-pid-1 and --lock-file is not permitted",
        ),
    ])
}

fn user_namespaces_are_on() -> bool {
    match std::fs::read("/proc/sys/user/max_user_namespaces") {
        Ok(limit) => limit != b"0\n",
        // A container may hide the limit. In doubt, the namespace is asked for.
        Err(_) => Path::new("/proc/self/ns/user").try_exists().unwrap_or(true),
    }
}

fn namespaces(options: &Options, caller: &Caller, credentials: &Credentials) -> Namespaces {
    let joined = [
        (Kinds::CLONE_NEWUSER, FdOption::Userns),
        (Kinds::CLONE_NEWPID, FdOption::Pidns),
    ];
    let (uid, gid) = (
        options.uid.unwrap_or(caller.uid),
        options.gid.unwrap_or(caller.gid),
    );
    let maps_itself = options.unshare.contains(Kinds::CLONE_NEWUSER)
        && options.descriptor(FdOption::UsernsBlock).is_none();
    // bubblewrap nests a second user namespace for --dev. That matters only to a command with
    // capabilities, which then cannot undo the mounts.
    let locks_mounts = options.mounts.has_dev
        && (uid, gid) != (0, 0)
        && credentials
            .capabilities
            .is_some_and(|held| held.permitted != 0);
    let created =
        (maps_itself && (options.disable_userns || locks_mounts)).then_some(NestedUser::Create {
            last: options.disable_userns,
        });
    Namespaces {
        join: joined
            .into_iter()
            .filter_map(|(kind, option)| Some((kind, options.descriptor(option)?)))
            .collect(),
        create: options.unshare | Kinds::CLONE_NEWNS,
        id_maps: if maps_itself {
            IdMaps::Caller { uid, gid }
        } else {
            IdMaps::External
        },
        nested_user: created.or(options.descriptor(FdOption::Userns2).map(NestedUser::Join)),
        require_no_user_namespaces: options.disable_userns || options.assert_userns_disabled,
        ..Namespaces::default()
    }
}

/// Root keeps its capabilities unless an option changes them; anybody else starts from none.
fn credentials(options: &Options, caller: &Caller) -> Credentials {
    let joins_user = options.descriptor(FdOption::Userns).is_some();
    let in_user_namespace = joins_user || options.unshare.contains(Kinds::CLONE_NEWUSER);
    let change =
        |held: u64, &(mask, added): &(u64, bool)| if added { held | mask } else { held & !mask };
    let mut held = options
        .capability_changes
        .iter()
        .fold(caller.capabilities, change);
    if held != caller.capabilities {
        held &= if in_user_namespace {
            known_capabilities()
        } else {
            caller.capabilities
        };
    }
    let sets = Capabilities {
        effective: held,
        permitted: held,
        inheritable: held,
        ambient: held,
    };
    let (uid, gid) = (
        options.uid.unwrap_or(caller.uid),
        options.gid.unwrap_or(caller.gid),
    );
    let keeps_own = caller.uid == 0 && options.capability_changes.is_empty();
    Credentials {
        user: (joins_user && (uid, gid) != (caller.uid, caller.gid)).then_some(User { uid, gid }),
        bounding: in_user_namespace.then_some(held),
        capabilities: (!keeps_own).then_some(sets),
        ambient_if_inheritable: if keeps_own { held } else { 0 },
        no_new_privs: true,
        ..Credentials::default()
    }
}

fn known_capabilities() -> u64 {
    let last = std::fs::read_to_string("/proc/sys/kernel/cap_last_cap")
        .ok()
        .and_then(|last| last.trim().parse::<u32>().ok());
    u64::MAX
        >> (63
            - last
                .unwrap_or(caps::Capability::CAP_CHECKPOINT_RESTORE as u32)
                .min(63))
}

fn process(options: &Options) -> Process {
    let name = options.argv0.unwrap_or(options.command[0]);
    let candidates = match options.chdir {
        Some(directory) => vec![directory.into()],
        None => current_directory(options)
            .into_iter()
            .chain(options.environment.get("HOME").map(Into::into))
            .chain(["/".into()])
            .collect(),
    };
    let launchers = [FdOption::Info, FdOption::JsonStatus, FdOption::UsernsBlock]
        .into_iter()
        .filter_map(|option| options.descriptor(option));
    Process {
        program: options.command[0].into(),
        arguments: [name]
            .iter()
            .chain(&options.command[1..])
            .map(Into::into)
            .collect(),
        environment: options.environment.to_vec(),
        workdir: Workdir {
            candidates,
            export: true,
        },
        descriptors: Descriptors::AllBut(launchers.collect()),
        new_session: options.new_session,
        exec_label: options.exec_label.map(Into::into),
        ..Process::default()
    }
}

/// As get_current_dir_name(3): by the name in `PWD`, if that is true.
fn current_directory(options: &Options) -> Option<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let named = options.environment.get("PWD").map(PathBuf::from);
    let named = named.filter(|named| {
        identity(named).is_some_and(|named| Some(named) == identity(Path::new(".")))
    });
    named.or_else(|| std::env::current_dir().ok())
}

fn supervision(options: &Options) -> Supervision {
    let hold = options.descriptor(FdOption::Sync);
    let needs_init = options.unshare.contains(Kinds::CLONE_NEWPID)
        || !options.lock_files.is_empty()
        || hold.is_some();
    let init = (needs_init && !options.as_pid_1).then(|| Init {
        title: "bwrap-init".into(),
        inspectable: true,
        linger: !options.die_with_parent,
        lock_files: options.lock_files.iter().map(Into::into).collect(),
        hold,
        ..Init::default()
    });
    let is_reported = [FdOption::Info, FdOption::JsonStatus]
        .into_iter()
        .any(|option| options.descriptor(option).is_some());
    Supervision {
        init,
        die_with_launcher: options.die_with_parent,
        die_with_parent: options.die_with_parent,
        enforce_fatal_signals: options.as_pid_1,
        pauses: is_reported.then_some(Pause::Cloned).into_iter().collect(),
        // An upper directory can belong to only one overlay, so it must be unmounted before we
        // exit, in case the next run wants it.
        leave_mounts_to_kernel: !options.mounts.has_overlay_on_host(),
        close_launchers_copies: true,
        wait_for_input: options.descriptor(FdOption::Block),
        ..Supervision::default()
    }
}
