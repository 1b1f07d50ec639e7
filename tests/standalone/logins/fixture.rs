//! A user with keys, and the servers that take them, all in the case's own network.

use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::standalone::network_lab as lab;
use crate::support::needs::Need;
use crate::support::{Case, Ran, Run, Running, World, eventually};

/// What the web server takes as a token or a password.
pub const TOKEN: &str = "s3cr3t-0f-the-h0st";

/// An unprivileged sshd can log in only its own user, and root's needs more ids than the lab has.
pub fn with_sshd(cases: Vec<Case>) -> Vec<Case> {
    let equip = |case: Case| {
        case.user_only()
            .needs(Need::Program("sshd"))
            .needs(Need::Program("openssl"))
    };
    cases.into_iter().map(equip).collect()
}

pub struct User<'a> {
    pub world: &'a World,
    servers: Vec<Running>,
}

impl<'a> User<'a> {
    /// Enters the lab. The project is a repository with a commit, and `~/srv` has bare copies of it:
    /// `own.git`, `other.git` and `module.git`.
    pub fn new(world: &'a World) -> Self {
        lab::enter(world);
        // ssh and sshd find the home in this file alone.
        let (uid, home) = (nix::unistd::geteuid(), world.text("~"));
        world.write(
            "~/etc/passwd",
            format!("tester:x:{uid}:{uid}::{home}:/bin/sh\n"),
        );
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let none = None::<&str>;
        mount(
            Some(&world.path("~/etc/passwd")),
            "/etc/passwd",
            none,
            MsFlags::MS_BIND,
            none,
        )
        .unwrap();
        world.write(
            "~/.gitconfig",
            "[user]\nname = Tess Ter\nemail = tess@example.com\n[init]\ndefaultBranch = main\n",
        );
        let user = Self {
            world,
            servers: Vec::new(),
        };
        user.host(
            "git init -q; git commit -q --allow-empty -m one
            for name in own other module; do git clone -q --bare . ~/srv/$name.git; done",
        );
        user
    }

    pub fn with_variables(&self, mut command: Command) -> Command {
        command.env("SSH_AUTH_SOCK", self.world.path("~/agent"));
        if self.world.path("~/ca.crt").exists() {
            let names =
                "SSL_CERT_FILE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT CARGO_HTTP_CAINFO";
            command.envs(
                names
                    .split(' ')
                    .map(|name| (name, self.world.path("site.crt"))),
            );
        }
        command
    }

    /// A script outside that must succeed at every step.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        self.with_variables(self.world.shell(&format!("set -e\n{script}")))
            .run()
            .ok()
    }

    /// A script inside that ends at its first failure.
    pub fn sandbox(&self, options: &[&str], script: &str) -> Ran {
        let command = self.world.sandboxed(options, &format!("set -e\n{script}"));
        self.with_variables(command).run()
    }

    /// The key's private half is only in the agent, and its public half is `~/.ssh/key.pub`.
    pub fn start_agent(mut self) -> Self {
        self.servers
            .push(self.world.shell("exec ssh-agent -D -a ~/agent").start());
        eventually("the agent listens", || self.world.path("~/agent").exists());
        self.host("mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key; ssh-add -q ~/.ssh/key; rm ~/.ssh/key");
        self
    }

    /// The server has the alias `forge`, and finds programs in `~/srv/bin` too.
    pub fn start_sshd(self) -> Self {
        let (mut user, world) = {
            let world = self.world;
            (self.start_agent(), world)
        };
        let home = world.text("~");
        world.write("~/sshd_config", format!(
            "ListenAddress 127.0.0.2:2222\nHostKey {home}/host_key\nAuthorizedKeysFile {home}/.ssh/key.pub\n\
             StrictModes no\nPidFile none\nAcceptEnv GIT_PROTOCOL\nKexAlgorithms curve25519-sha256\n\
             SetEnv PATH={home}/srv/bin:/usr/local/bin:/usr/bin:/bin\n"));
        world.write(
            "~/.ssh/config",
            "Host forge\nHostName site.test\nPort 2222\nForwardAgent yes\n",
        );
        user.host(
            "ssh-keygen -q -t ed25519 -N '' -f ~/host_key
            echo \"[site.test]:2222 $(cat ~/host_key.pub)\" >~/.ssh/known_hosts",
        );
        user.servers.push(
            world
                .shell("exec $(command -v sshd) -D -f ~/sshd_config -E ~/sshd.log")
                .start(),
        );
        eventually("sshd listens", || {
            std::net::TcpStream::connect("127.0.0.2:2222").is_ok()
        });
        user
    }

    /// Serves `~/srv` as `site.test`: see `server.py`.
    pub fn start_web_server(mut self) -> Self {
        self.host("key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            openssl req -x509 $key -subj /CN=lab -keyout ~/ca.key -out ~/ca.crt
            openssl req -x509 $key -subj /CN=site.test -CA ~/ca.crt -CAkey ~/ca.key -keyout ~/site.key -out ~/site.crt \
                -addext subjectAltName=DNS:site.test -addext basicConstraints=CA:FALSE
            cp ~/ca.crt site.crt; echo site.crt >>.git/info/exclude");
        let mut python = self.world.command("python3");
        python
            .args(["-c", include_str!("server.py"), TOKEN])
            .current_dir(&self.world.home);
        let mut server = python.start();
        assert_eq!(server.line(), "ready");
        self.servers.push(server);
        self
    }

    /// Checks that the token is neither in a sandbox that has these `options` nor in its dry run.
    #[track_caller]
    pub fn assert_token_is_outside(&self, options: &[&str]) {
        let everything = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || true
            find ~ /run /tmp -type f -size -100k -exec cat {} + 2>/dev/null || true";
        let described = self
            .sandbox(&[options, &["--dry-run"]].concat(), "true")
            .ok();
        assert!(!(self.sandbox(options, everything).ok() + &described).contains(TOKEN));
    }
}
