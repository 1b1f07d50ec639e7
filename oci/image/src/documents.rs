//! The parts that we use of indexes, manifests and configurations, in OCI's and Docker's form.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use crate::error::{Result, refuse};
use crate::{Digest, Platform};

/// The media types of the indexes and manifests that we can read.
pub(crate) const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

pub(crate) const CONFIG_TYPES: [&str; 4] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    // Early Docker releases wrote these two.
    "application/octet-stream",
    "",
];

/// Refuses an index that is served as a manifest, and the reverse. Any other difference changes
/// nothing in how it is read, and containerd allows it, so registries may rely on that.
pub(crate) fn check_content_type(document: &[u8], content_type: &str) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Typed {
        media_type: String,
    }
    let is_index = |name: &str| {
        let known = MANIFEST_TYPES
            .iter()
            .find(|known| known.eq_ignore_ascii_case(name))?;
        Some(known.contains(".index.") || known.contains(".list."))
    };
    let served = content_type.split(';').next().unwrap_or_default().trim();
    if let Ok(Typed { media_type }) = serde_json::from_slice(document)
        && let (Some(said), Some(is)) = (is_index(served), is_index(&media_type))
        && said != is
    {
        refuse!(
            "it is {media_type}, but is served as {served}; push it again with a current engine"
        );
    }
    Ok(())
}

/// Reads `null` as the default value, since Go writes an empty list or map that way.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Reads a set, which Go writes as a map with empty values.
fn keys<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let map: BTreeMap<String, serde::de::IgnoredAny> = or_default(input)?;
    Ok(map.into_keys().collect())
}

/// How an image asks to be run. What it leaves out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    /// Each is `NAME=VALUE`.
    #[serde(deserialize_with = "or_default")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub entrypoint: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub cmd: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub working_dir: String,
    /// `USER[:GROUP]`, by name or id.
    #[serde(deserialize_with = "or_default")]
    pub user: String,
    /// The directories that it expects to write to.
    #[serde(deserialize_with = "keys")]
    pub volumes: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Configuration {
    #[serde(flatten)]
    pub platform: Platform,
    #[serde(default, deserialize_with = "or_default")]
    pub config: Config,
    pub rootfs: Rootfs,
}

#[derive(Deserialize)]
pub(crate) struct Rootfs {
    #[serde(default, rename = "type")]
    pub kind: String,
    /// The digests of the uncompressed layers, the lowest first.
    #[serde(default, deserialize_with = "or_default")]
    pub diff_ids: Vec<Digest>,
}

/// An index or a manifest. Older ones do not say which they are.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    #[serde(default, deserialize_with = "or_default")]
    pub layers: Vec<Descriptor>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    #[serde(default, deserialize_with = "or_default")]
    artifact_type: String,
    /// Not parsed yet, since an entry that we skip may use any algorithm.
    pub digest: String,
    pub size: u64,
    pub platform: Option<Platform>,
    #[serde(default, deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    /// An index may also list signatures, attestations and kinds of file that we do not know.
    pub fn leads_to_image(&self) -> bool {
        (self.media_type.is_empty() || MANIFEST_TYPES.contains(&self.media_type.as_str()))
            && CONFIG_TYPES.contains(&self.artifact_type.as_str())
            && !(self.annotations).contains_key("io.containerd.manifest.subject")
    }
}

/// The entry of an index that suits `wanted` best.
pub(crate) fn choose<'a>(entries: &'a [Descriptor], wanted: &Platform) -> Result<&'a Descriptor> {
    let ranked = entries
        .iter()
        .filter_map(|entry| Some((wanted.rank(entry.platform.as_ref())?, entry)));
    if let Some((_, best)) = ranked.min_by_key(|(rank, _)| *rank) {
        return Ok(best);
    }
    let platforms = entries.iter().filter_map(|entry| entry.platform.as_ref());
    let offered: Vec<String> = platforms
        .filter(|platform| platform.os != "unknown")
        .map(Platform::to_string)
        .collect();
    refuse!(
        "it has no image for {wanted}; it has [{}]",
        offered.join(", ")
    )
}
