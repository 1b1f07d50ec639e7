//! Overlay mounts.
//!
//! Layers are named as `/proc/self/fd/N`, so a comma or colon in a path cannot become an option.

use std::os::fd::OwnedFd;
use std::path::Path;

use orka_host::descriptor::path_of;
use rustix::fs::{CWD, Mode};
use rustix::mount::MountFlags;

use super::resolve::open_path;
use super::staging::Staging;
use crate::failure::{During, Result, Step};
use crate::sandbox::{Overlay, Upper};

/// Mounts `overlay` on `target`. This uses mount(2), because before Linux 6.8 fsconfig(2) cannot
/// take a list of layers longer than 256 bytes.
pub(super) fn mount(
    overlay: &Overlay,
    staging: &mut Staging,
    target: &OwnedFd,
    dest: &Path,
) -> Result<()> {
    let host = |path: &Path| open_path(CWD, path).during_on(Step::FindSource, path);
    let mut lower = overlay
        .lower
        .iter()
        .map(|path| host(path))
        .collect::<Result<Vec<_>>>()?;
    if let Upper::Throwaway { directory, seed } = &overlay.upper {
        if !seed.is_empty() {
            let seed = staging.new_empty_tree(seed);
            lower.insert(0, seed.during_on(Step::Mount, dest)?);
        }
        let on_disk = |directory: &Path| {
            let directory = host(directory)?;
            let make = |name| {
                // A launch that failed later on may have made it.
                orka_host::tree::remove(&directory, name)?;
                rustix::fs::mkdirat(&directory, name, Mode::from(0o755))?;
                open_path(&directory, name)
            };
            let [writes, work] = ["upper", "work"].map(|name| make(name).during(Step::Mount));
            // Without `volatile`, the unmount would wait until the whole disk is synced.
            mount_layers(&lower, Some((writes?, work?)), ",volatile", target, dest)
        };
        if directory
            .as_deref()
            .is_some_and(|directory| on_disk(directory).is_ok())
        {
            return Ok(());
        }
    }
    let mut scratch = |mode| staging.new_directory(mode).during_on(Step::Mount, dest);
    let upper = match &overlay.upper {
        Upper::ReadOnly => None,
        Upper::Discarded { mode } => Some((scratch(*mode)?, scratch(0o755)?)),
        Upper::Throwaway { .. } => Some((scratch(0o755)?, scratch(0o755)?)),
        Upper::Seeded(entries) => {
            let work = scratch(0o755)?;
            Some((
                staging
                    .new_empty_tree(entries)
                    .during_on(Step::Mount, dest)?,
                work,
            ))
        }
        Upper::Host { writes, work } => Some((host(writes)?, host(work)?)),
    };
    mount_layers(&lower, upper, "", target, dest)
}

/// `upper` is the directory for the writes, and the work directory.
fn mount_layers(
    lower: &[OwnedFd],
    upper: Option<(OwnedFd, OwnedFd)>,
    more_options: &str,
    target: &OwnedFd,
    dest: &Path,
) -> Result<()> {
    let mut options = String::new();
    if let Some((writes, work)) = &upper {
        options += &format!("upperdir={},workdir={},", path_of(writes), path_of(work));
    }
    let layers: Vec<String> = lower.iter().map(path_of).collect();
    options += &format!("lowerdir={},userxattr{more_options}", layers.join(":"));

    let mount = || {
        // The kernel cuts the options off at one page, which would silently drop layers.
        if options.len() >= rustix::param::page_size() {
            return Err(rustix::io::Errno::TOOBIG);
        }
        let data =
            std::ffi::CString::new(options.as_str()).map_err(|_| rustix::io::Errno::INVAL)?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        rustix::mount::mount(
            c"overlay",
            path_of(target),
            c"overlay",
            flags,
            data.as_c_str(),
        )
    };
    mount()
        .during_on(Step::Overlay, dest)
        .map_err(|failure| failure.explained(&options))
}
