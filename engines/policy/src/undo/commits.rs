//! The commits that were made since a snapshot, which an undo only tells of.

use std::io;
use std::path::Path;

use crate::git::repository::Repository;
use crate::snapshot::store::{Head, Snapshot};

/// How `HEAD` has moved since a snapshot. Each side has a branch's short name, and a commit's id.
#[derive(Debug)]
pub struct Commits {
    pub branches: [Option<Vec<u8>>; 2],
    pub ids: [Option<String>; 2],
}

impl Commits {
    /// `None` if `HEAD` is as it was at `snapshot`.
    pub fn since(snapshot: &Snapshot, project: &Path) -> io::Result<Option<Self>> {
        let mut repositories = project
            .ancestors()
            .filter_map(|path| Repository::of(path).ok()?);
        let Some((before, repository)) = snapshot.head.as_ref().zip(repositories.next()) else {
            return Ok(None);
        };
        let now = Head::of(&repository)?.filter(|now| now != before);
        let short = |name: &Vec<u8>| name.strip_prefix(b"refs/heads/").unwrap_or(name).to_vec();
        Ok(now.map(|now| Self {
            branches: [before, &now].map(|head| head.branch.as_ref().map(short)),
            ids: [before, &now].map(|head| head.commit.map(|id| id.hex(repository.hash_length()))),
        }))
    }
}
