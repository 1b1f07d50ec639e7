//! The work that more than one benchmark gives to bwrap.

use std::fs::File;

use crate::support::needs::{Need, PODMAN_PROFILE};
use crate::support::{Run, World};

/// The mounts and namespaces that coding-agent launchers ask bwrap for.
pub fn agent_layout(world: &World) -> Vec<String> {
    let mut options = String::from("--ro-bind /usr /usr");
    for path in ["lib", "lib32", "lib64", "libx32", "bin", "sbin", "opt"] {
        options += &format!(" --ro-bind-try /{path} /{path}");
    }
    for name in [
        "resolv.conf",
        "hosts",
        "nsswitch.conf",
        "passwd",
        "group",
        "ssl",
        "ca-certificates",
        "pki",
        "gai.conf",
    ] {
        options += &format!(" --ro-bind-try /etc/{name} /etc/{name}");
    }
    let project = world.text("");
    options += &format!(
        " --proc /proc --dev /dev --tmpfs /tmp --tmpfs /run --bind {project} {project} --chdir {project}"
    );
    options += " --unshare-all --share-net --die-with-parent";
    options.split(' ').map(String::from).collect()
}

/// Options that cover each of the project's `files` with an empty one.
pub fn masks(world: &World, files: &[String]) -> Vec<String> {
    world.write("~/empty", "");
    files
        .iter()
        .flat_map(|file| {
            [
                "--ro-bind".to_owned(),
                world.text("~/empty"),
                world.text(file),
            ]
        })
        .collect()
}

pub const LIBSECCOMP: Need = Need::Condition("python3-seccomp", || {
    let import = std::process::Command::new("/usr/bin/python3")
        .args(["-c", "import seccomp"])
        .output();
    import.is_ok_and(|import| import.status.success())
});

/// Podman's profile as libseccomp compiles it, which is how bwrap's callers make their filters.
pub fn podman_filter(world: &World) -> File {
    let compile = include_str!("podman_filter.py");
    world
        .command("/usr/bin/python3")
        .args(["-c", compile, PODMAN_PROFILE, &world.text("~/filter")])
        .run()
        .ok();
    inheritable(world, "~/filter")
}

/// A file whose descriptor children inherit.
pub fn inheritable(world: &World, name: &str) -> File {
    let file = File::open(world.path(name)).unwrap();
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty()).unwrap();
    file
}
