//! The network allow-list's part of a sandbox: its listeners, and what points programs at the proxy.

use std::ffi::OsString;

use orka_policy::{Caller, Job, Network};
use orka_runtime::Sandbox;
use orka_runtime::sandbox::Action;

use super::layout::Layout;
use crate::Error;
use crate::egress::{Egress, Upstream};

const NODE_PRELOAD: &str = "/run/orka/fetch-proxy.cjs";

/// These mean the sandbox itself, unless a rule names them.
const OWN_LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

/// `None` if the job allows nothing across the edge of its network, or has no such edge.
pub(super) fn add_to(
    layout: &mut Layout,
    job: &Job,
    caller: &Caller,
) -> Result<Option<Egress>, Error> {
    let Network::Allowed(allowed) = &job.network else {
        return Ok(None);
    };
    let mut upstream = Upstream::default();
    if !allowed.hosts.is_empty() {
        upstream = Upstream::from_variables(|name| caller.variable(name))?;
        let content = include_bytes!("fetch-proxy.cjs")[..].into();
        layout.add(
            NODE_PRELOAD,
            Action::File {
                mode: 0o644,
                content,
            },
        );
    }
    Ok(Some(Egress::new(allowed.clone(), upstream)?))
}

/// Puts the egress's handles first among the sandbox's, and sets its variables.
pub(super) fn connect(sandbox: &mut Sandbox, job: &Job, egress: Option<&Egress>) {
    let (Some(egress), Network::Allowed(allowed)) = (egress, &job.network) else {
        return;
    };
    sandbox.supervision.handles.splice(..0, egress.handles());
    let Some(proxy) = egress.proxy() else { return };

    let url = format!("http://{proxy}");
    let is_own = |host: &&str| !allowed.hosts.iter().any(|rule| rule.names(host));
    let direct = OWN_LOOPBACK
        .into_iter()
        .filter(is_own)
        .collect::<Vec<_>>()
        .join(",");
    let environment = &mut sandbox.process.environment;
    // The caller's values are no use in here, and may hold a password. One given outright stays.
    let is_given = |name: &str| {
        let last = job.variables.iter().rfind(|variable| variable.name == name);
        last.is_some_and(|variable| variable.value.is_some())
    };
    for (name, value) in [
        ("http_proxy", url.as_str()),
        ("HTTP_PROXY", &url),
        ("https_proxy", &url),
        ("HTTPS_PROXY", &url),
        ("all_proxy", &url),
        ("ALL_PROXY", &url),
        ("no_proxy", &direct),
        ("NO_PROXY", &direct),
        ("NODE_USE_ENV_PROXY", "1"),
    ] {
        if !is_given(name) {
            environment.retain(|(other, _)| other != name);
            environment.push((name.into(), value.into()));
        }
    }

    // Node does not start if the file is missing, as it is when the user mounts their own /run.
    if sandbox
        .filesystem
        .iter()
        .any(|operation| operation.dest.as_os_str() == NODE_PRELOAD)
    {
        let mut options = OsString::from(format!("--require {NODE_PRELOAD}"));
        if let Some(index) = environment
            .iter()
            .position(|(name, _)| name == "NODE_OPTIONS")
        {
            options.push(" ");
            options.push(environment.remove(index).1);
        }
        environment.push(("NODE_OPTIONS".into(), options));
    }
}
