//! Podman with storage of its own and a busybox image. Only for an enclosed case, as root.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::needs::{Need, find_program};
use super::{Ran, Run, World};

pub const PODMAN: Need = Need::Program("podman");
pub const BUSYBOX: Need = Need::Condition("busybox-static", || {
    let linked =
        find_program("busybox").and_then(|busybox| Command::new("ldd").arg(busybox).output().ok());
    linked.is_some_and(|linked| !linked.status.success())
});

pub const IMAGE: &str = "localhost/busybox";

const DROP_INS: &str = "/etc/containers/containers.conf.d";

/// The rootless user, who exists only in the enclosure.
pub const USER_ID: u32 = 54322;

/// Fills `directory` with a system of one static program.
pub fn install_busybox(world: &World, directory: &str) {
    let script = "mkdir -p $0/bin $0/etc $0/tmp && chmod 1777 $0/tmp && cp $(command -v busybox) $0/bin && \
        $0/bin/busybox --install $0/bin && printf 'root:x:0:0::/root:/bin/sh\\nsome:x:1000:1000::/home/some:/bin/sh\\n' >$0/etc/passwd";
    world.shell(script).arg(directory).run().ok();
}

/// Adds the user, with subordinate ids.
pub fn add_user(world: &World) {
    assert_eq!(
        std::fs::read_to_string("/proc/1/comm").unwrap(),
        "sh\n",
        "the case is not enclosed"
    );
    let script = format!(
        "echo rootless:x:{USER_ID}:{USER_ID}::$HOME:/bin/sh >>/etc/passwd && echo rootless:x:{USER_ID}: >>/etc/group && \
         echo rootless:300000:65536 | tee /etc/subuid >/etc/subgid && install -d -m 700 -o {USER_ID} /run/user/{USER_ID}"
    );
    world.host(&script).ok();
    for directory in [&world.home, &world.project] {
        chown(directory, Some(USER_ID), Some(USER_ID)).unwrap();
    }
}

pub struct Podman<'a> {
    world: &'a World,
    program: PathBuf,
    pub rootless: bool,
}

impl<'a> Podman<'a> {
    /// `ORKA_TEST_PODMAN` names another Podman than the system's.
    pub fn new(world: &'a World, rootless: bool) -> Self {
        let program = std::env::var_os("ORKA_TEST_PODMAN")
            .map(PathBuf::from)
            .or_else(|| find_program("podman"))
            .unwrap();
        add_user(world);
        let drop_in = include_str!("../../shim/packaging/containers.conf");
        let directory = Path::new(DROP_INS);
        world.write(
            directory.join("50-orka-run.conf"),
            drop_in.replace("/usr/local/bin", world.programs.to_str().unwrap()),
        );
        world.write(directory.join("60-test.conf"), settings(&program));
        let storage = world.root.join("storage").display().to_string();
        world
            .host(&format!(
                "install -d -o {} {storage}",
                if rootless { USER_ID } else { 0 }
            ))
            .ok();
        let runtime = if rootless {
            format!("/run/user/{USER_ID}")
        } else {
            "/run".to_owned()
        };
        let paths = format!(
            "graphroot = '{storage}'\nrootless_storage_path = '{storage}'\nrunroot = '{runtime}/containers/storage'"
        );
        world.write(
            "/etc/containers/storage.conf",
            format!("[storage]\ndriver = 'overlay'\n{paths}\n"),
        );

        let podman = Self {
            world,
            program,
            rootless,
        };
        install_busybox(world, "image");
        world.host("tar -cf image.tar -C image .").ok();
        podman
            .run(&format!(
                "import -q --change ENV=PATH=/bin image.tar {IMAGE}"
            ))
            .ok();
        podman
    }

    pub fn with_runtime(&self, runtime: &str, words: &str) -> Command {
        let mut command = self.world.command(&self.program);
        if self.rootless {
            command = self.world.command("setpriv");
            command
                .args([format!("--reuid={USER_ID}"), format!("--regid={USER_ID}")])
                .arg("--clear-groups")
                .arg(&self.program);
            command
                .env("USER", "rootless")
                .env("XDG_RUNTIME_DIR", format!("/run/user/{USER_ID}"));
        }
        // A build with another prefix looks for its settings there.
        if !self.program.starts_with("/usr") {
            command.env("CONTAINERS_CONF", format!("{DROP_INS}/50-orka-run.conf"));
            command.env(
                "CONTAINERS_CONF_OVERRIDE",
                format!("{DROP_INS}/60-test.conf"),
            );
            command.env("CONTAINERS_STORAGE_CONF", "/etc/containers/storage.conf");
        }
        command.args(["--runtime", runtime]).args(words.split(' '));
        command
    }

    pub fn command(&self, words: &str) -> Command {
        self.with_runtime("orka-run", words)
    }

    pub fn run(&self, words: &str) -> Ran {
        self.command(words).run()
    }

    /// Runs `script` in a new container with no network.
    pub fn shell(&self, options: &str, script: &str) -> Ran {
        self.command(&format!("run --rm --network=none {options} {IMAGE} sh -c").replace("  ", " "))
            .arg(script)
            .run()
    }
}

/// Nothing here depends on systemd, or on a right to raise resource limits.
fn settings(podman: &Path) -> String {
    let prefix = podman.ancestors().nth(2).unwrap();
    let mut text =
        "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']\n".to_owned();
    text += &format!("seccomp_profile = '{}'\n", super::needs::PODMAN_PROFILE);
    text += "[network]\ndefault_rootless_network_cmd = 'slirp4netns'\n";
    text += "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\n";
    if prefix != Path::new("/usr") {
        let prefix = prefix.display();
        text += &format!("conmon_path = ['{prefix}/bin/conmon']\n");
        text += &format!(
            "helper_binaries_dir = ['{prefix}/libexec/podman', '{prefix}/lib/podman', '{prefix}/bin', '/usr/bin']\n"
        );
    }
    text
}
