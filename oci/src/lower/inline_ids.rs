//! The id mappings that crun takes in a mount option, as in `idmap=uids=0-1-10#10-11-10;gids=0-100-10`.
//!
//! Each range is `ON_DISK-SHOWN-COUNT`. After `@`, the second number is an id of the container.

use orka_runtime::sandbox::{IdRange, IdRanges};

use super::namespaces::outside;

const FORM: &str = "write idmap=uids=RANGES;gids=RANGES, with ranges such as 0-1000-10#10-2000-5";

/// `containers` are the container's own mappings. The error says what is wrong with `text`.
pub(super) fn parse(text: &str, containers: &IdRanges) -> Result<IdRanges, &'static str> {
    let mut ids = IdRanges::default();
    for part in text.split(';') {
        let (list, own, ranges) = match part.split_once('=') {
            Some(("uids", ranges)) => (&mut ids.users, &containers.users, ranges),
            Some(("gids", ranges)) => (&mut ids.groups, &containers.groups, ranges),
            _ => return Err(FORM),
        };
        for one in ranges.split('#') {
            list.push(range(one, own)?);
        }
    }
    if ids.users.is_empty() || ids.groups.is_empty() {
        return Err(FORM);
    }
    Ok(ids)
}

fn range(text: &str, containers: &[IdRange]) -> Result<IdRange, &'static str> {
    let relative = text.strip_prefix('@');
    let numbers = relative.unwrap_or(text).split('-');
    let numbers: Option<Vec<u32>> = numbers.map(|number| number.parse().ok()).collect();
    let Some(&[inside, shown, count @ 1..=u32::MAX]) = numbers.as_deref() else {
        return Err(FORM);
    };
    let shown = match relative {
        Some(_) => {
            outside(containers, shown).ok_or("idmap names an id that the container lacks")?
        }
        None => shown,
    };
    Ok(IdRange {
        inside,
        outside: shown,
        count,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn ranges_are_read_as_written(ranges in prop::collection::vec((any::<u32>(), any::<u32>(), 1..u32::MAX), 1..5)) {
            let words: Vec<_> = ranges.iter().map(|(a, b, c)| format!("{a}-{b}-{c}")).collect();
            let ids = parse(&format!("uids={};gids=0-0-1", words.join("#")), &IdRanges::default()).unwrap();
            let read: Vec<_> = ids.users.iter().map(|one| (one.inside, one.outside, one.count)).collect();
            prop_assert_eq!(read, ranges);
        }

        #[test]
        fn without_both_kinds_nothing_is_accepted(text in "uids=[0-9@#;=-]{0,20}") {
            prop_assert!(parse(&text, &IdRanges::default()).is_err());
        }
    }
}
