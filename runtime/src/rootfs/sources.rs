//! Bind sources that are cloned ahead of their operations, while somebody still can.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use super::mount;
use crate::failure::{During, Failure, Result, Step};
use crate::sandbox::{Action, Bind, IdRanges, Sandbox};
use crate::sys;

/// Detached trees, by the index of their operation.
#[derive(Default)]
pub(crate) struct Sources(RefCell<BTreeMap<usize, OwnedFd>>);

impl Sources {
    /// Mapping a mount takes privilege over its filesystem, which only the launcher can have.
    /// `namespace_with` makes a user namespace that has the given ids.
    pub(crate) fn id_mapped(
        sandbox: &Sandbox,
        namespace_with: fn(&IdRanges) -> Result<OwnedFd>,
    ) -> Result<Self> {
        let sources = Self::default();
        sources.add(sandbox, |bind| {
            let Some(mapping) = &bind.id_mapping else {
                return Ok(None);
            };
            let (tree, namespace) = (mount::clone_source(bind)?, namespace_with(&mapping.ranges)?);
            let change = libc::mount_attr {
                attr_set: libc::MOUNT_ATTR_IDMAP,
                attr_clr: 0,
                // Cloned on the host, it would otherwise pass the sandbox's mounts on to it.
                propagation: libc::MS_SLAVE,
                userns_fd: namespace.as_raw_fd() as u64,
            };
            let below = libc::mount_attr {
                attr_set: 0,
                userns_fd: 0,
                ..change
            };
            sys::mount_setattr(tree.as_fd(), mapping.recursive, &change)
                .and_then(|()| sys::mount_setattr(tree.as_fd(), true, &below))
                .during(Step::MapMount)?;
            Ok(Some(tree))
        })?;
        Ok(sources)
    }

    /// Clones all the others. One that is missing may yet appear, through an earlier operation.
    pub(super) fn add_rest(&self, sandbox: &Sandbox) -> Result<()> {
        self.add(sandbox, |bind| {
            match bind.id_mapping.is_none().then(|| mount::clone_source(bind)) {
                Some(Err(failure)) if failure.errno == libc::ENOENT => Ok(None),
                other => other.transpose(),
            }
        })
    }

    fn add(
        &self,
        sandbox: &Sandbox,
        clone: impl Fn(&Bind) -> Result<Option<OwnedFd>>,
    ) -> Result<()> {
        for (index, operation) in sandbox.filesystem.iter().enumerate() {
            if let Action::Bind(bind) = &operation.action {
                let tree = clone(bind).map_err(|failure| Failure {
                    operation: Some(index),
                    ..failure
                })?;
                self.0.borrow_mut().extend(tree.map(|tree| (index, tree)));
            }
        }
        Ok(())
    }

    pub(super) fn take(&self, index: usize) -> Option<OwnedFd> {
        self.0.borrow_mut().remove(&index)
    }

    pub(crate) fn descriptors(&self) -> Vec<RawFd> {
        self.0.borrow().values().map(AsRawFd::as_raw_fd).collect()
    }
}
