//! Makes the programs in the sandbox trust the run's certificate authority.
//!
//! Most of them read a variable. Java and GnuTLS read none, and some tools clear the environment,
//! so the system's list and each JDK's store are covered with ours too.

use std::ffi::OsString;
use std::path::PathBuf;

use orka_policy::{Caller, Job, View};
use orka_runtime::sandbox::{Action, Operation};

use super::protocol::{Setup, TrustStores};
use super::{Error, authorities};
use crate::environment::{self, Environment};
use crate::layout::Layout;

const PEM_FILE: &str = "/run/orka/trust/ca-certificates.crt";
const JAVA_FILE: &str = "/run/orka/trust/cacerts";

/// The host's own stores that ours cover, by their real paths.
#[derive(Debug)]
pub(super) struct CoveredStores {
    pem: Vec<PathBuf>,
    java: Vec<PathBuf>,
}

impl CoveredStores {
    /// Adds our stores to `layout`, empty for now. Also returns where the user's authorities are.
    pub(super) fn plan(
        layout: &mut Layout,
        environment: &mut Environment,
        job: &Job,
        caller: &Caller,
        view: &View,
    ) -> Result<(Self, Setup), Error> {
        if !(layout.add(PEM_FILE, file(&[])) && layout.add(JAVA_FILE, file(&[]))) {
            return Err(Error::NoRoom);
        }
        let system = authorities::system_files();
        let java_stores = authorities::java_stores(job, caller);
        let chosen_store = authorities::chosen_java_store(job, caller);
        let is_shown = |path: &&PathBuf| {
            job.root.is_none()
                && view.shadows.covering(path).is_none()
                && layout.is_free(path)
                && (path.starts_with("/etc") || layout.shows_by_default(path))
        };
        let covered = Self {
            pem: system.iter().filter(is_shown).cloned().collect(),
            java: java_stores.iter().filter(is_shown).cloned().collect(),
        };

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
        Ok((covered, setup))
    }

    /// Fills our stores, and mounts copies over the host's.
    pub(super) fn apply(&self, operations: &mut Vec<Operation>, stores: &TrustStores) {
        for (own, content, covered) in [
            (PEM_FILE, stores.pem.as_bytes(), &self.pem),
            (JAVA_FILE, &stores.java, &self.java),
        ] {
            // For another OCI runtime, the file has been moved into its bundle.
            let is_own = |operation: &&mut Operation| operation.dest.ends_with(&own[1..]);
            for operation in operations.iter_mut().filter(is_own) {
                operation.action = file(content);
            }
            operations.extend(covered.iter().map(|path| Operation {
                parent_mode: None,
                is_optional: true,
                ..Operation::new(path, file(content))
            }));
        }
    }
}

fn file(content: &[u8]) -> Action {
    Action::BoundFile {
        mode: 0o644,
        content: content.into(),
        read_only: true,
    }
}
