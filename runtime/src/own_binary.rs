//! Keeps containers from overwriting this program's file.
//!
//! A command of `/proc/self/exe`, or a script with that as its interpreter, runs this program
//! inside the container, where `/proc/PID/exe` then opens the host's file (CVE-2019-5736). So a
//! launcher whose containers could write to the file first restarts itself from a read-only view.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::AtFlags;
use rustix::fs::{Access, CWD, MemfdFlags, Mode, OFlags, SealFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::mount::OpenTreeFlags;

use crate::failure::{During, Result, Step};
use crate::sys;

const OWN_FILE: &CStr = c"/proc/self/exe";

const SEALS: SealFlags = SealFlags::SEAL
    .union(SealFlags::SHRINK)
    .union(SealFlags::GROW)
    .union(SealFlags::WRITE);

/// Returns if the file is out of reach. Otherwise the program starts again with `arguments`.
pub fn protect(arguments: &[&OsStr]) -> Result<()> {
    let protect = || {
        let file = rustix::fs::open(OWN_FILE, OFlags::CLOEXEC, Mode::empty())?;
        if is_out_of_reach(&file)? {
            return Ok(());
        }
        let view = read_only_mount().or_else(|_| sealed_copy(file.into()))?;
        let arguments = arguments.iter().map(|word| CString::new(word.as_bytes()));
        let environment = orka_host::program::environment().into_iter();
        let environment = environment
            .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
        let (arguments, environment): (Vec<_>, Vec<_>) = (
            arguments.collect::<std::result::Result<_, _>>()?,
            environment.collect::<std::result::Result<_, _>>()?,
        );
        let Err(errno) =
            nix::unistd::execveat(view, c"", &arguments, &environment, AtFlags::AT_EMPTY_PATH);
        Err(io::Error::from(errno))
    };
    protect().during(Step::ProtectBinary)?;
    // A program that was started from a descriptor is named after its number.
    rustix::thread::set_name(c"orka-run").during(Step::ProtectBinary)
}

fn is_out_of_reach(file: &OwnedFd) -> io::Result<bool> {
    if rustix::fs::fstatvfs(file)?
        .f_flag
        .contains(StatVfsMountFlags::RDONLY)
        || rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SEALS))
    {
        return Ok(true);
    }
    // A container has no right that its launcher lacks, except over subordinate ids. Root of a
    // user namespace is refused only the files of owners outside it.
    let (owner, caller) = (
        rustix::fs::fstat(file)?.st_uid,
        rustix::process::geteuid().as_raw(),
    );
    Ok(owner != caller
        && (owner == 0 || caller == 0)
        && rustix::fs::access(OWN_FILE, Access::WRITE_OK) == Err(Errno::ACCESS))
}

/// Once its descriptor is closed the mount is in no namespace, and nobody can change it.
fn read_only_mount() -> io::Result<OwnedFd> {
    let mount = rustix::mount::open_tree(
        CWD,
        OWN_FILE,
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?;
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    sys::mount_setattr(mount.as_fd(), false, &change)?;
    Ok(mount)
}

fn sealed_copy(mut file: File) -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know the flag, and need none.
    let copy = rustix::fs::memfd_create(c"orka-run", flags | MemfdFlags::EXEC)
        .or_else(|_| rustix::fs::memfd_create(c"orka-run", flags));
    let mut copy = File::from(copy?);
    io::copy(&mut file, &mut copy)?;
    rustix::fs::fcntl_add_seals(&copy, SEALS)?;
    Ok(copy.into())
}
