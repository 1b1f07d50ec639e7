//! An agent's image. Its tag is a hash of all that goes into it, so one that exists is current.

use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use orka_host::user_file;
use orka_policy::{Caller, Job, PendingWrite};
use sha2::{Digest, Sha256};

use super::Agent;
use crate::Error;
use crate::container::mount_sources::MountSources;
use crate::container::{self, CommandLine, Container, Tool};

const BASE: &str = include_str!("images/base.Dockerfile");
const ACCOUNT: &str = include_str!("images/account.Dockerfile");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

#[derive(Debug)]
pub(super) struct Image<'a> {
    tool: Tool,
    caller: &'a Caller,
    no_cache: bool,
    base: Recipe,
    agent: Recipe,
}

#[derive(Debug)]
struct Recipe {
    tag: String,
    dockerfile: Vec<u8>,
    /// Each is `NAME=VALUE`.
    arguments: Vec<OsString>,
}

impl Recipe {
    fn new(name: &str, dockerfile: Vec<u8>, arguments: &[(&str, &OsStr)]) -> Self {
        let arguments: Vec<OsString> = arguments
            .iter()
            .map(|&(name, value)| [name.as_ref(), value].join(OsStr::new("=")))
            .collect();
        let hash = Sha256::new_with_prefix(arguments.join(OsStr::new("\0")).as_bytes())
            .chain_update([0])
            .chain_update(&dockerfile);
        let tag = format!(
            "localhost/orka-{name}:{}",
            &format!("{:x}", hash.finalize())[..16]
        );
        Self {
            tag,
            dockerfile,
            arguments,
        }
    }
}

impl<'a> Image<'a> {
    pub fn new(
        tool: Tool,
        agent: &Agent,
        version: Option<&str>,
        no_cache: bool,
        caller: &'a Caller,
    ) -> Result<Self, Error> {
        let custom = caller.config_home().join("orka/Dockerfile.base");
        let base = match user_file::read(&custom, 1 << 20) {
            Err(error) if error.kind() == ErrorKind::NotFound => Recipe::new(
                "base",
                BASE.into(),
                &[("EXTRA_PACKAGES", agent.debian_packages.join(" ").as_ref())],
            ),
            other => Recipe::new("base", other.map_err(Error::io("read", custom))?.0, &[]),
        };
        let (uid, gid) = (caller.uid.to_string(), caller.gid.to_string());
        let (package, installation) = match (&agent.npm, &agent.pypi) {
            (Some(package), _) => (package.as_str(), include_str!("images/npm.Dockerfile")),
            (_, Some(package)) => (package.as_str(), include_str!("images/pypi.Dockerfile")),
            // The user's own base image may have the program.
            _ => (
                "",
                "ARG PROGRAM\nRUN command -v \"$PROGRAM\"\nUSER $ORKA_UID:$ORKA_GID\n",
            ),
        };
        let arguments: [(&str, &OsStr); 9] = [
            ("BASE", base.tag.as_ref()),
            ("ORKA_USER", &caller.user),
            ("ORKA_UID", uid.as_ref()),
            ("ORKA_GROUP", &caller.group),
            ("ORKA_GID", gid.as_ref()),
            ("ORKA_HOME", caller.home.as_ref()),
            ("PACKAGE", package.as_ref()),
            ("PROGRAM", agent.program.as_ref()),
            ("VERSION", version.unwrap_or("latest").as_ref()),
        ];
        let agent = Recipe::new(
            &agent.name,
            [ACCOUNT, installation].concat().into(),
            &arguments,
        );
        Ok(Self {
            tool,
            caller,
            no_cache,
            base,
            agent,
        })
    }

    /// How to run it. Whatever the engine cannot enforce is refused here, before a long build.
    pub fn container(&self, job: &Job, options: Container) -> Result<Container, Error> {
        let container = Container {
            image: self.agent.tag.clone(),
            never_pull: true,
            stdin: true,
            ..options
        };
        container::refuse_unenforceable(self.tool, job, &container)?;
        Ok(container)
    }

    /// The dry run: whole lines for a shell.
    pub fn describe(&self) -> String {
        let line = |recipe: &Recipe| {
            let build = self.build_command(recipe, &mut MountSources::new(self.caller));
            let check = format!("{} >/dev/null 2>&1 || ", self.inspect_command(recipe));
            format!("{}{build}\n", if self.no_cache { "" } else { &check })
        };
        [&self.base, &self.agent].into_iter().map(line).collect()
    }

    /// Builds what is missing. With a current image that is one call to the engine.
    pub fn provide(&self, verbosity: Verbosity, say: fn(&str)) -> Result<(), Error> {
        let succeeds = |line: &CommandLine| {
            if verbosity == Verbosity::Verbose {
                say(&line.to_string());
            }
            let status = line
                .to_command()
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status();
            status
                .map(|status| status.success())
                .map_err(|error| line.cannot_start(error))
        };
        let is_current =
            |recipe| Ok::<_, Error>(!self.no_cache && succeeds(&self.inspect_command(recipe))?);
        if is_current(&self.agent)? {
            return Ok(());
        }
        if self.tool == Tool::Apple && !succeeds(self.tool.command().extend(["system", "status"]))?
        {
            return Err(Error::Refused(
                "Apple's container services are not running; run: container system start".into(),
            ));
        }
        if !is_current(&self.base)? {
            self.build(&self.base, verbosity, say)?;
        }
        self.build(&self.agent, verbosity, say)
    }

    fn build(&self, recipe: &Recipe, verbosity: Verbosity, say: fn(&str)) -> Result<(), Error> {
        let mut context = MountSources::new(self.caller);
        let line = self.build_command(recipe, &mut context);
        context
            .pending_writes
            .iter()
            .try_for_each(PendingWrite::apply)?;
        let mut command = line.to_command();
        match verbosity {
            Verbosity::Quiet => {}
            Verbosity::Normal => say(&format!("building {}", recipe.tag)),
            Verbosity::Verbose => say(&line.to_string()),
        }
        if verbosity > Verbosity::Quiet {
            // Standard output is the agent's.
            command.stdout(std::io::stderr()).stderr(Stdio::inherit());
        }
        let output = command.output().map_err(|error| line.cannot_start(error))?;
        if output.status.success() {
            return Ok(());
        }
        let _ = std::io::stderr().write_all(&[output.stdout, output.stderr].concat());
        Err(Error::Refused(format!(
            "{} could not build {}; its own message is above",
            self.tool.program(),
            recipe.tag
        )))
    }

    fn inspect_command(&self, recipe: &Recipe) -> CommandLine {
        self.tool
            .command()
            .extend(["image", "inspect", &recipe.tag])
            .clone()
    }

    fn build_command(&self, recipe: &Recipe, sources: &mut MountSources) -> CommandLine {
        let context = sources.directory_with("Dockerfile", &recipe.dockerfile);
        let mut build = self.tool.command();
        build
            .push("build")
            .option("--tag", &recipe.tag)
            .option("--file", context.join("Dockerfile"));
        build.extend(self.no_cache.then_some("--no-cache"));
        // Its older builder keeps the container of a step that failed.
        build.extend((self.tool == Tool::Docker).then_some("--force-rm"));
        if self.tool == Tool::Apple {
            build.option("--arch", "arm64");
        }
        for argument in &recipe.arguments {
            build.option("--build-arg", argument);
        }
        build.push(context);
        build
    }
}
