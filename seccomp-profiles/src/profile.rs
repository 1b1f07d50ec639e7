//! A profile as plain data, with everything that depends on the host already decided.

use std::path::PathBuf;

use serde::Deserialize;

use crate::arch::Arch;
use crate::syscall::Syscall;

/// The most conditions that one rule may have. It keeps compile time linear in the profile's size.
pub const MAX_CONDITIONS: usize = 32;

/// What to do with each system call.
///
/// For one call, rules whose action is the default are dropped, and the first rule without
/// conditions wins over all others. Failing that, the strictest rule that matches wins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The action for a call that no rule matches.
    pub default_action: Action,
    /// ABIs allowed beside the native one. A call through any other kills the thread.
    pub architectures: Vec<Arch>,
    /// The exceptions to the default.
    pub rules: Vec<Rule>,
    /// The flags to load the filter with.
    pub flags: Vec<Flag>,
    /// The Unix socket that is sent the descriptor for [`Action::Notify`].
    pub listener_path: Option<PathBuf>,
    /// Text that is sent along with that descriptor.
    pub listener_metadata: Option<String>,
    /// Names that no table knows, from rules that restrict a permissive default. They are skipped,
    /// as in every runtime, but a misspelt one leaves its call allowed: warn about them.
    pub unknown_denied_names: Vec<String>,
}

impl Profile {
    /// A profile without rules, for the native ABI alone.
    pub fn new(default_action: Action) -> Profile {
        Profile {
            default_action,
            architectures: Vec::new(),
            rules: Vec::new(),
            flags: Vec::new(),
            listener_path: None,
            listener_metadata: None,
            unknown_denied_names: Vec::new(),
        }
    }

    /// Whether the filter must be loaded with `SECCOMP_FILTER_FLAG_NEW_LISTENER`.
    pub fn notifies(&self) -> bool {
        self.default_action == Action::Notify
            || self.rules.iter().any(|rule| rule.action == Action::Notify)
    }

    /// [`Profile::flags`] as the `flags` argument of `seccomp(2)`.
    pub fn flag_bits(&self) -> u32 {
        self.flags.iter().fold(0, |bits, &flag| bits | flag as u32)
    }
}

/// An action for some system calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The calls that it applies to.
    pub names: Vec<Syscall>,
    /// What happens to them.
    pub action: Action,
    /// All must hold. If an argument index repeats, any one is enough, as in runc and crun.
    pub conditions: Vec<Condition>,
}

/// A filter's verdict, from the strictest to the most permissive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Kills the whole process with `SIGSYS`.
    KillProcess,
    /// Kills the calling thread with `SIGSYS`.
    KillThread,
    /// Sends a `SIGSYS` that can be handled.
    Trap,
    /// Fails the call with this error.
    Errno(u16),
    /// Waits for the answer of whoever holds the filter's listener.
    Notify,
    /// Stops for a tracer, which can read the number.
    Trace(u16),
    /// Allows the call and logs it.
    Log,
    /// Allows the call.
    Allow,
}

impl Action {
    /// The `SECCOMP_RET_*` value that a filter returns for this action.
    pub fn return_value(self) -> u32 {
        match self {
            Action::KillProcess => 0x8000_0000,
            Action::KillThread => 0,
            Action::Trap => 0x0003_0000,
            Action::Errno(errno) => 0x0005_0000 | u32::from(errno),
            Action::Notify => 0x7fc0_0000,
            Action::Trace(message) => 0x7ff0_0000 | u32::from(message),
            Action::Log => 0x7ffc_0000,
            Action::Allow => 0x7fff_0000,
        }
    }

    /// Lower is stricter. The kernel ranks the verdicts of stacked filters the same way.
    pub(crate) fn leniency(self) -> i32 {
        self.return_value().cast_signed() >> 16
    }

    /// Whether a profile with this default is a deny-list.
    pub(crate) fn is_permissive(self) -> bool {
        matches!(self, Action::Allow | Action::Log | Action::Trace(_))
    }
}

/// A test of one argument. On a 32-bit ABI only the low halves of argument and operands count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    /// Which argument, 0 to 5.
    pub index: u8,
    /// The test.
    pub comparison: Comparison,
    /// What the argument is compared with.
    pub value: u64,
}

/// How an argument, on the left, is compared with a value. Comparisons are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `==`
    Equal,
    /// `>=`
    GreaterOrEqual,
    /// `>`
    Greater,
    /// Equal in the bits of this mask.
    MaskedEqual(u64),
}

/// A `SECCOMP_FILTER_FLAG_*`, with the kernel's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Flag {
    /// Applies the filter to every thread of the process.
    #[serde(rename = "SECCOMP_FILTER_FLAG_TSYNC")]
    ThreadSync = 1,
    /// Logs every action but [`Action::Allow`].
    #[serde(rename = "SECCOMP_FILTER_FLAG_LOG")]
    Log = 2,
    /// Leaves the mitigation of speculative store bypass off.
    #[serde(rename = "SECCOMP_FILTER_FLAG_SPEC_ALLOW")]
    SpecAllow = 4,
    /// The kernel accepts it from Linux 5.19, and only together with a listener.
    #[serde(rename = "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV")]
    WaitKillableRecv = 32,
}
