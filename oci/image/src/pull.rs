//! Turning a reference into an image in the store.
//!
//! For example, a pull of `alpine:3` takes these steps:
//!
//! 1. `registry` fetches the manifest for this machine, which lists the image's blobs.
//! 2. If no login was needed, `public` checks that the registry really has those blobs.
//! 3. `build` unpacks the layers that the store lacks, and applies all layers to a new root.
//! 4. A record maps the name `docker.io/library/alpine:3` to the image's id.
//!
//! For a layout or an archive, `local` takes the place of the first two steps. For an image of
//! Podman's or Docker's, `engine` has that program write an archive.

use std::fs::File;
use std::path::Path;

use crate::error::{Context, Error, Result, refuse};
use crate::local::{self, Files};
use crate::registry::Registry;
use crate::source::{ImageBlobs, Source};
use crate::store::Store;
use crate::{Digest, Format, Image, InEngine, Local, Progress, Reference, Remote};

impl Store {
    /// The image, pulled only if it is absent. Files that have changed are read again.
    pub fn get(&self, reference: &Reference, progress: &dyn Progress) -> Result<Image> {
        self.find(reference)?
            .map_or_else(|| self.pull(reference, progress), Ok)
    }

    /// The image that `reference` stands for now. Layers that are present are not stored again.
    pub fn pull(&self, reference: &Reference, progress: &dyn Progress) -> Result<Image> {
        let name = self.name_of(reference);
        match reference {
            Reference::Remote(remote) if remote.is_surely_id() => {
                refuse!("no stored image has this id; `orka image ls` lists them")
            }
            Reference::Remote(remote) => self.pull_remote(remote, name, progress),
            Reference::Local(local) => self.pull_local(local, name, progress),
            Reference::InEngine(image) => {
                (image.id()).and_then(|id| self.pull_from_engine(image, &id, name, progress))
            }
        }
        .context(format_args!("cannot pull {reference}"))
    }

    fn pull_remote(&self, remote: &Remote, name: String, progress: &dyn Progress) -> Result<Image> {
        // A short name is looked for in Podman's store only if it was found there before.
        let was_in_podman = |name: &Remote| {
            let is_stored = |name: &Remote| self.record(&name.to_string()).ok().flatten();
            is_stored(remote).is_none() && is_stored(name).is_some_and(|old| old.stamp.is_some())
        };
        let built_here = remote.on_localhost().filter(was_in_podman);
        if let Some(image) = built_here.as_ref().unwrap_or(remote).in_podman()
            && let Ok(id) = image.id()
        {
            let name = built_here.map_or(name, |name| self.name_of(&Reference::Remote(name)));
            return self.pull_from_engine(&image, &id, name, progress);
        }
        let hint = |error| match remote.local_name() {
            Some(local) => Error::new(format_args!(
                "{error}; if the image was built on this machine, name it containers-storage:{local} for Podman's, or docker-daemon:{local} for Docker's"
            )),
            None => error,
        };
        let (registry, blobs) =
            Registry::open(remote, false, &self.preferred_platform(), progress).map_err(hint)?;
        let image = self.pull_from(&registry, &blobs, progress)?;
        self.check_platform(&image)?;
        self.keep_name(name, &image, None, registry.is_anonymous())?;
        Ok(image)
    }

    fn pull_local(&self, local: &Local, name: String, progress: &dyn Progress) -> Result<Image> {
        let stamp = local::stamp(&local.path);
        let files = Files::open(local, || self.spool())?;
        let blobs = files.blobs(
            local.format,
            local.name.as_deref(),
            &self.preferred_platform(),
        )?;
        let image = self.find_or_build(&files, &blobs, None, progress)?;
        self.check_platform(&image)?;
        // A stream cannot be read again, so its path is no use as a name.
        let is_stream = local.path == Path::new("/dev/stdin")
            || local.format != Format::OciLayout && stamp.is_none();
        let mut tags = Vec::new();
        if is_stream {
            let all = files
                .every_image(local.format)
                .unwrap_or_default()
                .into_iter();
            tags.extend(
                all.filter(|(one, _)| one.id == image.id)
                    .flat_map(|(_, tags)| tags),
            );
        }
        if self.adopt_names(&image, &tags)?.is_empty() {
            self.keep_name(name, &image, stamp, false)?;
        }
        Ok(image)
    }

    /// `id` is the engine's, which with containerd's store is not the configuration's digest.
    fn pull_from_engine(
        &self,
        source: &InEngine,
        id: &Digest,
        name: String,
        progress: &dyn Progress,
    ) -> Result<Image> {
        let image = match self.image(id)?.filter(|image| self.has_owners(image)) {
            Some(image) => image,
            None => {
                let files = source.save(id, || self.spool())?;
                let blobs = files.blobs(Format::DockerArchive, None, &self.preferred_platform())?;
                self.find_or_build(&files, &blobs, None, progress)?
            }
        };
        self.check_platform(&image)?;
        self.keep_name(name, &image, Some(id.hex().to_owned()), false)?;
        Ok(image)
    }

    /// The image that `registry` serves now. If no login was needed, it is verified to be public.
    pub(crate) fn pull_from(
        &self,
        registry: &Registry<'_>,
        blobs: &ImageBlobs,
        progress: &dyn Progress,
    ) -> Result<Image> {
        let document = match registry.is_anonymous() {
            true => self.verify_public(registry, blobs, progress)?,
            false => None,
        };
        self.find_or_build(registry, blobs, document, progress)
    }

    /// A temporary file in the store, which is unlinked before it is returned.
    pub(crate) fn spool(&self) -> Result<File> {
        self.prepare()?;
        let staging = self.staging_of_process()?;
        let path = staging.lock().path.join("archive");
        File::create_new(&path).at(&path)
    }
}
