//! Verdicts against those of the filter that libseccomp builds from the same profile.

use std::fmt::Write as _;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use libtest_mimic::Trial;
use orka_seccomp::{Action, Arch, Comparison, Condition, Profile, Program, Rule, Syscall};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::bpf::verdict;
use crate::generate::{self, check};
use crate::{ARCHES, PODMAN_PROFILE, build_c, call, host};

static ORACLE: LazyLock<Result<PathBuf, String>> =
    LazyLock::new(|| build_c("oracle", &["-lseccomp"]));

/// The calls that the installed libseccomp knows on every ABI that has them.
static KNOWN: LazyLock<Vec<Syscall>> = LazyLock::new(|| {
    let mut known: Vec<_> = Syscall::all().collect();
    let multiplexed = multiplexed();
    for arch in ARCHES {
        for (call, number) in Syscall::all().zip(oracle_numbers(arch)) {
            if number < 0 && call.number(arch).is_some() && !multiplexed.contains(&call) {
                known.retain(|&other| other != call);
            }
        }
    }
    known
});

pub fn trials() -> Vec<Trial> {
    let mut trials = crate::trials![ORACLE.is_ok() => numbers_agree, plain_rules_agree, conditions_agree, multiplexed_calls_agree];
    trials.extend(crate::trials![ORACLE.is_ok() && Path::new(PODMAN_PROFILE).exists() => podman_profile_agrees]);
    trials
}

fn ask(commands: &str) -> Vec<u8> {
    let oracle = ORACLE.as_ref().expect("needs cc and libseccomp-dev");
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(commands.as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = Command::new(oracle).stdin(input).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

fn arch_name(arch: Arch) -> String {
    arch.name().trim_start_matches("SCMP_ARCH_").to_lowercase()
}

fn oracle_numbers(arch: Arch) -> Vec<i32> {
    let commands: String = Syscall::all()
        .map(|call| format!("number {} {}\n", arch_name(arch), call.name()))
        .collect();
    String::from_utf8(ask(&commands))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

fn covered(profile: &Profile, native: Arch) -> Vec<Arch> {
    let family = native.family().iter().copied();
    family
        .filter(|arch| *arch == native || profile.architectures.contains(arch))
        .collect()
}

/// Adds the rules as runc and crun do.
fn oracle_program(profile: &Profile, native: Arch) -> Program {
    let mut commands = format!("init {}\n", profile.default_action.return_value());
    for arch in covered(profile, native) {
        writeln!(commands, "arch {}", arch_name(arch)).unwrap();
    }
    for rule in &profile.rules {
        let sets = match generate::repeats_an_index(rule) {
            true => rule.conditions.chunks(1).collect(),
            false => vec![&rule.conditions[..]],
        };
        for name in &rule.names {
            for set in &sets {
                write!(
                    commands,
                    "rule {} {} {}",
                    rule.action.return_value(),
                    name.name(),
                    set.len()
                )
                .unwrap();
                for &Condition {
                    index,
                    comparison,
                    value,
                } in *set
                {
                    let (op, a, b) = match comparison {
                        Comparison::NotEqual => (1, value, 0),
                        Comparison::Less => (2, value, 0),
                        Comparison::LessOrEqual => (3, value, 0),
                        Comparison::Equal => (4, value, 0),
                        Comparison::GreaterOrEqual => (5, value, 0),
                        Comparison::Greater => (6, value, 0),
                        Comparison::MaskedEqual(mask) => (7, mask, value),
                    };
                    write!(commands, " {index} {op} {a} {b}").unwrap();
                }
                commands.push('\n');
            }
        }
    }
    Program::from_bytes(&ask(&(commands + "export"))).unwrap()
}

fn assert_agreement(profile: &Profile, native: Arch) {
    // libseccomp 2.5.4 forgets to load the call number if an ABI lacks every call that has an
    // unconditional rule. One rule that each ABI has avoids that.
    let mut profile = profile.clone();
    profile.rules.push(Rule {
        names: vec![call("read")],
        action: Action::Errno(99),
        conditions: vec![],
    });
    let profile = &profile;
    let (ours, theirs) = (
        profile.compile(native).unwrap(),
        oracle_program(profile, native),
    );
    let is_allow_list = !matches!(
        profile.default_action,
        Action::Allow | Action::Log | Action::Trace(_)
    );
    let multiplexers = ["socketcall", "ipc"].map(|name| call(name).number(Arch::X86).unwrap());
    for arch in ARCHES {
        let rules = generate::rules_by_number(profile, arch);
        let is_old = |number: &u32| {
            matches!(
                (arch, number),
                (Arch::X32, 0x4000_0200..=0x4000_0223) | (Arch::Arm, 0xf_0001..=0xf_0006)
            )
        };
        let newest = rules.keys().copied().filter(|number| !is_old(number)).max();
        let newest = newest.filter(|_| is_allow_list && covered(profile, native).contains(&arch));
        for number in generate::numbers(arch).chain([u32::MAX]) {
            let is_newer = newest.is_some_and(|newest| number > newest)
                && !is_old(&number)
                && number != u32::MAX;
            let mut arguments =
                generate::arguments(rules.get(&number).into_iter().flatten().copied());
            let is_multiplexer = arch == Arch::X86 && multiplexers.contains(&number);
            if is_multiplexer {
                arguments = generate::arguments(profile.rules.iter());
                arguments.truncate(50);
                arguments = arguments
                    .iter()
                    .flat_map(|&[_, b, c, d, e, f]| (0..26).map(move |a| [a, b, c, d, e, f]))
                    .collect();
            }
            for arguments in arguments {
                let mut expected = verdict(&theirs, arch, number, arguments);
                if is_newer && expected == profile.default_action.return_value() {
                    expected = Action::Errno(38).return_value();
                }
                assert_eq!(
                    verdict(&ours, arch, number, arguments),
                    expected,
                    "{arch:?} {number:#x} {arguments:x?}"
                );
            }
        }
    }
}

fn numbers_agree() {
    for arch in ARCHES {
        let mut compared = 0;
        for (call, theirs) in Syscall::all().zip(oracle_numbers(arch)) {
            assert_eq!(Syscall::from_name(call.name()), Some(call));
            if let Ok(theirs) = u32::try_from(theirs) {
                assert_eq!(call.number(arch), Some(theirs), "{call:?} on {arch:?}");
                compared += 1;
            }
        }
        assert!(compared > 290, "{arch:?}: {compared}");
    }
}

const MULTIPLEXED: &str = "socket bind connect listen accept getsockname getpeername socketpair \
    send recv sendto recvfrom shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg \
    sendmmsg semop semget semctl semtimedop msgsnd msgrcv msgget msgctl shmat shmdt shmget shmctl";

fn multiplexed() -> Vec<Syscall> {
    MULTIPLEXED.split_whitespace().map(call).collect()
}

/// libseccomp refuses two actions for one multiplexed call, so those have a test of their own.
fn direct() -> Vec<Syscall> {
    let multiplexed = multiplexed();
    KNOWN
        .iter()
        .copied()
        .filter(|call| !multiplexed.contains(call))
        .collect()
}

fn plain_rules_agree() {
    check(
        60,
        generate::profile(generate::plain_rules(direct())),
        |(profile, native)| assert_agreement(&profile, native),
    );
}

/// One rule for each call: how libseccomp merges overlapping rules is not specified.
fn one_rule_each(calls: Vec<Syscall>) -> impl Strategy<Value = Vec<Rule>> {
    let all_of = vec(generate::condition(), 0..4).prop_map(|mut conditions| {
        conditions.sort_by_key(|condition| condition.index);
        conditions.dedup_by_key(|condition| condition.index);
        conditions
    });
    let any_of = (0..6_u8, vec(generate::value(), 2..6)).prop_map(|(index, values)| {
        values
            .into_iter()
            .map(|value| Condition {
                index,
                comparison: Comparison::Equal,
                value,
            })
            .collect()
    });
    let bodies = vec(
        (generate::action(), prop_oneof![4 => all_of, 1 => any_of]),
        12,
    );
    (subsequence(calls, 1..=12), bodies).prop_map(|(calls, bodies)| {
        let pairs = calls.into_iter().zip(bodies);
        pairs
            .map(|(call, (action, conditions))| Rule {
                names: vec![call],
                action,
                conditions,
            })
            .collect()
    })
}

fn conditions_agree() {
    let rules = (
        one_rule_each(direct()),
        generate::plain_rules(direct()),
        any::<bool>(),
    );
    let rules = rules.prop_map(|(conditional, plain, plain_first)| match plain_first {
        true => [plain, conditional].concat(),
        false => [conditional, plain].concat(),
    });
    check(100, generate::profile(rules), |(profile, native)| {
        assert_agreement(&profile, native)
    });
}

fn multiplexed_calls_agree() {
    let calls = [multiplexed(), vec![call("socketcall"), call("ipc")]].concat();
    check(
        60,
        generate::profile(one_rule_each(calls)),
        |(mut profile, _)| {
            profile.architectures.push(Arch::X86);
            for rule in &mut profile.rules {
                if matches!(rule.names[0].name(), "socketcall" | "ipc") {
                    rule.conditions.clear();
                }
            }
            assert_agreement(&profile, Arch::X86_64);
        },
    );
}

fn podman_profile_agrees() {
    let json = std::fs::read(PODMAN_PROFILE).expect("needs Podman's profile");
    for native in [Arch::X86_64, Arch::Aarch64] {
        for capabilities in [
            &[][..],
            &["CAP_SYS_CHROOT"],
            &["CAP_SYS_ADMIN", "CAP_AUDIT_WRITE"],
        ] {
            let mut profile = Profile::from_json(&json, &host(native, capabilities)).unwrap();
            assert_eq!(profile.architectures, native.family());
            for rule in &mut profile.rules {
                rule.names.retain(|call| KNOWN.contains(call));
            }
            assert_agreement(&profile, native);
            let len = profile.compile(native).unwrap().instructions().len();
            assert!(len < 300, "{len} instructions");
        }
    }
}
