//! What the kernel hands a program at start: its arguments, environment and standard streams.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Mode, OFlags};

/// A program's arguments, borrowed from where the kernel put them.
pub type Arguments = Vec<&'static OsStr>;

/// Defines the entry point of a `#![no_main]` program as `fn(Arguments) -> u8`.
///
/// Rust's usual entry point parses `/proc/self/maps` and maps a signal stack on every start, and
/// makes SIGPIPE ignored, which the sandboxed command would inherit.
///
/// # Safety
/// It is written `entry_point!(unsafe run)`, because the whole program must keep these promises:
///
/// - It never changes its environment, so that [`environment`] can lend out the original.
/// - Every descriptor that it opens is close-on-exec, as all of Rust's are, so that one without that
///   flag is known to be inherited and to have no owner. That includes the standard streams.
/// - It looks up host names only through the runtime, which configures the C library for that.
#[macro_export]
macro_rules! entry_point {
    (unsafe $run:path) => {
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn main(
                _count: std::ffi::c_int,
                arguments: *const *const std::ffi::c_char,
            ) -> std::ffi::c_int {
                // SAFETY: the C library passes `main` the null-terminated argument vector, and
                // the macro's user has made the other promises.
                unsafe { $crate::program::start(arguments, $run) }
            }
        };
    };
}

static HAS_OWN_ENTRY_POINT: AtomicBool = AtomicBool::new(false);

/// Whether this program was started through [`entry_point!`], and so has made its promises. A
/// program that merely uses these crates as libraries has not.
pub fn has_own_entry_point() -> bool {
    HAS_OWN_ENTRY_POINT.load(Ordering::Relaxed)
}

/// The body of [`entry_point!`].
///
/// # Safety
/// `arguments` must be the vector that the C library passes to `main`, and the program must keep
/// the promises that [`entry_point!`] lists.
pub unsafe fn start(arguments: *const *const c_char, run: fn(Arguments) -> u8) -> c_int {
    HAS_OWN_ENTRY_POINT.store(true, Ordering::Relaxed);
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

/// The names and values in the environment.
///
/// Under [`entry_point!`] they are not copied: a sandbox's init wipes the original, and a copy on
/// the heap would outlast that. Any other program may change its environment, so it gets copies.
pub fn environment() -> Vec<(&'static OsStr, &'static OsStr)> {
    if !has_own_entry_point() {
        return copy_of_environment();
    }
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: `environ` is a null-terminated vector. The program has promised not to change
    // it, so it still holds the strings that the kernel put on the stack.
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

/// The copies are never freed, so each distinct text is copied only once.
#[cold]
fn copy_of_environment() -> Vec<(&'static OsStr, &'static OsStr)> {
    static COPIES: Mutex<Vec<&'static OsStr>> = Mutex::new(Vec::new());
    let mut copies = COPIES.lock().unwrap_or_else(PoisonError::into_inner);
    let mut keep = |text: OsString| {
        let known = copies.iter().copied().find(|&copy| copy == text);
        known.unwrap_or_else(|| {
            let copy = &*Box::leak(text.into_boxed_os_str());
            copies.push(copy);
            copy
        })
    };
    std::env::vars_os()
        .map(|(name, value)| (keep(name), keep(value)))
        .collect()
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
