//! Translates `process.capabilities`. As the specification requires, a capability that cannot be
//! granted is left out with a warning.

use orka_runtime::sandbox::Capabilities;
use rustix::thread::CapabilitySet;

use crate::Warn;
use crate::config::{self, items};
use crate::error::{Attempt, Result};

/// Returns the bounding set, and then the other four sets.
pub(super) fn lower(
    wanted: &config::Capabilities,
    has_user_namespace: bool,
    warn: Warn<'_>,
) -> Result<(u64, Capabilities)> {
    let available = if has_user_namespace {
        CapabilitySet::all()
    } else {
        rustix::thread::capabilities(None)
            .to("read the runtime's capabilities")?
            .permitted
    };
    let mask = |set: &str, names, limit: u64, reason: &str| {
        let bit_of = |name: &String| {
            let problem = match name
                .parse::<caps::Capability>()
                .map(|capability| capability.bitmask())
            {
                Err(_) => "it is unknown",
                Ok(bit) if bit & available.bits() == 0 => "the runtime itself lacks it",
                Ok(bit) if bit & limit == 0 => reason,
                Ok(bit) => return bit,
            };
            warn(&format!(
                "process.capabilities.{set}: leaving out {name:?}: {problem}"
            ));
            0
        };
        items(names)
            .iter()
            .map(bit_of)
            .fold(0, |mask, bit| mask | bit)
    };
    let bounding = mask("bounding", &wanted.bounding, u64::MAX, "");
    let permitted = mask("permitted", &wanted.permitted, u64::MAX, "");
    let inheritable = mask(
        "inheritable",
        &wanted.inheritable,
        bounding,
        "it is not in the bounding set",
    );
    let effective = mask(
        "effective",
        &wanted.effective,
        permitted,
        "it is not permitted",
    );
    let ambient = mask(
        "ambient",
        &wanted.ambient,
        permitted & inheritable,
        "it is not both permitted and inheritable",
    );
    Ok((
        bounding,
        Capabilities {
            effective,
            permitted,
            inheritable,
            ambient,
        },
    ))
}
