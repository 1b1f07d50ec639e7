//! The compiler against a direct reading of the rules, against seccompiler, and at its limits.

use libtest_mimic::Trial;
use orka_seccomp::{Action, Arch, Comparison, Condition, Error, Profile, Program, Rule, Syscall};
use proptest::collection::vec;
use proptest::prelude::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use crate::bpf::{Arguments, verdict};
use crate::generate::{self, check};
use crate::{call, parse};

pub fn trials() -> Vec<Trial> {
    crate::trials![true =>
        overlapping_rules_give_the_strictest_match, long_programs_jump_far, seccompiler_agrees,
        newer_calls_get_enosys, unlisted_abis_are_killed, ipc_version_does_not_hide_the_operation,
        equal_conditions_share_code, oversized_programs_are_refused, bad_conditions_are_refused,
        bytes_round_trip,
    ]
}

/// What the documentation of `Profile` says of a call with these rules.
fn intended(rules: &[&Rule], default: Action, arch: Arch, arguments: Arguments) -> Action {
    let width = if matches!(arch, Arch::X86_64 | Arch::Aarch64) {
        u64::MAX
    } else {
        0xffff_ffff
    };
    let holds = |condition: &Condition| {
        let (left, right) = (
            arguments[usize::from(condition.index)] & width,
            condition.value & width,
        );
        match condition.comparison {
            Comparison::NotEqual => left != right,
            Comparison::Less => left < right,
            Comparison::LessOrEqual => left <= right,
            Comparison::Equal => left == right,
            Comparison::GreaterOrEqual => left >= right,
            Comparison::Greater => left > right,
            Comparison::MaskedEqual(mask) => left & mask == right & mask,
        }
    };
    let is_void = |condition: &Condition| matches!(condition.comparison, Comparison::MaskedEqual(mask) if mask & width == 0);
    let meets =
        |rule: &Rule, test: &dyn Fn(&Condition) -> bool| match generate::repeats_an_index(rule) {
            true => rule.conditions.iter().any(test),
            false => rule.conditions.iter().all(test),
        };
    let rules = rules.iter().filter(|rule| rule.action != default);
    let strictest = || {
        let matching = rules.clone().filter(|rule| meets(rule, &holds));
        matching.min_by_key(|rule| (rule.action.return_value() & 0xffff_0000).cast_signed())
    };
    let winner = rules
        .clone()
        .find(|rule| meets(rule, &is_void))
        .or_else(strictest);
    winner.map_or(default, |rule| rule.action)
}

fn assert_intended(profile: &Profile, native: Arch) -> Program {
    let program = profile.compile(native).unwrap();
    let family = native.family().iter().copied();
    for arch in family.filter(|arch| *arch == native || profile.architectures.contains(arch)) {
        for (number, rules) in generate::rules_by_number(profile, arch) {
            for arguments in generate::arguments(rules.iter().copied()) {
                let expected = intended(&rules, profile.default_action, arch, arguments);
                assert_eq!(
                    verdict(&program, arch, number, arguments),
                    expected.return_value(),
                    "{arch:?} {number:#x} {arguments:x?}"
                );
            }
        }
    }
    program
}

fn overlapping_rules_give_the_strictest_match() {
    let calls = ["read", "write", "ioctl", "clone", "set_tls"]
        .map(call)
        .to_vec();
    check(
        150,
        generate::profile(generate::rules(calls, 8)),
        |(profile, native)| drop(assert_intended(&profile, native)),
    );
}

fn long_programs_jump_far() {
    let calls: Vec<_> = Syscall::all()
        .filter(|call| !matches!(call.name(), "socketcall" | "ipc"))
        .collect();
    let far_jumps = std::cell::Cell::new(0);
    let rules = (
        generate::rules(calls.clone(), 90),
        generate::plain_rules(calls),
    );
    check(
        20,
        generate::profile(rules.prop_map(|(first, second)| [first, second].concat())),
        |(profile, native)| {
            let program = assert_intended(&profile, native);
            let gotos = program
                .instructions()
                .iter()
                .filter(|instruction| instruction.code == 0x05);
            far_jumps.set(far_jumps.get() + gotos.count());
        },
    );
    assert!(
        far_jumps.get() > 20,
        "only {} far jumps were tested",
        far_jumps.get()
    );
}

fn seccompiler_agrees() {
    let sets = vec(vec(generate::condition(), 1..4), 1..5);
    check(100, (sets, any::<bool>()), |(sets, is_arm)| {
        let (arch, target) = if is_arm {
            (Arch::Aarch64, TargetArch::aarch64)
        } else {
            (Arch::X86_64, TargetArch::x86_64)
        };
        let mut profile = Profile::new(Action::Allow);
        let mut their_rules = Vec::new();
        for mut conditions in sets {
            conditions.sort_by_key(|condition| condition.index);
            conditions.dedup_by_key(|condition| condition.index);
            their_rules
                .push(SeccompRule::new(conditions.iter().map(to_seccompiler).collect()).unwrap());
            profile.rules.push(Rule {
                names: vec![call("ioctl")],
                action: Action::Errno(5),
                conditions,
            });
        }
        let number = call("ioctl").number(arch).unwrap();
        let rules = [(i64::from(number), their_rules)].into();
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(5), target);
        let theirs = Program::from(BpfProgram::try_from(filter.unwrap()).unwrap());
        let ours = profile.compile(arch).unwrap();
        for arguments in generate::arguments(profile.rules.iter()) {
            assert_eq!(
                verdict(&ours, arch, number, arguments),
                verdict(&theirs, arch, number, arguments),
                "{arguments:x?}"
            );
        }
    });
}

fn to_seccompiler(condition: &Condition) -> SeccompCondition {
    let operator = match condition.comparison {
        Comparison::NotEqual => SeccompCmpOp::Ne,
        Comparison::Less => SeccompCmpOp::Lt,
        Comparison::LessOrEqual => SeccompCmpOp::Le,
        Comparison::Equal => SeccompCmpOp::Eq,
        Comparison::GreaterOrEqual => SeccompCmpOp::Ge,
        Comparison::Greater => SeccompCmpOp::Gt,
        Comparison::MaskedEqual(mask) => SeccompCmpOp::MaskedEq(mask),
    };
    SeccompCondition::new(
        condition.index,
        SeccompCmpArgLen::Qword,
        operator,
        condition.value,
    )
    .unwrap()
}

fn newer_calls_get_enosys() {
    let profile = parse(
        r#"{"defaultAction": "SCMP_ACT_ERRNO", "architectures": ["SCMP_ARCH_X32"], "syscalls": [
            {"names": ["read", "execve"], "action": "SCMP_ACT_ALLOW"},
            {"names": ["clone3"], "action": "SCMP_ACT_ERRNO"}]}"#,
    );
    let program = profile.compile(Arch::X86_64).unwrap();
    for arch in [Arch::X86_64, Arch::X32] {
        for (name, errno) in [
            ("write", 1),
            ("ioctl", 1),
            ("clone3", 1),
            ("close_range", 38),
            ("mseal", 38),
        ] {
            let number = call(name).number(arch).unwrap();
            assert_eq!(
                verdict(&program, arch, number, [0; 6]),
                Action::Errno(errno).return_value(),
                "{name} on {arch:?}"
            );
        }
    }
}

fn unlisted_abis_are_killed() {
    let program = Profile::new(Action::Allow).compile(Arch::X86_64).unwrap();
    for (arch, number, action) in [
        (Arch::X86_64, 0, Action::Allow),
        (Arch::X86_64, u32::MAX, Action::Allow),
        (Arch::X32, 0x4000_0000, Action::KillThread),
        (Arch::X32, u32::MAX - 1, Action::KillThread),
        (Arch::X86, 0, Action::KillThread),
        (Arch::Aarch64, 0, Action::KillThread),
    ] {
        assert_eq!(
            verdict(&program, arch, number, [0; 6]),
            action.return_value(),
            "{arch:?} {number:#x}"
        );
    }
}

fn ipc_version_does_not_hide_the_operation() {
    let profile = parse(
        r#"{"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["SCMP_ARCH_X86"],
            "syscalls": [{"names": ["shmget"], "action": "SCMP_ACT_ERRNO"}]}"#,
    );
    let program = profile.compile(Arch::X86_64).unwrap();
    for (operation, action) in [
        (23, Action::Errno(1)),
        (0x1_0017, Action::Errno(1)),
        (22, Action::Allow),
    ] {
        assert_eq!(
            verdict(&program, Arch::X86, 117, [operation, 0, 0, 0, 0, 0]),
            action.return_value()
        );
    }
}

/// Denies the calls for each of `count` values of their first argument.
fn deny_values(names: &[&str], count: u64) -> Profile {
    let rule = |value| Rule {
        names: names.iter().map(|name| call(name)).collect(),
        action: Action::Errno(1),
        conditions: vec![Condition {
            index: 0,
            comparison: Comparison::Equal,
            value,
        }],
    };
    Profile {
        rules: (0..count).map(rule).collect(),
        ..Profile::new(Action::Allow)
    }
}

fn equal_conditions_share_code() {
    let program = assert_intended(&deny_values(&["read", "ioctl", "mount"], 100), Arch::X86_64);
    assert!(
        program.instructions().len() < 120,
        "{}",
        program.instructions().len()
    );
}

fn oversized_programs_are_refused() {
    let fits = deny_values(&["read"], 4000).compile(Arch::X86_64).unwrap();
    for (value, action) in [
        (0, Action::Errno(1)),
        (3999, Action::Errno(1)),
        (4000, Action::Allow),
        (1 << 32, Action::Allow),
    ] {
        assert_eq!(
            verdict(&fits, Arch::X86_64, 0, [value; 6]),
            action.return_value()
        );
    }
    for count in [4096, 40_000] {
        assert_eq!(
            deny_values(&["read"], count).compile(Arch::X86_64),
            Err(Error::ProgramTooLarge)
        );
    }
}

fn bad_conditions_are_refused() {
    let mut profile = deny_values(&["read"], 1);
    profile.rules[0].conditions[0].index = 200;
    assert_eq!(
        profile.compile(Arch::X86_64).unwrap_err().to_string(),
        "there is no argument with index 200; use 0 to 5"
    );
}

fn bytes_round_trip() {
    check(
        100,
        vec(any::<u8>(), 0..40),
        |bytes| match Program::from_bytes(&bytes) {
            Ok(program) => assert_eq!(program.to_bytes(), bytes),
            Err(error) => assert!(bytes.len() % 8 != 0, "{error}"),
        },
    );
}
