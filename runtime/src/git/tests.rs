//! The parsers, on input that a hostile command could have written.

use proptest::collection::vec;
use proptest::prelude::*;

use super::config::{Config, Setting};
use super::record::Record;
use super::refs::Tips;
use super::{index, pack};

/// Mostly small numbers, so that lengths and counts often fit what follows.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![4 => Just(0), 3 => 0..8u8, 1 => any::<u8>()],
        0..300,
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn an_index_gives_no_more_entries_than_fit_in_it(version in 2..=4u8, noise in noise()) {
        let content = [&b"DIRC\0\0\0"[..], &[version], &noise].concat();
        let mut entries = 0;
        index::parse(&content, 20, |_| entries += 1);
        prop_assert!(entries * 63 <= noise.len());
    }

    #[test]
    fn a_reftable_gives_no_more_names_than_fit_in_it(length in 28..200u8, noise in noise()) {
        let table = [&b"REFT\x01"[..], &[0; 19], &[b'r', 0, 0, length], &noise, &[0; 68]].concat();
        let mut tips = Tips::new(20);
        tips.add_table(&table);
        prop_assert!(tips.ids.len() * 20 <= noise.len());
    }

    #[test]
    fn a_delta_gives_its_stated_size_or_nothing(size in 0..20u8, steps in vec(prop_oneof![0..4u8, 0x90..0x92u8, any::<u8>()], 0..8)) {
        let result = pack::apply_delta(b"0123456789", &[&[10, size], &steps[..]].concat());
        prop_assert!(result.is_none_or(|result| result.len() == usize::from(size)));
    }

    #[test]
    fn any_value_survives_being_written(subsection in "[^\n\0]{0,8}", value in vec(1..=255u8, 0..20)) {
        let config = Config::from_iter([Setting::new("a", Some(subsection.as_bytes()), "b", &value)]);
        prop_assert_eq!(Config::parse(&config.render()), Some(config));
    }

    #[test]
    fn a_record_that_is_cut_short_is_none(value in noise(), cut in 1..20usize) {
        let mut record = Record::new();
        record.push(b'v', &value);
        let content = record.finish();
        prop_assert_eq!(Record::fields(&content), Some(vec![(b'v', &value[..])]));
        prop_assert_eq!(Record::fields(&content[..content.len() - cut]), None);
    }
}
