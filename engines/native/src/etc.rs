//! `/etc`: the copy of the host's, and the files that are the sandbox's own.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_policy::etc::{self, Etc};
use orka_policy::{Caller, Job, Node, View, fits_in_database};
use orka_runtime::sandbox::{Action, Bind};

use crate::layout::Layout;
use crate::network::{RESOLVER_FILES, shares_resolver_file};
use crate::{Error, system};

/// What `/etc/gitconfig` leads to, since its content differs from job to job.
pub(crate) const GIT_CONFIG: &str = "/run/orka/gitconfig";
/// The sandbox has no sockets for the host's other name services.
const NAME_SERVICES: &str =
    "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n";

pub(crate) fn add_to(
    layout: &mut Layout,
    job: &Job,
    caller: &Caller,
    home: &Path,
    shell: &Path,
    view: &mut View,
) -> Result<(), Error> {
    if !layout.is_free(Path::new("/etc")) {
        return Ok(());
    }
    let mut generated = accounts(caller, home, shell);
    generated.push(("nsswitch.conf", Node::text(NAME_SERVICES)));
    generated.push(("gitconfig", Node::Link(GIT_CONFIG.into())));
    generated.extend(RESOLVER_FILES.map(|(name, text)| (name, Node::text(text))));
    match etc::plan(caller, generated)? {
        Etc::Copy(copy) => {
            layout.add_etc(copy.files());
            view.etc = Some(copy);
        }
        Etc::Files(files) => files
            .into_iter()
            .for_each(|(name, node)| layout.add_node(Path::new("/etc").join(name), node)),
    }
    // These change with the network, so the host's own are mounted.
    let names = RESOLVER_FILES.map(|(name, _)| name).into_iter();
    for name in names.filter(|name| shares_resolver_file(job, name)) {
        let path = Path::new("/etc").join(name);
        if let Some(found) = system::find(&path)? {
            layout.add(path, Action::Bind(Bind::of(found.real, false)));
        }
    }
    Ok(())
}

/// Accounts for the caller, root and the overflow id alone: the host's others are none of its business.
fn accounts(caller: &Caller, home: &Path, shell: &Path) -> Vec<(&'static str, Node)> {
    let shell = Some(shell.as_os_str())
        .filter(|shell| fits_in_database(shell))
        .unwrap_or(OsStr::new("/bin/sh"));
    let home = Some(home.as_os_str())
        .filter(|home| fits_in_database(home))
        .unwrap_or(OsStr::new("/"));
    let ids = format!(":x:{}:{}::", caller.uid, caller.gid);
    let mut users = [
        caller.user.as_bytes(),
        ids.as_bytes(),
        home.as_bytes(),
        b":",
        shell.as_bytes(),
        b"\n",
    ]
    .concat();
    let mut groups = [
        caller.group.as_bytes(),
        format!(":x:{}:\n", caller.gid).as_bytes(),
    ]
    .concat();
    for (id, user, group) in [
        (0, "root:x:0:0::/root:/bin/sh\n", "root:x:0:\n"),
        (
            65534,
            "nobody:x:65534:65534::/nonexistent:/bin/false\n",
            "nogroup:x:65534:\n",
        ),
    ] {
        users.extend(user.bytes().filter(|_| id != caller.uid));
        groups.extend(group.bytes().filter(|_| id != caller.gid));
    }
    vec![("passwd", Node::text(users)), ("group", Node::text(groups))]
}
