//! Peers and kernel features that a case cannot run without.

use std::path::{Path, PathBuf};
use std::process::Command;

use orka_runtime::sandbox::Landlock;
use orka_runtime::{Enforcement, Plan, Sandbox};

/// Where cases find programs. An unprivileged case cannot use those in root's home.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub const PODMAN_PROFILE: &str = "/usr/share/containers/seccomp.json";

#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// On [`SYSTEM_PATH`].
    Program(&'static str),
    File(&'static str),
    Condition(&'static str, fn() -> bool),
}

pub const PYTHON: Need = Need::Program("python3");
pub const GIT: Need = Need::Program("git");
pub const GIT_LFS: Need = Need::Program("git-lfs");
pub const CC: Need = Need::Program("cc");
pub const STRACE: Need = Need::Program("strace");
pub const BWRAP: Need = Need::Condition("bubblewrap 0.12", || {
    let version =
        find_program("bwrap").and_then(|bwrap| Command::new(bwrap).arg("--version").output().ok());
    version.is_some_and(|version| version.stdout.starts_with(b"bubblewrap 0.12."))
});
pub const LANDLOCK: Need = Need::Condition("Landlock ABI 2", || landlock().filesystem);
pub const LANDLOCK_SCOPES: Need = Need::Condition("Landlock ABI 6", || landlock().scopes);
pub const LANDLOCK_SOCKETS: Need = Need::Condition("Landlock ABI 9", || landlock().abi >= 9);

impl Need {
    pub fn is_met(self) -> bool {
        match self {
            Self::Program(name) => find_program(name).is_some(),
            Self::File(path) => Path::new(path).exists(),
            Self::Condition(_, holds) => holds(),
        }
    }

    pub fn name(self) -> &'static str {
        let (Self::Program(name) | Self::File(name) | Self::Condition(name, _)) = self;
        name
    }
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(SYSTEM_PATH)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

fn landlock() -> Enforcement {
    let mut sandbox = Sandbox {
        landlock: Landlock {
            filesystem: true,
            scopes: true,
        },
        ..Sandbox::default()
    };
    sandbox.process.program = "true".into();
    Plan::new(sandbox)
        .map(|plan| plan.landlock())
        .unwrap_or_default()
}
