//! Carrying git's configuration both ways, key by key.
//!
//! The private file is the host's without its credentials, and with the held settings added. A
//! change by the command is delivered only if it describes the repository's data: remotes,
//! upstreams, submodules and sparse checkouts. Any other is held.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use orka_host::host_path::{self, is_within};

use super::{GitDir, Repo};
use crate::files::{self, Draft, LARGEST_TEXT, StagingLog, Stamps, path_of};
use crate::git::Authorship;
use crate::git::format::config::{self, Config, DEEPEST_INCLUDE, Key, Setting, Values};
use crate::git::settings::without_logins;
use crate::store::{Change, Content};

/// The host's settings as the command saw them, and the private ones, when the two last agreed.
pub(super) type Base = Option<(Config, Config)>;

impl Repo<'_> {
    pub(super) fn sync_config(
        &mut self,
        git_dir: &GitDir,
        name: &str,
        stamps: &mut Stamps,
        base: &mut Base,
    ) -> io::Result<()> {
        let (host_file, private_file) = (git_dir.host.join(name), git_dir.private.join(name));
        let private_stamp = stamps.take(&private_file);
        let private_text = files::usable(files::read(&private_file, LARGEST_TEXT))?.flatten();
        let private = private_text.as_deref().and_then(Config::parse);
        let mut visible = self.visible_settings(&host_file, stamps, 0)?;
        let (host_before, private_before) = base.clone().unwrap_or_default();
        let (host_before, private_before) = (host_before.by_key(), private_before.by_key());

        let mut recorded = BTreeMap::new();
        for change in self
            .changes
            .all(stamps)?
            .into_iter()
            .filter(|change| change.path() == host_file)
        {
            if let Content::Setting { key, .. } = &change.content {
                recorded.insert(key.clone(), change);
            }
        }
        let mut own = recorded.clone();
        let is_writable = git_dir.is_writable || name == "config" && self.is_writable;
        if let Some(now) = private
            .as_ref()
            .filter(|_| is_writable && !self.pass.staging.has_written(&private_file))
            .map(Config::by_key)
        {
            for key in BTreeSet::from_iter(now.keys().chain(private_before.keys())) {
                if now.get(key) != private_before.get(key) {
                    let values =
                        |all: &BTreeMap<Key, Values>| all.get(key).cloned().unwrap_or_default();
                    let content = Content::Setting {
                        key: key.clone(),
                        new: values(&now),
                        replaces: values(&host_before),
                    };
                    own.insert(key.clone(), Change::new(&host_file, content));
                }
            }
        }

        let (host_now, mut edits, mut held) = (visible.by_key(), Vec::new(), BTreeMap::new());
        for change in own.values() {
            let Content::Setting { key, new, replaces } = &change.content else {
                continue;
            };
            let present = host_now.get(key).map_or(&[][..], Vec::as_slice);
            if new == present {
            } else if !(self.is_writable
                && new
                    .iter()
                    .all(|value| key.with_value(value.clone()).is_well_formed())
                && self.is_deliverable(git_dir, name, key, new, &own)?)
            {
                held.insert(key.clone(), (change, new));
            } else if replaces == present {
                edits.push((key.clone(), new.clone()));
            }
        }
        if !edits.is_empty() {
            self.note_new_urls(&edits, &visible)?;
            edit_file(&host_file, &edits, &self.pass.staging)?;
            visible = self.visible_settings(&host_file, &mut Stamps::default(), 0)?;
            self.config = Config::read(&self.paths.host.join("config"))?;
        }
        for (key, (change, _)) in &held {
            if recorded.get(key) != Some(*change) {
                self.pass.hold(&self.changes, change)?;
            }
        }
        for (key, change) in &recorded {
            if !held.contains_key(key) {
                self.changes.release(change)?;
            }
        }

        let mut wanted = visible.clone();
        wanted
            .settings
            .retain(|setting| !held.contains_key(&setting.with_value(None)));
        wanted
            .settings
            .extend(held.iter().flat_map(|(key, (_, values))| {
                values.iter().map(|value| key.with_value(value.clone()))
            }));
        let is_current = private.map_or(
            wanted.settings.is_empty() && private_text.is_none(),
            |private| private.by_key() == wanted.by_key(),
        );
        if !is_current && self.pass.imports() {
            let draft = Draft::holding(&private_file, 0o666, &wanted.render())?;
            self.pass
                .staging
                .replace_if_unchanged(&private_file, draft, private_stamp)?;
        }
        *base = Some((visible, wanted)).filter(|(_, wanted)| !wanted.settings.is_empty());
        Ok(())
    }

    /// Records the URLs in `edits` that the host's settings lack, so that they get no credentials.
    fn note_new_urls(&self, edits: &[(Key, Values)], host: &Config) -> io::Result<()> {
        let (store, records) = (&self.layout.store, self.pass.context.records);
        let Some(authorship) = Authorship::if_lasting(&self.paths.host, store, records)? else {
            return Ok(());
        };
        authorship.settle()?;
        let known = Vec::from_iter(host.settings.iter().filter_map(Setting::remote_url));
        for (key, values) in edits {
            for setting in values.iter().map(|value| key.with_value(value.clone())) {
                if let Some(url) = setting.remote_url().filter(|url| !known.contains(url)) {
                    authorship.suspect_url(url)?;
                }
            }
        }
        Ok(())
    }

    /// The settings in the host's `file`, without credentials. A file that it includes from the git
    /// directory is inlined, because the copy lacks that file.
    fn visible_settings(
        &self,
        file: &Path,
        stamps: &mut Stamps,
        depth: usize,
    ) -> io::Result<Config> {
        stamps.add(file);
        let mut visible = Config::default();
        for setting in Config::read(file)?.without_credentials().settings {
            let included = setting
                .included(file, Path::new("/"))
                .map(|path| files::normalize(&path));
            match included
                .filter(|path| setting.subsection.is_none() && is_within(path, &self.copy.host))
            {
                Some(path) if depth < DEEPEST_INCLUDE && stamps.paths().count() < 100 => visible
                    .settings
                    .extend(self.visible_settings(&path, stamps, depth + 1)?.settings),
                Some(_) => {}
                None => visible.settings.push(setting),
            }
        }
        Ok(visible)
    }

    /// Whether the host gets `values` for `key` in the file `name`. `own` are all the changes to that file.
    fn is_deliverable(
        &self,
        git_dir: &GitDir,
        name: &str,
        key: &Key,
        values: &Values,
        own: &BTreeMap<Key, Change>,
    ) -> io::Result<bool> {
        let mut texts = values
            .iter()
            .map(|value| value.as_deref().unwrap_or_default());
        let is_safe = |url: &[u8]| self.is_safe_url(url, git_dir.top());
        let has_subsection = key.subsection.is_some();
        Ok(match (&*key.section, &*key.key) {
            ("remote" | "submodule", "url" | "pushurl") if has_subsection => texts.all(is_safe),
            ("remote", "fetch" | "push" | "tagopt" | "mirror" | "prune" | "promisor" | "partialclonefilter" | "gh-resolved") => has_subsection,
            // If no remote has this name, git treats it as a URL or a path.
            ("branch", "remote" | "pushremote") | ("remote", "pushdefault") => texts.all(|remote| {
                let url = Setting { value: None, ..Setting::new("remote", Some(remote), "url", b"") };
                let is_hosts = self.config.settings.iter().any(|setting| setting.with_value(None) == url);
                let is_new = |change: &Change| matches!(&change.content, Content::Setting { new, .. } if !new.is_empty() && new.iter().flatten().all(|url| is_safe(url)));
                remote == b"." || is_hosts || own.get(&url).is_some_and(is_new) || is_safe(remote)
            }),
            ("branch", "merge" | "rebase" | "description" | "vscode-merge-base") => has_subsection,
            ("submodule", "active" | "branch") => true,
            ("core", "sparsecheckout" | "sparsecheckoutcone") | ("index", "sparse") | ("lfs", "repositoryformatversion") => !has_subsection,
            ("core", "repositoryformatversion") => values[..] == [Some(b"1".to_vec())],
            ("extensions", "worktreeconfig") => values[..] == [Some(b"true".to_vec())],
            // With that extension, git moves these two from the common file to the main worktree's own.
            ("core", "bare" | "worktree") if git_dir.host == self.paths.host => {
                let common = self.config.by_key().remove(key);
                match name {
                    "config" => values.is_empty() && common == Config::read(&git_dir.host.join("config.worktree"))?.by_key().remove(key),
                    _ => common.as_ref() == Some(values),
                }
            }
            _ => false,
        })
    }

    /// Whether the host's git can use `url` without running a program of the command's. A push runs
    /// the hooks of a local repository, so that must be out of the command's reach.
    fn is_safe_url(&self, url: &[u8], work_tree: &Path) -> bool {
        let (start, context) = (
            url.split(|&byte| byte == b'/').next().unwrap_or_default(),
            self.pass.context,
        );
        let path = match url.strip_prefix(b"file://") {
            _ if url.is_empty()
                || url.starts_with(b"-")
                || url.starts_with(b"~")
                || url.iter().any(u8::is_ascii_control) =>
            {
                return false;
            }
            Some(path) if path.starts_with(b"/") && !path.contains(&b'%') => path,
            _ if url[start.len()..].starts_with(b"//") && start.ends_with(b":") => {
                return ["https:", "http:", "ssh:", "git:", "git+ssh:"]
                    .iter()
                    .any(|scheme| scheme.as_bytes() == start);
            }
            // `HOST:PATH` is for ssh, and `NAME::ADDRESS` for a helper program.
            _ if start.contains(&b':') => return !start.windows(2).any(|pair| pair == b"::"),
            _ => url,
        };
        [
            path.to_vec(),
            [path.strip_suffix(b"/").unwrap_or(path), b".git"].concat(),
        ]
        .iter()
        .enumerate()
        .all(|(attempt, path)| {
            let Ok(found) = host_path::resolve_as_far_as_it_exists(&work_tree.join(path_of(path)))
            else {
                return false;
            };
            let is_fixed = |path: &Path| {
                !context.trees.can_write(path)
                    || context.trees.has_writable_root(path)
                    || path == work_tree
            };
            let is_protected = |path: &Path| context.git_dirs.iter().any(|git_dir| git_dir == path);
            // Git tries the name with `.git` added only if the name itself is no repository.
            let is_moot = attempt == 1 && is_protected(&found.real.with_extension("").join(".git"));
            let mut way = found.links.iter().map(|link| &link.path).chain(&found.left);
            way.all(|path| is_fixed(path) && !path.starts_with("/proc"))
                && !found.real.starts_with("/proc")
                && (is_moot
                    || !context.trees.can_write(&found.real)
                    || is_protected(&found.real)
                    || is_protected(&found.real.join(".git")))
        })
    }
}

/// Gives some keys in the host's `file` other values. Its comments, its mode and the rest stay.
pub(crate) fn edit_file(
    file: &Path,
    edits: &[(Key, Values)],
    staging: &StagingLog,
) -> io::Result<()> {
    let (before, status) = (files::read(file, LARGEST_TEXT)?, files::status(file)?);
    let mut content = before.clone().unwrap_or_default();
    let present = Config::parse(&content)
        .ok_or_else(|| files::damaged(file))?
        .by_key();
    // `git remote rename` moves a URL that the command has seen without its login.
    let replaced = Vec::from_iter(
        edits
            .iter()
            .filter_map(|(key, _)| present.get(key))
            .flatten()
            .flatten(),
    );
    let with_login = |value: &Vec<u8>| {
        replaced
            .iter()
            .copied()
            .find(|original| without_logins(original) == *value)
            .unwrap_or(value)
            .clone()
    };
    for (key, values) in edits {
        let values = values
            .iter()
            .map(|value| value.as_ref().map(with_login))
            .collect();
        content = config::edit(&content, key, &values).ok_or_else(|| files::damaged(file))?;
    }
    let draft = Draft::holding(file, 0o666, &content)?;
    status.map_or(Ok(()), |found| {
        draft.file.set_permissions(PermissionsExt::from_mode(
            found.permissions().mode() & 0o777,
        ))
    })?;
    draft
        .file
        .sync_data()
        .map_err(|error| files::error_at(file, error))?;
    let lock = staging.lock(file, draft)?;
    if files::read(file, LARGEST_TEXT)? == before {
        lock.commit()
    } else {
        Err(files::busy(file))
    }
}
