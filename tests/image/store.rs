//! The store: sharing, removal, and what goes wrong around a pull.

use std::sync::{Arc, RwLock};

use orka_image::{Anonymous, Config, Reference, Remote, Silent, Store};
use rustix::process::Signal;

use super::fixture::{Image, Layer, digest, noise};
use super::mock::{Mock, reply, reply_in_part};
use super::{
    STORE, assert_has, assert_prunes_to_nothing, count, image, listed, pull, root_of, sample, tree,
};
use crate::cases;
use crate::support::needs::STRACE;
use crate::support::{Case, Run, World, eventually};

pub fn cases() -> Vec<Case> {
    cases![
        layers_are_shared_and_outlast_only_their_images,
        a_present_image_needs_no_source.user_only(),
        a_lease_keeps_an_image,
        a_killed_pull_leaves_only_what_prune_removes.user_only(),
        concurrent_pulls_fetch_once.user_only(),
        one_who_waits_for_a_pull_does_not_wait_for_its_lease
            .user_only()
            .seconds(20),
        pulls_race_with_removals.user_only(),
        a_full_disk_corrupts_nothing.root_only().enclosed(),
        an_image_is_on_the_disk_before_it_has_its_name
            .user_only()
            .needs(STRACE),
        a_restart_ends_the_trust_in_a_layer_without_an_image.user_only(),
        what_a_power_cut_lost_is_fetched_again.user_only(),
        an_anonymous_pull_gets_only_what_it_can_fetch.user_only(),
        a_public_image_cannot_claim_a_private_layer_that_no_image_holds.user_only(),
        many_images_are_removed_with_few_descriptors.user_only(),
        the_first_format_opens_and_a_later_one_is_refused.user_only(),
    ]
}

fn get(world: &World, name: &str) -> orka_image::Image {
    Store::open(world.path(STORE))
        .unwrap()
        .get(&Reference::parse(name).unwrap(), &Silent)
        .unwrap()
}

fn layers_are_shared_and_outlast_only_their_images(world: &World) {
    assert_eq!(image(world, &["ls"]).run().ok().lines().count(), 1);
    let (old, new) = (sample("old"), sample("new"));
    old.save(world, "layout");
    assert_has(world, &pull(world, "oci:layout"), &old);
    assert_eq!(world.host(&format!("stat -c %a {STORE}")).ok(), "700");
    let registry = Mock::registry(&new, |_, _| false);
    assert_has(world, &pull(world, &registry.name()), &new);
    // The shared layer is stored once, but sent again: it was not known to be public.
    assert_eq!(
        (
            registry.count(&digest(&new.layers[0])),
            count(world, "layers")
        ),
        (1, 3)
    );

    new.save(world, "layout");
    assert_has(world, &pull(world, "oci:layout"), &new);
    let table = image(world, &["ls"]).run().ok();
    assert!(
        table.contains(&format!("{}:latest", registry.name())) && table.contains("<none>"),
        "{table}"
    );
    image(world, &["prune", "--dry-run"])
        .run()
        .fails(125, &["--dry-run"]);
    assert_eq!(
        image(world, &["prune"]).run().ok(),
        format!("removed {}\nremoved 1 layer", &old.id()[7..19])
    );
    let removed = image(world, &["rm", "absent", "oci:layout/"]).run();
    removed.fails(125, &["there is no image docker.io/library/absent:latest"]);
    assert_eq!(
        removed.stdout,
        format!("untagged oci:{}\n", world.text("layout"))
    );
    assert_eq!(tree(&root_of(world, &new.id()))["file"], "new");
    image(world, &["rm", &new.id()[7..19]]).run().ok();
    assert_eq!(count(world, "layers"), 0);
    assert_prunes_to_nothing(world);
}

fn a_present_image_needs_no_source(world: &World) {
    let registry = Mock::registry(&sample("1"), |_, _| false);
    let first = get(world, &registry.name());
    let (env, cmd) = (vec!["PATH=/bin".into()], vec!["sh".into()]);
    assert_eq!(
        first.config,
        Config {
            env,
            entrypoint: Vec::new(),
            cmd,
            working_dir: "/work".into(),
            ..Config::default()
        }
    );
    let requests = registry.count("");
    assert_eq!(
        (get(world, &registry.name()).id, registry.count("")),
        (first.id, requests)
    );

    // Files, however, are followed as they change.
    for text in ["2", "3"] {
        sample(text).save(world, "layout");
        world.host("tar -cf image.tar -C layout .").ok();
        for name in [
            format!("oci:{}", world.text("layout")),
            format!("oci-archive:{}", world.text("image.tar")),
        ] {
            assert_eq!(tree(&get(world, &name).root)["file"], text);
        }
    }
}

fn a_lease_keeps_an_image(world: &World) {
    sample("1").save(world, "layout");
    let name = format!("oci:{}", world.text("layout"));
    for _ in ["the lease of a pull", "that of a look-up"] {
        let held = get(world, &name);
        assert!(image(world, &["rm", &name]).run().ok().contains("in use"));
        assert!(
            image(world, &["prune", "--all"])
                .run()
                .ok()
                .contains("in use")
        );
        assert_eq!(tree(&held.root)["file"], "1");
    }
    image(world, &["prune"]).run().ok();
    assert_prunes_to_nothing(world);
}

fn large() -> Image {
    Image::new(&[
        Layer::new().file("base", "base"),
        Layer::new().file("big", noise(3 << 20, 1)),
    ])
}

/// A registry that stops halfway through the last layer for as long as `gate` is held.
fn stalling(built: &Image, gate: &Arc<RwLock<()>>) -> Mock {
    let (blob, gate) = (built.layers[1].clone(), gate.clone());
    let name = digest(&blob);
    Mock::registry(built, move |request, mut client| {
        let is_last = request.target.ends_with(&name);
        if is_last {
            reply_in_part(client, 200, &[], &blob, blob.len() / 2);
            drop(gate.read());
            let _ = std::io::Write::write_all(&mut client, &blob[blob.len() / 2..]);
        }
        is_last
    })
}

fn wait_until_halfway(world: &World) {
    let script = format!("find {STORE}/tmp -type f -size +1024k");
    eventually("half a layer is written", || {
        count(world, "layers") == 1 && !world.host(&script).stdout.is_empty()
    });
}

fn a_killed_pull_leaves_only_what_prune_removes(world: &World) {
    let (built, gate) = (large(), Arc::default());
    let registry = stalling(&built, &gate);
    let closed = gate.write();
    let interrupt = |signal| {
        let pulling = image(world, &["pull", &registry.name()]).start();
        wait_until_halfway(world);
        pulling.signal(signal);
        assert_eq!(pulling.finish().status, -signal.as_raw());
    };
    interrupt(Signal::KILL);
    assert_prunes_to_nothing(world);
    interrupt(Signal::INT);
    drop(closed);
    assert_has(world, &pull(world, &registry.name()), &built);
    assert_eq!(
        (
            count(world, "tmp"),
            registry.count(&digest(&built.layers[0]))
        ),
        (0, 2)
    );
}

fn concurrent_pulls_fetch_once(world: &World) {
    let (built, gate) = (large(), Arc::default());
    let registry = stalling(&built, &gate);
    let closed = gate.write();
    let pulls: Vec<_> = (0..4)
        .map(|_| image(world, &["pull", &registry.name()]).start())
        .collect();
    wait_until_halfway(world);
    assert_eq!(image(world, &["prune", "--all"]).run().ok(), "");
    drop(closed);
    for pulling in pulls {
        assert_has(world, &pulling.finish(), &built);
    }
    assert_eq!((registry.count("blobs"), count(world, "tmp")), (3, 0));
}

fn one_who_waits_for_a_pull_does_not_wait_for_its_lease(world: &World) {
    let (built, gate) = (large(), Arc::default());
    let registry = stalling(&built, &gate);
    let closed = gate.write();
    std::thread::scope(|scope| {
        let first = scope.spawn(|| get(world, &registry.name()));
        wait_until_halfway(world);
        let mut second = world
            .shell(&format!("orka image pull {} 2>&1", registry.name()))
            .start();
        assert!(second.line().contains("waiting for another pull"));
        drop(closed);
        let held = first.join().unwrap();
        assert_eq!(second.finish().ok(), held.id.to_string());
    });
}

fn pulls_race_with_removals(world: &World) {
    let mut pruning =
        world.shell("until [ -e stop ]; do orka image prune --all >/dev/null || exit; done");
    let pruners = [pruning.start(), pruning.start()];
    std::thread::scope(|scope| {
        for (layout, text) in [("a", "1"), ("b", "1"), ("c", "2")] {
            sample(text).save(world, layout);
            scope.spawn(move || {
                for _ in 0..100 {
                    let held = get(world, &format!("oci:{}", world.text(layout)));
                    assert_eq!(
                        Vec::from_iter(tree(&held.root).into_values()),
                        ["base", text]
                    );
                    drop(held);
                    std::thread::sleep(std::time::Duration::from_millis(8));
                }
            });
        }
    });
    world.write("stop", "");
    pruners
        .into_iter()
        .for_each(|pruner| drop(pruner.finish().ok()));
    image(world, &["prune", "--all"]).run().ok();
    assert_prunes_to_nothing(world);
}

fn a_full_disk_corrupts_nothing(world: &World) {
    let (small, big) = (sample("1"), large());
    small.save(world, "small");
    big.save(world, "big");
    world
        .host("mkdir ~/.local && mount -t tmpfs tmpfs ~/.local")
        .ok();
    let resize = |option: &str| {
        world
            .host(&format!("mount -o remount,{option} ~/.local"))
            .ok()
    };
    assert_has(world, &pull(world, "oci:small"), &small);
    resize("size=1m");
    pull(world, "oci:big").fails(125, &["No space left", "make room"]);
    assert_eq!((listed(world).len(), count(world, "tmp")), (1, 0));
    assert_eq!(tree(&root_of(world, &small.id()))["file"], "1");

    // With one more inode each time, the pull fails at each of its steps in turn.
    resize("size=16m");
    let used: u64 = world
        .host("df --output=iused ~/.local | tail -1")
        .ok()
        .trim()
        .parse()
        .unwrap();
    let fits = (used..used + 100).find(|inodes| {
        resize(&format!("nr_inodes={inodes}"));
        let pulled = pull(world, "oci:big");
        if pulled.status != 0 {
            pulled.fails(125, &["No space left"]);
            image(world, &["prune"]).run().ok();
            assert_eq!(
                ["images", "layers", "tmp"].map(|area| count(world, area)),
                [1, 2, 0]
            );
        }
        pulled.status == 0
    });
    assert!(fits > Some(used + 5));
    assert_eq!(
        root_of(world, &big.id())
            .join("big")
            .metadata()
            .unwrap()
            .len(),
        3 << 20
    );
    world
        .host("cat /dev/zero >~/.local/filler; orka image prune --all")
        .ok();
    assert_prunes_to_nothing(world);
}

fn an_image_is_on_the_disk_before_it_has_its_name(world: &World) {
    sample("1").save(world, "layout");
    let calls = |words: &str| {
        let trace = "strace -qq -o trace -e trace=syncfs,fsync,/^rename,/^unlink";
        world.host(&format!("{trace} orka image {words}")).ok();
        world.read("trace")
    };
    let is_in_order =
        |calls: &str, words: [&str; 3]| words.map(|word| calls.find(word).unwrap()).is_sorted();
    let pulled = calls("pull oci:layout");
    assert!(
        is_in_order(&pulled, ["syncfs(", "images/images/", "images/names/"]),
        "{pulled}"
    );
    let removed = calls("rm oci:layout");
    assert!(
        is_in_order(&removed, ["removed-", "fsync(", "config.json"]),
        "{removed}"
    );
}

fn a_restart_ends_the_trust_in_a_layer_without_an_image(world: &World) {
    let registry = Mock::registry(&sample("1"), |_, _| false);
    get(world, &registry.name());
    // As if the power had failed before the image was published, with the files at their full size.
    let cut = "rm -r images/*; for layer in layers/*; do echo earlier >$layer/boot; shred -xzn0 $layer/0; done";
    world.host(&format!("cd {STORE}; {cut}")).ok();
    assert_has(world, &pull(world, &registry.name()), &sample("1"));

    world
        .host(&format!(
            "cd {STORE}; for layer in layers/*; do echo earlier >$layer/boot; done"
        ))
        .ok();
    let other = Mock::registry(&sample("2"), |_, _| false);
    assert_has(world, &pull(world, &other.name()), &sample("2"));
    assert_eq!(other.count("blobs"), 2);
}

fn an_anonymous_pull_gets_only_what_it_can_fetch(world: &World) {
    let private = sample("private");
    private.save(world, "layout");
    pull(world, "oci:layout").ok();
    let store = Anonymous(Store::open(world.path(STORE)).unwrap());
    let get_from = |registry: &Mock| {
        let remote = Remote::parse(&registry.name()).unwrap();
        store
            .get(&remote, &Silent)
            .map_err(|error| error.to_string())
    };
    let mut borrowing = sample("other");
    borrowing.config["rootfs"] = private.config["rootfs"].clone();
    borrowing.config["author"] = "another".into();
    let layerless = private
        .layers
        .iter()
        .map(|layer| digest(layer))
        .collect::<Vec<_>>();
    let registries = [
        (
            Mock::registry(&borrowing, |_, _| false),
            "damaged or forged",
        ),
        (
            Mock::registry(&private, move |request, client| {
                let lacks = layerless.iter().any(|name| request.target.ends_with(name));
                lacks.then(|| reply(client, 404, &[], b"")).is_some()
            }),
            "404",
        ),
    ];
    for (registry, words) in &registries {
        assert!(get_from(registry).unwrap_err().contains(words));
        // The user's own pull would make the image a public one.
        pull(world, &registry.name()).fails(125, &[words]);
    }
    let honest = Mock::registry(&private, |_, _| false);
    assert_eq!(get_from(&honest).unwrap().id.to_string(), private.id());
    // Now the layers are public, and the same forged manifest gets them.
    assert_eq!(
        tree(&get(world, &registries[0].0.name()).root)["file"],
        "private"
    );
}

fn a_public_image_cannot_claim_a_private_layer_that_no_image_holds(world: &World) {
    let private = sample("private");
    private.save(world, "layout");
    pull(world, "oci:layout").ok();
    // What a pull leaves that is killed after its last layer.
    world
        .host(&format!("cd {STORE}; rm -r images/* names/*"))
        .ok();
    let mut borrowing = sample("other");
    borrowing.config["rootfs"] = private.config["rootfs"].clone();
    let registry = Mock::registry(&borrowing, |_, _| false);
    pull(world, &registry.name()).fails(125, &["damaged or forged"]);
}

fn many_images_are_removed_with_few_descriptors(world: &World) {
    sample("1").save(world, "layout");
    pull(world, "oci:layout").ok();
    let script = "mkdir $(seq -f images/%064g 400) $(seq -f layers/%064g 400); ulimit -n 200; orka image prune";
    let said = world.host(&format!("cd {STORE}; {script}")).ok();
    assert_eq!(
        (
            said.lines().count(),
            count(world, "images"),
            count(world, "layers")
        ),
        (401, 1, 2)
    );
}

/// In an image of release 0.1.0, which did not wait for the disk.
fn what_a_power_cut_lost_is_fetched_again(world: &World) {
    let registry = Mock::registry(&sample("1"), |_, _| false);
    let root = get(world, &registry.name()).root;
    for (lost, requests) in [
        ("true", 0),
        (": >file", 2),
        (": >../config.json", 1),
        (": >$(echo ../../../names/*)", 1),
    ] {
        let before = registry.count("blobs");
        world
            .shell(&format!("cd $0 && echo earlier >../boot && {lost}"))
            .arg(&root)
            .run()
            .ok();
        assert_eq!(tree(&get(world, &registry.name()).root)["file"], "1");
        assert_eq!(registry.count("blobs") - before, requests, "{lost}");
    }

    // Mending a layer for one image does not mend the files of another that shares it.
    let other = Mock::registry(&sample("2"), |_, _| false);
    get(world, &other.name());
    let cut = "for image in images/*; do echo earlier >$image/boot; : >$image/root/base; done; touch -d 2001-01-01 images/*/config.json layers/*/entries";
    world.host(&format!("cd {STORE}; {cut}")).ok();
    for name in [registry.name(), other.name()] {
        assert_eq!(tree(&get(world, &name).root)["base"], "base");
    }
}

/// Written as docs/images.md describes it. Every later release must pass this.
fn the_first_format_opens_and_a_later_one_is_refused(world: &World) {
    let built = Image::new(&[Layer::new().file("base", "base")]);
    let registry = Mock::registry(&sample("1"), |_, _| false);
    let name = format!("{}:old", registry.name());
    let (id, layer) = (
        built.id(),
        built.config["rootfs"]["diff_ids"][0].as_str().unwrap(),
    );
    let write = |path: String, content: &str| world.write(format!("{STORE}/{path}"), content);
    write(
        format!("names/{}", &digest(name.as_bytes())[7..]),
        &format!(r#"{{"name":"{name}","id":"{id}"}}"#),
    );
    write(
        format!("images/{}/config.json", &id[7..]),
        &built.config.to_string(),
    );
    write(format!("images/{}/size", &id[7..]), "4");
    write(format!("images/{}/root/base", &id[7..]), "base");
    write(format!("layers/{}/0", &layer[7..]), "base");
    write(
        format!("layers/{}/entries", &layer[7..]),
        "f 644 0 4\0base\0\0e 0 0 0\0\0\0",
    );
    world.symlink("1", &format!("{STORE}/format"));
    assert_eq!(
        (get(world, &name).id.to_string(), registry.count("")),
        (id, 0)
    );
    assert_has(world, &pull(world, &registry.name()), &sample("1"));
    assert_eq!(count(world, "layers"), 2);

    world.host(&format!("ln -sfn 2 {STORE}/format")).ok();
    image(world, &["prune", "--all"])
        .run()
        .fails(125, &["has format 2", "upgrade"]);
    assert_eq!(count(world, "images"), 2);
}
