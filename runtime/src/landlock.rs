//! Landlock rules that repeat what the mounts allow, in case a file is reached past them.
//!
//! Every mount is at least readable, so one rule on the new root mirrors all the read-only ones,
//! and each writable mount adds its own. A file reached any other way, such as through a leaked
//! descriptor, is beneath no rule.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::failure::{During, Failure, Result, Step};
use crate::{sandbox, sys};

/// The newest ABI whose rights this module has been written for.
const NEWEST_ABI: u32 = 9;

/// What Landlock does for a sandbox on this kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Enforcement {
    /// The kernel's ABI version; zero without Landlock, or if none was asked for.
    pub abi: u32,
    /// Whether [`sandbox::Landlock::filesystem`] is enforced.
    pub filesystem: bool,
    /// Whether [`sandbox::Landlock::scopes`] is enforced.
    pub scopes: bool,
}

impl Enforcement {
    pub(crate) fn on_this_kernel(asked: sandbox::Landlock) -> Result<Self> {
        if asked == sandbox::Landlock::default() {
            return Ok(Self::default());
        }
        let abi = match sys::landlock_abi() {
            // Not built in; not enabled at boot. Any other error is no proof of its absence.
            Err(Errno::NOSYS | Errno::OPNOTSUPP) => 0,
            other => other.during(Step::Landlock)?,
        };
        Ok(Self::at_abi(asked, abi))
    }

    fn at_abi(asked: sandbox::Landlock, abi: u32) -> Self {
        Self {
            abi,
            // ABI 1 refuses every rename and link between directories.
            filesystem: asked.filesystem && abi >= 2,
            scopes: asked.scopes && abi >= 6,
        }
    }
}

/// What a rule allows beneath a path.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Grant {
    Read,
    Write,
    /// Writing, but no connecting to the host's sockets: only a mount further down can hold one.
    Own,
    /// Using a device or socket, but not changing the directory that it is in.
    Use,
}

/// The rules, gathered while the root is built.
pub(crate) struct Rules {
    ruleset: Option<RulesetCreated>,
    /// The ABI of the filesystem rules, if there are any.
    filesystem: Option<ABI>,
}

impl Rules {
    pub(crate) fn new(enforcement: Enforcement) -> Result<Self> {
        Self::denying(enforcement, false)
    }

    fn denying(enforcement: Enforcement, denies_tcp: bool) -> Result<Self> {
        let abi = ABI::from(enforcement.abi.min(NEWEST_ABI) as i32);
        let create = || {
            let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            if enforcement.filesystem {
                ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
            }
            if denies_tcp {
                ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
            }
            if enforcement.scopes {
                ruleset = ruleset.scope(Scope::AbstractUnixSocket | Scope::Signal)?;
            }
            ruleset.create()
        };
        let wanted = enforcement.filesystem || enforcement.scopes;
        Ok(Self {
            ruleset: wanted.then(create).transpose().map_err(failure)?,
            filesystem: enforcement.filesystem.then_some(abi),
        })
    }

    pub(crate) fn allow(&mut self, beneath: impl AsFd, kind: FileType, grant: Grant) -> Result<()> {
        let Some(abi) = self.filesystem else {
            return Ok(());
        };
        let mut rights = match grant {
            Grant::Read => AccessFs::from_read(abi),
            Grant::Write => AccessFs::from_all(abi),
            Grant::Own => AccessFs::from_all(abi) & !AccessFs::ResolveUnix,
            Grant::Use => AccessFs::from_file(abi),
        };
        if kind != FileType::Directory {
            rights &= AccessFs::from_file(abi);
        }
        self.add(beneath.as_fd(), rights)
    }

    /// Lets the command reopen a descriptor that it is given, as `>/dev/stdout` does, in the mode
    /// that it is open in.
    pub(crate) fn allow_reopening(&mut self, number: RawFd) -> Result<()> {
        let Some(abi) = self.filesystem else {
            return Ok(());
        };
        sys::with_inherited(number, |file| self.allow_in_open_mode(file, abi))
            .during(Step::Landlock)?
    }

    fn allow_in_open_mode(&mut self, file: BorrowedFd<'_>, abi: ABI) -> Result<()> {
        let status = rustix::fs::fstat(file).during(Step::Landlock)?;
        // Unnamed pipes and sockets are on no mount, so Landlock neither restricts nor takes them.
        if FileType::from_raw_mode(status.st_mode) == FileType::Socket {
            return Ok(());
        }
        let flags = rustix::fs::fcntl_getfl(file).during(Step::Landlock)?;
        let writing = AccessFs::WriteFile | AccessFs::Truncate;
        let rights = match flags & (OFlags::ACCMODE | OFlags::PATH) {
            OFlags::RDONLY => AccessFs::ReadFile | AccessFs::IoctlDev,
            OFlags::WRONLY => writing | AccessFs::IoctlDev,
            OFlags::RDWR => writing | AccessFs::ReadFile | AccessFs::IoctlDev,
            _ => return Ok(()),
        };
        match self.add(file, rights & AccessFs::from_all(abi)) {
            Err(failure) if failure.errno == libc::EBADFD => Ok(()),
            other => other,
        }
    }

    fn add(&mut self, beneath: BorrowedFd<'_>, rights: BitFlags<AccessFs>) -> Result<()> {
        if let Some(ruleset) = &mut self.ruleset {
            ruleset
                .add_rule(PathBeneath::new(beneath, rights))
                .map_err(failure)?;
        }
        Ok(())
    }

    /// Restricts this process and all that it starts.
    pub(crate) fn enforce(self) -> Result<()> {
        let Some(ruleset) = self.ruleset else {
            return Ok(());
        };
        match ruleset.restrict_self().map_err(failure)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err(Errno::OPNOTSUPP).during(Step::Landlock),
        }
    }
}

/// Without any namespace, limits this thread and all that it starts to reading these `paths`, and to
/// writing those that are marked so. It cannot signal other processes or use their sockets, as far
/// as the kernel can prevent that. Fails if the kernel lacks Landlock's rules for files.
pub fn restrict_self(paths: &[(PathBuf, bool)], allows_tcp: bool) -> Result<()> {
    let enforcement = Enforcement::on_this_kernel(sandbox::Landlock {
        filesystem: true,
        scopes: true,
    })?;
    if !enforcement.filesystem {
        return Err(Errno::OPNOTSUPP).during(Step::Landlock);
    }
    let mut rules = Rules::denying(enforcement, !allows_tcp && enforcement.abi >= 4)?;
    for (path, is_writable) in paths {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .during(Step::Landlock)?;
        let kind =
            FileType::from_raw_mode(rustix::fs::fstat(&file).during(Step::Landlock)?.st_mode);
        rules.allow(
            file,
            kind,
            if *is_writable {
                Grant::Own
            } else {
                Grant::Read
            },
        )?;
    }
    (0..=2).try_for_each(|number| rules.allow_reopening(number))?;
    rules.enforce()
}

fn failure(error: landlock::RulesetError) -> Failure {
    Failure::new(Step::Landlock, "", *landlock::Errno::from(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_waits_for_the_abi_that_supports_it() {
        let asked = sandbox::Landlock {
            filesystem: true,
            scopes: true,
        };
        let parts = |abi| {
            let enforcement = Enforcement::at_abi(asked, abi);
            (enforcement.filesystem, enforcement.scopes)
        };
        assert_eq!(
            [0, 1, 2, 5, 6].map(parts),
            [
                (false, false),
                (false, false),
                (true, false),
                (true, false),
                (true, true)
            ]
        );
    }
}
