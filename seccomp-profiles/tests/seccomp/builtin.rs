//! What the built-in profiles promise, on every ABI.

use libtest_mimic::Trial;
use orka_seccomp::{Action, Arch, Profile, Program, Syscall, builtin};
use serde_json::Value;

use crate::bpf::{self, Arguments};
use crate::{ARCHES, call, generate, host};

const EPERM: Action = Action::Errno(1);
const ENOSYS: Action = Action::Errno(38);
const EAFNOSUPPORT: Action = Action::Errno(97);
const CLONE_NEWUSER: u64 = 0x1000_0000;
const MOUNTING: &str = "setns mount umount umount2 pivot_root chroot fchroot open_tree open_tree_attr \
    move_mount mount_setattr fsopen fsconfig fsmount fspick";

pub fn trials() -> Vec<Trial> {
    crate::trials![true =>
        built_programs_match_their_source, default_gives_a_reason_for_every_call,
        terminal_injection_is_always_denied, user_namespaces_need_the_nested_variant,
        default_denies_dangerous_calls, default_allows_four_socket_families,
        minimal_allows_the_rest, default_is_small_shallow_and_cacheable,
    ]
}

fn source(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/profiles/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// A built-in profile compiled for each machine, whichever one runs the tests.
/// The flag says whether it covers x32.
struct Filter([Program; 2], bool);

impl Filter {
    fn new(name: &str, nested: bool) -> Filter {
        let capabilities: &[&str] = if nested { &["CAP_SYS_ADMIN"] } else { &[] };
        Filter(
            [Arch::X86_64, Arch::Aarch64].map(|arch| {
                let profile = Profile::from_json(&source(name), &host(arch, capabilities)).unwrap();
                profile.compile(arch).unwrap()
            }),
            name == "minimal",
        )
    }

    fn program(&self, arch: Arch) -> &Program {
        &self.0[usize::from(matches!(arch, Arch::Aarch64 | Arch::Arm))]
    }

    #[track_caller]
    fn expect(&self, names: &str, [first, second]: [u64; 2], action: Action) {
        let arguments: Arguments = [first, second, 0, 0, 0, 0];
        for name in names.split_whitespace() {
            for arch in ARCHES {
                let Some(number) = call(name).number(arch) else {
                    continue;
                };
                let verdict = bpf::verdict(self.program(arch), arch, number, arguments);
                let action = if arch == Arch::X32 && !self.1 {
                    Action::KillThread
                } else {
                    action
                };
                assert_eq!(
                    verdict,
                    action.return_value(),
                    "{name}{arguments:x?} on {arch:?}"
                );
            }
        }
    }
}

fn built_programs_match_their_source() {
    for name in builtin::NAMES {
        assert_eq!(
            builtin::program(name).as_ref(),
            Some(Filter::new(name, false).program(Arch::NATIVE))
        );
        assert_eq!(
            builtin::nested(name).as_ref(),
            Some(Filter::new(name, true).program(Arch::NATIVE))
        );
    }
    assert_eq!(
        (builtin::program("other"), builtin::nested("other")),
        (None, None)
    );
}

fn default_gives_a_reason_for_every_call() {
    let document: Value = serde_json::from_slice(&source("default")).unwrap();
    let mut named = Vec::new();
    for rule in document["syscalls"].as_array().unwrap() {
        assert!(rule["comment"].is_string(), "{rule}");
        named.extend(
            rule["names"]
                .as_array()
                .unwrap()
                .iter()
                .map(|name| call(name.as_str().unwrap())),
        );
    }
    let missing: Vec<_> = Syscall::all()
        .filter(|call| !named.contains(call))
        .collect();
    assert_eq!(missing, []);
}

fn terminal_injection_is_always_denied() {
    for (name, nested) in builtin::NAMES
        .iter()
        .flat_map(|name| [(name, false), (name, true)])
    {
        let filter = Filter::new(name, nested);
        for high in [0, 1 << 32, u64::MAX << 32] {
            filter.expect("ioctl", [0, high | 0x5412], EPERM);
            filter.expect("ioctl", [0, high | 0x541c], EPERM);
            // TCGETS, TCSETS, TIOCSCTTY, TIOCGPGRP, TIOCSPGRP, TIOCGWINSZ, TIOCSWINSZ, TIOCGPTN
            for request in [
                0x5401,
                0x5402,
                0x540e,
                0x540f,
                0x5410,
                0x5413,
                0x5414,
                0x8004_5430,
            ] {
                filter.expect("ioctl", [0, high | request], Action::Allow);
            }
        }
    }
}

fn user_namespaces_need_the_nested_variant() {
    for name in builtin::NAMES {
        let (plain, nested) = (Filter::new(name, false), Filter::new(name, true));
        for flags in [CLONE_NEWUSER, CLONE_NEWUSER | 0x2_0011, u64::MAX] {
            plain.expect("clone unshare", [flags, 0], EPERM);
            nested.expect("clone unshare clone3", [flags, 0], Action::Allow);
        }
        plain.expect("clone unshare", [!CLONE_NEWUSER, 0], Action::Allow);
        plain.expect("clone3", [0; 2], ENOSYS);
        nested.expect(MOUNTING, [0; 2], Action::Allow);
    }
    Filter::new("default", false).expect(MOUNTING, [0; 2], EPERM);
}

fn default_denies_dangerous_calls() {
    for nested in [false, true] {
        let filter = Filter::new("default", nested);
        filter.expect("add_key request_key keyctl bpf perf_event_open userfaultfd open_by_handle_at init_module kexec_load syslog", [0; 2], EPERM);
        filter.expect(
            "io_uring_setup io_uring_enter io_uring_register",
            [0; 2],
            ENOSYS,
        );
        filter.expect(
            "ptrace personality seccomp landlock_restrict_self",
            [0; 2],
            Action::Allow,
        );
        for arch in ARCHES.into_iter().filter(|&arch| arch != Arch::X32) {
            let future = call("mseal").number(arch).unwrap() + 40;
            assert_eq!(
                bpf::verdict(filter.program(arch), arch, future, [0; 6]),
                ENOSYS.return_value()
            );
        }
    }
}

fn default_allows_four_socket_families() {
    for nested in [false, true] {
        let filter = Filter::new("default", nested);
        for family in 1..64 {
            let action = if [1, 2, 10, 16].contains(&family) {
                Action::Allow
            } else {
                EAFNOSUPPORT
            };
            filter.expect("socket socketpair", [family, 1], action);
        }
        filter.expect("socket socketpair", [1 << 32 | 38, 1], EAFNOSUPPORT);
        for operation in 1..=20 {
            let action = if [1, 8].contains(&operation) {
                EAFNOSUPPORT
            } else {
                Action::Allow
            };
            filter.expect("socketcall", [operation, 0], action);
        }
    }
}

fn minimal_allows_the_rest() {
    let filter = Filter::new("minimal", false);
    let denied = ["clone3", "add_key", "keyctl", "request_key"];
    for call in Syscall::all().filter(|call| !denied.contains(&call.name())) {
        filter.expect(call.name(), [1, 1], Action::Allow);
    }
}

fn default_is_small_shallow_and_cacheable() {
    let filter = Filter::new("default", false);
    for arch in ARCHES {
        let program = filter.program(arch);
        assert!(
            program.instructions().len() < 320,
            "{}",
            program.instructions().len()
        );
        let conditional = [
            "clone",
            "unshare",
            "ioctl",
            "socket",
            "socketpair",
            "socketcall",
        ]
        .map(|name| call(name).number(arch));
        for number in generate::numbers(arch).filter(|&number| !conditional.contains(&Some(number)))
        {
            let outcome = bpf::run(program, arch, number, [0; 6]);
            assert!(
                !outcome.read_arguments && outcome.steps <= 16,
                "{arch:?} {number}: {} steps",
                outcome.steps
            );
        }
    }
}
