//! Finding a sandbox from another process, reading its log, and giving it orders.
//!
//! A sandbox that lasts has a short id, a [record](Found) in the state directory, and a socket on
//! which its launcher takes requests from processes that are outside every sandbox: to [`allow`] it
//! more of the network, or to let them [join](crate::join) it.

mod channel;
mod header;
mod peer;
mod record;

pub(crate) use channel::{Control, join};
pub use channel::{Destinations, allow};
pub use header::{Container, Header, Identity, Listing, NetworkKind};
pub use record::{Entry, Event, Found, Record, find_by_id, find_for_project, find_running};
