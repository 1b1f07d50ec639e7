//! Seccomp profiles as data, and their compiler.
//!
//! [`Profile::from_json`] reads Docker, Podman and OCI profiles, [`Profile::compile`] turns one
//! into a classic BPF [`Program`], and [`builtin`] holds programs compiled at build time. Loading a
//! program is the caller's job: this crate makes no system calls.
//!
//! ```
//! use orka_seccomp::{Arch, Host, Profile};
//!
//! let json = br#"{
//!     "defaultAction": "SCMP_ACT_ALLOW",
//!     "syscalls": [{ "names": ["ptrace"], "action": "SCMP_ACT_ERRNO" }]
//! }"#;
//! let host = Host { arch: Arch::NATIVE, capabilities: vec![], kernel: (6, 1) };
//! let program = Profile::from_json(json, &host)?.compile(host.arch)?;
//! assert!(program.instructions().len() < 16);
//! # Ok::<(), orka_seccomp::Error>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod arch;
pub mod builtin;
mod compile;
mod error;
mod json;
mod limits;
mod profile;
mod program;
mod syscall;

pub use arch::Arch;
pub use error::Error;
pub use json::Host;
pub use limits::{MAX_INSTRUCTIONS, MAX_PROFILE_BYTES};
pub use profile::{Action, Comparison, Condition, Flag, MAX_CONDITIONS, Profile, Rule};
pub use program::{Instruction, Program};
pub use syscall::Syscall;
