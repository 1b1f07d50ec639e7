//! The store's layout on the disk, and reading names and images from it.
//!
//! | Directory | Holds |
//! |---|---|
//! | `names/` | A [`NameRecord`] for each name, in a file named by the name's hash |
//! | `images/` | For each image id, the configuration and the root directory |
//! | `layers/` | For each diff id, the layer's files and its list of entries |
//! | `tmp/` | Directories that are being built or removed |

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use orka_host::user_file::make_private_directory;
use serde::{Deserialize, Serialize};

use crate::documents::Configuration;
use crate::error::{Context, Result, if_present, refuse};
use crate::lock::{DirectoryLock, StagingDirectory};
use crate::{Digest, Image, Platform, entries};

const FORMAT_FILE: &str = "format";
const FORMAT: &str = "1";

// In an image's directory.
pub const ROOT: &str = "root";
pub const CONFIG: &str = "config.json";
pub const SIZE: &str = "size";
pub const ACCESS: &str = "access";
/// In an image's or a layer's directory: the id of the boot in which it is known to be complete.
pub const BOOT: &str = "boot";
/// In a layer's directory: this file exists if a registry sent the layer with no login.
pub const PUBLIC: &str = "public";
/// The content of [`BOOT`] for an image that has been synced, and so is complete in every boot.
pub const SYNCED: &[u8] = b"every";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Names,
    Images,
    Layers,
    Staging,
}

impl Area {
    pub fn name(self) -> &'static str {
        match self {
            Self::Names => "names",
            Self::Images => "images",
            Self::Layers => "layers",
            Self::Staging => "tmp",
        }
    }
}

/// The image that a name stands for.
#[derive(PartialEq, Eq, Deserialize, Serialize)]
pub struct NameRecord {
    pub name: String,
    pub id: Digest,
    /// Identifies the version of the archive that the image was read from, so that a change is
    /// noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// Whether a registry gave it out with no login.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub public: bool,
}

/// One user's images. Any number of processes may use it at once.
#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    /// The only kind of image to find or pull, if the user has named one.
    pub(crate) platform: Option<Platform>,
}

impl Store {
    /// Nothing is made in `directory` until an image is pulled.
    pub fn open(directory: PathBuf) -> Result<Self> {
        let format = if_present(fs::read_link(directory.join(FORMAT_FILE))).at(&directory)?;
        if let Some(format) = format.filter(|format| format != Path::new(FORMAT)) {
            refuse!(
                "the image store {} has format {}, and this release knows {FORMAT}; upgrade orka, or set XDG_DATA_HOME to another directory",
                directory.display(),
                format.display()
            );
        }
        let platform = None;
        Ok(Self {
            directory,
            platform,
        })
    }

    /// Has it find and pull only images for `platform`. By default it prefers this machine's.
    pub fn for_platform(self, platform: Option<Platform>) -> Self {
        Self { platform, ..self }
    }

    /// The platform to pick from an index.
    pub(crate) fn preferred_platform(&self) -> Platform {
        self.platform
            .clone()
            .unwrap_or_else(Platform::of_this_machine)
    }

    pub(crate) fn check_platform(&self, image: &Image) -> Result<()> {
        match &self.platform {
            Some(wanted) if wanted.architecture != image.platform.architecture => {
                refuse!("it is only for {}, not for {wanted}", image.platform)
            }
            _ => Ok(()),
        }
    }

    /// Locks and returns the image with this id, or `None` if it is absent or damaged.
    pub(crate) fn image(&self, id: &Digest) -> Result<Option<Image>> {
        let path = self.path(Area::Images, id);
        let Some(lock) = DirectoryLock::shared(&path).at(&path)? else {
            return Ok(None);
        };
        let Some(configuration) = self.configuration(id)? else {
            return Ok(None);
        };
        let boot = fs::read(path.join(BOOT)).ok();
        if !boot
            .as_ref()
            .is_some_and(|boot| boot == SYNCED || *boot == boot_id())
        {
            // Release 0.1.0 did not sync images, so a restart may have damaged this one. Its files
            // are hard links to its layers', so check those. A layer that is newer than the image
            // proves nothing, since the root links to the files of the older copy.
            let written = |file: PathBuf| file.metadata().and_then(|file| file.modified()).ok();
            let is_complete = |layer: PathBuf| {
                entries::is_complete(&layer)
                    && (boot.is_none()
                        || written(layer.join(entries::FILE_NAME)) <= written(path.join(CONFIG)))
            };
            let mut layers = configuration.rootfs.diff_ids.iter();
            if !layers.all(|layer| is_complete(self.path(Area::Layers, layer))) {
                return Ok(None);
            }
            // If this fails, the next use checks again.
            let _ = fs::write(path.join(BOOT), boot_id());
        }
        Ok(Some(locked_image(id.clone(), configuration, lock)))
    }

    /// The diff ids of the layers that any of `images` is made of.
    pub(crate) fn layers_of<'a>(
        &self,
        images: impl IntoIterator<Item = &'a Digest>,
    ) -> Result<HashSet<Digest>> {
        let mut layers = HashSet::new();
        for id in images {
            let image = self.configuration(id)?;
            layers.extend(image.into_iter().flat_map(|image| image.rootfs.diff_ids));
        }
        Ok(layers)
    }

    pub(crate) fn configuration(&self, id: &Digest) -> Result<Option<Configuration>> {
        read_json(&self.path(Area::Images, id).join(CONFIG))
    }

    /// Makes the store if need be, and clears away what killed processes left.
    pub(crate) fn prepare(&self) -> Result<()> {
        for area in [Area::Names, Area::Images, Area::Layers, Area::Staging] {
            make_private_directory(&self.area(area)).context(format_args!(
                "cannot make the image store {}",
                self.directory.display()
            ))?;
        }
        // A link appears whole or not at all.
        match rustix::fs::symlink(FORMAT, self.directory.join(FORMAT_FILE)) {
            Err(rustix::io::Errno::EXIST) => {}
            other => other.at(&self.directory)?,
        }
        // A leftover that resists is no reason to stop. A prune says what is wrong with it.
        let _ = self.remove_unused_staging();
        Ok(())
    }

    pub(crate) fn record(&self, name: &str) -> Result<Option<NameRecord>> {
        read_record(&self.name_path(name))
    }

    pub(crate) fn write_record(&self, record: &NameRecord) -> Result<()> {
        let path = self.name_path(&record.name);
        if read_record(&path)?.as_ref() == Some(record) {
            return Ok(());
        }
        let staging = self.staging_of_process()?;
        let file = staging.lock().path.join("record");
        fs::write(&file, serde_json::to_vec(record)?).at(&file)?;
        fs::rename(&file, &path).at(&path)
    }

    pub(crate) fn staging_of_process(&self) -> Result<StagingDirectory> {
        self.staging_named(&format!("process-{}", std::process::id()), || ())
    }

    /// Calls `waiting` if another process has a directory of this name.
    pub(crate) fn staging_named(&self, name: &str, waiting: impl Fn()) -> Result<StagingDirectory> {
        let path = self.area(Area::Staging).join(name);
        StagingDirectory::begin(&path, waiting).at(&path)
    }

    pub(crate) fn remove_unused_staging(&self) -> Result<()> {
        for path in self.paths(Area::Staging)? {
            if path.is_dir()
                && let Some(lock) = DirectoryLock::exclusive(&path).at(&path)?
            {
                lock.remove().at(&path)?;
            }
        }
        Ok(())
    }

    pub(crate) fn records(&self) -> Result<Vec<NameRecord>> {
        let paths = self.paths(Area::Names)?;
        paths
            .iter()
            .filter_map(|path| read_record(path).transpose())
            .collect()
    }

    pub(crate) fn digests(&self, area: Area) -> Result<Vec<Digest>> {
        let digest = |path: PathBuf| Digest::from_hex(path.file_name()?.to_str()?);
        Ok(self.paths(area)?.into_iter().filter_map(digest).collect())
    }

    pub(crate) fn paths(&self, area: Area) -> Result<Vec<PathBuf>> {
        let directory = self.area(area);
        let entries = if_present(fs::read_dir(&directory))
            .at(&directory)?
            .into_iter()
            .flatten();
        entries
            .map(|entry| Ok(entry.at(&directory)?.path()))
            .collect()
    }

    pub(crate) fn area(&self, area: Area) -> PathBuf {
        self.directory.join(area.name())
    }

    pub(crate) fn path(&self, area: Area, digest: &Digest) -> PathBuf {
        self.area(area).join(digest.hex())
    }

    pub(crate) fn name_path(&self, name: &str) -> PathBuf {
        self.path(Area::Names, &Digest::of(name.as_bytes()))
    }
}

pub fn locked_image(id: Digest, configuration: Configuration, lock: DirectoryLock) -> Image {
    Image {
        id,
        config: configuration.config,
        platform: configuration.platform,
        layers: configuration.rootfs.diff_ids,
        root: lock.path.join(ROOT),
        _lock: lock,
    }
}

pub fn read_record(path: &Path) -> Result<Option<NameRecord>> {
    read_json(path)
}

/// A file that a power cut has emptied counts as absent.
fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = if_present(fs::read(path)).at(path)?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

pub fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}
