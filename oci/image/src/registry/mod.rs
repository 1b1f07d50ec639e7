//! A client for one repository of an OCI or Docker registry.
//!
//! Invariants:
//! - A credential goes only to the registry that it is stored for, or to the token service that
//!   this registry itself names, and only after the registry has asked for it.
//! - No message holds a credential, a token, or the path and query of a redirect.

mod auth;
mod challenge;
mod credentials;
mod download;
mod http;
mod locations;
mod routes;
mod saved_login;
mod tls;
mod transport;
mod url;
mod warnings;

use std::io::Cursor;
use std::sync::{Mutex, MutexGuard};

use orka_host::user_file::read_to_limit;
use serde::Deserialize;
use ureq::http::StatusCode;

use self::auth::Login;
use self::credentials::Credential;
use self::download::Download;
use self::http::{Client, Reply, Request};
use self::routes::Route;
pub use self::saved_login::LoginScope;
use self::url::Url;
use crate::documents::{MANIFEST_TYPES, check_content_type};
use crate::error::{Context, Error, Result, refuse};
use crate::reference::DEFAULT_REGISTRY;
use crate::source::{Blob, ImageBlobs, Prefixes, Source, Stream};
use crate::{Digest, Platform, Progress, Remote, limits};

const PREFIXES: Prefixes = Prefixes {
    manifests: "manifests/sha256:",
    blobs: "blobs/sha256:",
};

pub struct Registry<'a> {
    remote: Remote,
    client: Client<'a>,
    /// Of the repository, with a final slash.
    base: Url,
    login: Mutex<Login<'a>>,
}

/// The host that serves a registry's API.
fn endpoint(registry: &str) -> &str {
    match registry {
        DEFAULT_REGISTRY => "registry-1.docker.io",
        other => other,
    }
}

impl<'a> Registry<'a> {
    /// The first of the image's mirrors that has it, or else its registry, and the image's blobs.
    pub fn open(
        remote: &Remote,
        is_anonymous: bool,
        platform: &Platform,
        progress: &'a dyn Progress,
    ) -> Result<(Self, ImageBlobs)> {
        let open = |route: Route| -> Result<_> {
            let login = Login::new(route.remote.clone(), is_anonymous, progress);
            let registry = Self::connect(route, login, progress)?;
            registry.blobs(platform).map(|blobs| (registry, blobs))
        };
        let (mirrors, own) = routes::find(remote)?;
        for mirror in mirrors {
            let name = mirror.remote.to_string();
            match open(mirror) {
                Err(error) => progress.note(&format!("passing over the mirror {name}: {error}")),
                found => return found,
            }
        }
        open(own)
    }

    /// Fails unless the registry accepts `credential`. The route names no repository.
    fn check_login(route: Route, credential: Credential, progress: &'a dyn Progress) -> Result<()> {
        let login = Login::to_check(route.remote.clone(), credential, progress);
        Self::connect(route, login, progress)?
            .get("/v2/", 0)
            .map(drop)
    }

    fn connect(route: Route, login: Login<'a>, progress: &'a dyn Progress) -> Result<Self> {
        let (client, api) = Client::connect(&route, endpoint(&route.remote.registry), progress)?;
        Ok(Self {
            client,
            base: api.join(&format!("/v2/{}/", route.remote.repository))?,
            login: Mutex::new(login),
            remote: route.remote,
        })
    }

    fn blobs(&self, platform: &Platform) -> Result<ImageBlobs> {
        let path = format!("manifests/{}", self.remote.version);
        let document = read_manifest(Download::start(self, &path)?).context("its manifest")?;
        if let Some(digest) = self.remote.digest() {
            digest
                .check(&Digest::of(&document))
                .context("its manifest")?;
        }
        ImageBlobs::resolve(self, &PREFIXES, document, platform)
    }

    fn login(&self) -> MutexGuard<'_, Login<'a>> {
        self.login.lock().expect("a panic ends the pull")
    }

    /// A successful reply for `path`, from byte `offset` on if the server will.
    fn get(&self, path: &str, offset: u64) -> Result<Reply> {
        let result = self.get_with_login(path, offset);
        let stale = self.login().give_up_unless(result.is_ok());
        let Some(stale) = stale else { return result };
        // The image may be public. If it is not, the first error says which login to renew.
        match self.get_with_login(path, offset) {
            Ok(reply) => {
                stale.tell();
                Ok(reply)
            }
            Err(_) => result,
        }
    }

    fn get_with_login(&self, path: &str, offset: u64) -> Result<Reply> {
        let url = self.base.join(path)?;
        let mut headers = Vec::new();
        headers.extend(
            path.starts_with("manifests/")
                .then(|| ("accept", MANIFEST_TYPES.join(", "))),
        );
        headers.extend((offset > 0).then(|| ("range", format!("bytes={offset}-"))));
        let send = |authorization: Option<&str>| {
            self.client.send(&Request {
                url: &url,
                headers: &headers,
                authorization,
                form: None,
            })
        };
        let used = self.login().authorization.clone();
        let mut reply = send(used.as_deref())?;
        // Tokens expire within minutes, so this can happen at any request.
        if reply.status() == StatusCode::UNAUTHORIZED && !reply.is_from_elsewhere {
            let renewed = self.login().answer(&self.client, &reply, used.as_deref())?;
            if renewed.is_some() {
                reply = send(renewed.as_deref())?;
            }
        }
        let remedy = match reply.status().as_u16() {
            200 | 206 => return Ok(reply),
            _ if reply.is_from_elsewhere => refuse!("{}", reply.summary()),
            401 | 403 => self.login().remedy(),
            404 => "check the name and the tag".to_owned(),
            _ => "try again later".to_owned(),
        };
        let summary = reply.summary();
        Err(Error::new(format_args!(
            "{summary}{}; {remedy}",
            explanation(reply)
        )))
    }
}

impl Source for Registry<'_> {
    fn open(&self, blob: &Blob) -> Result<Stream<'_>> {
        let download = Download::start(self, &blob.path)?;
        Ok(if blob.path.starts_with(PREFIXES.manifests) {
            Box::new(Cursor::new(read_manifest(download)?))
        } else {
            Box::new(download)
        })
    }

    fn is_anonymous(&self) -> bool {
        self.login().secret().is_none()
    }
}

fn read_manifest(mut download: Download<'_, '_>) -> Result<Vec<u8>> {
    let document = read_to_limit(&mut download, 0, limits::DOCUMENT_BYTES)?;
    check_content_type(&document, &download.content_type)?;
    Ok(document)
}

/// The registry's own words for a failure, in parentheses, if it has any.
fn explanation(reply: Reply) -> String {
    #[derive(Deserialize)]
    struct Body {
        errors: Vec<Item>,
    }
    #[derive(Deserialize)]
    struct Item {
        message: String,
    }
    let first = reply
        .json::<Body>()
        .and_then(|body| body.errors.into_iter().next());
    first.map_or_else(String::new, |item| format!(" ({:.300})", item.message))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_registry_has_its_api_on_another_host() {
        let remote = super::Remote::parse("golang").unwrap();
        assert_eq!(super::endpoint(&remote.registry), "registry-1.docker.io");
        assert_eq!(super::endpoint("a.example:5000"), "a.example:5000");
    }
}
