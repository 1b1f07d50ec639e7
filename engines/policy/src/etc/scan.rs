//! The rule for what a sandbox gets of `/etc`: what every user may read, without credentials.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, is_within};
use orka_host::user_file;
use rustix::fs::FileType;

use crate::Node;
use crate::credentials::{is_credential_file, without_credentials};
use crate::files::{self, Stamps};

const LARGEST_FILE: u64 = 8 << 20;
const DEEPEST: usize = 12;
/// Beyond either of these, further files are left out.
const MOST_ENTRIES: usize = 50_000;
const MOST_BYTES: usize = 256 << 20;

/// Entries of `/etc` that only the system's services read, or that list its accounts. No program in a
/// sandbox needs them, and their credentials take forms that we might not recognise.
const FOR_SERVICES: &str = "NetworkManager apparmor apparmor.d audit ceph cloud cni consul.d containerd cron.d cron.daily \
    cron.hourly cron.monthly cron.weekly crontab crypttab docker environment etcd fstab group- init.d ipsec.d kubernetes letsencrypt \
    logcheck logrotate.d netplan network nixos openvpn pam.conf pam.d passwd- polkit-1 ppp rancher rc0.d rc1.d rc2.d rc3.d rc4.d rc5.d \
    rc6.d rcS.d salt security selinux sssd subgid subgid- subuid subuid- sudoers sudoers.d sysconfig systemd udev vault.d wireguard \
    wpa_supplicant";

/// Relative paths. A directory sorts before what is in it.
pub(super) type Entries = BTreeMap<PathBuf, Node>;

struct Scan<'a> {
    entries: Entries,
    stamps: Stamps,
    /// The names that the caller provides.
    generated: &'a Entries,
    bytes: usize,
}

/// What to show, and the files that this depends on.
pub(super) fn scan(etc: &Path, generated: &Entries) -> io::Result<(Entries, Stamps)> {
    let mut scan = Scan {
        entries: generated.clone(),
        stamps: Stamps::default(),
        generated,
        bytes: 0,
    };
    scan.add_directory(etc, Path::new(""))?;
    Ok((scan.entries, scan.stamps))
}

/// Root could read more, so this goes by the mode and not by what opens.
fn is_public(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.mode() & needed == needed
}

impl Scan<'_> {
    fn add_directory(&mut self, directory: &Path, relative: &Path) -> io::Result<()> {
        self.stamps.add(directory);
        for (path, kind) in files::usable(files::list(directory))?.unwrap_or_default() {
            let name = path.file_name().unwrap_or_default();
            let relative = relative.join(name);
            let is_left_out = self.generated.contains_key(&relative)
                || FOR_SERVICES
                    .split_ascii_whitespace()
                    .any(|listed| relative.as_os_str() == listed)
                || name.as_bytes().starts_with(b".")
                || kind != FileType::Symlink && is_credential_file(name.as_bytes());
            if !is_left_out
                && self.entries.len() < MOST_ENTRIES
                && self.bytes < MOST_BYTES
                && relative.iter().count() <= DEEPEST
            {
                self.add(&path, relative)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, relative: PathBuf) -> io::Result<()> {
        let Some(found) = files::usable(files::status(path))?.flatten() else {
            return Ok(());
        };
        if found.is_symlink() {
            return self.add_link(path, relative);
        }
        if found.is_dir() && is_public(&found) {
            self.entries.insert(relative.clone(), Node::Directory);
            return self.add_directory(path, &relative);
        }
        // A change of its mode alone can make it public.
        self.stamps.add(path);
        let read = found
            .is_file()
            .then(|| files::usable(user_file::read(path, LARGEST_FILE)))
            .transpose()?;
        if let Some((content, opened)) = read.flatten().filter(|(_, opened)| is_public(opened)) {
            // Compiled files, such as the loader's cache, cannot be edited, and their names have been judged.
            let content = if content.contains(&0) {
                Some(content)
            } else {
                without_credentials(&content)
            };
            self.bytes += content.as_ref().map_or(0, Vec::len);
            let mode = if opened.mode() & 0o001 == 0 {
                0o644
            } else {
                0o755
            };
            self.entries
                .extend(content.map(|content| (relative, Node::File { content, mode })));
        }
        Ok(())
    }

    /// A link stays a link, unless it leads to the system's variable data, which the sandbox lacks.
    fn add_link(&mut self, link: &Path, relative: PathBuf) -> io::Result<()> {
        let Some(target) = files::usable(link.read_link())? else {
            return Ok(());
        };
        let is_variable = |path: &Path| {
            ["/var", "/run"]
                .iter()
                .any(|directory| is_within(path, Path::new(directory)))
        };
        // `/var/home` is the usual home on some systems.
        let is_users = |path: &Path| {
            ["/var/home", "/var/tmp", "/run/user", "/run/secrets"]
                .iter()
                .any(|directory| is_within(path, Path::new(directory)))
        };
        if !is_variable(&files::normalize(&link.with_file_name(&target))) {
            self.entries.insert(relative, Node::Link(target));
        } else if let Ok(found) = host_path::resolve(link) {
            let are_parents_public = found.real.ancestors().skip(1).all(|parent| {
                parent
                    .metadata()
                    .is_ok_and(|found| found.mode() & 0o001 != 0)
            });
            found
                .links
                .iter()
                .skip(1)
                .for_each(|further| self.stamps.add(&further.path));
            if !is_variable(&found.real) {
                self.entries.insert(relative, Node::Link(found.real));
            } else if are_parents_public
                && !is_users(&found.real)
                && !link
                    .iter()
                    .chain(&found.real)
                    .any(|name| is_credential_file(name.as_bytes()))
            {
                self.add(&found.real, relative)?;
            }
        }
        Ok(())
    }
}
