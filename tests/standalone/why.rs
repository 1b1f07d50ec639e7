//! `orka-run why`: each rule is named, and each suggested flag does what it promises.

use super::network_lab::{self as lab, SITE, greet, serve};
use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        each_rule_is_named_and_nothing_is_written.needs(GIT),
        the_flag_for_a_hidden_path_shows_it,
        the_flags_to_write_and_to_hide_work,
        the_copy_of_etc_is_explained.root_only().enclosed(),
        mistakes_are_named,
    ];
    cases.extend(lab::equipped(cases![the_flag_for_a_host_reaches_it]));
    cases
}

fn why(world: &World, words: &[&str]) -> String {
    world.orka_run(&[&["why"], words].concat()).run().ok()
}

#[track_caller]
fn assert_says(world: &World, words: &[&str], expected: &str) {
    let answer = why(world, words);
    assert!(answer.contains(expected), "no {expected:?} in {answer}");
}

/// Runs `script` with `subject` as `$0`, first as it is and then with the suggested flag pasted into a
/// shell. Returns both outputs.
#[track_caller]
fn follow(world: &World, options: &[&str], subject: &str, script: &str) -> [String; 2] {
    let answer = why(world, &[options, &[subject]].concat());
    let (_, flag) = answer.rsplit_once(", add ").expect(&answer);
    ["", flag].map(|flag| {
        let line = format!(
            "orka-run {} {flag} -- sh -c \"$0\" \"$1\"",
            options.join(" ")
        );
        let ran = world
            .command("bash")
            .args(["-c", &line, script, subject])
            .run();
        assert_ne!(ran.status, 125, "{answer}\n{ran:#?}");
        ran.stdout
    })
}

fn each_rule_is_named_and_nothing_is_written(world: &World) {
    world.host("git init -q").ok();
    world.write(".orkashadow", "# secrets\n.env\n");
    world.write(
        "~/.npmrc",
        "registry=https://mirror/\n//mirror/:_authToken=abc123\n",
    );
    world.write_program("~/bin/tool", "#!/bin/sh\n");
    for name in [".env", "a.c", "~/data/a", "~/notes", "~/.ssh/config"] {
        world.write(name, "text");
    }
    let (files, data) = (|| world.host("find ~ | sort").ok(), world.text("~/data"));
    let before = files();
    let shadowed = format!("matches .env ({}:2)", world.text(".orkashadow"));
    for (path, rule) in [
        ("a.c", "visible and writable"),
        ("./new.c", "on the host: No such file"),
        (".env", &shadowed),
        (".orkashadow", "is guarded"),
        (".git/config", "is a git directory"),
        ("../data/a", "read-only"),
        ("../notes", "private home"),
        ("../.ssh/config", "on purpose"),
        ("../.npmrc", "credentials cut out"),
        ("/usr/bin/env", "part of the system"),
        ("/etc/passwd", "a version of its own"),
        ("/tmp", "private /tmp"),
        ("/var/log", "it is not shared"),
        ("/proc/cpuinfo", "/proc of its own"),
    ] {
        assert_says(world, &["--ro", &data, path], rule);
    }
    assert_says(world, &["a.c", "--discard-writes"], "thrown away");
    let moved = format!("--ro={data}:/data");
    assert_says(world, &[&moved, "../data/a"], "it is shared at /data/a");
    assert_says(
        world,
        &[&moved, "--", "/data/a"],
        &format!("the host's {data}/a"),
    );
    let tool = world.host("PATH=~/bin:$PATH orka-run why ~/bin/tool").ok();
    assert!(tool.contains("toolchain"), "{tool}");
    assert_eq!(files(), before);
}

fn the_flag_for_a_hidden_path_shows_it(world: &World) {
    world.write(".orkashadow", ".env\nsecrets/\n*.key\n");
    world.write("~/.npmrc", "//mirror/:_authToken=content\n");
    let files = [
        "../notes",
        "../it's a $name\n",
        "../.ssh/config",
        ".env",
        "secrets/deep/a",
        "a [1]*.key",
    ];
    for name in files.iter().chain(&["../real/file", "plain"]) {
        world.write(name, "content");
    }
    world.symlink("real", "~/link");
    world.symlink("project/plain", "~/to-project");
    world.write("vault", "content");
    world.symlink("vault", "link.key");
    for path in files
        .iter()
        .chain(&["../.npmrc", "../link/file", "../to-project", "vault"])
    {
        let outputs = follow(world, &[], path, "grep -so content \"$0\"");
        assert_eq!(outputs, ["", "content\n"], "{path}");
    }
    for path in ["/var/log", "/sys/class/net", "/dev/kmsg"]
        .iter()
        .filter(|path| std::fs::exists(path).unwrap())
    {
        assert_eq!(
            follow(world, &[], path, "test -e $0 && echo there"),
            ["", "there\n"]
        );
    }
}

fn the_flags_to_write_and_to_hide_work(world: &World) {
    world.write("~/data/a", "");
    world.write("src/b c", "content");
    let write = "echo >>$0 && echo written";
    assert_eq!(
        follow(world, &["--ro", "../data"], "../data/a", write),
        ["", "written\n"]
    );
    assert_eq!(
        follow(world, &["--ro", "../data:/data"], "/data/a", write),
        ["", "written\n"]
    );
    assert_eq!(follow(world, &[], "src/b c", "cat \"$0\""), ["content", ""]);
}

fn the_copy_of_etc_is_explained(world: &World) {
    world.write("/etc/plain.conf", "colour=blue\n");
    world.write("/etc/cut.conf", "password=content\n");
    world.write("/etc/wireguard/a.conf", "content\n");
    world.write("/etc/closed.conf", "content\n");
    world
        .host("chmod 600 /etc/closed.conf; ln -s closed.conf /etc/api-token")
        .ok();
    assert_says(world, &["/etc/plain.conf"], "visible as a copy");
    for (path, rule) in [
        ("/etc/cut.conf", "credentials cut out"),
        ("/etc/wireguard/a.conf", "settings of services"),
        ("/etc/closed.conf", "not every user may read"),
        ("/etc/api-token", "on purpose"),
    ] {
        assert_says(world, &[path], rule);
        assert_eq!(
            follow(world, &[], path, "grep -so content $0"),
            ["", "content\n"],
            "{path}"
        );
    }
}

fn the_flag_for_a_host_reaches_it(world: &World) {
    lab::enter(world);
    let _servers = ["127.0.0.2:80", "127.0.0.2:81", "127.0.0.1:8000"].map(|at| serve(at, greet));
    assert_says(world, &["site.test"], "any machine but the host itself");
    assert_says(world, &["169.254.169.254"], "metadata address");
    assert_says(
        world,
        &["--net", "host", "site.test"],
        "shares the host's network",
    );
    assert_says(world, &["--net", "none", "site.test"], "has no network");
    assert_says(
        world,
        &[&SITE[..], &["site.test"]].concat(),
        "--allow-host site.test covers it",
    );
    assert_says(
        world,
        &["--allow-port", "8000", "localhost:8000"],
        "is reachable",
    );
    for (options, host) in [
        (&SITE[..], "other.test"),
        (&SITE, "http://site.test:81/page"),
        (&["--net", "none"], "127.0.0.2:81"),
        (&["--net", "none"], "localhost:8000"),
    ] {
        let [without, with] = follow(world, options, host, "curl -fs $0");
        assert_eq!((&*without, with.trim()), ("", "hello"), "{host}");
    }
}

fn mistakes_are_named(world: &World) {
    world.orka_run(&["why"]).run().fails(125, &["PATH|HOST"]);
    world
        .orka_run(&["why", "--explain", "."])
        .run()
        .fails(125, &["--explain"]);
    world
        .orka_run(&["why", "--ro", "missing", "."])
        .run()
        .fails(125, &["missing"]);
    world.symlink("loop", "loop");
    assert_says(world, &["loop"], "on the host: Too many levels");
    assert!(!why(world, &["\x1b[2J"]).contains('\x1b'));
}
