//! bubblewrap's options: one table for the parser, the help, the manual and the choice of interface.

use std::fmt::Write;

use orka_runtime::sandbox::Kinds;

/// The release of bubblewrap whose options these are.
pub const VERSION: &str = "bubblewrap 0.12.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Write,
    Read,
    Devices,
}

/// An option that takes a descriptor. If it is repeated, the last use counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FdOption {
    Userns,
    Userns2,
    Pidns,
    Sync,
    Seccomp,
    Block,
    UsernsBlock,
    Info,
    JsonStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionKind {
    Help,
    Version,
    Args,
    Argv0,
    LevelPrefix,
    UnshareAll,
    ShareNet,
    Unshare(Kinds),
    UnshareUserTry,
    DisableUserns,
    AssertUsernsDisabled,
    Descriptor(FdOption),
    Uid,
    Gid,
    Hostname,
    Chdir,
    ClearEnv,
    SetEnv,
    UnsetEnv,
    LockFile,
    Bind(Access),
    BindTry(Access),
    BindFd(Access),
    RemountRo,
    OverlaySrc,
    Overlay,
    TmpOverlay,
    RoOverlay,
    ExecLabel,
    FileLabel,
    Proc,
    Dev,
    Tmpfs,
    Mqueue,
    Dir,
    File,
    BindData(Access),
    Symlink,
    AddSeccomp,
    NewSession,
    DieWithParent,
    AsPid1,
    CapAdd,
    CapDrop,
    Perms,
    Size,
    Chmod,
    /// Accepted for the callers that pass it.
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub kind: OptionKind,
    /// `NAME OPERAND...: help`, in one string because each pointer costs every start a relocation.
    text: &'static str,
}

impl Entry {
    fn synopsis(&self) -> &'static str {
        self.text.split(':').next().unwrap_or("")
    }

    pub fn name(&self) -> &'static str {
        self.synopsis().split(' ').next().unwrap_or("")
    }

    pub fn operands(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.synopsis().split(' ').skip(1)
    }

    pub fn operand_count(&self) -> usize {
        self.synopsis().matches(' ').count()
    }
}

macro_rules! options {
    ($($kind:expr => $text:literal,)*) => {{
        use {Access::*, OptionKind::*};
        &[$(Entry { kind: $kind, text: $text }),*]
    }};
}

const OPTIONS: &[Entry] = options! {
    Bind(Read) => "--ro-bind SRC DEST: Show the host's SRC at DEST, read-only",
    Bind(Write) => "--bind SRC DEST: Show the host's SRC at DEST",
    Bind(Devices) => "--dev-bind SRC DEST: As --bind, with its device nodes usable",
    BindTry(Read) => "--ro-bind-try SRC DEST: As --ro-bind, if SRC exists",
    BindTry(Write) => "--bind-try SRC DEST: As --bind, if SRC exists",
    BindTry(Devices) => "--dev-bind-try SRC DEST: As --dev-bind, if SRC exists",
    BindFd(Read) => "--ro-bind-fd FD DEST: As --ro-bind, of what FD is open on",
    BindFd(Write) => "--bind-fd FD DEST: As --bind, of what FD is open on",
    RemountRo => "--remount-ro DEST: Make the mount at DEST read-only, but not those below it",
    OverlaySrc => "--overlay-src SRC: Add a layer to the next overlay, above the earlier ones",
    Overlay => "--overlay RWSRC WORKDIR DEST: Mount an overlay whose writes go to the host's RWSRC",
    TmpOverlay => "--tmp-overlay DEST: Mount an overlay whose writes are discarded",
    RoOverlay => "--ro-overlay DEST: Mount a read-only overlay",
    Proc => "--proc DEST: Mount procfs",
    Dev => "--dev DEST: Mount a minimal /dev",
    Tmpfs => "--tmpfs DEST: Mount an empty tmpfs",
    Mqueue => "--mqueue DEST: Mount the message queue filesystem",
    Dir => "--dir DEST: Make a directory",
    File => "--file FD DEST: Write what FD holds to a file",
    BindData(Write) => "--bind-data FD DEST: Mount a file with what FD holds",
    BindData(Read) => "--ro-bind-data FD DEST: As --bind-data, read-only",
    Symlink => "--symlink SRC DEST: Make DEST a symbolic link to SRC",
    Perms => "--perms OCTAL: The mode of the next file, directory or tmpfs",
    Size => "--size BYTES: The size of the next tmpfs",
    Chmod => "--chmod OCTAL PATH: Change the mode of an existing PATH",
    UnshareAll => "--unshare-all: Make every kind of namespace new",
    ShareNet => "--share-net: After --unshare-all, keep the host's network",
    Unshare(Kinds::CLONE_NEWUSER) => "--unshare-user: New user namespace; implied unless you are root",
    UnshareUserTry => "--unshare-user-try: New user namespace, unless those are turned off",
    Unshare(Kinds::CLONE_NEWIPC) => "--unshare-ipc: New IPC namespace",
    Unshare(Kinds::CLONE_NEWPID) => "--unshare-pid: New PID namespace",
    Unshare(Kinds::CLONE_NEWNET) => "--unshare-net: New network namespace",
    Unshare(Kinds::CLONE_NEWUTS) => "--unshare-uts: New UTS namespace",
    Unshare(Kinds::CLONE_NEWCGROUP) => "--unshare-cgroup: New cgroup namespace",
    Unshare(Kinds::CLONE_NEWCGROUP) => "--unshare-cgroup-try: As --unshare-cgroup",
    Descriptor(FdOption::Userns) => "--userns FD: Join this user namespace",
    Descriptor(FdOption::Userns2) => "--userns2 FD: Join this user namespace once the mounts are made",
    Descriptor(FdOption::Pidns) => "--pidns FD: Join this PID namespace; --unshare-pid nests in it",
    DisableUserns => "--disable-userns: Keep the command from making user namespaces",
    AssertUsernsDisabled => "--assert-userns-disabled: Fail if the command could make user namespaces",
    Uid => "--uid UID: The user id inside; needs --unshare-user or --userns",
    Gid => "--gid GID: The group id inside; needs --unshare-user or --userns",
    Hostname => "--hostname NAME: The host name inside; needs --unshare-uts",
    Chdir => "--chdir DIR: Start in DIR",
    Argv0 => "--argv0 VALUE: The name that the command is told it has",
    ClearEnv => "--clearenv: Remove every variable",
    SetEnv => "--setenv VAR VALUE: Set a variable",
    UnsetEnv => "--unsetenv VAR: Remove a variable",
    NewSession => "--new-session: Leave the caller's session and terminal",
    DieWithParent => "--die-with-parent: Kill the sandbox when this process or its parent ends",
    AsPid1 => "--as-pid-1: Run the command as PID 1, with no init",
    CapAdd => "--cap-add CAP: Keep a capability, or ALL",
    CapDrop => "--cap-drop CAP: Drop a capability, or ALL",
    Descriptor(FdOption::Seccomp) => "--seccomp FD: Load the BPF seccomp filter that FD holds",
    AddSeccomp => "--add-seccomp-fd FD: As --seccomp, and may be repeated",
    ExecLabel => "--exec-label LABEL: The command's SELinux context",
    FileLabel => "--file-label LABEL: The SELinux context of temporary files",
    LockFile => "--lock-file DEST: Hold a read lock on DEST while the sandbox runs",
    Descriptor(FdOption::Sync) => "--sync-fd FD: Hold FD open while the sandbox runs",
    Descriptor(FdOption::Block) => "--block-fd FD: Start the command once FD can be read",
    Descriptor(FdOption::UsernsBlock) => "--userns-block-fd FD: Wait on FD for the caller to write the id maps",
    Descriptor(FdOption::Info) => "--info-fd FD: Write the sandbox's pid and namespaces to FD, as JSON",
    Descriptor(FdOption::JsonStatus) => "--json-status-fd FD: As --info-fd on one line, and later the exit code",
    Args => "--args FD: Read more options from FD, separated by NUL",
    LevelPrefix => "--level-prefix: Start messages with their syslog level, as in <3>",
    Nothing => "--not-a-security-boundary: No effect; set-up never fails open",
    Nothing => "--debug-opt=force-openat-fallback",
    Help => "--help: Print this",
    Version => "--version: Print the bubblewrap version that is implemented",
};

pub fn find(word: &[u8]) -> Option<&'static Entry> {
    OPTIONS.iter().find(|entry| {
        let rest = entry.text.as_bytes().strip_prefix(word);
        matches!(rest, Some([] | [b' ' | b':', ..])) && word == entry.name().as_bytes()
    })
}

/// The options that have a help text, each with that text.
pub fn documented() -> impl Iterator<Item = (&'static Entry, &'static str)> {
    OPTIONS
        .iter()
        .filter_map(|entry| Some((entry, entry.text.split_once(": ")?.1)))
}

pub fn usage(program: &str) -> String {
    let mut text = format!("usage: {program} [OPTIONS...] [--] COMMAND [ARGS...]\n\n");
    for (entry, help) in documented() {
        let _ = writeln!(text, "    {:<28} {help}", entry.synopsis());
    }
    text
}
