//! What is known about the trees before they are searched.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::files::record::Cache;

/// This saves the search from reading a whole tree for the sake of a few files. All paths are real.
#[derive(Debug, Default)]
pub struct Known {
    pub(crate) with_pattern_file: BTreeSet<PathBuf>,
    /// The directories with a name that a built-in pattern fits, and those that may have one.
    pub(crate) with_env_file: BTreeSet<PathBuf>,
    /// The files with such names that git tracks.
    pub(crate) tracked: BTreeSet<PathBuf>,
    pub(crate) borrowed: Vec<BorrowedFile>,
    /// Has the records of earlier searches.
    pub(crate) cache: Option<Arc<Cache>>,
}

/// A pattern file of another branch or work tree of the same repository.
#[derive(Debug)]
pub(crate) struct BorrowedFile {
    /// Where it would be in this work tree.
    pub(crate) directory: PathBuf,
    /// What messages call it.
    pub(crate) name: PathBuf,
    pub(crate) content: Vec<u8>,
}
