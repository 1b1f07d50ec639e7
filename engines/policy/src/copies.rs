//! Planning the private copies: which of the host's directories get one, and what else is guarded.
//!
//! Host programs take code and settings from some directories, such as `.git` and `.claude`. The
//! command never gets such a directory itself. It gets a copy, mounted in its place, and may do as
//! it likes there. Data is carried between the two while the run lasts; the rest stays in the copy
//! and is named to the user.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, is_within};
use orka_host::{Printable, describe, user_file};
use rustix::fs::Access;
use rustix::io::Errno;

use crate::files::record::{Cache, Name};
use crate::files::{self, bytes_of};
use crate::git::committed::Origin;
use crate::git::format::config::Setting;
use crate::git::guard::{Guarded, Guards};
use crate::git::repository::{self, Borrowing, Repository};
use crate::git::secrets::{self, Secrets};
use crate::git::survey::Survey;
use crate::git::sync::{GitCopy, WorkTree, shown_root};
use crate::git::user::UserConfig;
use crate::git::{Account, UserFiles, masks};
use crate::held::directory::{Directory, Purpose};
use crate::private::{self, Layout, Place, PrivateCopy};
use crate::shadow::{Reason, Shadows};
use crate::sync::Context;
use crate::trees::{Tree, Trees};
use crate::trust::Records;
use crate::{Caller, Error, Job};

/// A file to show, read-only, in place of the one at the real host path `path`.
#[derive(Debug)]
pub struct Replacement {
    pub path: PathBuf,
    pub content: Vec<u8>,
}

/// A directory to mount wherever the real host path `host` shows.
#[derive(Debug)]
pub struct Substitute {
    pub host: PathBuf,
    /// It exists from [`crate::Run::begin`] on.
    pub copy: PathBuf,
    /// For a git directory, what to mount read-only on [`crate::git::HOST_OBJECTS`] in it.
    pub objects: Option<PathBuf>,
}

/// What a sandbox needs besides the additions to its [`Shadows`].
#[derive(Debug)]
pub struct PrivateCopies {
    /// Git directories outside the trees to show at their own places, and whether they are writable.
    pub(crate) mounts: Vec<(Resolved, bool)>,
    /// Outer ones first.
    pub substitutes: Vec<Substitute>,
    pub replacements: Vec<Replacement>,
    pub user: UserFiles,
    /// The work tree that the project is part of, if its git data is not in the sandbox.
    pub(crate) outer_work_tree: Option<PathBuf>,

    filters: Vec<Setting>,
    /// Repositories first: a held directory goes by what they have delivered.
    pub(crate) copies: Vec<PrivateCopy>,
    pub(crate) git_dirs: Vec<PathBuf>,
    pub(crate) trees: Vec<Tree>,
    pub(crate) project: PathBuf,
    pub(crate) watched: Vec<PathBuf>,
    pub(crate) survey: Survey,
    pub(crate) records: Records,
    /// Holds the stores. A temporary one serves a caller who has nowhere else to write.
    pub(crate) root: PathBuf,
    pub(crate) is_root_temporary: bool,
    /// Whether no other run knows of `root`.
    is_root_private: bool,
    /// See [`crate::sync::Summary::hidden`].
    pub(crate) hidden: u64,
}

impl PrivateCopies {
    /// Surveys the repositories, and adds what to hide and guard to `shadows`.
    pub(crate) fn plan(
        job: &Job,
        caller: &Caller,
        host_trees: Vec<Tree>,
        is_project_moved: bool,
        shadows: &mut Shadows,
    ) -> Result<Self, Error> {
        let (trees, records) = (Trees(&host_trees), caller.records());
        let say = |notices: &mut Vec<String>| {
            notices
                .drain(..)
                .for_each(|notice| (caller.notify)(&notice))
        };
        let (state, cache) = match &job.temporary_state {
            Some(directory) => (directory.clone(), directory.clone()),
            None => (caller.state_directory(), caller.cache_home().join("orka")),
        };
        let (root, is_root_temporary) = choose_root(&state)?;
        if trees.overlap(&root) && !trees.0.iter().any(|tree| is_within(&tree.path, &root)) {
            shadows.hide_directory(
                root.clone(),
                Reason::Policy("it holds other sandboxes' git data"),
            );
        }
        let cache = host_path::resolve_as_far_as_it_exists(&cache.join("git-v2"))
            .map_err(files::from_path_error)?;
        let mut survey = Survey::new(
            trees,
            &caller.current_directory,
            shadows,
            Cache::new(cache.real),
        )?;
        say(&mut survey.notices);
        let git_places = git_copies(job, caller, trees, &survey, shadows)?;
        let git_dirs = Vec::from_iter(git_places.iter().map(|git| git.host.clone()));
        let has_masks = |copy: &GitCopy| {
            Secrets::new(
                shadows,
                &Vec::from_iter(
                    copy.work_trees
                        .iter()
                        .map(|work_tree| work_tree.path.clone()),
                ),
            )
            .can_exist()
        };
        // A repository that is yet to be made has only the user's global files.
        let mut anticipated = masks::Rules::default();
        survey
            .plain_trees
            .iter()
            .for_each(|tree| anticipated.anticipate(shadows, tree));
        let filters = if git_places.iter().any(has_masks) || !anticipated.are_empty() {
            masks::settings()
        } else {
            Vec::new()
        };
        let project = survey.repository_of(&caller.current_directory);
        let moved = project.filter(|_| is_project_moved);
        let config_home = caller.config_home();
        let account = git_account(caller, &config_home);
        let (mut user, user_files, hooks) =
            UserConfig::read(account, moved, shadows, &anticipated, &filters)?;
        say(&mut user.notices);
        let outer = project.filter(|project| {
            !trees.show(&project.work_tree) && !git_dirs.contains(&project.common_dir)
        });
        let outer_work_tree = outer.map(|outer| outer.work_tree.clone());

        let mut copies = git_places
            .into_iter()
            .map(|copy| copy_of(Place::Git(copy), &root, trees, shadows))
            .collect::<io::Result<Vec<_>>>()?;
        survey.origins = survey
            .repositories
            .iter()
            .map(|repository| origin_of(repository, &copies, &root))
            .collect();
        let mut guards = Guards {
            shadows,
            trees,
            home: &caller.home,
            git_dirs: &git_dirs,
            found: Guarded::default(),
        };
        user_files
            .iter()
            .try_for_each(|file| guards.freeze_target(file).map(drop))?;
        user.directories
            .iter()
            .try_for_each(|directory| guards.hold(&directory.real).map(drop))?;
        guards.repositories(&mut survey, &hooks)?;
        job.held
            .iter()
            .try_for_each(|directory| guards.hold(directory).map(drop))?;
        let mut found = guards.found;
        say(&mut found.notices);

        for directory in held_directories(&found, &survey, trees, shadows) {
            if !copies
                .iter()
                .any(|outer| is_within(&directory.host, outer.place.host()))
            {
                copies.push(copy_of(Place::Directory(directory), &root, trees, shadows)?);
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
        let outside = std::mem::take(&mut survey.outside).into_iter();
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
            filters,
            copies,
            git_dirs,
            survey,
            root,
            is_root_temporary,
            is_root_private: is_root_temporary || job.temporary_state.is_some(),
        })
    }

    /// Whether other runs can use one of these copies too.
    pub(crate) fn are_shared(&self) -> bool {
        !self.copies.is_empty() && !self.is_root_private
    }

    /// The settings that neither a repository's own nor `GIT_CONFIG_NOSYSTEM` may undo.
    pub(crate) fn variables(&self) -> Vec<(&'static str, OsString)> {
        const NAMES: [[&str; 2]; 6] = [
            ["GIT_CONFIG_KEY_0", "GIT_CONFIG_VALUE_0"],
            ["GIT_CONFIG_KEY_1", "GIT_CONFIG_VALUE_1"],
            ["GIT_CONFIG_KEY_2", "GIT_CONFIG_VALUE_2"],
            ["GIT_CONFIG_KEY_3", "GIT_CONFIG_VALUE_3"],
            ["GIT_CONFIG_KEY_4", "GIT_CONFIG_VALUE_4"],
            ["GIT_CONFIG_KEY_5", "GIT_CONFIG_VALUE_5"],
        ];
        let mut variables = Vec::new();
        for ([key, value], setting) in NAMES.into_iter().zip(&self.filters) {
            variables.push((key, OsString::from_vec(setting.name())));
            variables.push((
                value,
                OsString::from_vec(setting.value.clone().unwrap_or_default()),
            ));
        }
        if !variables.is_empty() {
            variables.push(("GIT_CONFIG_COUNT", (variables.len() / 2).to_string().into()));
        }
        variables
    }
}

/// Where git finds the caller's global and system configuration.
fn git_account<'a>(caller: &'a Caller, config_home: &'a Path) -> Account<'a> {
    let system_file = caller
        .variable("GIT_CONFIG_SYSTEM")
        .map_or(Path::new("/etc/gitconfig"), Path::new);
    let skips_system = caller
        .variable("GIT_CONFIG_NOSYSTEM")
        .is_some_and(|value| !["", "0", "false"].iter().any(|no| value == *no));
    Account {
        home: &caller.home,
        config_home,
        global_file: caller.variable("GIT_CONFIG_GLOBAL"),
        system_file: (!skips_system).then_some(system_file),
    }
}

/// The real directory for the stores, and whether it is only for this run.
fn choose_root(state: &Path) -> io::Result<(PathBuf, bool)> {
    let resolve = |path: &Path| {
        host_path::resolve_as_far_as_it_exists(path)
            .map(|found| found.real)
            .map_err(files::from_path_error)
    };
    let root = resolve(&state.join(private::ROOT))?;
    let is_closed = |path: &Path| {
        let mut verdicts = path
            .ancestors()
            .map(|directory| rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK));
        matches!(
            verdicts.find(|verdict| *verdict != Err(Errno::NOENT)),
            Some(Err(Errno::ACCESS | Errno::ROFS | Errno::NOTDIR))
        )
    };
    if !is_closed(&root) {
        return Ok((root, false));
    }
    // `TMPDIR` is often in the home, and closed along with it.
    let temporary = Some(std::path::absolute(std::env::temp_dir())?)
        .filter(|path| !is_closed(path))
        .unwrap_or_else(|| "/tmp".into());
    Ok((
        resolve(&temporary.join(format!("orka-git-{:x}", user_file::unique())))?,
        true,
    ))
}

/// The outermost git directories that would show. One that cannot be copied is hidden.
fn git_copies(
    job: &Job,
    caller: &Caller,
    trees: Trees<'_>,
    survey: &Survey,
    shadows: &mut Shadows,
) -> io::Result<Vec<GitCopy>> {
    let records = caller.records();
    let outside = |git_dir: &Path| {
        survey
            .outside
            .iter()
            .filter(|(host, _)| host.real == git_dir)
            .map(|(_, writable)| *writable)
            .max()
    };
    let mut by_directory = BTreeMap::<&Path, Vec<&Repository>>::new();
    for repository in survey.repositories.iter().filter(|repository| {
        trees.overlap(&repository.common_dir) || outside(&repository.common_dir).is_some()
    }) {
        by_directory
            .entry(&repository.common_dir)
            .or_default()
            .push(repository);
    }
    let git_dirs = Vec::from_iter(by_directory.keys().map(|host| host.to_path_buf()));
    let mut copies: Vec<GitCopy> = Vec::new();
    for (host, repositories) in by_directory {
        if shadows.covering(host).is_some()
            || copies.iter().any(|outer| is_within(host, &outer.host))
        {
            continue;
        }
        let context = Context {
            shadows,
            trees,
            git_dirs: &git_dirs,
            substitutes: &[],
            records: &records,
            notify: |_| {},
        };
        let flaw = repositories
            .iter()
            .find_map(|repository| repository.flaw.as_ref().filter(|_| !repository.is_linked()));
        let flaw = match (flaw, files::usable(repository::object_directories(host, context))?) {
            (Some(flaw), _) => Some(format!("it cannot be checked ({})", describe(flaw))),
            // Left as it is, it reads the other's objects through that one's copy.
            (_, Some(Borrowing::FromCopy)) => continue,
            (_, Some(Borrowing::From(_))) => None,
            _ => Some("a sandbox may have written its objects/info/alternates; if that file is yours, touch it while no sandbox runs".to_owned()),
        };
        if let Some(flaw) = flaw {
            (caller.notify)(&format!("{} is hidden, because {flaw}", Printable(host)));
            shadows.hide_directory(
                host.to_owned(),
                Reason::Policy("git's data there cannot be checked"),
            );
            continue;
        }
        let is_used =
            |repository: &&Repository| trees.overlap(&repository.work_tree) || trees.show(host);
        let work_trees = repositories
            .into_iter()
            .filter(is_used)
            .map(|repository| WorkTree {
                path: repository.work_tree.clone(),
                git_dir: repository.git_dir.clone(),
            });
        copies.push(GitCopy {
            host: host.to_owned(),
            work_trees: work_trees.collect(),
            is_writable: trees.can_write(host) || outside(host) == Some(true),
            shows_history: job.git_history,
        });
    }
    Ok(copies)
}

/// Outer ones first.
fn held_directories(
    found: &Guarded,
    survey: &Survey,
    trees: Trees<'_>,
    shadows: &Shadows,
) -> Vec<Directory> {
    let code = found
        .directories
        .iter()
        .map(|host| (host, Purpose::Code(survey.origin_of(host).cloned())));
    let is_exposed = |host: &&PathBuf| {
        trees.can_write(host) && !trees.has_root(host) && shadows.covering(host).is_none()
    };
    let vacant = survey
        .vacant_gitlinks
        .iter()
        .filter(is_exposed)
        .map(|host| (host, Purpose::VacantSubmodule));
    let all = BTreeMap::from_iter(vacant.chain(code)).into_iter();
    all.map(|(host, purpose)| Directory {
        host: host.clone(),
        purpose,
    })
    .collect()
}

fn copy_of(
    place: Place,
    root: &Path,
    trees: Trees<'_>,
    shadows: &Shadows,
) -> io::Result<PrivateCopy> {
    let store = root.join(place.store_name()?);
    let directory = store.join(copy_name(&place, trees, shadows)?);
    Ok(PrivateCopy {
        place,
        layout: Layout { store, directory },
    })
}

/// A name for all that decides what a copy of `place` shows and sends back.
fn copy_name(place: &Place, trees: Trees<'_>, shadows: &Shadows) -> io::Result<String> {
    let (mut name, mut places) = (Name::default(), vec![place.host()]);
    if let Place::Git(copy) = place {
        places.extend(
            copy.work_trees
                .iter()
                .map(|work_tree| work_tree.path.as_path()),
        );
        let is_reftable = crate::git::format::refs::uses_reftable(&copy.host)?;
        name.add([copy.is_writable, copy.shows_history, is_reftable].map(u8::from));
    }
    let matters = |tree: &Path| {
        places
            .iter()
            .any(|place| is_within(place, tree) || is_within(tree, place))
    };
    for tree in trees.0.iter().filter(|tree| matters(&tree.path)) {
        name.add(bytes_of(&tree.path))
            .add([u8::from(tree.writable)]);
    }
    for (base, pattern) in shadows
        .patterns()
        .filter(|(tree, _)| matters(tree))
        .flat_map(|(_, patterns)| patterns)
    {
        name.add(bytes_of(base)).add(&pattern.text);
    }
    for alias in places
        .iter()
        .flat_map(|place| secrets::aliases_in(shadows, place))
    {
        name.add(bytes_of(alias));
    }
    Ok(name.finish())
}

fn origin_of(repository: &Repository, copies: &[PrivateCopy], root: &Path) -> Origin {
    let copy = copies
        .iter()
        .find(|copy| is_within(&repository.common_dir, copy.place.host()));
    Origin {
        work_tree: repository.work_tree.clone(),
        git_dir: repository.git_dir.clone(),
        common_dir: repository.common_dir.clone(),
        store: copy.map_or(root, |copy| &copy.layout.store).to_owned(),
        hash_length: repository.hash_length(),
    }
}

fn substitute_for(copy: &PrivateCopy) -> Substitute {
    let host = copy.place.host().to_owned();
    let objects = matches!(copy.place, Place::Git(_)).then(|| shown_root(&copy.layout));
    Substitute {
        copy: copy.layout.copy(),
        host,
        objects,
    }
}
