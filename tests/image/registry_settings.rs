//! `certs.d` and `registries.conf`.

use serde_json::json;

use super::mock::{Mock, reply};
use super::network::OPENSSL;
use super::registry::{CURL, REGISTRY, Registry};
use super::{assert_has, image, listed, pull, sample};
use crate::cases;
use crate::support::{Case, Run, World};

const SETTINGS: &str = "~/.config/containers/registries.conf";

pub fn cases() -> Vec<Case> {
    cases![
        self_signed_and_client_certificates
            .user_only()
            .needs(REGISTRY)
            .needs(CURL)
            .needs(OPENSSL),
        mirrors_come_before_the_registry.user_only(),
    ]
}

fn self_signed_and_client_certificates(world: &World) {
    let built = sample("1");
    Registry::start(world, json!({})).push(&built, "app", "latest");
    let script = "for name in server other client; do openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
        -nodes -subj /CN=$name -addext subjectAltName=IP:127.0.0.1 -keyout $name.key -out $name.pem; done";
    world.host(script).ok();
    let mut settings = json!({"http": {"tls": {"certificate": "server.pem", "key": "server.key"}}});
    let registry = Registry::start(world, settings.clone());
    let name = registry.name("app");
    let trusting = |file| {
        image(world, &["pull", &name])
            .env("SSL_CERT_FILE", file)
            .run()
    };
    trusting("other.pem").fails(125, &["certificate", "certs.d"]);
    assert_has(world, &trusting("server.pem"), &built);

    let directory =
        |registry: &Registry<'_>| format!("~/.config/containers/certs.d/{}", registry.address);
    let own = directory(&registry);
    world.write(format!("{own}/ca.crt"), "junk");
    pull(world, &name).fails(125, &["ca.crt", "no certificate"]);
    world.write(format!("{own}/ca.crt"), world.read("server.pem"));
    assert_has(world, &pull(world, &name), &built);

    settings["http"]["tls"]["clientcas"] = json!(["client.pem"]);
    let strict = Registry::start(world, settings);
    let own = directory(&strict);
    for (from, to) in [
        ("server.pem", "ca.crt"),
        ("client.pem", "me.cert"),
        ("client.key", "me.key"),
    ] {
        world.write(format!("{own}/{to}"), world.read(from));
    }
    assert_has(world, &pull(world, &strict.name("app")), &built);

    world.host("rm -r ~/.config/containers/certs.d").ok();
    pull(world, &name).fails(125, &["certificate"]);
    world.write(
        SETTINGS,
        format!(
            "[[registry]]\nlocation = '{}'\ninsecure = true",
            registry.address
        ),
    );
    assert_has(world, &pull(world, &name), &built);
}

fn mirrors_come_before_the_registry(world: &World) {
    let built = sample("1");
    let empty = Mock::start(|_, client| reply(client, 404, &[], b""));
    let [mirror, origin] = [(); 2].map(|()| Mock::registry(&built, |_, _| false));
    let settings = |mirrors: &[&Mock]| {
        let table = |mock: &&Mock| {
            format!(
                "[[registry.mirror]]\r\nlocation = '{}/cache'\r\n",
                mock.address
            )
        };
        let mirrors = String::from_iter(mirrors.iter().map(table));
        let own = format!(
            "[[registry]]\r\nprefix = 'docker.io'\r\nlocation = '{}'\r\n",
            origin.address
        );
        world.write(
            format!("{SETTINGS}.d/mirrors.conf"),
            format!("\u{feff}{own}{mirrors}"),
        );
    };
    settings(&[&empty, &mirror]);
    assert_has(world, &pull(world, "app:1"), &built);
    assert_eq!(
        listed(world)[0]["names"],
        json!(["docker.io/library/app:1"])
    );
    assert_eq!(mirror.count("/v2/cache/library/app/manifests/1"), 1);
    assert_eq!(origin.count(""), 0);

    settings(&[&empty]);
    assert_has(world, &pull(world, "app:1"), &built);
    assert_eq!(origin.count("/v2/library/app/manifests/1"), 1);

    world.write(
        SETTINGS,
        format!(
            "[[registry]]\nlocation = '{}'\nblocked = true",
            mirror.address
        ),
    );
    pull(world, &mirror.name()).fails(125, &["registries.conf", "blocks"]);
    world.write(SETTINGS, "\n[[registry]");
    pull(world, &mirror.name()).fails(125, &["registries.conf: line 2"]);
}
