//! Collects bwrap's filesystem options as the sandbox's operations, in the order given.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use orka_runtime::devices;
use orka_runtime::sandbox::{
    Action, Attributes, Bind, Content, Filesystem, Operation, Overlay, Source, Upper,
};

use super::Word;
use super::exit::EarlyExit;
use super::inputs::read_descriptor;
use crate::bwrap_table::Access;

/// Parts of procfs through which root could harm the host with no capability.
const PROC_READ_ONLY: [&str; 4] = ["sys", "sysrq-trigger", "irq", "bus"];

#[derive(Default)]
pub struct Mounts {
    operations: Vec<Operation>,
    /// The operations that are a `--proc`.
    procs: Vec<usize>,
    /// The operations that read each descriptor.
    readers: BTreeMap<RawFd, Vec<usize>>,
    pub has_dev: bool,
    /// Modifiers that wait for the option that they belong to.
    pub next_mode: Option<u32>,
    pub next_size: Option<u64>,
    pub next_layers: Vec<PathBuf>,
}

impl Mounts {
    /// Adds an operation whose missing parents are made with mode 0700, as in bubblewrap.
    fn add(&mut self, dest: impl Into<PathBuf>, action: Action) {
        self.operations.push(Operation {
            parent_mode: Some(0o700),
            ..Operation::new(dest, action)
        });
    }

    /// Adds an operation that takes `--perms`. If the mode gives the group or others no access, the
    /// parents that are made give them none either.
    fn add_with_mode(&mut self, dest: Word, default: u32, action: impl FnOnce(u32) -> Action) {
        let mode = self.next_mode.take().unwrap_or(default);
        let group = if mode & 0o070 == 0 { 0 } else { 0o050 };
        let others = if mode & 0o007 == 0 { 0 } else { 0o005 };
        self.operations.push(Operation {
            parent_mode: Some(0o700 | group | others),
            ..Operation::new(dest, action(mode))
        });
    }

    pub fn bind(&mut self, source: Source, dest: Word, access: Access, optional: bool) {
        let bind = match access {
            Access::Devices => Bind::device("", true),
            _ => Bind::of("", access == Access::Write),
        };
        self.add(
            dest,
            Action::Bind(Bind {
                source,
                optional,
                ..bind
            }),
        );
    }

    pub fn remount_read_only(&mut self, dest: Word) {
        self.add(dest, Action::Restrict(Bind::of("", false).attributes));
    }

    pub fn overlay(&mut self, dest: Word, upper: Upper) {
        let lower = self.next_layers.drain(..).rev().collect();
        self.add(dest, Action::Overlay(Overlay { lower, upper }));
    }

    pub fn has_overlay_on_host(&self) -> bool {
        self.operations.iter().any(|operation| {
            matches!(
                operation.action,
                Action::Overlay(Overlay {
                    upper: Upper::Host { .. },
                    ..
                })
            )
        })
    }

    pub fn proc(&mut self, dest: Word) {
        self.procs.push(self.operations.len());
        self.add(dest, Action::Mount(Filesystem::proc()));
        for name in PROC_READ_ONLY {
            self.add(Path::new(dest).join(name), Action::ProtectIfWritable);
        }
    }

    pub fn dev(&mut self, dest: Word) {
        let dev = Path::new(dest);
        self.has_dev = true;
        self.add(dev, Action::Mount(Filesystem::tmpfs(0o755)));
        self.operations.extend(devices::populate(
            dev,
            devices::terminal_of(rustix::stdio::stdout()),
            true,
        ));
        self.add(
            dev.join("core"),
            Action::Symlink {
                target: "/proc/kcore".into(),
            },
        );
        self.add(dev.join("shm"), Action::Directory { mode: 0o755 });
    }

    pub fn tmpfs(&mut self, dest: Word) {
        let size = self.next_size.take();
        self.add_with_mode(dest, 0o755, |mode| {
            let tmpfs = Filesystem::tmpfs(mode);
            Action::Mount(match size {
                Some(size) => tmpfs.with("size", size.to_string()),
                None => tmpfs,
            })
        });
    }

    pub fn mqueue(&mut self, dest: Word) {
        self.add(
            dest,
            Action::Mount(Filesystem::new("mqueue", Attributes::empty())),
        );
    }

    pub fn directory(&mut self, dest: Word) {
        self.add_with_mode(dest, 0o755, |mode| Action::Directory { mode });
    }

    /// A file that is written at `dest`, or with `mounted` one that is mounted there.
    pub fn data(&mut self, descriptor: RawFd, dest: Word, mounted: Option<Access>) {
        self.readers
            .entry(descriptor)
            .or_default()
            .push(self.operations.len());
        let content = Content::Descriptor(descriptor);
        match mounted {
            None => self.add_with_mode(dest, 0o666, |mode| Action::File { mode, content }),
            Some(access) => {
                self.add_with_mode(dest, 0o600, |mode| Action::BoundFile {
                    mode,
                    content,
                    read_only: access == Access::Read,
                });
            }
        }
    }

    pub fn symlink(&mut self, target: Word, dest: Word) {
        self.add(
            dest,
            Action::Symlink {
                target: target.into(),
            },
        );
    }

    pub fn chmod(&mut self, mode: u32, dest: Word) {
        self.add(dest, Action::Chmod { mode });
    }

    /// Returns the operations. A new procfs needs a new PID namespace, so without one `--proc`
    /// binds the host's.
    pub fn finish(mut self, has_pid_namespace: bool) -> Result<Vec<Operation>, EarlyExit> {
        for &index in self.procs.iter().filter(|_| !has_pid_namespace) {
            self.operations[index].action = Action::Bind(Bind::of("/proc", true));
        }
        // A pipe can be read only once, so what several options share is read here for them all.
        for (&descriptor, indices) in self.readers.iter().filter(|(_, indices)| indices.len() > 1) {
            let failed = format!(
                "Can't write data to file {}",
                self.operations[indices[0]].dest.display()
            );
            let shared = Content::from(read_descriptor(descriptor, &failed)?);
            for &index in indices {
                if let Action::File { content, .. } | Action::BoundFile { content, .. } =
                    &mut self.operations[index].action
                {
                    content.clone_from(&shared);
                }
            }
        }
        Ok(self.operations)
    }
}
