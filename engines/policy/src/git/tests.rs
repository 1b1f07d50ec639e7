//! The parsers, on input that a hostile command could have written, and the writers against them.

use std::collections::BTreeSet;

use proptest::collection::{btree_map, btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::format::bytes::{Bytes, push_varint};
use super::format::config::{self, Config, Setting};
use super::format::id::{Id, Kind};
use super::format::index::{self, ASSUME_UNCHANGED, INTENT_TO_ADD, Index, SKIP_WORKTREE};
use super::format::object::Object;
use super::format::refs::table::Table;
use super::format::refs::{LogEntry, Value, is_valid_name};
use super::format::{pack, tree};
use crate::files::record;

/// Mostly small numbers, so that lengths and counts often fit what follows.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![4 => Just(0), 3 => 0..8u8, 1 => any::<u8>()],
        0..300,
    )
}

fn hash_length() -> impl Strategy<Value = usize> {
    select(&[20, 32][..])
}

/// An index of version 3, made without our writer. Each entry is a name and its flags.
fn index_of<'a>(
    entries: impl ExactSizeIterator<Item = (&'a String, u32)>,
    hash_length: usize,
) -> Index {
    let mut file = [
        &b"DIRC\0\0\0\x03"[..],
        &(entries.len() as u32).to_be_bytes(),
    ]
    .concat();
    for (number, (name, flags)) in entries.enumerate() {
        let mut entry = vec![number as u8 + 1; 40 + hash_length];
        entry.extend((flags as u16 | 0x4000 | name.len().min(0xfff) as u16).to_be_bytes());
        entry.extend(((flags >> 16) as u16).to_be_bytes());
        entry.extend(name.as_bytes());
        entry.resize((entry.len() + 1).next_multiple_of(8), 0);
        file.extend(entry);
    }
    file.extend(vec![0; hash_length]);
    Index::parse(file, hash_length).unwrap()
}

/// Some are too long for their length to fit in the flags.
fn entry_name() -> impl Strategy<Value = String> {
    (
        prop_oneof![8 => Just(0), 1 => 120..140usize, 1 => 4085..4100usize],
        "[ab/é]{1,9}",
    )
        .prop_map(|(length, end)| "a".repeat(length) + &end)
}

fn table(hash_length: usize) -> impl Strategy<Value = Table> {
    let id = move || any::<u8>().prop_map(move |byte| Id::from_bytes(&vec![byte; hash_length]));
    let name = || "refs/[ab/]{1,20}".prop_map(String::into_bytes);
    let value = prop_oneof![
        (id().prop_map(Value::Direct), option::of(id())),
        (name().prop_map(Value::Symbolic), Just(None)),
    ];
    let text =
        "[a-zé]{0,5} <[a-z@]{0,5}> [1-9][0-9]{0,10} (\\+0000|\\+0545|-0330)(\t[a-z<> \t]{1,9})?";
    let entry = (id(), id(), text).prop_map(|(old, new, rest)| LogEntry {
        old,
        new,
        rest: rest.into(),
    });
    let refs = btree_map(name(), option::of(value), 0..20);
    let logs = btree_map((name(), any::<u64>()), option::of(entry), 0..4);
    (any::<[u64; 2]>(), refs, logs).prop_map(|([first_index, last_index], refs, logs)| Table {
        first_index,
        last_index,
        refs,
        logs,
    })
}

fn value() -> impl Strategy<Value = Option<Vec<u8>>> {
    option::of(vec(
        prop_oneof![select(&b" \t\r\n\"\\#;]"[..]), 1..=255u8],
        0..8,
    ))
}

fn setting() -> impl Strategy<Value = Setting> {
    (
        "[ab]",
        option::of("[\"\\\\. \\]aAé]{0,4}"),
        "[a-c][a1-]?",
        value(),
    )
        .prop_map(|(section, subsection, key, value)| Setting {
            section,
            subsection: subsection.map(String::into_bytes),
            key,
            value,
        })
}

/// Lines of a configuration. The key `k` is the one to be edited.
const LINES: [&str; 16] = [
    "[a]",
    "[A] k = 1",
    "[a]o = 2",
    "[a] # note",
    "[b] [a]",
    "[a \"s\"]",
    "[a.s] k",
    "[b]",
    "\tk = 3",
    "K",
    "k = \"4;\" \\\n 5",
    "\to = [a] ; remark",
    "  p",
    "# k = 6",
    "; [a]",
    "",
];

#[test]
fn only_a_commit_or_tag_that_git_can_parse_is_genuine() {
    let is_genuine = |kind, text: &str| {
        let data = text.replace("ID", &"1".repeat(40)).into_bytes();
        let id = Id::of(kind, &data, 20);
        Object { kind, data }.is_genuine(id, 20)
    };
    let commit = "tree ID\nparent ID\nauthor a\ncommitter a\n\n";
    let tag = "object ID\ntype commit\ntag a\n\n";
    assert!(is_genuine(Kind::Commit, commit) && is_genuine(Kind::Tag, tag));
    for (kind, text, right, wrong) in [
        (Kind::Commit, commit, "tree ID", "tree ID0"),
        (Kind::Commit, commit, "parent ID", "parent ID "),
        (Kind::Tag, tag, "ID", "IDx"),
        (Kind::Tag, tag, "commit", "other"),
        (Kind::Tag, tag, "tag a", "other\ntag a"),
    ] {
        assert!(!is_genuine(kind, &text.replace(right, wrong)), "{wrong}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn a_number_reads_back(number in any::<usize>(), shift in 0..usize::BITS) {
        let mut out = Vec::new();
        push_varint(&mut out, number >> shift);
        let mut rest = Bytes(&out);
        prop_assert_eq!((rest.varint(), rest.0), (Some(number >> shift), &[][..]));
    }

    #[test]
    fn an_index_gives_no_more_entries_than_fit_in_it(version in 2..=4u8, count in 0..5u8, noise in noise(), zeros in 0..200usize) {
        let body = [vec![0; zeros], noise].concat();
        let content = [&b"DIRC\0\0\0"[..], &[version, 0, 0, 0, count], &body].concat();
        if let Some(index) = Index::parse(content, 20) {
            prop_assert_eq!(index.entries().count(), usize::from(count));
            prop_assert!(index.entries().count() * 64 + 20 <= body.len());
        }
    }

    #[test]
    fn an_index_reads_back(
        entries in btree_map(entry_name(), select(&[0, 0, 0x1000, 0x3000, ASSUME_UNCHANGED, SKIP_WORKTREE, INTENT_TO_ADD][..]), 0..6),
        version in 2..=4u8,
        hash_length in hash_length(),
        extension in vec(any::<u8>(), 1..9),
    ) {
        let original = index_of(entries.iter().map(|(name, flags)| (name, *flags)), hash_length);
        let written = Vec::from_iter(original.entries());
        let content = index::encode(&written, version, &[(b"REUC", &extension)], hash_length);
        let read = Index::parse(content, hash_length).unwrap();
        let is_extended = entries.values().any(|flags| flags >> 16 != 0);
        prop_assert_eq!(read.version, if version == 4 { 4 } else { 2 + u8::from(is_extended) });
        prop_assert_eq!(read.extension(b"REUC"), Some(&extension[..]));
        prop_assert!(read.entries().map(|entry| (entry.name, entry.flags)).eq(entries.iter().map(|(name, flags)| (name.as_bytes(), *flags))));
        prop_assert!(read.entries().zip(&written).all(|(one, other)| one.is_like(other)));
    }

    #[test]
    fn entries_overlap_if_one_lies_below_another(names in btree_set("a[.0]?(/a[.0]?){0,2}/?", 0..5)) {
        let is_below = |inner: &String, outer: &String| {
            inner != outer && inner.starts_with(&format!("{}/", outer.trim_end_matches('/')))
        };
        let expected = names.iter().any(|inner| names.iter().any(|outer| is_below(inner, outer)));
        for (stage, expected) in [(0, expected), (0x2000, false)] {
            let index = index_of(names.iter().map(|name| (name, stage)), 20);
            prop_assert_eq!(index::has_overlap(&Vec::from_iter(index.entries())), expected);
        }
    }

    #[test]
    fn a_sorted_tree_is_well_formed_unless_it_repeats_a_name(entries in btree_set("a[.0]{0,2}/?", 0..6)) {
        let names = Vec::from_iter(entries.iter().map(|entry| entry.trim_end_matches('/')));
        let mode = |entry: &String| if entry.ends_with('/') { "40000" } else { "120000" };
        let data: String = entries.iter().zip(&names).map(|(entry, name)| format!("{} {name}\0{:20}", mode(entry), 1)).collect();
        prop_assert_eq!(tree::is_well_formed(data.as_bytes(), 20), BTreeSet::from_iter(&names).len() == names.len());
    }

    #[test]
    fn a_reftable_gives_no_more_names_than_fit_in_it(noise in noise(), length in 0..40usize) {
        let block = &noise[..length.min(noise.len())];
        let start = [b'r', 0, 0, 30 + block.len() as u8];
        let content = [&b"REFT\x01"[..], &[0; 19], &start, block, &[0; 2 + 68]].concat();
        prop_assert!(Table::parse(&content, 20).is_none_or(|table| table.refs.len() * 3 <= block.len()));
    }

    #[test]
    fn a_delta_gives_its_stated_size_or_nothing(size in 0..20u8, steps in vec(prop_oneof![0..4u8, 0x90..0x92u8, any::<u8>()], 0..8)) {
        let result = pack::apply_delta(b"0123456789", &[&[10, size], &steps[..]].concat());
        prop_assert!(result.is_none_or(|result| result.len() == usize::from(size)));
    }

    #[test]
    fn a_delta_copies_and_inserts(steps in vec((0..5u8, 1..=5u8, vec(any::<u8>(), 1..5)), 1..8)) {
        let (base, mut delta, mut expected) = (b"0123456789", vec![10, 0], Vec::new());
        for (start, length, new) in steps {
            delta.extend([0x91, start, length, new.len() as u8].iter().chain(&new));
            expected.extend(base[start.into()..][..length.into()].iter().chain(&new));
        }
        delta[1] = expected.len() as u8;
        prop_assert_eq!(pack::apply_delta(base, &delta), Some(expected));
        prop_assert_eq!(pack::apply_delta(&base[1..], &delta), None);
        prop_assert_eq!(pack::apply_delta(base, &delta[..delta.len() - 1]), None);
        // Git reserves this instruction.
        delta.push(0);
        prop_assert_eq!(pack::apply_delta(base, &delta), None);
    }

    #[test]
    fn a_configuration_reads_back(settings in vec(setting(), 0..5)) {
        let config = Config { settings };
        prop_assert_eq!(Config::parse(&config.render()), Some(config));
    }

    #[test]
    fn an_edit_changes_one_key_and_keeps_the_rest(
        start in "\u{feff}?\\[[ab]\\]",
        lines in vec(select(&LINES[..]), 0..8),
        line_break in "\r?\n",
        ends_in_break: bool,
        subsection in option::of("[st]"),
        values in vec(value(), 0..3),
    ) {
        let before = [&[&*start], &lines[..]].concat().join(&line_break) + if ends_in_break { &line_break } else { "" };
        let key = Setting::new("a", subsection.as_deref().map(str::as_bytes), "k", b"").with_value(None);
        let after = config::edit(before.as_bytes(), &key, &values).unwrap();
        let split = |content: &[u8]| -> (Vec<_>, Vec<_>) {
            Config::parse(content).unwrap().settings.into_iter().partition(|one| one.with_value(None) == key)
        };
        let (edited, others) = split(&after);
        prop_assert_eq!(Vec::from_iter(edited.into_iter().map(|one| one.value)), values);
        prop_assert_eq!(others, split(before.as_bytes()).1);
        let after = String::from_utf8_lossy(&after);
        for kept in ["\u{feff}", "# note", "o = 2", "\to = [a] ; remark", "  p", "# k = 6", "; [a]"] {
            prop_assert_eq!(after.matches(kept).count(), before.matches(kept).count(), "{}", after);
        }
    }

    #[test]
    fn a_record_that_is_cut_short_is_none(value in (noise(), any::<u64>()), cut: prop::sample::Index) {
        let content = record::encode(&value).unwrap();
        prop_assert_eq!(record::decode::<(Vec<u8>, u64)>(&content[..cut.index(content.len())]), None);
        prop_assert_eq!(record::decode(&content), Some(value));
    }

    #[test]
    fn one_flaw_spoils_the_name_of_a_ref(
        name in "refs(/[a-zé@{_-]([a-z]\\.[a-k])?)?/[a-z]{1,3}",
        flaw in "[\\x00- \\x7f~^:?*\\[\\\\]|\\.\\.|@\\{|//|/\\.|\\.lock/",
        end in "/|\\.|\\.lock",
    ) {
        prop_assert!(is_valid_name(name.as_bytes()));
        for spoilt in [format!("{name}{flaw}a"), format!("{name}{end}"), format!("/{name}"), name[5..].to_owned()] {
            prop_assert!(!is_valid_name(spoilt.as_bytes()), "{:?}", spoilt);
        }
    }

    #[test]
    fn every_spelling_of_the_git_directory_is_forbidden(
        name in "([aé]\\\\)?(\\.[gG][iI][tT]|[gG][iI][tT]~1)[. ]{0,2}([:\\\\][aé]?)?|\u{feff}?\\.\u{200c}?[gG]i\u{202e}?[tT]|\\.{0,2}|[aé]?/a?",
    ) {
        prop_assert!(tree::is_forbidden_name(name.as_bytes()));
    }

    #[test]
    fn a_similar_name_is_allowed(name in "\\.git[. ]?[a-zé]{1,6}|[a-zé.]\\.git|git(~2)?|\\.\\.\\.|a[:\\\\]b") {
        prop_assert!(!tree::is_forbidden_name(name.as_bytes()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn a_reftable_reads_back((hash_length, table) in hash_length().prop_flat_map(|length| (Just(length), table(length)))) {
        prop_assert_eq!(Table::parse(&table.encode(hash_length).unwrap(), hash_length), Some(table));
    }
}
