//! Looking names up on the host, and knowing which name the sandbox means by an address.
//!
//! Where a decision rests on the name, the sandbox gets a *stand-in*: an address that belongs to
//! that name alone. Real addresses would not do, since many names share one.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use orka_host::describe;
use orka_host::sync::lock;
use orka_runtime::capture::{OWN_V4, OWN_V6};
use orka_runtime::sys;

/// The name server in the sandbox's `/etc/resolv.conf`.
pub(super) const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

/// The stand-ins follow the sandbox's own addresses, and stay within 198.19.0.0/17.
const MOST_STAND_INS: usize = 32_000;

/// How many real addresses are remembered with their names.
const MOST_REMEMBERED: usize = 8192;

/// One lookup serves the questions for both families, and the connection that follows them.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// When it ended, and what it gave.
type Lookup = OnceLock<(Instant, Result<Vec<IpAddr>, (ErrorKind, String)>)>;

#[derive(Default)]
pub(super) struct Names {
    recent: Mutex<BTreeMap<String, Arc<Lookup>>>,
    stand_ins: Mutex<Vec<String>>,
    remembered: Mutex<BTreeMap<IpAddr, String>>,
}

impl Names {
    /// Asks the host's resolver. The error is of the kind `NotFound` if there is no such name.
    pub(super) fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let mut recent = lock(&self.recent);
        recent.retain(|_, lookup| {
            lookup
                .get()
                .is_none_or(|(ended, _)| ended.elapsed() < FRESH_FOR)
        });
        let lookup = recent.entry(name.to_owned()).or_default().clone();
        drop(recent);
        let (_, outcome) = lookup.get_or_init(|| {
            let outcome = sys::resolve(name, 0)
                .map(|found| found.iter().map(SocketAddr::ip).collect())
                .map_err(|error| (error.kind(), describe(&error)));
            (Instant::now(), outcome)
        });
        outcome
            .clone()
            .map_err(|(kind, text)| io::Error::new(kind, text))
    }

    /// The stand-ins of `name`, for IPv4 and for IPv6. `None` if they have run out.
    pub(super) fn stand_ins(&self, name: &str) -> Option<[IpAddr; 2]> {
        let mut names = lock(&self.stand_ins);
        let index = names
            .iter()
            .position(|known| known == name)
            .unwrap_or(names.len());
        if index == names.len() {
            names.push((index < MOST_STAND_INS).then(|| name.to_owned())?);
        }
        Some([
            Ipv4Addr::from_bits(OWN_V4.to_bits() + 1 + index as u32).into(),
            Ipv6Addr::from_bits(OWN_V6.to_bits() + 1 + index as u128).into(),
        ])
    }

    /// The name that `address` stands in for.
    pub(super) fn behind(&self, address: IpAddr) -> Option<String> {
        lock(&self.stand_ins).get(stand_in_index(address)?).cloned()
    }

    pub(super) fn remember(&self, name: &str, addresses: &[IpAddr]) {
        let mut remembered = lock(&self.remembered);
        if remembered.len() > MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.extend(addresses.iter().map(|&address| (address, name.to_owned())));
    }

    /// The name whose lookup last gave the real `address`. It is a good guess, and no more.
    pub(super) fn last_with(&self, address: IpAddr) -> Option<String> {
        lock(&self.remembered).get(&address).cloned()
    }
}

/// `None` if `address` is outside the ranges of the stand-ins.
pub(super) fn stand_in_index(address: IpAddr) -> Option<usize> {
    let index = match address {
        IpAddr::V4(address) => address.to_bits().checked_sub(OWN_V4.to_bits() + 1)?.into(),
        IpAddr::V6(address) => address.to_bits().checked_sub(OWN_V6.to_bits() + 1)?,
    };
    usize::try_from(index)
        .ok()
        .filter(|&index| index < MOST_STAND_INS)
}
