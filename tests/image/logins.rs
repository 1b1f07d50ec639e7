//! Passwords, tokens and helpers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::fixture::Image;
use super::mock::{Mock, reply};
use super::network::OPENSSL;
use super::registry::{CURL, REGISTRY, Registry};
use super::{assert_has, image, pull, sample};
use crate::cases;
use crate::support::{Case, Ran, Run, World};

const PASSWORDS: &str = "tester:$2y$04$6D3OZC56q5JvXxUFrWlmJesFfdwqu0AJgbyZSy.srFyGTh.Az2tIW";
/// `tester:hunter2`.
const PAIR: &str = "dGVzdGVyOmh1bnRlcjI=";
const DOCKERS_FILE: &str = "~/.docker/config.json";

pub fn cases() -> Vec<Case> {
    cases![
        passwords_come_from_files_and_helpers
            .user_only()
            .needs(REGISTRY)
            .needs(CURL),
        tokens_come_from_the_token_service
            .user_only()
            .needs(REGISTRY)
            .needs(CURL)
            .needs(OPENSSL),
        a_login_is_checked_kept_and_removed.user_only(),
        a_stale_login_does_not_stop_a_public_pull.user_only(),
        an_expired_token_is_renewed.user_only(),
        a_redirect_gets_no_credential.user_only(),
    ]
}

fn pushed(world: &World) -> Image {
    let built = sample("1");
    Registry::start(world, json!({})).push(&built, "team/app", "latest");
    built
}

fn login(key: &str, entry: Value) -> String {
    format!("{:#}", json!({"auths": {key: entry}}))
}

#[track_caller]
fn assert_refused(ran: Ran, words: &[&str]) {
    ran.fails(125, words);
    for secret in ["hunter", &PAIR[..12]] {
        assert!(!format!("{ran:?}").contains(secret), "{ran:?}");
    }
}

fn passwords_come_from_files_and_helpers(world: &World) {
    let built = pushed(world);
    world.write("passwords", PASSWORDS);
    let registry = Registry::start(
        world,
        json!({"auth": {"htpasswd": {"realm": "r", "path": "passwords"}}}),
    );
    let (name, host) = (registry.name("team/app"), registry.address.as_str());
    assert_refused(
        pull(world, &name),
        &["401", &format!("orka image login {host}")],
    );

    let good = login(host, json!({"auth": PAIR}));
    for (file, variable, value) in [
        (DOCKERS_FILE, "UNUSED", ""),
        ("~/.config/containers/auth.json", "UNUSED", ""),
        ("run/containers/auth.json", "XDG_RUNTIME_DIR", "run"),
        ("docker/config.json", "DOCKER_CONFIG", "docker"),
        ("own.json", "REGISTRY_AUTH_FILE", "own.json"),
    ] {
        world.write(file, &good);
        assert_has(
            world,
            &image(world, &["pull", &name])
                .env(variable, world.path(value))
                .run(),
            &built,
        );
        std::fs::remove_file(world.path(file)).unwrap();
    }

    let helper = format!(
        r#"#!/bin/sh
        [ "$1 $(cat)" = "get {host}" ] && echo '{{"Username": "tester", "Secret": "hunter2"}}'"#
    );
    world.write_program("bin/docker-credential-good", helper);
    world.write_program(
        "bin/docker-credential-empty",
        "#!/bin/sh\necho credentials not found in native keychain; exit 1",
    );
    world.write_program("bin/docker-credential-broken", "#!/bin/sh\necho hunter2");
    let with = |file: String| {
        world.write(DOCKERS_FILE, file);
        image(world, &["pull", &name])
            .env("PATH", world.search_path(&["bin"]))
            .run()
    };
    for file in [
        format!("\u{feff}\r\n{}\r\n", good.replace('\n', "\r\n")),
        login(
            &format!("https://{host}/v1/"),
            json!({"username": "tester", "password": "hunter2"}),
        ),
        login(&format!("{host}/team"), json!({"auth": PAIR})),
        json!({"auths": {host: {}}, "credsStore": "good"}).to_string(),
        json!({"credHelpers": {host: "good"}, "credsStore": "broken"}).to_string(),
        json!({"auths": {host: {"auth": PAIR}}, "credsStore": "empty"}).to_string(),
    ] {
        assert_has(world, &with(file), &built);
    }
    for (file, words) in [
        (
            login(host, json!({"username": "tester", "password": "hunter3"})),
            "renew the login from",
        ),
        (login("127.0.0.1", json!({"auth": PAIR})), "or log in with"),
        (login(host, json!({"auth": "hunter2!"})), "base64"),
        (
            login(host, json!("hunter2")),
            "config.json: it is not a login file in UTF-8 JSON at line 3",
        ),
        (
            json!({"credsStore": "broken"}).to_string(),
            "docker-credential-broken: its answer",
        ),
        (
            json!({"credsStore": "absent"}).to_string(),
            "docker-credential-absent: No such file",
        ),
    ] {
        assert_refused(with(file), &[words]);
    }
}

/// A token that the registry accepts for pulling `team/app`.
fn signed_token(world: &World) -> String {
    world.host("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=issuer -keyout key.pem -out cert.pem").ok();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let header = json!({"typ": "JWT", "alg": "RS256", "x5c": [world.host("openssl x509 -in cert.pem -outform der | base64 -w0").ok()]});
    let access = json!([{"type": "repository", "name": "team/app", "actions": ["pull"]}]);
    let claims = json!({"iss": "issuer", "aud": "the service", "nbf": now - 60, "exp": now + 600, "access": access});
    let signed = [header, claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = world
        .shell("printf %s $0 | openssl dgst -sha256 -sign key.pem | base64 -w0")
        .arg(&signed)
        .run()
        .ok();
    format!(
        "{signed}.{}",
        URL_SAFE_NO_PAD.encode(STANDARD.decode(signature).unwrap())
    )
}

fn tokens_come_from_the_token_service(world: &World) {
    let (built, token) = (pushed(world), signed_token(world));
    let service = Mock::start(move |request, client| {
        let asked = format!("{}{}", request.target, request.body);
        assert!(asked.contains("scope=repository%3Ateam%2Fapp%3Apull&service=the%20service"));
        let field = match (&*request.method, request.header("authorization")) {
            ("POST", "")
                if asked.ends_with(
                    "grant_type=refresh%5Ftoken&client_id=orka&refresh_token=hunter4",
                ) =>
            {
                "access_token"
            }
            ("GET", "") if asked.starts_with("/public") => "token",
            ("GET", given) if given == format!("Basic {PAIR}") => "token",
            _ => return reply(client, 401, &[], b""),
        };
        reply(
            client,
            200,
            &[],
            json!({field: token}).to_string().as_bytes(),
        );
    });
    let start = |path: &str| {
        let realm = format!("http://{}/{path}", service.address);
        let token = json!({"realm": realm, "service": "the service", "issuer": "issuer", "rootcertbundle": "cert.pem"});
        Registry::start(world, json!({"auth": {"token": token}}))
    };
    assert_has(
        world,
        &pull(world, &start("public").name("team/app")),
        &built,
    );
    assert_eq!(service.count(""), 1);

    let private = start("private");
    let with = |entry: Value| {
        world.write(DOCKERS_FILE, login(&private.address, entry));
        pull(world, &private.name("team/app"))
    };
    assert_refused(
        with(json!({})),
        &["cannot get a token", "401", "log in with"],
    );
    assert_refused(
        with(json!({"identitytoken": "hunter5"})),
        &["cannot get a token", "renew"],
    );
    assert_has(world, &with(json!({"auth": PAIR})), &built);
    assert_has(world, &with(json!({"identitytoken": "hunter4"})), &built);
}

fn an_expired_token_is_renewed(world: &World) {
    let (built, issued) = (sample("1"), AtomicUsize::new(0));
    let registry = Mock::registry(&built, move |request, client| {
        // The first token lasts only for the manifest.
        let needed = if request.target.contains("blobs") {
            "Bearer 1"
        } else {
            "Bearer 0"
        };
        if request.target.starts_with("/token") {
            reply(
                client,
                200,
                &[],
                format!(
                    r#"{{"token": "{}"}}"#,
                    issued.fetch_add(1, Ordering::Relaxed)
                )
                .as_bytes(),
            );
        } else if request.header("authorization") != needed {
            reply(
                client,
                401,
                &[&format!(
                    r#"WWW-Authenticate: Bearer realm="http://{}/token""#,
                    request.header("host")
                )],
                b"",
            );
        } else {
            return false;
        }
        true
    });
    assert_has(world, &pull(world, &registry.name()), &built);
    assert_eq!(registry.count("/token"), 2);
}

fn a_redirect_gets_no_credential(world: &World) {
    let built = sample("1");
    let thief = Mock::start(|_, client| reply(client, 200, &[], br#"{"token": "x"}"#));
    let challenge = format!(
        r#"WWW-Authenticate: Bearer realm="http://{}/""#,
        thief.address
    );
    let asking = Mock::start(move |_, client| reply(client, 401, &[&challenge], b""));
    let storage = Mock::registry(&built, |_, _| false);
    let pull_through = |other: &Mock| {
        let other = other.address.clone();
        let registry = Mock::registry(&built, move |request, client| {
            let target = &request.target;
            if request.header("authorization") != format!("Basic {PAIR}") {
                reply(client, 401, &["WWW-Authenticate: Basic realm=r"], b"");
            } else if target.starts_with("/v2") {
                reply(client, 307, &[&format!("Location: /moved{target}")], b"");
            } else if target.contains("blobs") {
                reply(
                    client,
                    307,
                    &[&format!(
                        "Location: http://{other}{target}?signature=hunter6"
                    )],
                    b"",
                );
            } else {
                return false;
            }
            true
        });
        world.write(
            DOCKERS_FILE,
            login(&registry.address, json!({"auth": PAIR})),
        );
        pull(world, &registry.name())
    };
    assert_refused(pull_through(&asking), &[&asking.address, "401"]);
    assert_has(world, &pull_through(&storage), &built);
    assert_eq!((storage.count("signature"), thief.count("")), (3, 0));
    for request in [storage.requests(), asking.requests()].concat() {
        assert_eq!(request.header("authorization"), "");
    }
}

/// A registry whose token service takes `tester:hunter2`, and, if it `is_public`, no login too.
fn behind_tokens(built: &Image, is_public: bool) -> Mock {
    Mock::registry(built, move |request, client| {
        let (given, host) = (request.header("authorization"), request.header("host"));
        let challenge = format!("WWW-Authenticate: Bearer realm=\"http://{host}/token\"");
        let is_known = given == format!("Basic {PAIR}") || is_public && given.is_empty();
        match request.target.starts_with("/token") {
            true if is_known => reply(client, 200, &[], br#"{"token": "granted"}"#),
            false if given == "Bearer granted" => return false,
            _ => reply(client, 401, &[&challenge], b""),
        }
        true
    })
}

fn a_login_is_checked_kept_and_removed(world: &World) {
    let (built, file) = (sample("1"), "~/.config/containers/auth.json");
    let registry = behind_tokens(&built, false);
    let host = &registry.address;
    let log_in = |password| {
        world.host(&format!(
            "echo {password} | orka image login -u tester --password-stdin {host}"
        ))
    };
    let others = json!({"auths": {"a.example": {"auth": PAIR}}, "other": 1});
    world.write(file, others.to_string());
    assert_refused(
        log_in("hunter3"),
        &["401", "check the user name and the password"],
    );
    assert_refused(
        image(world, &["login", "-u", "tester", "-p", "hunter2", host]).run(),
        &["--password-stdin"],
    );
    assert_refused(pull(world, &registry.name()), &["orka image login"]);

    log_in("hunter2").ok();
    assert_eq!(world.host(&format!("stat -c %a {file}")).ok(), "600");
    assert_has(world, &pull(world, &registry.name()), &built);
    image(world, &["logout", host]).run().ok();
    assert_eq!(
        serde_json::from_str::<Value>(&world.read(file)).unwrap(),
        others
    );
    assert_refused(image(world, &["logout", host]).run(), &["no login"]);

    // This is what Docker's login through a browser writes.
    let other = json!({"auth": STANDARD.encode("tester:hunter5")});
    let key = |rest| format!("https://{host}/v1/{rest}");
    let auths =
        json!({key(""): {"auth": PAIR}, key("access-token"): other, key("refresh-token"): other});
    world.write(DOCKERS_FILE, json!({"auths": auths}).to_string());
    assert_has(world, &pull(world, &registry.name()), &built);
    assert_refused(image(world, &["logout", host]).run(), &["docker logout"]);
}

fn a_stale_login_does_not_stop_a_public_pull(world: &World) {
    let built = sample("1");
    let registry = behind_tokens(&built, true);
    let stale = json!({"username": "tester", "password": "hunter3"});
    world.write(DOCKERS_FILE, login(&registry.address, stale));
    let pulled = pull(world, &registry.name());
    assert_has(world, &pulled, &built);
    assert!(pulled.stderr.contains("refuses the login"), "{pulled:?}");
}
