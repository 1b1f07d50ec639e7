//! Noticing what a fetch or a gc on the host has done to its objects without moving a ref.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Repo;
use super::objects::pack_indexes;
use crate::files::{self, Stamps, name_of};
use crate::git::REACHABLE;
use crate::git::format::loose;

/// What the host's object directory was last seen to have.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HostPacks {
    packs: BTreeSet<Vec<u8>>,
    shallow: Vec<u8>,
}

impl Repo<'_> {
    /// Makes new objects visible to the command, and marks the copy as outdated if the host has
    /// removed some.
    pub(super) fn follow_host_objects(
        &mut self,
        stamps: &mut Stamps,
        known: &mut HostPacks,
    ) -> io::Result<()> {
        let (host, objects) = (self.paths.host.clone(), self.paths.host.join("objects"));
        let names: &[&str] = match files::exists(&host.join("lfs"))? {
            true => &[
                "",
                "objects/pack",
                "lfs/tmp",
                "lfs/incomplete",
                "lfs/objects",
            ],
            false => &["", "objects/pack"],
        };
        names
            .iter()
            .for_each(|name| stamps.add(&orka_host::host_path::join(&host, name.as_ref())));
        let now = HostPacks {
            packs: pack_names(&objects)?,
            shallow: files::text(&host.join("shallow"))?,
        };
        if !self.pass.imports() {
            return Ok(());
        }
        let has_gaps = self.is_partial() || !(now.shallow.is_empty() && known.shallow.is_empty());
        // Our hard links would keep the space that the host's gc has freed, and expose objects that
        // it has purged.
        if now.packs != known.packs
            && (!known.packs.is_subset(&now.packs) || self.has_lost_loose_objects()?)
        {
            self.pass.report.borrow_mut().is_outdated = true;
        }
        self.visible_objects()?.refresh(has_gaps && now != *known)?;
        *known = now;
        Ok(())
    }

    /// Whether one of the first few visible loose objects is a link to a file that the host has
    /// removed.
    fn has_lost_loose_objects(&mut self) -> io::Result<bool> {
        let (directory, mut budget) = (self.paths.visible.join(REACHABLE), 0..8);
        let visible = self.visible_objects()?;
        for id in loose::list(&directory, visible.host.hash_length, |_| {
            budget.next().is_some()
        })? {
            if !visible.state.redaction.blobs.contains(&id)
                && !visible.host.loose_paths(id).any(|path| path.is_file())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn pack_names(objects: &Path) -> io::Result<BTreeSet<Vec<u8>>> {
    Ok(pack_indexes(objects)?
        .iter()
        .map(|index| name_of(index).to_vec())
        .collect())
}
