//! `mounts`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use oci_spec::runtime::Mount;
use orka_runtime::cgroup::View;
use orka_runtime::sandbox::{
    Action, Attributes, Bind, Filesystem, IdMapping, Inherit, Kinds, Operation, Source,
};

use super::Context;
use super::mount_options::Options;
use super::namespaces::id_ranges;
use crate::config::{given, items};
use crate::error::{Error, Result};

const READ_ONLY: Attributes = Attributes::MOUNT_ATTR_RDONLY;

/// Instances that the host or other containers may share, of which only our mount is read-only.
const SHARED_KINDS: [&str; 5] = ["proc", "sysfs", "mqueue", "devpts", "devtmpfs"];

#[derive(Default)]
pub(super) struct Mounts {
    pub operations: Vec<Operation>,
    pub last_operations: Vec<Operation>,
    pub has_hosts_dev: bool,
}

/// One entry of the list, on its way.
struct Entry<'a> {
    field: String,
    mount: &'a Mount,
    dest: PathBuf,
    options: Options,
}

pub(super) fn lower(
    list: &[Mount],
    label: Option<&OsStr>,
    context: &Context<'_>,
) -> Result<Mounts> {
    let mut mounts = Mounts::default();
    for (index, mount) in list.iter().enumerate() {
        let entry = Entry {
            field: format!("mounts[{index}]"),
            mount,
            dest: Path::new("/")
                .join(mount.destination())
                .components()
                .collect(),
            options: Options::parse(items(mount.options())),
        };
        let kind = given(mount.typ());
        let is_bind = entry.options.bind.is_some() || kind == Some("bind");
        let id_mapping = entry.id_mapping(context)?;
        if id_mapping.is_some() && (!is_bind || entry.options.remount) {
            return Err(entry.refuse("only a bind mount can be id-mapped"));
        }
        if entry.options.copy_up && (is_bind || kind != Some("tmpfs")) {
            return Err(entry.refuse("tmpcopyup is for a tmpfs only"));
        }
        if entry.dest == Path::new("/dev") {
            mounts.has_hosts_dev = is_bind || kind == Some("devtmpfs");
        }
        match kind {
            _ if entry.options.remount => mounts.remount(&entry)?,
            _ if is_bind => mounts.bind(entry, id_mapping, context)?,
            Some("cgroup" | "cgroup2") => mounts.cgroups(entry, context)?,
            Some(kind) => mounts.filesystem(entry, kind, label),
            None => return Err(entry.refuse("give a type, or the option bind")),
        }
    }
    Ok(mounts)
}

impl Entry<'_> {
    fn refuse(&self, problem: &str) -> Error {
        Error::field(
            format_args!("{} ({})", self.field, self.dest.display()),
            problem,
        )
    }

    fn id_mapping(&self, context: &Context<'_>) -> Result<Option<IdMapping>> {
        let own = id_ranges(
            &self.field,
            self.mount.uid_mappings(),
            self.mount.gid_mappings(),
        )?;
        let ranges = match (own.users.is_empty(), self.options.id_map) {
            (true, None) => return Ok(None),
            (true, Some(_)) => context.isolation.ranges.clone(),
            (false, _) => own,
        };
        if ranges.users.is_empty() {
            return Err(self
                .refuse("idmap needs uidMappings and gidMappings, of its own or the container's"));
        }
        Ok(Some(IdMapping {
            ranges,
            recursive: self.options.id_map == Some(true),
        }))
    }

    fn operation(&self, action: Action) -> Operation {
        // Masks, and programs inside, take these for the kernel's. A link could put them elsewhere.
        let is_kernels = ["/proc", "/sys", "/dev"]
            .iter()
            .any(|path| self.dest == Path::new(path))
            || matches!(given(self.mount.typ()), Some("proc" | "sysfs"));
        Operation {
            changes: self.options.changes(),
            refuse_links: is_kernels,
            ..Operation::new(&self.dest, action)
        }
    }
}

fn bind_of(source: PathBuf, recursive: bool) -> Bind {
    Bind {
        source: Source::Path(source),
        attributes: Attributes::empty(),
        optional: false,
        recursive,
        id_mapping: None,
    }
}

impl Mounts {
    fn remount(&mut self, entry: &Entry<'_>) -> Result<()> {
        if !entry.options.data.is_empty() || !entry.options.flags.is_empty() {
            return Err(
                entry.refuse("remount changes a mount's flags, and not its filesystem's options")
            );
        }
        self.operations
            .push(entry.operation(Action::Restrict(Attributes::empty())));
        Ok(())
    }

    fn bind(
        &mut self,
        mut entry: Entry<'_>,
        id_mapping: Option<IdMapping>,
        context: &Context<'_>,
    ) -> Result<()> {
        let source = entry
            .mount
            .source()
            .as_ref()
            .filter(|source| !source.as_os_str().is_empty());
        let source = context
            .bundle
            .join(source.ok_or_else(|| entry.refuse("a bind mount needs a source"))?);
        for (name, _) in &entry.options.data {
            (context.warn)(&format!(
                "{}: the option {name:?} has no effect on a bind mount",
                entry.field
            ));
        }
        // Engines write `rw` on every volume, and must not get past the host's read-only mounts.
        entry.options.top.clear -= READ_ONLY;
        let bind = Bind {
            id_mapping,
            ..bind_of(source, entry.options.bind == Some(true))
        };
        self.operations.push(entry.operation(Action::Bind(bind)));
        Ok(())
    }

    fn filesystem(&mut self, mut entry: Entry<'_>, kind: &str, label: Option<&OsStr>) {
        let options = &mut entry.options;
        let mut filesystem = Filesystem::new(kind, options.top.set);
        (options.top.set, options.top.clear) = (Attributes::empty(), Attributes::empty());
        filesystem.options = std::mem::take(&mut options.data);
        filesystem.flags = options.flags;
        filesystem.source = entry
            .mount
            .source()
            .clone()
            .map(Into::into)
            .filter(|source: &std::ffi::OsString| !source.is_empty());
        match kind {
            "tmpfs" => {
                let has_mode = filesystem.options.iter().any(|(key, _)| key == "mode");
                filesystem.inherit = Inherit {
                    mode: !has_mode,
                    content: options.copy_up,
                };
                // Later mounts and devices need their places made in it first.
                if filesystem.attributes.contains(READ_ONLY) {
                    filesystem.attributes -= READ_ONLY;
                    self.last_operations
                        .push(Operation::new(&entry.dest, Action::Restrict(READ_ONLY)));
                }
            }
            // A user namespace gets a new one only with a network namespace of its own.
            "sysfs" => filesystem.fallback = Some("/sys".into()),
            "devpts" => filesystem
                .options
                .extend(label.map(|label| ("context".to_owned(), Some(label.to_owned())))),
            _ if filesystem.attributes.contains(READ_ONLY) && !SHARED_KINDS.contains(&kind) => {
                filesystem.options.push(("ro".to_owned(), None));
            }
            _ => {}
        }
        self.operations
            .push(entry.operation(Action::Mount(filesystem)));
    }

    fn cgroups(&mut self, mut entry: Entry<'_>, context: &Context<'_>) -> Result<()> {
        // In a user namespace the host's choice of access times is locked.
        let attributes = entry.options.top.set
            - Attributes::MOUNT_ATTR__ATIME
            - Attributes::MOUNT_ATTR_NODIRATIME;
        (entry.options.top.set, entry.options.top.clear) =
            (Attributes::empty(), Attributes::empty());
        let bind = |directory| {
            Action::Bind(Bind {
                attributes,
                ..bind_of(directory, true)
            })
        };
        match context.cgroup.view()? {
            View::Unified(own) => {
                // The paths in `/proc/self/cgroup` start at the namespace's root.
                let is_root = context
                    .isolation
                    .namespaces
                    .create
                    .contains(Kinds::CLONE_NEWCGROUP);
                self.operations.push(entry.operation(bind(if is_root {
                    own
                } else {
                    "/sys/fs/cgroup".into()
                })));
            }
            View::Hierarchies(hierarchies) => {
                let tmpfs = Filesystem::new("tmpfs", attributes - READ_ONLY).with("mode", "755");
                self.operations
                    .push(Operation::new(&entry.dest, Action::Mount(tmpfs)));
                for hierarchy in hierarchies {
                    self.operations.push(Operation::new(
                        entry.dest.join(&hierarchy.name),
                        bind(hierarchy.directory),
                    ));
                    let link = |name| {
                        Operation::new(
                            entry.dest.join(name),
                            Action::Symlink {
                                target: (&hierarchy.name).into(),
                            },
                        )
                    };
                    self.operations.extend(hierarchy.links.iter().map(link));
                }
                self.operations
                    .push(entry.operation(Action::Restrict(attributes & READ_ONLY)));
            }
        }
        Ok(())
    }
}
