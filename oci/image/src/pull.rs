//! Turning a reference into an image in the store.
//!
//! For example, a pull of `alpine:3` takes these steps:
//!
//! 1. `registry` fetches the manifest for this machine, which lists the image's blobs.
//! 2. If no login was needed, `public` checks that the registry really has those blobs.
//! 3. `build` unpacks the layers that the store lacks, and applies all layers to a new root.
//! 4. A record maps the name `docker.io/library/alpine:3` to the image's id.
//!
//! For a layout or an archive, `local` takes the place of the first two steps.

use std::fs::File;

use crate::error::{Context, Result};
use crate::local::{self, Files};
use crate::registry::Registry;
use crate::source::Source;
use crate::store::{NameRecord, Store};
use crate::{Image, Progress, Reference};

impl Store {
    /// The image, pulled only if it is absent. Files that have changed are read again.
    pub fn get(&self, reference: &Reference, progress: &dyn Progress) -> Result<Image> {
        self.find(reference)?
            .map_or_else(|| self.pull(reference, progress), Ok)
    }

    /// The image, if it is present and current.
    pub fn find(&self, reference: &Reference) -> Result<Option<Image>> {
        let is_current = |record: &NameRecord| match reference {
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
            let (image, stamp, is_anonymous) = match reference {
                Reference::Remote(remote) => {
                    let registry = Registry::connect(remote, false, progress)?;
                    let image = self.pull_from(&registry, progress)?;
                    (image, None, registry.is_anonymous())
                }
                Reference::Local(local) => {
                    let stamp = local::stamp(&local.path);
                    let files = Files::open(local, || self.spool())?;
                    (
                        self.find_or_build(&files, &files.blobs(local)?, None, progress)?,
                        stamp,
                        false,
                    )
                }
            };
            let name = reference.to_string();
            let was_public = |old: NameRecord| old.public && old.id == image.id;
            self.write_record(&NameRecord {
                public: is_anonymous || self.record(&name)?.is_some_and(was_public),
                name,
                id: image.id.clone(),
                stamp,
            })?;
            Ok(image)
        };
        pull().context(format_args!("cannot pull {reference}"))
    }

    /// The image that `registry` serves now. If no login was needed, it is verified to be public.
    pub(crate) fn pull_from(
        &self,
        registry: &Registry<'_>,
        progress: &dyn Progress,
    ) -> Result<Image> {
        let blobs = registry.blobs()?;
        let document = match registry.is_anonymous() {
            true => self.verify_public(registry, &blobs, progress)?,
            false => None,
        };
        self.find_or_build(registry, &blobs, document, progress)
    }

    /// A temporary file in the store, which is unlinked before it is returned.
    fn spool(&self) -> Result<File> {
        self.prepare()?;
        let staging = self.staging_of_process()?;
        let path = staging.lock().path.join("archive");
        File::create_new(&path).at(&path)
    }
}
