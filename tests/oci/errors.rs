//! Bad command lines and configurations, and how engines are told of them.

use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_bad_field_is_named,
        a_bad_command_line_is_explained.user_only(),
        the_file_is_read_as_people_save_it.user_only(),
        errors_are_logged_for_engines.user_only()
    ]
}

fn a_bad_field_is_named(world: &World) {
    let mut bundle = Bundle::new(world);
    let good = bundle.script("echo ran").config.clone();
    let limit = json!({ "type": "RLIMIT_CORE", "soft": 1, "hard": 1 });
    let mount =
        |options: Value| json!([{ "destination": "/a", "type": "tmpfs", "options": options }]);
    for (field, value) in [
        ("ociVersion", json!("2.0.0")),
        ("ociVersion", json!("1.x")),
        ("annotations", json!({ "": "a" })),
        ("root.path", json!("missing")),
        ("root.path", json!("config.json")),
        ("process", Value::Null),
        ("process.args", json!([])),
        ("process.cwd", json!("relative")),
        ("process.env", json!(["secret-value"])),
        ("process.user", json!({ "uid": u32::MAX })),
        ("process.user.uid", json!(-1)),
        ("process.user.gid", json!("0")),
        ("process.rlimits", json!([limit, limit])),
        ("process.rlimits", json!([{ "type": "RLIMIT_NEW" }])),
        ("process.oomScoreAdj", json!(1001)),
        (
            "process.scheduler",
            json!({ "policy": "SCHED_OTHER", "nice": 40 }),
        ),
        (
            "process.ioPriority",
            json!({ "class": "IOPRIO_CLASS_BE", "priority": 8 }),
        ),
        ("mounts", mount(json!(["idmap"]))),
        ("mounts", mount(json!(["bind"]))),
        ("hooks.poststop", json!([{ "path": "relative" }])),
        (
            "hooks.prestart",
            json!([{ "path": "/bin/true", "timeout": 0 }]),
        ),
        ("vm", json!({})),
        ("linux.intelRdt", json!({ "closID": "a" })),
        ("linux.netDevices", json!({ "missing0": {} })),
        ("linux.netDevices", json!({ "lo": { "name": "a/b" } })),
        ("mounts", mount(json!(["copy-symlink"]))),
        ("linux.sysctl", json!({ "kernel.hostname": "other" })),
        (
            "linux.namespaces",
            json!([{ "type": "pid" }, { "type": "pid" }]),
        ),
        (
            "linux.namespaces",
            json!([{ "type": "pid", "path": "/etc/passwd" }]),
        ),
        ("linux.timeOffsets", json!({ "boottime": { "secs": 1 } })),
        ("linux.sysctl", json!({ "kernel.no_such_setting": "1" })),
        (
            "linux.sysctl",
            json!({ "net/../kernel/no_such_setting": "1" }),
        ),
        (
            "linux.devices",
            json!([{ "path": "/dev/a", "type": "c", "major": 4097, "minor": 3 }]),
        ),
        ("linux.maskedPaths", json!(["relative"])),
        ("linux.readonlyPaths", json!(vec!["/a"; 4001])),
        ("linux.rootfsPropagation", json!("sideways")),
        ("linux.seccomp", json!({ "defaultAction": "SCMP_ACT_NEW" })),
        (
            "linux.resources.devices",
            json!([{ "allow": true, "type": "x" }]),
        ),
    ] {
        bundle.config = good.clone();
        let ran = bundle.set(field, value).call("run one");
        ran.fails(1, &[field]);
        assert!(
            ran.stdout.is_empty()
                && !ran.stderr.contains("secret-value")
                && !ran.stderr.contains("ignoring"),
            "{ran:?}"
        );
    }
    bundle.config = good.clone();
    let handler = json!({ "run.oci.handler": "krun" });
    bundle
        .set("annotations", handler)
        .call("run one")
        .fails(1, &["run.oci.handler"]);
    bundle.config = good.clone();
    let names = json!({ "kernel.domainname": "a" });
    bundle
        .set("linux.sysctl", names)
        .set("domainname", json!("b"));
    bundle.call("run one").fails(1, &["contradicts domainname"]);
    bundle.config = good.clone();
    bundle
        .remove("linux.namespaces", "type", "uts")
        .call("run one")
        .fails(1, &["hostname", "uts"]);
    if !std::fs::exists("/sys/fs/selinux/enforce").unwrap() {
        bundle.config = good;
        bundle
            .set("process.selinuxLabel", json!("a:b:c"))
            .call("run one")
            .fails(1, &["process.selinuxLabel"]);
    }
    bundle.assert_nothing_left();
}

fn a_bad_command_line_is_explained(world: &World) {
    let bundle = Bundle::new(world);
    for id in ["..", "../escape", "a/b", "é", &"a".repeat(201)] {
        for verb in ["create", "state", "delete --force"] {
            bundle
                .call(&format!("{verb} {id}"))
                .fails(1, &["invalid container id"]);
        }
    }
    bundle
        .call("create --bundle nowhere one")
        .fails(1, &["nowhere/config.json", "No such file"]);
    world
        .host(r"odd=$(printf 'odd\377'); ln -s . $odd; orka-run --root state run -b $odd one")
        .fails(1, &["/odd", "UTF-8"]);
    bundle.call("checkpoint one").fails(1, &["does not exist"]);
    bundle.call("restore one").fails(1, &["need root"]);
    bundle
        .call("restore --lsm-mount-context")
        .fails(1, &["flag needs an argument"]);
    bundle
        .call("--log missing/log list")
        .fails(1, &["--log missing/log", "No such file"]);
    bundle
        .call("launch one")
        .fails(1, &["unknown verb \"launch\""]);
    bundle.call("kill one LOUD").fails(1, &["LOUD", "TERM"]);
    bundle.call("spec").fails(1, &["config.json", "exists"]);
    assert!(bundle.call("exec --help").ok().contains("--process <FILE>"));
    assert!(
        world
            .orka_run(&["--version"])
            .run()
            .ok()
            .starts_with("orka-run version ")
    );
}

fn the_file_is_read_as_people_save_it(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .script("echo ran")
        .set("process.noNewPrivilege", json!(true));
    let run = |content: &[u8]| {
        world.write("config.json", content);
        world.orka_run(&["--root", "state", "run", "one"]).run()
    };
    let text = format!("{:#}", bundle.config);
    let ran = run(format!("\u{feff}\r\n{}\r\n\r\n", text.replace('\n', "\r\n")).as_bytes());
    assert_eq!(ran.ok(), "ran");
    ran.fails(0, &["warning", "unknown property process.noNewPrivilege"]);
    run(&[
        b"\xff\xfe",
        &text.bytes().flat_map(|byte| [byte, 0]).collect::<Vec<_>>()[..],
    ]
    .concat())
    .fails(1, &["config.json", "UTF-8"]);
    run(&text.as_bytes()[..100]).fails(1, &["config.json", "not valid JSON", "line"]);
    run(format!("{text}{text}").as_bytes()).fails(1, &["trailing"]);
    run(&vec![b' '; 17 << 20]).fails(1, &["larger than the limit"]);
}

fn errors_are_logged_for_engines(world: &World) {
    let mut bundle = Bundle::new(world);
    bundle
        .set("process.args", json!(["missing"]))
        .set("unknown", json!(1));
    let ran =
        bundle.call("--log ignored --log-format=json --log log.json --rootless=true create one");
    assert_eq!(
        ran.stderr,
        "orka-run: exec: \"missing\": executable file not found in $PATH\n"
    );
    let lines: Vec<Value> = world
        .read("log.json")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        (&lines[0]["level"], &lines[1]["level"]),
        (&json!("warning"), &json!("error"))
    );
    assert!(ran.stderr.contains(lines[1]["msg"].as_str().unwrap()));
    humantime::parse_rfc3339(lines[1]["time"].as_str().unwrap()).unwrap();

    world.write_program("rootfs/bin/odd", "no format");
    bundle
        .set("process.args", json!(["odd"]))
        .call("run one")
        .fails(1, &["exec: \"odd\": exec format error"]);
    bundle.assert_nothing_left();
}
