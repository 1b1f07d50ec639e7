//! Random pattern files, against git's own reading of them.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World, for_each_sample};

pub fn cases() -> Vec<Case> {
    cases![
        patterns_hide_what_git_would_ignore
            .needs(GIT)
            .user_only()
            .seconds(300),
        so_do_long_lists.needs(GIT).user_only().seconds(300),
    ]
}

const DIRECTORIES: [&str; 4] = ["a", "ab", ".b", "c d"];
const FILES: [&str; 12] = [
    "b", "ba", "a.k", ".k", "B1", "{a,b}", "[a]", "a*", "-", "é", "!a", "a\\",
];

const PIECES: [&str; 32] = [
    "a",
    "b",
    "ab",
    ".",
    ".k",
    ".b",
    "c\\ d",
    "1",
    "é",
    "*",
    "*",
    "*",
    "**",
    "?",
    "[ab]",
    "[!a]",
    "[^.]",
    "[a-c]",
    "[]a]",
    "[a-]",
    "[[:upper:]]",
    "[![:alpha:]]",
    "[\\!]",
    "\\{a\\,b}",
    "\\[a]",
    "\\*",
    "\\!",
    "\\\\",
    "-",
    "[+-0]",
    "[!b-a]",
    "\\ ",
];

fn pattern() -> impl Strategy<Value = String> {
    let name = vec(select(&PIECES[..]), 1..3).prop_map(|pieces| pieces.concat());
    let name = name.prop_filter("a name, not a step", |name| name != "." && name != "..");
    // git cuts the literal start off a pattern before matching, and then takes `a**/` for `a` and `**/`.
    let name = name.prop_filter("no run of stars in a name", |name| {
        name == "**" || !name.contains("**")
    });
    let part = prop_oneof![3 => name, 2 => select(&DIRECTORIES[..]).prop_map(String::from), 1 => Just("**".to_owned())];
    (
        select(&["", "", "", "/", "!", "!/"][..]),
        vec(part, 1..4),
        select(&["", "", "", "/", " "][..]),
    )
        .prop_map(|(start, parts, end)| format!("{start}{}{end}", parts.join("/")))
}

fn patterns_hide_what_git_would_ignore(world: &World) {
    agree_with_git(world, 250, "");
}

/// Past some hundred names, a long list is matched in another way.
fn so_do_long_lists(world: &World) {
    (0..600).for_each(|index| world.write(format!("{index}"), "text"));
    let others: String = (0..10)
        .map(|index| format!("*{index}x*\n/{index}\n"))
        .collect();
    agree_with_git(world, 60, &others);
}

fn agree_with_git(world: &World, samples: usize, first_lines: &str) {
    let mut directories = vec![String::new()];
    for outer in DIRECTORIES {
        directories.push(format!("{outer}/"));
        directories.extend(
            DIRECTORIES
                .iter()
                .take(2)
                .map(|inner| format!("{outer}/{inner}/")),
        );
    }
    directories.push("a/a/ab/".into());
    let files: Vec<String> = directories
        .iter()
        .flat_map(|directory| FILES.map(|file| format!("{directory}{file}")))
        .collect();
    files.iter().for_each(|file| world.write(file, "text"));
    world.host("git init -q --bare ../repository").ok();

    let (mut total, mut tried) = (0, 0);
    for_each_sample(samples, vec(pattern(), 1..6), |patterns| {
        world.write(
            "~/.config/orka/orkashadow",
            first_lines.to_owned() + &patterns.join("\n"),
        );
        let listing =
            "git --git-dir=../repository --work-tree=. ls-files -zoi -X ~/.config/orka/orkashadow";
        let ignored = world.host(listing).ok();
        let ignored: BTreeSet<&str> = ignored.split_terminator('\0').collect();
        let empty = world
            .orka_run(&[
                "--", "find", ".", "-type", "f", "-empty", "-printf", "%P\\0",
            ])
            .run()
            .ok();
        assert_eq!(
            empty.split_terminator('\0').collect::<BTreeSet<_>>(),
            ignored,
            "{patterns:?}"
        );
        total += ignored.len();
        tried += 1;
    });
    assert!(total > 4 * tried, "the patterns hardly match: {total}");
}
