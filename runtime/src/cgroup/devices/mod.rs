//! Device rules, with the meaning that cgroup v1 gives them, on both versions.
//!
//! The rules reduce to a default and a list of exceptions. A rule for all devices and all access
//! sets the default and clears the list. A rule against the default adds an exception; one in
//! line with it takes its access away from the exception with exactly the same numbers.

mod install;
mod program;
#[cfg(test)]
mod tests;

use std::fmt;

use super::error::{Error, Result};
use super::limits::{DeviceKind, DeviceRule};

/// The kernel's `BPF_DEVCG_ACC_*` bits.
const MKNOD: u8 = 1;
const READ: u8 = 2;
const WRITE: u8 = 4;
const ALL: u8 = MKNOD | READ | WRITE;
const LETTERS: [(char, u8); 3] = [('r', READ), ('w', WRITE), ('m', MKNOD)];

/// Far more than engines send, and few enough for the eBPF verifier.
const MOST_RULES: usize = 1000;

/// null, zero, full, random, urandom, tty, ptmx and the pseudo-terminals.
const STANDARD: [(u32, Option<u32>); 8] = [
    (1, Some(3)),
    (1, Some(5)),
    (1, Some(7)),
    (1, Some(8)),
    (1, Some(9)),
    (5, Some(0)),
    (5, Some(2)),
    (136, None),
];

/// `/dev/net/tun`, which VPN images make for themselves, because runc and crun allow it.
const TUN: (u32, u32) = (10, 200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Exception {
    kind: DeviceKind,
    major: Option<u32>,
    minor: Option<u32>,
    access: u8,
}

impl Exception {
    fn has_numbers_of(&self, other: &Self) -> bool {
        (self.kind, self.major, self.minor) == (other.kind, other.major, other.minor)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: Option<u32>, b: Option<u32>| a.is_none() || b.is_none() || a == b;
        self.kind == other.kind
            && meet(self.major, other.major)
            && meet(self.minor, other.minor)
            && self.access & other.access != 0
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            DeviceKind::Block => 'b',
            DeviceKind::Char => 'c',
        };
        let [major, minor] =
            [self.major, self.minor].map(|number| number.map_or("*".into(), |n| n.to_string()));
        let letters = LETTERS.iter().filter(|(_, bit)| self.access & bit != 0);
        let access: String = letters.map(|(letter, _)| letter).collect();
        write!(formatter, "{kind} {major}:{minor} {access}")
    }
}

fn parse_access(text: &str) -> Option<u8> {
    text.chars().try_fold(0, |access, letter| {
        let (_, bit) = LETTERS.iter().find(|(known, _)| *known == letter)?;
        Some(access | bit)
    })
}

#[derive(Debug)]
pub(super) struct Policy {
    allows_by_default: bool,
    exceptions: Vec<Exception>,
}

impl Policy {
    /// `None` if there are no rules.
    pub fn from_rules(rules: &[DeviceRule]) -> Result<Option<Self>> {
        if rules.is_empty() {
            return Ok(None);
        }
        let mut policy = Self::reduce(rules)?;
        let standard = STANDARD.map(|(major, minor)| (DeviceKind::Char, Some(major), minor, ALL));
        // Making a node is harmless while opening it is not allowed, and unpacking images needs it.
        let mknod = [DeviceKind::Char, DeviceKind::Block].map(|kind| (kind, None, None, MKNOD));
        let mknod = mknod.into_iter().filter(|_| !policy.allows_by_default);
        // Unlike the standard devices, it stays closed if a rule singles it out.
        let denies_tun = |rule: &DeviceRule| {
            !rule.allow && rule.major == Some(TUN.0) && rule.minor.is_none_or(|n| n == TUN.1)
        };
        let tun = (!policy.allows_by_default && !rules.iter().any(denies_tun)).then_some((
            DeviceKind::Char,
            Some(TUN.0),
            Some(TUN.1),
            ALL,
        ));
        for (kind, major, minor, access) in mknod.chain(standard).chain(tun).collect::<Vec<_>>() {
            let exception = Exception {
                kind,
                major,
                minor,
                access,
            };
            policy.add(true, exception);
            let opening = Exception {
                access: access & !MKNOD,
                ..exception
            };
            policy.check_effect(true, &opening).map_err(|problem| {
                Error::unenforceable("devices", format!("for the standard devices, {problem}"))
            })?;
        }
        Ok(Some(policy))
    }

    fn reduce(rules: &[DeviceRule]) -> Result<Self> {
        if rules.len() > MOST_RULES {
            let remedy = format!("give at most {MOST_RULES} rules");
            return Err(Error::unenforceable("devices", remedy));
        }
        let mut policy = Self {
            allows_by_default: true,
            exceptions: Vec::new(),
        };
        for (index, rule) in rules.iter().enumerate() {
            let refuse =
                |remedy: String| Error::unenforceable(&format!("devices[{index}]"), remedy);
            // v1 keeps "any" as this number.
            let [major, minor] = [rule.major, rule.minor].map(|n| n.filter(|&n| n != u32::MAX));
            let is_for_all = rule.kind.is_none() && major.is_none() && minor.is_none();
            let access = match parse_access(&rule.access) {
                Some(0 | ALL) if is_for_all => {
                    policy.allows_by_default = rule.allow;
                    policy.exceptions.clear();
                    continue;
                }
                Some(0) | None => {
                    let access = &rule.access;
                    return Err(refuse(format!("access is {access:?}: use r, w and m")));
                }
                Some(access) => access,
            };
            let kinds = [DeviceKind::Block, DeviceKind::Char].into_iter();
            for kind in kinds.filter(|&kind| rule.kind.is_none_or(|only| only == kind)) {
                let exception = Exception {
                    kind,
                    major,
                    minor,
                    access,
                };
                policy.add(rule.allow, exception);
                policy
                    .check_effect(rule.allow, &exception)
                    .map_err(refuse)?;
            }
        }
        Ok(policy)
    }

    fn add(&mut self, allow: bool, new: Exception) {
        let same = self.exceptions.iter_mut().find(|e| e.has_numbers_of(&new));
        match (same, allow == self.allows_by_default) {
            (Some(same), true) => same.access &= !new.access,
            (Some(same), false) => same.access |= new.access,
            (None, true) => {}
            (None, false) => self.exceptions.push(new),
        }
        self.exceptions.retain(|exception| exception.access != 0);
    }

    /// v1 accepts a rule that cuts into an exception with other numbers, and ignores it.
    fn check_effect(&self, allow: bool, added: &Exception) -> std::result::Result<(), String> {
        match self.exceptions.iter().find(|other| other.overlaps(added)) {
            Some(other) if allow == self.allows_by_default => Err(format!(
                "{} \"{added}\" does not undo the earlier \"{other}\": deny all devices, then \
                 allow only what is needed",
                if allow { "allowing" } else { "denying" }
            )),
            _ => Ok(()),
        }
    }

    /// Whether it singles out devices to deny, as opposed to being an allow-list.
    pub fn has_denials(&self) -> bool {
        self.allows_by_default && !self.exceptions.is_empty()
    }

    pub fn restricts(&self) -> bool {
        !self.allows_by_default || self.has_denials()
    }
}
