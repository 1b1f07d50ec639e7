//! The sizes above which a profile or a program is refused.

/// The largest JSON text that is read: about sixty times Podman's profile.
pub const MAX_PROFILE_BYTES: usize = 1 << 20;

/// The longest filter that the kernel loads (`BPF_MAXINSNS`).
pub const MAX_INSTRUCTIONS: usize = 4096;
