//! Patterns that are written as paths on the host.
//!
//! To git, a leading `/` means the pattern file's directory, so `/home/me/app/.env` would hide
//! nothing. If such a line starts with the home or with a shared path, it also applies from the
//! host's root. So does a line that starts with `~/`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path;

use super::rules::Layer;
use super::{Error, Pattern, literal_pattern};

#[derive(Clone, Debug, Default)]
pub(super) struct HostPaths {
    home: PathBuf,
    trees: Vec<PathBuf>,
}

impl HostPaths {
    pub(super) fn new(home: &Path, trees: &[&Path]) -> Self {
        Self {
            home: home.to_owned(),
            trees: trees.iter().map(PathBuf::from).collect(),
        }
    }

    pub(super) fn is_one(&self, pattern: &Pattern) -> bool {
        self.seen_from_root(pattern.body()).is_some()
    }

    /// The pattern `body` as one of the host's root, with the links in its literal directories resolved.
    fn seen_from_root(&self, body: &str) -> Option<String> {
        if !body.starts_with("~/") && !body.starts_with('/') {
            return None;
        }
        let literal = &body[..body.find(['*', '?', '[', '\\']).unwrap_or(body.len())];
        let (directory, rest) = body.split_at(
            literal
                .trim_end_matches('/')
                .rfind('/')
                .or(literal.rfind('/'))?,
        );
        let directory = match directory.strip_prefix('~') {
            Some(below) => self.home.join(below.trim_start_matches('/')),
            // Looking up every anchored pattern would slow the launch.
            None if self.may_be_on_host(Path::new(body)) => directory.into(),
            None => return None,
        };
        let real = host_path::resolve_as_far_as_it_exists(&directory)
            .map_or(directory, |found| found.real);
        let start = literal_pattern(real.strip_prefix("/").ok()?);
        Some(format!("{}{rest}", start.trim_end_matches('/')))
    }

    fn may_be_on_host(&self, path: &Path) -> bool {
        let known = self.trees.iter().chain([&self.home]);
        // The first two names, as in `/home/me`, are enough to tell it from `/config/key`.
        known
            .map(|known| PathBuf::from_iter(known.iter().take(3)))
            .any(|start| start.parent().is_some() && path.starts_with(start))
    }

    /// Follows each host path in `layers` with its meaning from the root.
    pub(super) fn expand(&self, layers: Vec<Layer>) -> Result<Vec<Layer>, Error> {
        let mut expanded = Vec::new();
        for (base, patterns) in layers {
            let mut plain = Vec::new();
            for pattern in patterns {
                plain.push(pattern.clone());
                if let Some(body) = self.seen_from_root(pattern.body()) {
                    expanded.push((base.clone(), std::mem::take(&mut plain)));
                    expanded.push((
                        "/".into(),
                        Vec::from_iter(pattern.with_body(&body)?.map(Arc::new)),
                    ));
                } else if is_in_another_home(pattern.body(), &base) {
                    let cause = "it looks like a path on another machine; write it from this directory, as in /config/key";
                    return Err(pattern.refusal(cause.to_owned()));
                }
            }
            expanded.push((base, plain));
        }
        Ok(expanded)
    }
}

fn is_in_another_home(body: &str, base: &Path) -> bool {
    ["home", "Users"].iter().any(|homes| {
        let rest = body
            .strip_prefix('/')
            .and_then(|rest| rest.strip_prefix(homes));
        rest.is_some_and(|rest| rest.starts_with('/') && rest.matches('/').count() > 2)
            && !base.join(homes).exists()
    })
}
