//! `linux.sysctl`. Only settings of the container's own namespaces are allowed.

use orka_runtime::sandbox::Kinds;

use super::namespaces::Isolation;
use crate::config::Linux;
use crate::error::{Error, Result};

const OF_IPC: [&str; 11] = [
    "msgmax",
    "msgmnb",
    "msgmni",
    "msg_next_id",
    "sem",
    "sem_next_id",
    "shmall",
    "shmmax",
    "shmmni",
    "shm_next_id",
    "shm_rmid_forced",
];

pub(super) fn lower(linux: &Linux<'_>, isolation: &Isolation) -> Result<Vec<(String, String)>> {
    let lower = |(name, value): (&String, &String)| {
        let (field, path) = (format_args!("linux.sysctl.{name}"), path_of(name));
        match namespace_of(&path) {
            _ if path == "kernel/hostname" => Err(Error::field(field, "set hostname instead")),
            Some((kind, _)) if isolation.has(kind) => Ok((path, value.clone())),
            Some((_, kind)) => Err(Error::field(
                field,
                format_args!("it would change the host; add a {kind} namespace"),
            )),
            None => Err(Error::field(
                field,
                "it is in no namespace, so it would change the host; remove it",
            )),
        }
    };
    linux.sysctl.iter().flatten().map(lower).collect()
}

/// sysctl.d(5): if the first separator is a dot, dots and slashes are exchanged.
fn path_of(name: &str) -> String {
    if name.chars().find(|c| matches!(c, '.' | '/')) == Some('/') {
        return name.to_owned();
    }
    let exchange = |c| match c {
        '.' => '/',
        '/' => '.',
        c => c,
    };
    name.chars().map(exchange).collect()
}

fn namespace_of(path: &str) -> Option<(Kinds, &'static str)> {
    let parts: Vec<&str> = path.split('/').collect();
    match parts.as_slice() {
        _ if parts.iter().any(|part| matches!(*part, "" | "." | "..")) => None,
        ["net", _, ..] => Some((Kinds::CLONE_NEWNET, "network")),
        ["fs", "mqueue", _] => Some((Kinds::CLONE_NEWIPC, "ipc")),
        ["kernel", name] if OF_IPC.contains(name) => Some((Kinds::CLONE_NEWIPC, "ipc")),
        ["kernel", "domainname"] => Some((Kinds::CLONE_NEWUTS, "uts")),
        ["user", _] => Some((Kinds::CLONE_NEWUSER, "user")),
        _ => None,
    }
}
