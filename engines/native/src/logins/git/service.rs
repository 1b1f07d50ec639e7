//! The stub's part of a sandbox: its files, the settings that make git run it, and its socket.

use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use orka_policy::{Caller, Job, Variable, View};
use orka_runtime::sandbox::{Action, Bind};
use orka_runtime::sys;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::server::{Server, Services};
use crate::layout::Layout;
use crate::logins::error::Error;
use crate::logins::protocol::{DIRECTORY, SOCKET};
use crate::logins::stub;

const ALLOWED_SIGNERS: &str = "allowed_signers";

/// Runs ssh and the signing program outside, for git inside.
#[derive(Debug)]
pub(crate) struct GitService {
    services: Arc<Services>,
    /// This program, which is also the stub.
    program: PathBuf,
    /// The sandbox's set-up binds it.
    socket: RawFd,
    is_started: AtomicBool,
    /// The public keys that ssh signatures are verified with.
    allowed_signers: Option<Vec<u8>>,
}

impl GitService {
    pub(super) fn new(services: Services, allowed_signers: Option<Vec<u8>>) -> Result<Self, Error> {
        if !orka_host::program::has_own_entry_point() {
            return Err(Error::ForeignProgram);
        }
        let program = std::env::current_exe()?;
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        );
        Ok(Self {
            services: Arc::new(services),
            program,
            socket: socket
                .and_then(sys::add_inherited)
                .map_err(io::Error::from)?,
            is_started: AtomicBool::new(false),
            allowed_signers,
        })
    }

    /// Makes git inside use the stub. The settings are in the environment, where they win over a
    /// repository's own. They are in the user's file too, for programs that clear the environment.
    pub(super) fn configure_git(
        &self,
        job: &mut Job,
        caller: &Caller,
        view: &mut View,
        has_named_key: bool,
    ) {
        let stub = |name| format!("{DIRECTORY}{name}");
        let (mut settings, mut variables) = (Vec::new(), Vec::<(String, OsString)>::new());
        let global = &mut view.copies.user.global;
        if self.services.ssh.is_some() {
            settings.push(("core.sshCommand", stub("ssh")));
            settings.push(("ssh.variant", "ssh".into()));
        }
        if let Some(signer) = &self.services.signer {
            global.extend(b"[commit]\n\tgpgSign = true\n[tag]\n\tforceSignAnnotated = true\n");
            settings.push(("gpg.format", signer.format.into()));
            settings.push(match signer.format {
                "ssh" => ("gpg.ssh.program", stub("ssh-keygen")),
                "x509" => ("gpg.x509.program", stub("gpgsm")),
                _ => ("gpg.program", stub("gpg")),
            });
            // Otherwise git would look for a key, which the stub has no use for.
            settings.extend((!has_named_key).then(|| ("user.signingKey", "host".into())));
            let signers = ("gpg.ssh.allowedSignersFile", stub(ALLOWED_SIGNERS));
            settings.extend(self.allowed_signers.is_some().then_some(signers));
        }
        for (name, value) in &settings {
            let (section, key) = name.rsplit_once('.').unwrap_or_default();
            let header = section
                .split_once('.')
                .map(|(section, inner)| format!("{section} \"{inner}\""));
            let header = header.as_deref().unwrap_or(section);
            global.extend(format!("[{header}]\n\t{key} = {value}\n").bytes());
        }
        let earlier = view.git_variables(caller).into_iter();
        let earlier = earlier
            .filter(|(name, _)| name.starts_with("GIT_CONFIG_KEY_"))
            .count();
        variables.push((
            "GIT_CONFIG_COUNT".into(),
            (earlier + settings.len()).to_string().into(),
        ));
        for (number, (name, value)) in (earlier..).zip(settings) {
            variables.push((format!("GIT_CONFIG_KEY_{number}"), name.into()));
            variables.push((format!("GIT_CONFIG_VALUE_{number}"), value.into()));
        }
        let variables = variables.into_iter().map(|(name, value)| Variable {
            name: name.into(),
            value: Some(value),
        });
        job.variables.splice(..0, variables);
    }

    pub(crate) fn add_to(&self, layout: &mut Layout) -> Result<(), Error> {
        let place = |name| Path::new(DIRECTORY).join(name);
        if !layout.add(SOCKET, Action::Socket(self.socket)) {
            return Err(Error::NoRoom);
        }
        layout.add(place("stub"), Action::Bind(Bind::of(&self.program, false)));
        for name in stub::NAMES {
            layout.add(
                place(name),
                Action::Symlink {
                    target: "stub".into(),
                },
            );
        }
        if let Some(content) = &self.allowed_signers {
            let content = content[..].into();
            layout.add(
                place(ALLOWED_SIGNERS),
                Action::File {
                    mode: 0o644,
                    content,
                },
            );
        }
        Ok(())
    }

    /// A line for each thing that is done outside.
    pub(crate) fn describe(&self) -> Vec<String> {
        let remotes = self.services.ssh.iter().flat_map(|ssh| ssh.describe());
        remotes
            .chain(self.services.signer.iter().map(|signer| signer.describe()))
            .collect()
    }

    /// Call it once the sandbox's mounts are made, and while the [`orka_runtime::Child`] exists, so
    /// that the threads inherit its blocked signals.
    pub(crate) fn start(&self) -> Result<Server, Error> {
        self.is_started.store(true, Ordering::Relaxed);
        let socket = sys::take_inherited(self.socket);
        let listener = socket.map_err(io::Error::from)?.into();
        Ok(Server::start(listener, self.services.clone())?)
    }
}

impl Drop for GitService {
    fn drop(&mut self) {
        if !*self.is_started.get_mut() {
            drop(sys::take_inherited(self.socket));
        }
    }
}
