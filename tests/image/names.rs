//! Loading archives, tags, ids, platforms, and Podman's and Docker's stores.

use serde_json::json;

use super::fixture::{ARCHITECTURE, Image, Layer, index};
use super::mock::{Mock, reply};
use super::{image, listed, pull, sample};
use crate::cases;
use crate::support::podman::{BUSYBOX, IMAGE, PODMAN, Podman};
use crate::support::{Case, Run, World};
use crate::task::fixture::{busybox, orka};

pub fn cases() -> Vec<Case> {
    cases![
        an_archive_runs_by_its_tags_and_its_id
            .user_only()
            .needs(BUSYBOX),
        another_platform_does_not_take_the_name.user_only(),
        what_podman_has_just_built_runs
            .root_only()
            .enclosed()
            .needs(PODMAN)
            .needs(BUSYBOX),
        dockers_store_is_read_through_its_client.user_only(),
    ]
}

/// An archive as `docker save` writes it. Each image has one layer.
fn saved(images: &[(&Image, &[&str])]) -> Vec<u8> {
    let (mut archive, mut list) = (Layer::new(), Vec::new());
    for (number, (image, tags)) in images.iter().enumerate() {
        let (config, layer) = (format!("{number}.json"), format!("{number}.tar"));
        archive = archive
            .file(&config, image.config.to_string())
            .file(&layer, &image.layers[0]);
        list.push(json!({"Config": config, "RepoTags": tags, "Layers": [layer]}));
    }
    archive.file("manifest.json", json!(list).to_string()).tar()
}

fn with_file(base: Layer, text: &str) -> Image {
    Image::of_archives([base.file("file", text).tar()], <[u8]>::to_vec)
}

fn an_archive_runs_by_its_tags_and_its_id(world: &World) {
    let [one, two] = ["one", "two"].map(|text| with_file(busybox(world), text));
    let content =
        |name: &str| orka(world, &format!("image run --pull never {name} cat /file")).run();
    world.write(
        "both.tar",
        saved(&[
            (&one, &["app:1", "a.example/app"]),
            (&two, &["localhost/built:latest"]),
        ]),
    );
    let loaded = world.host("gzip -1 <both.tar | orka image load").ok();
    assert_eq!(
        loaded,
        format!(
            "{} docker.io/library/app:1 a.example/app:latest\n{} localhost/built:latest",
            one.id(),
            two.id()
        )
    );
    for name in [
        "app:1",
        "a.example/app",
        &one.id(),
        &one.id()[7..],
        &one.id()[7..19],
    ] {
        assert_eq!(content(name).ok(), "one", "{name}");
    }
    assert_eq!(content("built").ok(), "two");
    content("docker.io/library/built").fails(125, &["not in the store"]);

    image(world, &["tag", &two.id()[7..19], "app:1"]).run().ok();
    assert_eq!(content("app:1").ok(), "two");
    image(world, &["tag", "absent", "x"])
        .run()
        .fails(125, &["no image"]);
    image(world, &["tag", "app:1", "Upper"])
        .run()
        .fails(125, &["lower-case"]);
    assert!(
        image(world, &["rm", "built"])
            .run()
            .ok()
            .contains("localhost/built")
    );
    pull(world, &format!("sha256:{}", "0".repeat(64))).fails(125, &["no stored image"]);
    world
        .host("echo junk | orka image load")
        .fails(125, &["cannot load"]);

    world.write("one.tar", saved(&[(&one, &["piped:1"])]));
    for script in [
        "cat one.tar | orka image pull docker-archive:/dev/stdin",
        "orka image load -i one.tar",
    ] {
        image(world, &["prune", "--all"]).run().ok();
        world.host(script).ok();
        assert_eq!(content("piped:1").ok(), "one");
    }
}

fn another_platform_does_not_take_the_name(world: &World) {
    let (ours, mut other) = (sample("1"), sample("2"));
    other.config["architecture"] = json!("s390x");
    let all = index([
        ours.for_platform("linux", ARCHITECTURE),
        other.for_platform("linux", "s390x"),
    ]);
    let mut blobs = ours.blobs();
    blobs.extend(other.blobs());
    let registry = Mock::start(move |request, client| {
        let last = request.target.rsplit('/').next().unwrap();
        reply(client, 200, &[], blobs.get(last).unwrap_or(&all));
    });
    let name = registry.name();
    let pull_for = |platform| image(world, &["pull", "--platform", platform, &name]).run();
    assert_eq!(pull(world, &name).ok(), ours.id());
    assert_eq!(pull_for("linux/s390x").ok(), other.id());
    pull_for("linux/riscv64").fails(125, &["no image for linux/riscv64", "linux/s390x"]);
    pull_for("windows/amd64").fails(125, &["only Linux"]);
    for (option, expected) in [("", &ours), ("--platform s390x", &other)] {
        let plan = orka(world, &format!("image run --dry-run {option} {name}"))
            .run()
            .ok();
        assert!(plan.contains(&expected.id()[7..]), "{plan}");
    }
    image(world, &["rm", &name]).run().ok();
    assert!(listed(world).is_empty());
}

fn what_podman_has_just_built_runs(world: &World) {
    let podman = Podman::new(world, false);
    let content = |name: &str| orka(world, &format!("image run {name} cat /file")).run();
    world.write(
        "context/Containerfile",
        format!("FROM {IMAGE}\nCOPY file /"),
    );
    for text in ["first", "second"] {
        world.write("context/file", text);
        podman.run("build -q --pull-never --tag app context").ok();
        let names = ["localhost/app", "app", "containers-storage:app"];
        // The second time, the short name comes first, and must notice the new image by itself.
        for name in names
            .iter()
            .cycle()
            .skip(usize::from(text == "second"))
            .take(3)
        {
            assert_eq!(content(name).ok(), text, "{name}");
        }
    }
    content("containers-storage:absent").fails(125, &["podman says", "podman images"]);
    // Nothing listens in the enclosure.
    content("localhost/absent").fails(125, &["docker-daemon:localhost/absent:latest"]);
}

fn dockers_store_is_read_through_its_client(world: &World) {
    let built = with_file(Layer::new(), "1");
    world.write("saved.tar", saved(&[(&built, &[])]));
    // With containerd's store, Docker's id is not the digest of the configuration.
    let id = "ab".repeat(32);
    let client = format!(
        "#!/bin/sh\ncase $* in 'image inspect '*' app:1') echo sha256:{id};; 'save {id}') cat saved.tar;; *) echo No such image >&2; exit 1;; esac"
    );
    world.write_program("bin/docker", client);
    let from_docker = |name| {
        image(world, &["pull", name])
            .env("PATH", world.search_path(&["bin"]))
            .run()
    };
    assert_eq!(from_docker("docker-daemon:app:1").ok(), built.id());
    from_docker("docker-daemon:other").fails(125, &["docker says: No such image"]);
    from_docker("docker-daemon:--help").fails(125, &["not an image name"]);
}
