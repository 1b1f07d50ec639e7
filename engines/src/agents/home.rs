//! From the directories in an agent's definition to the [homes](orka_policy::home) of its job.

use std::path::{Path, PathBuf};

use orka_host::host_path::{self, below, is_within};
use orka_host::user_file;
use orka_policy::home::{Glob, Home, KeyedFile, Pattern};
use orka_policy::{PendingWrite, Variable};

use super::definition::{self, Directory};
use super::places::{self, Places, with_project};
use super::template;
use crate::Error;

/// In any agent's directory, these are locks, drafts, logs and databases, which no two sides can share.
const ALWAYS_PRIVATE: &str =
    "*.lock *.tmp *.tmp.* .tmp* *.log *.sock *.sqlite *.sqlite-* *.db *.db-* .git";
const LARGEST_INSTRUCTIONS: u64 = 1 << 20;

pub(super) fn add(places: &mut Places<'_>, directory: &Directory) -> Result<(), Error> {
    let (named, dest) = (
        places.on_host(&directory.path),
        places.inside(&directory.path),
    );
    let host = places.real_path(&named)?;
    let project = &places.caller.current_directory;
    if is_within(&places.caller.home, &host) {
        return Err(Error::Refused(format!(
            "the agent's directory would be {}, which holds your whole home; give it one of its own",
            orka_host::Printable(&host)
        )));
    }
    let patterns = |texts: &[String]| {
        let expand = |piece: &str| with_project(piece.as_bytes(), project);
        Vec::from_iter(texts.iter().map(|text| Pattern::of_files(text, &expand)))
    };
    let mut private = [&directory.private, &directory.temporary]
        .map(|texts| patterns(texts))
        .concat();
    private.extend(
        ALWAYS_PRIVATE
            .split(' ')
            .map(|text| Pattern::of_files(text, &|piece| piece.into())),
    );
    let read_only = Vec::from_iter(
        directory
            .read_only
            .iter()
            .flat_map(|text| find(&host, text)),
    );
    private.extend(read_only.iter().map(|name| Pattern::literal(name)));
    // A project or a volume in there is mounted on top.
    let inner = places
        .trees
        .iter()
        .filter_map(|(tree, _)| below(tree, &host));
    private.extend(inner.filter(|name| *name != "").map(Pattern::literal));
    let mut home = Home {
        history: patterns(&directory.history),
        sessions: patterns(&directory.sessions),
        cached: patterns(&directory.cached),
        additions: directory.additions.clone().into_iter().collect(),
        private,
        host,
        dest,
        ..Home::default()
    };
    let variable = template::variables(&directory.path).find(|name| places::is_passed_on(name));
    let value = variable.and_then(|name| places::variable(name, places.job, places.caller));
    for (name, file) in &directory.settings {
        let place = file.place.as_ref().filter(|_| value.is_none());
        let path = place.map_or_else(|| home.host.join(name), |place| places.on_host(place));
        home.settings
            .push(keyed_file(places, name, path, &named, file)?);
    }
    let entries = entries_of(&home, Path::new(""));
    if directory.optional && entries.is_empty() {
        return Ok(());
    }
    // With the variable, the agent looks for all its files in the directory.
    let has_file_outside = home.files_outside().next().is_some();
    let value = value.or(has_file_outside.then(|| home.dest.clone().into()));
    if let Some((name, value)) = variable.zip(value) {
        places.job.variables.push(Variable {
            name: name.into(),
            value: Some(value),
        });
    }

    if entries.is_empty() && !home.host.is_dir() {
        places
            .job
            .pending_writes
            .push(PendingWrite::Directory(home.host.clone()));
    }
    places.mount(home.dest.clone(), Some(home.host.clone()), true);
    places.guard(&named)?;
    for name in &directory.temporary {
        places.mount(home.dest.join(name), None, true);
    }
    for name in read_only {
        places.mount(home.dest.join(&name), Some(home.host.join(name)), false);
    }
    add_instructions(places, &mut home, &directory.instructions)?;
    show_links(places, &home, entries)?;
    places.job.homes.push(home);
    Ok(())
}

fn keyed_file(
    places: &mut Places<'_>,
    name: &str,
    path: PathBuf,
    directory: &Path,
    rules: &definition::KeyedFile,
) -> Result<KeyedFile, Error> {
    let real = places.real_path(&path)?;
    if !is_within(&real, &places.real_path(directory)?) {
        places.guard(&path)?;
    }
    let caller = places.caller;
    let known_as = if path.parent() == Some(&caller.home) {
        path.clone()
    } else {
        directory.join(name)
    };
    let earlier = below(&known_as, &caller.home)
        .map(|name| caller.data_directory().join("agents-v1").join(name));
    let keys = |texts: &[String]| Vec::from_iter(texts.iter().map(|text| Pattern::of_keys(text)));
    Ok(KeyedFile {
        name: name.to_owned(),
        earlier_copy: earlier
            .filter(|copy| copy.exists())
            .map(|copy| places.real_path(&copy))
            .transpose()?,
        logins: keys(&rules.logins),
        choices: keys(&rules.choices),
        held: keys(&rules.held),
        private: keys(&rules.private),
        unless: rules.unless.iter().map(|text| Glob::new(text)).collect(),
        path,
        real,
    })
}

fn add_instructions(places: &Places<'_>, home: &mut Home, names: &[String]) -> Result<(), Error> {
    let existing = names.iter().find(|name| home.host.join(name).is_file());
    let Some(name) = existing.or(names.last()) else {
        return Ok(());
    };
    // The copy has a file in place of the user's link, so the link's target goes into it.
    let path = home.host.join(name);
    if existing.is_some() && path.is_symlink() {
        let (content, _) = user_file::read(&places.real_path(&path)?, LARGEST_INSTRUCTIONS)
            .map_err(Error::io("read", &path))?;
        home.add_to_file(name.clone(), &String::from_utf8_lossy(&content));
    }
    home.instructions = Some(name.clone());
    Ok(())
}

/// The directories below `root` that match the pattern `text`.
fn find(root: &Path, text: &str) -> Vec<PathBuf> {
    text.split('/').fold(vec![PathBuf::new()], |parents, part| {
        let glob = Glob::new(part);
        let children = |parent: PathBuf| match part.contains('*') {
            false => vec![parent.join(part)],
            true => {
                let names = root
                    .join(&parent)
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.file_name());
                names
                    .filter(|name| glob.matches(name.as_encoded_bytes()))
                    .map(|name| parent.join(name))
                    .collect()
            }
        };
        // What lies beyond a link shows read-only anyway.
        let is_wanted = |name: &PathBuf| {
            root.join(name)
                .symlink_metadata()
                .is_ok_and(|found| found.is_dir())
        };
        parents
            .into_iter()
            .flat_map(children)
            .filter(is_wanted)
            .collect()
    })
}

/// What the copy gets whole of the host's directory `name`.
fn entries_of(home: &Home, name: &Path) -> Vec<(PathBuf, std::fs::FileType)> {
    let entries = home
        .host
        .join(name)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let entries =
        entries.filter_map(|entry| Some((name.join(entry.file_name()), entry.file_type().ok()?)));
    entries
        .filter(|(name, _)| !home.is_handled_apart(name))
        .collect()
}

/// People keep skills and hooks with their dotfiles, and link to them from the first two levels of
/// the directory. The copy has the same links, so their targets have to show.
fn show_links(
    places: &mut Places<'_>,
    home: &Home,
    top: Vec<(PathBuf, std::fs::FileType)>,
) -> Result<(), Error> {
    let inner = top
        .iter()
        .filter(|(_, kind)| kind.is_dir())
        .flat_map(|(name, _)| entries_of(home, name));
    let inner = Vec::from_iter(inner);
    for (name, _) in top
        .iter()
        .chain(&inner)
        .filter(|(_, kind)| kind.is_symlink())
    {
        let link = home.host.join(name);
        let Ok(target) = link.read_link() else {
            continue;
        };
        let mut dest = home.dest.join(name.parent().unwrap_or(name));
        for part in target.components() {
            match part {
                std::path::Component::ParentDir => _ = dest.pop(),
                part => dest.push(part),
            }
        }
        let is_shown = places
            .job
            .internal_mounts
            .iter()
            .any(|mount| is_within(&dest, &mount.dest));
        let real = host_path::resolve_as_far_as_it_exists(&link)?.real;
        match is_shown || is_within(&places.caller.home, &real) {
            true => places.guard(&real)?,
            false => places.show_read_only(&link, dest.components().collect())?,
        }
    }
    Ok(())
}
