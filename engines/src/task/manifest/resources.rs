//! From a Task's `resources` to its [`Quantities`].

use std::collections::BTreeMap;

use orka_config::yaml;

use super::document::{self, Resources, Text};
use super::field::{Fault, checked, fault, parsed, unsupported};
use crate::task::{Quantities, units};

/// Returns the requests and the limits.
pub(super) fn read(written: Resources) -> Result<(Quantities, Quantities), Fault> {
    let remedy = "a Task has no resource claims, so remove it";
    unsupported("resources.claims", &written.claims, remedy)?;
    let mut limits = quantities(written.limits.unwrap_or_default(), &Quantities::default())?;
    // A limit of zero is none. A request of zero is not: none would mean as much as the limit.
    limits.millicpus.take_if(|count| *count == 0);
    limits.memory.take_if(|bytes| *bytes == 0);
    let requests = quantities(written.requests.unwrap_or_default(), &limits)?;
    Ok((requests, limits))
}

/// No quantity may exceed its counterpart in `most`.
fn quantities(mut written: document::Quantities, most: &Quantities) -> Result<Quantities, Fault> {
    let read =
        |field, text: Option<Text>, wanted, parse: fn(u64) -> Option<u64>, most: Option<u64>| {
            let Some(text) = text else { return Ok(None) };
            let amount = parsed(field, &text, wanted, |text| {
                parse(units::thousandths(text)?)
            })?;
            if most.is_some_and(|most| amount > most) {
                return Err(fault(
                    &text,
                    format!("the {field} request is above its limit; lower it"),
                ));
            }
            Ok(Some(amount))
        };
    // In 512m, which Docker takes as megabytes, the m means thousandths.
    let bytes =
        |amount: u64| Some(amount.div_ceil(1000)).filter(|bytes| !(1..1 << 20).contains(bytes));
    let millicpus = |amount: u64| Some(amount).filter(|amount| *amount <= 100_000_000);
    Ok(Quantities {
        millicpus: read(
            "cpu",
            written.remove("cpu"),
            "write a number of processors, such as 2, 0.5 or 500m",
            millicpus,
            most.millicpus,
        )?,
        memory: read(
            "memory",
            written.remove("memory"),
            "write at least 1Mi, as in 512Mi, 2Gi or 500M",
            bytes,
            most.memory,
        )?,
        others: others(written)?,
    })
}

/// Those that only a cluster has: storage, huge pages, and devices such as `example.com/gpu`.
fn others(written: document::Quantities) -> Result<BTreeMap<String, String>, Fault> {
    const KNOWN: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
    let read = |(name, text): (String, Text)| {
        if !(KNOWN.contains(&&*name) || name.starts_with("hugepages-") || name.contains('/')) {
            return Err(fault(&text, yaml::unknown("resource", &name, KNOWN)));
        }
        let (field, wanted) = (
            name.escape_debug().to_string(),
            "write a quantity, such as 1 or 2Gi",
        );
        let amount = checked(&field, &text, wanted, |text| {
            units::thousandths(text).is_some()
        })?;
        Ok((name, amount))
    };
    written.into_iter().map(read).collect()
}
