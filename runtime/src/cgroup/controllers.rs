//! Enables cgroup v2 controllers. A cgroup has one only if its parent lists it in
//! `cgroup.subtree_control`, and the parent must have it in turn.

use std::path::Path;

use super::directory::Directory;
use super::error::{Error, Result};
use super::file;

pub(super) const NO_CONTROLLER: &str = "the kernel lacks the controller, or it is not mounted \
     under /sys/fs/cgroup, or it is not delegated to this user (see Delegate= in \
     systemd.resource-control(5))";

/// Gives a v2 cgroup every controller that it can get, for statistics and nested containers.
pub(super) fn provide_all(directory: &Directory, top: &Path) -> Result<()> {
    let present = file::read(&directory.file("cgroup.controllers"))?;
    for controller in file::read(&top.join("cgroup.controllers"))?.split_whitespace() {
        if !file::has_word(&present, controller) {
            // Those that a limit needs are asked for again, and then a failure counts.
            let _ = provide(directory, &directory.path, controller);
        }
    }
    Ok(())
}

/// Makes a v2 controller available in `path`, by enabling it in the ancestors that lack it.
pub(super) fn provide(directory: &Directory, path: &Path, controller: &str) -> Result<()> {
    if file::has_word(&file::read(&path.join("cgroup.controllers"))?, controller) {
        return Ok(());
    }
    let unavailable = || Error::refused(format!("enable {controller}"), NO_CONTROLLER).at(path);
    let parent = directory.parent_of(path).ok_or_else(unavailable)?;
    let control = parent.join("cgroup.subtree_control");
    file::check_writable(&control).map_err(|_| unavailable())?;
    // For cpu and pids the kernel would accept the write, and turn the parent into a threaded
    // domain in whose children no process can live.
    if !can_have_controllers(parent)? {
        let remedy = "cgroup v2 gives no controller to the children of a cgroup that has \
             processes: move these to a sub-cgroup, or choose another parent";
        return Err(Error::refused(format!("enable {controller}"), remedy).at(parent));
    }
    provide(directory, parent, controller)?;
    file::write(&control, &format!("+{controller}"))
}

/// Only the true root, which has no `cgroup.type`, may both hold processes and distribute.
pub(super) fn can_have_controllers(parent: &Path) -> Result<bool> {
    Ok(!file::exists(&parent.join("cgroup.type"))
        || file::read(&parent.join("cgroup.procs"))?.is_empty())
}
