//! Which patterns apply to a tree: the global file's, those of `.orkashadow` files, those of the
//! project's settings, and `--shadow`.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orka_host::host_path::{self, below, is_within};

use super::built_in::BuiltIn;
use super::file::{Patterns, content_of, negations, read};
use super::host_paths::HostPaths;
use super::reload::Reload;
use super::rules::{Layer, Rules};
use super::{Error, Origin, PATTERN_FILE, Pattern, Request};
use crate::trust::{Author, Records};

pub(super) struct Sources<'a> {
    request: Request<'a>,
    built_in: Option<Arc<BuiltIn>>,
    global: Patterns,
    command_line: Patterns,
    /// With the directory of each settings file.
    from_settings: Vec<(&'a Path, Patterns)>,
    /// By directory, for those that have been looked in.
    local: BTreeMap<PathBuf, Patterns>,
    /// The directories in the trees that may have a pattern file.
    pub(super) nested: BTreeSet<PathBuf>,
    /// The pattern files that exist.
    pub(super) files: Vec<PathBuf>,
    /// Those whose negations were left out.
    pub(super) distrusted: Vec<PathBuf>,
    /// See [`Author::User`].
    pub(super) new_approvals: Vec<PathBuf>,
    pub(super) reload: Reload,
}

impl<'a> Sources<'a> {
    pub(super) fn new(request: Request<'a>, trees: &[&Path]) -> Result<Self, Error> {
        let global = read(request.global_file)?.map(|(patterns, _)| patterns);
        let mut command_line = Vec::new();
        for text in request.command_line {
            command_line.extend(parse_option(text, Origin::CommandLine)?);
        }
        let mut from_settings = Vec::new();
        for file in request.settings_files {
            let mut patterns = Vec::new();
            for (text, line) in &file.shadows {
                let (path, line) = (file.path.as_path().into(), *line);
                patterns.extend(parse_option(text, Origin::File { path, line })?);
            }
            from_settings.push((file.path.parent().unwrap_or(&file.path), patterns));
        }
        let known = request.known;
        Ok(Self {
            request,
            built_in: BuiltIn::new(known.tracked.clone()).map(Arc::new),
            files: Vec::from_iter(global.as_ref().map(|_| request.global_file.to_owned())),
            global: global.unwrap_or_default(),
            reload: Reload::new(HostPaths::new(request.home, trees), &command_line),
            command_line,
            from_settings,
            local: BTreeMap::new(),
            nested: known.with_pattern_file.clone(),
            distrusted: Vec::new(),
            new_approvals: Vec::new(),
        })
    }

    /// The rules for the tree at `root`; for a file, those of the directory that it is in. A path is
    /// hidden if any of the results hides it.
    pub(super) fn rules_for(
        &mut self,
        root: &Path,
        is_directory: bool,
    ) -> Result<Vec<Rules>, Error> {
        let own = if is_directory {
            root
        } else {
            root.parent().unwrap_or(root)
        };
        let repositories = ancestors_with(own, ".git")?;
        let mut above = ancestors_with(own, PATTERN_FILE)?;
        if let Some(outermost) = repositories.last() {
            keep_within(&mut above, outermost, self.request.records);
        }
        let nested = self
            .nested
            .iter()
            .filter(|directory| below(directory, root).is_some_and(|rest| rest != ""));
        let directories = Vec::from_iter(
            above
                .into_iter()
                .rev()
                .map(Path::to_owned)
                .chain(nested.cloned()),
        );

        // The global patterns hide no less in a repository's subdirectory than at its root.
        let mut layers = Vec::new();
        let around = repositories
            .iter()
            .rev()
            .filter(|&&repository| repository != own);
        for &base in around.chain([&own]) {
            self.reload
                .note(self.request.global_file, base, &self.global);
            self.reload.note(&base.join(PATTERN_FILE), base, &[]);
            layers.push((base.to_owned(), self.global.clone()));
        }
        let global_layers = layers.len();
        for directory in directories {
            let file = directory.join(PATTERN_FILE);
            if !self.local.contains_key(&directory) {
                let patterns = match self.read_local(&file) {
                    // Anyone can leave a bad file somewhere in a tree such as `/`.
                    Err(_) if !is_within(own, &directory) && is_another_users(&file) => {
                        usable_patterns(&file)
                    }
                    read => read?,
                };
                self.reload.note(&file, &directory, &patterns);
                self.local.insert(directory.clone(), patterns);
            }
            layers.push((directory.clone(), self.local[&directory].clone()));
        }
        layers.extend(self.settings_layers(own)?);
        layers.push((own.to_owned(), self.command_line.clone()));

        let mut all = self.borrowed_rules(own, &layers[global_layers..])?;
        let layers = self.reload.host_paths.expand(layers)?;
        all.insert(0, Rules::new(own, layers, self.built_in.clone()));
        Ok(all)
    }

    /// Each borrowed file is on its own, so that its negations lift only its own patterns. The
    /// negations in `local` layers lift them too.
    fn borrowed_rules(&mut self, own: &Path, local: &[Layer]) -> Result<Vec<Rules>, Error> {
        let mut all = Vec::new();
        for file in &self.request.known.borrowed {
            let directory = &file.directory;
            if !is_within(own, directory) && !is_within(directory, own) {
                continue;
            }
            // A mistake in a commit could not be corrected.
            let (patterns, _) = Pattern::parse_file(&file.name, &file.content);
            if file.name.is_absolute() {
                self.reload.note(&file.name, directory, &patterns);
            }
            let present = self.local.get(directory).map_or(&[][..], Vec::as_slice);
            let is_new = |pattern: &Arc<Pattern>| {
                !pattern.is_negation() && present.iter().all(|other| other.text != pattern.text)
            };
            if !patterns.iter().any(is_new) {
                continue;
            }
            let mut layers = vec![(directory.clone(), patterns)];
            layers.extend(
                local
                    .iter()
                    .map(|(base, patterns)| (base.clone(), negations(patterns))),
            );
            all.push(Rules::new(
                own,
                self.reload.host_paths.expand(layers)?,
                None,
            ));
        }
        Ok(all)
    }

    /// The patterns of the settings files for the tree `own`, each with the directory that they are
    /// relative to. In a tree that has nothing to do with the file, they apply as `--shadow` does.
    fn settings_layers(&self, own: &Path) -> Result<Vec<Layer>, Error> {
        let mut layers = Vec::new();
        for (directory, patterns) in &self.from_settings {
            if is_within(own, directory) {
                layers.push((directory.to_path_buf(), patterns.clone()));
                continue;
            }
            let mut patterns = patterns.clone();
            if let Some(way_down) = below(directory, own) {
                let is_relative = |pattern: &&mut Arc<Pattern>| {
                    !pattern.outline.floating && !self.reload.host_paths.is_one(pattern)
                };
                for pattern in patterns.iter_mut().filter(is_relative) {
                    if let Some(moved) = pattern.seen_from_above(way_down)? {
                        *pattern = Arc::new(moved);
                    }
                }
            }
            layers.push((own.to_owned(), patterns));
        }
        Ok(layers)
    }

    fn read_local(&mut self, path: &Path) -> Result<Patterns, Error> {
        let Some((mut patterns, content)) = read(path)? else {
            return Ok(Vec::new());
        };
        if patterns.iter().any(|pattern| pattern.is_negation()) {
            match self.request.records.author_of(path, &content) {
                Author::Approved => {}
                Author::User { approval } if !(self.request.is_from_sandbox)(path, &content) => {
                    self.new_approvals.push(approval)
                }
                _ => {
                    patterns.retain(|pattern| !pattern.is_negation());
                    self.distrusted.push(path.to_owned());
                }
            }
        }
        self.files.push(path.to_owned());
        Ok(patterns)
    }
}

fn is_another_users(file: &Path) -> bool {
    file.symlink_metadata()
        .is_ok_and(|found| found.uid() != rustix::process::geteuid().as_raw())
}

/// The lines of `file` that hide something, as far as it can be read.
fn usable_patterns(file: &Path) -> Patterns {
    let (mut patterns, _) =
        Pattern::parse_file(file, &content_of(file).ok().flatten().unwrap_or_default());
    patterns.retain(|pattern| !pattern.is_negation());
    patterns
}

/// A pattern that is an option's value. Unlike a line of a file, it must not be blank.
fn parse_option(text: &str, origin: Origin) -> Result<Patterns, Error> {
    let patterns = Pattern::parse_line(text, origin.clone())?;
    if patterns.is_empty() {
        return Err(Error::Pattern {
            origin,
            pattern: text.to_owned(),
            cause: "it is empty or a comment; write \\# for a name that starts with #".to_owned(),
        });
    }
    Ok(patterns)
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
