//! Following the symbolic links that a search depends on.
//!
//! The walk itself follows no link. Those that matter are resolved here, and every path that a
//! resolution passes through is remembered. When the host changes one of those, the link is followed
//! again. For example, with `config -> releases/current` and `releases/current -> v2`, a change to
//! `releases/current` or to `releases/v2` has `config` followed again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, MOST_LINKS, Resolved, is_within};

use super::Guard;

/// Is told of each directory before it is read.
pub(super) type BeforeReading<'a> = Option<&'a (dyn Fn(&Path) + Sync)>;

/// Why it matters where a link leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// A pattern names it as a directory, so the rest of the pattern applies in its target.
    InPattern,
    /// It is hidden, so its target is hidden too.
    Hidden,
    /// Its target is hidden too, unless that is a directory: a hidden `node_modules` has links to
    /// the project's own packages.
    InHiddenDirectory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Exists,
    Missing,
    /// A directory on the way is closed to us. The command could open it.
    Closed,
    /// The target's path is longer than the kernel takes.
    TooLong,
}

/// Where a link leads, or will lead once its target has been made.
#[derive(Debug, PartialEq)]
pub(super) struct Chain {
    pub(super) resolved: Resolved,
    pub(super) reach: Reach,
}

/// A path that `link` leads through or to, whether or not anything is there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SymlinkHop {
    path: PathBuf,
    link: PathBuf,
    role: Role,
}

/// The links that have been followed, by the paths in the trees that they depend on.
#[derive(Clone, Debug, Default)]
pub(super) struct Links(BTreeSet<SymlinkHop>);

impl Links {
    /// Resolves `link`, and remembers what that depends on. `None` if its target does not `matter`.
    pub(super) fn follow(
        &mut self,
        link: &Path,
        role: Role,
        trees: &[PathBuf],
        before_reading: BeforeReading<'_>,
        matters: impl Fn(&Chain) -> bool,
    ) -> Result<Option<Chain>, host_path::Error> {
        let is_shown = |path: &&Path| trees.iter().any(|tree| is_within(path, tree));
        let mut chain = resolve(link)?;
        for _ in 0..MOST_LINKS {
            if !matters(&chain) {
                return Ok(None);
            }
            let further_links = chain.resolved.links.iter().map(|link| link.path.as_path());
            for hop in further_links
                .chain([chain.resolved.real.as_path()])
                .filter(|hop| *hop != link)
                .filter(is_shown)
            {
                if let Some(before_reading) = before_reading {
                    let parents = Vec::from_iter(hop.ancestors().skip(1).take_while(is_shown));
                    // Outermost first, so that the watcher hears of one that is made meanwhile.
                    parents.into_iter().rev().for_each(before_reading);
                }
                self.0.insert(SymlinkHop {
                    path: hop.to_owned(),
                    link: link.to_owned(),
                    role,
                });
            }
            // Resolve it again after watching those parents, in case it changed in between.
            if before_reading.is_none() || std::mem::replace(&mut chain, resolve(link)?) == chain {
                break;
            }
        }
        Ok(Some(chain))
    }

    /// The links that lead through or to anything at or below `path`.
    pub(super) fn depending_on(&self, path: &Path) -> BTreeSet<(PathBuf, Role)> {
        let first = SymlinkHop {
            path: path.to_owned(),
            link: PathBuf::new(),
            role: Role::InPattern,
        };
        let hops = self
            .0
            .range(first..)
            .take_while(|hop| is_within(&hop.path, path));
        hops.map(|hop| (hop.link.clone(), hop.role)).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Forgets the links that are gone.
    pub(super) fn prune(&mut self) {
        self.0.retain(|hop| hop.link.is_symlink());
    }

    /// Takes over the paths of `other` that are `wanted`.
    pub(super) fn absorb(&mut self, other: Self, wanted: impl Fn(&Path) -> bool) {
        self.0
            .extend(other.0.into_iter().filter(|hop| wanted(&hop.path)));
    }
}

fn resolve(link: &Path) -> Result<Chain, host_path::Error> {
    let reach = match host_path::if_present(link, host_path::resolve(link)) {
        Ok(Some(resolved)) => {
            return Ok(Chain {
                resolved,
                reach: Reach::Exists,
            });
        }
        Ok(None) => Reach::Missing,
        Err(error) if error.is_refusal() => Reach::Closed,
        Err(error) if error.source.raw_os_error() == Some(libc::ENAMETOOLONG) => Reach::TooLong,
        Err(error) => return Err(error),
    };
    host_path::resolve_as_far_as_it_exists(link).map(|resolved| Chain { resolved, reach })
}

/// Makes each link that led to `resolved` read-only, and pins each directory that a `..` has left.
/// Otherwise the command could lead the next launch's search somewhere else.
pub(super) fn protect(resolved: &Resolved, guarded: &mut BTreeMap<PathBuf, Guard>) {
    guarded.extend(
        resolved
            .links
            .iter()
            .map(|link| (link.path.clone(), Guard::ReadOnly)),
    );
    for directory in &resolved.left {
        guarded.entry(directory.clone()).or_insert(Guard::Pinned);
    }
}
