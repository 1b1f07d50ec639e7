//! What to run, and what it may reach besides the defaults.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use orka_host::os_path;
use serde::{Deserialize, Serialize};

use crate::home::Home;
use crate::network::Allowed;
use crate::pending::PendingWrite;
use crate::secrets::{SecretRule, SecretVariable};
use crate::settings_file::SettingsFile;

/// A command, and what it may reach. The default is the current directory and the internet.
///
/// Its serialized form is for handing a Task to another process, so it leaves out the fields
/// that a Task lacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// The program and its arguments; not empty.
    pub command: Vec<OsString>,
    pub project: Project,
    /// Of two with the same destination, the later counts.
    pub shares: Vec<Share>,
    /// Shown whatever the shares are.
    pub internal_mounts: Vec<InternalMount>,
    /// For the native engine: small files that the program itself needs inside, with their content.
    #[serde(skip)]
    pub internal_files: Vec<(PathBuf, Vec<u8>)>,
    /// Absolute host paths that stay as they are wherever they show, with the links that lead to them.
    #[serde(with = "os_path")]
    pub read_only: Vec<PathBuf>,
    /// Absolute paths of directories that the job gets a copy of, whose changes are held.
    #[serde(with = "os_path")]
    pub held: Vec<PathBuf>,
    /// Real host paths that would be held if they existed. What the command is certain to have made
    /// there is held when the job ends, and anything else is named.
    #[serde(with = "os_path")]
    pub watched: Vec<PathBuf>,
    /// What has to exist on the host before the command starts.
    #[serde(skip)]
    pub pending_writes: Vec<PendingWrite>,
    /// An agent's directories, of which the job has this project's copy wherever they show.
    #[serde(skip)]
    pub homes: Vec<Home>,
    /// For shares that are removed when the job ends, and so need no lasting records: a directory
    /// outside them that is removed too.
    #[serde(with = "os_path")]
    pub temporary_state: Option<PathBuf>,
    /// The directory from which `orka log` and `orka allow` find the run, if that is not its project.
    #[serde(with = "os_path")]
    pub started_in: Option<PathBuf>,
    pub variables: Vec<Variable>,
    /// What a broker outside the sandbox adds to requests. Only the native engine has one.
    pub secrets: Vec<SecretRule>,
    /// The caller's variables whose values go to the broker too. The command gets placeholders.
    pub secret_variables: Vec<SecretVariable>,
    /// Patterns in .gitignore syntax, applied to every share and to the current directory.
    pub shadows: Vec<String>,
    /// The project's settings files that the job was made from, outermost first.
    pub settings_files: Vec<SettingsFile>,
    /// Show the committed versions of shadowed files, and objects that nothing leads to.
    pub git_history: bool,
    pub credentials: Credentials,
    /// In a subdirectory of a repository, take its whole work tree for the project.
    pub whole_repository: bool,
    /// Give the command a throwaway overlay of the current directory.
    pub discard_writes: bool,
    /// Whether to record the project's files first, for `orka diff` and `orka undo`.
    #[serde(skip)]
    pub snapshot: Snapshotting,
    /// Host devices, or directories of them, to show at their own place.
    #[serde(with = "os_path")]
    pub devices: Vec<PathBuf>,
    /// Let the command make user namespaces and mounts of its own.
    pub allow_nested: bool,
    pub network: Network,
    /// Inside the sandbox; relative to the default one.
    #[serde(with = "os_path")]
    pub workdir: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub limits: Limits,
    /// A built-in profile's name, or a file.
    #[serde(with = "os_path")]
    pub seccomp_profile: Option<PathBuf>,
    /// Inherited descriptors to pass on besides 0, 1 and 2.
    pub descriptors: Vec<RawFd>,
    /// For the native engine: in place of the host's programs and the caller's account.
    pub root: Option<ImageRoot>,
    /// For the native engine.
    #[serde(skip)]
    pub reporting: Reporting,
}

/// Which of the user's credentials are used on the command's behalf. None enters the sandbox, and
/// only the native engine can do this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// Those for the project's own remotes.
    pub git: bool,
    /// Those for the package managers' registries.
    pub registries: bool,
    /// The key that signs commits and tags.
    pub signing: bool,
}

impl Credentials {
    /// The options that ask for these, for a message.
    pub const OPTIONS: &str = "--git-credentials, --registry-credentials or --sign";

    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// What the user wants to learn about a run.
#[derive(Clone, Debug, Default)]
pub struct Reporting {
    /// List what the command looked for that the host has and the sandbox hides.
    pub explain: bool,
    /// An absolute path at which to write the findings as JSON.
    pub file: Option<PathBuf>,
    /// Suggest `--volume`, as `orka` has it, and not `--ro` or `--rw`.
    pub suggests_volumes: bool,
}

/// What the job gets of the current directory, unless a share takes its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Project {
    #[default]
    Writable,
    ReadOnly,
    Absent,
}

/// Whether a [snapshot](crate::snapshot) of the project is taken before the job starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Snapshotting {
    #[default]
    Off,
    /// Nobody has asked for one. If the state directory is read-only, the user is told, and the job runs.
    ByDefault,
    Required,
}

/// An unpacked image as the root. Nothing of the caller's environment is passed on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ImageRoot {
    /// It is never written to.
    #[serde(with = "os_path")]
    pub directory: PathBuf,
    /// A directory to show above it, whose files have other owners or modes.
    #[serde(with = "os_path")]
    pub access_layer: Option<PathBuf>,
    /// The user that the command runs as, and that the caller's files appear to belong to.
    pub uid: u32,
    pub gid: u32,
    /// Files to show in place of the image's, with their content.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Without it, the image is read-only.
    #[serde(skip)]
    pub writes: Option<ImageWrites>,
    /// Empty writable directories, besides `/tmp`.
    #[serde(with = "os_path")]
    pub scratch: Vec<PathBuf>,
    /// A working directory to add, by its real path within the image.
    #[serde(with = "os_path")]
    pub new_workdir: Option<PathBuf>,
    pub secrets: Option<SecretFiles>,
}

/// Writes to an image, which last as long as the job.
#[derive(Clone, Debug, Default)]
pub struct ImageWrites {
    /// An empty host directory for them, which the job's owner removes. With `None` they are in memory.
    pub directory: Option<PathBuf>,
    /// The writable directories besides `/tmp`, by their real paths in the image. One may be `/`.
    /// Those that the image lacks are made.
    pub places: Vec<PathBuf>,
    /// Whether the other users and groups exist too, with the caller's subordinate ids.
    pub has_other_users: bool,
    /// The supplementary groups of the command's user, if they exist.
    pub groups: Vec<u32>,
}

/// Read-only files that exist only in memory.
#[derive(Clone, Serialize, Deserialize)]
pub struct SecretFiles {
    #[serde(with = "os_path")]
    pub directory: PathBuf,
    /// Names and contents.
    pub files: Vec<(String, Vec<u8>)>,
}

impl std::fmt::Debug for SecretFiles {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("SecretFiles")
            .field(&self.directory)
            .finish_non_exhaustive()
    }
}

/// For all of the job's processes together. An engine that cannot enforce one refuses the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes of memory and swap.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    /// Processes and threads.
    pub pids: Option<u32>,
}

/// A host path that the job sees.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    #[serde(with = "os_path")]
    pub host: PathBuf,
    /// An absolute path; the host's own by default.
    #[serde(with = "os_path")]
    pub dest: Option<PathBuf>,
    pub writable: bool,
}

impl Share {
    /// `PATH[:DEST]`. DEST is absolute, so it starts at the last ":/"; other colons belong to the names.
    pub fn parse(text: &OsStr, writable: bool) -> Result<Self, &'static str> {
        let bytes = text.as_bytes();
        let (host, dest) = match bytes.windows(2).rposition(|pair| pair == b":/") {
            Some(colon) => (&bytes[..colon], Some(&bytes[colon + 1..])),
            None => (bytes, None),
        };
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        if host.is_empty() {
            return Err("PATH is empty");
        }
        if dest.is_some_and(ends_in_mount_options) {
            return Err(
                "DEST ends in a mount option that would be taken for part of its name; for read-only \
                 write --ro PATH:DEST, or --volume PATH:DEST:ro for orka. If it is the name, add a final /",
            );
        }
        Ok(Self {
            host: path(host),
            dest: dest.map(path),
            writable,
        })
    }

    /// `PATH[:DEST][:ro|:rw]`.
    pub fn parse_volume(text: &OsStr) -> Result<Self, &'static str> {
        let bytes = text.as_bytes();
        let read_only = bytes.strip_suffix(b":ro");
        let rest = read_only.or(bytes.strip_suffix(b":rw")).unwrap_or(bytes);
        Self::parse(OsStr::from_bytes(rest), read_only.is_none())
    }
}

/// As in Docker's `/data:ro,z`. Taken for a name, it would leave the mount writable.
fn ends_in_mount_options(dest: &[u8]) -> bool {
    let known = "ro rw readonly read-only z Z U O cached delegated consistent";
    let suffixes = dest.split(|&byte| byte == b':').skip(1);
    let mut words = suffixes.flat_map(|suffix| suffix.split(|&byte| byte == b','));
    !dest.ends_with(b"/") && words.any(|word| known.split(' ').any(|one| one.as_bytes() == word))
}

/// A mount that the program itself needs. It is not searched for shadows or repositories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InternalMount {
    #[serde(with = "os_path")]
    pub dest: PathBuf,
    /// A real path; with `None`, an empty directory in memory.
    #[serde(with = "os_path")]
    pub host: Option<PathBuf>,
    pub writable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variable {
    pub name: OsString,
    /// `None` passes on the caller's value, if it has one.
    pub value: Option<OsString>,
}

impl Variable {
    /// `NAME[=VALUE]`.
    pub fn parse(text: &OsStr) -> Result<Self, &'static str> {
        let mut parts = text
            .as_bytes()
            .splitn(2, |&byte| byte == b'=')
            .map(|part| OsStr::from_bytes(part).to_owned());
        let name = parts
            .next()
            .filter(|name| !name.is_empty())
            .ok_or("--env needs a name: write --env NAME or --env NAME=VALUE")?;
        Ok(Self {
            name,
            value: parts.next(),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// The engine's usual one: [`Network::Internet`] on the native engine, and a container
    /// engine's own default there.
    #[default]
    Usual,
    /// Any machine but the host and the metadata services, and these ways to and from the host.
    Internet(Allowed),
    Host,
    /// Loopback only.
    None,
    /// Loopback, and these ways across its edge.
    Allowed(Allowed),
}

impl Network {
    /// What is allowed by name, if the native engine carries connections for this network.
    pub fn allowed(&self) -> Option<&Allowed> {
        static NOTHING: Allowed = Allowed {
            hosts: Vec::new(),
            host_ports: Vec::new(),
            published: Vec::new(),
        };
        match self {
            Self::Usual => Some(&NOTHING),
            Self::Internet(allowed) | Self::Allowed(allowed) => Some(allowed),
            Self::Host | Self::None => None,
        }
    }

    /// Whether other machines can be reached without a rule for them.
    pub fn reaches_internet(&self) -> bool {
        matches!(self, Self::Usual | Self::Internet(_) | Self::Host)
    }
}
