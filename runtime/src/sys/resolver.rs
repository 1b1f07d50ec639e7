//! Host name look-up that is safe in a static program.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// The addresses of `name`, in the order to try them. The error is of the kind `NotFound` if the
/// name servers have answered that there are none.
pub fn resolve(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    if orka_host::program::has_own_entry_point() {
        use_built_in_services()?;
    }
    match (name, port).to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) if says_unknown_name(&error) => {
            Err(io::Error::new(io::ErrorKind::NotFound, error))
        }
        Err(error) => Err(error),
    }
}

/// The standard library keeps only the text of getaddrinfo's error.
fn says_unknown_name(error: &io::Error) -> bool {
    let text = error.to_string();
    [libc::EAI_NONAME, libc::EAI_NODATA]
        .into_iter()
        .any(|code| {
            // SAFETY: for any code, gai_strerror(3) returns a C string that lives for ever.
            let known = unsafe { std::ffi::CStr::from_ptr(libc::gai_strerror(code)) };
            text.as_bytes().ends_with(known.to_bytes())
        })
}

/// For a service in nsswitch.conf such as `mdns4` or `resolve`, a static glibc loads the host's
/// module and a second C library with it, which can crash. `files` and `dns` are built in.
/// The setting is global, so a program that only uses this crate as a library keeps its own.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_services() -> io::Result<()> {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        // Declared in <nss.h>.
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    static CONFIGURED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        // SAFETY: both are C strings that live for ever. It must not race with a look-up, and
        // a program with our entry point has promised to look names up only through `resolve`,
        // which waits for this initialiser.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) == 0 }
    });
    CONFIGURED
        .then_some(())
        .ok_or_else(|| io::Error::other("cannot set up the resolver"))
}
