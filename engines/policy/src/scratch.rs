//! The sandbox's `/tmp` and home, on disk: empty at the start, and emptied at the end.
//!
//! A scratch tree is not quite empty. It has a *skeleton* of mount points, links and settings.
//! Making that anew would take longer than the rest of a launch, so each run record keeps the
//! skeletons that it has used:
//!
//! ```text
//! scratch-v1/RECORD/NAME/    NAME is a hash of the project and the skeleton
//! ```
//!
//! When the run ends, a directory whose change time is from before the run needs no look. From the
//! others, all but the skeleton is removed, and what looks like the user's work is named.

use std::collections::BTreeMap;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use orka_host::host_path::join;
use orka_host::user_file;

use crate::Node;
use crate::files::record::Name;
use crate::files::{self, boot_time};
use crate::trust::journal::{Time, time};

pub(crate) const CACHE_DIRECTORY: &str = "scratch-v1";
/// A record that has so many trees keeps only those in use.
const MOST_TREES: usize = 48;

/// A directory that the command may fill, and that does not last.
#[derive(Debug)]
pub struct ScratchTree {
    /// Where it shows in the sandbox.
    pub dest: PathBuf,
    pub mode: u32,
    /// Whether users expect nothing in it to last, as in `/tmp`.
    pub is_temporary: bool,
    /// Whether to name what looks like work when it is removed.
    pub names_lost_work: bool,
    /// By relative path, with every parent. `None` is a mount point, which the engine makes.
    pub skeleton: BTreeMap<PathBuf, Option<Node>>,
}

impl ScratchTree {
    /// Makes sure that `parent` has this tree, and returns its path. `None` if that disk is no place
    /// to run programs from.
    pub(crate) fn provide(
        &self,
        parent: &Path,
        project: &Path,
        in_use: &[PathBuf],
    ) -> io::Result<Option<PathBuf>> {
        let mut name = Name::of(project.as_os_str().as_bytes());
        name.add(self.dest.as_os_str().as_bytes())
            .add(self.mode.to_be_bytes());
        for (path, node) in &self.skeleton {
            name.add(path.as_os_str().as_bytes())
                .add(node.as_ref().map_or(b"m".to_vec(), Node::fingerprint));
        }
        let root = parent.join(name.finish());
        match root.symlink_metadata() {
            // A power cut may have kept it from being emptied.
            Ok(found) if found.ctime() > boot_time() as i64 => return Ok(Some(root)),
            Ok(_) => files::remove_tree(&root)?,
            Err(_) => user_file::make_private_directory(parent)?,
        }
        if !is_suitable(parent)? {
            return Ok(None);
        }
        prune(parent, in_use)?;
        let draft = parent.join("draft");
        files::remove_tree(&draft)?;
        fs::create_dir(&draft)?;
        for (path, node) in &self.skeleton {
            node.iter()
                .try_for_each(|node| node.create(&draft.join(path)))?;
        }
        fs::set_permissions(&draft, Permissions::from_mode(self.mode))?;
        fs::rename(&draft, &root).map(|()| Some(root))
    }

    /// Removes from `root` what has been made since `start`. Adds to `lost` the sandbox's paths of
    /// what the user may have meant to keep.
    pub(crate) fn empty(
        &self,
        root: &Path,
        start: Time,
        lost: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let is_touched = |found: &Metadata| {
            time(found.ctime(), found.ctime_nsec()) >= start || found.ctime_nsec() == 0
        };
        let top = (PathBuf::new(), Some(Node::Directory));
        let (mut is_spoilt, mut directories) = (false, BTreeMap::<&Path, bool>::new());
        for (relative, node) in [(&top.0, &top.1)].into_iter().chain(&self.skeleton) {
            // Below what is no longer a directory of ours, a path could lead through a link.
            let Some(&is_parent_touched) = relative
                .parent()
                .map_or(Some(&true), |parent| directories.get(parent))
            else {
                continue;
            };
            if !is_parent_touched && !matches!(node, Some(Node::Directory | Node::File { .. })) {
                continue;
            }
            let path = join(root, relative);
            match (node, path.symlink_metadata()) {
                (Some(Node::Directory), Ok(found)) if found.is_dir() => {
                    directories.insert(relative, is_touched(&found));
                    if is_touched(&found) {
                        fs::set_permissions(
                            &path,
                            Permissions::from_mode(if relative == "" { self.mode } else { 0o755 }),
                        )?;
                        self.remove_additions(&path, relative, lost)?;
                    }
                }
                (None, Err(_)) => {}
                (None, Ok(found)) => {
                    is_spoilt |= if found.is_dir() {
                        !files::list(&path).is_ok_and(|entries| entries.is_empty())
                    } else {
                        !found.is_file() || found.len() > 0
                    }
                }
                (Some(Node::File { .. }), Ok(found)) if !is_touched(&found) => {}
                (Some(node), _) if node.is_at(&path) => {}
                (Some(node), found) => {
                    lost.extend(
                        (matches!(node, Node::File { .. }) && found.is_ok())
                            .then(|| self.dest.join(relative)),
                    );
                    is_spoilt = true;
                }
            }
        }
        if is_spoilt {
            files::remove_tree(root)
        } else {
            Ok(())
        }
    }

    fn remove_additions(
        &self,
        directory: &Path,
        relative: &Path,
        lost: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        for (path, _) in files::list(directory)? {
            let relative = relative.join(path.file_name().unwrap_or_default());
            if !self.skeleton.contains_key(&relative) {
                lost.extend(
                    self.work_in(&path, &relative)
                        .map(|work| self.dest.join(work)),
                );
                files::remove_tree(&path)?;
            }
        }
        Ok(())
    }

    /// The part of the new entry `relative`, which is at `path`, that looks like more than a
    /// program's cache or temporary file.
    fn work_in(&self, path: &Path, relative: &Path) -> Option<PathBuf> {
        let has = |inner: &str| {
            files::usable(files::list(&path.join(inner)))
                .is_ok_and(|entries| entries.is_some_and(|entries| !entries.is_empty()))
        };
        let is_work = if self.is_temporary {
            // It is beside a project that lies in /tmp, or is a worktree that the project's git directory names.
            relative.parent() != Some(Path::new(""))
                || files::kind(&path.join(".git"))
                    .is_ok_and(|kind| kind.is_some_and(|kind| kind.is_file()))
        } else {
            !relative.as_os_str().as_bytes().starts_with(b".") || is_shell_settings(relative)
        };
        if is_work || relative.ends_with("bin") && has("") {
            return (!files::list(path).is_ok_and(|entries| entries.is_empty() && path.is_dir()))
                .then(|| relative.to_owned());
        }
        // An installer has put programs in a place such as ~/.local/bin.
        (!self.is_temporary && has("bin")).then(|| relative.join("bin"))
    }
}

fn is_shell_settings(relative: &Path) -> bool {
    [
        ".bashrc",
        ".bash_profile",
        ".profile",
        ".zshrc",
        ".zshenv",
        ".gitconfig",
        ".npmrc",
    ]
    .iter()
    .any(|name| relative == *name)
}

/// Keeps the trees of projects that are long gone from piling up in `parent`.
fn prune(parent: &Path, in_use: &[PathBuf]) -> io::Result<()> {
    let trees = files::list(parent)?;
    let mut unused = trees
        .iter()
        .filter(|(tree, _)| trees.len() > MOST_TREES && !in_use.contains(tree));
    unused.try_for_each(|(tree, _)| files::remove_tree(tree))
}

/// Whether `directory` has room, and works as `/tmp` does.
fn is_suitable(directory: &Path) -> io::Result<bool> {
    // On a network filesystem, sockets, locks and the removal of open files differ from /tmp's.
    const NETWORK_FILESYSTEMS: [u64; 5] =
        [0x6969, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x6573_5546];

    let disk = rustix::fs::statvfs(directory)?;
    #[cfg(target_os = "linux")]
    if disk.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        return Ok(false);
    }
    let kind = rustix::fs::statfs(directory)?.f_type as u64;
    Ok(files::has_room(&disk) && !NETWORK_FILESYSTEMS.contains(&kind))
}
