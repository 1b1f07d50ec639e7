//! Lets other code serve the connections to chosen targets, in place of a plain tunnel.

use std::fmt;
use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use orka_policy::network::Target;

/// Stands between the command and some of the servers that it connects to.
///
/// It does not widen an allow-list: a connection that the job's rules refuse never gets here.
/// Without an allow-list, its targets may be on the host itself.
pub trait Interceptor: Send + Sync {
    /// The names or addresses, with their ports, whose connections it wants. They never change.
    ///
    /// A target on loopback stands for that port of the host's loopback, in any spelling.
    fn targets(&self) -> &[Target];

    /// Serves one connection to its end, on a thread of its own with a stack of 512 KiB.
    ///
    /// The caller closes the connection afterwards, and resets it after an error.
    fn serve(&self, connection: &Intercepted<'_>) -> io::Result<()>;
}

/// A connection that the command has made to one of an [`Interceptor`]'s targets.
#[allow(missing_debug_implementations)]
pub struct Intercepted<'a> {
    /// A blocking socket, from which none of the command's bytes has been read. It is shut down
    /// when the sandbox has ended.
    pub inside: &'a TcpStream,
    /// The entry of [`Interceptor::targets`] that the command asked for.
    pub target: &'a Target,
    /// Connects to the real target under the job's rules, through the user's proxy if there is
    /// one. It may be called any number of times. The user hears of a failure without more ado.
    pub dial: &'a (dyn Fn() -> io::Result<TcpStream> + Sync),
    /// Tells the user a line once, at a time when it does not disturb a full-screen program.
    pub notify: &'a (dyn Fn(&str) + Sync),
}

/// The interceptors of one sandbox. The first that wants a target gets it.
#[derive(Clone, Default)]
pub(super) struct Interceptors(pub(super) Vec<Arc<dyn Interceptor>>);

impl Interceptors {
    pub(super) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.0.iter().flat_map(|interceptor| interceptor.targets())
    }

    pub(super) fn find(&self, target: &Target) -> Option<(&dyn Interceptor, &Target)> {
        let is_meant = |one: &&Target| {
            let are_local = one.host.is_localhost() && target.host.is_localhost();
            one.port == target.port && (one.host == target.host || are_local)
        };
        self.0.iter().find_map(|interceptor| {
            let wanted = interceptor.targets().iter().find(is_meant)?;
            Some((&**interceptor, wanted))
        })
    }
}

impl fmt::Debug for Interceptors {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.targets()).finish()
    }
}
