//! One project with secrets in it, and a way to run a script there through each interface.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitOptions};
use serde_json::{Value, json};

use super::trials::{await_listing, child_of};
use crate::oci::bundle::Bundle;
use crate::support::{Ran, Run, Running, World, ends_in_time, number};
use crate::task::fixture;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    Plain,
    Git,
    /// A repository that has the secret in a commit.
    History,
    AllowHost,
    Secret,
    Memory,
    /// `orka exec`.
    Joined,
    Bwrap,
    OciRun,
    /// `create`, `start` and `delete`.
    OciSteps,
    OciExec,
    Agent,
    Task,
    /// `orka image run --writable`.
    Writable,
}

/// A case for each interface, in which `$check` gets its [`Subject`].
macro_rules! for_each_interface {
    ($check:ident) => {
        for_each_interface!($check: Plain Git History AllowHost Secret Memory Joined Bwrap OciRun OciSteps OciExec Agent Task Writable)
    };
    ($check:ident: $($name:ident)*) => {
        vec![$({
            const INTERFACE: $crate::faults::subject::Interface = $crate::faults::subject::Interface::$name;
            let name = format!("{}::{}", stringify!($check), stringify!($name).to_lowercase());
            INTERFACE.restrict($crate::support::Case::new(module_path!(), &name, |world| {
                $check(&$crate::faults::subject::Subject::new(world, INTERFACE))
            }))
        }),*]
    };
}
pub(super) use for_each_interface;

impl Interface {
    /// Root runs only those whose launch differs for it.
    pub fn restrict(self, case: crate::support::Case) -> crate::support::Case {
        use crate::support::{needs, podman};
        let case = case.needs(needs::LANDLOCK_SCOPES);
        match self {
            Self::Plain | Self::Bwrap => case,
            Self::Git | Self::History => case.needs(needs::GIT).user_only(),
            Self::AllowHost | Self::Secret | Self::Joined | Self::Agent => case.user_only(),
            Self::Memory => case.root_only(),
            Self::OciRun | Self::OciSteps | Self::OciExec => case.needs(podman::BUSYBOX),
            Self::Task | Self::Writable => case.needs(podman::BUSYBOX).user_only(),
        }
    }

    pub fn is_oci(self) -> bool {
        matches!(self, Self::OciRun | Self::OciSteps | Self::OciExec)
    }

    /// Whether it finds secrets by patterns, and is not told of each.
    pub fn is_native(self) -> bool {
        !self.is_oci() && self != Self::Bwrap
    }

    /// How many command lines make up a launch.
    pub fn steps(self) -> usize {
        if self == Self::OciSteps { 3 } else { 1 }
    }
}

/// What is unusual about a launch.
#[derive(Clone, Copy)]
pub struct Twist<'a> {
    /// A script that ends by running `"$@"`.
    pub shell: &'a str,
    /// The one command line that it is for, if not all.
    pub step: Option<usize>,
    /// Gets the process once it has been started.
    pub attend: &'a dyn Fn(Pid),
}

impl<'a> Twist<'a> {
    pub fn none() -> Self {
        Self::shell(r#"exec "$@""#)
    }

    pub fn shell(shell: &'a str) -> Self {
        Self {
            shell,
            step: None,
            attend: &|_| (),
        }
    }
}

/// A launch whose command lines have ended. Other processes of it may still be writing.
pub struct Launched {
    pub status: i32,
    /// `create` has succeeded, and `delete` has not.
    pub leaves_container: bool,
    directory: tempfile::TempDir,
}

impl Launched {
    pub fn result(self) -> Ran {
        let read = |name| {
            String::from_utf8_lossy(&fs::read(self.directory.path().join(name)).unwrap())
                .into_owned()
        };
        Ran {
            status: self.status,
            stdout: read("stdout"),
            stderr: read("stderr"),
        }
    }
}

pub struct Subject<'a> {
    pub world: &'a World,
    pub interface: Interface,
    /// For what belongs to the test and not to the user: images, bundles, output and traces.
    pub workshop: World,
    /// What the command must find empty or missing, and what it must be unable to write.
    pub secrets: String,
    pub frozen: String,
    config: Value,
    /// The sandbox that `orka exec` joins.
    resident: Option<Running>,
}

/// An agent that becomes a shell for its last argument, and keeps no descriptor of its own.
pub const STAND_IN: &str = "#!/bin/sh\nfor script; do :; done\nexec sh -c \"$script\"\n";

/// The container that `exec` enters.
const RESIDENT: &str = "resident";

impl<'a> Subject<'a> {
    pub fn new(world: &'a World, interface: Interface) -> Self {
        // Whatever a launch leaves running becomes our child.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        let directory = tempfile::tempdir_in(&world.root).unwrap().keep();
        let mut subject = Self {
            world,
            interface,
            workshop: world.at(directory.clone(), directory),
            secrets: ".env".into(),
            frozen: ".orkashadow".into(),
            config: Value::Null,
            resident: None,
        };
        world.write(".orkashadow", ".env\nvault/\nkeys/\ntoken\n");
        world.write(".env", "hunter2");
        world.write("sub/key.pem", "hunter2");
        world.write("~/tmp/.keep", "");
        // One instruction, which allows every call.
        subject
            .workshop
            .write("filter", [6, 0, 0, 0, 0, 0, 0xff, 0x7f]);
        if interface.is_native() {
            subject.add_secrets();
        }
        match interface {
            Interface::Git => subject.add_repository(".orkashadow"),
            Interface::History => subject.add_repository(".env"),
            Interface::Agent => subject.add_agent(),
            Interface::Joined => subject.add_resident(),
            Interface::Task | Interface::Writable => {
                fixture::save(&subject.workshop, fixture::busybox(world), json!({}))
            }
            _ if interface.is_oci() => subject.add_bundle(),
            _ => {}
        }
        subject
    }

    /// One for each way of finding a secret.
    fn add_secrets(&mut self) {
        let script = "mkdir -p vault store ~/.config/orka ~/.pyenv/shims ~/.pyenv/versions/3 &&
            echo /sub/key.pem >~/.config/orka/orkashadow &&
            echo hunter2 | tee vault/file store/file target ~/.pyenv/versions/3/pip.conf &&
            ln vault/file alias && ln -s store keys && ln -s target token";
        self.world.host(script).ok();
        self.secrets +=
            " sub/key.pem vault/file alias store/file target ../.pyenv/versions/3/pip.conf";
    }

    fn add_repository(&mut self, committed: &str) {
        let script = format!(
            "git init -q --template= && mkdir .git/hooks && git add {committed} &&
            git -c user.name=T -c user.email=t@example.com commit -qm one && git rev-parse HEAD:{committed}"
        );
        let object = self.world.host(&script).ok();
        if committed == ".env" {
            self.secrets += &format!(" .git/objects/{}/{}", &object[..2], &object[2..]);
        }
        // Only the host's own git directory has this file.
        self.world.write(".git/credentials", "secret");
        self.secrets += " .git/credentials";
    }

    fn add_agent(&mut self) {
        self.workshop.write_program("claude", STAND_IN);
        self.world.write(
            "~/.claude/settings.json",
            r#"{"command": "~/.claude/hook.sh"}"#,
        );
        self.world.write("~/.claude/hook.sh", "");
        self.world.write(".mcp.json", "{}");
        self.frozen += " .mcp.json";
        // The copy of the agent's home lacks other projects' conversations, which tells it from the host's.
        self.world.write("~/.claude/projects/-other/1.jsonl", "{}");
        self.secrets += " ../.claude/projects/-other/1.jsonl";
    }

    fn add_resident(&mut self) {
        let mut command = self.world.sandboxed(&[], "echo ready; read _; true");
        let mut resident = command
            .env("PATH", self.world.search_path(&["~/.pyenv/shims"]))
            .start();
        assert_eq!(resident.line(), "ready");
        await_listing(self.world);
        child_of(self.world, resident.pid(), "-x sandbox-watch");
        self.resident = Some(resident);
    }

    fn add_bundle(&mut self) {
        let workshop = &self.workshop;
        workshop.symlink(&self.world.project, "project");
        let mut bundle = Bundle::new(workshop);
        bundle
            .set("root.path", json!(workshop.text("rootfs")))
            .set("process.cwd", json!("/work"))
            .set("process.capabilities", json!({}))
            .set(
                "linux.seccomp",
                json!({ "defaultAction": "SCMP_ACT_ALLOW" }),
            )
            .mount("bind", &workshop.text("project"), "/work", "rbind")
            .push("linux.maskedPaths", json!("/work/.env"))
            .push("linux.readonlyPaths", json!("/work/.orkashadow"));
        if workshop.is_root() {
            bundle.set("linux.resources.memory.limit", json!(256 << 20));
        }
        if self.interface == Interface::OciExec {
            bundle
                .set("process.args", json!(["sleep", "100000"]))
                .save();
            let mut start = workshop.command("orka-run");
            start
                .arg("--root")
                .arg(self.containers())
                .args(["run", "--detach", RESIDENT]);
            start
                .stdout(Stdio::null())
                .stderr(Stdio::inherit())
                .run()
                .ok();
        }
        self.config = bundle.config.clone();
    }

    fn containers(&self) -> PathBuf {
        self.world.path("~/.local/state/containers")
    }

    /// What a caller does after a crash: `delete --force`.
    pub fn delete_containers(&self, even_the_resident: bool) {
        for entry in fs::read_dir(self.containers()).into_iter().flatten() {
            let id = entry.unwrap().file_name();
            if even_the_resident || id != RESIDENT {
                let mut delete = self.workshop.command("orka-run");
                delete
                    .arg("--root")
                    .arg(self.containers())
                    .args(["delete", "--force"]);
                delete.arg(id).run().ok();
            }
        }
    }

    /// Runs `script` in the project.
    pub fn launch(&self, script: &str, twist: Twist<'_>) -> Launched {
        let directory = tempfile::Builder::new()
            .prefix("launch-")
            .tempdir_in(&self.workshop.home)
            .unwrap();
        let lines = self.command_lines(script, directory.path());
        let run = |step: usize| {
            let is_twisted = twist.step.is_none_or(|twisted| twisted == step);
            self.run(
                &lines[step],
                if is_twisted { twist } else { Twist::none() },
                directory.path(),
            )
        };
        let (mut status, mut leaves_container) = (run(0), false);
        if self.interface == Interface::OciSteps && status == 0 {
            let pid = fs::read_to_string(directory.path().join("pid")).unwrap();
            leaves_container = true;
            status = match run(1) {
                0 => {
                    let own = wait_for(Pid::from_raw(pid.parse().unwrap()).unwrap());
                    let deleted = run(2);
                    leaves_container = deleted != 0;
                    if leaves_container { deleted } else { own }
                }
                failed => failed,
            };
        }
        Launched {
            status,
            leaves_container,
            directory,
        }
    }

    fn run(&self, line: &[OsString], twist: Twist<'_>, directory: &Path) -> i32 {
        let stream = |name| {
            File::options()
                .append(true)
                .create(true)
                .open(directory.join(name))
                .unwrap()
        };
        // Descriptor 7 is one that the caller has leaked.
        let mut command = self
            .world
            .shell(&format!("exec 7</dev/null 8<\"$0\"\n{}", twist.shell));
        let path = [
            self.world.path("~/.pyenv/shims").into_os_string(),
            self.world.search_path(&[]).into(),
        ];
        command
            .arg(self.workshop.path("filter"))
            .args(line)
            .env("PATH", path.join(":".as_ref()))
            .env("TOKEN", "hunter2-in-a-variable")
            .env("TMPDIR", self.world.path("~/tmp"))
            .stdout(stream("stdout"))
            .stderr(stream("stderr"));
        let pid = command
            .spawn()
            .map(|child| Pid::from_child(&child))
            .unwrap();
        (twist.attend)(pid);
        wait_for(pid)
    }

    /// Writes the files that they need to `directory`.
    fn command_lines(&self, script: &str, directory: &Path) -> Vec<Vec<OsString>> {
        let project = self.world.project.as_os_str();
        let file = |name: &str| directory.join(name).into_os_string();
        let id = directory.file_name().unwrap();
        // Words that are a lone % are replaced by `values`, in order.
        let line = |words: &str, values: &[&std::ffi::OsStr]| -> Vec<OsString> {
            let mut values = values.iter();
            let word = |word: &str| match word {
                "%" => values.next().unwrap().into(),
                "orka" | "orka-run" => self.world.programs.join(word).into(),
                _ => word.into(),
            };
            words.split_whitespace().map(word).collect()
        };
        let standalone = |options| {
            line(
                &format!("orka-run {options} -- sh -c %"),
                &[script.as_ref()],
            )
        };
        let oci = |words: &str, values: &[&std::ffi::OsStr]| {
            line(
                &format!("orka-run --root % {words}"),
                &[&[self.containers().as_os_str()], values].concat(),
            )
        };
        if self.interface.is_oci() {
            let mut config = self.config.clone();
            config["process"]["args"] = json!(["sh", "-c", script]);
            fs::write(file("config.json"), config.to_string()).unwrap();
        }
        vec![match self.interface {
            Interface::Plain | Interface::Git | Interface::History => standalone(""),
            Interface::AllowHost => standalone("--allow-host allowed.invalid"),
            Interface::Secret => standalone("--secret TOKEN@allowed.invalid"),
            Interface::Joined => line("orka exec -- sh -c %", &[script.as_ref()]),
            Interface::Memory => standalone("--memory 256M --ro /sys/fs/cgroup"),
            Interface::Bwrap => line(
                "orka-run --ro-bind /usr /usr --ro-bind-try /bin /bin --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64
                --ro-bind-try /etc /etc --proc /proc --dev /dev --bind % /work --ro-bind /dev/null /work/.env
                --ro-bind % /work/.orkashadow --remount-ro / --chdir /work --unshare-all --unshare-user --die-with-parent
                --cap-drop ALL --unsetenv TOKEN --seccomp 8 /bin/sh -c %",
                &[project, self.world.path(".orkashadow").as_ref(), script.as_ref()],
            ),
            Interface::OciRun => oci("run --bundle % %", &[directory.as_ref(), id]),
            Interface::OciSteps => {
                return vec![
                    oci("create --bundle % --pid-file % %", &[directory.as_ref(), &file("pid"), id]),
                    oci("start %", &[id]),
                    oci("delete %", &[id]),
                ];
            }
            Interface::OciExec => oci("exec % sh -c %", &[RESIDENT.as_ref(), script.as_ref()]),
            Interface::Agent => line(
                "orka --runtime claude-code --claude-path % -- %",
                &[self.workshop.path("claude").as_ref(), script.as_ref()],
            ),
            Interface::Writable => line(
                "orka image run --quiet --writable --workspace % % -- sh -c %",
                &[
                    project,
                    format!("oci:{}", self.workshop.text("~/image")).as_ref(),
                    format!("[ -e /work/new ] && echo open image; echo >/work/new\n{script}").as_ref(),
                ],
            ),
            Interface::Task => {
                let manifest = fixture::manifest(&self.workshop, "probe", fixture::shell(script, json!({})));
                fs::write(file("task.yaml"), manifest).unwrap();
                line("orka task run --quiet --workspace % %", &[project, &file("task.yaml")])
            }
        }]
    }
}

impl Drop for Subject<'_> {
    fn drop(&mut self) {
        self.delete_containers(true);
        self.resident.take().map(Running::finish);
    }
}

fn wait_for(child: Pid) -> i32 {
    if !ends_in_time(child) {
        rustix::process::kill_process(child, Signal::KILL).unwrap();
        panic!("the launch hangs");
    }
    let (_, status) = rustix::process::waitpid(Some(child), WaitOptions::empty())
        .unwrap()
        .unwrap();
    number(ExitStatus::from_raw(status.as_raw()))
}
