//! The home directory that the sandbox's own account database names.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::OFlags;

use crate::rootfs::Resolver;

/// Room for some 200,000 accounts.
const MOST_BYTES: u64 = 16 << 20;

pub(super) fn of_user(uid: u32) -> OsString {
    look_up(uid).unwrap_or_else(|| "/".into())
}

fn look_up(uid: u32) -> Option<OsString> {
    let (root, path) = (Resolver::of_own_root().ok()?, Path::new("/etc/passwd"));
    // A pipe would block, opening is enough to set off some devices, and procfs would show this
    // process's own secrets.
    let found = File::from(root.open(path, OFlags::PATH).ok()?);
    if !found.metadata().ok()?.is_file()
        || rustix::fs::fstatfs(found).ok()?.f_type == rustix::fs::PROC_SUPER_MAGIC
    {
        return None;
    }
    let file = File::from(root.open(path, OFlags::NONBLOCK | OFlags::NOCTTY).ok()?);
    let uid = uid.to_string();
    let mut lines = BufReader::new(file.take(MOST_BYTES))
        .split(b'\n')
        .map_while(Result::ok);
    lines.find_map(|line| {
        let mut fields = line.split(|&byte| byte == b':');
        let home = (fields.nth(2)? == uid.as_bytes()).then(|| fields.nth(2))??;
        (!home.is_empty() && !home.contains(&0)).then(|| OsStr::from_bytes(home).to_owned())
    })
}
