//! Logging in and out. The login is kept where Podman reads it too.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use orka_host::{Printable, host_path, user_file};
use serde_json::{Map, Value, json};

use super::credentials::{self, Credential, scope_of};
use super::{Registry, locations, routes};
use crate::error::{Context, Error, Result, refuse};
use crate::{Progress, Remote};

/// A registry, or a namespace in one, to log in to.
#[derive(Debug)]
pub struct LoginScope {
    key: String,
    /// It stands for the registry as a whole.
    remote: Remote,
}

type Document = Map<String, Value>;

impl LoginScope {
    /// `HOST[:PORT][/NAMESPACE]`, or a URL.
    pub fn parse(text: &str) -> Result<Self> {
        let key = scope_of(text);
        // The error does not quote the text, in case that is a password.
        let Ok(mut remote) = Remote::parse(&format!("{key}/x")).and_then(Remote::if_qualified)
        else {
            refuse!("name the registry as HOST[:PORT], such as ghcr.io");
        };
        remote.repository.clear();
        Ok(Self { key, remote })
    }

    /// Saves the login if the registry accepts it, and returns the file.
    pub fn log_in(&self, user: &str, password: &str, progress: &dyn Progress) -> Result<PathBuf> {
        if user.is_empty() || user.contains(':') || password.is_empty() {
            refuse!("a login needs a user name without a colon, and a password");
        }
        let file = self.file_to_write()?;
        let credential = Credential {
            secret: credentials::password(user, password),
            origin: String::new(),
        };
        let route = routes::Route {
            remote: self.remote.clone(),
            is_insecure: routes::find(&self.remote)?.1.is_insecure,
        };
        Registry::check_login(route, credential, progress)
            .context(format_args!("cannot log in to {}", self.key))?;
        let mut document = read(&file)?;
        self.remove_from(&mut document);
        let auths = document.entry("auths").or_insert(Value::Null);
        auths[&self.key] = json!({ "auth": STANDARD.encode(format!("{user}:{password}")) });
        write(&file, &document).map(|()| file)
    }

    /// Removes the login, and returns the files that had it.
    pub fn log_out(&self, progress: &dyn Progress) -> Result<Vec<PathBuf>> {
        let mut changed = Vec::new();
        for file in locations::podmans_logins().into_iter().flatten() {
            let mut document = read(&file)?;
            if self.remove_from(&mut document) {
                write(&file, &document)?;
                changed.push(file);
            }
        }
        let key = &self.key;
        match credentials::find(&self.remote, progress)? {
            Some(Credential { origin, .. }) if *key == self.remote.registry => refuse!(
                "{origin} still has a login for {key}; remove it with `docker logout {key}` or `podman logout {key}`"
            ),
            _ if changed.is_empty() => refuse!("there is no login for {key}"),
            _ => Ok(changed),
        }
    }

    /// The lasting file, unless the user has chosen the other, or a login in that would come first.
    fn file_to_write(&self) -> Result<PathBuf> {
        let [Some(primary), Some(lasting)] = locations::podmans_logins() else {
            refuse!("there is nowhere to keep a login; set HOME or REGISTRY_AUTH_FILE");
        };
        let is_chosen = locations::variable("REGISTRY_AUTH_FILE").is_some();
        let has_login = self.remove_from(&mut read(&primary)?);
        let file = if is_chosen || has_login {
            primary
        } else {
            lasting
        };
        let logins = credentials::read(&file).at(&file)?.unwrap_or_default();
        match logins.helper_for(&self.remote.registry) {
            Some(helper) => refuse!(
                "{} leaves this login to docker-credential-{helper}; use `podman login`",
                Printable(&file)
            ),
            None => Ok(file),
        }
    }

    /// Returns whether `document` had the login.
    fn remove_from(&self, document: &mut Document) -> bool {
        let Some(Value::Object(auths)) = document.get_mut("auths") else {
            return false;
        };
        let before = auths.len();
        auths.retain(|key, _| scope_of(key) != self.key);
        auths.len() < before
    }
}

/// With all its keys, so that those of other programs are kept.
fn read(file: &Path) -> Result<Document> {
    // This checks the parts that we change.
    credentials::read(file).at(file)?;
    Ok(credentials::read_as(file).at(file)?.unwrap_or_default())
}

fn write(file: &Path, document: &Document) -> Result<()> {
    // A link, as into a repository of dotfiles, stays a link.
    let real = host_path::resolve_as_far_as_it_exists(&std::path::absolute(file)?);
    let real = real.map_err(Error::new)?.real;
    user_file::make_private_directory(real.parent().unwrap_or(&real)).at(file)?;
    user_file::replace(&real, &serde_json::to_vec_pretty(document)?).at(file)
}
