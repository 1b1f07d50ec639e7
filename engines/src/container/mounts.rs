//! A [`View`] as the bind mounts of a container.
//!
//! Engines order mounts by depth, refuse two on one place, create a missing mount point and follow
//! links on both sides. So each place gets one mount, and a link or a missing path gets none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_host::host_path::{below, join};
use orka_policy::git::HOST_OBJECTS;
use orka_policy::shadow::Mount;
use orka_policy::{Job, View};

use super::mount_sources::MountSources;
use super::{CommandLine, Container, Tool};
use crate::Error;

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
    view: &mut View,
    container: &Container,
    variables: &mut Vec<(&'static str, OsString)>,
    mut sources: MountSources,
) -> Result<(), Error> {
    let (mut mounts, mut links) = (Mounts::default(), Vec::new());
    let scratch = container.scratch.iter().map(|dest| (dest, None, true));
    let internal_mounts = job
        .internal_mounts
        .iter()
        .map(|mount| (&mount.dest, mount.host.as_ref(), mount.writable));
    let trees = view
        .trees
        .iter()
        .map(|tree| (&tree.dest, Some(&tree.host.real), tree.writable));
    let mut bases: Vec<_> = scratch.chain(internal_mounts).chain(trees).collect();
    bases.sort_by_key(|(dest, ..)| *dest);
    for (dest, host, writable) in bases {
        match host {
            Some(host) => mounts.add_tree(host, dest, writable, view, &mut sources, &mut links),
            None => mounts.cover(dest.clone(), PathBuf::new(), Kind::Scratch),
        }
    }
    if !view.trees.is_empty() {
        mounts.add_git_configuration(view, &mut sources, variables);
    }
    for extra in &container.extras {
        let kind = if extra.writable {
            Kind::Writable
        } else {
            Kind::ReadOnly
        };
        mounts.0.extend(
            extra
                .host
                .clone()
                .map(|host| (extra.dest.clone(), (host, kind))),
        );
    }
    view.pending_writes.append(&mut sources.pending_writes);
    view.unprotected_links = links;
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
    Ok(())
}

impl Mounts {
    /// Outer trees must come first.
    fn add_tree(
        &mut self,
        host: &Path,
        root: &Path,
        writable: bool,
        view: &View,
        sources: &mut MountSources,
        links: &mut Vec<PathBuf>,
    ) {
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
            let is_mountable = path
                .symlink_metadata()
                .map_or_else(|_| view.will_create(&path), |found| !found.is_symlink());
            is_mountable.then_some(path)
        };
        let mut pins = Vec::new();
        for (dest, mount) in view.shadows.mounts(host, root, writable) {
            let Some(source) = host_of(&dest) else {
                links.extend(
                    below(&dest, root)
                        .filter(|_| writable)
                        .map(|relative| join(host, relative)),
                );
                continue;
            };
            match mount {
                Mount::Pin(directories) => pins = directories,
                Mount::ReadOnly => self.cover(dest, source, Kind::ReadOnly),
                Mount::EmptyTree(names) => {
                    self.cover(dest, sources.empty_tree(&names), Kind::Cover)
                }
                Mount::EmptyFile => self.cover(dest, sources.file(b""), Kind::Cover),
            }
        }
        for replacement in &view.copies.replacements {
            let dest = below(&replacement.path, host).map(|relative| join(root, relative));
            if let Some(dest) = dest.filter(|dest| host_of(dest).is_some()) {
                self.cover(dest, sources.file(&replacement.content), Kind::Cover);
            }
        }
        // A mount point cannot be renamed.
        for dest in pins.iter().map(|relative| root.join(relative)) {
            if let (Some(source), Some(Kind::Writable)) = (host_of(&dest), self.kind_at(&dest)) {
                self.0.insert(dest, (source, Kind::Writable));
            }
        }
        for substitute in &view.copies.substitutes {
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
    }

    /// The image's home is unknown, so the user's settings go in the system-wide file.
    fn add_git_configuration(
        &mut self,
        view: &View,
        sources: &mut MountSources,
        variables: &mut Vec<(&'static str, OsString)>,
    ) {
        let user = &view.copies.user;
        let config = [&user.system[..], &user.global].concat();
        if !config.is_empty() {
            self.0
                .insert(GIT_CONFIG.into(), (sources.file(&config), Kind::Cover));
            variables.push(("GIT_CONFIG_SYSTEM", GIT_CONFIG.into()));
        }
        for (dest, content) in &user.copies {
            self.0
                .insert(dest.clone(), (sources.file(content), Kind::Cover));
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
