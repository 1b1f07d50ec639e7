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
mod transport;
mod url;
mod warnings;

use std::io::Cursor;
use std::sync::{Mutex, MutexGuard};

use orka_host::user_file::read_to_limit;
use serde::Deserialize;
use ureq::http::StatusCode;

use self::auth::Login;
use self::download::Download;
use self::http::{Client, Reply, Request};
use self::url::Url;
use crate::documents::{MANIFEST_TYPES, check_content_type};
use crate::error::{Context, Error, Result, refuse};
use crate::reference::DEFAULT_REGISTRY;
use crate::source::{Blob, ImageBlobs, Prefixes, Source, Stream};
use crate::{Digest, Progress, Remote, limits};

const PREFIXES: Prefixes = Prefixes {
    manifests: "manifests/sha256:",
    blobs: "blobs/sha256:",
};

pub struct Registry<'a> {
    remote: &'a Remote,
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
    pub fn connect(
        remote: &'a Remote,
        is_anonymous: bool,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let (client, api) = Client::connect(endpoint(&remote.registry), progress)?;
        Ok(Self {
            remote,
            client,
            base: api.join(&format!("/v2/{}/", remote.repository))?,
            login: Mutex::new(Login::new(remote, is_anonymous, progress)),
        })
    }

    pub fn blobs(&self) -> Result<ImageBlobs> {
        let path = format!("manifests/{}", self.remote.version);
        let document = read_manifest(Download::start(self, &path)?).context("its manifest")?;
        if let Some(digest) = self.remote.digest() {
            digest
                .check(&Digest::of(&document))
                .context("its manifest")?;
        }
        ImageBlobs::resolve(self, &PREFIXES, document)
    }

    fn login(&self) -> MutexGuard<'_, Login<'a>> {
        self.login.lock().expect("a panic ends the pull")
    }

    /// A successful reply for `path`, from byte `offset` on if the server will.
    fn get(&self, path: &str, offset: u64) -> Result<Reply> {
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
