//! `orka mcp` and `orka --tasks`, through the official MCP client.

use std::sync::{Arc, Barrier};

use serde_json::{Value, json};

use super::fixture::*;
use super::rules::server;
use super::workspaces::PROJECT;
use crate::cases;
use crate::image::fixture::Image;
use crate::image::mock::Mock;
use crate::image::registry::{CURL, REGISTRY, Registry};
use crate::support::needs::{GIT, Need};
use crate::support::{Case, Run, World, eventually};

/// Where `fetch` installs `@modelcontextprotocol/client`.
const SDK: &str = "/var/cache/orka-tests/mcp-client";

pub fn cases() -> Vec<Case> {
    let all = cases![
        both_kinds_of_client_run_tasks,
        a_task_gets_none_of_the_hosts_files,
        pulls_and_clones_keep_to_the_network_policy,
        pulls_use_no_stored_login.needs(Need::Program("python3")),
        a_sandboxed_agent_gets_tasks_with_its_own_limits,
        bad_messages_are_answered_and_calls_can_be_cancelled,
        calls_past_the_limit_wait_their_turn,
        a_call_that_is_cancelled_during_its_pull_stores_and_runs_nothing,
    ];
    let needs = [GIT, CURL, REGISTRY, Need::Program("node"), Need::File(SDK)];
    all.into_iter()
        .map(|case| needs.into_iter().fold(case.user_only(), Case::needs))
        .collect()
}

/// A registry, and the name of the image in it.
fn registry(world: &World) -> (Registry<'_>, String) {
    let registry = Registry::start(world, json!({}));
    registry.push(
        &Image::of_archives([busybox(world).tar()], <[u8]>::to_vec),
        "box",
        "latest",
    );
    let name = registry.name("box");
    (registry, name)
}

pub fn request(id: u32, method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string()
}

pub fn call(image: &str, script: &str, mut more: Value) -> Value {
    (more["name"], more["image"]) = ("probe".into(), image.into());
    shell(script, more)
}

fn client(world: &World, mode: &str, options: &str, calls: &[Value]) -> Value {
    world.write("~/client.mjs", include_str!("client.mjs"));
    let mut node = world.command("node");
    node.arg(world.path("~/client.mjs"))
        .args([SDK, mode, &json!(calls).to_string(), "orka", "mcp"])
        .args(options.split_whitespace());
    serde_json::from_str(&node.env(DELIVER, "true").run().ok()).unwrap()
}

/// Checks that each result's text has the words that go with it, and whether it is an error.
#[track_caller]
fn assert_results(answer: &Value, expected: &[(bool, &str)]) {
    let results = answer["results"].as_array().unwrap();
    assert_eq!(results.len(), expected.len());
    for (result, (is_error, words)) in results.iter().zip(expected) {
        assert!(
            result["isError"] == *is_error
                && result["content"][0]["text"]
                    .as_str()
                    .unwrap()
                    .contains(words),
            "no {words:?} in {result:#}"
        );
    }
}

fn both_kinds_of_client_run_tasks(world: &World) {
    let (_registry, image) = registry(world);
    let calls = [
        call(&image, PROBE, json!({})),
        call(&image, "seq 100000; cd /workspace", json!({})),
        call(&image, "sleep 60", json!({ "timeout": "100ms" })),
        call(&image, "true", json!({ "timeout": "soon" })),
        call(&image, "echo '\x7f\u{9b}\u{ffff}\u{1f980}'", json!({})),
    ];
    for (mode, version) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        let answer = client(world, mode, "--net host", &calls);
        assert_eq!(answer["version"], version);
        assert!(
            answer["tools"][0]["description"]
                .as_str()
                .unwrap()
                .contains("GOMODCACHE")
        );
        assert_results(
            &answer,
            &[
                (false, "Succeeded"),
                (true, "only with a workspace"),
                (true, "\"exitCode\":124"),
                (true, "Go duration"),
                (false, "\x7f\u{9b}\u{ffff}\u{1f980}"),
            ],
        );
        let output = |index: usize| {
            answer["results"][index]["structuredContent"]["output"]
                .as_str()
                .unwrap()
        };
        assert_eq!(output(0).trim_end(), CONFINED);
        assert!(
            output(1).len() < 33_000
                && output(1).starts_with("1\n2\n")
                && output(1).contains("bytes left out]")
                && output(1).contains("\n100000\n")
        );
    }
}

fn a_task_gets_none_of_the_hosts_files(world: &World) {
    let ((_registry, image), origin) = (registry(world), origin(world));
    world.host(PROJECT).ok();
    save(world, busybox(world), json!({}));
    let cloning = |url: &str| {
        call(
            &image,
            "cat file",
            json!({ "workspace": { "gitRepo": url } }),
        )
    };
    let calls = [
        call(
            &image,
            "echo $(cat open .env).",
            json!({ "workspace": { "subPath": "app" } }),
        ),
        call("oci:../image", "true", json!({})),
        call("docker-archive:../image.tar", "true", json!({})),
        cloning(&origin),
        cloning(&format!("file://{origin}")),
        cloning("git@127.0.0.1:origin"),
        call(&image, "true", json!({ "secretRef": { "name": "keys" } })),
        call(&image, "true", json!({ "workspace": { "subPath": ".." } })),
    ];
    let (files, url) = ((true, "host's files"), (true, "https, http or git URL"));
    let expected = [
        (false, "\"plain.\\n\""),
        files,
        files,
        url,
        url,
        url,
        (true, "no argument"),
        (true, "subPath"),
    ];
    assert_results(
        &client(world, "auto", "--net host --shadow .env", &calls),
        &expected,
    );
}

fn pulls_and_clones_keep_to_the_network_policy(world: &World) {
    let (_registry, image) = registry(world);
    origin(world);
    // The user's configuration would lead this URL to a local repository.
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let url = format!("http://127.0.0.1:{port}/origin/.git");
    world.host(&format!("git -C ~/origin update-server-info && git config --global url.$HOME/origin.insteadOf {url}/private")).ok();
    let mut web = world
        .command("busybox")
        .args(["httpd", "-f", "-p", &format!("127.0.0.1:{port}"), "-h"])
        .arg(&world.home)
        .spawn()
        .unwrap();
    eventually("the web server listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let cloning = |url: &str| json!({ "workspace": { "gitRepo": url } });
    assert_eq!(
        run(world, "", "cat file", cloning(&format!("{url}/private"))).ok(),
        "two"
    );

    let calls = [
        call(&image, &format!("nc 127.0.0.1 {}", server()), json!({})),
        call(&image, "cat file", cloning(&url)),
        call(&image, "cat file", cloning(&format!("{url}/private"))),
    ];
    let (no_pull, no_clone) = ((true, "orka image pull"), (true, "cannot clone"));
    assert_results(&client(world, "auto", "--net none", &calls), &[no_pull; 3]);
    assert_results(
        &client(world, "auto", "", &calls),
        &[(true, "on the host itself"); 3],
    );
    assert_results(
        &client(world, "auto", "--net host", &calls),
        &[(false, "reached"), (false, "two"), no_clone],
    );
    assert_results(
        &client(world, "auto", "--net none", &calls),
        &[(true, "refused"), no_clone, no_clone],
    );
    assert_results(
        &client(world, "auto", &format!("--allow-port {port}"), &calls),
        &[(true, "refused"), (false, "two"), no_clone],
    );
    web.kill().unwrap();
    web.wait().unwrap();
}

fn pulls_use_no_stored_login(world: &World) {
    let _open = registry(world);
    let hash = world.host("python3 -W ignore -c \"import crypt; print(crypt.crypt('pw', crypt.mksalt(crypt.METHOD_BLOWFISH, rounds=16)))\"").ok();
    world.write("~/htpasswd", format!("me:{hash}\n"));
    let closed = Registry::start(
        world,
        json!({ "auth": { "htpasswd": { "realm": "test", "path": world.path("~/htpasswd") } } }),
    );
    world.write(
        "~/.docker/config.json",
        json!({ "auths": { &closed.address: { "auth": "bWU6cHc=" } } }).to_string(),
    );
    let image = closed.name("box");
    assert_results(
        &client(
            world,
            "auto",
            "--net host",
            &[call(&image, "true", json!({}))],
        ),
        &[(true, "cannot pull")],
    );
    run(world, "", "true", json!({ "image": image })).ok();

    let (calls, offer) = (
        [call(&image, "true", json!({}))],
        format!("--task-image {image}"),
    );
    for (options, expected) in [
        ("--net host", (true, &*offer)),
        ("--net none", (true, &offer)),
        ("--engine podman", (true, &offer)),
        (&format!("--net none {offer}:latest"), (false, "Succeeded")),
    ] {
        assert_results(&client(world, "auto", options, &calls), &[expected]);
    }
}

/// Starts the MCP server that its command line names, as Claude Code would.
const AGENT: &str = r#"#!/bin/sh
server=$(node -p 'const { command, args } = JSON.parse(process.argv[1].split(/=(.*)/)[1]).mcpServers.orka; [command, ...args].join(" ")' -- "$(printf '%s\n' "$@" | grep ^--mcp-config)")
exec node client.mjs /var/cache/orka-tests/mcp-client auto "$(cat calls.json)" $server
"#;

fn a_sandboxed_agent_gets_tasks_with_its_own_limits(world: &World) {
    let (_registry, image) = registry(world);
    orka(world, &format!("image pull {image}")).run().ok();
    world.host(&format!("{PROJECT} && mkdir vendor")).ok();
    world.write_program("~/bin/claude", AGENT);
    world.write("client.mjs", include_str!("client.mjs"));
    let project = json!({ "workspace": {} });
    let calls = [
        call(
            &image,
            "echo $(cat app/open app/.env) $KEY.",
            project.clone(),
        ),
        call(&image, "touch made", project.clone()),
        call(&image, "touch vendor/made", project),
        call(&image, &format!("nc 127.0.0.1 {}", server()), json!({})),
    ];
    world.write("calls.json", json!(calls).to_string());
    let agent = |options: &str| {
        let mut command = orka(
            world,
            &format!("--tasks --runtime claude-code --volume {SDK}:ro {options}"),
        );
        serde_json::from_str(
            &command
                .env("PATH", world.search_path(&["~/bin"]))
                .run()
                .ok(),
        )
        .unwrap()
    };
    let (done, read_only) = ((false, "Succeeded"), (true, "Read-only"));
    assert_results(
        &agent("--net host"),
        &[(false, "plain hunter2 ."), done, done, (false, "reached")],
    );
    assert_results(
        &agent("--shadow .env --net none --volume vendor:ro --env KEY=value"),
        &[(false, "plain ."), done, read_only, (true, "refused")],
    );
    world.host("rm made").ok();
    assert_results(&agent("--net host --discard-writes"), &[done; 4]);
    assert!(!world.path("made").exists());
    assert_results(
        &agent("--net host --read-only"),
        &[done, read_only, read_only, done],
    );
    let partial = (true, "not shared as a whole");
    assert_results(
        &agent("--net host -f client.mjs -f calls.json"),
        &[partial, partial, partial, done],
    );

    // The project's settings hold for the agent's Tasks, and for those of `orka mcp`.
    world.write(
        ".orka.yaml",
        "shadow: [/app/.env]\nnet: none\nread-only: true\n",
    );
    let confined = [(false, "plain ."), read_only, read_only, (true, "refused")];
    assert_results(&agent(""), &confined);
    assert_results(&client(world, "auto", "", &calls), &confined);
    world.host("rm .orka.yaml").ok();

    // A Task gets the profile that the file holds when it starts.
    world.write("profile.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    world.write_program(
        "~/bin/claude",
        "#!/bin/sh\ntest -w profile.json && echo true || echo false",
    );
    assert_eq!(agent(""), json!(true));
    assert_eq!(agent("--seccomp-profile profile.json"), json!(false));
}

fn bad_messages_are_answered_and_calls_can_be_cancelled(world: &World) {
    let (_registry, image) = registry(world);
    let mut server = orka(world, "mcp --net host").start();
    for (line, code) in [
        ("{".to_owned(), -32700),
        ("[]".to_owned(), -32600),
        ("x".repeat(5 << 20), -32600),
        (request(1, "resources/list", json!({})), -32601),
        (request(1, "tools/call", json!({ "name": "other" })), -32602),
        (
            request(
                1,
                "tools/list",
                json!({ "_meta": { "io.modelcontextprotocol/protocolVersion": "1900-01-01" } }),
            ),
            -32022,
        ),
    ] {
        server.send(&line);
        assert_eq!(
            serde_json::from_str::<Value>(&server.line()).unwrap()["error"]["code"],
            code
        );
    }
    let script = "trap 'rm running; exit' TERM; touch running; sleep 1000 & wait";
    let slow = json!({ "name": "create_container_task", "arguments": call(&image, script, json!({ "workspace": {} })) });
    server.send(&request(2, "tools/call", slow.clone()));
    eventually("the Task runs", || world.path("running").exists());
    server.send(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}"#);
    eventually("the Task stops", || !world.path("running").exists());
    server.send(&request(3, "tools/call", slow));
    eventually("the next one runs", || world.path("running").exists());
    let rest = server.finish().ok();
    assert!(
        rest.lines().count() == 1 && rest.contains("\"id\":3") && !world.path("running").exists(),
        "{rest}"
    );
}

fn calls_past_the_limit_wait_their_turn(world: &World) {
    let (_registry, image) = registry(world);
    let mut server = orka(world, "mcp --net host").start();
    for id in 0..11 {
        let script = format!("touch began-{id}; until [ -e go ]; do sleep 0.1; done");
        let arguments = call(&image, &script, json!({ "workspace": {} }));
        let params = json!({ "name": "create_container_task", "arguments": arguments });
        server.send(&request(id, "tools/call", params));
    }
    let has_begun = |id: u32| world.path(format!("began-{id}")).exists();
    eventually("the first eight run", || (0..8).all(has_begun));
    server.send(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":9}}"#);
    server.send(&request(20, "ping", json!({})));
    assert!(server.line().contains("\"id\":20") && !(8..11).any(has_begun));
    world.write("go", "");
    for _ in 0..10 {
        let answer = server.line();
        assert!(answer.contains("Succeeded"), "{answer}");
    }
    assert_eq!(server.finish().ok(), "");
    assert!(has_begun(10) && !has_begun(9));
}

fn a_call_that_is_cancelled_during_its_pull_stores_and_runs_nothing(world: &World) {
    let (image, gate) = (
        Image::of_archives([busybox(world).tar()], <[u8]>::to_vec),
        Arc::new(Barrier::new(2)),
    );
    let held = gate.clone();
    let registry = Mock::registry(&image, move |request, _| {
        if request.target.ends_with("latest") {
            held.wait();
        }
        false
    });
    let arguments = call(&registry.name(), "touch ran", json!({ "workspace": {} }));
    let mut server = orka(world, "mcp --net host").start();
    server.send(&request(
        1,
        "tools/call",
        json!({ "name": "create_container_task", "arguments": arguments }),
    ));
    eventually("the pull has begun", || registry.count("latest") == 1);
    server.send(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#);
    server.send(&request(2, "ping", json!({})));
    assert!(server.line().contains("\"id\":2"));
    gate.wait();
    assert_eq!(server.finish().ok(), "");
    assert!(!world.path("ran").exists());
    assert_eq!(world.host("orka image ls").ok().lines().count(), 1);
}
