//! Remotes over ssh: running the user's own ssh for git's services on those repositories alone.
//!
//! An agent signs for any repository, so the sandbox gets no socket of one. A request is compared
//! with what git would ask of each remote, and ssh's arguments are then made from that remote.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use orka_host::Printable;
use orka_policy::network::parse_port;
use percent_encoding::percent_decode;

use super::config::HostConfig;
use super::remotes::{Access, Remote};
use crate::logins::error::Error;
use crate::logins::host_programs::HostPrograms;
use crate::logins::protocol::SshRequest;

/// Whatever the user's settings say, the connection carries git's data and nothing else.
const OPTIONS: &str = "ForwardAgent=no ForwardX11=no ClearAllForwardings=yes RequestTTY=no";

#[derive(Debug, PartialEq, Eq)]
struct SshUrl {
    /// `[USER@]HOST`.
    destination: Vec<u8>,
    port: Option<u16>,
    path: Vec<u8>,
}

impl SshUrl {
    /// Reads `ssh://[USER@]HOST[:PORT]/PATH` or `[USER@]HOST:PATH`.
    fn parse(url: &[u8]) -> Option<Self> {
        let position = |text: &[u8], wanted| text.iter().position(|&byte| byte == wanted);
        let schemes = ["ssh://", "git+ssh://", "ssh+git://"];
        let rest = schemes
            .iter()
            .find_map(|scheme| url.strip_prefix(scheme.as_bytes()));
        let decoded = rest.map(|rest| Vec::from_iter(percent_decode(rest)));
        let (authority, path) = match &decoded {
            Some(rest) => rest.split_at(position(rest, b'/')?),
            None => {
                let bracket = position(url, b'[').filter(|&at| Some(at) < position(url, b':'));
                let start = bracket.map_or(Some(0), |_| position(url, b']'))?;
                let colon = start + position(&url[start..], b':')?;
                let path = &url[colon + 1..];
                // Those are another scheme, and a remote helper.
                (!path.starts_with(b"//") && !path.starts_with(b":"))
                    .then_some((&url[..colon], path))?
            }
        };
        let authority = str::from_utf8(authority).ok()?;
        let plain = authority.replace(['[', ']'], "");
        let has_port = authority.contains("]:") || plain.matches(':').count() == 1;
        let (destination, port) = match plain.rsplit_once(':').filter(|_| has_port) {
            Some((destination, "")) => (destination, None),
            Some((destination, port)) => (destination, Some(parse_port(port).ok()?)),
            None => (&*plain, None),
        };
        // ssh may put these into a ProxyCommand.
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"@.-_+:".contains(&byte);
        let is_word = |word: &str| !word.is_empty() && !word.starts_with('-');
        let path = path
            .strip_prefix(b"/")
            .filter(|rest| rest.starts_with(b"~"))
            .unwrap_or(path);
        let is_sound = destination.bytes().all(fits)
            && destination.split('@').all(is_word)
            && !matches!(path, [] | [b'-', ..])
            && !path.iter().any(u8::is_ascii_control);
        is_sound.then(|| Self {
            destination: destination.into(),
            port,
            path: path.to_vec(),
        })
    }

    /// What to run on the server for the command that git or Git LFS has `asked` for.
    fn server_command(&self, asked: &[u8], access: Access) -> Option<Vec<u8>> {
        let quoted = quoted(&self.path);
        let services = [
            ("git-upload-pack ", Access::Fetch),
            ("git-upload-archive ", Access::Fetch),
            ("git-receive-pack ", Access::Push),
        ];
        for (service, needed) in services {
            if access >= needed && asked.strip_prefix(service.as_bytes()) == Some(&quoted) {
                return Some(asked.to_vec());
            }
        }
        let mut services = ["git-lfs-authenticate ", "git-lfs-transfer "].into_iter();
        let service = services.find(|service| asked.starts_with(service.as_bytes()))?;
        let mut operations = [" download", " upload"].into_iter();
        let operation = operations.find(|operation| asked.ends_with(operation.as_bytes()))?;
        let path = asked.get(service.len()..asked.len() - operation.len())?;
        // Git LFS does not quote the path, and its versions differ on the first slash.
        let relative = |path| <[u8]>::strip_prefix(path, b"/").unwrap_or(path);
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/.-_~+@".contains(byte);
        let own = if self.path.iter().all(is_plain) {
            &self.path
        } else {
            &quoted
        };
        (relative(path) == relative(&self.path)
            && (access != Access::Fetch || operation == " download"))
            .then(|| [service.as_bytes(), own, operation.as_bytes()].concat())
    }
}

/// `word` as git quotes it for the server's shell.
fn quoted(word: &[u8]) -> Vec<u8> {
    let escaped = word.iter().flat_map(|&byte| match byte {
        b'\'' | b'!' => vec![b'\'', b'\\', byte, b'\''],
        _ => vec![byte],
    });
    [b'\''].into_iter().chain(escaped).chain([b'\'']).collect()
}

/// The project's remotes over ssh, and the user's way to run ssh.
#[derive(Debug)]
pub(super) struct Ssh {
    remotes: Vec<(SshUrl, Access)>,
    /// A shell command.
    program: Vec<u8>,
}

impl Ssh {
    /// `None` if none of the `remotes` is over ssh.
    pub(super) fn plan(config: &HostConfig<'_>, remotes: &[Remote]) -> Result<Option<Self>, Error> {
        let parse = |remote: &Remote| Some((SshUrl::parse(&remote.url)?, remote.access));
        let remotes = Vec::from_iter(remotes.iter().filter_map(parse));
        if remotes.is_empty() {
            return Ok(None);
        }
        let programs = config.programs;
        let variable = |name| programs.caller.variable(name).map(OsStr::as_bytes);
        let script = variable("GIT_SSH_COMMAND").or(config.last(&["core.sshcommand"]));
        let program = script
            .map(<[u8]>::to_vec)
            .or(variable("GIT_SSH").map(quoted));
        let program = program.unwrap_or(b"ssh".into());
        programs.check("git's ssh command", &program)?;
        programs.check("ssh's configuration", b"~/.ssh/config")?;
        Ok(Some(Self { remotes, program }))
    }

    /// The error is for the command's user.
    pub(super) fn command(
        &self,
        request: &SshRequest,
        programs: &HostPrograms,
    ) -> Result<Command, String> {
        let found = self.remotes.iter().find_map(|(url, access)| {
            let is_server = url.destination == request.destination && url.port == request.port;
            Some((
                url,
                url.server_command(&request.command, *access)
                    .filter(|_| is_server)?,
            ))
        });
        let (url, server_command) = found.ok_or_else(|| {
            format!(
                "--git-credentials is only for the remotes that you gave this project on the host, and not for: ssh {} {}",
                Printable(OsStr::from_bytes(&request.destination)),
                Printable(OsStr::from_bytes(&request.command))
            )
        })?;
        let mut ssh = programs.shell(&self.program);
        ssh.args(OPTIONS.split(' ').flat_map(|option| ["-o", option]));
        if let Some(version) = request.version {
            ssh.env("GIT_PROTOCOL", format!("version={version}"));
            ssh.args(["-o", "SendEnv=GIT_PROTOCOL"]);
        }
        ssh.args(
            url.port
                .iter()
                .flat_map(|port| ["-p".to_owned(), port.to_string()]),
        );
        ssh.args([&url.destination, &server_command].map(|word| OsStr::from_bytes(word)));
        Ok(ssh)
    }

    /// A line for each remote.
    pub(super) fn describe(&self) -> impl Iterator<Item = String> {
        self.remotes.iter().map(|(url, access)| {
            format!(
                "ssh {}{} {} ({})",
                Printable(OsStr::from_bytes(&url.destination)),
                url.port
                    .map(|port| format!(" port {port}"))
                    .unwrap_or_default(),
                Printable(OsStr::from_bytes(&url.path)),
                match access {
                    Access::Lfs => "Git LFS",
                    Access::Fetch => "fetch",
                    Access::Push => "fetch, push",
                }
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn urls_are_read_as_git_reads_them() {
        for (url, destination, port, path) in [
            ("git@host:a/b.git", "git@host", None, "a/b.git"),
            ("host:/a:b[1]", "host", None, "/a:b[1]"),
            ("[me@host:22]:a", "me@host", Some(22), "a"),
            ("me@[::1]:a", "me@::1", None, "a"),
            ("ssh://me@[::1]:2222/a%20b", "me@::1", Some(2222), "/a b"),
            ("git+ssh://host:/~me/a", "host", None, "~me/a"),
        ] {
            let (destination, path) = (destination.into(), path.into());
            let expected = SshUrl {
                destination,
                port,
                path,
            };
            assert_eq!(SshUrl::parse(url.as_bytes()), Some(expected));
        }
        for url in
            "https://a/b ext::a ./a:b /a -oX=y:a ssh://-o/a me@-o:a a:-b a`b`:c a:".split(' ')
        {
            assert_eq!(SshUrl::parse(url.as_bytes()), None, "{url}");
        }
    }

    proptest! {
        #[test]
        fn no_url_gives_ssh_an_option(url in "(ssh://)?[-a@:/\\[\\]%2d0 é]{0,14}") {
            if let Some(url) = SshUrl::parse(url.as_bytes()) {
                prop_assert!(url.destination[0] != b'-' && !url.destination.contains(&b' '));
            }
        }

        #[test]
        fn a_request_only_chooses_among_the_remotes_own_commands(
            asked in "git-(upload-pack|receive-pack|lfs-transfer) ?['/a;. ]{0,4}( ?(up|down)load)?"
        ) {
            let url = SshUrl::parse(b"host:/a").unwrap();
            if let Some(command) = url.server_command(asked.as_bytes(), Access::Fetch) {
                prop_assert!([&b"git-upload-pack '/a'"[..], b"git-lfs-transfer /a download"].contains(&&command[..]));
            }
        }
    }
}
