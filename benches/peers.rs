//! Other sandboxes, as contenders in the start-up benchmarks. Each is left out if it is not installed.
//!
//! docs/comparison.md says what work each does.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::measure::Contender;
use crate::support::needs::find_program;
use crate::support::podman::{BUSYBOX, install_busybox};
use crate::support::{Run, World};

/// Names a directory to look in before `PATH`.
const DIRECTORY_VARIABLE: &str = "ORKA_BENCH_PEERS";

const NETWORK_NAMESPACE: &str = "/proc/self/ns/net";

pub struct Peers<'a> {
    world: &'a World,
    /// Their home and runtime directory. It is in memory, as `/run/user` is, and outside `/tmp`,
    /// where nono refuses to keep its state.
    state: TempDir,
}

impl<'a> Peers<'a> {
    pub fn new(world: &'a World) -> Self {
        world.write("~/outside", "text");
        Self {
            world,
            state: tempfile::tempdir_in("/dev/shm").unwrap(),
        }
    }

    /// Those that make no network namespace.
    pub fn on_the_hosts_network(&self) -> impl Iterator<Item = Contender<'a>> {
        [
            self.kern("kern, a bound root and no project", true),
            self.nono("nono `wrap`, no namespaces", "wrap"),
            self.nono("nono `run`, no namespaces", "run"),
            self.sandlock("sandlock, no namespaces", &[]),
            self.sandlock(
                "sandlock `--no-supervisor`, no namespaces",
                &["--no-supervisor"],
            ),
        ]
        .into_iter()
        .flatten()
    }

    pub fn with_a_network_namespace(&self) -> impl Iterator<Item = Contender<'a>> {
        self.kern("kern's default, no project", false).into_iter()
    }

    /// In its lightest form, it binds the root instead of making an overlay, and shares the network.
    fn kern(&self, label: &'a str, is_lightest: bool) -> Option<Contender<'a>> {
        let program = find_peer("kern").filter(|_| BUSYBOX.is_met())?;
        let root = if is_lightest { "~/bound" } else { "~/lower" };
        if !self.world.path(root).exists() {
            install_busybox(self.world, &self.world.text(root));
        }
        let command = |words: &[&str]| {
            let mut command = self.command(&program);
            command.args(["box", "bench", "--quiet", "--allow-uncapped", "--rootfs"]);
            command.arg(self.world.path(root));
            if is_lightest {
                command.args(["--bind-rootfs", "--net", "host"]);
            }
            command.arg("--").args(words);
            command
        };
        let proof = "echo $$; grep Seccomp: /proc/self/status; test -e /var/log || echo confined";
        assert_eq!(
            command(&["/bin/sh", "-c", proof]).run().ok(),
            "1\nSeccomp:\t2\nconfined"
        );
        let network = command(&["/bin/readlink", NETWORK_NAMESPACE]).run().ok();
        assert_eq!(
            std::fs::read_link(NETWORK_NAMESPACE).unwrap() == *network,
            is_lightest
        );
        Some(Contender::new(label, [command(&["/bin/true"])]))
    }

    fn nono(&self, label: &'a str, mode: &str) -> Option<Contender<'a>> {
        let program = find_peer("nono")?;
        Some(self.confined_by_landlock(label, || {
            let mut command = self.command(&program);
            command
                .env("NONO_NO_UPDATE_CHECK", "1")
                .env("NONO_NO_PACK_UPDATE_HINTS", "1")
                .args([mode, "--silent", "--allow", "."]);
            command
        }))
    }

    fn sandlock(&self, label: &'a str, options: &[&str]) -> Option<Contender<'a>> {
        let program = find_peer("sandlock")?;
        let system = ["/usr", "/bin", "/lib", "/lib64", "/etc"];
        Some(self.confined_by_landlock(label, || {
            let mut command = self.command(&program);
            command.arg("run").args(options);
            for directory in system.iter().filter(|path| std::fs::exists(path).unwrap()) {
                command.args(["-r", directory]);
            }
            command.arg("-w").arg(&self.world.project);
            command
        }))
    }

    /// `sandbox` must let a command write to the project, and not read a file beside it.
    fn confined_by_landlock(&self, label: &'a str, sandbox: impl Fn() -> Command) -> Contender<'a> {
        let proof = "echo written >proof && cat proof && rm proof; cat ../outside || echo confined";
        assert_eq!(self.world.host(proof).ok(), "written\ntext");
        assert_eq!(
            sandbox().args(["--", "sh", "-c", proof]).run().ok(),
            "written\nconfined"
        );
        let mut command = sandbox();
        command.args(["--", "true"]);
        Contender::new(label, [command])
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = self.world.command(program);
        command
            .env("HOME", self.state.path())
            .env("XDG_RUNTIME_DIR", self.state.path());
        command
    }
}

fn find_peer(name: &str) -> Option<PathBuf> {
    let named = std::env::var_os(DIRECTORY_VARIABLE).map(PathBuf::from);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = named.into_iter().chain(std::env::split_paths(&path));
    let found = directories
        .map(|directory| directory.join(name))
        .find(|program| program.is_file());
    found.or_else(|| find_program(name))
}
