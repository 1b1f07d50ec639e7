//! Which patterns apply to a tree: the global file's, those of `.orkashadow` files, those of the
//! project's settings, and `--shadow`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::{host_path, user_file};

use super::rules::Rules;
use super::{Error, Origin, PATTERN_FILE, Pattern, Request};
use crate::trust::{Author, Records};

/// Room for some 30,000 patterns.
const LARGEST_FILE: u64 = 1024 * 1024;

type Patterns = Vec<Arc<Pattern>>;

pub(super) struct Sources<'a> {
    request: Request<'a>,
    global: Patterns,
    command_line: Patterns,
    /// With the directory of each settings file.
    from_settings: Vec<(&'a Path, Patterns)>,
    /// By directory, for those that have been looked in.
    local: BTreeMap<PathBuf, Patterns>,
    /// The pattern files that exist.
    pub(super) files: Vec<PathBuf>,
    /// Those whose negations were left out.
    pub(super) distrusted: Vec<PathBuf>,
    /// See [`Author::User`].
    pub(super) new_approvals: Vec<PathBuf>,
}

impl<'a> Sources<'a> {
    pub(super) fn new(request: Request<'a>) -> Result<Self, Error> {
        let global = read(request.global_file)?.map(|(patterns, _)| patterns);
        let command_line = request
            .command_line
            .iter()
            .map(|text| parse_option(text, Origin::CommandLine));
        let mut from_settings = Vec::new();
        for file in request.settings_files {
            let patterns = file.shadows.iter().map(|(text, line)| {
                parse_option(
                    text,
                    Origin::File {
                        path: file.path.as_path().into(),
                        line: *line,
                    },
                )
            });
            from_settings.push((
                file.path.parent().unwrap_or(&file.path),
                patterns.collect::<Result<_, _>>()?,
            ));
        }
        Ok(Self {
            request,
            files: global
                .iter()
                .map(|_| request.global_file.to_owned())
                .collect(),
            global: global.unwrap_or_default(),
            command_line: command_line.collect::<Result<_, _>>()?,
            from_settings,
            local: BTreeMap::new(),
            distrusted: Vec::new(),
            new_approvals: Vec::new(),
        })
    }

    /// The rules for the tree at `root`; for a file, those of the directory that it is in.
    pub(super) fn rules_for(&mut self, root: &Path, is_directory: bool) -> Result<Rules, Error> {
        let own = if is_directory {
            root
        } else {
            root.parent().unwrap_or(root)
        };
        let repositories = ancestors_with(own, ".git")?;
        let mut directories = ancestors_with(own, PATTERN_FILE)?;
        if let Some(outermost) = repositories.last() {
            keep_within(&mut directories, outermost, self.request.records);
        }
        for &directory in &directories {
            if !self.local.contains_key(directory) {
                let patterns = self.read_local(directory.join(PATTERN_FILE))?;
                self.local.insert(directory.to_owned(), patterns);
            }
        }

        let from_settings = self.settings_layers(own)?;

        // The global patterns hide no less in a repository's subdirectory than at its root.
        let global_bases = repositories
            .into_iter()
            .rev()
            .filter(|&repository| repository != own)
            .chain([own]);
        let mut layers: Vec<(PathBuf, &[Arc<Pattern>])> = global_bases
            .map(|base| (base.to_owned(), &*self.global))
            .collect();
        layers.extend(
            directories
                .into_iter()
                .rev()
                .map(|directory| (directory.to_owned(), &*self.local[directory])),
        );
        layers.extend(
            from_settings
                .iter()
                .map(|(base, patterns)| (base.clone(), &**patterns)),
        );
        layers.push((own.to_owned(), &self.command_line));
        Ok(Rules::new(&layers))
    }

    /// The patterns of the settings files for the tree `own`, each with the directory that they are
    /// relative to. In a tree that has nothing to do with the file, they apply as `--shadow` does.
    fn settings_layers(&self, own: &Path) -> Result<Vec<(PathBuf, Patterns)>, Error> {
        let mut layers = Vec::new();
        for (directory, patterns) in &self.from_settings {
            if host_path::is_within(own, directory) {
                layers.push((directory.to_path_buf(), patterns.clone()));
                continue;
            }
            let mut patterns = patterns.clone();
            if let Some(way_down) = host_path::below(directory, own) {
                for pattern in patterns
                    .iter_mut()
                    .filter(|pattern| !pattern.outline.floating)
                {
                    if let Some(moved) = pattern.seen_from_above(way_down)? {
                        *pattern = Arc::new(moved);
                    }
                }
            }
            layers.push((own.to_owned(), patterns));
        }
        Ok(layers)
    }

    fn read_local(&mut self, path: PathBuf) -> Result<Patterns, Error> {
        let Some((mut patterns, content)) = read(&path)? else {
            return Ok(Vec::new());
        };
        if patterns.iter().any(|pattern| pattern.is_negation()) {
            match self.request.records.author_of(&path, &content) {
                Author::Approved => {}
                Author::User { approval } => self.new_approvals.push(approval),
                Author::PossiblySandbox => {
                    patterns.retain(|pattern| !pattern.is_negation());
                    self.distrusted.push(path.clone());
                }
            }
        }
        self.files.push(path);
        Ok(patterns)
    }
}

/// A pattern that is an option's value. Unlike a line of a file, it must not be blank.
fn parse_option(text: &str, origin: Origin) -> Result<Arc<Pattern>, Error> {
    let pattern = Pattern::parse(text, origin.clone())?;
    pattern.map(Arc::new).ok_or_else(|| Error::Pattern {
        origin,
        pattern: text.to_owned(),
        cause: "it is empty or a comment; write \\# for a name that starts with #".to_owned(),
    })
}

/// Of `directories`, which are at or above `own` and innermost first, leaves out those whose files
/// do not apply there, because they are above the outermost repository.
pub fn keep_within_repository(
    directories: &mut Vec<&Path>,
    own: &Path,
    records: &Records,
) -> Result<(), host_path::Error> {
    if let Some(outermost) = ancestors_with(own, ".git")?.last() {
        keep_within(directories, outermost, records);
    }
    Ok(())
}

/// Leaves out the `directories` above `repository`, unless a sandbox can have made that repository.
fn keep_within(directories: &mut Vec<&Path>, repository: &Path, records: &Records) {
    let inside = directories
        .iter()
        .take_while(|directory| directory.starts_with(repository))
        .count();
    // Commits change the directory's own stamp, but the configuration is read-only to a sandbox.
    let witness = || {
        let config = repository.join(".git/config");
        match host_path::status(&config) {
            Ok(None) => repository.join(".git"),
            _ => config,
        }
    };
    if inside < directories.len() && !records.suspects(&witness()) {
        directories.truncate(inside);
    }
}

/// Those of `directory` and the directories above it that have an entry called `name`.
fn ancestors_with<'a>(directory: &'a Path, name: &str) -> Result<Vec<&'a Path>, host_path::Error> {
    let mut found = Vec::new();
    for ancestor in directory.ancestors() {
        found.extend(host_path::status(&ancestor.join(name))?.map(|_| ancestor));
    }
    Ok(found)
}

/// The patterns at `path`, and the bytes that they came from. A dangling link is an error.
pub(super) fn read(path: &Path) -> Result<Option<(Patterns, Vec<u8>)>, Error> {
    match user_file::read(path, LARGEST_FILE) {
        Ok((content, _)) => Ok(Some((Pattern::parse_file(path, &content)?, content))),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                && host_path::status(path)?.is_none() =>
        {
            Ok(None)
        }
        Err(source) => Err(Error::Unreadable {
            path: path.to_owned(),
            source,
        }),
    }
}
