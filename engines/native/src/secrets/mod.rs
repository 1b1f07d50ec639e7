//! Secrets that the command can use and cannot read.
//!
//! The command's connections to a secret's server go to a *broker*, which puts the value into the
//! requests. TLS would slow every launch if it were linked into `orka-run`, so the broker is a process
//! of the program `orka`, with its code in the crate `orka-broker`. This module plans its work, starts
//! it and hands it the connections.

mod authorities;
mod broker;
pub mod protocol;
mod trust;

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use orka_host::Printable;
use orka_policy::network::Rule;
use orka_policy::secrets::SecretRule;
use orka_policy::{Caller, Job, Network, Variable, View};
use orka_runtime::Plan;

use crate::egress::Interceptor;
use crate::environment::Environment;
use crate::layout::Layout;
use broker::{Broker, BrokerProcess};
use protocol::Setup;
use trust::CoveredStores;

pub use broker::use_this_program_as_broker;

/// A shorter value turns up in a command line by chance.
const SHORTEST_TELLING_VALUE: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot use the secret {name}: the variable {problem}; export it with the secret as its value, or leave it out"
    )]
    Value { name: String, problem: &'static str },
    #[error(
        "{0} cannot be kept out of a command that has the host's network; leave out --net host, or pass the value in clear with --env"
    )]
    HostNetwork(String),
    #[error(
        "{0} is of no use without a network; leave out --net none, or add --allow-host for the secret's host"
    )]
    NoNetwork(String),
    #[error("secrets need files in /run/orka, which one of your mounts covers; mount less of /run")]
    NoRoom,
    #[error("secrets need the program orka, which is not at {}; install orka and orka-run in one directory", Printable(.0))]
    NoProgram(PathBuf),
    #[error("{} does not answer as a broker of secrets; install orka and orka-run of the same version", Printable(.0))]
    OtherVersion(PathBuf),
    #[error(
        "cannot start {} as the broker of secrets: {cause}",
        Printable(program)
    )]
    Start { program: PathBuf, cause: String },
}

/// Moves the job's secret variables to its rules and its plain variables, and lets it reach their servers.
pub(crate) fn resolve(job: &mut Job, caller: &Caller) -> Result<(), Error> {
    for rule in &job.secrets {
        allow(&mut job.network, rule)?;
    }
    let (is_offline, is_local) = match &job.network {
        Network::Allowed(allowed) => (false, allowed.hosts.is_empty()),
        network => (*network == Network::None, false),
    };
    for variable in std::mem::take(&mut job.secret_variables) {
        let (rule, placeholder) = variable.resolve(caller).map_err(|problem| Error::Value {
            name: variable.name.clone(),
            problem,
        })?;
        job.variables.retain(|other| other.name != *variable.name);
        job.variables.push(Variable {
            name: variable.name.into(),
            value: Some(placeholder.into()),
        });
        // An agent's key does not open the internet to a sandbox that the user has closed to it.
        match variable.is_agents_key {
            true if is_offline => continue,
            true if is_local && !rule.scope.host.is_localhost() => {}
            _ => allow(&mut job.network, &rule)?,
        }
        job.secrets.push(rule);
    }
    Ok(())
}

fn allow(network: &mut Network, secret: &SecretRule) -> Result<(), Error> {
    let target = secret.scope.target();
    match network {
        Network::Host => return Err(Error::HostNetwork(secret.label.clone())),
        Network::None => return Err(Error::NoNetwork(secret.label.clone())),
        Network::Usual | Network::Internet(_) => {}
        Network::Allowed(allowed) if target.host.is_localhost() => {
            allowed.host_ports.push(target.port);
        }
        Network::Allowed(allowed) => {
            if !allowed.hosts.iter().any(|rule| rule.allows(&target)) {
                allowed.hosts.extend(target.to_string().parse::<Rule>());
            }
        }
    }
    Ok(())
}

/// The plan for a job that has secrets.
#[derive(Debug)]
pub(crate) struct Secrets {
    broker: Arc<Broker>,
    covered: CoveredStores,
    setup: Setup,
}

impl Secrets {
    /// `None` if the job has no secrets. Call it when `layout` has all else.
    pub(crate) fn add_to(
        layout: &mut Layout,
        environment: &mut Environment,
        job: &Job,
        caller: &Caller,
        view: &View,
    ) -> Result<Option<Self>, Error> {
        if job.secrets.is_empty() {
            return Ok(None);
        }
        warn_of_clear_values(job, environment, caller);
        let broker = Broker::new(broker::find_program()?, job.secrets.clone());
        let (covered, mut setup) = CoveredStores::plan(layout, environment, job, caller, view)?;
        setup.hosts = job
            .secrets
            .iter()
            .map(|rule| rule.scope.host.clone())
            .collect();
        Ok(Some(Self {
            broker: Arc::new(broker),
            covered,
            setup,
        }))
    }

    pub(crate) fn interceptor(&self) -> Arc<dyn Interceptor> {
        self.broker.clone()
    }

    /// Starts the broker, and puts the run's authority in the files of `plan`.
    pub(crate) fn start(&self, plan: &mut Plan) -> Result<BrokerProcess, Error> {
        let (process, stores) = self.broker.start(&self.setup)?;
        plan.edit_filesystem(|operations| self.covered.apply(operations, &stores));
        Ok(process)
    }

    /// Call it after the spawn, so that the sandbox's init inherits no copy of the message, and
    /// before the first connection is served.
    pub(crate) fn send_values(&self) -> Result<(), Error> {
        self.broker.send_values()
    }
}

/// The usual cause is a `"$TOKEN"` that the user's own shell has expanded.
fn warn_of_clear_values(job: &Job, environment: &Environment, caller: &Caller) {
    let is_in_clear = |rule: &&SecretRule| {
        let value = rule.value.expose();
        let mut texts = job
            .command
            .iter()
            .chain(environment.iter().map(|(_, text)| text));
        value.len() >= SHORTEST_TELLING_VALUE
            && rule.value.is_blanked
            && texts.any(|text| {
                text.as_bytes()
                    .windows(value.len())
                    .any(|part| part == value)
            })
    };
    if let Some(rule) = job.secrets.iter().find(is_in_clear) {
        (caller.notify)(&format!(
            "the value of {} is also in the command's arguments or variables, where it can be read; let a shell in the sandbox expand the variable, and pass no copy with --env",
            rule.label
        ));
    }
}
