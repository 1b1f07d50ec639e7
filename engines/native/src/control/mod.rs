//! Finding a sandbox from another process, reading its log, and giving it orders.
//!
//! A sandbox that lasts has a short id, a [record](Found) in the state directory, and a socket on
//! which its launcher takes [`Request`]s from processes that are outside every sandbox.

mod channel;
mod peer;
mod record;

pub(crate) use channel::Control;
pub use channel::{Request, send};
pub use record::{Entry, Event, Found, Header, find_by_id, find_for_project};
pub(crate) use record::{Identity, Record};
