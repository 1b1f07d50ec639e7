//! Images in files: OCI layouts, and OCI's and Docker's archives.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use orka_host::user_file::read_to_limit;
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;

use crate::archive::Archive;
use crate::documents::{Descriptor, Manifest, choose, or_default};
use crate::error::{Context, Result, if_present, refuse};
use crate::limits::{self, Budget};
use crate::source::{Blob, ImageBlobs, Prefixes, Source, Stream};
use crate::stream::{Compression, Watched, decompressed};
use crate::{Digest, Format, Local, Platform, Remote};

const BLOBS: &str = "blobs/sha256/";

/// Where Podman, Docker and Apple's `container` put an image's name or tag in an index.
const NAME_ANNOTATIONS: [&str; 3] = [
    "org.opencontainers.image.ref.name",
    "io.containerd.image.name",
    "com.apple.containerization.image.name",
];

pub enum Files {
    Directory(PathBuf),
    Archive(Archive),
}

/// The images that the files hold.
enum List {
    Index(Vec<Descriptor>),
    Saved(Vec<DockerManifestEntry>),
}

/// An entry of `manifest.json` in Docker's archives.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifestEntry {
    config: String,
    #[serde(default, deserialize_with = "or_default")]
    repo_tags: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    layers: Vec<String>,
}

/// A value that changes whenever the archive at `path` does. It is `None` for a pipe or a
/// directory.
pub fn stamp(path: &Path) -> Option<String> {
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    let (inode, size) = (file.ino(), file.size());
    Some(format!(
        "{}:{inode}:{size}:{}.{}",
        file.dev(),
        file.ctime(),
        file.ctime_nsec()
    ))
}

impl Files {
    /// A compressed or piped archive is first copied to a file from `spool`.
    pub fn open(local: &Local, spool: impl FnOnce() -> Result<File>) -> Result<Self> {
        match (local.format, local.path.metadata()?.is_dir()) {
            (Format::OciLayout, true) => return Ok(Self::Directory(local.path.clone())),
            (Format::OciLayout, false) => {
                refuse!("it is not a directory; for a file, write oci-archive: or docker-archive:")
            }
            (_, true) => refuse!("it is a directory; for an OCI layout, write oci:"),
            (_, false) => {}
        }
        Self::of_archive(File::open(&local.path)?, spool)
    }

    pub fn of_archive(mut file: File, spool: impl FnOnce() -> Result<File>) -> Result<Self> {
        let mut start = [0; Compression::MAGIC_BYTES];
        let can_seek = file.metadata()?.is_file() && file.read_at(&mut start, 0).is_ok();
        if !can_seek || Compression::of(&start)? != Compression::None {
            let (mut copy, budget) = (spool()?, Budget::bytes());
            let spend = |bytes: &[u8]| budget.spend(bytes.len() as u64);
            io::copy(&mut Watched(decompressed(file)?, spend), &mut copy)?;
            copy.rewind()?;
            file = copy;
        }
        Archive::index(file).map(Self::Archive)
    }

    /// The image with the `wanted` name, or the only one.
    pub fn blobs(
        &self,
        format: Format,
        wanted: Option<&str>,
        platform: &Platform,
    ) -> Result<ImageBlobs> {
        match self.list(format)? {
            List::Index(entries) => self.indexed(entries, wanted, platform),
            List::Saved(images) => self.only_saved(images, wanted),
        }
    }

    /// Every image, with its names.
    pub fn every_image(&self, format: Format) -> Result<Vec<(ImageBlobs, Vec<String>)>> {
        match self.list(format)? {
            List::Saved(images) => (select(images, None, |_| Vec::new())?.into_iter())
                .map(|image| Ok((self.saved(&image)?, image.repo_tags)))
                .collect(),
            List::Index(entries) => {
                // Entries with the same names and a platform each are one image.
                let mut images = BTreeMap::<_, Vec<_>>::new();
                for entry in select(entries, None, names)? {
                    let own = entry.platform.is_none().then(|| entry.digest.clone());
                    images.entry((names(&entry), own)).or_default().push(entry);
                }
                let platform = Platform::of_this_machine();
                let image = |((names, _), mut entries): (_, Vec<Descriptor>)| {
                    if let [only] = &mut entries[..] {
                        only.platform = None;
                    }
                    Ok((self.indexed(entries, None, &platform)?, names))
                };
                images.into_iter().map(image).collect()
            }
        }
    }

    fn list(&self, format: Format) -> Result<List> {
        // Recent Docker writes both lists, and people cannot tell which kind they were handed.
        let mut lists = ["index.json", "manifest.json"];
        if format == Format::DockerArchive {
            lists.reverse();
        }
        for list in lists {
            let Some((size, file)) = if_present(self.file(list)).context(list)? else {
                continue;
            };
            let bytes = read_to_limit(file, size, limits::DOCUMENT_BYTES).context(list)?;
            if list == "manifest.json" {
                return Ok(List::Saved(serde_json::from_slice(&bytes).context(list)?));
            }
            let index: Manifest = serde_json::from_slice(&bytes).context(list)?;
            let mut entries = index.manifests.unwrap_or_default();
            entries.retain(Descriptor::leads_to_image);
            return Ok(List::Index(entries));
        }
        refuse!(
            "it has no {}; write it with `podman save`, `docker save` or `container image save`",
            lists[0]
        )
    }

    fn indexed(
        &self,
        entries: Vec<Descriptor>,
        wanted: Option<&str>,
        platform: &Platform,
    ) -> Result<ImageBlobs> {
        let entries = select(entries, wanted, names)?;
        let first = choose(&entries, platform)?;
        let is_another_image = |entry: &Descriptor| {
            entry.digest != first.digest
                && (entry.platform.is_none() || names(entry) != names(first))
        };
        if wanted.is_none() && entries.iter().any(is_another_image) {
            return several(entries.iter().flat_map(names));
        }
        let prefixes = Prefixes {
            manifests: BLOBS,
            blobs: BLOBS,
        };
        ImageBlobs::resolve(
            self,
            &prefixes,
            Blob::described(BLOBS, first)?.read(self)?,
            platform,
        )
    }

    fn only_saved(
        &self,
        images: Vec<DockerManifestEntry>,
        wanted: Option<&str>,
    ) -> Result<ImageBlobs> {
        let images = select(images, wanted, |image| image.repo_tags.clone())?;
        let [image] = images.as_slice() else {
            return several(images.into_iter().flat_map(|image| image.repo_tags));
        };
        self.saved(image)
    }

    fn saved(&self, image: &DockerManifestEntry) -> Result<ImageBlobs> {
        let blob = |path: &String| -> Result<Blob> {
            // These paths are followed only within an archive. In a directory they could lead to
            // the caller's other files.
            let Self::Archive(archive) = self else {
                refuse!("it has no index.json; write it with `podman save --format oci-dir`");
            };
            let size = archive.open(path).context(path)?.size;
            // Docker and Podman name the configuration, and only that reliably, by its digest.
            let stem = Path::new(path).file_stem().and_then(|stem| stem.to_str());
            let digest = stem
                .filter(|_| *path == image.config)
                .and_then(Digest::from_hex);
            Ok(Blob {
                path: path.clone(),
                digest,
                size,
            })
        };
        let config = blob(&image.config)?;
        Ok(ImageBlobs {
            id: Digest::of(&config.read(self)?),
            config,
            layers: image.layers.iter().map(blob).collect::<Result<_>>()?,
        })
    }

    fn file(&self, name: &str) -> io::Result<(u64, Stream<'_>)> {
        match self {
            Self::Archive(archive) => {
                let section = archive.open(name)?;
                Ok((section.size, Box::new(section)))
            }
            Self::Directory(directory) => {
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                let file = File::from(rustix::fs::open(
                    directory.join(name),
                    flags,
                    Mode::empty(),
                )?);
                let metadata = file.metadata()?;
                if !metadata.is_file() {
                    return Err(io::Error::other("it is not a regular file"));
                }
                Ok((metadata.len(), Box::new(file)))
            }
        }
    }
}

impl Source for Files {
    fn open(&self, blob: &Blob) -> Result<Stream<'_>> {
        Ok(self.file(&blob.path)?.1)
    }
}

fn names(entry: &Descriptor) -> Vec<String> {
    let found = NAME_ANNOTATIONS
        .iter()
        .filter_map(|&key| entry.annotations.get(key));
    found.cloned().collect()
}

/// The `images` that have the `wanted` name. It is an error if there are none.
fn select<T>(
    mut images: Vec<T>,
    wanted: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
) -> Result<Vec<T>> {
    if images.is_empty() {
        refuse!("it holds no image");
    }
    let Some(wanted) = wanted else {
        return Ok(images);
    };
    let all: Vec<String> = images.iter().flat_map(&names).collect();
    let full = Remote::parse(wanted).ok();
    let is_wanted =
        |name: &String| name == wanted || (full.is_some() && Remote::parse(name).ok() == full);
    images.retain(|image| names(image).iter().any(is_wanted));
    if images.is_empty() {
        refuse!(
            "it holds no image named {wanted}; it has [{}]",
            all.join(", ")
        );
    }
    Ok(images)
}

fn several(names: impl Iterator<Item = String>) -> Result<ImageBlobs> {
    let names: Vec<String> = names.collect();
    refuse!(
        "it holds several images; add :NAME to the path, with one of [{}]",
        names.join(", ")
    )
}
