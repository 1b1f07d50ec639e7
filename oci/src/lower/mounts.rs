//! Translates `mounts` to the sandbox's filesystem operations, in the same order.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use oci_spec::runtime::Mount;
use orka_runtime::cgroup::{View, ViewEntry};
use orka_runtime::sandbox::{
    Action, Attributes, Bind, Filesystem, IdMapping, Inherit, Kinds, Operation, Source,
};

use super::mount_options::Options;
use super::namespaces::id_ranges;
use super::{Context, inline_ids};
use crate::config::{given, items};
use crate::error::{Error, Result};

const READ_ONLY: Attributes = Attributes::MOUNT_ATTR_RDONLY;

const CGROUPS: &str = "/sys/fs/cgroup";

/// Filesystems whose superblock the host or other containers may share. For these, `ro` applies
/// only to our mount and not to the superblock.
const SHARED_KINDS: [&str; 6] = ["proc", "sysfs", "mqueue", "devpts", "devtmpfs", "cgroup2"];

#[derive(Default)]
pub(super) struct Mounts {
    pub operations: Vec<Operation>,
    pub last_operations: Vec<Operation>,
    pub has_hosts_dev: bool,
}

/// One entry of `mounts`, with its options parsed.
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
        let Options {
            copies_link,
            mounts_link,
            covers_link,
            ..
        } = entry.options;
        if (copies_link || mounts_link || covers_link) && (!is_bind || entry.options.remount) {
            return Err(entry
                .refuse("copy-symlink, src-nofollow and dest-nofollow are for a bind mount only"));
        }
        if copies_link && (mounts_link || covers_link) {
            return Err(entry.refuse("copy-symlink cannot go with src-nofollow or dest-nofollow"));
        }
        if entry.dest == Path::new("/dev") && !entry.options.remount {
            mounts.has_hosts_dev = is_bind || kind == Some("devtmpfs");
        }
        match kind {
            _ if entry.options.remount => mounts.remount(&entry)?,
            _ if is_bind => mounts.bind(entry, id_mapping, context)?,
            Some(kind @ ("cgroup" | "cgroup2")) => mounts.cgroups(entry, kind, context),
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
            (true, Some(_)) => match &self.options.inline_ids {
                Some(text) => inline_ids::parse(text, &context.isolation.actual_ranges()?)
                    .map_err(|problem| self.refuse(problem))?,
                None => context.isolation.actual_ranges()?,
            },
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

    /// Warns of filesystem options on a mount of an existing filesystem, where they have no effect.
    fn warn_of_data(&self, what: &str, context: &Context<'_>) {
        for (name, _) in &self.options.data {
            (context.warn)(&format!(
                "{}: the option {name:?} has no effect on {what}",
                self.field
            ));
        }
    }

    /// Takes the attributes for the cgroup mounts. Those for access times are left out, because in
    /// a user namespace the kernel locks the host's choice.
    fn take_cgroup_attributes(&mut self) -> Attributes {
        let top = &mut self.options.top;
        let set = top.set;
        (top.set, top.clear) = (Attributes::empty(), Attributes::empty());
        set - Attributes::MOUNT_ATTR__ATIME - Attributes::MOUNT_ATTR_NODIRATIME
    }

    fn operation(&self, action: Action) -> Operation {
        // Masked paths and the container's programs rely on the kernel's filesystems being at these
        // paths. A symbolic link in the root could put them elsewhere.
        let is_kernels = ["/proc", "/sys", "/dev"]
            .iter()
            .any(|path| self.dest == Path::new(path))
            || matches!(given(self.mount.typ()), Some("proc" | "sysfs"));
        Operation {
            changes: self.options.changes(),
            refuse_links: is_kernels,
            covers_link: self.options.covers_link,
            ..Operation::new(&self.dest, action)
        }
    }
}

fn bind_of(source: Source, recursive: bool) -> Bind {
    Bind {
        source,
        attributes: Attributes::empty(),
        dropped: Attributes::empty(),
        optional: false,
        recursive,
        private: false,
        id_mapping: None,
    }
}

fn bind_tree(source: PathBuf, attributes: Attributes) -> Action {
    Action::Bind(Bind {
        attributes,
        ..bind_of(Source::Path(source), true)
    })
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
        entry.warn_of_data("a bind mount", context);
        if entry.options.copies_link
            && let Ok(target) = std::fs::read_link(&source)
        {
            self.operations
                .push(entry.operation(Action::Symlink { target }));
            return Ok(());
        }
        // With `copy-symlink`, a source that becomes a link meanwhile must not be followed either.
        let source = if entry.options.copies_link || entry.options.mounts_link {
            Source::Unfollowed(source)
        } else {
            Source::Path(source)
        };
        let dropped = entry.options.unnamed_flags();
        // Engines write `rw` on every volume, and must not get past the host's read-only mounts.
        entry.options.top.clear -= READ_ONLY;
        let bind = Bind {
            id_mapping,
            dropped,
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
        let has_label = (filesystem.options.iter()).any(|(key, _)| key.ends_with("context"));
        if let Some(label) = label.filter(|_| matches!(kind, "tmpfs" | "devpts") && !has_label) {
            filesystem = filesystem.with("context", label);
        }
        match kind {
            "tmpfs" => {
                let has_mode = filesystem.options.iter().any(|(key, _)| key == "mode");
                filesystem.inherit = Inherit {
                    mode: !has_mode,
                    content: options.copy_up,
                };
                // It becomes read-only last, after later mounts and devices have had their places
                // made in it.
                if filesystem.attributes.contains(READ_ONLY) {
                    filesystem.attributes -= READ_ONLY;
                    self.last_operations
                        .push(Operation::new(&entry.dest, Action::Restrict(READ_ONLY)));
                }
            }
            // In a user namespace, the kernel mounts a new sysfs only if there is also a new
            // network namespace.
            "sysfs" => filesystem.fallback = Some("/sys".into()),
            _ if filesystem.attributes.contains(READ_ONLY) && !SHARED_KINDS.contains(&kind) => {
                filesystem.options.push(("ro".to_owned(), None));
            }
            _ => {}
        }
        self.operations
            .push(entry.operation(Action::Mount(filesystem)));
    }

    fn cgroups(&mut self, entry: Entry<'_>, kind: &str, context: &Context<'_>) {
        match context.cgroup.view(context.host) {
            View::Unified(own) => self.unified_cgroup(entry, own, CGROUPS.into(), context),
            View::Hierarchies(hierarchies) if kind == "cgroup" => {
                entry.warn_of_data("a cgroup mount", context);
                self.cgroup_hierarchies(entry, hierarchies);
            }
            View::Hierarchies(hierarchies) => {
                match hierarchies.into_iter().find(|one| one.name == "unified") {
                    Some(own) => {
                        let top = Path::new(CGROUPS).join(own.name);
                        self.unified_cgroup(entry, own.directory, top, context);
                    }
                    None => self.filesystem(entry, kind, None),
                }
            }
        }
    }

    /// Shows the root of the container's cgroup namespace, where `/proc/self/cgroup` starts.
    fn unified_cgroup(
        &mut self,
        mut entry: Entry<'_>,
        own: PathBuf,
        top: PathBuf,
        context: &Context<'_>,
    ) {
        entry.warn_of_data("a cgroup mount", context);
        let (isolation, attributes) = (context.isolation, entry.take_cgroup_attributes());
        let action = if isolation.namespaces.create.contains(Kinds::CLONE_NEWCGROUP) {
            bind_tree(own, attributes)
        } else if isolation.has(Kinds::CLONE_NEWCGROUP) {
            // For a cgroup namespace that is joined, only the kernel knows where its root is.
            Action::Mount(Filesystem {
                fallback: Some(own),
                ..Filesystem::new("cgroup2", attributes)
            })
        } else {
            bind_tree(top, attributes)
        };
        self.operations.push(entry.operation(action));
    }

    fn cgroup_hierarchies(&mut self, mut entry: Entry<'_>, hierarchies: Vec<ViewEntry>) {
        let attributes = entry.take_cgroup_attributes();
        let tmpfs = Filesystem::new("tmpfs", attributes - READ_ONLY).with("mode", "755");
        self.operations
            .push(Operation::new(&entry.dest, Action::Mount(tmpfs)));
        // The v2 hierarchy of a hybrid host stays out, as under runc and crun. systemd would take it
        // for its own, and engines make only the v1 hierarchy `systemd` writable for it.
        for hierarchy in hierarchies.into_iter().filter(|one| one.name != "unified") {
            self.operations.push(Operation::new(
                entry.dest.join(&hierarchy.name),
                bind_tree(hierarchy.directory, attributes),
            ));
            for link in hierarchy.links {
                let target = (&hierarchy.name).into();
                self.operations.push(Operation::new(
                    entry.dest.join(link),
                    Action::Symlink { target },
                ));
            }
        }
        self.operations
            .push(entry.operation(Action::Restrict(attributes & READ_ONLY)));
    }
}
