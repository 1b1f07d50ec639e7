//! Storing the images of an archive under the names that it has for them.

use std::path::Path;

use crate::error::{Context, Result};
use crate::local::Files;
use crate::store::Store;
use crate::{Digest, Format, Image, Local, Progress, Remote};

/// An image that an archive had.
#[derive(Debug)]
pub struct Loaded {
    pub id: Digest,
    pub names: Vec<Remote>,
}

impl Store {
    /// Stores every image of an archive in either form, or of an OCI layout.
    pub fn load(&self, path: &Path, progress: &dyn Progress) -> Result<Vec<Loaded>> {
        let local = Local {
            format: if path.is_dir() {
                Format::OciLayout
            } else {
                Format::DockerArchive
            },
            path: path.to_owned(),
            name: None,
        };
        let load = || -> Result<Vec<Loaded>> {
            let (files, mut loaded) = (Files::open(&local, || self.spool())?, Vec::new());
            for (blobs, names) in files.every_image(local.format)? {
                let image = self.find_or_build(&files, &blobs, None, progress)?;
                loaded.push(Loaded {
                    names: self.adopt_names(&image, &names)?,
                    id: image.id,
                });
            }
            Ok(loaded)
        };
        load().context(format_args!("cannot load {}", path.display()))
    }

    /// Gives `image` those of an archive's `names` that are whole. A layout may have a tag alone.
    pub(crate) fn adopt_names(&self, image: &Image, names: &[String]) -> Result<Vec<Remote>> {
        let whole = names.iter().filter(|name| name.contains([':', '/']));
        let mut names = Vec::from_iter(whole.flat_map(|name| Remote::parse(name)));
        // Nothing has shown that a digest in a name is this image's.
        names.retain(|name| name.digest().is_none() && !name.is_surely_id());
        names.dedup();
        names.iter().try_for_each(|name| self.tag(image, name))?;
        Ok(names)
    }
}
