//! Checks that an image which was pulled with no login is really public.
//!
//! The store shares layers between images by digest, and a manifest can name any digest. Suppose
//! that the user has pulled a private image with the layer `sha256:ab…`. An agent could push a
//! manifest that names this digest to a registry of its own, pull it, and be given the stored
//! layer. So the registry has to send each such layer, although the store has it already.

use std::collections::HashSet;
use std::io;

use crate::digest::Hasher;
use crate::error::{Context, Result};
use crate::limits::Budget;
use crate::progress::unless_cancelled;
use crate::source::{ImageBlobs, Source};
use crate::store::{Area, PUBLIC, Store};
use crate::stream::{Watched, decompressed};
use crate::{Digest, Progress, Silent};

impl Store {
    /// Downloads and verifies each layer of the image that is stored and not known to be public.
    /// Returns the image's configuration if that had to be downloaded for the check.
    pub(crate) fn verify_public(
        &self,
        source: &dyn Source,
        blobs: &ImageBlobs,
        progress: &dyn Progress,
    ) -> Result<Option<Vec<u8>>> {
        let records = self.records()?.into_iter().filter(|record| record.public);
        let public_images: HashSet<Digest> = records.map(|record| record.id).collect();
        if public_images.contains(&blobs.id) {
            return Ok(None);
        }
        let mut private_images = self.digests(Area::Images)?;
        private_images.retain(|id| !public_images.contains(id));
        let public_layers = self.layers_of(&public_images)?;
        let mut private_layers = self.layers_of(&private_images)?;
        private_layers.extend(self.digests(Area::Layers)?);
        private_layers.retain(|layer| {
            !public_layers.contains(layer) && !self.path(Area::Layers, layer).join(PUBLIC).exists()
        });
        if private_layers.is_empty() && !private_images.contains(&blobs.id) {
            return Ok(None);
        }
        let document = blobs.config.read(source)?;
        let configuration = blobs.parse_configuration(&document, &Silent)?;
        let budget = Budget::bytes();
        for (blob, diff_id) in blobs.layers.iter().zip(&configuration.rootfs.diff_ids) {
            if !private_layers.contains(diff_id) {
                continue;
            }
            let mut hasher = Hasher::new();
            let mut archive = Watched(decompressed(source.open(blob)?)?, |bytes: &[u8]| {
                unless_cancelled(progress)?;
                hasher.update(bytes);
                budget.spend(bytes.len() as u64)
            });
            io::copy(&mut archive, &mut io::sink())?;
            diff_id.check(&hasher.finish()).context(&blob.path)?;
        }
        Ok(Some(document))
    }
}
