//! Planning the private copies: which of the host's directories get one, and what else is
//! protected.
//!
//! Host programs take code and settings from some directories, such as `.git` and `.claude`. The
//! command never gets such a directory itself. It gets a copy, mounted in its place, and may do as
//! it likes there. Data is carried between the two while the run lasts. Other changes stay in the
//! copy, and the user is told of them.
//!
//! The code is in layers, and each uses only those above it in this table:
//!
//! | Module | Job |
//! |---|---|
//! | [`crate::files`] | Reads and writes files without following links |
//! | [`crate::git`] | Git's formats, finding repositories, and redacting their history |
//! | [`crate::store`] | Where copies and held changes are kept |
//! | [`crate::sync`] | Carries changes between a copy and the host |
//! | This one, and [`crate::held`] | Plans the copies, and lets the user review held changes |

mod git_dirs;
mod instructions;
mod location;
mod private_copy;
mod protect;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{Resolved, is_within};

use crate::context::Substitute;
use crate::files::bytes_of;
use crate::git::committed::OwningRepository;
use crate::git::discovery::Discovery;
use crate::git::format::config::Setting;
use crate::git::overview::Overview;
use crate::git::repository::Repository;
use crate::git::secrets::Secrets;
use crate::git::user::UserConfig;
use crate::git::{ProjectRepository, UserFiles, shadow_rules};

use crate::shadow::{Reason, Shadows};
use crate::sync::directory::{Directory, Purpose};
use crate::sync::git::GitCopy;
use crate::sync::home::HomeCopy;
use crate::trees::{Tree, Trees};
use crate::trust::Records;
use crate::{Caller, Error, Job};
use git_dirs::git_copies;
use location::{choose_root, copy_of};
use protect::{Protected, Protector};

pub(crate) use private_copy::{Original, PrivateCopy, make_usable};
pub use protect::Replacement;

/// The private copies of one job, and the other mounts that git needs in its sandbox.
#[derive(Debug)]
pub struct PrivateCopies {
    /// Git directories outside the shared trees that are mounted at their host paths, and whether
    /// each is writable.
    pub(crate) mounts: Vec<(Resolved, bool)>,
    /// Outer ones first.
    pub substitutes: Vec<Substitute>,
    pub replacements: Vec<Replacement>,
    pub user: UserFiles,
    /// The work tree that the project is part of, if its git data is not in the sandbox.
    pub(crate) outer_work_tree: Option<PathBuf>,

    /// Our filters, and the other settings that win over a repository's own.
    overrides: Vec<Setting>,
    /// Repositories come first, because judging a change in a held directory needs the commits that
    /// they deliver.
    pub(crate) copies: Vec<PrivateCopy>,
    pub(crate) git_dirs: Vec<PathBuf>,
    pub(crate) trees: Vec<Tree>,
    pub(crate) project: PathBuf,
    pub(crate) watched: Vec<PathBuf>,
    pub(crate) discovery: Discovery,
    pub(crate) records: Records,
    /// The directory with the stores. It is a temporary one if the state directory is not writable.
    pub(crate) root: PathBuf,
    pub(crate) is_root_temporary: bool,
    /// Whether no other run knows of `root`.
    is_root_private: bool,
    /// Whether the originals are removed when the job ends, so that nobody can review a change.
    pub(crate) are_originals_temporary: bool,
    /// See [`crate::sync::Checkpoint::hidden`].
    pub(crate) hidden: u64,
}

impl PrivateCopies {
    /// Finds the repositories, chooses the copies, and adds the paths to hide or protect to
    /// `shadows`.
    pub(crate) fn plan(
        job: &Job,
        caller: &Caller,
        host_trees: Vec<Tree>,
        is_project_moved: bool,
        overview: Overview,
        shadows: &mut Shadows,
    ) -> Result<Self, Error> {
        let (trees, records) = (Trees(&host_trees), caller.records());
        let say = |notices: &mut Vec<String>| {
            notices
                .drain(..)
                .for_each(|notice| (caller.notify)(&notice))
        };
        let state = job
            .temporary_state
            .clone()
            .unwrap_or_else(|| caller.state_directory());
        let (root, is_root_temporary) = choose_root(&state)?;
        if trees.overlap(&root) && !trees.0.iter().any(|tree| is_within(&tree.path, &root)) {
            shadows.hide_directory(
                root.clone(),
                Reason::Policy("it holds other sandboxes' git data".into()),
            );
        }
        let mut discovery = Discovery::new(trees, &caller.current_directory, shadows, overview)?;
        say(&mut discovery.notices);
        let git_originals = git_copies(job, caller, trees, &discovery, shadows)?;
        let git_dirs = Vec::from_iter(git_originals.iter().map(|git| git.host.clone()));
        let has_secrets =
            |copy: &GitCopy| Secrets::new(shadows, &copy.work_tree_paths()).can_exist();
        // A repository that the command creates has no rules in its `info`, so they go in git's
        // global files.
        let mut global_rules = shadow_rules::ShadowRules::default();
        for tree in &discovery.trees_without_git {
            global_rules.add_for_future_repository(shadows, tree);
        }
        let mut overrides = if git_originals.iter().any(has_secrets) || !global_rules.are_empty() {
            shadow_rules::settings()
        } else {
            Vec::new()
        };
        let project = discovery.repository_of(&caller.current_directory);
        let can_sign = job.credentials.signing;
        let moved = project.filter(|_| is_project_moved);
        let (mut user, user_files, hooks) =
            UserConfig::read(caller, moved, shadows, &global_rules, &overrides, can_sign)?;
        // The private copy of a repository's own settings keeps these, so they are switched off.
        let copied = discovery
            .repositories
            .iter()
            .filter(|found| trees.overlap(&found.work_tree));
        for setting in copied.flat_map(|found| &found.config.settings) {
            if setting.needs_missing_key(can_sign) && setting.is_true() {
                user.signs_commits |= setting.section == "commit";
                let off = Setting::new(&setting.section, None, &setting.key, b"false");
                if !overrides.contains(&off) {
                    overrides.push(off);
                }
            }
        }
        say(&mut user.notices);
        let outer = project.filter(|project| {
            !trees.contain(&project.work_tree) && !git_dirs.contains(&project.common_dir)
        });
        let outer_work_tree = outer.map(|outer| outer.work_tree.clone());

        let mut copies = git_originals
            .into_iter()
            .map(|copy| copy_of(Original::Git(copy), &root, trees, shadows))
            .collect::<io::Result<Vec<_>>>()?;
        discovery.owners = discovery
            .repositories
            .iter()
            .map(|repository| owner_of(repository, &copies, &root))
            .collect();
        let mut protector = Protector {
            shadows,
            trees,
            home: &caller.home,
            git_dirs: &git_dirs,
            found: Protected::default(),
        };
        for file in &user_files {
            protector.make_target_read_only(file)?;
        }
        for directory in &user.directories {
            protector.hold(&directory.real)?;
        }
        protector.repositories(&mut discovery, &hooks)?;
        for directory in &job.held {
            protector.hold(directory)?;
        }
        let mut found = protector.found;
        say(&mut found.notices);

        let project = &caller.current_directory;
        for mut home in job.homes.iter().cloned() {
            if let Some(name) = home.instructions.take() {
                home.add_to_file(name, &instructions::describe(job, shadows, project));
            }
            let original = Original::Home(HomeCopy {
                home,
                project: project.clone(),
            });
            copies.push(copy_of(original, &root, trees, shadows)?);
        }
        for directory in held_directories(&found, &discovery, trees, shadows) {
            let covers = |outer: &PrivateCopy| is_within(&directory.host, outer.original.host());
            if !copies.iter().any(covers) {
                let original = Original::Directory(directory);
                copies.push(copy_of(original, &root, trees, shadows)?);
            }
        }
        let mut substitutes = Vec::from_iter(copies.iter().map(substitute_for));
        substitutes.sort_by(|one, other| one.host.cmp(&other.host));
        substitutes
            .iter()
            .for_each(|substitute| shadows.substitute(&substitute.host));

        let mut hidden = DefaultHasher::new();
        shadows
            .hidden()
            .for_each(|(path, _)| bytes_of(path).hash(&mut hidden));
        let outside = std::mem::take(&mut discovery.outside).into_iter();
        Ok(Self {
            mounts: outside
                .filter(|(host, _)| git_dirs.contains(&host.real))
                .collect(),
            replacements: found.replacements,
            project: caller.current_directory.clone(),
            watched: job.watched.clone(),
            hidden: hidden.finish(),
            trees: host_trees,
            records,
            substitutes,
            user,
            outer_work_tree,
            overrides,
            copies,
            git_dirs,
            discovery,
            root,
            is_root_temporary,
            are_originals_temporary: job.temporary_state.is_some(),
            is_root_private: is_root_temporary || job.temporary_state.is_some(),
        })
    }

    /// The repository that the project is in, if the sandbox has a copy of its git directory.
    pub fn project_repository(&self) -> Result<Option<ProjectRepository>, Error> {
        let is_copied = |found: &&Repository| {
            (self.git_dirs.iter()).any(|git_dir| is_within(&found.common_dir, git_dir))
        };
        match self
            .discovery
            .repository_of(&self.project)
            .filter(is_copied)
        {
            Some(found) => Ok(ProjectRepository::of(found, &self.records)?),
            None => Ok(None),
        }
    }

    /// Whether other runs can use one of these copies too.
    pub(crate) fn are_shared(&self) -> bool {
        !self.copies.is_empty() && !self.is_root_private
    }

    /// The environment variables that define our git filters. Neither a repository's own settings
    /// nor `GIT_CONFIG_NOSYSTEM` can override these.
    pub(crate) fn variables(&self) -> Vec<(&'static str, OsString)> {
        const NAMES: [[&str; 2]; 10] = [
            ["GIT_CONFIG_KEY_0", "GIT_CONFIG_VALUE_0"],
            ["GIT_CONFIG_KEY_1", "GIT_CONFIG_VALUE_1"],
            ["GIT_CONFIG_KEY_2", "GIT_CONFIG_VALUE_2"],
            ["GIT_CONFIG_KEY_3", "GIT_CONFIG_VALUE_3"],
            ["GIT_CONFIG_KEY_4", "GIT_CONFIG_VALUE_4"],
            ["GIT_CONFIG_KEY_5", "GIT_CONFIG_VALUE_5"],
            ["GIT_CONFIG_KEY_6", "GIT_CONFIG_VALUE_6"],
            ["GIT_CONFIG_KEY_7", "GIT_CONFIG_VALUE_7"],
            ["GIT_CONFIG_KEY_8", "GIT_CONFIG_VALUE_8"],
            ["GIT_CONFIG_KEY_9", "GIT_CONFIG_VALUE_9"],
        ];
        let mut variables = Vec::new();
        for ([key, value], setting) in NAMES.into_iter().zip(&self.overrides) {
            let text = setting.value.clone().unwrap_or_default();
            variables.push((key, OsString::from_vec(setting.name())));
            variables.push((value, OsString::from_vec(text)));
        }
        if !variables.is_empty() {
            variables.push(("GIT_CONFIG_COUNT", (variables.len() / 2).to_string().into()));
        }
        variables
    }
}

/// The directories other than git directories that get a copy, outer ones first.
fn held_directories(
    found: &Protected,
    discovery: &Discovery,
    trees: Trees<'_>,
    shadows: &Shadows,
) -> Vec<Directory> {
    let code = found
        .directories
        .iter()
        .map(|host| (host, Purpose::Code(discovery.owner_of(host).cloned())));
    let is_exposed = |host: &&PathBuf| {
        trees.can_write(host) && !trees.has_writable_root(host) && shadows.covering(host).is_none()
    };
    let empty = discovery
        .empty_submodules
        .iter()
        .filter(is_exposed)
        .map(|host| (host, Purpose::EmptySubmodule));
    let all = BTreeMap::from_iter(empty.chain(code)).into_iter();
    all.map(|(host, purpose)| Directory {
        host: host.clone(),
        purpose,
    })
    .collect()
}

fn owner_of(repository: &Repository, copies: &[PrivateCopy], root: &Path) -> OwningRepository {
    let copy = copies
        .iter()
        .find(|copy| is_within(&repository.common_dir, copy.original.host()));
    OwningRepository {
        work_tree: repository.work_tree.clone(),
        git_dir: repository.git_dir.clone(),
        common_dir: repository.common_dir.clone(),
        store: copy.map_or(root, |copy| &copy.layout.store).to_owned(),
        hash_length: repository.hash_length(),
    }
}

fn substitute_for(copy: &PrivateCopy) -> Substitute {
    let host = copy.original.host().to_owned();
    let objects = matches!(copy.original, Original::Git(_)).then(|| copy.layout.visible_objects());
    Substitute {
        copy: copy.layout.copy(),
        host,
        objects,
    }
}
