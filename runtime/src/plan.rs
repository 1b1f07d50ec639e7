//! Everything about a launch that can be checked or prepared before the clone.

use std::ffi::{CString, OsStr};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;

use crate::failure::{Failure, Result, Step, os_str};
use crate::landlock::Enforcement;
use crate::sandbox::{Action, Content, Descriptors, NestedUser, Operation, Sandbox, Source};
use crate::sys;

/// The oldest kernel with all of the mount API that a launch uses, and still maintained.
const OLDEST_KERNEL: (u32, u32) = (5, 15);

/// Where execvp(3) looks when `PATH` is unset.
pub const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// A validated [`Sandbox`], ready to [`spawn`](Plan::spawn) any number of times.
#[derive(Debug)]
pub struct Plan {
    pub(crate) sandbox: Sandbox,
    pub(crate) landlock: Enforcement,
    /// The paths to try for the program, in order.
    pub(crate) program_paths: Vec<CString>,
    pub(crate) arguments: Vec<CString>,
    pub(crate) environment: Vec<CString>,
    /// The inherited descriptors that set-up itself uses.
    pub(crate) used_descriptors: Vec<RawFd>,
}

impl Plan {
    /// Changes the operations that build the root.
    pub fn edit_filesystem(&mut self, change: impl FnOnce(&mut Vec<Operation>)) {
        change(&mut self.sandbox.filesystem);
        self.used_descriptors = used_descriptors(&self.sandbox);
    }

    /// Checks `sandbox` against this kernel and this process's descriptors. It changes nothing.
    pub fn new(sandbox: Sandbox) -> Result<Self> {
        let kernel = Kernel::running();
        if kernel.version < OLDEST_KERNEL {
            return Err(Failure::new(Step::Kernel, kernel.release, 0));
        }
        let process = &sandbox.process;
        if let Descriptors::Only(extra) = &process.descriptors {
            [0, 1, 2]
                .iter()
                .chain(extra)
                .try_for_each(|&number| check_passable(number))?;
        }
        let arguments = process
            .arguments
            .iter()
            .map(|text| c_string(text.as_bytes().into(), "an argument"));
        let variables = process
            .environment
            .iter()
            .map(|(name, value)| variable(name, value));
        Ok(Self {
            landlock: Enforcement::on_this_kernel(sandbox.landlock)?,
            program_paths: program_paths(&sandbox)?,
            arguments: arguments.collect::<Result<_>>()?,
            environment: variables.collect::<Result<_>>()?,
            used_descriptors: used_descriptors(&sandbox),
            sandbox,
        })
    }

    /// The description that it was made from.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// How much of [`Sandbox::landlock`] this kernel enforces.
    pub fn landlock(&self) -> Enforcement {
        self.landlock
    }
}

/// The running kernel.
#[derive(Debug)]
pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    /// The major and minor version.
    pub version: (u32, u32),
}

impl Kernel {
    /// Asks uname(2).
    pub fn running() -> Self {
        let release = os_str(rustix::system::uname().release())
            .to_string_lossy()
            .into_owned();
        let mut numbers = release
            .split(|c: char| !c.is_ascii_digit())
            .map(|n| n.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        Self { release, version }
    }
}

/// An open directory is a way out of any root: `..` leads from it to the whole host.
fn check_passable(number: RawFd) -> Result<()> {
    let status = sys::with_inherited(number, |file| rustix::fs::fstat(file)).flatten();
    match status.map(|status| FileType::from_raw_mode(status.st_mode)) {
        Ok(FileType::Directory) => Err(rustix::io::Errno::ISDIR),
        other => other.map(drop),
    }
    .map_err(|errno| Failure::new(Step::Descriptors, number.to_string(), errno.raw_os_error()))
}

fn c_string(bytes: Vec<u8>, what: impl AsRef<OsStr>) -> Result<CString> {
    CString::new(bytes).map_err(|_| Failure::new(Step::Describe, what, 0))
}

pub(crate) fn variable(name: &OsStr, value: &OsStr) -> Result<CString> {
    if name.as_bytes().contains(&b'=') {
        return Err(Failure::new(Step::Describe, "the environment", 0));
    }
    c_string([name.as_bytes(), b"=", value.as_bytes()].concat(), name)
}

fn program_paths(sandbox: &Sandbox) -> Result<Vec<CString>> {
    let program = sandbox.process.program.as_bytes();
    if program.is_empty() {
        return Ok(Vec::new());
    }
    let path = sandbox
        .process
        .environment
        .iter()
        .find(|(name, _)| name == "PATH");
    let directories = match path {
        _ if program.contains(&b'/') => &[],
        Some((_, value)) => value.as_bytes(),
        None => DEFAULT_PATH.as_bytes(),
    };
    let paths = directories
        .split(|&byte| byte == b':')
        .map(|directory| match directory {
            [] => program.to_vec(),
            _ => [directory, b"/", program].concat(),
        });
    paths
        .map(|path| c_string(path, "the program's name"))
        .collect()
}

fn used_descriptors(sandbox: &Sandbox) -> Vec<RawFd> {
    let sources = sandbox
        .filesystem
        .iter()
        .filter_map(|operation| match &operation.action {
            Action::Bind(bind) => match bind.source {
                Source::Descriptor(number) => Some(number),
                _ => None,
            },
            Action::File {
                content: Content::Descriptor(number),
                ..
            }
            | Action::BoundFile {
                content: Content::Descriptor(number),
                ..
            }
            | Action::Socket(number) => Some(*number),
            _ => None,
        });
    let mut used: Vec<RawFd> = sources.collect();
    used.extend(sandbox.namespaces.join.iter().map(|(_, number)| number));
    if let Some(NestedUser::Join(number)) = sandbox.namespaces.nested_user {
        used.push(number);
    }
    used.extend(sandbox.supervision.wait_for_input);
    used.extend(sandbox.supervision.init.as_ref().and_then(|init| init.hold));
    used
}
