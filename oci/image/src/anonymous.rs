//! Access to the store for a caller, such as an agent, who may have only public images.

use crate::error::{Context, Result};
use crate::registry::Registry;
use crate::store::{NameRecord, Store};
use crate::{Image, Progress, Remote};

/// A view of a store that uses none of the user's logins, and hides images that needed one.
#[derive(Debug)]
pub struct Anonymous(pub Store);

impl Anonymous {
    /// The image, if it is present and a registry gave it out with no login.
    pub fn find(&self, remote: &Remote) -> Result<Option<Image>> {
        let record = self.0.record(&remote.to_string())?;
        (record.filter(|record| record.public)).map_or(Ok(None), |record| self.0.image(&record.id))
    }

    /// The image, pulled unless [`find`](Self::find) finds it.
    pub fn get(&self, remote: &Remote, progress: &dyn Progress) -> Result<Image> {
        let pull = || {
            self.pull(remote, progress)
                .context(format_args!("cannot pull {remote}"))
        };
        self.find(remote)?.map_or_else(pull, Ok)
    }

    fn pull(&self, remote: &Remote, progress: &dyn Progress) -> Result<Image> {
        let (registry, blobs) =
            Registry::open(remote, true, &self.0.preferred_platform(), progress)?;
        let image = self.0.pull_from(&registry, &blobs, progress)?;
        let name = remote.to_string();
        // If the name already stands for another image, leave it. Only the user's own pull may
        // change that.
        if self.0.record(&name)?.is_none_or(|old| old.id == image.id) {
            self.0.write_record(&NameRecord {
                name,
                id: image.id.clone(),
                stamp: None,
                public: true,
            })?;
        }
        Ok(image)
    }
}
