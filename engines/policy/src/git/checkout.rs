//! What a launch needs to know about the files that a work tree has checked out.
//!
//! Reading a large index takes longer than the rest of a launch, so the answers are kept for as long
//! as it is unchanged. Switching branches changes the index too.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::format::bytes::Bytes;
use super::format::id::Id;
use super::format::index::Index;
use super::format::object_store::ObjectStore;
use super::format::refs::{Refs, Value};
use super::format::tree::{DIRECTORY, FILE, KIND, TreeEntry};
use super::gitlinks;
use super::repository::Repository;
use crate::files::record::{self, Cache, Name};
use crate::files::{self, Stamp, Stamps, bytes_of, path_of};
use crate::shadow::file::LARGEST_FILE;
use crate::shadow::{PATTERN_FILE, built_in, packages};
use crate::survey;

/// The branches whose pattern files count on every other.
const MAIN_BRANCHES: &str = "refs/heads/main refs/heads/master refs/remotes/origin/HEAD";
/// So do those of this many commits that the user has switched away from.
const RECENT_CHECKOUTS: usize = 4;
/// The most pairs of trees that are compared for one commit, nearest first.
const MOST_TREES: usize = 2000;

/// Paths are relative to the work tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkout {
    pub(crate) gitlinks: Vec<Vec<u8>>,
    /// The tracked files that a built-in pattern fits.
    pub(crate) env_files: Vec<Vec<u8>>,
    /// The pattern files that other branches have and this one lacks.
    pub(crate) lacked: Vec<CommittedFile>,
    /// The directories with a tracked pattern file or manifest. Only the launch that has read the
    /// index gets them.
    #[serde(skip)]
    pub(crate) notable: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommittedFile {
    pub(crate) path: Vec<u8>,
    /// A branch's name, or the start of a commit's id.
    pub(crate) commit: String,
    pub(crate) content: Vec<u8>,
}

impl Checkout {
    /// The result is empty if the index cannot be read.
    pub(crate) fn of(work_tree: &Path, git_dir: &Path, cache: &Cache) -> io::Result<Self> {
        let file = cache.directory.join(
            Name::of("checkout 1")
                .add(bytes_of(git_dir))
                .add(bytes_of(work_tree))
                .finish(),
        );
        let now = files::stamp(&git_dir.join("index"));
        if let Some((known, checkout)) = record::load_if_usable::<(Stamp, Self)>(&file)?
            && known.proves_unchanged(now)
        {
            return Ok(checkout);
        }
        let repository = Repository::at(work_tree.to_owned(), git_dir.to_owned())?;
        let Some(checkout) = files::usable(Self::read(&repository))? else {
            return Ok(Self::default());
        };
        if now.proves_unchanged(now) {
            cache.add(&file, &(now, &checkout));
        }
        Ok(checkout)
    }

    fn read(repository: &Repository) -> io::Result<Self> {
        let hash_length = repository.hash_length();
        let index = Index::read(&repository.git_dir.join("index"), hash_length)?;
        let (mut checkout, empty) = (Self::default(), Id::of_empty_file(hash_length));
        for entry in index.entries() {
            let slash = memchr::memrchr(b'/', entry.name);
            let (directory, name) = slash.map_or((&b""[..], entry.name), |at| {
                (&entry.name[..at], &entry.name[at + 1..])
            });
            if gitlinks::is_gitlink(&entry) {
                checkout.gitlinks.push(entry.name.to_vec());
            } else if built_in::is_env_file(name) {
                // An empty entry is what a command would get by adding a shadowed file. It protects nothing.
                let is_empty = || {
                    files::status(&repository.work_tree.join(entry.path()))
                        .is_ok_and(|found| found.is_none_or(|found| found.len() == 0))
                };
                checkout
                    .env_files
                    .extend((entry.id() != empty || is_empty()).then(|| entry.name.to_vec()));
            } else if (name == PATTERN_FILE.as_bytes() || survey::is_manifest(name))
                && entry.is_valid()
            {
                let is_spared = |part: &[u8]| match name == PATTERN_FILE.as_bytes() {
                    true => packages::is_package_directory(part),
                    false => packages::holds_no_secrets(part),
                };
                if !directory.is_empty() && !directory.split(|&byte| byte == b'/').any(is_spared) {
                    checkout
                        .notable
                        .push(repository.work_tree.join(path_of(directory)));
                }
            }
        }
        checkout.lacked = files::usable(lacked_pattern_files(repository))?.unwrap_or_default();
        Ok(checkout)
    }
}

fn lacked_pattern_files(repository: &Repository) -> io::Result<Vec<CommittedFile>> {
    let hash_length = repository.hash_length();
    let read = |directory| Refs::read(directory, hash_length, &mut Stamps::default());
    let own = read(&repository.git_dir)?;
    let common = repository
        .is_linked()
        .then(|| read(&repository.common_dir))
        .transpose()?;
    let common = common.as_ref().unwrap_or(&own);
    let head = own.head(common);

    let tip_of = |name: &str| match common.values.get(name.as_bytes())? {
        Value::Symbolic(target) => common.values.get(target)?.id(),
        direct => direct.id(),
    };
    let short = |name: &str| name.splitn(3, '/').last().unwrap_or(name).to_owned();
    let mut others = Vec::from_iter(
        MAIN_BRANCHES
            .split(' ')
            .filter_map(|name| Some((tip_of(name)?, short(name)))),
    );
    let log = own.log(b"HEAD")?;
    let switches = log
        .iter()
        .rev()
        .filter(|entry| memchr::memmem::find(&entry.rest, b"\tcheckout: ").is_some());
    others.extend(
        switches
            .take(RECENT_CHECKOUTS)
            .map(|entry| (entry.old, entry.old.hex(hash_length)[..12].to_owned())),
    );
    let mut compared = BTreeSet::from_iter(head);
    others.retain(|(id, _)| !id.is_null() && compared.insert(*id));
    if others.is_empty() {
        return Ok(Vec::new());
    }

    let mut store = ObjectStore::open(vec![repository.common_dir.join("objects")], hash_length)?;
    let (mut lacked, mut seen) = (Vec::new(), BTreeSet::new());
    let own_tree = head
        .map(|head| store.root_tree(head))
        .transpose()?
        .flatten();
    for (commit, name) in others {
        let Some(tree) = store.root_tree(commit)? else {
            continue;
        };
        for (path, id) in only_in(tree, own_tree, &mut store)? {
            let is_small = store
                .peek(id)?
                .is_some_and(|(_, size)| size as u64 <= LARGEST_FILE);
            if is_small
                && seen.insert((path.clone(), id))
                && let Some(blob) = store.read(id)?
            {
                lacked.push(CommittedFile {
                    path,
                    commit: name.clone(),
                    content: blob.data.clone(),
                });
            }
        }
    }
    Ok(lacked)
}

/// The pattern files that the tree `other` has and `own` lacks.
fn only_in(other: Id, own: Option<Id>, store: &mut ObjectStore) -> io::Result<Vec<(Vec<u8>, Id)>> {
    let (mut found, hash_length) = (Vec::new(), store.hash_length);
    let mut pending = std::collections::VecDeque::from([(Vec::new(), other, own)]);
    for _ in 0..MOST_TREES {
        let Some((prefix, other, own)) = pending.pop_front() else {
            break;
        };
        let (other, own) = (
            store.read(other)?,
            own.map(|own| store.read(own)).transpose()?.flatten(),
        );
        let mut theirs = Bytes(other.as_ref().map_or(&[], |tree| &tree.data));
        let mut ours = Bytes(own.as_ref().map_or(&[], |tree| &tree.data));
        while let Some(entry) = TreeEntry::next(&mut theirs, hash_length) {
            if entry.kind() == DIRECTORY && !packages::is_package_directory(entry.name) {
                let own = entry.seek(&mut ours, hash_length);
                if own != Some(entry.id) {
                    pending.push_back(([&prefix, entry.name, b"/"].concat(), entry.id, own));
                }
            } else if entry.name == PATTERN_FILE.as_bytes()
                && entry.kind() == FILE & KIND
                && entry.seek(&mut ours, hash_length).is_none()
            {
                found.push(([&prefix, entry.name].concat(), entry.id));
            }
        }
    }
    Ok(found)
}
