//! Makes the programs in the sandbox trust the run's certificate authority.
//!
//! Most of them read a variable. Java and GnuTLS read none, and some tools clear the environment,
//! so the system's list and each JDK's store are covered with ours too.

use std::ffi::OsString;
use std::path::PathBuf;

use orka_policy::{Caller, Job, View};
use orka_runtime::sandbox::{Action, Operation};

use super::authorities;
use super::protocol::{Setup, TrustStores};
use crate::environment::{self, Environment};
use crate::layout::Layout;

const PEM_FILE: &str = "/run/orka/trust/ca-certificates.crt";
const JAVA_FILE: &str = "/run/orka/trust/cacerts";

/// Where the stores show in the sandbox. Their content is known only when the broker has started.
#[derive(Debug)]
pub(super) struct TrustFiles {
    pem: Vec<PathBuf>,
    java: Vec<PathBuf>,
}

impl TrustFiles {
    /// Adds empty files to `layout`, and returns the user's authorities too. `None` if there is no room for the files.
    pub(super) fn add_to(
        layout: &mut Layout,
        environment: &mut Environment,
        job: &Job,
        caller: &Caller,
        view: &View,
    ) -> Option<(Self, Setup)> {
        let system = authorities::system_files();
        let java_stores = authorities::java_stores(job, caller);
        let chosen_store = authorities::chosen_java_store(job, caller);
        let is_shown = |path: &&PathBuf| {
            job.root.is_none()
                && view.shadows.covering(path).is_none()
                && layout.is_free(path)
                && (path.starts_with("/etc") || layout.shows_by_default(path))
        };
        let covered = |own: &str, hosts: &[PathBuf]| -> Vec<PathBuf> {
            hosts
                .iter()
                .filter(is_shown)
                .cloned()
                .chain([own.into()])
                .collect()
        };
        let files = Self {
            pem: covered(PEM_FILE, &system),
            java: covered(JAVA_FILE, &java_stores),
        };
        for path in files.pem.iter().chain(&files.java) {
            let empty = Action::BoundFile {
                mode: 0o644,
                content: Vec::new().into(),
                read_only: true,
            };
            layout.add(path, empty).then_some(())?;
        }

        for name in authorities::FILE_VARIABLES {
            environment::set(environment, name, PEM_FILE.into());
        }
        // Java announces this variable on standard error, so it is the last resort.
        if job.root.is_some() || chosen_store.is_some() {
            let given = environment
                .iter()
                .find(|(name, _)| name == "JAVA_TOOL_OPTIONS");
            let mut options = given.map_or_else(OsString::new, |(_, value)| value.clone());
            options.push(format!(
                " -Djavax.net.ssl.trustStore={JAVA_FILE} -Djavax.net.ssl.trustStoreType=JKS -Djavax.net.ssl.trustStorePassword=changeit"
            ));
            environment::set(environment, "JAVA_TOOL_OPTIONS", options);
        }

        let mut authority_files = authorities::users_files(job, caller);
        authority_files.retain(|file| !system.contains(file));
        let setup = Setup {
            hosts: Vec::new(),
            authority_files: [system, authority_files].concat(),
            authority_directories: authorities::users_directories(job, caller),
            java_stores: java_stores.into_iter().chain(chosen_store).collect(),
        };
        Some((files, setup))
    }

    pub(super) fn fill(&self, operations: &mut [Operation], stores: &TrustStores) {
        for Operation { dest, action, .. } in operations {
            // For another OCI runtime, the files have been moved into its bundle.
            let is_dest = |path: &PathBuf| dest.ends_with(path.strip_prefix("/").unwrap_or(path));
            match action {
                Action::BoundFile { content, .. } if self.pem.iter().any(is_dest) => {
                    *content = stores.pem.as_bytes().into()
                }
                Action::BoundFile { content, .. } if self.java.iter().any(is_dest) => {
                    *content = stores.java[..].into()
                }
                _ => {}
            }
        }
    }
}
