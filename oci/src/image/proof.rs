//! What makes an image public. A manifest can name any digest, so a registry must send even what
//! the store has, unless that is part of a public image.

use std::collections::HashSet;
use std::io;

use super::build::checked;
use super::digest::Hasher;
use super::error::{Context, Result};
use super::limits::Budget;
use super::source::{Recipe, Source};
use super::store::{Area, Store};
use super::stream::{Watched, decompressed};
use super::{Digest, Silent};

impl Store {
    fn public_images(&self) -> Result<Vec<Digest>> {
        let public = self.records()?.into_iter().filter(|record| record.public);
        Ok(public.map(|record| record.id).collect())
    }

    /// For the user's own pull, which may build on the layers that an interrupted one has left.
    pub(super) fn demand_proof_of_images(
        &self,
        source: &dyn Source,
        recipe: &Recipe,
    ) -> Result<()> {
        let public: HashSet<_> = self.public_images()?.into_iter().collect();
        let mut others = self.digests(Area::Images)?;
        others.retain(|id| !public.contains(id));
        if others.is_empty() || public.contains(&recipe.id) {
            return Ok(());
        }
        self.demand_proof(source, recipe, self.layers_of(&others)?)
    }

    /// Fetches the configuration, and those of its layers that are `stored` and not public.
    pub(super) fn demand_proof(
        &self,
        source: &dyn Source,
        recipe: &Recipe,
        stored: HashSet<Digest>,
    ) -> Result<()> {
        let (open, budget) = (self.layers_of(&self.public_images()?)?, Budget::bytes());
        let configuration = checked(recipe, &recipe.config.read(source)?, &Silent)?;
        for (blob, diff_id) in recipe.layers.iter().zip(&configuration.rootfs.diff_ids) {
            if open.contains(diff_id) || !stored.contains(diff_id) {
                continue;
            }
            let mut hasher = Hasher::new();
            let mut archive = Watched(decompressed(source.open(blob)?)?, |bytes: &[u8]| {
                hasher.update(bytes);
                budget.spend(bytes.len() as u64)
            });
            io::copy(&mut archive, &mut io::sink())?;
            diff_id.check(&hasher.finish()).context(&blob.path)?;
        }
        Ok(())
    }
}
