//! Reading profiles.

use libtest_mimic::Trial;
use orka_seccomp::{
    Action, Arch, Comparison, Condition, Error, Flag, MAX_PROFILE_BYTES, Profile, Syscall,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::generate::{self, check};
use crate::{call, host, parse};

const SAMPLE: &str = r#"{
  "defaultAction": "SCMP_ACT_ERRNO",
  "defaultErrnoRet": 1,
  "defaultErrno": "ENOSYS",
  "archMap": [{"architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X86"]},
              {"architecture": "SCMP_ARCH_S390X", "subArchitectures": null}],
  "listenerPath": "/run/agent", "listenerMetadata": "hello",
  "syscalls": [
    {"names": ["re\u0061d", "s390_guarded_storage"], "action": "SCMP_ACT_ALLOW", "args": null},
    {"name": "write", "action": "SCMP_ACT_ERRNO", "errno": "", "includes": {}, "comment": ""},
    {"names": ["clone"], "action": "SCMP_ACT_NOTIFY", "excludes": {"caps": ["CAP_BPF"]},
     "args": [{"index": 0, "value": 6, "valueTwo": 2, "op": "SCMP_CMP_MASKED_EQ"}]}
  ]
}"#;

pub fn trials() -> Vec<Trial> {
    crate::trials![true =>
        reads_every_field, reads_files_as_editors_save_them, reads_errnos, selects_rules_for_the_host,
        reports_unknown_names_that_weaken_a_deny_list, errors_give_line_cause_and_remedy,
        every_misspelt_field_is_refused, written_profiles_read_back, damaged_text_never_panics,
    ]
}

fn read(json: &[u8]) -> Result<Profile, Error> {
    Profile::from_json(json, &host(Arch::X86_64, &[]))
}

fn with_rule(fields: &str) -> String {
    format!(
        "{{\"defaultAction\": \"SCMP_ACT_ALLOW\", \"syscalls\": [\n{{\"action\": \"SCMP_ACT_ERRNO\", {fields}}}]}}"
    )
}

fn reads_every_field() {
    let profile = parse(SAMPLE);
    assert_eq!(profile.default_action, Action::Errno(38));
    assert_eq!(profile.architectures, [Arch::X86_64, Arch::X86]);
    assert_eq!(
        (&profile.flags[..], profile.flag_bits()),
        (&[Flag::SpecAllow][..], 4)
    );
    assert_eq!(profile.listener_path, Some("/run/agent".into()));
    assert_eq!(profile.listener_metadata.as_deref(), Some("hello"));
    assert!(profile.notifies());
    let rules: Vec<_> = profile
        .rules
        .iter()
        .map(|rule| (rule.names.clone(), rule.action))
        .collect();
    let expected = [
        ("read", Action::Allow),
        ("write", Action::Errno(1)),
        ("clone", Action::Notify),
    ];
    assert_eq!(
        rules,
        expected.map(|(name, action)| (vec![call(name)], action))
    );
    assert_eq!(
        profile.rules[2].conditions,
        [Condition {
            index: 0,
            comparison: Comparison::MaskedEqual(6),
            value: 2
        }]
    );

    let flags = |list| {
        parse(&format!(
            r#"{{"defaultAction": "SCMP_ACT_KILL", "flags": {list}}}"#
        ))
        .flag_bits()
    };
    assert_eq!(flags("[]"), 0);
    assert_eq!(
        flags(
            r#"["SECCOMP_FILTER_FLAG_TSYNC", "SECCOMP_FILTER_FLAG_LOG", "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV"]"#
        ),
        35
    );
}

fn reads_files_as_editors_save_them() {
    assert_eq!(
        parse(&format!(
            "\u{feff}\r\n{}\r\n\r\n",
            SAMPLE.replace('\n', "\r\n")
        )),
        parse(SAMPLE)
    );
    for mark in ["\u{feff}", ""] {
        let utf16: Vec<u8> = format!("{mark}{SAMPLE}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(read(&utf16), Err(Error::Encoding { line: 1 }));
    }
}

fn reads_errnos() {
    for (word, errno) in [
        ("EPERM", 1),
        ("EWOULDBLOCK", 11),
        ("ENOMSG", 42),
        ("EAFNOSUPPORT", 97),
        ("EHWPOISON", 133),
        ("13", 13),
    ] {
        let profile = parse(&with_rule(&format!(
            r#""names": [], "errnoRet": 2, "errno": "{word}""#
        )));
        assert_eq!(profile.rules[0].action, Action::Errno(errno));
    }
}

fn selects_rules_for_the_host() {
    let host = host(Arch::X86_64, &["CAP_KILL", "CAP_BPF"]);
    for (filter, included, excluded) in [
        (
            r#"{"caps": [], "arches": [], "minKernel": ""}"#,
            true,
            false,
        ),
        (r#"{"caps": ["CAP_KILL", "CAP_BPF"]}"#, true, true),
        (r#"{"caps": ["CAP_KILL", "CAP_CHOWN"]}"#, false, true),
        (r#"{"caps": ["CAP_CHOWN"]}"#, false, false),
        (r#"{"arches": ["s390x", "amd64"]}"#, true, true),
        (r#"{"arches": ["x86", "arm64"]}"#, false, false),
        (r#"{"minKernel": "5.19"}"#, true, true),
        (r#"{"minKernel": "6.1"}"#, true, true),
        (r#"{"minKernel": "6.10"}"#, false, false),
        (r#"{"arches": ["amd64"], "minKernel": "7.0"}"#, false, true),
    ] {
        let is_kept = |field| {
            let json = with_rule(&format!(r#""name": "read", "{field}": {filter}"#));
            Profile::from_json(json.as_bytes(), &host)
                .unwrap()
                .rules
                .len()
                == 1
        };
        assert_eq!(
            (is_kept("includes"), !is_kept("excludes")),
            (included, excluded),
            "{filter}"
        );
    }
}

fn reports_unknown_names_that_weaken_a_deny_list() {
    assert_eq!(
        parse(&with_rule(r#""names": ["ptarce", "bpf"]"#)).unknown_denied_names,
        ["ptarce"]
    );
    assert!(parse(SAMPLE).unknown_denied_names.is_empty());
}

fn errors_give_line_cause_and_remedy() {
    let condition = r#"{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}"#;
    let too_many = format!(r#""name": "read", "args": [{}]"#, [condition; 33].join(","));
    for (fields, expected) in [
        (
            r#""name": "read", "arg": []"#,
            "unknown field `arg`, expected one of",
        ),
        (
            r#""name": "read", "action": "SCMP_ACT_LOG""#,
            "duplicate field `action`",
        ),
        (r#""comment": "none""#, "names no call; add `names`"),
        (
            r#""name": "read", "names": ["write"]"#,
            "both `name` and `names`; keep one",
        ),
        (r#""names": "read""#, "expected a list of system call names"),
        (
            r#""name": "read", "errno": "EPREM""#,
            "or a name such as EPERM",
        ),
        (
            r#""name": "read", "errnoRet": 65537"#,
            "expected an errno from 0 to 4095",
        ),
        (
            r#""name": "read", "excludes": {"caps": ["SYS_ADMIN"]}"#,
            "such as CAP_SYS_ADMIN",
        ),
        (
            r#""name": "read", "includes": {"arches": ["x86_64"]}"#,
            "such as amd64",
        ),
        (
            r#""name": "read", "includes": {"minKernel": "5"}"#,
            "write major and minor",
        ),
        (
            r#""name": "read", "args": [{"index": 6, "value": 1, "op": "SCMP_CMP_EQ"}]"#,
            "index 6; use 0 to 5",
        ),
        (
            r#""name": "read", "args": [{"index": 0, "value": 1, "op": "EQ"}]"#,
            "expected one of `SCMP_CMP_NE`",
        ),
        (r#""names": [" ptrace"]"#, "without spaces"),
        (r#""name": "PTRACE""#, "in lower case"),
        (&too_many, "limit of 32 conditions"),
        (r#""name": "read", // why"#, "plain JSON"),
    ] {
        let message = read(with_rule(fields).as_bytes()).unwrap_err().to_string();
        assert!(
            message.starts_with("line 2, column ") && message.contains(expected),
            "{fields}: {message}"
        );
    }
    for (json, expected) in [
        (String::new(), "empty or cut short"),
        (
            SAMPLE.replace("X86\"", "I386\""),
            "such as SCMP_ARCH_X86_64",
        ),
        (
            SAMPLE.replacen('{', r#"{"architectures": ["SCMP_ARCH_X32"],"#, 1),
            "keep one",
        ),
        (" ".repeat(MAX_PROFILE_BYTES + 1), "limit of 1 MiB"),
    ] {
        let message = read(json.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

fn every_misspelt_field_is_refused() {
    for (end, _) in SAMPLE.match_indices("\":") {
        let mut json = SAMPLE.to_owned();
        json.insert(end, 'x');
        let message = read(json.as_bytes()).unwrap_err().to_string();
        let expected = format!("line {}, ", SAMPLE[..end].lines().count());
        assert!(
            message.starts_with(&expected) && message.contains("unknown field"),
            "{message}"
        );
    }
}

fn action_json(action: Action) -> (&'static str, Option<u16>) {
    match action {
        Action::KillProcess => ("SCMP_ACT_KILL_PROCESS", None),
        Action::KillThread => ("SCMP_ACT_KILL_THREAD", None),
        Action::Trap => ("SCMP_ACT_TRAP", None),
        Action::Errno(errno) => ("SCMP_ACT_ERRNO", Some(errno)),
        Action::Notify => ("SCMP_ACT_NOTIFY", None),
        Action::Trace(message) => ("SCMP_ACT_TRACE", Some(message)),
        Action::Log => ("SCMP_ACT_LOG", None),
        Action::Allow => ("SCMP_ACT_ALLOW", None),
    }
}

fn condition_json(
    &Condition {
        index,
        comparison,
        value,
    }: &Condition,
) -> Value {
    let (op, value, two) = match comparison {
        Comparison::NotEqual => ("NE", value, 0),
        Comparison::Less => ("LT", value, 0),
        Comparison::LessOrEqual => ("LE", value, 0),
        Comparison::Equal => ("EQ", value, 0),
        Comparison::GreaterOrEqual => ("GE", value, 0),
        Comparison::Greater => ("GT", value, 0),
        Comparison::MaskedEqual(mask) => ("MASKED_EQ", mask, value),
    };
    json!({"index": index, "op": format!("SCMP_CMP_{op}"), "value": value, "valueTwo": two})
}

fn written_profiles_read_back() {
    check(
        100,
        generate::profile(generate::rules(Syscall::all().collect(), 10)),
        |(profile, _)| {
            let rules = profile.rules.iter().map(|rule| {
                let (action, errno) = action_json(rule.action);
                let names: Vec<_> = rule.names.iter().map(|call| call.name()).collect();
                let args: Vec<_> = rule.conditions.iter().map(condition_json).collect();
                json!({"names": names, "action": action, "errnoRet": errno, "args": args})
            });
            let (action, errno) = action_json(profile.default_action);
            let document = json!({
                "defaultAction": action,
                "defaultErrnoRet": errno,
                "architectures": profile.architectures.iter().map(|arch| arch.name()).collect::<Vec<_>>(),
                "flags": [],
                "syscalls": rules.collect::<Vec<_>>(),
            });
            assert_eq!(parse(&document.to_string()), profile);
        },
    );
}

fn damaged_text_never_panics() {
    let byte = prop_oneof![any::<u8>(), b'0'..=b'9'];
    check(
        2000,
        vec((any::<Index>(), proptest::option::of(byte)), 1..3),
        |edits| {
            let mut json = SAMPLE.as_bytes().to_vec();
            for (place, byte) in edits {
                let place = place.index(json.len());
                json.splice(place..=place, byte);
            }
            match read(&json) {
                Ok(profile) => drop(profile.compile(Arch::X86_64).unwrap()),
                Err(error) => assert!(error.to_string().starts_with("line "), "{error}"),
            }
        },
    );
}
