//! What makes an image public. A manifest can name any digest, so a registry must send even what
//! the store has, unless that is known to be public.

use std::io;

use crate::build::{checked, unless_cancelled};
use crate::digest::Hasher;
use crate::error::{Context, Result};
use crate::limits::Budget;
use crate::source::{Recipe, Source};
use crate::store::{Area, PUBLIC, Store};
use crate::stream::{Watched, decompressed};
use crate::{Progress, Silent};

impl Store {
    /// Fetches the configuration, and those of its layers that are stored and not public.
    pub(crate) fn demand_proof(
        &self,
        source: &dyn Source,
        recipe: &Recipe,
        progress: &dyn Progress,
    ) -> Result<()> {
        let public = self.records()?.into_iter().filter(|record| record.public);
        let public = Vec::from_iter(public.map(|record| record.id));
        if public.contains(&recipe.id) {
            return Ok(());
        }
        let (images, open) = (self.digests(Area::Images)?, self.layers_of(&public)?);
        let mut closed = self.layers_of(&images)?;
        closed.extend(self.digests(Area::Layers)?);
        closed.retain(|layer| {
            !open.contains(layer) && !self.path(Area::Layers, layer).join(PUBLIC).exists()
        });
        if closed.is_empty() && !images.contains(&recipe.id) {
            return Ok(());
        }
        let configuration = checked(recipe, &recipe.config.read(source)?, &Silent)?;
        let budget = Budget::bytes();
        for (blob, diff_id) in recipe.layers.iter().zip(&configuration.rootfs.diff_ids) {
            if !closed.contains(diff_id) {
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
        Ok(())
    }
}
