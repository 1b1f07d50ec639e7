//! The words that a profile may use for errors, architectures, capabilities and versions.
//!
//! Each list is one string, since a table of `&str` costs a relocation per entry on every launch.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::arch::Arch;

/// In the order of their numbers, from 1. These are the same on every supported ABI.
const ERRNO_NAMES: &str = "\
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT \
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG \
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY \
    ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR \
    EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE \
    ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG \
    ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK \
    EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP \
    EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET \
    ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT \
    ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL \
    EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED \
    EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON";

/// The kernel caps a filter's errno at this value.
const MAX_ERRNO: u16 = 4095;

const CAPABILITIES: &str = "\
    CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID \
    CAP_SETUID CAP_SETPCAP CAP_LINUX_IMMUTABLE CAP_NET_BIND_SERVICE CAP_NET_BROADCAST \
    CAP_NET_ADMIN CAP_NET_RAW CAP_IPC_LOCK CAP_IPC_OWNER CAP_SYS_MODULE CAP_SYS_RAWIO \
    CAP_SYS_CHROOT CAP_SYS_PTRACE CAP_SYS_PACCT CAP_SYS_ADMIN CAP_SYS_BOOT CAP_SYS_NICE \
    CAP_SYS_RESOURCE CAP_SYS_TIME CAP_SYS_TTY_CONFIG CAP_MKNOD CAP_LEASE CAP_AUDIT_WRITE \
    CAP_AUDIT_CONTROL CAP_SETFCAP CAP_MAC_OVERRIDE CAP_MAC_ADMIN CAP_SYSLOG CAP_WAKE_ALARM \
    CAP_BLOCK_SUSPEND CAP_AUDIT_READ CAP_PERFMON CAP_BPF CAP_CHECKPOINT_RESTORE";

/// What follows `SCMP_ARCH_` for the ABIs that no supported kernel runs.
const FOREIGN_ABIS: &str = "\
    LOONGARCH64 M68K MIPS MIPS64 MIPS64N32 MIPSEL MIPSEL64 MIPSEL64N32 PARISC PARISC64 PPC PPC64 \
    PPC64LE RISCV64 S390 S390X SH SHEB";

/// The same machines as Docker, Podman and Go name them.
const FOREIGN_HOSTS: &str = "\
    loong64 loongarch64 m68k mips mipsle mipsel mips64 mips64le mips64n32 mips3l64n32 mipsel64 \
    mipsel64n32 parisc parisc64 ppc ppc64 ppc64le riscv64 s390 s390x sh sheb";

fn find(list: &'static str, word: &str) -> Option<&'static str> {
    list.split_ascii_whitespace().find(|&known| known == word)
}

/// A string, borrowed from the input unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Deserializes a word through a function that gives its meaning, or says what is expected.
macro_rules! word {
    ($type:ident, $what:literal, $remedy:literal, $parse:expr) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let Text(word) = Text::deserialize(deserializer)?;
                $parse(&word)
                    .map($type)
                    .ok_or_else(|| de::Error::custom(unknown($what, &word, $remedy)))
            }
        }
    };
}

fn unknown(what: &str, word: &str, remedy: &str) -> String {
    format!("unknown {what} {word:?}; {remedy}")
}

/// An element of `architectures` or `archMap`; `None` is a valid name of a foreign ABI.
pub(super) struct AbiName(pub Option<Arch>);
word!(
    AbiName,
    "architecture",
    "use a name such as SCMP_ARCH_X86_64",
    abi
);

fn abi(word: &str) -> Option<Option<Arch>> {
    let mut supported = Arch::X86_64.family().iter().chain(Arch::Aarch64.family());
    match supported.find(|arch| arch.name() == word) {
        Some(&arch) => Some(Some(arch)),
        None => find(FOREIGN_ABIS, word.strip_prefix("SCMP_ARCH_")?).map(|_| None),
    }
}

/// An element of `arches`; `None` is a valid name of a foreign machine.
pub(super) struct HostArchName(pub Option<Arch>);
word!(
    HostArchName,
    "architecture",
    "use a name such as amd64 or arm64",
    host_arch
);

fn host_arch(word: &str) -> Option<Option<Arch>> {
    Some(Some(match word {
        "amd64" => Arch::X86_64,
        "x86" | "386" => Arch::X86,
        "x32" => Arch::X32,
        "arm64" => Arch::Aarch64,
        "arm" => Arch::Arm,
        _ => return find(FOREIGN_HOSTS, word).map(|_| None),
    }))
}

pub(super) struct CapabilityName(pub &'static str);
word!(
    CapabilityName,
    "capability",
    "use a name such as CAP_SYS_ADMIN",
    capability
);

fn capability(word: &str) -> Option<&'static str> {
    find(CAPABILITIES, word)
}

/// `minKernel`; Docker writes an empty string for none.
pub(super) struct KernelVersion(pub Option<(u32, u32)>);
word!(
    KernelVersion,
    "kernel version",
    "write major and minor, such as \"5.15\"",
    kernel_version
);

fn kernel_version(word: &str) -> Option<Option<(u32, u32)>> {
    if word.is_empty() {
        return Some(None);
    }
    let (major, minor) = word.split_once('.')?;
    Some(Some((major.parse().ok()?, minor.parse().ok()?)))
}

/// An errno by number or by name; Podman reads an empty string as none.
#[derive(Clone, Copy)]
pub(super) struct Errno(pub Option<u16>);

impl<'de> Deserialize<'de> for Errno {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ErrnoVisitor)
    }
}

struct ErrnoVisitor;

impl Visitor<'_> for ErrnoVisitor {
    type Value = Errno;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "an errno from 0 to {MAX_ERRNO}, or a name such as EPERM"
        )
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Errno, E> {
        match u16::try_from(number) {
            Ok(errno @ ..=MAX_ERRNO) => Ok(Errno(Some(errno))),
            _ => Err(E::invalid_value(Unexpected::Unsigned(number), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Errno, E> {
        let name = match word {
            "" => return Ok(Errno(None)),
            "EWOULDBLOCK" => "EAGAIN",
            "EDEADLOCK" => "EDEADLK",
            "ENOTSUP" => "EOPNOTSUPP",
            _ => word,
        };
        let mut names = ERRNO_NAMES.split_ascii_whitespace().zip(1..);
        let by_name = names.find(|&(known, _)| known == name && known != "-");
        match by_name
            .map(|(_, number)| number)
            .or_else(|| word.parse().ok())
        {
            Some(number) => self.visit_u64(number),
            None => Err(E::invalid_value(Unexpected::Str(word), &self)),
        }
    }
}
