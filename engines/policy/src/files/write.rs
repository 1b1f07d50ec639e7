//! Making, replacing and removing files, so that no reader and no crash finds part of one.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use orka_host::{lookup, tree, user_file};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawMode};
use rustix::io::Errno;

use super::{error_at, open, open_file, parent_of};

/// Opens `directory`, and makes it first if need be. A new one gets its parent's mode, which keeps a
/// repository that a group shares usable by that group.
pub(crate) fn make_directory(directory: &Path) -> io::Result<OwnedFd> {
    let failed = |errno| error_at(directory, errno);
    match (
        open(directory, lookup::HANDLE),
        directory.parent(),
        directory.file_name(),
    ) {
        (Err(Errno::NOENT), Some(parent), Some(name)) => {
            let parent = make_directory(parent)?;
            let inherited = rustix::fs::fstat(&parent).map_err(failed)?.st_mode;
            // Do not inherit the mode of a directory such as /tmp, where anybody may write.
            let mode =
                Mode::from_raw_mode(inherited & if inherited & 0o2 == 0 { 0o2775 } else { 0o700 });
            match rustix::fs::mkdirat(&parent, name, mode) {
                Err(Errno::EXIST) => {}
                other => other.map_err(failed)?,
            }
            if mode.contains(Mode::WGRP) {
                let made = open(directory, OFlags::DIRECTORY).map_err(failed)?;
                rustix::fs::fchmod(made, mode).map_err(failed)?;
            }
            open(directory, lookup::HANDLE).map_err(failed)
        }
        (opened, ..) => opened.map_err(failed),
    }
}

/// Makes one of our own directories and its parents, closed to other users.
pub(crate) fn make_own_directory(directory: &Path) -> io::Result<()> {
    let made = orka_host::user_file::make_private_directory(directory);
    made.map_err(|error| error_at(directory, error))
}

/// A new file that has no name until it is whole. If it is dropped or we are killed, nothing is left.
pub(crate) struct Draft {
    pub(crate) file: File,
    directory: OwnedFd,
    /// Set only if the filesystem lacks `O_TMPFILE`.
    temporary_name: Option<OsString>,
}

impl Draft {
    /// It gets those bits of `mode` that `directory`, which is made if need be, has too.
    pub(crate) fn inside(directory: &Path, mode: RawMode) -> io::Result<Self> {
        let handle = make_directory(directory)?;
        let create = || {
            let mode = Mode::from_raw_mode(mode & rustix::fs::fstat(&handle)?.st_mode);
            let flags = OFlags::RDWR | OFlags::CLOEXEC;
            #[cfg(target_os = "linux")]
            let unnamed = rustix::fs::openat(&handle, c".", flags | OFlags::TMPFILE, mode);
            #[cfg(not(target_os = "linux"))]
            let unnamed = Err(Errno::OPNOTSUPP);
            let (file, temporary_name) = match unnamed {
                Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
                    let (name, flags) = (unused_name(), flags | OFlags::CREATE | OFlags::EXCL);
                    (rustix::fs::openat(&handle, &name, flags, mode)?, Some(name))
                }
                other => (other?, None),
            };
            // Undo the umask. A filesystem that has no modes refuses this, which does no harm.
            let _ = rustix::fs::fchmod(&file, mode);
            Ok::<_, Errno>(Self {
                file: file.into(),
                directory: handle,
                temporary_name,
            })
        };
        create().map_err(|errno| error_at(directory, errno))
    }

    /// For giving `file` a further name in `directory`. Going by the descriptor, and not by its name,
    /// keeps a command from putting a link in its place meanwhile.
    pub(super) fn of_open_file(file: File, directory: &Path) -> io::Result<Self> {
        Ok(Self {
            file,
            directory: make_directory(directory)?,
            temporary_name: None,
        })
    }

    /// As [`Draft::inside`], for a file that is to become `path`, with `content` in it.
    pub(crate) fn holding(path: &Path, mode: RawMode, content: &[u8]) -> io::Result<Self> {
        let mut draft = Self::inside(path.parent().unwrap_or(path), mode)?;
        draft
            .file
            .write_all(content)
            .map_err(|error| error_at(path, error))?;
        Ok(draft)
    }

    /// Names it `path`, which lies in its directory. Returns false if that name is taken.
    pub(crate) fn link(&self, path: &Path) -> io::Result<bool> {
        let (directory, name) = (&self.directory, path.file_name().unwrap_or_default());
        let linked = match &self.temporary_name {
            Some(temporary) => link_or_move(directory, temporary, name),
            None => {
                let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
                rustix::fs::linkat(CWD, source, directory, name, AtFlags::SYMLINK_FOLLOW)
            }
        };
        match linked {
            Err(Errno::EXIST) => Ok(false),
            other => other.map(|()| true).map_err(|errno| error_at(path, errno)),
        }
    }

    /// Names it `path`, which lies in its directory, in place of any file or link that is there.
    pub(crate) fn replace(&self, path: &Path) -> io::Result<()> {
        let temporary = unused_name();
        self.link(&path.with_file_name(&temporary))?;
        rename_over(&self.directory, &temporary, path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary_name {
            let _ = rustix::fs::unlinkat(&self.directory, name, AtFlags::empty());
        }
    }
}

/// Puts a symbolic link at `path`, in place of any file or link that is there.
pub(crate) fn replace_with_link(path: &Path, target: &OsStr) -> io::Result<()> {
    let (directory, temporary) = (
        make_directory(path.parent().unwrap_or(path))?,
        unused_name(),
    );
    rustix::fs::symlinkat(target, &directory, &temporary).map_err(|errno| error_at(path, errno))?;
    rename_over(&directory, &temporary, path)
}

/// Renames `temporary` to `path`, both in `directory`. If that fails, `temporary` is removed.
fn rename_over(directory: &OwnedFd, temporary: &OsStr, path: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default();
    rustix::fs::renameat(directory, temporary, directory, name).map_err(|errno| {
        let _ = rustix::fs::unlinkat(directory, temporary, AtFlags::empty());
        error_at(path, errno)
    })
}

/// Sets the mode of `path`, which need not be readable.
pub(crate) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let mode = Mode::from_raw_mode(mode as RawMode);
    #[cfg(target_os = "linux")]
    let set = open(path, OFlags::PATH)
        .and_then(|file| rustix::fs::chmod(orka_host::descriptor::path_of(&file), mode));
    #[cfg(not(target_os = "linux"))]
    let set = parent_of(path).and_then(|(parent, name)| {
        Ok(rustix::fs::chmodat(
            parent,
            name,
            mode,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    });
    set.map_err(|error| error_at(path, error))
}

/// Filesystems such as FAT have no hard links. There the name is reserved first, and then replaced.
fn link_or_move(directory: &OwnedFd, from: &OsStr, to: &OsStr) -> rustix::io::Result<()> {
    match rustix::fs::linkat(directory, from, directory, to, AtFlags::empty()) {
        Err(Errno::PERM | Errno::OPNOTSUPP) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            rustix::fs::openat(directory, to, flags, Mode::RUSR | Mode::WUSR)?;
            rustix::fs::renameat(directory, from, directory, to)
        }
        other => other,
    }
}

/// A temporary name that git mistakes for neither a ref nor an object, and that a command cannot
/// predict.
pub(super) fn unused_name() -> OsString {
    format!("tmp_obj_{:x}.lock", user_file::unique()).into()
}

/// Puts `content` at `path` in one step. Only for our own files: see [`super::StagingLog`] for the host's.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = make_directory(path.parent().unwrap_or(path))?;
    let name = path.file_name().unwrap_or_default();
    let finish =
        |_: &File, draft: &Path| Ok(rustix::fs::renameat(&directory, draft, &directory, name)?);
    user_file::publish(&directory, unused_name().as_ref(), 0o666, content, finish)
        .map_err(|error| error_at(path, error))
}

/// Gives the regular file `from` the further name `to`, or across filesystems a copy. Returns false
/// if there is no such file. One that is at `to` already stays.
pub(crate) fn link_or_copy(from: &Path, to: &Path) -> io::Result<bool> {
    let Some((mut source, _)) = open_file(from)? else {
        return Ok(false);
    };
    let ((from_directory, from_name), parent) = (parent_of(from)?, to.parent().unwrap_or(to));
    let (directory, name) = (make_directory(parent)?, to.file_name().unwrap_or_default());
    let linked = rustix::fs::linkat(from_directory, from_name, directory, name, AtFlags::empty());
    if !matches!(linked, Ok(()) | Err(Errno::EXIST)) {
        copy_read_only(&mut source, to)?;
    }
    Ok(true)
}

/// Makes `to` a read-only copy of `source`, unless that name is taken.
pub(crate) fn copy_read_only(source: &mut File, to: &Path) -> io::Result<()> {
    let mut draft = Draft::inside(to.parent().unwrap_or(to), 0o444)?;
    io::copy(source, &mut draft.file).map_err(|error| error_at(to, error))?;
    draft.link(to).map(drop)
}

/// Opens one of our own files for appending, and creates it if need be.
pub(crate) fn open_to_append(path: &Path) -> io::Result<File> {
    Ok(open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND)?.into())
}

/// Removes the file or link `path`, if there is one.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    in_parent(path, |parent, name| {
        rustix::fs::unlinkat(parent, name, AtFlags::empty())
    })
}

/// Removes `path`, if it exists, with all below it.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    in_parent(path, |parent, name| tree::remove(parent, name))
}

fn in_parent(
    path: &Path,
    act: impl FnOnce(OwnedFd, &OsStr) -> rustix::io::Result<()>,
) -> io::Result<()> {
    let parent = open(path.parent().unwrap_or(path), lookup::HANDLE);
    match parent.and_then(|parent| act(parent, path.file_name().unwrap_or_default())) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
        other => other.map_err(|errno| error_at(path, errno)),
    }
}

/// Removes `directory` and those above it, for as long as they are empty and `may_go`.
pub(crate) fn remove_empty_parents(directory: &Path, may_go: impl Fn(&Path) -> bool) {
    for directory in directory
        .ancestors()
        .take_while(|directory| may_go(directory))
    {
        let remove = |parent, name: &OsStr| rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR);
        if in_parent(directory, remove).is_err() {
            break;
        }
    }
}

/// Gives the owner back the rights to a directory, which the command can take away.
pub(crate) fn restore_owner_access(directory: &Path) -> io::Result<OwnedFd> {
    let flags = lookup::HANDLE | OFlags::CLOEXEC;
    let handle = lookup::open_without_links(CWD, directory, flags, Mode::empty())?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        let mode = mode | Mode::RWXU;
        match rustix::fs::chmodat(&handle, ".", mode, AtFlags::empty()) {
            // Even that name takes the right to search it.
            Err(Errno::ACCESS) => {
                rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode)
            }
            other => other,
        }?;
    }
    Ok(handle)
}
