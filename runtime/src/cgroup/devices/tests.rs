//! The compiled program, run by a small interpreter, against a model of the v1 controller.

use std::collections::HashMap;

use proptest::prelude::*;

use super::program::*;
use super::*;
use crate::sys::bpf;

const KINDS: [DeviceKind; 2] = [DeviceKind::Block, DeviceKind::Char];

fn run(program: &[bpf::Instruction], kind: DeviceKind, major: u32, minor: u32, access: u8) -> bool {
    let context = [u32::from(access) << 16 | type_code(kind), major, minor];
    let (mut scratch, mut result, mut next) = (0, None, 0);
    loop {
        let instruction = program[next];
        let (offset, immediate) = (instruction.offset as usize, instruction.immediate);
        next += 1;
        match instruction.code {
            LOAD => scratch = context[offset / 4],
            AND => scratch &= immediate,
            MOVE => result = Some(immediate == 1),
            JUMP_IF_EQUAL => next += offset * usize::from(scratch == immediate),
            JUMP_UNLESS_EQUAL => next += offset * usize::from(scratch != immediate),
            EXIT => return result.unwrap(),
            code => panic!("unknown instruction {code:#x}"),
        }
    }
}

/// What the kernel's v1 controller answers after `rules` were written to it.
fn model(rules: &[DeviceRule], kind: DeviceKind, major: u32, minor: u32, access: u8) -> bool {
    let mut default = true;
    let mut exceptions: HashMap<_, u8> = HashMap::new();
    for rule in rules {
        let bits = parse_access(&rule.access).unwrap();
        if (rule.kind, rule.major, rule.minor, bits) == (None, None, None, ALL) {
            default = rule.allow;
            exceptions.clear();
        } else if rule.kind.unwrap_or(kind) == kind {
            let held = exceptions.entry((rule.major, rule.minor)).or_default();
            *held = if rule.allow == default {
                *held & !bits
            } else {
                *held | bits
            };
        }
    }
    let mut matching = exceptions.iter().filter_map(|((a, b), &held)| {
        (held != 0 && a.unwrap_or(major) == major && b.unwrap_or(minor) == minor).then_some(held)
    });
    if default {
        matching.all(|held| held & access == 0)
    } else {
        matching.any(|held| held & access == access)
    }
}

fn rule() -> impl Strategy<Value = DeviceRule> {
    let number = || prop::option::weighted(0.7, 0..2_u32);
    let kind = prop::option::weighted(0.8, prop::sample::select(&KINDS));
    let specific = (any::<bool>(), kind, number(), number(), "[rwm]{1,3}").prop_map(
        |(allow, kind, major, minor, access)| DeviceRule {
            allow,
            kind,
            major,
            minor,
            access,
        },
    );
    prop_oneof![5 => specific, 1 => any::<bool>().prop_map(DeviceRule::for_all)]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn the_program_agrees_with_v1(rules in prop::collection::vec(rule(), 0..10)) {
        // The longest start of the list that is not refused.
        let reduce = |length| Some((&rules[..length], Policy::reduce(&rules[..length]).ok()?));
        let (rules, policy) = (0..=rules.len()).rev().find_map(reduce).unwrap();
        let program = compile(&policy);
        for (kind, number) in KINDS.into_iter().flat_map(|kind| (0..9).map(move |n| (kind, n))) {
            let (major, minor) = (number / 3, number % 3);
            for access in 0..=ALL {
                prop_assert_eq!(
                    run(&program, kind, major, minor, access),
                    model(rules, kind, major, minor, access),
                    "{:?} {}:{} {}", kind, major, minor, access
                );
            }
        }
        for exception in policy.exceptions {
            prop_assert_eq!(Exception::parse(&exception.to_string()), Some(exception));
        }
    }
}

#[test]
fn a_rule_that_would_do_nothing_is_refused() {
    let rule = |allow, minor| DeviceRule {
        kind: Some(DeviceKind::Char),
        major: Some(10),
        minor,
        ..DeviceRule::for_all(allow)
    };
    for default in [false, true] {
        let rules = [
            DeviceRule::for_all(default),
            rule(!default, None),
            rule(default, Some(229)),
        ];
        let error = Policy::from_rules(&rules).unwrap_err();
        assert_eq!(error.operation, "enforce devices[2]");
    }
    // Docker's list ends in a denial of what was never allowed.
    assert!(Policy::from_rules(&[DeviceRule::for_all(false), rule(false, Some(229))]).is_ok());
}
