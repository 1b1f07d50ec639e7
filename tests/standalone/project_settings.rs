//! `.orka.yaml` and `--preset`.

use crate::cases;
use crate::support::needs::GIT;
use crate::support::{Case, Ran, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        what_tightens_applies_at_once,
        what_widens_waits_for_trust,
        trust_is_of_that_content_in_that_project,
        a_named_profile_is_part_of_what_is_trusted,
        an_allow_list_widens_no_other,
        what_leads_to_the_host_waits_for_trust,
        an_inner_file_only_tightens_an_outer_one.needs(GIT),
        paths_and_patterns_are_relative_to_the_file.needs(GIT),
        the_command_cannot_be_rid_of_it,
        what_the_command_plants_widens_nothing.needs(GIT),
        a_checkout_inside_leaves_it_as_it_is.needs(GIT),
        errors_name_the_place.user_only(),
        files_as_people_save_them.user_only(),
        presets_apply.user_only(),
    ]
}

const FILE: &str = ".orka.yaml";
const NOTICE: &str = "could widen the sandbox";

fn trust(world: &World) -> String {
    world.orka_run(&["trust"]).run().ok()
}

/// The keys that the launch says are waiting.
fn waiting(ran: &Ran) -> String {
    let keys = ran
        .stderr
        .lines()
        .filter_map(|line| line.split_once("sandbox: ")?.1.split(';').next());
    Vec::from_iter(keys).join(", ")
}

/// The network of a dry run with these options, and the keys that wait.
fn network(world: &World, options: &str) -> (String, String) {
    let ran = world.host(&format!("orka-run --dry-run {options} -- true"));
    let plan = ran.ok();
    let lines = plan
        .lines()
        .filter(|line| line.contains("  network: ") || line.contains("  allowed "));
    let words = Vec::from_iter(lines.filter_map(|line| line.rsplit(' ').next()));
    (words.join(" "), waiting(&ran))
}

fn subdirectory(world: &World, name: &str) -> World {
    world.at(world.home.clone(), world.path(name))
}

fn what_tightens_applies_at_once(world: &World) {
    world.write("key", "secret");
    let script = "cat key; touch new 2>/dev/null && echo written; true";
    assert_eq!(world.sandbox(&[], script).ok(), "secretwritten");
    world.host("rm new").ok();

    world.write(
        FILE,
        "shadow: [key]\nread-only: true\nnet: none\nruntime: codex\ngit-history: false\n",
    );
    let ran = world.sandbox(&[], script);
    assert_eq!((ran.ok().as_str(), ran.stderr.as_str()), ("", ""));
    assert_eq!(network(world, "").0, "none");
    assert_eq!(network(world, "--net host").0, "host");
    assert_eq!(world.sandbox(&["--rw", "."], script).ok(), "written");

    world.write(FILE, "discard-writes: yes\n");
    world.sandbox(&[], "echo changed >key").ok();
    assert_eq!(world.read("key"), "secret");

    world.write(FILE, "timeout: 100ms\n");
    world.sandbox(&[], "sleep 60").fails(124, &["100ms"]);
    world.sandbox(&["--timeout", "60"], "sleep 0.3").ok();
}

fn what_widens_waits_for_trust(world: &World) {
    world.write("~/data/file", "volume ");
    world.write("~/notes/file", "ro ");
    world.write("key", "negation ");
    world.write("~/.config/orka/orkashadow", "key\n");
    world.write(
        "~/.config/orka/environments.yaml",
        "environments: {one: {env: [B=preset]}}",
    );
    world.write(FILE, "volume: ['~/data:/data:ro']\nro: [../notes]\nshadow: ['!key']\nenv: [A=env]\npreset: one\n");
    let script = "cat /data/file ~/notes/file key 2>/dev/null; echo $A $B";
    let ran = world.sandbox(&[], script);
    assert_eq!(ran.ok(), "");
    assert_eq!(waiting(&ran), "volume, ro, shadow, env, preset");
    assert!(
        ran.stderr
            .ends_with(&format!("orka-run trust {}\n", world.text(FILE))),
        "{ran:?}"
    );

    let shown = trust(world);
    assert!(
        shown.contains("  volume: ~/data:/data:ro\n") && shown.contains("  shadow: !key\n"),
        "{shown}"
    );
    let ran = world.sandbox(&[], script);
    assert_eq!(
        (ran.ok().as_str(), ran.stderr.as_str()),
        ("volume ro negation env preset", "")
    );
    assert_eq!(world.sandbox(&["--env", "A=mine"], "echo $A").ok(), "mine");
    assert!(trust(world).starts_with("nothing to trust"));

    for setting in [
        "rw: [/var]",
        "device: [/dev/null]",
        "workdir: /",
        "repo: true",
        "git-history: true",
        "seccomp-profile: minimal",
        "allow-nested: true",
        "publish: [8080]",
    ] {
        let plan = |text: &str| {
            world.write(FILE, text);
            world.sandbox(&["--dry-run", "--json"], "true")
        };
        let without = plan("net: none\n");
        let ran = plan(&format!("net: none\n{setting}\n"));
        assert_eq!(ran.ok(), without.ok(), "{setting}");
        assert_eq!(waiting(&ran), setting.split(':').next().unwrap());
    }
}

fn trust_is_of_that_content_in_that_project(world: &World) {
    let value = |world: &World| world.sandbox(&[], "echo $A").ok();
    world.write(FILE, "env: [A=1]\n");
    world.orka_run(&["trust", FILE]).run().ok();
    assert_eq!(value(world), "1");

    world.host("mkdir ../clone ../linked && cp -a .orka.yaml ../clone && ln -s ../project/.orka.yaml ../linked").ok();
    assert_eq!(value(&subdirectory(world, "~/clone")), "");
    assert_eq!(value(&subdirectory(world, "~/linked")), "");

    world.write(FILE, "env: [A=2]\n");
    assert_eq!(value(world), "");
    // A command that could reach the file must not be able to bring back a wider one.
    world
        .host("echo 'env: [A=1]' >new && mv new .orka.yaml")
        .ok();
    assert_eq!(value(world), "");
}

fn a_named_profile_is_part_of_what_is_trusted(world: &World) {
    world.write("profile.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    let edit = "echo >>profile.json";
    world.sandbox(&[], edit).ok();
    world.write(FILE, "seccomp-profile: profile.json\n");
    assert!(trust(world).contains("profile.json"));
    let ran = world.sandbox(&[], edit);
    assert!(ran.status != 0 && !ran.stderr.contains(NOTICE), "{ran:?}");
    world.host(edit).ok();
    assert_eq!(waiting(&world.sandbox(&[], "true")), "seccomp-profile");
}

fn what_leads_to_the_host_waits_for_trust(world: &World) {
    for (settings, options, untrusted, waits, trusted) in [
        (
            "allow-port: 81",
            "",
            "internet",
            "allow-port",
            "internet 81",
        ),
        ("net: host", "", "internet", "net", "host"),
        (
            "allow-host: [a.test, 127.0.0.1]",
            "",
            "allow-list a.test",
            "allow-host",
            "allow-list a.test 127.0.0.1",
        ),
        (
            "net: none\nallow-port: 81",
            "",
            "none",
            "allow-port",
            "allow-list 81",
        ),
        (
            "net: none",
            "--allow-port 82",
            "allow-list 82",
            "",
            "allow-list 82",
        ),
        (
            "net: internet",
            "--allow-host a.test",
            "allow-list a.test",
            "",
            "allow-list a.test",
        ),
    ] {
        world.write(FILE, settings);
        assert_eq!(
            network(world, options),
            (untrusted.into(), waits.into()),
            "{settings}"
        );
        trust(world);
        assert_eq!(
            network(world, options),
            (trusted.into(), "".into()),
            "{settings}"
        );
    }
}

fn an_allow_list_widens_no_other(world: &World) {
    world.write(FILE, "allow-host: [a.test]\nallow-port: [81]\n");
    let expect = |options, network_is: &str, waits: &str| {
        assert_eq!(
            network(world, options),
            (network_is.into(), waits.into()),
            "{options}"
        );
    };
    expect("", "allow-list a.test", "allow-port");
    expect("--net none", "none", "");
    expect(
        "--allow-host b.test",
        "allow-list b.test",
        "allow-host, allow-port",
    );
    expect("--allow-host a.test", "allow-list a.test", "allow-port");
    trust(world);
    expect("--allow-host b.test", "allow-list b.test a.test 81", "");
    expect("--net none", "none", "");
    world.write(FILE, "publish: [8080]\n");
    expect("", "internet", "publish");
}

fn an_inner_file_only_tightens_an_outer_one(world: &World) {
    world.write("~/outer/.orka.yaml", "not a setting");
    let top = subdirectory(world, "~/outer/top");
    top.host("git init -q").ok();
    top.write(FILE, "net: none\ntimeout: 100ms\n");
    let inner = subdirectory(&top, "a/b");
    assert_eq!(network(&inner, ""), ("none".into(), "".into()));
    inner.write(FILE, "allow-host: [a.test]\n");
    assert_eq!(network(&inner, ""), ("none".into(), "allow-host".into()));
    inner.write(FILE, "net: host\ntimeout: 1h\n");
    assert_eq!(network(&inner, ""), ("none".into(), "timeout, net".into()));
    inner.sandbox(&[], "sleep 60").fails(124, &["100ms"]);
    trust(&inner);
    assert_eq!(network(&inner, ""), ("host".into(), "".into()));
    inner.sandbox(&[], "sleep 0.3").ok();
}

fn paths_and_patterns_are_relative_to_the_file(world: &World) {
    world.host("git init -q").ok();
    for name in [
        "a [b]/key",
        "a [b]/own",
        "a [b]/other",
        "own",
        "~/library/file",
    ] {
        world.write(name, format!("{name};"));
    }
    world.write(FILE, "shadow: ['/a*/key', /other]\nro: [../library]\n");
    let inner = subdirectory(world, "a [b]");
    inner.write(FILE, "shadow: [/own]\n");
    trust(&inner);
    assert_eq!(
        inner.sandbox(&[], "cat key own other ~/library/file").ok(),
        "a [b]/other;~/library/file;"
    );
    assert_eq!(
        inner.sandbox(&["--repo"], "cat key own other ../own").ok(),
        "a [b]/other;own;"
    );
    assert!(
        inner
            .sandbox(&["--dry-run"], "true")
            .ok()
            .contains(&format!("{}:1", world.text(FILE)))
    );
}

fn the_command_cannot_be_rid_of_it(world: &World) {
    let inner = subdirectory(world, "inner");
    let attempts = |name: &str| {
        let script = format!(
            "(echo >>{name} && echo edited; mv {name} moved && mv moved {name} && echo moved; \
            mv ../inner ../away && mv ../away ../inner && echo parent; rm {name} && echo removed) 2>/dev/null; true"
        );
        inner.sandbox(&["--rw", ".."], &script).ok()
    };
    inner.write("other.yaml", "net: none\n");
    assert_eq!(attempts("other.yaml"), "edited\nmoved\nremoved");
    inner.write(FILE, "net: none\n");
    assert_eq!(attempts(FILE), "");
    // From a nested namespace a mount would not stop that.
    inner
        .sandbox(&["--allow-nested"], "true")
        .fails(125, &["--allow-nested", FILE]);
    inner.write(FILE, "allow-nested: true\n");
    trust(&inner);
    inner.sandbox(&[], "unshare -U true").ok();
}

fn what_the_command_plants_widens_nothing(world: &World) {
    world.write("~/private/file", "secret");
    world.write(FILE, "net: none\n");
    let plant = "git init -q sub && printf 'net: host\\nro: [~/private]\\n' >sub/.orka.yaml";
    world.sandbox(&[], plant).ok();
    let inner = subdirectory(world, "sub");
    assert_eq!(network(&inner, ""), ("none".into(), "ro, net".into()));
    inner.sandbox(&[], "cat ~/private/file").fails(1, &[NOTICE]);
    trust(&inner);
    assert_eq!(inner.sandbox(&[], "cat ~/private/file").ok(), "secret");
}

fn a_checkout_inside_leaves_it_as_it_is(world: &World) {
    world.host("git init -q -b one && git config user.name T && git config user.email t@example.com && \
        echo 'net: host' >.orka.yaml && git add . && git commit -qm one && git checkout -qb two && \
        echo 'net: none' >.orka.yaml && git commit -qam two").ok();
    let ran = world.sandbox(&[], "git checkout -q one");
    assert!(
        ran.stderr.contains("unable to unlink") && ran.stderr.contains(FILE),
        "{ran:?}"
    );
    assert_eq!(world.read(FILE), "net: none\n");
    assert_eq!(
        world
            .host("git branch --show-current; git status --short")
            .ok(),
        "one\n M .orka.yaml"
    );
}

fn errors_name_the_place(world: &World) {
    for (text, words) in [
        ("\nshadwo: [a]", [".orka.yaml:2", "nearest is 'shadow'"]),
        ("dry-run: true", [".orka.yaml:1", "unknown key"]),
        ("net: off", [".orka.yaml:1", "host or none"]),
        ("timeout: [1, 2]", [".orka.yaml:1", "one value"]),
        ("memory: lots", [".orka.yaml:1", "512m"]),
        ("read-only: maybe", [".orka.yaml:1", "true or false"]),
        ("allow-host: []", [".orka.yaml:1", "net: none"]),
        (
            "allow-host:\n - a.test\n - http://b",
            [".orka.yaml:3", "scheme"],
        ),
        (
            "net: host\nallow-host: a.test",
            [".orka.yaml:2", "remove net: host"],
        ),
        ("shadow: [*.pem]", [".orka.yaml:1", "quotes"]),
        ("ro: ['']", [".orka.yaml:1", "empty"]),
    ] {
        world.write(FILE, text);
        world.sandbox(&[], "true").fails(125, &words);
        world.orka_run(&["trust"]).run().fails(125, &words);
    }
    world.host("mv .orka.yaml .orka.yml").ok();
    world
        .sandbox(&[], "true")
        .fails(125, &["rename it to .orka.yaml"]);
    world.host("rm .orka.yml && mkfifo .orka.yaml").ok();
    world
        .sandbox(&[], "true")
        .fails(125, &["not a regular file"]);
}

fn files_as_people_save_them(world: &World) {
    let clean = "# Ours\nallow-host:\n  - a.test\nallow-port: 81\n";
    for text in [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("---\n{}", clean.replace('\n', "  \n\n")),
    ] {
        world.write(FILE, &text);
        assert_eq!(
            network(world, ""),
            ("allow-list a.test".into(), "allow-port".into()),
            "{text:?}"
        );
    }
}

fn presets_apply(world: &World) {
    world.write("~/data/file", "shown");
    world.write(
        "~/.config/orka/environments.yaml",
        "environments:\n  one: {volumes: ['~/data:/data:ro'], env: [A=1, B=1]}\n  two:\n",
    );
    let options = ["--env", "B=2", "--preset", "one"];
    assert_eq!(
        world.sandbox(&options, "echo $A $B; cat /data/file").ok(),
        "1 2\nshown"
    );
    assert_eq!(world.orka_run(&["--preset", "list"]).run().ok(), "one\ntwo");
    world
        .sandbox(&["--preset", "onr"], "true")
        .fails(125, &["nearest is 'one'"]);
}
