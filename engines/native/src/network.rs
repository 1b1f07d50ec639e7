//! The network's part of a sandbox: its sockets, the files of its resolver, and any proxy variables.

use std::ffi::OsString;

use orka_policy::network::Host;
use orka_policy::{Caller, Job};
use orka_runtime::Sandbox;
use orka_runtime::sandbox::{Action, Operation};

use crate::Error;
use crate::egress::{Egress, Upstream};

const NODE_PRELOAD: &str = "/run/orka/fetch-proxy.cjs";

/// These mean the sandbox itself, unless a rule names them.
const OWN_LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

/// The resolver's files in `/etc`, with the content that leaves every name to the launcher. That
/// applies the host's search domains, so the sandbox has none.
pub(crate) const RESOLVER_FILES: [(&str, &str); 2] = [
    ("resolv.conf", "nameserver 198.19.0.1\nsearch .\n"),
    ("hosts", "127.0.0.1 localhost\n::1 localhost\n"),
];

/// Whether the sandbox gets the host's own copy of one of the [`RESOLVER_FILES`]. A name that is in
/// its `hosts` is never asked for, so the launcher could not tell a connection by that name.
pub(crate) fn shares_resolver_file(job: &Job, name: &str) -> bool {
    let goes_by_names = !job.network.reaches_internet() || !job.secrets.is_empty();
    job.network.allowed().is_none() || (name == "hosts" && !goes_by_names)
}

/// `None` if the job allows nothing across the edge of its network, or has no such edge.
pub(super) fn plan(job: &Job, caller: &Caller) -> Result<Option<Egress>, Error> {
    let Some(allowed) = job.network.allowed() else {
        return Ok(None);
    };
    let upstream = match Upstream::from_variables(|name| caller.variable(name)) {
        // Only an allow-list promises to use the proxy.
        Err(error) if allowed.hosts.is_empty() => Upstream::ignoring(error),
        upstream => upstream?,
    };
    let egress = Egress::new(allowed.clone(), job.network.reaches_internet(), upstream)?;
    Ok(Some(egress))
}

/// Puts the egress's handles first among the sandbox's, and sets its variables.
pub(super) fn connect(sandbox: &mut Sandbox, job: &Job, egress: &Egress) {
    sandbox.supervision.handles.splice(..0, egress.handles());
    let Some(proxy) = egress.proxy() else { return };

    let url = format!("http://{proxy}");
    let rules = job
        .network
        .allowed()
        .map_or(&[][..], |allowed| &allowed.hosts);
    let is_own = |host: &&str| !rules.iter().any(|rule| rule.names(host));
    // An interceptor needs the client's own stream, which a plain request to a proxy is not.
    let intercepted = egress.intercepted().filter(|_| egress.captures());
    let direct = (OWN_LOOPBACK.into_iter().filter(is_own).map(str::to_owned))
        .chain(intercepted.map(|target| match &target.host {
            Host::Name(name) => name.clone(),
            Host::Address(address) => address.to_string(),
        }))
        .collect::<Vec<_>>()
        .join(",");
    for (name, value) in [
        ("http_proxy", url.as_str()),
        ("HTTP_PROXY", &url),
        ("https_proxy", &url),
        ("HTTPS_PROXY", &url),
        ("all_proxy", &url),
        ("ALL_PROXY", &url),
        ("no_proxy", &direct),
        ("NO_PROXY", &direct),
    ] {
        set_unless_given(sandbox, job, name, value);
    }
}

/// The caller's values are no use in here, and may hold a password. One given outright stays.
fn set_unless_given(sandbox: &mut Sandbox, job: &Job, name: &str, value: &str) {
    let last = job.variables.iter().rfind(|variable| variable.name == name);
    if last.is_none_or(|variable| variable.value.is_none()) {
        let environment = &mut sandbox.process.environment;
        environment.retain(|(other, _)| other != name);
        environment.push((name.into(), value.into()));
    }
}

/// Changes a connected `sandbox` for a kernel on which its connections cannot be captured.
pub(super) fn fall_back_to_proxy(sandbox: &mut Sandbox, job: &Job, egress: &mut Egress) {
    sandbox.supervision.handles.drain(..egress.handles().len());
    egress.fall_back_to_proxy();
    connect(sandbox, job, egress);
    set_unless_given(sandbox, job, "NODE_USE_ENV_PROXY", "1");

    // Node does not start if the file is missing, as it would be if the user mounted their own /run.
    let is_above =
        |operation: &Operation| std::path::Path::new(NODE_PRELOAD).starts_with(&operation.dest);
    let is_mount = |operation: &Operation| {
        matches!(
            operation.action,
            Action::Scratch { .. } | Action::Bind(_) | Action::Overlay(_) | Action::Mount(_)
        )
    };
    let operations = &mut sandbox.filesystem;
    let holder = operations
        .iter()
        .rposition(|operation| is_above(operation) && is_mount(operation));
    let Some(holder) =
        holder.filter(|&index| matches!(operations[index].action, Action::Scratch { .. }))
    else {
        return;
    };
    let content = include_bytes!("fetch-proxy.cjs")[..].into();
    operations.insert(
        holder + 1,
        Operation::new(
            NODE_PRELOAD,
            Action::File {
                mode: 0o644,
                content,
            },
        ),
    );
    let environment = &mut sandbox.process.environment;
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
