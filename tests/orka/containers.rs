//! Podman and Docker build and run, on a Debian base, with no network but the enclosure's loopback.

use std::process::Command;

use rustix::process::Signal;

use super::{AGENTS, BASE, REAL_AGENTS, changeable, peers, real_agents};
use crate::cases;
use crate::support::needs::{GIT, Need};
use crate::support::podman::{self, BUSYBOX, PODMAN, Podman, USER_ID};
use crate::support::{Case, Ran, Run, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![rootless_podman.needs(PODMAN).needs(BUSYBOX)];
    // On request, to keep CI short.
    if std::env::var_os("ORKA_TEST_DOCKER").is_some() {
        cases.extend(cases![docker.needs(Need::Program("dockerd"))]);
    }
    let prepare = |case: Case| {
        case.needs(Need::File(BASE))
            .needs(REAL_AGENTS)
            .needs(GIT)
            .root_only()
            .enclosed()
            .seconds(500)
    };
    cases.into_iter().map(prepare).collect()
}

struct Engine<'a> {
    world: &'a World,
    name: &'static str,
}

impl Engine<'_> {
    /// As the unprivileged user, who is given whatever the case has written.
    fn command(&self, words: &str) -> Command {
        self.world
            .host(&format!("chown -Rh {USER_ID}:{USER_ID} ~"))
            .ok();
        let mut command = self.world.command("setpriv");
        command
            .args([format!("--reuid={USER_ID}"), format!("--regid={USER_ID}")])
            .arg("--clear-groups");
        command
            .env("XDG_RUNTIME_DIR", format!("/run/user/{USER_ID}"))
            .env("USER", "rootless");
        command.args(words.split_whitespace());
        command
    }

    fn orka(&self, words: &str) -> Command {
        self.command(&format!(
            "orka --engine {} --oci-runtime orka-run {words}",
            self.name
        ))
    }

    fn agent(&self, words: &str, script: &str) -> Ran {
        self.orka(words).args(["--", script]).run()
    }

    fn containers(&self) -> usize {
        self.command(&format!("{} ps --all --quiet", self.name))
            .run()
            .ok()
            .lines()
            .count()
    }

    fn check_all(&self) {
        self.builds_once();
        self.confines();
        self.guards_git();
        self.undoes_and_uses_worktrees();
        self.ends_with_the_agent();
        self.is_listed_and_joined();
        self.runs_real_agents();
    }

    fn is_listed_and_joined(&self) {
        self.world.write("below/file", "");
        let script = "echo ready; read line; cat /tmp/note";
        let mut agent = self.orka("").args(["--", script]).start();
        assert_eq!(agent.line(), "ready");
        let listed = self.command("orka ps").run().ok();
        assert!(
            listed.contains(self.name) && !listed.contains("note"),
            "{listed}"
        );
        let mut joined = self.command("orka exec -- sh -c");
        joined.arg("pwd >/tmp/note; exit 3");
        let ran = joined.current_dir(self.world.path("below")).run();
        ran.fails(3, &[]);
        (self.command("orka allow 80").run()).fails(125, &["container engine"]);
        assert_eq!(agent.finish().ok(), self.world.text("below"));
        assert_eq!(self.command("orka ps --quiet").run().ok(), "");
    }

    fn builds_once(&self) {
        self.command(&format!("{} import {BASE} localhost/debian", self.name))
            .run()
            .ok();
        let base = format!(
            "FROM localhost/debian\nENV PATH=/usr/local/bin:/usr/bin:/bin npm_config_registry=http://127.0.0.1:{} npm_config_update_notifier=false npm_config_audit=false\n\
             RUN echo taken:x:{USER_ID}:{USER_ID}::/:/bin/sh >>/etc/passwd && echo taken:x:{USER_ID}: >>/etc/group\n",
            peers::registry(self.world)
        );
        self.world.write("~/.config/orka/Dockerfile.base", base);
        let builds = |words, version| {
            let ran = self.agent(words, "echo $version $(id -un) $(id -gn) $(id -u) $HOME");
            assert_eq!(
                ran.ok(),
                format!(
                    "{version} rootless rootless {USER_ID} {}",
                    self.world.text("~")
                )
            );
            (
                ran.stderr.matches("orka: building").count(),
                ran.stderr.contains("Using cache"),
            )
        };
        assert_eq!(builds("", "2.0.0").0, 2);
        assert_eq!(builds("", "2.0.0"), (0, false));
        assert_eq!(builds("--harness-version 1.0.0", "1.0.0"), (1, true));
        assert_eq!(builds("--no-cache", "2.0.0"), (2, false));
        self.agent("-q --harness-version 3.0.0", "")
            .fails(125, &["No matching version", "could not build"]);
    }

    fn confines(&self) {
        let world = self.world;
        let odd = "~/a:b, \"c\"";
        world.write(".orkashadow", ".env\nsecrets/\n");
        for name in [
            "deep/er/.env",
            "secrets/key",
            &format!("{odd}/file"),
            "~/extensions/a",
        ] {
            world.write(name, "text");
        }
        world
            .host("ln -s ../../extensions ~/.pi/agent && ln -s deep/er/.env .mcp.json")
            .ok();
        let script = format!(
            "cat deep/er/.env secrets/key ~/a:*/file; echo; ls secrets; echo $SET $ANTHROPIC_API_KEY ${{http_proxy-none}}; \
             grep -e CapBnd -e NoNew /proc/self/status | cut -f2; mv deep other 2>/dev/null; echo '{{\"a\": 1}}' >~/.pi/agent/auth.json; {}; \
             rm ~/.pi/agent/extensions .mcp.json; exit 7",
            changeable(".orkashadow secrets/key ~/.pi/agent/extensions/a made")
        );
        let mut command = self.orka("--env SET=1 --volume");
        command
            .arg(world.path(odd))
            .envs([("ANTHROPIC_API_KEY", "2"), ("http_proxy", "3")]);
        let ran = command.args(["--", &script]).run();
        ran.fails(7, &["is put back", "kept in the sandbox"]);
        assert_eq!(
            ran.stdout,
            "text\nkey\n1 2 none\n0000000000000000\n1\nmade\n"
        );
        assert_eq!(
            world
                .host("cat deep/er/.env ~/.pi/agent/extensions/a; stat -c %u made; rm .mcp.json")
                .ok(),
            format!("texttext{USER_ID}")
        );
        assert!(world.read("~/.pi/agent/auth.json").contains("\"a\": 1"));
        assert_eq!(
            self.agent(
                "-f made --read-only",
                &format!("ls -A; {}", changeable("made"))
            )
            .ok(),
            "made"
        );
    }

    fn guards_git(&self) {
        self.world.write(
            "~/.gitconfig",
            "[user]\nname = Name\nemail = name@example.org\n",
        );
        self.command("git init -q").run().ok();
        let script = "git add -A && git commit -qm one && git log --format=%an --name-only; git config core.pager evil";
        let ran = self.agent("", script);
        assert_eq!(ran.ok(), "Name\n\n.orkashadow\nmade");
        ran.fails(0, &["core.pager in .git/config"]);
        let host = |script: &str| self.command(script).run();
        assert_eq!(host("git log --format=%s").ok(), "one");
        assert_eq!(host("git config core.pager").stdout, "");

        host("git add -f deep/er/.env").ok();
        host("git commit -qm secret").ok();
        assert_eq!(
            self.agent(
                "",
                "git show HEAD:deep/er/.env; git status --porcelain; git config core.pager"
            )
            .ok(),
            "evil"
        );
    }

    fn undoes_and_uses_worktrees(&self) {
        self.world.write("draft", "mine");
        self.agent("", "echo theirs >draft").ok();
        assert_eq!(self.command("orka diff --stat").run().ok(), "M  draft");
        self.command("orka undo").run().ok();
        assert_eq!(self.world.read("draft"), "mine");

        let commit = "test ! -e draft && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m apart";
        self.agent("--worktree apart", commit).ok();
        assert_eq!(
            self.command("git log -1 --format=%s apart").run().ok(),
            "apart"
        );
    }

    fn ends_with_the_agent(&self) {
        self.agent("--timeout 2", "sleep 600")
            .fails(124, &["timed out"]);
        let mut running = self
            .orka("--")
            .arg("trap 'exit 9' TERM; test -t 1 || echo piped; sleep 600 & wait")
            .start();
        assert_eq!(running.line(), "piped");
        running.signal(Signal::TERM);
        running.finish().fails(9, &[]);
        eventually("the containers are gone", || self.containers() == 0);
        let mut command = self.orka("--preserve-container --");
        command.arg("test -t 0 && echo terminal");
        let mut terminal = Terminal::start(command);
        terminal.expect("terminal");
        terminal.expect("kept the container");
        assert_eq!(self.containers(), 1);
    }

    /// From a volume, which saves installing them again.
    fn runs_real_agents(&self) {
        // Codex's settings are written after the home is handed to the user, who must own this too.
        self.world.host("mkdir -p ~/.codex").ok();
        for name in ["pi", "claude-code", "codex"] {
            real_agents::completes_a_tool_call(self.world, name, || {
                self.orka(&format!(
                    "-q --volume {AGENTS}:ro --env PATH={AGENTS}/bin:/usr/local/bin:/usr/bin"
                ))
            });
        }
    }
}

fn rootless_podman(world: &World) {
    Podman::new(world, true);
    world.host("rm -r image image.tar").ok();
    world.write(
        "/etc/containers/containers.conf.d/70-loopback.conf",
        "[containers]\nnetns = 'host'\n",
    );
    Engine {
        world,
        name: "podman",
    }
    .check_all();
}

/// The stand-ins are on the enclosure's loopback, so a wrapper gives containers that network.
fn docker(world: &World) {
    podman::add_user(world);
    let wrapper = "#!/bin/sh\nverb=$1; shift\ncase $verb in run|build) set -- --network=host \"$@\"; esac\nexec /usr/bin/docker $verb \"$@\"";
    world
        .host("mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin")
        .ok();
    world.write_program("/usr/local/sbin/docker", wrapper);
    let script = format!(
        "for part in kernel fs vm; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done; \
         exec dockerd --iptables=false --ip-forward=false --bridge=none --group rootless \
         --data-root {}/docker --add-runtime orka-run={}/orka-run >~/../dockerd.log 2>&1",
        world.root.display(),
        world.programs.display()
    );
    let mut daemon = world.shell(&script).spawn().unwrap();
    let engine = Engine {
        world,
        name: "docker",
    };
    eventually("Docker answers", || {
        engine.command("docker ps").run().status == 0
    });
    engine.check_all();
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
}
