//! A view of the host as bind mounts.
//!
//! Engines order mounts by depth, refuse two on one place, create a missing mount point and follow
//! links on both sides. So each place gets one mount, and a link or a missing path gets none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_policy::git::HOST_OBJECTS;
use orka_runtime::Printable;
use orka_runtime::host_path::{below, join};
use orka_runtime::sandbox::Action;

use super::links::Links;
use super::masks::Store;
use super::{CommandLine, Container, Tool};
use crate::view::View;
use crate::{Error, Job};

/// Not `/etc/gitconfig`, which an image with a read-only root may lack.
const GIT_CONFIG: &str = "/run/orka/gitconfig";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Writable,
    ReadOnly,
    /// Read-only, with nothing of the host's below it.
    Cover,
    Scratch,
}

#[derive(Default)]
struct Mounts(BTreeMap<PathBuf, (PathBuf, Kind)>);

pub(super) fn add_to(
    run: &mut CommandLine,
    tool: Tool,
    job: &Job,
    view: &View,
    container: &Container,
    variables: &mut Vec<(&'static str, OsString)>,
    store: Store,
) -> Result<Links, Error> {
    let (mut mounts, mut links) = (Mounts::default(), Links::default());
    let scratch = container.scratch.iter().map(|dest| (dest, None, true));
    let fixtures = job
        .fixtures
        .iter()
        .map(|fixture| (&fixture.dest, fixture.host.as_ref(), fixture.writable));
    let trees = view
        .trees
        .iter()
        .map(|tree| (&tree.dest, Some(&tree.host.real), tree.writable));
    let mut grounds: Vec<_> = scratch.chain(fixtures).chain(trees).collect();
    grounds.sort_by_key(|(dest, ..)| *dest);
    for (dest, host, writable) in grounds {
        match host {
            Some(host) => mounts.add_tree(host, dest, writable, view, &store, &mut links)?,
            None => mounts.cover(dest.clone(), PathBuf::new(), Kind::Scratch),
        }
    }
    if !view.trees.is_empty() {
        mounts.add_git_configuration(view, &store, variables)?;
    }
    for (host, dest) in &container.extras {
        mounts
            .0
            .insert(dest.clone(), (host.clone(), Kind::ReadOnly));
    }

    for (dest, (source, kind)) in &mounts.0 {
        let dest = text_of(tool, dest)?;
        match kind {
            Kind::Scratch => add_scratch(run, tool, dest)?,
            _ => add_bind(
                run,
                tool,
                text_of(tool, source)?,
                dest,
                *kind != Kind::Writable,
            )?,
        }
    }
    Ok(links)
}

impl Mounts {
    /// Outer trees must come first.
    fn add_tree(
        &mut self,
        host: &Path,
        root: &Path,
        writable: bool,
        view: &View,
        store: &Store,
        links: &mut Links,
    ) -> Result<(), Error> {
        self.cover(
            root.to_owned(),
            host.to_owned(),
            if writable {
                Kind::Writable
            } else {
                Kind::ReadOnly
            },
        );
        let host_of = |dest: &Path| {
            let path = join(host, below(dest, root)?);
            path.symlink_metadata()
                .is_ok_and(|found| !found.is_symlink())
                .then_some(path)
        };
        let mut pins = Vec::new();
        for operation in view.shadows.operations(host, root, writable) {
            let Some(source) = host_of(&operation.dest) else {
                if let Some(relative) = below(&operation.dest, root).filter(|_| writable) {
                    links.note(join(host, relative));
                }
                continue;
            };
            match operation.action {
                Action::Pin(directories) => pins = directories,
                Action::Rebind { .. } => self.cover(operation.dest, source, Kind::ReadOnly),
                Action::Replica(names) => {
                    self.cover(operation.dest, store.replica(&names)?, Kind::Cover)
                }
                _ => self.cover(operation.dest, store.file(b"")?, Kind::Cover),
            }
        }
        for replacement in &view.git.replacements {
            let dest = below(&replacement.path, host).map(|relative| join(root, relative));
            if let Some(dest) = dest.filter(|dest| host_of(dest).is_some()) {
                self.cover(dest, store.file(&replacement.content)?, Kind::Cover);
            }
        }
        // A mount point cannot be renamed.
        for dest in pins.iter().map(|relative| root.join(relative)) {
            if let (Some(source), Some(Kind::Writable)) = (host_of(&dest), self.kind_at(&dest)) {
                self.0.insert(dest, (source, Kind::Writable));
            }
        }
        for substitute in &view.git.substitutes {
            if let Some(dest) = below(&substitute.host, host).map(|relative| join(root, relative)) {
                let kind = if writable {
                    Kind::Writable
                } else {
                    Kind::Cover
                };
                self.cover(dest.clone(), substitute.copy.clone(), kind);
                let objects = substitute
                    .objects
                    .clone()
                    .map(|objects| (objects, Kind::Cover));
                self.0
                    .extend(objects.map(|objects| (dest.join(HOST_OBJECTS), objects)));
            }
        }
        Ok(())
    }

    /// The image's home is unknown, so the user's settings go in the system-wide file.
    fn add_git_configuration(
        &mut self,
        view: &View,
        store: &Store,
        variables: &mut Vec<(&'static str, OsString)>,
    ) -> Result<(), Error> {
        let user = &view.git.user;
        let config = [&user.system[..], &user.global].concat();
        if !config.is_empty() {
            self.0
                .insert(GIT_CONFIG.into(), (store.file(&config)?, Kind::Cover));
            variables.push(("GIT_CONFIG_SYSTEM", GIT_CONFIG.into()));
        }
        for (dest, content) in &user.copies {
            self.0
                .insert(dest.clone(), (store.file(content)?, Kind::Cover));
        }
        for directory in user
            .directories
            .iter()
            .filter(|directory| view.shadows.first_in(&directory.real).is_none())
        {
            let is_shown =
                |dest: &PathBuf| view.trees.iter().any(|tree| dest.starts_with(&tree.dest));
            if !is_shown(&directory.real) {
                self.0.insert(
                    directory.real.clone(),
                    (directory.real.clone(), Kind::ReadOnly),
                );
            }
        }
        Ok(())
    }

    /// Mounts on `dest`, in place of whatever was at or below it.
    fn cover(&mut self, dest: PathBuf, source: PathBuf, kind: Kind) {
        let inner = self.0.range(dest.clone()..).map(|(inner, _)| inner);
        let inner: Vec<PathBuf> = inner
            .take_while(|inner| inner.starts_with(&dest))
            .cloned()
            .collect();
        for place in inner {
            self.0.remove(&place);
        }
        self.0.insert(dest, (source, kind));
    }

    fn kind_at(&self, path: &Path) -> Option<Kind> {
        path.ancestors()
            .find_map(|place| self.0.get(place))
            .map(|(_, kind)| *kind)
    }
}

/// The engines keep paths in JSON, and their CSV reader turns CRLF into LF.
fn text_of(tool: Tool, path: &Path) -> Result<&str, Error> {
    let text = path
        .to_str()
        .filter(|text| !text.contains("\r\n") && text.trim_end() == *text);
    text.ok_or_else(|| cannot_mount(tool, path))
}

fn cannot_mount(tool: Tool, path: &Path) -> Error {
    Error::Refused(format!(
        "{} cannot be given the path '{}'; rename it, or use --engine native",
        tool.program(),
        Printable(path)
    ))
}

/// One of the fields of `--mount`, unless the engine has no way to take `path` there.
fn field(tool: Tool, key: &str, path: &str) -> Option<String> {
    match tool {
        Tool::Docker | Tool::Podman if path.contains([',', '"', '\n', '\r']) => {
            Some(format!("\"{key}={}\"", path.replace('"', "\"\"")))
        }
        // These two split it without regard to quotes.
        Tool::Nerdctl if path.contains(',') => None,
        Tool::Apple if path.contains([',', '=']) => None,
        _ => Some(format!("{key}={path}")),
    }
}

fn add_scratch(run: &mut CommandLine, tool: Tool, dest: &str) -> Result<(), Error> {
    // Podman would fill it with what the mount below has there.
    let copy = if tool == Tool::Podman {
        ",notmpcopyup"
    } else {
        ""
    };
    if tool == Tool::Apple {
        run.option("--tmpfs", dest);
    } else if !dest.contains([':', ',']) {
        run.option(
            "--tmpfs",
            format!("{dest}:rw,exec,nosuid,nodev,mode=1777{copy}"),
        );
    } else {
        let target =
            field(tool, "target", dest).ok_or_else(|| cannot_mount(tool, Path::new(dest)))?;
        run.option(
            "--mount",
            format!("type=tmpfs,{target},tmpfs-mode=1777{copy}"),
        );
    }
    Ok(())
}

fn add_bind(
    run: &mut CommandLine,
    tool: Tool,
    source: &str,
    dest: &str,
    read_only: bool,
) -> Result<(), Error> {
    let fits_volume = !source.contains(':') && !dest.contains(':');
    let fields = field(tool, "source", source).zip(field(tool, "target", dest));
    // Apple's --mount takes only directories.
    match fields.filter(|_| tool != Tool::Apple || !fits_volume) {
        Some((source, target)) => run.option(
            "--mount",
            format!(
                "type=bind,{source},{target}{}",
                if read_only { ",readonly" } else { "" }
            ),
        ),
        None if fits_volume => run.option(
            "--volume",
            format!("{source}:{dest}{}", if read_only { ":ro" } else { "" }),
        ),
        None => return Err(cannot_mount(tool, Path::new(dest))),
    };
    Ok(())
}
