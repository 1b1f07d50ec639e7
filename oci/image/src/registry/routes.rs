//! The places to try for an image: its mirrors and its registry, as in containers-registries.conf(5).

use std::path::{Path, PathBuf};

use orka_host::user_file;
use serde::Deserialize;

use super::locations;
use crate::error::{Context, Error, Result, if_present, refuse};
use crate::{Remote, limits};

/// One place that may have the image.
#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    /// The image's name there.
    pub remote: Remote,
    /// Whether the user allows plain HTTP and any certificate.
    pub is_insecure: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    registry: Vec<Table>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Table {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror: Vec<Mirror>,
    mirror_by_digest_only: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mirror {
    location: String,
    #[serde(default)]
    insecure: bool,
    #[serde(default)]
    pull_from_mirror: String,
}

/// The mirrors of `remote` in the order to try them, and then its own registry.
pub fn find(remote: &Remote) -> Result<(Vec<Route>, Route)> {
    let mut tables = Vec::new();
    for file in files() {
        tables.extend(read(&file).at(&file)?);
    }
    among(&tables, remote).context("registries.conf")
}

/// A later file overrides an earlier one. The user's own main file replaces all of the system's.
fn files() -> Vec<PathBuf> {
    let own = locations::user_settings().map(|parent| parent.join("containers/registries.conf"));
    let own_main = own.clone().filter(|file| file.exists());
    let system = own_main
        .is_none()
        .then(|| "/etc/containers/registries.conf".into());
    let main = locations::variable("CONTAINERS_REGISTRIES_CONF")
        .or(own_main)
        .or(system.clone());
    let drop_ins = (system.into_iter().chain(own))
        .flat_map(|main: PathBuf| locations::sorted_files(&main.with_extension("conf.d")))
        .filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "conf")
        });
    main.into_iter().chain(drop_ins).collect()
}

fn read(file: &Path) -> Result<Vec<Table>> {
    let read = if_present(user_file::read(file, limits::DOCUMENT_BYTES))?;
    parse(&String::from_utf8_lossy(
        &read.map(|(bytes, _)| bytes).unwrap_or_default(),
    ))
}

fn parse(text: &str) -> Result<Vec<Table>> {
    let settings = toml::from_str::<Settings>(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.split(|&byte| byte == b'\n').count();
        Error::new(format_args!("line {line}: {}; mend it", error.message()))
    });
    Ok(settings?.registry)
}

fn among(tables: &[Table], remote: &Remote) -> Result<(Vec<Route>, Route)> {
    let name = remote.to_string();
    let matching = tables
        .iter()
        .filter_map(|table| Some((table, table.rest_of(&name)?)));
    let Some((table, rest)) = matching.max_by_key(|(table, _)| table.prefix().len()) else {
        let (remote, is_insecure) = (remote.clone(), false);
        return Ok((
            Vec::new(),
            Route {
                remote,
                is_insecure,
            },
        ));
    };
    if table.blocked {
        refuse!("it blocks {}; name another registry", table.prefix());
    }
    let route = |location: &str, is_insecure| -> Result<Route> {
        let remote = match location.trim_end_matches('/') {
            "" => remote.clone(),
            location => Remote::parse(&format!("{location}{rest}"))
                .and_then(Remote::if_qualified)
                .context(format_args!("the location {location:?}"))?,
        };
        Ok(Route {
            remote,
            is_insecure,
        })
    };
    let is_pinned = remote.digest().is_some();
    let is_used = |mirror: &&Mirror| match mirror.pull_from_mirror.as_str() {
        "digest-only" => is_pinned,
        "tag-only" => !is_pinned,
        _ => is_pinned || !table.mirror_by_digest_only,
    };
    let mirrors = table.mirror.iter().filter(is_used);
    let mirrors = mirrors.map(|mirror| route(&mirror.location, mirror.insecure));
    Ok((
        mirrors.collect::<Result<_>>()?,
        route(&table.location, table.insecure)?,
    ))
}

impl Table {
    fn prefix(&self) -> &str {
        let given = if self.prefix.is_empty() {
            &self.location
        } else {
            &self.prefix
        };
        given.trim_end_matches('/')
    }

    /// What follows the prefix in the full `name`, if this table is for that name.
    fn rest_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        let prefix = self.prefix();
        if let Some(domain) = prefix.strip_prefix('*') {
            let (host, rest) = name.split_at(name.find('/')?);
            return host.ends_with(domain).then_some(rest);
        }
        // After a host alone, a colon starts a port, and that makes it another registry.
        let marks: &[char] = if prefix.contains('/') {
            &['/', ':', '@']
        } else {
            &['/']
        };
        let rest = name.strip_prefix(prefix)?;
        (rest.is_empty() || rest.starts_with(marks)).then_some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_decides() {
        let text = "\u{feff}unqualified-search-registries = ['a.example']\r
            [[registry]]\r
            location = 'docker.io'
            mirror = [{ location = 'm.example/hub' }, { location = 'n.example', pull-from-mirror = 'digest-only' }]
            [[registry]]
            prefix = 'docker.io/team'
            location = 'own.example:5000/x'
            [[registry]]
            prefix = '*.bad.example'
            blocked = true";
        let tables = parse(text).unwrap();
        let routes = |name| {
            let (mirrors, own) = among(&tables, &Remote::parse(name).unwrap()).ok()?;
            let all = mirrors.into_iter().chain([own]);
            Some(Vec::from_iter(all.map(|route| route.remote.to_string())).join(" "))
        };
        for (name, expected) in [
            (
                "go:1",
                Some("m.example/hub/library/go:1 docker.io/library/go:1"),
            ),
            ("team/a:1", Some("own.example:5000/x/a:1")),
            (
                "teams/a:1",
                Some("m.example/hub/teams/a:1 docker.io/teams/a:1"),
            ),
            ("docker.io:5000/a:1", Some("docker.io:5000/a:1")),
            ("very.bad.example/a", None),
        ] {
            assert_eq!(routes(name).as_deref(), expected, "{name}");
        }
        let error = parse("\n[[registry]]\ninsecure = 'yes'").err().unwrap();
        assert!(error.to_string().starts_with("line 3: "), "{error}");
    }
}
