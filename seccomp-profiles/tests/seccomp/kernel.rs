//! Compiled programs on the running kernel.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use libtest_mimic::Trial;
use orka_seccomp::{Action, Arch, Program, builtin};

use crate::generate::{self, check};
use crate::{build_c, call};

static PROBE: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| build_c("probe", &[]));

pub fn trials() -> Vec<Trial> {
    let mut trials = crate::trials![PROBE.is_ok() => default_refuses_native_calls, a_build_runs_under_each_profile, random_programs_load];
    if Arch::NATIVE == Arch::X86_64 {
        let has_i386 = PROBE.is_ok() && probe(None, &["i386", "20", "0", "0"]).is_ok();
        trials.extend(crate::trials![has_i386 => default_refuses_i386_calls]);
    }
    trials
}

/// The probe's output, or how it failed.
fn probe(program: Option<&Program>, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(PROBE.as_ref().expect("needs cc"));
    command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let bytes = program.map(Program::to_bytes).unwrap_or_default();
    child.stdin.take().unwrap().write_all(&bytes).unwrap();
    let output = child.wait_with_output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(format!("{output:?}")),
    }
}

/// Shows that the kernel itself gives the first errno (0 is success), and the filter the second.
fn assert_errnos(arch: Arch, name: &str, [a, b]: [u64; 2], expected: [u32; 2]) {
    let abi = if arch == Arch::X86 { "i386" } else { "native" };
    let [number, a, b] = [call(name).number(arch).unwrap().into(), a, b].map(|n| n.to_string());
    let errnos = [None, builtin::program("default")].map(|program| {
        probe(program.as_ref(), &[abi, &number, &a, &b])
            .unwrap()
            .parse::<u32>()
            .unwrap()
    });
    assert_eq!(errnos, expected, "{name}({a}, {b}) on {arch:?}");
}

fn assert_refusals(arch: Arch) {
    const EBADF: u32 = 9;
    assert_errnos(arch, "unshare", [0x1000_0000, 0], [0, 1]);
    assert_errnos(arch, "ioctl", [9999, 0x5412], [EBADF, 1]);
    assert_errnos(arch, "ioctl", [9999, 1 << 32 | 0x541c], [EBADF, 1]);
    assert_errnos(arch, "ioctl", [9999, 0x5413], [EBADF, EBADF]);
    assert_errnos(arch, "clone3", [0, 0], [22, 38]);
    assert_errnos(arch, "socket", [1, 1], [0, 0]);
}

fn default_refuses_native_calls() {
    assert_refusals(Arch::NATIVE);
}

fn default_refuses_i386_calls() {
    assert_refusals(Arch::X86);
    assert_errnos(Arch::X86, "socketcall", [1, 0], [14, 97]);
}

fn a_build_runs_under_each_profile() {
    let directory = tempfile::tempdir().unwrap();
    let script =
        r#"cd "$0" && echo 'int main(){return 7;}' >a.c && cc a.c && ./a.out; echo $? | cat"#;
    for name in builtin::NAMES {
        for program in [builtin::program(name), builtin::nested(name)] {
            let command = [
                "exec",
                "sh",
                "-c",
                script,
                directory.path().to_str().unwrap(),
            ];
            assert_eq!(probe(program.as_ref(), &command).unwrap(), "7\n");
        }
    }
}

/// The kernel's verifier accepts what the compiler writes, far jumps included.
fn random_programs_load() {
    let unused_by_probe = "acct mount setns swapon semget bind listen sync chroot"
        .split(' ')
        .map(call);
    check(
        20,
        generate::profile(generate::rules(unused_by_probe.collect(), 60)),
        |(mut profile, _)| {
            profile.default_action = Action::Allow;
            profile.rules.retain(|rule| !rule.conditions.is_empty());
            let getpid = call("getpid").number(Arch::NATIVE).unwrap().to_string();
            let program = profile.compile(Arch::NATIVE).unwrap();
            assert_eq!(
                probe(Some(&program), &["native", &getpid, "0", "0"]).unwrap(),
                "0"
            );
        },
    );
}
