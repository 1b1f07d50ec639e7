//! What an engine needs before it can run an agent: for a container engine, an image.

use std::ffi::OsString;
use std::io::IsTerminal;

use orka_policy::{Caller, Job};

use super::image::Image;
use super::{Agent, Verbosity};
use crate::container::Container;
use crate::{Engine, Error, Target};

/// The names of the options in [`ImageOptions`], in the order of its fields.
pub const IMAGE_OPTIONS: [&str; 4] = [
    "harness-version",
    "no-cache",
    "oci-runtime",
    "preserve-container",
];

/// The options that only container engines take.
#[derive(Debug)]
pub struct ImageOptions {
    pub version: Option<String>,
    pub no_cache: bool,
    pub oci_runtime: Option<OsString>,
    pub preserve_container: bool,
}

/// How an agent runs on one engine.
#[derive(Debug)]
pub struct Setup<'a> {
    pub target: Target,
    image: Option<Image<'a>>,
}

impl<'a> Setup<'a> {
    /// Refuses what the engine cannot enforce, before a long build.
    pub fn new(
        engine: Engine,
        agent: &Agent,
        options: ImageOptions,
        job: &Job,
        caller: &'a Caller,
    ) -> Result<Self, Error> {
        match engine {
            Engine::Container(_) if job.reporting.explain || job.reporting.file.is_some() => {
                let name = if job.reporting.explain {
                    "explain"
                } else {
                    "report"
                };
                Err(Error::Refused(format!(
                    "the {engine} engine cannot see what the agent does, so --{name} cannot apply; leave it out, or use --engine native"
                )))
            }
            Engine::Container(tool) => {
                let image = Image::new(
                    tool,
                    agent,
                    options.version.as_deref(),
                    options.no_cache,
                    caller,
                )?;
                let wanted = Container {
                    oci_runtime: options.oci_runtime,
                    preserve: options.preserve_container,
                    terminal: std::io::stdin().is_terminal() && std::io::stdout().is_terminal(),
                    ..Container::default()
                };
                Ok(Self {
                    target: Target::Container(tool, image.container(job, wanted)?),
                    image: Some(image),
                })
            }
            Engine::Kubernetes => Err(Error::Refused(
                "the kubernetes engine runs only Tasks; choose another --engine for an agent"
                    .into(),
            )),
            Engine::Native => {
                let given = [
                    options.version.is_some(),
                    options.no_cache,
                    options.oci_runtime.is_some(),
                    options.preserve_container,
                ];
                match IMAGE_OPTIONS
                    .iter()
                    .zip(given)
                    .find(|(_, is_given)| *is_given)
                {
                    Some((name, _)) => Err(Error::Refused(format!(
                        "the native engine has no image or container, so --{name} cannot apply; add --engine docker or --engine podman, or leave it out"
                    ))),
                    None => Ok(Self {
                        target: Target::Native { oci_runtime: None },
                        image: None,
                    }),
                }
            }
        }
    }

    /// The commands that [`Setup::build`] would run, as whole lines for a shell.
    pub fn describe(&self) -> String {
        self.image.as_ref().map(Image::describe).unwrap_or_default()
    }

    /// Builds the image if the engine lacks it.
    pub fn build(&self, job: &Job, verbosity: Verbosity, say: fn(&str)) -> Result<(), Error> {
        if let (Target::Container(tool, _), Some(image)) = (&self.target, &self.image) {
            tool.check_limits(&job.limits)?;
            image.provide(verbosity, say)?;
        }
        Ok(())
    }
}
