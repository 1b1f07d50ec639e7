//! Our own settings, records and caches, which no sandbox may write to.

use std::path::Path;

use orka_host::host_path::{self, is_within};

use crate::shadow::Shadows;
use crate::{Caller, Error, PendingWrite};

/// Makes each of our directories read-only wherever one of the `writable` trees reaches it. One
/// that does not exist is made first, or the command could make it.
pub(super) fn guard(
    caller: &Caller,
    writable: &[&Path],
    shadows: &mut Shadows,
    pending_writes: &mut Vec<PendingWrite>,
) -> Result<(), Error> {
    for directory in [
        caller.config_home().join("orka"),
        caller.cache_home().join("orka"),
        caller.state_directory(),
        caller.data_directory().join("images"),
    ] {
        let found = host_path::resolve_as_far_as_it_exists(&directory)?;
        let mut paths = found
            .links
            .iter()
            .map(|link| &link.path)
            .chain([&found.real]);
        if paths.any(|path| {
            writable
                .iter()
                .any(|tree| is_within(path, tree) || is_within(tree, path))
        }) {
            pending_writes.push(PendingWrite::OwnDirectory(found.real.clone()));
            shadows.protect_symlink_chain(&found);
            shadows.make_real_path_read_only(found.real.clone());
        }
    }
    Ok(())
}
