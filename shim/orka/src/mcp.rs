//! `orka mcp`: container Tasks as a tool for agents.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use clap::Args;
use orka_cli_common::message;
use orka_cli_common::policy_options::PolicyOptions;
use orka_engines::Error;
use orka_engines::agents::Agent;
use orka_engines::mcp::{Server, Service};
use orka_engines::runner::{Settings, Stop};
use orka_image::Silent;
use orka_policy::Job;

use crate::Context;
use crate::context::TaskImages;
use crate::task::{self, runner};

#[derive(Debug, Args)]
pub struct Options {
    /// Only pass messages to and from the server at this socket, as inside `orka --tasks`
    #[arg(long, value_name = "SOCKET")]
    connect: Option<PathBuf>,
    #[command(flatten)]
    images: TaskImages,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn run(context: &Context, options: Options) -> u8 {
    let serve = || {
        if context.dry_run {
            return Err(Error::Refused("orka mcp has no --dry-run".into()));
        } else if let Some(socket) = &options.connect {
            return relay(socket).map_err(Error::io("reach the Task server at", socket));
        }
        let settings = Settings {
            offered_images: options.images.task_image,
            ..task::settings(context, options.policy, None)?
        };
        if !settings.policy.secret_variables.is_empty() {
            return Err(Error::Refused(
                "an agent's Tasks get no secrets; leave out --secret".into(),
            ));
        }
        Stop::on_signals();
        Server(runner(context, &settings, &Silent)).serve(io::stdin(), io::stdout());
        Ok(())
    };
    serve().map_or_else(message::fail, |()| 0)
}

/// For `orka --tasks`: serves the agent of `job` until the result is dropped.
pub fn offer(
    context: &Context,
    caller: &orka_policy::Caller,
    agent: &Agent,
    job: &mut Job,
    oci_runtime: Option<OsString>,
    offered_images: Vec<String>,
) -> Result<Service, Error> {
    let mut service = Service::offer(agent, job, caller)?;
    let settings = Settings {
        engine: context.engine,
        policy: job.clone(),
        oci_runtime,
        offered_images,
        ..Settings::default()
    };
    if !context.dry_run {
        service.start(&settings, caller)?;
    }
    Ok(service)
}

fn relay(socket: &Path) -> io::Result<()> {
    let server = UnixStream::connect(socket)?;
    let requests = server.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = pass(io::stdin(), &requests);
        requests.shutdown(Shutdown::Write)
    })?;
    pass(&server, io::stdout())
}

/// Not `io::copy`, whose splice(2) holds a pipe's lock while it waits, and stalls the other end.
fn pass(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = [0; 16 * 1024];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
        to.flush()?;
    }
    Ok(())
}
