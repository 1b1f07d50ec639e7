//! The user's side of holding: listing the held changes, and delivering or discarding them.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use orka_host::Printable;
use orka_host::host_path::is_within;

use crate::files::{self, Item, Stamps, path_of};
use crate::git::format::config::{Setting, Values};
use crate::git::repository::Repository;
use crate::store::{self, Change, Changes, Content, StoreLock};
use crate::sync::home::keyed_file;
use crate::{Caller, Error, git};

/// More lines of one file are not shown.
const MOST_LINES: usize = 200;

/// One held change. It displays as what the user has to read before trusting it.
#[derive(Debug)]
pub struct Held {
    change: Change,
    store: PathBuf,
    /// For a change in an agent's home, the project whose sandboxes have it.
    project: Option<PathBuf>,
}

impl Held {
    /// The host's file that it would change.
    pub fn path(&self) -> &Path {
        self.change.path()
    }
}

impl fmt::Display for Held {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: ", Printable(self.path()))?;
        let new = match &self.change.content {
            Content::Setting { key, new, .. } => return show_setting(key, new, out),
            Content::Key(change) => {
                let keys = Printable(change.keys.join("."));
                return match &change.new {
                    Some(new) => writeln!(out, "{keys} = {}", Printable(new)),
                    None => writeln!(out, "{keys} is removed"),
                };
            }
            Content::Item { new, .. } => new,
        };
        let content = match new {
            None => return writeln!(out, "removed"),
            Some(Item::Directory) => return writeln!(out, "an empty directory"),
            Some(Item::Link { target }) => {
                return writeln!(out, "a link to {}", Printable(path_of(target)));
            }
            Some(Item::File { content, .. }) if content.contains(&0) => {
                return writeln!(out, "{} bytes that are not text", content.len());
            }
            Some(Item::File { content, .. }) => content,
        };
        let lines = Vec::from_iter(content.split_inclusive(|&byte| byte == b'\n'));
        writeln!(
            out,
            "{} line{}",
            lines.len(),
            if lines.len() == 1 { "" } else { "s" }
        )?;
        for line in lines.iter().take(MOST_LINES) {
            let line = line
                .strip_suffix(b"\n")
                .unwrap_or(line)
                .split(|&byte| byte == b'\t');
            let parts = Vec::from_iter(line.map(|part| Printable(path_of(part)).to_string()));
            writeln!(out, "    {}", parts.join("\t"))?;
        }
        match lines.len().saturating_sub(MOST_LINES) {
            0 => Ok(()),
            more => writeln!(
                out,
                "  and {more} more; read it all with: orka-run -- cat {}",
                Printable(self.path())
            ),
        }
    }
}

fn show_setting(key: &Setting, values: &Values, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let name = git::settings::without_logins(&key.name());
    write!(out, "{}", Printable(path_of(&name)))?;
    for (number, value) in values.iter().enumerate() {
        let setting = key.with_value(value.clone());
        // A credential helper is a program, and has to be read like one.
        let shown = setting
            .without_credentials()
            .or((setting.section == "credential").then_some(setting));
        let shown = shown.map_or(b"(a credential)".to_vec(), |shown| {
            shown.value.unwrap_or(b"true".to_vec())
        });
        write!(
            out,
            "{} {}",
            if number == 0 { " =" } else { "," },
            Printable(path_of(&shown))
        )?;
    }
    writeln!(out, "{}", if values.is_empty() { " is unset" } else { "" })
}

/// The held changes of one user.
#[derive(Debug)]
pub struct Review {
    all: Vec<Held>,
}

impl Review {
    /// Of the changes to agents' homes, it has those of the project that `caller` is in.
    pub fn open(caller: &Caller) -> Result<Self, Error> {
        let read = || {
            let root = files::real_path(&caller.state_directory().join(store::ROOT))?;
            let mut all = Vec::new();
            for (store, _) in files::list(&root)? {
                let changes = Changes::of(&store).all(&mut Stamps::default())?;
                if !changes.is_empty() && !store::is_orphaned(&store)? {
                    let project = store::project_of(&store)?;
                    all.extend(changes.into_iter().map(|change| Held {
                        change,
                        store: store.clone(),
                        project: project.clone(),
                    }));
                }
            }
            all.sort_by_cached_key(Held::to_string);
            // Only one project's changes to the home are ever looked at, so that trusting a file
            // there cannot deliver what another project's sandbox has written to it.
            let projects = all.iter().filter_map(|held| held.project.clone());
            let own = projects
                .filter(|project| is_within(&caller.current_directory, project))
                .max();
            all.retain(|held| held.project.is_none() || held.project == own);
            Ok(Self { all })
        };
        read().map_err(Error::Held)
    }

    /// The changes at or below the real path `path`, in the repository whose work tree that is, or
    /// made to an agent's home from there.
    pub fn in_project(&self, path: &Path) -> Result<Vec<&Held>, Error> {
        let repository = path
            .ancestors()
            .find_map(|directory| Repository::of(directory).transpose());
        let repository = repository
            .transpose()
            .map_err(Error::Held)?
            .filter(|_| path.is_dir());
        let mut roots = vec![path];
        roots.extend(
            repository
                .iter()
                .filter(|own| own.work_tree == path)
                .map(|own| own.common_dir.as_path()),
        );
        Ok(self
            .all
            .iter()
            .filter(|held| {
                let mut places = held.project.as_deref().into_iter().chain([held.path()]);
                places.any(|place| roots.iter().any(|root| is_within(place, root)))
            })
            .collect())
    }

    /// The changes that `orka-run trust PATH` selects. The real path `path` has to be a git
    /// directory or a held directory, or lie in one. A whole project selects none, so that trusting
    /// its `.orkashadow` delivers no code.
    pub fn named_by(&self, path: &Path) -> Result<Vec<&Held>, Error> {
        let mut named = Vec::new();
        for held in self.all.iter().filter(|held| is_within(held.path(), path)) {
            let host = store::host_path_of(&held.store).map_err(Error::Held)?;
            named.extend(
                host.is_some_and(|host| {
                    is_within(path, &host) || held.project.is_some() && held.path() == path
                })
                .then_some(held),
            );
        }
        Ok(named)
    }
}

impl Held {
    /// Notes that the user has seen it, so that a running command cannot swap it before it is trusted.
    pub fn note_as_shown(&self) -> Result<(), Error> {
        let record = Changes::of(&self.store).shown_record(&self.change);
        let noted = self
            .change
            .version()
            .and_then(|version| files::replace(&record, version.as_bytes()));
        noted.map_err(Error::Held)
    }

    /// Makes the change on the host.
    pub fn trust(&self) -> Result<(), Error> {
        let (changes, path) = (Changes::of(&self.store), self.path());
        let deliver = || {
            let lock = StoreLock::take(&self.store)?;
            let shown = files::read(&changes.shown_record(&self.change), 100)?;
            if shown.is_some_and(|shown| {
                self.change
                    .version()
                    .is_ok_and(|version| version.as_bytes() != shown)
            }) {
                return Err(files::error_at(
                    path,
                    io::Error::other(
                        "it has changed since it was shown; read it again with orka-run held",
                    ),
                ));
            }
            let staging = lock.staging_log()?;
            match &self.change.content {
                Content::Setting { key, new, .. } => crate::sync::git::config::edit_file(
                    path,
                    &[(key.clone(), new.clone())],
                    &staging,
                )?,
                Content::Key(change) => keyed_file::deliver(path, change, &staging)?,
                Content::Item { new, .. } => {
                    Item::write(new.as_ref(), path, None, &staging)?;
                    // Removing a hook once is no consent to the removal of the next.
                    new.as_ref().map_or(Ok(()), |_| {
                        files::replace(&changes.trust_record(&self.change)?, b"")
                    })?;
                }
            }
            changes.release(&self.change)
        };
        deliver().map_err(Error::Held)
    }

    /// Forgets the change, so that the sandbox shows the host's file again.
    pub fn discard(&self) -> Result<(), Error> {
        let discard = |_lock| Changes::of(&self.store).release(&self.change);
        StoreLock::take(&self.store)
            .and_then(discard)
            .map_err(Error::Held)
    }
}
