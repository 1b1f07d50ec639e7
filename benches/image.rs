//! A cold pull and unpack against Podman's, from `docker-registry` on loopback, and loading an archive.

#[allow(dead_code)]
#[path = "../tests/image/fixture.rs"]
mod fixture;
#[path = "../tests/image/registry.rs"]
mod registry;

use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Instant;

use orka_image::{Reference, Silent, Store};
use serde_json::json;

use self::fixture::{Image, Layer};
use self::registry::{CURL, REGISTRY, Registry};
use crate::cases;
use crate::measure::{Contender, compare};
use crate::support::podman::{BUSYBOX, PODMAN, Podman};
use crate::support::{Case, World};

const LAYERS: usize = 24;
const FILES: usize = 8000;

pub fn cases() -> Vec<Case> {
    cases![
        cold_pull
            .root_only()
            .enclosed()
            .needs(PODMAN)
            .needs(BUSYBOX)
            .needs(REGISTRY)
            .needs(CURL)
            .seconds(900),
        load.root_only()
            .enclosed()
            .needs(PODMAN)
            .needs(BUSYBOX)
            .seconds(900)
    ]
}

/// Runs of files from all over this machine's `/usr`, for a real mix of sizes and contents.
fn layers(world: &World) -> Vec<Layer> {
    let list = world.host("find /usr -xdev -type f -size -8M | sort").ok();
    let paths: Vec<&std::path::Path> = list.lines().map(AsRef::as_ref).collect();
    let runs = paths.chunks(20).step_by((paths.len() / FILES).max(1));
    let chosen: Vec<_> = runs.flatten().collect();
    let add = |layer: Layer, path: &&&std::path::Path| {
        layer.file(
            &path.as_os_str().as_bytes()[1..],
            std::fs::read(path).unwrap_or_default(),
        )
    };
    let parts = chosen.chunks(chosen.len().div_ceil(LAYERS));
    println!("\n{} files", chosen.len());
    parts
        .map(|paths| paths.iter().fold(Layer::new(), add))
        .collect()
}

fn cold_pull(world: &World) {
    let (podman, registry) = (Podman::new(world, false), Registry::start(world, json!({})));
    let layers = layers(world);
    let image = Image::new(&layers);
    let title = format!(
        "Cold pull of {} layers, {} MB, {} MB with gzip",
        layers.len(),
        layers.iter().map(|layer| layer.0.len()).sum::<usize>() / 1_000_000,
        image.layers.iter().map(Vec::len).sum::<usize>() / 1_000_000,
    );
    registry.push(&image, "many", "latest");
    drop((layers, image));

    let name = registry.name("many");
    let mut ours = world.command(world.programs.join("orka"));
    ours.args(["image", "pull", &name]);
    let commands = [
        ours,
        podman.command(&format!("pull -q --tls-verify=false {name}")),
    ];
    compare_from_empty(world, &podman, &title, commands);

    let look_up = || {
        let start = Instant::now();
        let store = Store::open(world.path("~/.local/share/orka/images")).unwrap();
        store
            .get(&Reference::parse(&name).unwrap(), &Silent)
            .unwrap();
        start.elapsed()
    };
    let mut samples: Vec<_> = std::iter::repeat_with(look_up).take(1001).collect();
    samples.sort_unstable();
    println!(
        "Finding and leasing it when present, median in one process: {:?}\n",
        samples[500]
    );
}

/// The archive is Podman's own, with plain layers, as from `podman save` or `docker save`.
fn load(world: &World) {
    let podman = Podman::new(world, false);
    Image::of_archives(layers(world).iter().map(Layer::tar), <[u8]>::to_vec).save(world, "layout");
    let id = podman.run("pull -q oci:layout").ok();
    podman.run(&format!("save -q -o saved.tar {id}")).ok();
    std::fs::remove_dir_all(world.path("layout")).unwrap();
    let megabytes = world.path("saved.tar").metadata().unwrap().len() / 1_000_000;

    let mut ours = world.command(world.programs.join("orka"));
    ours.args(["image", "load", "saved.tar"]);
    compare_from_empty(
        world,
        &podman,
        &format!("Loading an archive of {LAYERS} layers, {megabytes} MB"),
        [ours, podman.command("load -q -i saved.tar")],
    );
}

/// Compares our command with Podman's, each with an empty store.
fn compare_from_empty(world: &World, podman: &Podman<'_>, title: &str, mut commands: [Command; 2]) {
    for command in &mut commands {
        command.stdout(std::process::Stdio::null());
    }
    let [ours, theirs] = commands;
    // Neither pays for writing out what the other left.
    let empty_both = || {
        podman.run("rmi --all").ok();
        world
            .host("orka image prune --all && sync --file-system .")
            .ok();
    };
    let version = podman.run("--version").ok().replace(" version", "");
    let contenders = [("orka", ours), (&version, theirs)];
    let contenders =
        contenders.map(|(label, command)| Contender::new(label, [command]).preparing(empty_both));
    compare(title, contenders.into());
}
