//! Pulling from registries, real and faulty.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::fixture::{ARCHITECTURE, INDEX, Image, Layer, MANIFEST, digest, index, noise};
use super::mock::{Mock, reply, reply_in_part};
use super::registry::{CURL, REGISTRY, Registry};
use super::{assert_has, assert_prunes_to_nothing, image, listed, pull, sample};
use crate::cases;
use crate::support::needs::Need;
use crate::support::{Case, Run, World};

pub const OPENSSL: Need = Need::Program("openssl");

pub fn cases() -> Vec<Case> {
    cases![
        tags_digests_and_indexes.needs(REGISTRY).needs(CURL),
        tls_and_proxies
            .user_only()
            .needs(REGISTRY)
            .needs(CURL)
            .needs(OPENSSL),
        a_broken_download_goes_on.user_only(),
        retries_end.user_only(),
        a_registry_is_not_trusted.user_only(),
        warnings_are_shown_once.user_only(),
        a_manifest_must_be_of_the_kind_that_is_served.user_only(),
        a_terminal_gets_bars
            .user_only()
            .needs(Need::Program("script")),
    ]
}

fn tags_digests_and_indexes(world: &World) {
    let registry = Registry::start(world, json!({}));
    let (ours, other, newer_cpu) = (sample("ours"), sample("other"), sample("newer"));
    for (built, tag) in [(&ours, "latest"), (&other, "other"), (&newer_cpu, "newer")] {
        registry.push(built, "team/app", tag);
    }
    let mut entries = vec![
        other.for_platform("windows", ARCHITECTURE),
        other.for_platform("linux", "s390x"),
    ];
    registry.put_manifest("team/app", "foreign", INDEX, &index(entries.clone()));
    entries.extend([
        newer_cpu.for_platform("linux", ARCHITECTURE),
        ours.for_platform("linux", ARCHITECTURE),
    ]);
    entries[2]["platform"]["variant"] = json!("v9");
    let all = index(entries);
    registry.put_manifest("team/app", "all", INDEX, &all);

    let name = |version: &str| registry.name(&format!("team/app{version}"));
    for version in [
        "",
        ":all",
        &format!("@{}", digest(&all)),
        &format!(":other@{}", digest(&ours.manifest())),
    ] {
        let pulled = pull(world, &name(version));
        assert_has(world, &pulled, &ours);
        assert_eq!(pulled.stderr, "");
    }
    assert_eq!(listed(world)[0]["names"].as_array().unwrap().len(), 4);
    assert_has(
        world,
        &pull(world, &name(":other").replace("127.0.0.1", "localhost")),
        &other,
    );
    pull(world, &name(":foreign")).fails(125, &["no image for linux/", "linux/s390x"]);
    pull(world, &name(":absent")).fails(
        125,
        &[
            "team/app:absent",
            "404",
            "manifest unknown",
            "check the name",
        ],
    );
}

fn tls_and_proxies(world: &World) {
    let built = sample("1");
    let open = Registry::start(world, json!({}));
    open.push(&built, "app", "latest");
    let script = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; \
        $new -subj /CN=authority -keyout ca.key -out ca.pem && \
        $new -subj /CN=registry -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:0.0.0.0";
    world.host(script).ok();
    let secure = Registry::start(
        world,
        json!({"http": {"tls": {"certificate": "cert.pem", "key": "key.pem"}}}),
    );
    let trusting = |name: &str, variables: &[(&str, &str)]| {
        image(world, &["prune", "--all"]).run().ok();
        image(world, &["pull", name])
            .env("SSL_CERT_FILE", "ca.pem")
            .envs(variables.iter().copied())
            .run()
    };
    pull(world, &secure.name("app")).fails(125, &["UnknownIssuer", "SSL_CERT_FILE"]);
    assert_has(world, &trusting(&secure.name("app"), &[]), &built);
    trusting(&secure.name("app").replace("127.0.0.1", "localhost"), &[])
        .fails(125, &["not valid for name"]);
    trusting(&secure.name("app"), &[("SSL_CERT_FILE", "absent.pem")]).fails(125, &["absent.pem"]);

    // This address reaches the case's own servers, but does not count as loopback.
    let far = |registry: &Registry<'_>| registry.name("app").replace("127.0.0.1", "0.0.0.0");
    trusting(&far(&open), &[]).fails(125, &["plain HTTP is only for loopback"]);

    let destination = secure.address.clone();
    let proxy = Mock::start(move |_, mut client| {
        let server = TcpStream::connect(&destination).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &server, &mut { client }));
            let _ = std::io::copy(&mut { client }, &mut &server);
        });
    });
    let url = format!("http://me:p%40ss@{}", proxy.address);
    assert_has(
        world,
        &trusting(&secure.name("app"), &[("HTTPS_PROXY", &url)]),
        &built,
    );
    assert_has(
        world,
        &trusting(
            &far(&secure),
            &[("HTTPS_PROXY", &url), ("no_proxy", "a.example, 0.0.0.0")],
        ),
        &built,
    );
    assert_eq!(proxy.count(""), 0);
    assert_has(
        world,
        &trusting(&far(&secure), &[("HTTPS_PROXY", &url)]),
        &built,
    );
    let first = &proxy.requests()[0];
    assert_eq!(
        (&*first.method, first.header("proxy-authorization")),
        ("CONNECT", "Basic bWU6cEBzcw==")
    );
    let refused = trusting(
        &far(&secure),
        &[(
            "https_proxy",
            &format!("socks5://me:hunter2@{}", proxy.address),
        )],
    );
    refused.fails(125, &["https_proxy must be"]);
    assert!(!refused.stderr.contains("hunter2"));
}

fn a_broken_download_goes_on(world: &World) {
    for knows_ranges in [true, false] {
        let built = Image::new(&[Layer::new()
            .file("base", "base")
            .file("big", noise(400_000, knows_ranges.into()))]);
        let (blob, attempts) = (built.layers[0].clone(), AtomicUsize::new(0));
        let name = digest(&blob);
        let registry = Mock::registry(&built, move |request, client| {
            if !request.target.ends_with(&name) {
                return false;
            }
            let range = request
                .header("range")
                .strip_prefix("bytes=")
                .filter(|_| knows_ranges);
            let start: usize =
                range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
            let (status, rest) = (if start > 0 { 206 } else { 200 }, &blob[start..]);
            match attempts.fetch_add(1, Ordering::Relaxed) {
                0 => reply(client, 429, &["Retry-After: 0"], b""),
                1 => reply_in_part(client, status, &[], rest, 150_000),
                2 => reply_in_part(client, status, &[], rest, 100_000),
                _ => reply(client, status, &[], rest),
            }
            true
        });
        let pulled = pull(world, &registry.name());
        assert_has(world, &pulled, &built);
        assert!(
            pulled.stderr.contains("429") && pulled.stderr.contains("trying again"),
            "{pulled:?}"
        );
        let last = registry.requests().pop().unwrap();
        assert_eq!(
            last.header("range"),
            if knows_ranges {
                "bytes=250000-"
            } else {
                "bytes=150000-"
            }
        );
    }
}

fn retries_end(world: &World) {
    let down = Mock::start(|_, client| reply(client, 503, &[], b""));
    pull(world, &down.name()).fails(125, &["503", "try again later"]);
    assert_eq!(down.count("manifests"), 5);
    let limited = Mock::start(|_, client| reply(client, 429, &["Retry-After: 3600"], b""));
    pull(world, &limited.name()).fails(125, &["429"]);
    assert_eq!(limited.count("manifests"), 1);
}

fn warnings_are_shown_once(world: &World) {
    let warned = |headers: Vec<String>| {
        let built = sample("1");
        let (manifest, blobs) = (built.manifest(), built.blobs());
        let registry = Mock::start(move |request, client| {
            let body = blobs.get(request.target.rsplit('/').next().unwrap());
            let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
            reply(client, 200, &headers, body.unwrap_or(&manifest));
        });
        let pulled = pull(world, &registry.name());
        assert_has(world, &pulled, &built);
        let texts = pulled
            .stderr
            .lines()
            .map(|line| line.split_once(" warns: ").unwrap().1);
        texts.map(str::to_owned).collect::<Vec<_>>()
    };
    let headers = [
        r#"Warning: 299 - "old, \"very\"", 110 - "stale", 299 - "é""#,
        r#"Warning: 299 cache "299 - ""#,
        "Warning: 299 - \"\u{9b}2J\"",
    ];
    assert_eq!(
        warned(headers.map(String::from).into()),
        ["old, \"very\"", "é", "\\u{9b}2J"]
    );
    let many =
        |width: usize| (0..30).map(move |number| format!("Warning: 299 - \"{number:width$}\""));
    assert_eq!(warned(many(2).collect()).len(), 20);
    assert_eq!(warned(many(1000).collect()).len(), 4);
}

fn a_manifest_must_be_of_the_kind_that_is_served(world: &World) {
    let built = sample("1");
    let docker = "application/vnd.docker.distribution.manifest.v2+json";
    let with_charset = format!("{INDEX}; charset=utf-8");
    for (outer, inner, is_refused) in [
        (MANIFEST, MANIFEST, true),
        (INDEX, &*with_charset, true),
        (&with_charset, docker, false),
        ("application/json", "text/plain", false),
    ] {
        let all = index([built.for_platform("linux", ARCHITECTURE)]);
        let answers = [
            ("manifests/latest", outer, all),
            ("manifests/sha256", inner, built.manifest()),
        ]
        .map(|(path, kind, body)| (path, format!("Content-Type: {kind}"), body));
        let registry = Mock::registry(&built, move |request, client| {
            let answer = answers
                .iter()
                .find(|(path, ..)| request.target.contains(path));
            answer
                .inspect(|(_, header, body)| reply(client, 200, &[header], body))
                .is_some()
        });
        let pulled = pull(world, &registry.name());
        if is_refused {
            pulled.fails(125, &["is served as", MANIFEST, INDEX]);
        } else {
            assert_has(world, &pulled, &built);
        }
    }
}

fn a_registry_is_not_trusted(world: &World) {
    let honest = Mock::registry(&sample("1"), |_, _| false);
    pull(world, &format!("{}@{}", honest.name(), digest(b"other")))
        .fails(125, &["its manifest", "forged"]);
    let plain = format!(
        "Location: http://{}/v2/app/manifests/latest",
        honest.address.replace("127.0.0.1", "0.0.0.0")
    );
    for (status, header, body, words) in [
        (302, plain, Vec::new(), "plain HTTP is only for loopback"),
        (
            307,
            "Location: again".to_owned(),
            Vec::new(),
            "redirects more than 10 times",
        ),
        (
            200,
            "A: b".to_owned(),
            vec![b' '; 9 << 20],
            "limit of 8192 KiB",
        ),
        (
            200,
            "A: b".to_owned(),
            b"<html>".to_vec(),
            "manifest is not valid",
        ),
        (
            200,
            "A: b".to_owned(),
            br#"{"schemaVersion": 1, "fsLayers": []}"#.to_vec(),
            "schema 2",
        ),
        (
            404,
            "A: b".to_owned(),
            br#"{"errors": [{"message": "\u001b[2J"}]}"#.to_vec(),
            "(\\u{1b}[2J)",
        ),
    ] {
        let registry = Mock::start(move |_, client| reply(client, status, &[&header], &body));
        pull(world, &registry.name()).fails(125, &[words]);
    }
    assert_eq!(honest.count("manifests"), 1);
    assert_prunes_to_nothing(world);
}

fn a_terminal_gets_bars(world: &World) {
    let built = sample("1");
    let registry = Mock::registry(&built, |_, _| false);
    let on_terminal = |options: &str| {
        image(world, &["prune", "--all"]).run().ok();
        let line = format!(
            "stty cols 80 rows 24; orka {options} image pull {}",
            registry.name()
        );
        world
            .command("script")
            .env("TERM", "xterm")
            .args(["-qec", &line, "/dev/null"])
            .run()
            .ok()
    };
    let shown = on_terminal("");
    let layer = &built.config["rootfs"]["diff_ids"][0].as_str().unwrap()[7..19];
    assert!(
        shown.contains("total") && shown.contains(&format!("{layer} [")),
        "{shown}"
    );
    assert_eq!(on_terminal("--quiet").trim_end(), built.id());
}
