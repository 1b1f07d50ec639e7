//! What layers add up to.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use serde_json::json;
use tar::EntryType;

use super::fixture::{Compress, Image, Layer, MANIFEST, MTIME, descriptor, gzip, index, noise};
use super::mock::{Mock, reply};
use super::{assert_has, assert_prunes_to_nothing, image, imported, pull, root_of, sample, tree};
use crate::cases;
use crate::support::{Case, Run, World, for_each_sample, text_of};

pub fn cases() -> Vec<Case> {
    cases![
        whiteouts_hide_only_lower_layers,
        links_cross_layers,
        an_index_may_list_other_things.user_only(),
        only_layers_make_a_root.user_only(),
        the_owner_can_read_and_remove_everything,
        each_compression_gives_the_same_files.user_only(),
        every_tar_format_gives_the_same_files.user_only(),
        only_files_have_content.user_only(),
        pax_records_may_hold_line_breaks.user_only(),
        random_stacks_match_a_model.user_only(),
    ]
}

#[track_caller]
fn assert_tree(world: &World, layers: &[Layer], expected: &str) {
    let found: Vec<String> = tree(&imported(world, layers))
        .iter()
        .map(|(path, what)| format!("{path} {what}"))
        .collect();
    assert_eq!(found.join(", "), expected);
}

fn whiteouts_hide_only_lower_layers(world: &World) {
    let lower = Layer::new()
        .file("a/b/old", "1")
        .file("gone/x", "1")
        .file("same", "1")
        .file("kept/x", "1")
        .symlink("link", "kept");
    let upper = Layer::new()
        .file("a/b/new", "2")
        .file("a/.wh..wh..opq", "")
        .file("./.wh.gone", "")
        .file("same", "2")
        .file(".wh.same", "")
        .file(".wh.never", "")
        .directory("link/")
        .file("link/.wh..wh..opq", "")
        .file(".wh..wh.plnk/1.2", "");
    assert_tree(
        world,
        &[lower, upper],
        "a /, a/b /, a/b/new 2, kept /, kept/x 1, link /, same 2",
    );
}

fn an_index_may_list_other_things(world: &World) {
    let built = sample("1");
    let mut signature = descriptor(MANIFEST, b"signature");
    signature["artifactType"] = "application/vnd.example.signature".into();
    let mut elsewhere = built.for_platform("linux", "s390x");
    elsewhere["digest"] = json!(format!("sha512:{}", "ab".repeat(64)));
    let own = descriptor(MANIFEST, &built.manifest());
    let listing = index([
        descriptor("application/xml", b"<a/>"),
        signature,
        elsewhere,
        own,
    ]);
    built.save(world, "layout");
    world.write("layout/index.json", &listing);
    assert_has(world, &pull(world, "oci:layout"), &built);
    let registry = Mock::registry(&built, move |request, client| {
        let is_tag = request.target.ends_with("latest");
        is_tag.then(|| reply(client, 200, &[], &listing)).is_some()
    });
    assert_has(world, &pull(world, &registry.name()), &built);
}

fn only_layers_make_a_root(world: &World) {
    let mut built = sample("1");
    built.config["rootfs"]["type"] = "layers+base".into();
    built.save(world, "layout");
    pull(world, "oci:layout").fails(125, &["of type \"layers+base\""]);
}

fn links_cross_layers(world: &World) {
    let layers = [
        Layer::new()
            .file("usr/lib/a", "1")
            .symlink("lib", "/usr/lib"),
        Layer::new()
            .hard_link("b", "lib/a")
            .file("lib/c", "2")
            .hard_link("d", "./b"),
        Layer::new().file("usr/lib/a", "3"),
    ];
    assert_tree(
        world,
        &layers,
        "b 1, d 1, lib -> /usr/lib, usr /, usr/lib /, usr/lib/a 3, usr/lib/c 2",
    );
    let root = imported(world, &layers);
    assert_eq!(
        root.join("b").metadata().unwrap().ino(),
        root.join("d").metadata().unwrap().ino()
    );
    assert_tree(
        world,
        &layers[..1],
        "lib -> /usr/lib, usr /, usr/lib /, usr/lib/a 1",
    );
}

fn the_owner_can_read_and_remove_everything(world: &World) {
    let entries = [
        (EntryType::Directory, 0o000, "shut", 0o040700),
        (EntryType::Regular, 0o000, "shut/secret", 0o100400),
        (EntryType::Directory, 0o3777, "sticky", 0o041777),
        (EntryType::Regular, 0o6755, "setuid", 0o100755),
        (EntryType::Regular, 0o011, "others", 0o100511),
        (EntryType::Char, 0o666, "char", 0o100666),
        (EntryType::Block, 0o660, "block", 0o100660),
        (EntryType::Fifo, 0o644, "fifo", 0o100644),
    ];
    let layer = entries
        .iter()
        .fold(Layer::new(), |layer, &(kind, mode, path, _)| {
            layer.entry(kind, mode, path, "", b"")
        });
    let built = Image::new(&[layer.file(b"\xff\n", "odd")]);
    built.save(world, "layout");
    world.host("umask 077; orka image pull oci:layout").ok();
    let root = root_of(world, &built.id());
    for (_, _, path, mode) in entries {
        let found = root.join(path).metadata().unwrap();
        let owner = rustix::process::geteuid().as_raw();
        assert_eq!(
            (found.mode(), found.uid(), found.mtime() as u64),
            (mode, owner, MTIME),
            "{path}"
        );
    }
    assert!(root.join(std::ffi::OsStr::from_bytes(b"\xff\n")).is_file());
    image(world, &["rm", "oci:layout"]).run().ok();
    assert_prunes_to_nothing(world);
}

fn each_compression_gives_the_same_files(world: &World) {
    let content = noise(700_001, 1);
    let whole = Layer::new().file("big", &content).tar();
    // As umoci has written them: with no padding and no end.
    let bare = whole[..512 + content.len()].to_vec();
    fn zstd(bytes: &[u8]) -> Vec<u8> {
        zstd::encode_all(bytes, 1).unwrap()
    }
    let compressors: [Compress; 5] = [
        <[u8]>::to_vec,
        gzip,
        zstd,
        // eStargz has many members, and zstd:chunked many frames, some to be skipped.
        |bytes| bytes.chunks(100_000).flat_map(gzip).collect(),
        |bytes| {
            bytes
                .chunks(100_000)
                .flat_map(zstd)
                .chain(*b"\x50\x2a\x4d\x18\x01\0\0\0x")
                .collect()
        },
    ];
    for compress in compressors {
        for archive in [&whole, &bare] {
            Image::of_archives([Vec::new(), archive.clone()], compress).save(world, "layout");
            let root = root_of(world, &pull(world, "oci:layout").ok());
            assert!(std::fs::read(root.join("big")).unwrap() == content);
            image(world, &["prune", "--all"]).run().ok();
        }
    }
}

fn every_tar_format_gives_the_same_files(world: &World) {
    let long = format!("{}/{}", "d".repeat(90), "é".repeat(40));
    world.write(format!("in/{long}"), "long");
    world
        .host("cd in; echo a >a; ln a b; ln -s a c; truncate -s 1M holes; echo end >>holes")
        .ok();
    for options in [
        "--format=gnu --sparse",
        "--format=pax --pax-option=comment=x",
        "--format=ustar",
    ] {
        world
            .host(&format!("tar {options} -cf layer.tar -C in ."))
            .ok();
        Image::of_archives([std::fs::read(world.path("layer.tar")).unwrap()], gzip)
            .save(world, "layout");
        let root = root_of(world, &pull(world, "oci:layout").ok());
        assert!(tree(&root) == tree(&world.path("in")), "{options}");
    }
}

fn only_files_have_content(world: &World) {
    let mut layer = Layer::new().file("a", "1");
    for (kind, path, size) in [
        (EntryType::Directory, "b", 1024),
        (EntryType::Link, "c", 1),
        (EntryType::Symlink, "d", 1),
        (EntryType::Fifo, "e", 4096),
    ] {
        let header_end = layer.0.len() + 512;
        layer = layer.entry(kind, 0o755, path, "a", &vec![0; size]);
        layer.0.truncate(header_end);
        layer = layer.file(format!("{path}-next"), "");
    }
    assert_tree(
        world,
        &[layer],
        "a 1, b /, b-next , c 1, c-next , d -> a, d-next , e , e-next ",
    );
}

fn pax_records_may_hold_line_breaks(world: &World) {
    let both = [
        "29 SCHILY.xattr.user.note=x\n\n",
        "14 path=whole\n",
        "16 linkpath=a\nb\n",
    ]
    .concat();
    let layer = Layer::new()
        .file("padded", "1")
        .extended("path", "a\nb")
        .file("cut", "2")
        .entry(EntryType::XHeader, 0, "pax", "", both.as_bytes())
        .symlink("cut-too", "cut");
    assert_tree(world, &[layer], "a\nb 2, padded 1, whole -> a\nb");
}

#[derive(Clone, Debug)]
enum Change {
    File,
    Directory,
    /// To where nothing is.
    Symlink,
    /// To the file with this number among those there are.
    HardLink(usize),
    Whiteout,
    Opaque,
}

/// Applies a layer to the model as the specification words it, and returns the layer.
fn apply(
    model: &mut BTreeMap<String, String>,
    number: usize,
    changes: &[(String, Change)],
) -> Layer {
    let is_below = |path: &str, directory: &str| path.starts_with(&format!("{directory}/"));
    for (path, change) in changes {
        match change {
            Change::Whiteout => model.retain(|other, _| other != path && !is_below(other, path)),
            Change::Opaque => model.retain(|other, _| !is_below(other, path)),
            _ => {}
        }
    }
    let mut layer = Layer::new();
    for (index, (path, change)) in changes.iter().enumerate() {
        let (parent, name) = path.split_at(path.len() - 1);
        let what;
        (layer, what) = match change {
            Change::Whiteout => (layer.file(format!("{parent}.wh.{name}"), ""), None),
            Change::Opaque => (layer.file(format!("{path}/.wh..wh..opq"), ""), None),
            Change::File => (
                layer.file(path, format!("{number}.{index}")),
                Some(format!("{number}.{index}")),
            ),
            Change::Directory => (layer.directory(path), Some("/".to_owned())),
            Change::Symlink => (
                layer.symlink(path, "../nowhere"),
                Some("-> ../nowhere".to_owned()),
            ),
            Change::HardLink(choice) => {
                let outlasts = |other: &str| !is_below(other, path) && !is_below(path, other);
                match model
                    .iter()
                    .filter(|(other, what)| *what != "/" && outlasts(other))
                    .cycle()
                    .nth(*choice)
                {
                    Some((target, what)) => (layer.hard_link(path, target), Some(what.clone())),
                    None => (layer, None),
                }
            }
        };
        if let Some(what) = what {
            model.extend(
                path.match_indices('/')
                    .map(|(end, _)| (path[..end].to_owned(), "/".to_owned())),
            );
            model.retain(|other, _| what == "/" || !is_below(other, path));
            model.insert(path.clone(), what);
        }
    }
    layer
}

fn random_stacks_match_a_model(world: &World) {
    let change = prop_oneof![
        3 => Just(Change::File),
        2 => Just(Change::Directory),
        1 => Just(Change::Symlink),
        2 => (0..9usize).prop_map(Change::HardLink),
        2 => Just(Change::Whiteout),
        1 => Just(Change::Opaque),
    ];

    let path = (
        text_of(&["a", "b", "c"], 1..2),
        text_of(&["/a", "/b"], 0..3),
    )
        .prop_map(|(first, rest)| first + &rest);
    let layer = prop::collection::vec((path, change), 0..9);
    for_each_sample(80, prop::collection::vec(layer, 0..8), |stack| {
        let mut model = BTreeMap::new();
        let layers: Vec<Layer> = stack
            .iter()
            .enumerate()
            .map(|(number, changes)| apply(&mut model, number, changes))
            .collect();
        assert_eq!(tree(&imported(world, &layers)), model, "{stack:?}");
    });
    image(world, &["prune", "--all"]).run().ok();
    assert_prunes_to_nothing(world);
}
