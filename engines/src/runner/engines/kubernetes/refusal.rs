//! Telling a cluster's refusal to make a pod from a delay.

use crate::task::{ID, units};

/// The error for the `FailedCreate` event with this message, unless waiting may help.
pub(super) fn lasting(message: &str) -> Option<String> {
    // A new namespace gets its account and its quota's figures a moment later.
    const PASSING: [&str; 2] = [
        "error looking up service account",
        "status unknown for quota",
    ];
    let has = |parts: &[&str]| parts.iter().any(|part| message.contains(part));
    let is_lasting = match has(&["exceeded quota"]) {
        true => exceeds_whole_quota(message),
        false => has(&["forbidden", "denied", "is invalid"]) && !has(&PASSING),
    };
    let remedy = match has(&["security context constraint"]) {
        true => format!(
            "; a Task runs as uid {ID}, so let the namespace's default service account use the nonroot-v2 constraint"
        ),
        false => String::new(),
    };
    is_lasting.then(|| {
        format!(
            "the cluster refuses the pod: {}{remedy}",
            orka_host::Printable(message)
        )
    })
}

/// The message ends as in `requested: cpu=2,pods=1, used: cpu=0,pods=0, limited: cpu=1,pods=5`.
fn exceeds_whole_quota(message: &str) -> bool {
    let amounts = |title: &str| {
        let list = message
            .split_once(title)
            .and_then(|(_, rest)| rest.split(' ').next());
        let pairs = list
            .unwrap_or_default()
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        pairs.filter_map(|(name, amount)| Some((name, units::thousandths(amount)?)))
    };
    amounts("requested: ").any(|(name, wanted)| {
        amounts("limited: ").any(|(limited, most)| limited == name && wanted > most)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_refuses_only_what_can_never_fit() {
        let message = |most: &str| {
            format!(
                "pods \"a\" is forbidden: exceeded quota: q, requested: cpu=1500m,pods=1, used: cpu=1,pods=1, limited: cpu={most},pods=1"
            )
        };
        assert!(lasting(&message("1")).is_some());
        assert_eq!(lasting(&message("2")), None);
    }
}
