//! `--dry-run`: a plan in words or as JSON. Variables appear by name only.

use std::fmt::Write;
use std::path::Path;

use orka_host::Printable;
use orka_policy::shadow::{Cover, Reason, Shadows};
use orka_policy::{Job, Network, View};
use orka_runtime::sandbox::{Action, Attributes, Bind, Operation, Source};
use orka_runtime::{Enforcement, NAMESPACE_NAMES, Plan};
use serde_json::{Value, json};

use crate::copies;

pub(crate) fn describe(
    job: &Job,
    view: &View,
    plan: &Plan,
    for_git: &[String],
    as_json: bool,
) -> String {
    let sandbox = plan.sandbox();
    let namespaces = NAMESPACE_NAMES
        .iter()
        .filter(|(kind, _)| sandbox.namespaces.create.contains(*kind));
    let (network, allowed) = network(&job.network);
    let description = json!({
        "version": 1,
        "command": sandbox.process.arguments.iter().map(text).collect::<Vec<_>>(),
        "workdir": sandbox.process.workdir.candidates.first().map(text),
        "environment": sandbox.process.environment.iter().map(|(name, _)| text(name)).collect::<Vec<_>>(),
        "mounts": sandbox.filesystem.iter().flat_map(|operation| mounts(operation, view)).collect::<Vec<_>>(),
        "user": job.root.as_ref().map(|root| format!("{}:{}", root.uid, root.gid)),
        "throwaway": Value::from_iter(job.root.iter().flat_map(|root| &root.writes).flat_map(|writes| &writes.places).map(text)),
        "shadowed": shadowed(&view.shadows),
        "secrets": job.secrets.iter().map(|rule| json!({ "name": text(&rule.label), "sent_to": text(rule.scope.to_string()) })).collect::<Vec<_>>(),
        "snapshot": view.snapshot.as_ref().map(|snapshot| text(&snapshot.project)),
        "git_outside": for_git,
        "layers": {
            "namespaces": namespaces.map(|(_, name)| name).collect::<Vec<_>>(),
            "network": network,
            "allowed": allowed,
            "capabilities": capabilities(sandbox.credentials.bounding.unwrap_or(0)),
            "no_new_privs": sandbox.credentials.no_new_privs,
            "seccomp": text(job.seccomp_profile.as_deref().unwrap_or(Path::new("default"))),
            "landlock": plan.landlock(),
            "limits": { "memory": job.limits.memory, "cpus": job.limits.cpus, "pids": job.limits.pids },
            "timeout_seconds": job.timeout.map(|timeout| timeout.as_secs_f64()),
        },
    });
    if as_json {
        format!("{description:#}\n")
    } else {
        in_words(&description, plan.landlock())
    }
}

fn text(name: impl AsRef<std::ffi::OsStr>) -> String {
    Printable(name).to_string()
}

fn capabilities(mask: u64) -> Vec<&'static str> {
    let set = rustix::thread::CapabilitySet::from_bits_truncate(mask);
    set.iter_names().map(|(name, _)| name).collect()
}

fn network(network: &Network) -> (&'static str, Value) {
    let mode = match network {
        Network::Usual | Network::Internet(_) => "internet",
        Network::Host => "host",
        Network::None => "none",
        Network::Allowed(_) => "allow-list",
    };
    let lists = network.allowed().map(|allowed| {
        let hosts: Vec<_> = allowed.hosts.iter().map(ToString::to_string).collect();
        let published = allowed.published.iter().map(|port| match port.host == port.inside {
            true => json!(port.host),
            false => json!(port.to_string()),
        });
        json!({ "hosts": hosts, "host_ports": allowed.host_ports, "published": Value::from_iter(published) })
    });
    (mode, lists.unwrap_or_default())
}

fn mounts(operation: &Operation, view: &View) -> Vec<Value> {
    let entry = |kind: &str, dest: &Path, source: Option<String>| json!({ "kind": kind, "dest": text(dest), "source": source });
    let (kind, source) = match &operation.action {
        Action::Bind(_) | Action::Overlay(_) if copies::is_own_storage(operation, view) => {
            ("filtered", None)
        }
        Action::Bind(Bind {
            source: Source::Resolved(copy),
            ..
        }) if copies::is_private_copy(operation, view) => ("copy", Some(text(copy))),
        Action::Bind(
            bind @ Bind {
                source: Source::Path(host) | Source::Resolved(host),
                ..
            },
        ) => {
            let is_device = !bind.attributes.contains(Attributes::MOUNT_ATTR_NODEV);
            (
                if is_device {
                    "device"
                } else if bind.is_writable() {
                    "rw"
                } else {
                    "ro"
                },
                Some(text(host)),
            )
        }
        Action::Mount(filesystem) => (filesystem.kind.as_str(), None),
        Action::Overlay(overlay) => ("overlay", overlay.lower.last().map(text)),
        Action::Scratch { .. } => ("private", None),
        Action::Socket(_) => ("socket", None),
        Action::File { .. } | Action::BoundFile { .. } => ("generated", None),
        Action::Symlink { target } => ("link", Some(text(target))),
        Action::Rebind { read_only: true } | Action::Restrict(_) => ("read-only", None),
        Action::EmptyFile | Action::EmptyTree(_) => ("shadow", None),
        Action::Pin(directories) => {
            return directories
                .iter()
                .map(|directory| entry("pinned", &operation.dest.join(directory), None))
                .collect();
        }
        _ => return Vec::new(),
    };
    vec![entry(kind, &operation.dest, source)]
}

fn shadowed(shadows: &Shadows) -> Vec<Value> {
    let entries = shadows.hidden().map(|(path, hidden)| {
        let pattern = match &hidden.reason {
            Reason::Pattern(pattern) => Some(pattern),
            _ => None,
        };
        json!({
            "path": text(path),
            "directory": matches!(hidden.cover, Cover::Directory(_)),
            "pattern": pattern.map(|pattern| &pattern.text),
            "origin": pattern.map(|pattern| pattern.origin.to_string()),
            "reason": hidden.reason.to_string(),
        })
    });
    entries.collect()
}

fn in_words(description: &Value, landlock: Enforcement) -> String {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    fn word(value: &Value) -> &str {
        value.as_str().unwrap_or("")
    }
    let words = |list: &Value| items(list).map(word).collect::<Vec<_>>().join(" ");

    let mut out = format!(
        "command: {}\nworkdir: {}\nenvironment: {}\nmounts:\n",
        words(&description["command"]),
        word(&description["workdir"]),
        words(&description["environment"])
    );
    for mount in items(&description["mounts"]) {
        let origin = match mount["source"].as_str() {
            Some(target) if mount["kind"] == "link" => format!(" -> {target}"),
            Some(source) if mount["dest"] != source => format!(" (from {source})"),
            _ => String::new(),
        };
        let _ = writeln!(
            out,
            "  {:<9} {}{origin}",
            word(&mount["kind"]),
            word(&mount["dest"])
        );
    }
    out += if items(&description["shadowed"]).next().is_some() {
        "shadowed:\n"
    } else {
        "shadowed: nothing\n"
    };
    for hidden in items(&description["shadowed"]) {
        let slash = if hidden["directory"] == true { "/" } else { "" };
        let _ = writeln!(
            out,
            "  {}{slash}: {}",
            word(&hidden["path"]),
            word(&hidden["reason"])
        );
    }
    if let Some(user) = description["user"].as_str() {
        let _ = writeln!(out, "user: {user}");
    }
    for place in items(&description["throwaway"]) {
        let _ = writeln!(out, "writable for this run: {}", word(place));
    }
    for secret in items(&description["secrets"]) {
        let (name, scope) = (word(&secret["name"]), word(&secret["sent_to"]));
        let _ = writeln!(out, "secret: {name}, for {scope}");
    }
    for line in items(&description["git_outside"]) {
        let _ = writeln!(out, "done outside for git: {}", word(line));
    }
    if let Some(project) = description["snapshot"].as_str() {
        let _ = writeln!(out, "snapshot: {project}");
    }
    let layers = &description["layers"];
    let _ = write!(
        out,
        "layers:\n  namespaces: {}\n  network: {}\n  capabilities: {}, with no_new_privs\n  seccomp: {}\n  Landlock: {}\n",
        words(&layers["namespaces"]),
        word(&layers["network"]),
        Some(words(&layers["capabilities"]))
            .filter(|names| !names.is_empty())
            .unwrap_or("none".into()),
        word(&layers["seccomp"]),
        landlock_in_words(landlock)
    );
    for (list, title) in [
        ("hosts", "allowed host"),
        ("host_ports", "allowed port"),
        ("published", "published port"),
    ] {
        for item in items(&layers["allowed"][list]) {
            let _ = writeln!(out, "  {title}: {}", item.to_string().trim_matches('"'));
        }
    }
    for (name, limit) in layers["limits"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, limit)| !limit.is_null())
    {
        let _ = writeln!(out, "  {name} limit: {limit}");
    }
    if let Some(seconds) = layers["timeout_seconds"].as_f64() {
        let _ = writeln!(out, "  timeout: {seconds} s");
    }
    out
}

pub fn landlock_in_words(landlock: Enforcement) -> String {
    let state = |is_on| if is_on { "on" } else { "off" };
    match landlock.abi {
        0 => "not in this kernel".to_owned(),
        abi => format!(
            "ABI {abi}; filesystem rules {}; signal and abstract socket scopes {}",
            state(landlock.filesystem),
            state(landlock.scopes)
        ),
    }
}
