//! The git directories of submodules, which lie in their parent's and are repositories of their own.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::{below, is_within};

use super::{GitDir, Repo};
use crate::files::{self, Stamps, bytes_of};
use crate::git::format::config::{Config, Setting};
use crate::git::format::refs;
use crate::git::format::tree::is_forbidden_name;
use crate::git::repository::{self, Repository};

/// The settings that git needs to read a repository at all.
const FORMAT_SETTINGS: [(&str, &str); 10] = [
    ("core", "repositoryformatversion"),
    ("core", "filemode"),
    ("core", "bare"),
    ("core", "logallrefupdates"),
    ("core", "symlinks"),
    ("core", "ignorecase"),
    ("core", "precomposeunicode"),
    ("extensions", "objectformat"),
    ("extensions", "refstorage"),
    ("extensions", "partialclone"),
];

impl<'a> Repo<'a> {
    /// The submodules of `git_dir`. One that the command has cloned is created on the host. None is
    /// ever removed there.
    pub(super) fn modules(
        &mut self,
        git_dir: &GitDir,
        stamps: &mut Stamps,
    ) -> io::Result<Vec<Repo<'a>>> {
        let Some(outer) = &git_dir.work_tree else {
            return Ok(Vec::new());
        };
        let mut names = BTreeSet::new();
        for side in [&git_dir.host, &git_dir.private] {
            let found = repository::modules(side, &mut |directory| stamps.add_nearest(directory))?;
            names.extend(
                found
                    .iter()
                    .filter_map(|module| below(module, side))
                    .map(Path::to_owned),
            );
        }
        let mut modules = Vec::new();
        for name in names {
            let paired = self.pair_module(git_dir, outer, &name, stamps);
            modules.extend(self.pass.attempt(paired).flatten());
        }
        Ok(modules)
    }

    fn pair_module(
        &mut self,
        git_dir: &GitDir,
        outer: &Path,
        name: &Path,
        stamps: &mut Stamps,
    ) -> io::Result<Option<Repo<'a>>> {
        let (host, private) = (git_dir.host.join(name), git_dir.private.join(name));
        if !files::exists(&host.join("config"))? {
            stamps.add(&private);
            if files::exists(&self.bases(&host))? {
                // The host has removed it.
                return files::remove_tree(&private)
                    .and_then(|()| self.forget(&host))
                    .map(|()| None);
            } else if !(git_dir.is_writable
                && self.start_module(git_dir, outer, &host, &private)?)
            {
                return Ok(None);
            }
        }
        let module = Repository::module(outer, &git_dir.host, host.clone())?;
        let is_writable =
            git_dir.is_writable && self.pass.context.trees.can_write(&module.work_tree);
        Repo::open(
            self.copy,
            self.layout,
            self.pass,
            host,
            vec![module.work_tree],
            is_writable,
        )
        .map(Some)
    }

    /// Makes an empty repository at `host` for the one at `private`, whose data is then delivered
    /// like any other. Returns false if the clone is unfinished or is not a proper submodule.
    fn start_module(
        &self,
        git_dir: &GitDir,
        outer: &Path,
        host: &Path,
        private: &Path,
    ) -> io::Result<bool> {
        let config = Config::read_if_usable(&private.join("config"))?;
        // Git sets this when the clone is whole.
        let Some(named) = config.value("core", "worktree") else {
            return Ok(false);
        };
        let work_tree = files::normalize(&host.join(files::path_of(named)));
        let is_plain = |inner: &Path| {
            inner != ""
                && !inner
                    .iter()
                    .any(|part| is_forbidden_name(part.as_encoded_bytes()))
        };
        let modules = git_dir.host.join("modules");
        // A name such as `a/hooks` would put the command's files in another module's directory.
        let parents: Vec<PathBuf> = host
            .ancestors()
            .skip(1)
            .take_while(|parent| is_within(parent, &modules))
            .map(|parent| parent.join("config"))
            .collect();
        let is_started = files::list(host)?.iter().all(|(path, _)| {
            ["objects", "refs", "reftable", "HEAD"]
                .iter()
                .any(|name| path.ends_with(name))
        });
        if !below(&work_tree, outer).is_some_and(is_plain)
            || !is_started
            || parents.iter().any(|config| config.is_file())
        {
            return Ok(false);
        }
        let is_word = |setting: &&Setting| {
            setting
                .value
                .as_ref()
                .is_some_and(|value| value.iter().all(u8::is_ascii_alphanumeric))
        };
        let formats = FORMAT_SETTINGS
            .iter()
            .filter_map(|(section, key)| config.last(section, key))
            .filter(is_word);
        let mut settings = Vec::from_iter(formats.cloned());
        // Write the path anew, so that it passes through no directory that the command could
        // replace with a link.
        let common = host
            .ancestors()
            .find(|ancestor| is_within(&work_tree, ancestor))
            .unwrap_or(host);
        let up: PathBuf = below(host, common)
            .into_iter()
            .flatten()
            .map(|_| "..")
            .collect();
        let relative = up.join(below(&work_tree, common).unwrap_or(&work_tree));
        settings.insert(
            settings.partition_point(|setting| setting.section == "core"),
            Setting::new("core", None, "worktree", bytes_of(&relative)),
        );

        ["objects/pack", "objects/info"]
            .iter()
            .try_for_each(|name| files::make_directory(&host.join(name)).map(drop))?;
        refs::initialize(host, refs::uses_reftable(private)?)?;
        files::replace(&host.join("config"), &Config::from_iter(settings).render())?;
        Ok(true)
    }
}
