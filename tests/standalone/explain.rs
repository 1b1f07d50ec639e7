//! `--explain`, the lines after a failed run, and `--report`.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use super::network_lab::{self as lab, SITE, greet, serve};
use crate::cases;
use crate::support::needs::PYTHON;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        a_failed_run_names_the_shadows_that_it_opened,
        a_run_goes_on_without_inotify,
        the_listed_flags_make_the_command_work,
        credentials_get_no_flag,
        each_kind_of_call_is_seen.needs(PYTHON),
        a_flood_of_paths_is_bounded.needs(PYTHON).user_only(),
        a_missing_listener_is_named.user_only(),
        an_agent_gets_its_own_flags,
        a_report_is_written_however_the_run_ends,
        a_link_does_not_redirect_the_report,
    ];
    cases.extend(lab::equipped(cases![
        a_failed_run_gives_the_flags_for_refused_hosts
    ]));
    cases
}

fn report(world: &World, name: &str) -> Value {
    serde_json::from_str(&world.read(name)).unwrap()
}

/// The flags that `--explain` has listed, without their comments.
fn flags_in(stderr: &str) -> Vec<&str> {
    let lines = stderr.lines().filter(|line| line.starts_with("  --"));
    lines
        .map(|line| line.split("  #").next().unwrap().trim())
        .collect()
}

fn a_failed_run_names_the_shadows_that_it_opened(world: &World) {
    for name in [
        ".env",
        "a.key",
        "b.key",
        "c.key",
        "secrets/a",
        "vault/deep/er/b",
    ] {
        world.write(name, "secret");
    }
    let options = [
        "--shadow=.env",
        "--shadow=*.key",
        "--shadow=secrets/",
        "--shadow=vault/",
    ];
    let said = |script| world.sandbox(&options, script).stderr;
    let start = "orka-run: the command opened what is shadowed, and found it empty:";
    assert_eq!(
        said("cat .env b.key .env; false"),
        format!("{start} .env, by .env (--shadow); b.key, by *.key (--shadow)\n")
    );
    assert_eq!(
        said("cat vault/deep/er/b; false"),
        format!("{start} vault, by vault/ (--shadow)\n")
    );
    assert!(said("cat .env *.key secrets/a; false").ends_with("; (and 2 more)\n"));
    assert_eq!(said("cat .env secrets/a"), "");
    assert_eq!(said("test -e .env && ls -l; false"), "");
    assert_eq!(
        world.sandbox(&options, "stat -c %h .env a.key").ok(),
        "1\n1"
    );
}

fn a_run_goes_on_without_inotify(world: &World) {
    world.write(".env", "secret");
    for limit in ["instances", "watches"] {
        // The limit is that of a user namespace of this case's own.
        let ran = world.host(&format!(
            "unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_inotify_{limit} && orka-run --shadow .env -- sh -c \"wc -c <.env; exit 3\"'"
        ));
        assert_eq!((ran.status, &*ran.stdout), (3, "0\n"), "{ran:#?}");
        assert!(!ran.stderr.contains("opened"), "{ran:#?}");
    }
}

fn a_failed_run_gives_the_flags_for_refused_hosts(world: &World) {
    lab::enter(world);
    let _servers = ["127.0.0.2:80", "127.0.0.2:81"].map(|at| serve(at, greet));
    let script = "curl -fs other.test; curl -fs other.test; curl -fs site.test:81";
    let ran = world.sandbox(&[&SITE[..], &["--report", "report.json"]].concat(), script);
    let (_, flags) = ran
        .stderr
        .trim_end()
        .split_once("to allow the refused hosts, add ")
        .unwrap();
    assert_eq!(flags, "--allow-host other.test --allow-host site.test:81");
    assert_eq!(
        report(world, "report.json")["refused_hosts"][1],
        json!({ "host": "site.test", "port": 81, "flag": "--allow-host site.test:81" })
    );
    let options = Vec::from_iter(SITE.into_iter().chain(flags.split(' ')));
    assert_eq!(world.sandbox(&options, script).ok(), "hello\nhello\nhello");
}

fn the_listed_flags_make_the_command_work(world: &World) {
    for name in [
        ".config/tool/a",
        ".config/tool/sub/b",
        ".config/other/c",
        "it's\x1b[2J",
        "log",
        "unused",
    ] {
        world.write(format!("~/{name}"), "x");
    }
    world.write(
        "script",
        "test -e ~/.missing; test -d ~/.config; test -d ~; test -d /tmp; status=0
        cat ~/.config/tool/a ../.config/tool/sub/b ~/\"$(printf \"it's\\033[2J\")\" 2>/dev/null || status=1
        echo y >>~/log; exit $status",
    );
    let ran = world.sandbox(&["--explain"], ". ./script");
    ran.fails(1, &["# 2 paths"]);
    let home = world.text("~/");
    let mut flags = flags_in(&ran.stderr);
    flags.retain(|flag| flag.contains(&home));
    assert_eq!(
        flags,
        [
            format!("--ro {home}/.config/tool"),
            format!(r"--ro $'{home}/it\'s\x1b[2J'"),
            format!("--rw {home}/log")
        ]
    );
    let again = format!("orka-run --explain {} -- sh script", flags.join(" "));
    let ran = world.command("bash").args(["-c", &again]).run();
    assert_eq!((&*ran.ok(), &*world.read("~/log")), ("xxx", "xy\n"));
    assert!(!ran.stderr.contains(&home), "{ran:#?}");
    world
        .sandbox(&["--explain"], "true")
        .fails(0, &["looked for no path"]);
}

fn credentials_get_no_flag(world: &World) {
    for name in [
        ".ssh/config",
        ".ssh/id_rsa",
        ".aws/config",
        "tool/a",
        "tool/b",
        "tool/token.json",
        "../home/project/.env",
    ] {
        world.write(format!("~/{name}"), "x");
    }
    world.write("~/.npmrc", "//mirror/:_authToken=abc123\n");
    world.write(
        "~/.plain",
        "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n-----END OPENSSH PRIVATE KEY-----\n",
    );
    let script = "ln -s ~/.aws/config innocent; cat innocent .env ~/.ssh/config ~/.ssh/id_rsa ~/.npmrc ~/.plain ~/tool/a ~/tool/b 2>/dev/null; true";
    let ran = world.sandbox(&["--explain", "--shadow", ".env"], script);
    ran.fails(
        0,
        &[
            "hidden on purpose",
            "/.ssh is",
            "/.aws/config is",
            "/.npmrc is",
            "/.plain seems",
            ".env, by .env",
        ],
    );
    let home = world.text("~/");
    let mut flags = flags_in(&ran.stderr);
    flags.retain(|flag| flag.contains(&home));
    assert_eq!(
        flags,
        ["a", "b"].map(|name| format!("--ro {home}/tool/{name}"))
    );
}

fn each_kind_of_call_is_seen(world: &World) {
    world
        .host("cd; mkdir chdir; touch stat access relative; ln -s stat readlink; cp /bin/true exec")
        .ok();
    let _listener = UnixListener::bind(world.path("~/socket")).unwrap();
    let script = "import os, socket
home = os.open('..', os.O_PATH)
for attempt in [
    lambda: os.stat('../stat'), lambda: os.access('../access', os.R_OK), lambda: os.readlink('../readlink'),
    lambda: os.chdir('../chdir/'), lambda: os.execv('../exec', ['exec']), lambda: os.open('relative', 0, dir_fd=home),
    lambda: socket.socket(socket.AF_UNIX).connect('../socket'),
]:
    try: attempt()
    except OSError: pass";
    let ran = world
        .orka_run(&["--explain", "--", "python3", "-c", script])
        .run();
    ran.fails(
        0,
        &[
            "/stat\n",
            "/access\n",
            "/readlink\n",
            "/chdir\n",
            "/exec\n",
            "/relative\n",
            "/socket is a socket",
        ],
    );
}

fn a_flood_of_paths_is_bounded(world: &World) {
    let script = "import os\nfor n in range(12000): os.path.exists(f'/{n}' + '/a' * 1500)";
    let ran = world
        .orka_run(&["--explain", "--", "python3", "-c", script])
        .run();
    ran.fails(0, &["too many paths"]);
    assert!(ran.stderr.len() < 4000);
}

fn a_missing_listener_is_named(world: &World) {
    let programs = world.programs.to_str().unwrap();
    let ran = world.sandbox(
        &["--explain", "--allow-nested", "--ro", programs],
        "orka-run --explain --allow-nested -- echo ran",
    );
    ran.fails(0, &["could not record", "orka-run why"]);
    assert_eq!(ran.ok(), "ran");
}

fn an_agent_gets_its_own_flags(world: &World) {
    world.write("~/notes", "text");
    world.write(".env", "secret");
    // The supervisor that creates `.claude` must not take a read for a creation.
    world.write_program(
        "~/bin/claude",
        "#!/bin/sh\ncat .mcp.json .claude 2>/dev/null; ls -A; cat .env ~/notes\n",
    );
    let orka = |words: &str| {
        world.host(&format!(
            "PATH=~/bin:$PATH orka --runtime claude-code --shadow .env {words}"
        ))
    };
    orka("").fails(1, &["orka: the command opened", ".env"]);
    let ran = orka("--explain --report ../report.json");
    let flag = format!("--volume {}:ro", world.text("~/notes"));
    ran.fails(1, &[&flag]);
    assert_eq!(ran.stdout, ".env\n");
    assert_eq!(report(world, "~/report.json")["status"], 1);
    assert_eq!(orka(&flag).ok(), ".env\ntext");
    orka("--volume missing --report ../report.json").fails(125, &["missing"]);
    assert_eq!(report(world, "~/report.json")["status"], 125);
    for option in ["--explain", "--report r"] {
        orka(&format!("--engine docker {option}")).fails(125, &["docker", &option[..8]]);
    }
}

fn a_report_is_written_however_the_run_ends(world: &World) {
    world.write(".env", "secret");
    world.write("~/notes", "");
    let run = |words: &str| {
        let ran = world.host(&format!("rm -f r; orka-run --report r {words}"));
        let report = report(world, "r");
        assert_eq!(
            (&report["version"], &report["status"]),
            (&json!(1), &json!(ran.status))
        );
        (ran, report)
    };
    let (ran, quiet) = run("--shadow .env -- sh -c 'cat .env; sleep 0.2'");
    assert_eq!(ran.stderr, "");
    assert_eq!(
        quiet["opened_shadows"],
        json!([{ "path": world.text(".env"), "reason": ".env (--shadow)" }])
    );
    assert!(quiet["seconds"].as_f64().unwrap() >= 0.2 && quiet["hidden"].is_null());
    let (_, explained) =
        run("--explain -- sh -c 'cat ../notes; mkdir ../wt; echo >../wt/a; exit 3'");
    let flag = format!("--ro {}", world.text("~/notes"));
    assert!(
        explained["hidden"]["paths"]
            .as_array()
            .unwrap()
            .iter()
            .any(|path| path["flag"] == flag)
    );
    assert_eq!(explained["lost_writes"], json!([world.text("~/wt")]));
    assert_eq!(run("--timeout 0.1 -- sleep 60").1["timed_out"], true);
    for words in ["-- missing", "--ro missing -- true"] {
        assert!(run(words).1["error"].as_str().unwrap().contains("missing"));
    }

    assert!(
        world
            .sandbox(&["--report", "/dev/stdout"], "true")
            .ok()
            .contains("\"status\": 0")
    );
    world
        .host("rm r; orka-run --report r --dry-run -- true && test ! -e r")
        .ok();
    for place in ["missing/r", "."] {
        let ran = world.sandbox(&["--report", place], "echo ran");
        ran.fails(125, &["cannot write the report", "--report"]);
        assert_eq!(ran.stdout, "");
    }
}

fn a_link_does_not_redirect_the_report(world: &World) {
    world.write("~/victim/r", "precious");
    world.host("mkdir out").ok();
    let options = ["--report", "out/r"];
    world.sandbox(&options, "ln -s ~/victim/r out/r").ok();
    assert_eq!(report(world, "out/r")["status"], 0);
    world.sandbox(&options, "mv out old; ln -s ~/victim out; exit 4");
    assert_eq!(report(world, "old/r")["status"], 4);
    // A plain write would now reach the victim, and so would the next run's if it followed the link.
    assert_eq!(world.read("out/r"), "precious");
    world.sandbox(&options, "true").fails(125, &["out"]);
    assert_eq!(world.read("~/victim/r"), "precious");
}
