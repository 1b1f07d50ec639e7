//! What a sandbox has at a path, worked out from its operations with nothing mounted.
//!
//! The operations are in the order of mounting, so the last one at or above a path decides. With
//!
//! ```text
//! /home/me            a private directory
//! /home/me/app        the host's, writable
//! /home/me/app/.env   an empty file
//! ```
//!
//! `/home/me/app/src` is the host's, `/home/me/app/.env` is shadowed, and `/home/me/notes` is missing
//! from a private directory. Links are followed as the command would follow them, so one in the project
//! that leads to `~/notes` ends in the private directory too.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use orka_host::host_path::{MOST_LINKS, below, is_within, join};
use orka_policy::shadow::Hidden;
use orka_policy::{Job, Node, View};
use orka_runtime::sandbox::{self, Action, Attributes, Bind, Operation, Source};

use crate::layout::PACKAGE_CACHE;
use crate::system::PROGRAM_DIRECTORIES;

/// What is at a path of the sandbox.
#[derive(Debug)]
pub(crate) enum Content<'a> {
    /// Whatever the host has at `path`, through the mount at `mount`.
    Host {
        path: PathBuf,
        mount: &'a Path,
        purpose: Purpose,
        writes: Writes,
    },
    /// An empty file or tree. The host path that it hides is known unless it is the kernel's.
    Shadow(Option<(&'a Path, &'a Hidden)>),
    /// Part of the private copy that is mounted at this path.
    PrivateCopy(&'a Path),
    /// A file that we make, with these bytes.
    File(&'a [u8]),
    /// A link that we make.
    Link(&'a Path),
    /// A directory in the copy of `/etc`.
    EtcDirectory,
    LeftOutOfEtc,
    /// Nothing of the host's, in the empty writable directory at this path.
    Private(&'a Path),
    /// Part of a new filesystem of the kernel's, such as `/proc`.
    Kernel(&'a Path),
    Absent,
}

/// Why a host path is mounted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Shared,
    System,
    Device,
    Toolchain,
    /// A package cache, or one of the job's internal mounts.
    Internal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Writes {
    Kept,
    Discarded,
    Refused,
    /// Refused, although the mount around it is writable.
    Guarded,
}

pub(crate) struct Locator<'a> {
    job: &'a Job,
    view: &'a View,
    operations: &'a [Operation],
    by_dest: HashMap<&'a Path, Vec<usize>>,
    /// The directories that lead to a destination.
    parents: HashSet<&'a Path>,
    etc: OnceCell<BTreeMap<PathBuf, Node>>,
}

impl<'a> Locator<'a> {
    /// `operations` must be as they were planned, before any directory was moved to disk.
    pub(crate) fn new(job: &'a Job, view: &'a View, operations: &'a [Operation]) -> Self {
        let mut by_dest = HashMap::<_, Vec<_>>::new();
        for (index, operation) in operations.iter().enumerate() {
            by_dest.entry(&*operation.dest).or_default().push(index);
        }
        let parents = by_dest
            .keys()
            .flat_map(|dest| dest.ancestors().skip(1))
            .collect();
        Self {
            job,
            view,
            operations,
            by_dest,
            parents,
            etc: OnceCell::new(),
        }
    }

    /// Whether the sandbox has `path` at least as a mount point, or as a directory on the way to one.
    pub(crate) fn makes(&self, path: &Path) -> bool {
        self.parents.contains(path) || self.by_dest.contains_key(path)
    }

    /// Where the absolute `path` leads in the sandbox, and what is there.
    pub(crate) fn follow(&self, path: &Path) -> (PathBuf, Content<'_>) {
        let mut reached = PathBuf::new();
        self.follow_from(&mut reached, path, &mut 0);
        let content = self.content_at(&reached);
        (reached, content)
    }

    fn follow_from(&self, reached: &mut PathBuf, path: &Path, links: &mut usize) {
        for component in path.components() {
            if component == Component::ParentDir {
                reached.pop();
                continue;
            }
            reached.extend(Some(component).filter(|component| *component != Component::CurDir));
            let target = match self.content_at(reached) {
                Content::Link(target) => Some(target.to_owned()),
                Content::Host { path, .. } => path.read_link().ok(),
                _ => None,
            };
            if let Some(target) = target.filter(|_| *links < MOST_LINKS) {
                *links += 1;
                reached.pop();
                self.follow_from(reached, &target, links);
            }
        }
    }

    /// What is at `path`, whose parents are not links.
    pub(crate) fn content_at(&self, path: &Path) -> Content<'_> {
        let at_or_above = path.ancestors().filter_map(|dest| self.by_dest.get(dest));
        let mut indices = Vec::from_iter(at_or_above.flatten().copied());
        indices.sort_unstable();
        indices.into_iter().fold(Content::Absent, |covered, index| {
            self.apply(&self.operations[index], path, covered)
        })
    }

    /// What is at `path` after `operation`, when `covered` was there before.
    fn apply<'s>(
        &'s self,
        operation: &'s Operation,
        path: &Path,
        mut covered: Content<'s>,
    ) -> Content<'s> {
        let dest = operation.dest.as_path();
        let relative = below(path, dest).unwrap_or(path);
        let (source, writes) = match &operation.action {
            Action::Bind(_) | Action::Overlay(_) if dest == "/etc" && self.view.etc.is_some() => {
                return self.in_etc(relative);
            }
            _ if crate::copies::is_private_copy(operation, self.view) => {
                return Content::PrivateCopy(dest);
            }
            Action::Bind(
                bind @ Bind {
                    source: Source::Path(source) | Source::Resolved(source),
                    ..
                },
            ) => (
                source,
                if bind.is_writable() {
                    Writes::Kept
                } else {
                    Writes::Refused
                },
            ),
            Action::Overlay(overlay) if !overlay.lower.is_empty() => {
                (&overlay.lower[0], Writes::Discarded)
            }
            Action::Scratch { .. } => return Content::Private(dest),
            Action::Mount(_) => return Content::Kernel(dest),
            Action::File {
                content: sandbox::Content::Bytes(bytes),
                ..
            }
            | Action::BoundFile {
                content: sandbox::Content::Bytes(bytes),
                ..
            } => return Content::File(bytes),
            Action::Symlink { target } | Action::DefaultSymlink { target } if relative == "" => {
                return Content::Link(target);
            }
            Action::EmptyFile | Action::EmptyTree(_) => {
                return Content::Shadow(self.view.shadows.covering(match &covered {
                    Content::Host { path, .. } => path,
                    _ => path,
                }));
            }
            Action::Rebind { read_only: true } => {
                if let Content::Host { writes, .. } = &mut covered {
                    *writes = Writes::Guarded;
                }
                return covered;
            }
            _ => return covered,
        };
        match (self.purpose_of(operation, source), &covered) {
            // The host's objects are mounted inside a copy of a git directory.
            (Purpose::Toolchain, Content::PrivateCopy(_)) => covered,
            (purpose, _) => Content::Host {
                path: join(source, relative),
                mount: dest,
                purpose,
                writes,
            },
        }
    }

    fn purpose_of(&self, Operation { dest, action, .. }: &Operation, source: &Path) -> Purpose {
        let mut system = PROGRAM_DIRECTORIES.iter().chain(&["/etc", "/sys"]);
        let mut internal = self.job.internal_mounts.iter();
        if self.view.trees.iter().any(|tree| tree.host.real == source) {
            Purpose::Shared
        } else if matches!(action, Action::Bind(bind) if !bind.attributes.contains(Attributes::MOUNT_ATTR_NODEV))
        {
            Purpose::Device
        } else if dest == PACKAGE_CACHE || internal.any(|mount| mount.dest == *dest) {
            Purpose::Internal
        } else if system.any(|directory| is_within(dest, Path::new(directory))) {
            Purpose::System
        } else {
            Purpose::Toolchain
        }
    }

    fn in_etc(&self, relative: &Path) -> Content<'_> {
        let read = || self.view.etc.as_ref().and_then(|copy| copy.entries().ok());
        match self
            .etc
            .get_or_init(|| read().unwrap_or_default())
            .get(relative)
        {
            Some(Node::File { content, .. }) => Content::File(content),
            Some(Node::Link(target)) => Content::Link(target),
            None if relative != "" => Content::LeftOutOfEtc,
            _ => Content::EtcDirectory,
        }
    }
}
