//! The system calls that the filter holds, and what their arguments mean.

use std::sync::OnceLock;

use orka_seccomp::{Action, Arch, Comparison, Condition, Profile, Program, Rule, Syscall};
use rustix::fs::{Mode, OFlags, RenameFlags};

/// Each call, with the index of the argument that has an open's flags. openat2 is missing because a
/// filter cannot see its flags, and would have to hold every read as well.
const INTERCEPTED: [(&str, Option<u8>); 12] = [
    ("openat", Some(2)),
    ("open", Some(1)),
    ("creat", None),
    ("mkdir", None),
    ("mkdirat", None),
    ("rename", None),
    ("renameat", None),
    ("renameat2", None),
    ("symlink", None),
    ("symlinkat", None),
    ("landlock_restrict_self", None),
    ("listen", None),
];
/// An open is held if it has any of these.
const WRITING: [i32; 3] = [libc::O_CREAT, libc::O_WRONLY, libc::O_RDWR];

/// Which calls that create have to be held. Each costs the command a few microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Held {
    #[default]
    None,
    AllButMkdir,
    All,
}

/// A filter that holds the calls which create, and every call of `others`.
pub(super) fn filter(held: Held, others: &[&str]) -> Option<Program> {
    let creations = INTERCEPTED.into_iter().filter(|(name, _)| {
        let needed = if name.starts_with("mkdir") {
            Held::All
        } else {
            Held::AllButMkdir
        };
        held >= needed && !others.contains(name)
    });
    let held = creations.chain(others.iter().map(|&name| (name, None)));
    let rules = |(name, flags): (&str, Option<u8>)| {
        let rule = |conditions| Rule {
            names: Vec::from_iter(Syscall::from_name(name)),
            action: Action::Notify,
            conditions,
        };
        let has = |index, flag| Condition {
            index,
            comparison: Comparison::MaskedEqual(flag),
            value: flag,
        };
        match flags {
            Some(index) => Vec::from(WRITING.map(|flag| rule(vec![has(index, flag as u64)]))),
            None => vec![rule(Vec::new())],
        }
    };
    let profile = Profile {
        // The compiler kills a call through any ABI that is not listed.
        architectures: Arch::NATIVE.family().to_vec(),
        rules: held.flat_map(rules).collect(),
        ..Profile::new(Action::Allow)
    };
    profile.compile(Arch::NATIVE).ok()
}

/// A path in the caller's memory, and the descriptor that it is relative to.
#[derive(Clone, Copy)]
pub(super) struct PathArgument {
    pub(super) directory: i32,
    pub(super) address: u64,
}

pub(super) enum Creation {
    /// An open that may create the file, or that is for writing.
    File(OFlags, Mode),
    Directory(Mode),
    /// The address of the link's text.
    Symlink(u64),
    Rename(PathArgument, RenameFlags),
}

/// landlock_restrict_self(2) has one number in every ABI, apart from x32's marking bit.
pub(super) fn restricts_self(call: &libc::seccomp_data) -> bool {
    libc::c_long::from(call.nr & 0xffff) == libc::SYS_landlock_restrict_self
}

pub(super) fn listens(call: &libc::seccomp_data) -> bool {
    number_if_native(call) == Some(libc::SYS_listen as u32)
}

pub(super) fn native_number(name: &str) -> Option<u32> {
    Syscall::from_name(name)?.number(Arch::NATIVE)
}

pub(super) fn number_if_native(call: &libc::seccomp_data) -> Option<u32> {
    (call.arch == Arch::NATIVE.audit_value()).then_some(call.nr as u32)
}

/// The new name, and what is to be there. It is `None` for a call that creates nothing, and for any
/// ABI but the native one.
pub(super) fn decode(call: &libc::seccomp_data) -> Option<(PathArgument, Creation)> {
    let number = number_if_native(call)?;
    static NUMBERS: OnceLock<[Option<u32>; INTERCEPTED.len()]> = OnceLock::new();
    let numbers = NUMBERS.get_or_init(|| INTERCEPTED.map(|(name, _)| native_number(name)));
    let (name, flags) = &INTERCEPTED[numbers.iter().position(|known| *known == Some(number))?];
    // While lookups are recorded, the filter holds every `open`.
    let only_reads = |index| {
        WRITING
            .iter()
            .all(|&flag| call.args[usize::from(index)] & flag as u64 == 0)
    };
    if flags.is_some_and(only_reads) {
        return None;
    }
    let at = |directory: u64, address| PathArgument {
        directory: directory as i32,
        address,
    };
    let here = |address| at(libc::AT_FDCWD as u64, address);
    let mode = |bits: u64| Mode::from_bits_retain(bits as u32 & 0o7777);
    let file = |flags, bits| Creation::File(OFlags::from_bits_retain(flags as u32), mode(bits));
    let rename = |old, flags| Creation::Rename(old, RenameFlags::from_bits_retain(flags as u32));
    let creat = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
    let [a, b, c, d, e, _] = call.args;
    Some(match *name {
        "openat" => (at(a, b), file(c, d)),
        "open" => (here(a), file(b, c)),
        "creat" => (here(a), file(creat, b)),
        "mkdir" => (here(a), Creation::Directory(mode(b))),
        "mkdirat" => (at(a, b), Creation::Directory(mode(c))),
        "rename" => (here(b), rename(here(a), 0u64)),
        "renameat" => (at(c, d), rename(at(a, b), 0)),
        "renameat2" => (at(c, d), rename(at(a, b), e)),
        "symlink" => (here(b), Creation::Symlink(a)),
        "symlinkat" => (at(b, c), Creation::Symlink(a)),
        _ => return None,
    })
}
