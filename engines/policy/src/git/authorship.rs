//! Which of a repository's settings on the host are the user's, and which a sandbox has put there.
//!
//! The user's credentials go to the remotes that the host's configuration names, and it also names
//! programs to run. A command has two ways to write there. A remote that it adds is delivered, and
//! a repository that it creates is wholly its own work. Git replaces the file at every change, so
//! its times do not tell this for long. It is therefore recorded:
//!
//! ```text
//! git-authors-v1/REPOSITORY/
//!     config      `user` or `sandbox`: who wrote the settings that we first saw
//!     url-HASH    a URL that a sandbox has added
//! ```
//!
//! `REPOSITORY` stands for the inode of the git directory, so the records survive a rename.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::format::config::{Config, Setting};
use super::repository::{self, Repository};
use super::settings::without_logins;
use crate::files;
use crate::files::record::Name;
use crate::trust::Records;

const DIRECTORY: &str = "git-authors-v1";
const USER: &[u8] = b"user";
const SANDBOX: &[u8] = b"sandbox";

/// The records of one git directory.
#[derive(Debug)]
pub struct Authorship {
    git_dir: PathBuf,
    directory: PathBuf,
    records: Records,
}

impl Authorship {
    /// `git_dir` is the real path of the directory that holds `config`.
    pub(crate) fn of(git_dir: &Path, records: &Records) -> io::Result<Self> {
        let identity = files::status(git_dir)?
            .map(|found| [found.ino(), files::birth_time(&found) as u64].map(u64::to_be_bytes));
        let name = Name::of(identity.unwrap_or_default().as_flattened()).finish();
        Ok(Self {
            git_dir: git_dir.to_owned(),
            directory: files::real_path(records.directory())?
                .join(DIRECTORY)
                .join(name),
            records: records.clone(),
        })
    }

    /// As [`Authorship::of`], but `None` if the repository's `store` is a temporary one, which leaves
    /// no records.
    pub(crate) fn if_lasting(
        git_dir: &Path,
        store: &Path,
        records: &Records,
    ) -> io::Result<Option<Self>> {
        let is_lasting = store.starts_with(files::real_path(records.directory())?);
        is_lasting.then(|| Self::of(git_dir, records)).transpose()
    }

    fn url_record(&self, url: &[u8]) -> PathBuf {
        let name = Name::of(url).finish();
        self.directory.join(format!("url-{name}"))
    }

    fn write(&self, record: &Path, content: &[u8]) -> io::Result<()> {
        files::make_own_directory(&self.directory)?;
        files::replace(record, content)
    }

    /// Whether a sandbox may have written any setting at all.
    pub fn is_config_suspect(&self) -> io::Result<bool> {
        Ok(match files::read(&self.directory.join("config"), 100)? {
            Some(author) => author != USER,
            None => self.records.may_have_planted(&self.git_dir.join("config")),
        })
    }

    pub fn is_url_suspect(&self, url: &[u8]) -> io::Result<bool> {
        files::exists(&self.url_record(url))
    }

    /// Keeps the verdict of [`Authorship::is_config_suspect`]. Call it when commands start to get a
    /// private copy, after which the file's times no longer point at them.
    pub(crate) fn settle(&self) -> io::Result<()> {
        let record = self.directory.join("config");
        match files::exists(&record)? {
            true => Ok(()),
            false if self.is_config_suspect()? => self.write(&record, SANDBOX),
            false => self.write(&record, USER),
        }
    }

    /// Notes that the settings have changed while a command could write to them directly.
    pub(crate) fn suspect_config(&self) -> io::Result<()> {
        self.write(&self.directory.join("config"), SANDBOX)
    }

    /// Call it before the host gets the URL.
    pub(crate) fn suspect_url(&self, url: &[u8]) -> io::Result<()> {
        self.write(&self.url_record(url), url)
    }

    /// Takes the settings for the user's, and returns the URLs in them that were suspect.
    fn approve(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut urls = Vec::new();
        let is_all_suspect = self.is_config_suspect()?;
        for setting in Config::read(&self.git_dir.join("config"))?.settings {
            if let Some(url) = setting.remote_url()
                && (is_all_suspect || self.is_url_suspect(url)?)
            {
                urls.push(url.to_vec());
            }
        }
        // A URL that the user has removed has not been read, and stays suspect.
        for url in &urls {
            files::remove(&self.url_record(url))?;
        }
        self.write(&self.directory.join("config"), USER)?;
        Ok(urls)
    }
}

impl Setting {
    /// The value, if it is the URL of a remote or of a submodule.
    pub(crate) fn remote_url(&self) -> Option<&[u8]> {
        let is_url = matches!(
            (&*self.section, &*self.key),
            ("remote" | "submodule", "url" | "pushurl")
        );
        self.value.as_deref().filter(|_| is_url)
    }
}

/// The repository whose work tree a job's project is in.
#[derive(Debug)]
pub struct ProjectRepository {
    pub git_dir: PathBuf,
    /// The file with its settings.
    pub config: PathBuf,
    pub authorship: Authorship,
    pub submodules: Vec<Submodule>,
}

#[derive(Debug)]
pub struct Submodule {
    /// The names and values of its settings, as `git config --list` gives them.
    pub settings: Vec<(Vec<u8>, Vec<u8>)>,
    pub authorship: Authorship,
}

impl ProjectRepository {
    /// `None` if a command may have pointed the work tree at the git directory of another.
    pub(crate) fn of(found: &Repository, records: &Records) -> io::Result<Option<Self>> {
        let entry = found.work_tree.join(".git");
        if ![&entry, &found.work_tree].contains(&&found.git_dir)
            && !found.names_work_tree()?
            && records.may_have_planted(&entry)
        {
            return Ok(None);
        }
        let (mut submodules, mut pending) = (Vec::new(), vec![found.git_dir.clone()]);
        while let Some(outer) = pending.pop() {
            for git_dir in repository::modules(&outer, &mut |_| {})? {
                let settings = Config::read_if_usable(&git_dir.join("config"))?.settings;
                let pair = |setting: Setting| Some((setting.name(), setting.value?));
                submodules.push(Submodule {
                    settings: settings.into_iter().filter_map(pair).collect(),
                    authorship: Authorship::of(&git_dir, records)?,
                });
                pending.push(git_dir);
            }
        }
        Ok(Some(Self {
            git_dir: found.git_dir.clone(),
            config: found.common_dir.join("config"),
            authorship: Authorship::of(&found.common_dir, records)?,
            submodules,
        }))
    }

    /// The repository whose work tree has the real path `directory`.
    pub fn around(directory: &Path, records: &Records) -> io::Result<Option<Self>> {
        let mut found = directory.ancestors().map(Repository::of);
        match found.find_map(Result::transpose).transpose()? {
            Some(found) => Self::of(&found, records),
            None => Ok(None),
        }
    }

    /// Takes its settings and its submodules' for the user's. Returns the URLs that were suspect,
    /// without their logins.
    pub fn approve(&self) -> io::Result<Vec<Vec<u8>>> {
        let inner = self.submodules.iter().map(|module| &module.authorship);
        let mut urls = self.authorship.approve()?;
        for authorship in inner {
            urls.extend(authorship.approve()?);
        }
        let mut urls = Vec::from_iter(urls.iter().map(|url| without_logins(url)));
        urls.sort();
        urls.dedup();
        Ok(urls)
    }
}
