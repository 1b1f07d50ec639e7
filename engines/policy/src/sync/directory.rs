//! A held directory in a work tree, such as `.husky` or `.claude`, of which the command sees a
//! copy.
//!
//! The host runs what is in such a directory, so the command's changes are held. But the directory
//! is usually tracked, and switching branches must leave a clean work tree. So content is delivered
//! if a commit that did not come from a sandbox has it at that path. For example:
//!
//! | In the sandbox | `.husky/pre-commit` on the host |
//! |---|---|
//! | `git switch topic`, where the user committed another version | Gets that version |
//! | `echo 'make lint' >> .husky/pre-commit` | Is unchanged, and the change is held |
//! | The command commits that line, switches away and switches back | Still lacks the line, because that commit came from a sandbox |

use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::{below, join};
use orka_host::os_path;
use serde::{Deserialize, Serialize};

use super::mirror::{Base, Mirror, Rules, Verdict};
use crate::files::{self, Item, Stamps};
use crate::git;
use crate::git::committed::{Committed, OwningRepository};
use crate::git::secrets::Secrets;
use crate::store::{Changes, Layout};
use crate::sync::Pass;

/// Agents keep whole work trees in a directory of this name. Those are not settings, and can be
/// huge.
const LEFT_OUT: &str = "worktrees";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Directory {
    #[serde(with = "os_path")]
    pub(crate) host: PathBuf,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// The host runs what is in it. Only content that the user has committed in this repository is
    /// delivered.
    Code(Option<OwningRepository>),
    /// A submodule that is not checked out. The host's git would obey a `.git` there, so that is
    /// checked. Everything else is delivered.
    EmptySubmodule,
}

impl Directory {
    pub(crate) fn synchronize(&self, layout: &Layout, pass: &Pass<'_>) {
        let (changes, copy) = (Changes::of(&layout.store), layout.copy());
        let mirror = Mirror {
            host: &self.host,
            copy: &copy,
            changes: Some(&changes),
            generated: &[],
            pass,
        };
        let work_trees = [self.host.clone()];
        let inner = pass
            .context
            .trees
            .0
            .iter()
            .filter(|tree| tree.path.is_dir());
        let inner = inner.filter_map(|tree| below(&tree.path, &self.host));
        let mount_points = Vec::from_iter(inner.filter(|name| *name != ""));
        let mut rules = DirectoryRules {
            directory: self,
            mount_points: &mount_points,
            secrets: Secrets::new(pass.context.shadows, &work_trees),
            committed: None,
            pass,
        };
        pass.part(&layout.directory.join("base"), |stamps, base: &mut Base| {
            files::make_directory(&copy)?;
            for name in &mount_points {
                files::make_directory(&copy.join(name))?;
            }
            mirror.synchronize(&mut rules, stamps, base)
        });
    }
}

struct DirectoryRules<'a> {
    directory: &'a Directory,
    /// The shared directories in it, which are mounted on top of the copy.
    mount_points: &'a [&'a Path],
    secrets: Secrets<'a>,
    /// Read when the first change needs it.
    committed: Option<Committed>,
    pass: &'a Pass<'a>,
}

impl Rules for DirectoryRules<'_> {
    fn includes(&self, name: &Path) -> bool {
        // The user's work trees are left out. One that the command makes is held like any other
        // change.
        let is_users = || self.directory.host.join(name).join(".git").exists();
        let is_work_tree = name.parent() == Some(LEFT_OUT.as_ref())
            && matches!(self.directory.purpose, Purpose::Code(_));
        let is_covered = (self.mount_points.iter()).any(|point| name.starts_with(point));
        !(is_covered || is_work_tree && is_users())
    }

    fn keeps_empty_directories(&self) -> bool {
        matches!(self.directory.purpose, Purpose::EmptySubmodule)
    }

    fn for_copy(&mut self, name: &Path, item: Option<Item>) -> io::Result<Option<Item>> {
        // A repository that the host puts there has not been redacted, so its files are empty in
        // the copy.
        let is_git_data = name
            .parent()
            .is_some_and(|parent| parent.iter().any(|part| part == ".git"));
        let is_hosts = || files::exists(&self.directory.host.join(name));
        Ok(match item {
            Some(Item::File { .. })
                if (is_git_data || self.secrets.include(name)?) && is_hosts()? =>
            {
                Some(Item::text(""))
            }
            other => other,
        })
    }

    fn judge(
        &mut self,
        name: &Path,
        old: Option<&Item>,
        new: Option<&Item>,
        stamps: &mut Stamps,
    ) -> io::Result<Verdict> {
        if old.is_some() && self.secrets.include(name)? {
            return Ok(Verdict::Discard);
        }
        let path = self.directory.host.join(name);
        let may_deliver = match &self.directory.purpose {
            Purpose::EmptySubmodule
                if !name.iter().any(|part| part.eq_ignore_ascii_case(".git")) =>
            {
                true
            }
            Purpose::EmptySubmodule => {
                let work_tree = join(&self.directory.host, name.parent().unwrap_or(name));
                let git_dir = git::repository::named_by_pointer(Item::content(new), &work_tree);
                // The submodule's git directory may not have been delivered yet. Judge again when
                // it is.
                git_dir
                    .iter()
                    .for_each(|git_dir| stamps.add(&git_dir.join("HEAD")));
                name.ends_with(".git")
                    && git_dir.map_or(Ok(false), |git_dir| {
                        git::gitlinks::is_module_of(&git_dir, &work_tree, self.pass.context)
                    })?
            }
            Purpose::Code(None) => false,
            Purpose::Code(Some(owner)) => {
                let committed = match &mut self.committed {
                    Some(committed) => committed,
                    unread => unread.insert(Committed::read(owner, stamps)?),
                };
                match new {
                    Some(new) => committed.has(&path, new)?,
                    None => {
                        committed.is_checked_out_without(&path)?
                            && old.map_or(Ok(true), |old| committed.has(&path, old))?
                    }
                }
            }
        };
        Ok(if may_deliver {
            Verdict::Deliver(new.cloned())
        } else {
            Verdict::Hold
        })
    }
}
