//! The names of images, as Docker and Podman read them.

use std::ffi::OsStr;
use std::fmt;
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use orka_host::Printable;

use crate::Digest;
use crate::error::{Context, Result, refuse};

/// Where a name without a registry is looked for.
pub(crate) const DEFAULT_REGISTRY: &str = "docker.io";
/// What Podman puts before the name of an image that it builds.
const LOCAL_REGISTRY: &str = "localhost";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Remote(Remote),
    /// An image in a layout or an archive. Using it reads the caller's files.
    Local(Local),
    InEngine(InEngine),
}

/// An image in a container engine's own store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InEngine {
    pub engine: Engine,
    /// A name or an id, as that engine takes it.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Podman,
    Docker,
}

impl Engine {
    const ALL: [Self; 2] = [Self::Podman, Self::Docker];

    fn prefix(self) -> &'static str {
        match self {
            Self::Podman => "containers-storage:",
            Self::Docker => "docker-daemon:",
        }
    }
}

impl InEngine {
    fn parse(engine: Engine, name: &[u8]) -> Result<Self> {
        let name = String::from_utf8_lossy(name).into_owned();
        Remote::parse(&name).map(|_| Self { engine, name })
    }
}

/// An image in a registry.
#[derive(Clone, Debug, Eq)]
pub struct Remote {
    /// A host in lower case, with or without a port.
    pub registry: String,
    pub repository: String,
    /// A tag, or a digest with its `sha256:`.
    pub version: String,
    /// Whether the registry was written out. If not, the name may also mean a local image.
    is_qualified: bool,
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local {
    pub format: Format,
    /// Absolute.
    pub path: PathBuf,
    /// Picks one of several images.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    OciLayout,
    OciArchive,
    DockerArchive,
}

impl Format {
    const ALL: [Self; 3] = [Self::OciLayout, Self::OciArchive, Self::DockerArchive];

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::OciLayout => "oci:",
            Self::OciArchive => "oci-archive:",
            Self::DockerArchive => "docker-archive:",
        }
    }
}

impl Reference {
    /// A relative path is taken from the current directory. No file is read.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self> {
        let text = text.as_ref();
        let local = Format::ALL.into_iter().find_map(|format| {
            let rest = text.as_bytes().strip_prefix(format.prefix().as_bytes())?;
            Some(Local::parse(format, rest).map(Self::Local))
        });
        let local = local.or_else(|| {
            Engine::ALL.into_iter().find_map(|engine| {
                let rest = text.as_bytes().strip_prefix(engine.prefix().as_bytes())?;
                Some(InEngine::parse(engine, rest).map(Self::InEngine))
            })
        });
        let name = text.to_string_lossy();
        // If the `@` does not start a digest, the text before it may be a password, so the error
        // does not quote it.
        let shown = match name.rsplit_once('@') {
            Some((_, rest)) if local.is_none() && !rest.starts_with("sha") => format!("...@{rest}"),
            _ => name.to_string(),
        };
        local
            .unwrap_or_else(|| Remote::parse(&name).map(Self::Remote))
            .context(format_args!("\"{shown}\" is not an image name"))
    }

    pub fn remote(&self) -> Option<&Remote> {
        match self {
            Self::Remote(remote) => Some(remote),
            _ => None,
        }
    }
}

impl Local {
    fn parse(format: Format, text: &[u8]) -> Result<Self> {
        let mut parts = text.splitn(2, |&byte| byte == b':');
        let path = OsStr::from_bytes(parts.next().unwrap_or_default());
        if path.is_empty() {
            refuse!("a path must follow {}", format.prefix());
        }
        let name = parts.next().filter(|name| !name.is_empty());
        Ok(Self {
            format,
            path: std::path::absolute(path)?.components().collect(),
            name: name.map(|name| String::from_utf8_lossy(name).into_owned()),
        })
    }
}

impl Remote {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.strip_prefix("docker://").unwrap_or(text);
        if text.contains("://") {
            refuse!("write REGISTRY/NAME:TAG, with no scheme");
        }
        let (text, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(digest.parse::<Digest>()?)),
            None => (text, None),
        };
        let (name, tag) = match text.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, tag),
            _ => (text, "latest"),
        };
        let (registry, repository) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DEFAULT_REGISTRY, name),
        };
        if !is_authority(registry) {
            refuse!(
                "the registry must be HOST or HOST:PORT; for files, start with oci:, oci-archive: or docker-archive:"
            );
        }
        if name.len() > 255 || !repository.split('/').all(is_name_component) {
            refuse!(
                "a name is up to 255 lower-case letters and digits, joined by '/', '.', '_' or '-'; for files, start with oci:, oci-archive: or docker-archive:"
            );
        }
        if !is_tag(tag) {
            refuse!(
                "a tag is 1 to 128 letters, digits, '_', '.' and '-', and starts with neither of the last two"
            );
        }
        let registry = canonical_registry(registry);
        // Refuse a registry whose name looks like a local format's prefix. A container engine that
        // is given the full name would read it as a file.
        let formats = Format::ALL.map(Format::prefix).into_iter();
        let mut prefixes = formats.chain(Engine::ALL.map(Engine::prefix));
        if let Some(prefix) = prefixes.find(|prefix| registry.starts_with(prefix)) {
            refuse!("write {prefix} in lower case, and first");
        }
        let is_official = registry == DEFAULT_REGISTRY && !repository.contains('/');
        Ok(Self {
            registry,
            repository: format!("{}{repository}", if is_official { "library/" } else { "" }),
            version: digest.map_or_else(|| tag.to_owned(), String::from),
            is_qualified: repository.len() < name.len(),
        })
    }

    /// The digest of the manifest or index, if the name pins one.
    pub fn digest(&self) -> Option<Digest> {
        self.version.parse().ok()
    }

    pub(crate) fn if_qualified(self) -> Result<Self> {
        if !self.is_qualified {
            refuse!("it must start with a host name");
        }
        Ok(self)
    }

    /// The repository as it was written, if that was without a registry.
    fn short_repository(&self) -> Option<&str> {
        let short = self.repository.strip_prefix("library/");
        (!self.is_qualified).then_some(short.unwrap_or(&self.repository))
    }

    /// What Podman names an image that it builds under this name, if that has no registry.
    pub(crate) fn on_localhost(&self) -> Option<Self> {
        Some(Self {
            registry: LOCAL_REGISTRY.to_owned(),
            repository: self.short_repository()?.to_owned(),
            version: self.version.clone(),
            is_qualified: true,
        })
    }

    /// The same name in Podman's store, if it is of the kind that `podman build` gives.
    pub(crate) fn in_podman(&self) -> Option<InEngine> {
        (self.registry == LOCAL_REGISTRY).then(|| InEngine {
            engine: Engine::Podman,
            name: self.to_string(),
        })
    }

    /// `NAME:TAG` as a container engine would know it, if it may be that of a local image.
    pub(crate) fn local_name(&self) -> Option<String> {
        let short = self.short_repository().filter(|_| self.digest().is_none());
        let short = short.map(|repository| format!("{repository}:{}", self.version));
        short.or_else(|| Some(self.in_podman()?.name))
    }

    /// Its digits, if it could be the start of an image's id.
    pub(crate) fn as_id(&self) -> Option<&str> {
        let digits = match (self.short_repository()?, self.version.as_str()) {
            ("sha256", digits) | (digits, "latest") => digits,
            _ => return None,
        };
        (digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(digits)
    }

    pub(crate) fn is_surely_id(&self) -> bool {
        let is_marked = self.short_repository() == Some("sha256");
        (self.as_id()).is_some_and(|digits| is_marked || Digest::from_hex(digits).is_some())
    }
}

/// One name for a registry that has several.
pub(crate) fn canonical_registry(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DEFAULT_REGISTRY.to_owned(),
        other => other.to_owned(),
    }
}

fn is_authority(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if !port.starts_with('+') && port.parse::<u16>().is_ok() => host,
        _ => text,
    };
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        !label.is_empty() && label.trim_matches('-') == label && label.bytes().all(is_plain)
    };
    match host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    }
}

fn is_name_component(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_separator =
        |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_separator)
}

fn is_tag(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=128).contains(&text.len()) && !text.starts_with(['.', '-']) && text.bytes().all(is_allowed)
}

impl fmt::Display for Remote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.version.contains(':') { '@' } else { ':' };
        write!(
            out,
            "{}/{}{mark}{}",
            self.registry, self.repository, self.version
        )
    }
}

/// The full name, under which the store keeps it.
impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Remote(remote) => remote.fmt(out),
            Self::InEngine(InEngine { engine, name }) => write!(out, "{}{name}", engine.prefix()),
            Self::Local(Local { format, path, name }) => {
                write!(out, "{}{}", format.prefix(), Printable(path))?;
                name.iter()
                    .try_for_each(|name| write!(out, ":{}", Printable(name)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Reference;

    #[test]
    fn names_are_completed_as_docker_does() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (given, full) in [
            ("golang", "docker.io/library/golang:latest"),
            ("golang:1.26", "docker.io/library/golang:1.26"),
            ("docker://team/tool", "docker.io/team/tool:latest"),
            ("index.docker.io/golang", "docker.io/library/golang:latest"),
            ("localhost/a", "localhost/a:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            (
                "A.Example:5000/a__b/c--d:V_1",
                "a.example:5000/a__b/c--d:V_1",
            ),
            ("[::1]:5000/a", "[::1]:5000/a:latest"),
            (
                &format!("a.example/b:1@{digest}"),
                &format!("a.example/b@{digest}"),
            ),
            ("oci:/a/./b/:c:1", "oci:/a/b:c:1"),
            ("docker-archive:/a b.tar", "docker-archive:/a b.tar"),
        ] {
            assert_eq!(Reference::parse(given).unwrap().to_string(), full);
        }
    }

    #[test]
    fn bad_names_say_what_is_wrong() {
        for (given, words) in [
            ("", "lower-case"),
            ("Golang", "lower-case"),
            ("a.example/../b", "lower-case"),
            ("a/b?c", "lower-case"),
            ("./image.tar", "oci-archive:"),
            ("a.example:99999/b", "HOST:PORT"),
            ("https://a.example/b", "no scheme"),
            ("a:", "a tag"),
            ("a:-b", "a tag"),
            ("a@sha256:12", "64"),
            ("me:hunter2@a.example/b", "\"...@a.example/b\""),
            ("oci:", "a path"),
        ] {
            let error = Reference::parse(given).unwrap_err().to_string();
            assert!(error.contains(words), "{given}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]

        #[test]
        fn a_full_name_parses_to_itself(text in "(a|b1|localhost|docker\\.io|oci:|[./:_é@A-]){1,7}") {
            if let Ok(reference) = Reference::parse(&text) {
                prop_assert_eq!(Reference::parse(reference.to_string()).unwrap(), reference);
            }
        }
    }
}
