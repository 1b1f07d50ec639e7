//! Layers and images, built by hand so that they can also be wrong.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::support::World;

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const MTIME: u64 = 1_000_000_000;

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

pub type Compress = fn(&[u8]) -> Vec<u8>;

/// A tar archive, without the blocks that end one.
#[derive(Clone, Default)]
pub struct Layer(pub Vec<u8>);

impl Layer {
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks nothing, unlike the tar crate's builder.
    pub fn entry(
        mut self,
        kind: EntryType,
        mode: u32,
        path: impl AsRef<[u8]>,
        target: &str,
        content: &[u8],
    ) -> Self {
        let (path, mut header) = (path.as_ref(), Header::new_gnu());
        let fields = header.as_old_mut();
        for (text, field, long) in [
            (path, &mut fields.name, EntryType::GNULongName),
            (
                target.as_bytes(),
                &mut fields.linkname,
                EntryType::GNULongLink,
            ),
        ] {
            match field.get_mut(..text.len()) {
                Some(field) => field.copy_from_slice(text),
                None => self = self.entry(long, 0, "long", "", text),
            }
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(7);
        header.set_gid(7);
        header.set_mtime(MTIME);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn file(self, path: impl AsRef<[u8]>, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, 0o644, path, "", content.as_ref())
    }

    pub fn directory(self, path: &str) -> Self {
        self.entry(EntryType::Directory, 0o755, path, "", b"")
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, 0o777, path, target, b"")
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, 0o644, path, target, b"")
    }

    /// A PAX record for the next entry.
    pub fn extended(self, key: &str, value: &str) -> Self {
        let rest = format!(" {key}={value}\n");
        let length = (rest.len()..).find(|length| length.to_string().len() + rest.len() == *length);
        self.entry(
            EntryType::XHeader,
            0,
            "pax",
            "",
            format!("{}{rest}", length.unwrap()).as_bytes(),
        )
    }

    pub fn tar(&self) -> Vec<u8> {
        [&self.0[..], &[0; 1024]].concat()
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn digest(bytes: &[u8]) -> String {
    let sum = ring::digest::digest(&ring::digest::SHA256, bytes);
    sum.as_ref()
        .iter()
        .fold("sha256:".to_owned(), |text, byte| {
            format!("{text}{byte:02x}")
        })
}

/// Bytes that do not compress.
pub fn noise(length: usize, mut seed: u64) -> Vec<u8> {
    let next = |_| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 56) as u8
    };
    (0..length).map(next).collect()
}

#[derive(Clone)]
pub struct Image {
    pub config: Value,
    /// As they are sent.
    pub layers: Vec<Vec<u8>>,
}

impl Image {
    pub fn new(layers: &[Layer]) -> Self {
        Self::of_archives(layers.iter().map(Layer::tar), gzip)
    }

    pub fn of_archives(archives: impl IntoIterator<Item = Vec<u8>>, compress: Compress) -> Self {
        let (ids, layers): (Vec<String>, _) = archives
            .into_iter()
            .map(|tar| (digest(&tar), compress(&tar)))
            .unzip();
        let config = json!({
            "os": "linux",
            "architecture": ARCHITECTURE,
            "config": {"Env": ["PATH=/bin"], "Entrypoint": null, "Cmd": ["sh"], "WorkingDir": "/work"},
            "rootfs": {"type": "layers", "diff_ids": ids},
        });
        Self { config, layers }
    }

    pub fn id(&self) -> String {
        digest(self.config.to_string().as_bytes())
    }

    pub fn manifest(&self) -> Vec<u8> {
        let config = descriptor(
            "application/vnd.oci.image.config.v1+json",
            self.config.to_string().as_bytes(),
        );
        let layer =
            |blob: &Vec<u8>| descriptor("application/vnd.oci.image.layer.v1.tar+gzip", blob);
        let layers: Value = self.layers.iter().map(layer).collect();
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers})
            .to_string()
            .into()
    }

    /// By digest, with the manifest.
    pub fn blobs(&self) -> BTreeMap<String, Vec<u8>> {
        let documents = [self.manifest(), self.config.to_string().into()];
        self.layers
            .iter()
            .cloned()
            .chain(documents)
            .map(|blob| (digest(&blob), blob))
            .collect()
    }

    /// As the only image of an OCI layout.
    pub fn save(&self, world: &World, directory: &str) {
        for (digest, blob) in self.blobs() {
            world.write(blob_path(directory, &digest), blob);
        }
        world.write(
            format!("{directory}/oci-layout"),
            r#"{"imageLayoutVersion": "1.0.0"}"#,
        );
        world.write(
            format!("{directory}/index.json"),
            index([descriptor(MANIFEST, &self.manifest())]),
        );
    }

    /// Its entry in an index.
    pub fn for_platform(&self, os: &str, architecture: &str) -> Value {
        let mut entry = descriptor(MANIFEST, &self.manifest());
        entry["platform"] = json!({"os": os, "architecture": architecture});
        entry
    }
}

pub fn blob_path(layout: &str, digest: &str) -> String {
    format!("{layout}/blobs/{}", digest.replace(':', "/"))
}

pub fn descriptor(kind: &str, blob: &[u8]) -> Value {
    json!({"mediaType": kind, "digest": digest(blob), "size": blob.len()})
}

pub fn index(entries: impl IntoIterator<Item = Value>) -> Vec<u8> {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": Value::from_iter(entries)})
        .to_string()
        .into()
}
