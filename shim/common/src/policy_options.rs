//! The options that confine a command, an agent and a Task alike.

use clap::Args;

use orka_policy::secrets::SecretVariable;
use orka_policy::{Credentials, Job};

use super::limits::LimitOptions;
use super::network_options::NetworkOptions;
use super::secret_parser::SecretParser;

#[derive(Debug, Default, Args)]
#[group(skip)]
pub struct PolicyOptions {
    /// Hide the content of matching files (.gitignore syntax)
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true, value_parser = pattern)]
    shadow: Vec<String>,
    /// Show the committed versions of shadowed files, which otherwise read as empty
    #[arg(long)]
    git_history: bool,
    /// Let git fetch and push to the project's own remotes, with credentials that stay outside
    #[arg(long)]
    git_credentials: bool,
    /// Let package managers download from your registries, with tokens that stay outside
    #[arg(long)]
    registry_credentials: bool,
    /// Sign commits and tags with your ssh or gpg key, which stays outside
    #[arg(long)]
    sign: bool,
    #[command(flatten)]
    network: NetworkOptions,
    /// Give the command a placeholder for the variable NAME; its value goes only into HTTPS headers for HOST
    #[arg(long, value_name = "NAME@HOST[:PORT]", value_parser = SecretParser)]
    secret: Vec<SecretVariable>,
    #[command(flatten)]
    limits: LimitOptions,
}

impl PolicyOptions {
    /// A job with nothing else set.
    pub fn into_job(self) -> Result<Job, &'static str> {
        Ok(Job {
            shadows: self.shadow,
            git_history: self.git_history,
            credentials: Credentials {
                git: self.git_credentials,
                registries: self.registry_credentials,
                signing: self.sign,
            },
            network: self.network.into_network()?,
            secret_variables: self.secret,
            limits: self.limits.into(),
            ..Job::default()
        })
    }
}

/// After an empty `--shadow $UNSET`, the next option would be taken for the pattern and do nothing.
fn pattern(text: &str) -> Result<String, &'static str> {
    match text.starts_with("--") {
        true => Err("the pattern is missing; if it does start with --, write \\--"),
        false => Ok(text.to_owned()),
    }
}
