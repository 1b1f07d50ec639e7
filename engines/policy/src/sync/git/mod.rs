//! Keeping a private git directory and the host's in step.
//!
//! Only data is delivered to the host. Each kind has a part of its own, and they run in this order,
//! so that an object arrives before anything names it: [`objects`], settings ([`config`]), an
//! operation in progress ([`state`]), [`refs`], and the [`index`]. Changes to [`hooks`] and to
//! other settings are held. The same is done for linked [`worktrees`] and for submodules
//! ([`modules`]).

mod check;
pub(crate) mod cleanup;
pub(crate) mod config;
mod hooks;
mod host_packs;
mod index;
mod legacy;
mod modules;
mod objects;
mod refs;
mod state;
mod worktrees;

use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::{below, join};
use orka_host::{Printable, os_path};
use serde::{Deserialize, Serialize};

use crate::files::record::Name;
use crate::files::{self, Stamps, bytes_of};
use crate::git::alternates::{self, Alternates};
use crate::git::format::config::Config;
use crate::git::format::id::IdSet;
use crate::git::format::object_store::ObjectStore;
use crate::git::format::refs as ref_format;
use crate::git::secrets::Secrets;
use crate::git::visible_objects::{RepoPaths, VisibleObjects};
use crate::git::{HOST_OBJECTS, REACHABLE, UNREACHABLE, clones, repository};
use crate::store::{Changes, Layout};
use crate::sync::Pass;

/// Submodules nest no deeper than this.
const DEEPEST_MODULE: usize = 16;

/// A common directory that the sandbox gets a copy of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GitCopy {
    #[serde(with = "os_path")]
    pub(crate) host: PathBuf,
    /// The work trees that the launch found. If the main one is not among them, the command cannot
    /// change its `HEAD` or its index on the host.
    pub(crate) work_trees: Vec<WorkTree>,
    /// Whether anything is delivered to the host at all.
    pub(crate) is_writable: bool,
    pub(crate) shows_history: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WorkTree {
    #[serde(with = "os_path")]
    pub(crate) path: PathBuf,
    #[serde(with = "os_path")]
    pub(crate) git_dir: PathBuf,
}

pub(crate) fn make_mount_sources(layout: &Layout) -> io::Result<()> {
    files::make_directory(&layout.copy().join(HOST_OBJECTS))?;
    files::make_directory(&layout.visible_objects()).map(drop)
}

/// One git directory on both sides: a common one, or a linked worktree's.
struct GitDir {
    host: PathBuf,
    private: PathBuf,
    /// `None` if the work tree is not in the sandbox.
    work_tree: Option<PathBuf>,
    /// Whether the command's changes to its `HEAD`, its index and so on are delivered.
    is_writable: bool,
}

/// One repository during a pass: the copy's own, or a submodule in it.
struct Repo<'a> {
    pass: &'a Pass<'a>,
    layout: &'a Layout,
    copy: &'a GitCopy,
    paths: RepoPaths,
    /// The host's configuration.
    config: Config,
    hash_length: usize,
    is_writable: bool,
    changes: Changes,
    /// Opened when a part first needs objects.
    visible: Option<VisibleObjects<'a>>,
    /// The objects of the command's whose hashes this pass has checked.
    verified: IdSet,
    /// The commits that this pass has found safe for a ref on the host to name.
    checked: IdSet,
}

impl GitCopy {
    pub(crate) fn synchronize(&self, layout: &Layout, pass: &Pass<'_>) {
        pass.attempt(
            make_mount_sources(layout).and_then(|()| self.repo(layout, pass)?.synchronize(0)),
        );
    }

    fn repo<'a>(&'a self, layout: &'a Layout, pass: &'a Pass<'a>) -> io::Result<Repo<'a>> {
        let (host, work_trees) = (self.host.clone(), self.work_tree_paths());
        Repo::open(self, layout, pass, host, work_trees, self.is_writable)
    }

    pub(crate) fn work_tree_paths(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.work_trees.iter().map(|tree| tree.path.clone()))
    }

    /// The work tree of the host's `git_dir`, if the launch found it.
    fn work_tree_of(&self, git_dir: &Path) -> Option<&PathBuf> {
        let found = self.work_trees.iter().find(|tree| tree.git_dir == git_dir);
        found.map(|tree| &tree.path)
    }
}

impl GitDir {
    /// The directory that relative paths start from.
    fn top(&self) -> &Path {
        self.work_tree.as_deref().unwrap_or(&self.host)
    }
}

impl<'a> Repo<'a> {
    fn open(
        copy: &'a GitCopy,
        layout: &'a Layout,
        pass: &'a Pass<'a>,
        host: PathBuf,
        work_trees: Vec<PathBuf>,
        is_writable: bool,
    ) -> io::Result<Self> {
        let inner = below(&host, &copy.host).unwrap_or(Path::new("")).to_owned();
        let name = Name::of(bytes_of(&inner)).finish();
        let config = Config::read(&host.join("config"))?;
        let other_copies = files::list(&layout.store)?
            .into_iter()
            .map(|(other, _)| other)
            .filter(|other| *other != layout.directory);
        let visible_in = |directory: &Path| join(&Layout::of(directory).visible_objects(), &inner);
        let up: PathBuf = inner.iter().map(|_| "..").collect();
        let paths = RepoPaths {
            private: join(&layout.copy(), &inner),
            visible: visible_in(&layout.directory),
            visible_inside: join(&up.join(HOST_OBJECTS), &inner),
            siblings: other_copies.map(|other| visible_in(&other)).collect(),
            inventory: layout.store.join(format!("inventory-{name}")),
            state: layout.directory.join(format!("shown-{name}")),
            host,
            work_trees,
        };
        Ok(Self {
            hash_length: repository::hash_length(&config),
            changes: Changes::of(&layout.store),
            visible: None,
            verified: IdSet::new(),
            checked: IdSet::new(),
            pass,
            layout,
            copy,
            paths,
            config,
            is_writable,
        })
    }

    /// The directory with the bases of the parts of the host's `git_dir`.
    fn bases(&self, git_dir: &Path) -> PathBuf {
        self.layout
            .directory
            .join("bases")
            .join(Name::of(bytes_of(git_dir)).finish())
    }

    fn synchronize(&mut self, depth: usize) -> io::Result<()> {
        let mut stamps = Stamps::default();
        let outcome = self.run_parts(depth, &mut stamps);
        self.pass.depend_on(&self.bases(&self.paths.host), stamps);
        outcome
    }

    /// `stamps` gets the files that decide which parts there are.
    fn run_parts(&mut self, depth: usize, stamps: &mut Stamps) -> io::Result<()> {
        let (pass, bases) = (self.pass, self.bases(&self.paths.host));
        if !self.set_up(stamps)? {
            return Ok(());
        }
        self.let_a_new_gc_finish()?;
        pass.part(&bases.join("objects"), |stamps, base| {
            self.receive_objects(stamps, base)
        });
        pass.part(&bases.join("arrivals"), |stamps, base| {
            self.follow_host_objects(stamps, base)
        });
        let main = self.main_git_dir();
        let mut git_dirs = self.linked_worktrees(stamps)?;
        git_dirs.insert(0, main);
        // Submodules come first, because a gitlink is delivered only if its repository is on
        // the host.
        for git_dir in git_dirs.iter().filter(|_| depth < DEEPEST_MODULE) {
            for mut module in pass
                .attempt(self.modules(git_dir, stamps))
                .unwrap_or_default()
            {
                pass.attempt(module.synchronize(depth + 1));
            }
        }
        for git_dir in &git_dirs {
            let bases = self.bases(&git_dir.host);
            if !pass.follows_power_cut() {
                self.sync_files(git_dir);
            }
            pass.part(&bases.join("refs"), |stamps, base| {
                self.sync_refs(git_dir, stamps, base)
            });
            if git_dir.work_tree.is_some() {
                pass.part(&bases.join("index"), |stamps, base| {
                    self.sync_index(git_dir, stamps, base)
                });
            }
            pass.attempt(self.complete_worktree(git_dir));
        }
        if !pass.follows_power_cut() {
            pass.part(&bases.join("hooks"), |stamps, base| {
                self.sync_hooks(stamps, base)
            });
        }
        Ok(())
    }

    /// The parts for the settings of `git_dir`, and for an operation that is in progress there.
    fn sync_files(&mut self, git_dir: &GitDir) {
        let (pass, bases) = (self.pass, self.bases(&git_dir.host));
        let names: &[&str] = if git_dir.host == self.paths.host {
            &["config.worktree", "config"]
        } else {
            &["config.worktree"]
        };
        for name in names {
            pass.part(&bases.join(name), |stamps, base| {
                self.sync_config(git_dir, name, stamps, base)
            });
        }
        pass.part(&bases.join("state"), |stamps, base| {
            self.sync_state(git_dir, stamps, base)
        });
    }

    /// Makes the private directory a repository. Returns false if the command has removed it, or is
    /// still removing it. That must not be taken for the deletion of every branch.
    fn set_up(&mut self, stamps: &mut Stamps) -> io::Result<bool> {
        let RepoPaths {
            host,
            private,
            visible,
            visible_inside,
            ..
        } = &self.paths.clone();
        let (alternates, bases) = (private.join("objects/info/alternates"), self.bases(host));
        stamps.add(&alternates);
        let lines = [REACHABLE, UNREACHABLE]
            .map(|part| [b"../", bytes_of(&visible_inside.join(part)), b"\n"].concat())
            .concat();
        // git-lfs leaves a setting when it is first used.
        stamps.add(&host.join("config"));
        let comments = alternates::for_other_readers(host, visible_inside)?;
        let (present, was_used) = (
            files::text(&alternates)?,
            files::exists(&bases.join("refs"))?,
        );
        let mut wanted = lines.clone();
        // A new clone's objects become visible only later in this pass, and git may be at work in it.
        for line in files::lines(&present).filter(|line| clones::is_borrowed(line)) {
            if self.pass.is_in_use() {
                wanted.extend([line, b"\n"].concat());
                self.pass.wait_for_idle(&bases.join("borrowed"));
            }
        }
        wanted.extend(comments);
        if present.starts_with(&lines) && (!was_used || files::exists(&private.join("HEAD"))?) {
            let is_ours =
                |line: &[u8]| matches!(line, [] | [b'#', ..]) || clones::is_borrowed(line);
            if present != wanted && files::lines(&present[lines.len()..]).all(is_ours) {
                files::replace(&alternates, &wanted)?;
            }
            return Ok(true);
        } else if was_used && self.pass.is_in_use() {
            self.pass.wait_for_idle(&bases.join("removal"));
            return Ok(false);
        } else if was_used {
            self.pass.say(format!(
                "{} was removed in the sandbox, but the host's is kept",
                Printable(host)
            ));
            let linked = repository::worktrees(host)?;
            linked
                .iter()
                .chain([host])
                .try_for_each(|git_dir| self.forget(git_dir))?;
            // If the command has run `git init` since, its new configuration is not an edit of the
            // host's.
            files::remove(&private.join("config"))?;
        }
        if self.is_writable {
            legacy::remove_commondir(host)?;
            // A submodule that has been cloned from another repository in the sandbox.
            for alternate in clones::sandbox_alternates(private, self.pass.context)? {
                self.receive_directory(
                    &alternate.visible,
                    &mut Stamps::default(),
                    &mut Default::default(),
                )?;
            }
        }
        ref_format::initialize(private, ref_format::uses_reftable(host)?)?;
        let skeleton = [
            private.join("objects/pack"),
            private.join("hooks"),
            private.join("info"),
            visible.join(REACHABLE).join("pack"),
            visible.join(UNREACHABLE),
        ];
        skeleton
            .iter()
            .try_for_each(|directory| files::make_directory(directory).map(drop))?;
        files::replace(&alternates, &wanted).map(|()| true)
    }

    /// Removes the bases of the host's `git_dir`, so that neither side seems to have deleted
    /// anything.
    fn forget(&self, git_dir: &Path) -> io::Result<()> {
        self.pass.forget_below(&self.bases(git_dir));
        files::remove_tree(&self.bases(git_dir))
    }

    fn main_git_dir(&self) -> GitDir {
        let RepoPaths {
            host,
            private,
            work_trees,
            ..
        } = &self.paths;
        let work_tree = match *host == self.copy.host {
            true => self.copy.work_tree_of(host).cloned(),
            false => work_trees.first().cloned(),
        };
        GitDir {
            host: host.clone(),
            private: private.clone(),
            is_writable: self.is_writable && work_tree.is_some(),
            work_tree,
        }
    }

    fn visible_objects(&mut self) -> io::Result<&mut VisibleObjects<'a>> {
        let context = self.pass.context;
        match &mut self.visible {
            Some(visible) => Ok(visible),
            unopened => {
                let Alternates::Trusted(directories) =
                    alternates::object_directories(&self.paths.host, context)?
                else {
                    let cause = "it may have been written in a sandbox; if it is yours, save it again while none runs";
                    return Err(files::error_at(
                        &self.paths.host.join("objects/info/alternates"),
                        io::Error::other(cause),
                    ));
                };
                let host = ObjectStore::open(directories, self.hash_length)?;
                let secrets = Secrets::new(context.shadows, &self.paths.work_trees);
                let redacts = secrets.can_exist() && !self.copy.shows_history;
                Ok(unopened.insert(VisibleObjects::open(
                    self.paths.clone(),
                    host,
                    secrets,
                    redacts,
                    context.notify,
                )?))
            }
        }
    }

    /// The paths that have been shadowed during the runs that are going on.
    fn late_shadows(&self, stamps: &mut Stamps) -> io::Result<Vec<PathBuf>> {
        let listed = self.layout.late_shadows(stamps)?;
        // What is listed for an idle copy is from a run that was killed.
        Ok(if self.pass.is_in_use() {
            listed
        } else {
            Vec::new()
        })
    }

    /// Whether objects may be absent because a remote has promised them.
    fn is_partial(&self) -> bool {
        let mut settings = self.config.settings.iter();
        settings.any(|setting| {
            setting.is("extensions", "partialclone")
                || setting.section == "remote" && setting.key == "promisor" && setting.is_true()
        })
    }
}
