//! The system call ABIs that a filter can tell apart.

/// x32 shares x86_64's audit value and sets this bit in every call number.
pub(crate) const X32_BIT: u32 = 0x4000_0000;

/// A system call ABI. The order is that of the columns in `syscalls.txt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// i386.
    X86,
    /// 64-bit x86 with 32-bit pointers.
    X32,
    /// 64-bit ARM.
    Aarch64,
    /// 32-bit ARM, EABI.
    Arm,
}

impl Arch {
    /// The ABI that this crate was built for. `build.rs` refuses every other target.
    pub const NATIVE: Arch = if cfg!(target_arch = "aarch64") {
        Arch::Aarch64
    } else {
        Arch::X86_64
    };

    /// The ABIs that one kernel can offer beside this one, this one included.
    pub fn family(self) -> &'static [Arch] {
        match self {
            Arch::X86_64 | Arch::X86 | Arch::X32 => &[Arch::X86_64, Arch::X86, Arch::X32],
            Arch::Aarch64 | Arch::Arm => &[Arch::Aarch64, Arch::Arm],
        }
    }

    /// The name in an OCI config, such as `SCMP_ARCH_X86_64`.
    pub fn name(self) -> &'static str {
        match self {
            Arch::X86_64 => "SCMP_ARCH_X86_64",
            Arch::X86 => "SCMP_ARCH_X86",
            Arch::X32 => "SCMP_ARCH_X32",
            Arch::Aarch64 => "SCMP_ARCH_AARCH64",
            Arch::Arm => "SCMP_ARCH_ARM",
        }
    }

    /// The `AUDIT_ARCH_*` value that the kernel reports in `seccomp_data.arch`.
    pub fn audit_value(self) -> u32 {
        match self {
            Arch::X86_64 | Arch::X32 => 0xc000_003e,
            Arch::X86 => 0x4000_0003,
            Arch::Aarch64 => 0xc000_00b7,
            Arch::Arm => 0x4000_0028,
        }
    }

    /// Whether conditions see all 64 bits of an argument. As in libseccomp, those on x32 do not.
    pub(crate) fn has_wide_arguments(self) -> bool {
        matches!(self, Arch::X86_64 | Arch::Aarch64)
    }
}
