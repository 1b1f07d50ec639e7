//! The store's layout, and finding images in it.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::documents::Configuration;
use crate::error::{Context, Result, if_present, refuse};
use crate::lease::{Draft, Lease};
use crate::local::{self, Files};
use crate::registry::Registry;
use crate::source::Source;
use crate::{Config, Digest, Image, Progress, Reference, entries};

const FORMAT_FILE: &str = "format";
const FORMAT: &str = "1";

// In an image's directory.
pub const ROOT: &str = "root";
pub const CONFIG: &str = "config.json";
pub const SIZE: &str = "size";
/// Also in a layer's: the boot in which it is known to be whole.
pub const BOOT: &str = "boot";
/// In a layer's: it is there if a registry sent the layer with no login.
pub const PUBLIC: &str = "public";
/// In place of a boot's id, for what has reached the disk.
pub const EVERY_BOOT: &[u8] = b"every";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Names,
    Images,
    Layers,
    Drafts,
}

impl Area {
    pub fn name(self) -> &'static str {
        match self {
            Self::Names => "names",
            Self::Images => "images",
            Self::Layers => "layers",
            Self::Drafts => "tmp",
        }
    }
}

/// What a name stands for.
#[derive(PartialEq, Eq, Deserialize, Serialize)]
pub struct Record {
    pub name: String,
    pub id: Digest,
    /// Of the archive that it was read from.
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
        Ok(Self { directory })
    }

    /// The image, pulled only if it is absent. Files that have changed are read again.
    pub fn get(&self, reference: &Reference, progress: &dyn Progress) -> Result<Image> {
        self.find(reference)?
            .map_or_else(|| self.pull(reference, progress), Ok)
    }

    /// The image, if it is present and current.
    pub fn find(&self, reference: &Reference) -> Result<Option<Image>> {
        let is_current = |record: &Record| match reference {
            Reference::Remote(_) => true,
            Reference::Local(local) => {
                record.stamp.is_some() && record.stamp == local::stamp(&local.path)
            }
        };
        self.record(&reference.to_string())?
            .filter(is_current)
            .map_or(Ok(None), |record| self.image(&record.id))
    }

    /// The image that `reference` stands for now. Layers that are present are not stored again.
    pub fn pull(&self, reference: &Reference, progress: &dyn Progress) -> Result<Image> {
        let pull = || -> Result<Image> {
            let (image, stamp, is_open) = match reference {
                Reference::Remote(remote) => {
                    let registry = Registry::connect(remote, false, progress)?;
                    let recipe = registry.recipe()?;
                    if registry.is_open() {
                        self.demand_proof(&registry, &recipe, progress)?;
                    }
                    let image = self.obtain(&registry, &recipe, progress)?;
                    (image, None, registry.is_open())
                }
                Reference::Local(local) => {
                    let stamp = local::stamp(&local.path);
                    let files = Files::open(local, || self.spool())?;
                    (
                        self.obtain(&files, &files.recipe(local)?, progress)?,
                        stamp,
                        false,
                    )
                }
            };
            let name = reference.to_string();
            let was_public = |old: Record| old.public && old.id == image.id;
            self.write_record(&Record {
                public: is_open || self.record(&name)?.is_some_and(was_public),
                name,
                id: image.id.clone(),
                stamp,
            })?;
            Ok(image)
        };
        pull().context(format_args!("cannot pull {reference}"))
    }

    /// `None` if it is absent or damaged.
    pub(crate) fn image(&self, id: &Digest) -> Result<Option<Image>> {
        let path = self.path(Area::Images, id);
        let Some(lease) = Lease::shared(&path).at(&path)? else {
            return Ok(None);
        };
        let Some(configuration) = self.configuration(id)? else {
            return Ok(None);
        };
        let boot = fs::read(path.join(BOOT)).ok();
        if !boot
            .as_ref()
            .is_some_and(|boot| boot == EVERY_BOOT || *boot == boot_id())
        {
            // Release 0.1.0 did not wait for the disk. A layer that has been fetched again since
            // then no longer has the files that this root links to.
            let written = |file: PathBuf| file.metadata().and_then(|file| file.modified()).ok();
            let is_whole = |layer: PathBuf| {
                entries::is_whole(&layer)
                    && (boot.is_none()
                        || written(layer.join(entries::FILE_NAME)) <= written(path.join(CONFIG)))
            };
            let mut layers = configuration.rootfs.diff_ids.iter();
            if !layers.all(|layer| is_whole(self.path(Area::Layers, layer))) {
                return Ok(None);
            }
            // If this fails, the next use checks again.
            let _ = fs::write(path.join(BOOT), boot_id());
        }
        Ok(Some(leased(id.clone(), configuration.config, lease)))
    }

    /// Those that any of `images` is made of.
    pub(crate) fn layers_of(&self, images: &[Digest]) -> Result<HashSet<Digest>> {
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
        for area in [Area::Names, Area::Images, Area::Layers, Area::Drafts] {
            let made = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(self.area(area));
            made.context(format_args!(
                "cannot make the image store {}",
                self.directory.display()
            ))?;
        }
        // A link appears whole or not at all.
        match rustix::fs::symlink(FORMAT, self.directory.join(FORMAT_FILE)) {
            Err(rustix::io::Errno::EXIST) => {}
            other => other.at(&self.directory)?,
        }
        self.remove_drafts()
    }

    pub(crate) fn record(&self, name: &str) -> Result<Option<Record>> {
        read_record(&self.name_path(name))
    }

    pub(crate) fn write_record(&self, record: &Record) -> Result<()> {
        let path = self.name_path(&record.name);
        if read_record(&path)?.as_ref() == Some(record) {
            return Ok(());
        }
        let draft = self.scratch()?;
        let file = draft.lease().path.join("record");
        fs::write(&file, serde_json::to_vec(record)?).at(&file)?;
        fs::rename(&file, &path).at(&path)
    }

    /// A file that has no name.
    fn spool(&self) -> Result<File> {
        self.prepare()?;
        let draft = self.scratch()?;
        let path = draft.lease().path.join("archive");
        File::create_new(&path).at(&path)
    }

    fn scratch(&self) -> Result<Draft> {
        let path = self
            .area(Area::Drafts)
            .join(format!("process-{}", std::process::id()));
        Draft::begin(&path, || ()).at(&path)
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

pub fn leased(id: Digest, config: Config, lease: Lease) -> Image {
    Image {
        id,
        config,
        root: lease.path.join(ROOT),
        _lease: lease,
    }
}

pub fn read_record(path: &Path) -> Result<Option<Record>> {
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
