//! Host name look-up that is safe in a static program.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// The addresses of `name`, in the order to try them.
pub fn resolve(name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    if orka_host::program::has_own_entry_point() {
        use_built_in_services()?;
    }
    Ok((name, port).to_socket_addrs()?.collect())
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
