//! The mirrors and repositories in Maven's `settings.xml` that have a `server` with their id.

use roxmltree::{Document, Node};

use super::found::Found;
use crate::logins::error::Error;
use crate::logins::http_url::{HttpUrl, Login};

pub(super) fn add(found: &mut Found<'_>) -> Result<(), Error> {
    let path = found.caller.home.join(".m2/settings.xml");
    let text = found.read(&path)?;
    if text.trim().is_empty() {
        return Ok(());
    }
    let document = Document::parse(&text).map_err(|error| Error::Settings {
        path,
        cause: format!("line {} is not XML", error.pos().row),
    })?;
    let root = document.root();
    for repository in elements(root, &["mirror", "repository", "pluginRepository"]) {
        let id = field(found, repository, "id");
        let server = elements(root, &["server"])
            .find(|server| id.is_some() && field(found, *server, "id") == id);
        let Some(url) = field(found, repository, "url").and_then(|url| HttpUrl::parse(&url)) else {
            continue;
        };
        let logins = server
            .map(|server| logins(found, server, &url))
            .unwrap_or_default();
        for login in logins.into_iter().chain(url.login.clone()) {
            found.allow_reading("Maven", &url, login);
        }
    }
    Ok(())
}

fn logins(found: &Found<'_>, server: Node<'_, '_>, url: &HttpUrl) -> Vec<Login> {
    let headers = elements(server, &["httpHeaders"]).flat_map(|headers| headers.children());
    let header = |property| {
        Login::header(
            &field(found, property, "name")?,
            &field(found, property, "value")?,
        )
    };
    let mut logins = Vec::from_iter(headers.filter_map(header));
    match field(found, server, "password") {
        Some(password) if password.starts_with('{') && password.ends_with('}') => {
            found.skip(
                "Maven",
                url,
                "is encrypted; write ${env.NAME} there instead",
            );
        }
        Some(password) => logins.push(Login::basic(
            field(found, server, "username").unwrap_or_default(),
            password,
        )),
        None => {}
    }
    logins
}

/// The elements at any depth in `outer` that have one of these `names`.
fn elements<'a>(outer: Node<'a, 'a>, names: &'a [&str]) -> impl Iterator<Item = Node<'a, 'a>> {
    (outer.descendants()).filter(|node| names.contains(&node.tag_name().name()))
}

/// The text of the child `name`, with its variables expanded.
fn field(found: &Found<'_>, parent: Node<'_, '_>, name: &str) -> Option<String> {
    let child = parent
        .children()
        .find(|child| child.tag_name().name() == name)?;
    found.expand(child.text()?.trim(), "env.")
}
