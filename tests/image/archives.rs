//! Layouts and archives.

use serde_json::json;

use super::fixture::{
    ARCHITECTURE, INDEX, Image, Layer, MANIFEST, blob_path, descriptor, digest, index,
};
use super::registry::{REGISTRY, Registry};
use super::{assert_has, count, image, pull, root_of, sample};
use crate::cases;
use crate::support::podman::{BUSYBOX, IMAGE, PODMAN, Podman};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        what_podman_writes_gives_podmans_files
            .root_only()
            .enclosed()
            .needs(PODMAN)
            .needs(BUSYBOX)
            .needs(REGISTRY),
        a_name_picks_one_of_several.user_only(),
        an_archive_may_be_compressed_or_piped.user_only(),
        dockers_repeated_layers_are_links.user_only(),
        wrong_files_are_explained.user_only(),
    ]
}

fn what_podman_writes_gives_podmans_files(world: &World) {
    let (podman, registry) = (Podman::new(world, false), Registry::start(world, json!({})));
    let mut base = IMAGE;
    for (name, script) in [
        (
            "one",
            "mkdir -p /a/b /c; echo 1 >/a/b/old; echo 1 >/c/x; ln /c/x /c/y; ln -s c /link; rm /bin/vi",
        ),
        (
            "two",
            "rm -r /a /c/x; mkdir -p /a/b; echo 2 >/a/b/new; chmod 750 /a",
        ),
    ] {
        podman
            .command(&format!("run --network=none --name {name} {base} sh -c"))
            .arg(script)
            .run()
            .ok();
        podman.run(&format!("commit -q {name} {name}")).ok();
        base = name;
    }
    let mounted = podman.run("image mount two").ok();
    let describe = |root: &str| {
        let script = "cd $0; find a bin c link -printf '%p %y %m %l\n' | sort; cat a/b/new c/y; cksum bin/sh";
        world.shell(script).arg(root).run().ok()
    };
    let expected = describe(&mounted);
    let remote = registry.name("two");
    // Under the same host name, Podman would reuse the zstd layers, which Docker's format forbids.
    let second = registry.name("docker").replace("127.0.0.1", "localhost");
    let push = "push -q --tls-verify=false";
    for (command, name) in [
        (
            "save -q --format oci-dir -o dir two".to_owned(),
            "oci:dir".to_owned(),
        ),
        (
            "save -q --format oci-archive -o oci.tar two".to_owned(),
            "oci-archive:oci.tar".to_owned(),
        ),
        (
            "save -q -o docker.tar two".to_owned(),
            "docker-archive:docker.tar".to_owned(),
        ),
        (
            "save -q -m -o both.tar one two".to_owned(),
            "docker-archive:both.tar:localhost/two".to_owned(),
        ),
        (
            format!("{push} --compression-format zstd two {remote}:zstd"),
            format!("{remote}:zstd"),
        ),
        (format!("{push} --format v2s2 two {second}"), second.clone()),
    ] {
        podman.run(&command).ok();
        let id = pull(world, &name).ok();
        let root = root_of(world, &id);
        assert_eq!(describe(root.to_str().unwrap()), expected, "{name}");
        if name == "oci:dir" {
            assert_eq!(
                id,
                format!("sha256:{}", podman.run("image inspect -f {{.Id}} two").ok())
            );
        }
        image(world, &["rm", &name]).run().ok();
        assert_eq!(count(world, "layers"), 0);
    }
    world.host("grep -rq tar+zstd ../../registry").ok();
    pull(world, "docker-archive:both.tar").fails(125, &["several images", "localhost/one:latest"]);
}

fn a_name_picks_one_of_several(world: &World) {
    let (one, two, foreign) = (sample("1"), sample("2"), sample("3"));
    [&one, &two]
        .iter()
        .for_each(|image| image.save(world, "layout"));
    // Docker and Apple's `container` list an index, of whose images they include only some.
    let nested = index([
        foreign.for_platform("linux", "s390x"),
        two.for_platform("linux", ARCHITECTURE),
    ]);
    world.write(blob_path("layout", &digest(&nested)), &nested);
    let mut entries = [
        descriptor(MANIFEST, &one.manifest()),
        descriptor(INDEX, &nested),
    ];
    entries[0]["annotations"] = json!({"org.opencontainers.image.ref.name": "one"});
    entries[1]["annotations"] = json!({"io.containerd.image.name": "docker.io/library/two:2"});
    world.write("layout/index.json", index(entries));
    assert_has(world, &pull(world, "oci:layout:one"), &one);
    assert_has(world, &pull(world, "oci:layout:two:2"), &two);
    pull(world, "oci:layout").fails(125, &["several images", "one, docker.io/library/two:2"]);
    pull(world, "oci:layout:three").fails(125, &["no image named three"]);
}

fn an_archive_may_be_compressed_or_piped(world: &World) {
    let built = sample("1");
    built.save(world, "layout");
    world
        .host("tar -cf 'a b.tar' -C layout . && gzip -k 'a b.tar'")
        .ok();
    for script in [
        "orka image pull 'oci-archive:a b.tar'",
        "orka image pull 'docker-archive:a b.tar.gz'",
        "cat 'a b.tar' | orka image pull oci-archive:/dev/stdin",
    ] {
        assert_has(world, &world.host(script), &built);
        assert_eq!(count(world, "tmp"), 0);
        image(world, &["prune", "--all"]).run().ok();
    }
}

fn dockers_repeated_layers_are_links(world: &World) {
    let layer = Layer::new().file("base", "base");
    let built = Image::new(&[layer.clone(), layer.clone()]);
    let archive = |second: &str| {
        let list = json!([{"Config": "c.json", "RepoTags": null, "Layers": ["1/layer.tar", "2/layer.tar"]}]);
        let files = Layer::new()
            .file("c.json", built.config.to_string())
            .file("manifest.json", list.to_string());
        world.write(
            "saved.tar",
            files
                .file("1/layer.tar", layer.tar())
                .symlink("2/layer.tar", second)
                .tar(),
        );
        pull(world, "docker-archive:saved.tar")
    };
    world.write("own.tar", layer.tar());
    archive(&world.text("own.tar")).fails(125, &["not in the archive"]);
    archive("layer.tar").fails(125, &["not in the archive"]);
    assert_has(world, &archive("../1/layer.tar"), &built);
}

fn wrong_files_are_explained(world: &World) {
    sample("1").save(world, "layout");
    world.write("exported.tar", Layer::new().file("bin/sh", "").tar());
    world.write("text", "words\n".repeat(200));
    world.host("tar -c -C layout index.json | head -c 600 >cut.tar; mkdir empty pipe; mkfifo pipe/index.json").ok();
    for (name, words) in [
        ("oci:absent", "absent: No such file"),
        ("oci:empty", "no index.json"),
        ("oci:pipe", "not a regular file"),
        ("oci:cut.tar", "write oci-archive:"),
        ("oci-archive:layout", "write oci:"),
        ("oci-archive:cut.tar", "cut off"),
        ("docker-archive:exported.tar", "`docker save`"),
        ("docker-archive:text", "not a tar archive"),
    ] {
        pull(world, name).fails(125, &[words]);
    }
}
