//! Finding a stored image by a name or an id, and giving it a name.

use crate::error::{Result, refuse};
use crate::store::{Area, NameRecord, Store};
use crate::{Digest, Image, Reference, Remote, local};

/// The fewest digits that are read as an id. Fewer could too easily be meant as a name.
const SHORTEST_ID: usize = 4;

impl Store {
    /// The image, if it is present and current.
    pub fn find(&self, reference: &Reference) -> Result<Option<Image>> {
        // As in Podman, `app` also finds what `podman build --tag app` has named `localhost/app`.
        let built_here = reference.remote().and_then(Remote::on_localhost);
        for reference in [reference]
            .into_iter()
            .chain(&built_here.map(Reference::Remote))
        {
            for name in [self.name_of(reference), reference.to_string()] {
                match self.record(&name)? {
                    Some(record) if !is_current(&record, reference) => return Ok(None),
                    Some(record) => return self.suitable_image(&record.id),
                    None => {}
                }
            }
        }
        let Some(digits) = reference.remote().and_then(Remote::as_id) else {
            return Ok(None);
        };
        id_starting(&self.digests(Area::Images)?, digits)?
            .map_or(Ok(None), |id| self.suitable_image(id))
    }

    fn suitable_image(&self, id: &Digest) -> Result<Option<Image>> {
        Ok(self
            .image(id)?
            .filter(|image| self.check_platform(image).is_ok()))
    }

    /// The name of the record for `reference`. An image for another machine has a name of its own,
    /// so that asking for it once does not change what later commands run.
    pub(crate) fn name_of(&self, reference: &Reference) -> String {
        match self
            .platform
            .as_ref()
            .filter(|platform| !platform.is_this_machines())
        {
            Some(platform) => format!("{reference} ({platform})"),
            None => reference.to_string(),
        }
    }

    /// Makes `name` stand for `image`, whatever it stood for before.
    pub fn tag(&self, image: &Image, name: &Remote) -> Result<()> {
        if name.digest().is_some() || name.is_surely_id() {
            refuse!("a digest or an id cannot be given as a name; write NAME[:TAG]");
        }
        self.keep_name(name.to_string(), image, None, false)
    }

    /// `is_public` says whether a registry has just given the image out with no login.
    pub(crate) fn keep_name(
        &self,
        name: String,
        image: &Image,
        stamp: Option<String>,
        is_public: bool,
    ) -> Result<()> {
        let was_public = |old: NameRecord| old.public && old.id == image.id;
        self.write_record(&NameRecord {
            public: is_public || self.record(&name)?.is_some_and(was_public),
            name,
            id: image.id.clone(),
            stamp,
        })
    }
}

/// Whether the file or the engine that the image came from still has the same one.
fn is_current(record: &NameRecord, reference: &Reference) -> bool {
    match (reference, &record.stamp) {
        (Reference::Remote(_), None) => true,
        (_, None) => false,
        (Reference::Local(local), stamp) => *stamp == local::stamp(&local.path),
        (Reference::InEngine(image), Some(stamp)) => image.id().is_ok_and(|id| id.hex() == stamp),
        // If Podman no longer has it, ours is the only copy.
        (Reference::Remote(remote), Some(stamp)) => {
            let id = remote.in_podman().and_then(|image| image.id().ok());
            id.is_none_or(|id| id.hex() == stamp)
        }
    }
}

pub fn id_starting<'a>(ids: &'a [Digest], text: &str) -> Result<Option<&'a Digest>> {
    let start = text.strip_prefix("sha256:").unwrap_or(text);
    let mut found =
        (ids.iter()).filter(|id| start.len() >= SHORTEST_ID && id.hex().starts_with(start));
    match (found.next(), found.next()) {
        (id, None) => Ok(id),
        _ => refuse!("several images have an id that starts with {start}; give more of it"),
    }
}
