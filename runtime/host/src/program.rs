//! What the kernel hands a program at start: its arguments, environment and standard streams.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};

/// A program's arguments, borrowed from where the kernel put them.
pub type Arguments = Vec<&'static OsStr>;

/// Defines the entry point of a `#![no_main]` program as `fn(Arguments) -> u8`.
///
/// Rust's usual entry point parses `/proc/self/maps` and maps a signal stack on every start, and
/// makes SIGPIPE ignored, which the sandboxed command would inherit.
#[macro_export]
macro_rules! entry_point {
    ($run:path) => {
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn main(
                _count: std::ffi::c_int,
                arguments: *const *const std::ffi::c_char,
            ) -> std::ffi::c_int {
                // SAFETY: the C library passes `main` the null-terminated argument vector.
                unsafe { $crate::program::start(arguments, $run) }
            }
        };
    };
}

/// The body of [`entry_point!`].
///
/// # Safety
/// `arguments` must be the vector that the C library passes to `main`.
pub unsafe fn start(arguments: *const *const c_char, run: fn(Arguments) -> u8) -> c_int {
    // A closed standard stream would be given to the first file that we open.
    for stream in 0..3 {
        // SAFETY: F_GETFD reads no memory and is harmless on any number.
        if unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1 {
            match rustix::fs::open("/dev/null", OFlags::RDWR, Mode::empty()) {
                Ok(null) => drop(null.into_raw_fd()),
                Err(_) => return 125,
            }
        }
    }
    // SAFETY: the caller vouches for the vector, whose strings last as long as the process.
    let status = run(unsafe { strings(arguments) });
    // Nothing here uses the C library's buffers or exit handlers.
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

/// The names and values in the environment, without copying them: a sandbox's init wipes
/// the original, and a copy on the heap would outlast that.
pub fn environment() -> Vec<(&'static OsStr, &'static OsStr)> {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: `environ` is a null-terminated vector. Changing it takes unsafe code, and this
    // project has none that does.
    let entries = unsafe { strings(environ) };
    let split = |entry: &'static OsStr| {
        // Not memchr, which starts by asking the processor for its features: slow in a virtual machine.
        let (name, rest) = entry
            .as_bytes()
            .split_at(entry.as_bytes().iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&rest[1..])))
    };
    entries.into_iter().filter_map(split).collect()
}

/// # Safety
/// `vector` must be null, or a null-terminated vector of C strings that are never freed.
unsafe fn strings(vector: *const *const c_char) -> Vec<&'static OsStr> {
    let mut strings = Vec::new();
    // SAFETY: each entry up to and including the terminator is readable, as the caller promises.
    unsafe {
        while !vector.is_null() && !vector.add(strings.len()).read().is_null() {
            let string = CStr::from_ptr(vector.add(strings.len()).read());
            strings.push(OsStr::from_bytes(string.to_bytes()));
        }
    }
    strings
}
