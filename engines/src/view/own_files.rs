//! Our own settings, records and caches, which no sandbox may write to.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use orka_runtime::host_path::{self, Resolved, is_within};
use orka_runtime::shadow::Shadows;

use super::Purpose;
use crate::{Caller, Error};

/// Makes each of our directories read-only wherever one of the `writable` trees reaches it. One
/// that does not exist is made first, or the command could make it.
pub(super) fn guard(
    caller: &Caller,
    writable: &[&Path],
    purpose: Purpose,
    shadows: &mut Shadows,
) -> Result<(), Error> {
    for directory in [
        caller.config_home().join("orka"),
        caller.cache_home().join("orka"),
        caller.state_directory(),
        caller.data_directory().join("images"),
    ] {
        let Resolved { real, links, .. } = host_path::resolve_as_far_as_it_exists(&directory)?;
        let mut paths = links.iter().map(|link| &link.path).chain([&real]);
        if paths.any(|path| {
            writable
                .iter()
                .any(|tree| is_within(path, tree) || is_within(tree, path))
        }) {
            if purpose == Purpose::Run {
                let made = std::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(&real);
                made.map_err(|source| Error::OwnDirectory {
                    path: real.clone(),
                    source,
                })?;
            }
            shadows.make_read_only(&directory)?;
        }
    }
    Ok(())
}
