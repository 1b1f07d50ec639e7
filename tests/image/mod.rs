//! `orka image`. Every registry here is one that the case has started on loopback.

mod archives;
pub mod fixture;
mod hostile;
mod layers;
mod logins;
pub mod mock;
mod names;
mod network;
pub mod registry;
mod registry_settings;
mod roots;
mod run;
mod store;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::fixture::{Image, Layer};
use crate::support::{Case, Ran, Run, World};

const STORE: &str = "~/.local/share/orka/images";

pub fn cases() -> Vec<Case> {
    [
        archives::cases(),
        hostile::cases(),
        layers::cases(),
        logins::cases(),
        network::cases(),
        names::cases(),
        registry_settings::cases(),
        roots::cases(),
        run::cases(),
        store::cases(),
    ]
    .concat()
}

fn image(world: &World, arguments: &[&str]) -> std::process::Command {
    let mut command = world.command(world.programs.join("orka"));
    command.arg("image").args(arguments);
    command
}

fn pull(world: &World, name: &str) -> Ran {
    image(world, &["pull", name]).run()
}

fn listed(world: &World) -> Vec<Value> {
    serde_json::from_str(&image(world, &["ls", "--json"]).run().ok()).unwrap()
}

#[track_caller]
fn root_of(world: &World, id: &str) -> PathBuf {
    let found = listed(world).into_iter().find(|image| image["id"] == id);
    found.unwrap()["root"].as_str().unwrap().into()
}

/// Pulls an image of these layers from a layout.
fn import(world: &World, layers: &[Layer]) -> Ran {
    Image::new(layers).save(world, "layout");
    pull(world, "oci:layout")
}

#[track_caller]
fn imported(world: &World, layers: &[Layer]) -> PathBuf {
    root_of(world, &import(world, layers).ok())
}

/// A small image whose `file` holds `text`.
fn sample(text: &str) -> Image {
    Image::new(&[
        Layer::new().file("base", "base"),
        Layer::new().file("file", text),
    ])
}

#[track_caller]
fn assert_has(world: &World, pulled: &Ran, expected: &Image) {
    assert_eq!(pulled.ok(), expected.id());
    assert_eq!(tree(&root_of(world, &expected.id()))["base"], "base");
}

/// Each path: `/` for a directory, `-> TARGET` for a link, or the content.
fn tree(root: &Path) -> BTreeMap<String, String> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(directory) = pending.pop() {
        for entry in directory.read_dir().unwrap().map(Result::unwrap) {
            let (path, kind) = (entry.path(), entry.file_type().unwrap());
            let name = path
                .strip_prefix(root)
                .unwrap()
                .to_string_lossy()
                .into_owned();
            let description = if kind.is_dir() {
                pending.push(path);
                "/".to_owned()
            } else if kind.is_symlink() {
                format!("-> {}", path.read_link().unwrap().display())
            } else {
                String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
            };
            found.insert(name, description);
        }
    }
    found
}

/// How many things the store has in one of its directories.
fn count(world: &World, area: &str) -> usize {
    world
        .path(STORE)
        .join(area)
        .read_dir()
        .map_or(0, Iterator::count)
}

/// Checks that there is no image, and nothing at all after a prune.
#[track_caller]
fn assert_prunes_to_nothing(world: &World) {
    assert_eq!(listed(world), [] as [Value; 0]);
    image(world, &["prune"]).run().ok();
    assert_eq!(
        ["names", "images", "layers", "tmp"].map(|area| count(world, area)),
        [0; 4]
    );
}
