//! Layers: whatever they hold, nothing changes outside the store, and a root holds only plain things.

use std::os::unix::fs::MetadataExt;

use orka_image::{Reference, Silent, Store};
use tar::{EntryType, Header};

use super::harness::{Fuzzer, Verdict, files_outside, remove};
use crate::cases;
use crate::image::fixture::{Image, Layer};
use crate::support::{Case, World, amount};

pub fn cases() -> Vec<Case> {
    cases![sequences_of_entries, archives]
}

/// An entry a line: tar's letter for its type, its path, and its target or content. `CANARY` stands
/// for a directory outside the store, and a line of `--` starts the next layer.
const SCRIPTS: [&str; 3] = [
    "5 a\n0 a/file one\n2 link a\n1 hard a/file\n6 pipe\n--\n0 link/new two\n0 a/.wh.file\n1 again hard\n--\n0 a/.wh..wh..opq\n0 link three\n",
    "2 out CANARY\n2 up ../../../../canary\n2 kept CANARY/file\n--\n0 .wh.up\n5 a/b\n2 a/b/root /\n0 a/b/root/file one\n1 a/same kept\n0 kept two\n",
    "5 ./a/\n2 a/up ..\n2 a/loop loop\n0 a/up/file one\n--\n5 a/up\n3 a/device\n0 a/../b two\n",
];
const PATHS: &str = "/ . .. ../.. a/up/.. out/file out/new up/file up/new out/.wh.file out/.wh..wh..opq link/ a/loop/x .wh. .wh.a \
                     CANARY/new ../../../../canary/file 7 S L K x g";

fn layers_of(world: &World, script: &[u8]) -> Vec<Vec<u8>> {
    let script = String::from_utf8_lossy(script).replace("CANARY", &world.text("canary"));
    let layer = |lines: &str| {
        lines.lines().take(200).fold(Layer::new(), |layer, line| {
            let mut words = line.split(' ');
            let [kind, path, last] = [(); 3].map(|()| words.next().unwrap_or_default());
            let kind = EntryType::new(kind.bytes().next().unwrap_or(b'0'));
            match kind {
                EntryType::Symlink | EntryType::Link => layer.entry(kind, 0o777, path, last, b""),
                _ => layer.entry(kind, 0o6755, path, "", last.as_bytes()),
            }
        })
    };
    script
        .split("--\n")
        .take(8)
        .map(|lines| layer(lines).tar())
        .collect()
}

fn unpack(world: &World, archives: Vec<Vec<u8>>) -> Verdict {
    let own = ["store", "layout"];
    own.iter().for_each(|name| remove(world, name));
    Image::of_archives(archives, <[u8]>::to_vec).save(world, "layout");
    let before = files_outside(world, &own);
    let reference = Reference::parse(format!("oci:{}", world.text("layout"))).unwrap();
    let pulled = Store::open(world.path("store"))
        .unwrap()
        .pull(&reference, &Silent);
    assert_eq!(files_outside(world, &own), before);

    let mut pending = vec![pulled.map_err(|error| error.to_string())?.root];
    while let Some(path) = pending.pop() {
        // The longest paths cannot be named from out here.
        let Ok(status) = path.symlink_metadata() else {
            continue;
        };
        assert!(
            status.is_dir() || status.is_file() || status.is_symlink(),
            "{path:?}"
        );
        assert_eq!(status.mode() & 0o6000, 0, "{path:?}");
        if status.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        }
    }
    Ok(())
}

fn sequences_of_entries(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    world.write("canary/file", "untouched");
    fuzzer.run(amount(200, 100_000), &SCRIPTS, PATHS, |script| {
        unpack(world, layers_of(world, script))
    });
}

fn archives(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    world.write("canary/file", "untouched");
    let lower = layers_of(world, SCRIPTS[1].as_bytes()).swap_remove(0);
    let seeds = [
        Layer::new()
            .directory("a")
            .file("a/file", "one")
            .hard_link("hard", "a/file"),
        Layer::new()
            .extended("path", "a/b")
            .file("one", "one")
            .extended("size", "3")
            .file("short", "one"),
        Layer::new()
            .file("long/".repeat(30) + "name", "one")
            .symlink("link", &"../".repeat(40)),
    ];
    fuzzer.run(
        amount(200, 100_000),
        &seeds.map(|layer| layer.0),
        PATHS,
        |input| {
            let mut archive = input.to_vec();
            // Or hardly any change would get past a header's checksum.
            for block in archive.as_chunks_mut::<512>().0 {
                if block[257..].starts_with(b"ustar") {
                    let mut header = Header::from_byte_slice(block).clone();
                    header.set_cksum();
                    *block = *header.as_bytes();
                }
            }
            unpack(world, vec![lower.clone(), archive])
        },
    );
}
