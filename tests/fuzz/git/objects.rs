//! Objects as git stores them, with any content.

use std::io::Write;

pub fn deflated(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

pub fn sha1(content: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, content)
        .as_ref()
        .into()
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The name of a loose object, its file in a git directory, and that file's content.
pub fn loose(kind: &str, content: &[u8]) -> (String, String, Vec<u8>) {
    let whole = [format!("{kind} {}\0", content.len()).as_bytes(), content].concat();
    let id = hex(&sha1(&whole));
    let file = format!("objects/{}/{}", &id[..2], &id[2..]);
    (id, file, deflated(&whole))
}

pub fn commit(tree: &str, parents: &[&str]) -> String {
    let parents: String = parents.iter().map(|id| format!("parent {id}\n")).collect();
    format!("tree {tree}\n{parents}author a <a@b> 1 +0000\ncommitter a <a@b> 1 +0000\n\nmessage\n")
}

/// A tree in which each of `names` is the file `blob`.
pub fn tree(names: &str, blob: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&blob[at..at + 2], 16).unwrap();
    let id: Vec<u8> = (0..blob.len()).step_by(2).map(byte).collect();
    let entry = |name| [format!("100644 {name}\0").as_bytes(), &id].concat();
    names.split(' ').flat_map(entry).collect()
}
