//! A bundle's `config.json`: the container runs or a message says why not, and nothing is left.

use serde_json::{Value, json};

use super::harness::{Fuzzer, Verdict, files_outside, remove};
use crate::cases;
use crate::support::podman::{BUSYBOX, install_busybox};
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    cases![configurations.needs(BUSYBOX), mount_options.needs(BUSYBOX)]
}

/// `UID` and `GID` stand for the caller's.
const CONFIG: &str = r#"{
"ociVersion": "1.2.0",
"hostname": "name",
"annotations": {"key": "value"},
"process": {
"user": {"uid": 0, "gid": 0, "umask": 18},
"env": ["PATH=/bin", "NAME=value"],
"cwd": "/work",
"capabilities": {"bounding": ["CAP_KILL"], "permitted": ["CAP_KILL"], "ambient": []},
"rlimits": [{"type": "RLIMIT_NOFILE", "hard": 512, "soft": 256}],
"noNewPrivileges": true,
"oomScoreAdj": 900,
"scheduler": {"policy": "SCHED_BATCH", "nice": 19},
"ioPriority": {"class": "IOPRIO_CLASS_BE", "priority": 7},
"execCPUAffinity": {"final": "0-63"},
"consoleSize": {"height": 24, "width": 80},
"args": ["true"]},
"mounts": [
{"destination": "/proc", "type": "proc", "source": "proc"},
{"destination": "/dev", "type": "tmpfs", "options": ["nosuid", "mode=755", "size=64k"]},
{"destination": "/dev/pts", "type": "devpts", "options": ["newinstance", "ptmxmode=0666"]},
{"destination": "/shared", "source": "shared", "options": ["rbind", "ro", "rprivate"]},
{"destination": "/bin", "source": "programs/bin", "options": ["bind", "ro"]}],
"linux": {
"uidMappings": [{"containerID": 0, "hostID": UID, "size": 1}],
"gidMappings": [{"containerID": 0, "hostID": GID, "size": 1}],
"sysctl": {"net.ipv4.ip_forward": "1"},
"devices": [{"path": "/dev/zero", "type": "c", "major": 1, "minor": 5, "fileMode": 438}],
"maskedPaths": ["/proc/kcore", "/shared/file"],
"readonlyPaths": ["/proc/sys"],
"rootfsPropagation": "slave",
"personality": {"domain": "LINUX"},
"seccomp": {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["swapon"], "action": "SCMP_ACT_ERRNO"}]},
"namespaces": [
{"type": "pid"},
{"type": "network"},
{"type": "uts"},
{"type": "ipc"},
{"type": "user"},
{"type": "mount"}]},
"root": {"path": "rootfs", "readonly": true}}"#;

const OPTIONS: [&str; 3] = [
    "tmpfs\nnosuid,nodev\nmode=1777\nsize=1m\nnr_inodes=\"100\"\ntmpcopyup\nnoatime\n",
    "bind\nrbind\nrro\nnosymfollow\nrslave\nnoexec\n",
    "mqueue\nro\nsync,lazytime\nprivate\n",
];

fn prepare(world: &World) -> String {
    install_busybox(world, "programs");
    // Whatever the arguments become, there is one program to run.
    world
        .host("find programs/bin ! -type d ! -name true ! -name busybox -delete")
        .ok();
    world.write("canary/file", "untouched");
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    CONFIG
        .replace("UID", &uid.as_raw().to_string())
        .replace("GID", &gid.as_raw().to_string())
}

fn run(world: &World, config: &[u8]) -> Result<String, String> {
    let own = ["rootfs", "shared", "state", "config.json"];
    own[..2].iter().for_each(|name| remove(world, name));
    world.write("shared/file", "one");
    world.symlink(world.path("canary"), "rootfs/out");
    world.write("config.json", config);
    let before = files_outside(world, &own);
    let ran = world
        .orka_run(&[
            "--root",
            "state",
            "--cgroup-manager",
            "disabled",
            "run",
            "once",
        ])
        .run();
    assert_eq!(
        world.path("state").read_dir().into_iter().flatten().count(),
        0
    );
    assert_eq!(files_outside(world, &own), before);
    match ran.status {
        0 => Ok(ran.stdout),
        101 | ..0 => panic!("{ran:#?}"),
        129.. if ran.stderr.is_empty() => Err("its limits or its filter ended the command".into()),
        _ => Err(ran.stderr),
    }
}

fn configurations(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let words = "null [] {} false /out /out/new /out/file /shared/../out time cgroup terminal additionalGids remount idmap \
                 tmpcopyup RLIMIT_STACK SCHED_DEADLINE LINUX32 kernel.hostname net/../kernel p b shared unbindable";
    let seed = prepare(world);
    // What follows names the root, and so where files are made.
    let (changed, root) = seed.split_at(seed.find("\"root\"").unwrap());
    fuzzer.run(amount(200, 40_000), &[changed], words, |input| {
        run(world, &[input, root.as_bytes()].concat()).map(drop)
    });
}

/// The first line is the type, and each other one an option.
fn mount_options(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let mut config: Value = serde_json::from_str(&prepare(world)).unwrap();
    config["process"]["args"] =
        json!(["/bin/busybox", "grep", " /target ", "/proc/self/mountinfo"]);
    config["root"]["readonly"] = json!(false);
    let features: Value = serde_json::from_str(&world.orka_run(&["features"]).run().ok()).unwrap();
    let known = features["mountOptions"].as_array().unwrap().iter();
    let words: Vec<&str> = known
        .filter_map(Value::as_str)
        .chain([", = uid=0 ramfs devpts"])
        .collect();
    fuzzer.run(amount(100, 30_000), &OPTIONS, &words.join(" "), |input| -> Verdict {
        let text = String::from_utf8_lossy(input);
        let (kind, options) = text.split_once('\n').unwrap_or_default();
        let options: Vec<&str> = options.lines().collect();
        let mut config = config.clone();
        let mount = json!({"destination": "/target", "type": kind, "source": "shared", "options": options});
        config["mounts"].as_array_mut().unwrap().push(mount);
        let line = run(world, config.to_string().as_bytes())?;
        let flags: Vec<&str> = line.split(' ').nth(5).unwrap().split(',').collect();
        for (flag, opposite) in [("ro", "rw"), ("nosuid", "suid"), ("nodev", "dev"), ("noexec", "exec")] {
            if options.contains(&flag) && !text.replace(flag, "").contains(opposite) {
                assert!(flags.contains(&flag), "{line}");
            }
        }
        Ok(())
    });
}
