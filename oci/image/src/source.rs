//! Reading an image's blobs, in the same way from a registry, a layout or an archive.

use std::io::Read;

use orka_host::user_file::read_to_limit;

use crate::documents::{CONFIG_TYPES, Configuration, Descriptor, Manifest, choose};
use crate::error::{Context, Result, refuse};
use crate::limits::{self, Budget};
use crate::platform::this_machine;
use crate::{Digest, Platform, Progress};

pub type Stream<'a> = Box<dyn Read + Send + 'a>;

pub trait Source: Sync {
    fn open(&self, blob: &Blob) -> Result<Stream<'_>>;

    /// Whether it is a registry that has answered so far with none of the user's logins.
    fn is_anonymous(&self) -> bool {
        false
    }
}

pub struct Blob {
    /// The path below the repository's URL, or within the layout or archive.
    pub path: String,
    /// `None` in Docker's archives, whose layers are checked by diff id alone.
    pub digest: Option<Digest>,
    pub size: u64,
}

/// The blobs of one image.
pub struct ImageBlobs {
    pub id: Digest,
    pub config: Blob,
    pub layers: Vec<Blob>,
}

/// Where a source keeps a manifest, and where any other blob.
pub struct Prefixes {
    pub manifests: &'static str,
    pub blobs: &'static str,
}

impl Blob {
    pub fn described(prefix: &str, descriptor: &Descriptor) -> Result<Self> {
        let digest: Digest = descriptor.digest.parse()?;
        Ok(Self {
            path: format!("{prefix}{}", digest.hex()),
            digest: Some(digest),
            size: descriptor.size,
        })
    }

    /// Reads a small blob, such as a manifest, and checks its digest.
    pub fn read(&self, source: &dyn Source) -> Result<Vec<u8>> {
        let read = || -> Result<Vec<u8>> {
            let bytes = read_to_limit(source.open(self)?, self.size, limits::DOCUMENT_BYTES)?;
            if let Some(digest) = &self.digest {
                digest.check(&Digest::of(&bytes))?;
            }
            Ok(bytes)
        };
        read().context(&self.path)
    }
}

impl ImageBlobs {
    /// Follows a manifest or an index to the image for `platform`.
    pub fn resolve(
        source: &dyn Source,
        prefixes: &Prefixes,
        mut document: Vec<u8>,
        platform: &Platform,
    ) -> Result<Self> {
        for _ in 0..=limits::NESTED_INDEXES {
            let manifest: Manifest =
                serde_json::from_slice(&document).context("its manifest is not valid")?;
            match (manifest.manifests, manifest.config) {
                (Some(mut entries), None) => {
                    entries.retain(Descriptor::leads_to_image);
                    document = Blob::described(prefixes.manifests, choose(&entries, platform)?)?
                        .read(source)?;
                }
                (None, Some(config)) => {
                    return Self::new(prefixes.blobs, &config, &manifest.layers);
                }
                _ => refuse!(
                    "its manifest is neither OCI's nor Docker's schema 2; push it again with a current engine"
                ),
            }
        }
        refuse!(
            "its indexes are nested beyond the limit of {}",
            limits::NESTED_INDEXES
        )
    }

    /// Parses the image's configuration, and checks that the image can be used here and is within
    /// the limits.
    pub fn parse_configuration(
        &self,
        document: &[u8],
        progress: &dyn Progress,
    ) -> Result<Configuration> {
        let configuration: Configuration =
            serde_json::from_slice(document).context("its configuration is not valid")?;
        if !["layers", ""].contains(&configuration.rootfs.kind.as_str()) {
            refuse!(
                "its root filesystem is of type {:.80?}, not \"layers\"",
                configuration.rootfs.kind
            );
        }
        let (platform, count) = (&configuration.platform, configuration.rootfs.diff_ids.len());
        if !["linux", ""].contains(&platform.os.as_str()) {
            refuse!("it is an image for {}, not Linux", platform.os);
        }
        if ![this_machine(), ""].contains(&platform.architecture.as_str()) {
            progress.note(&format!(
                "the image is for {:?} and this machine is {:?}; it may need an emulator",
                platform.architecture,
                this_machine()
            ));
        }
        if count != self.layers.len() {
            refuse!(
                "its manifest lists {} layers and its configuration {count}",
                self.layers.len()
            );
        }
        if count > limits::LAYERS {
            refuse!(
                "its {count} layers are over the limit of {}",
                limits::LAYERS
            );
        }
        let budget = Budget::bytes();
        for layer in &self.layers {
            budget.spend(layer.size)?;
        }
        Ok(configuration)
    }

    fn new(prefix: &str, config: &Descriptor, layers: &[Descriptor]) -> Result<Self> {
        if !CONFIG_TYPES.contains(&config.media_type.as_str()) {
            refuse!("it is not a container image, but {}", config.media_type);
        }
        if layers
            .iter()
            .any(|layer| layer.media_type.ends_with("+encrypted"))
        {
            refuse!("its layers are encrypted; decrypt it first, for example with skopeo");
        }
        Ok(Self {
            id: config.digest.parse()?,
            config: Blob::described(prefix, config)?,
            layers: (layers.iter().map(|layer| Blob::described(prefix, layer)))
                .collect::<Result<_>>()?,
        })
    }
}
