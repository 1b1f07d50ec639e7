//! Git's settings as the host's git sees them, without those that a sandbox may have written.
//!
//! The user's git is asked, since it alone knows where its files are and which includes apply. It
//! runs no other program to answer.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use orka_host::{Printable, describe};
use orka_policy::git::ProjectRepository;

use crate::logins::error::Error;
use crate::logins::host_programs::{self, HostPrograms};

/// Names and values, in git's order. A name's section and key are in lower case.
pub(super) type Settings = Vec<(Vec<u8>, Vec<u8>)>;

pub(super) struct HostConfig<'a> {
    pub(super) programs: &'a HostPrograms,
    /// `None` if there is none, or its settings cannot be trusted.
    pub(super) repository: Option<ProjectRepository>,
    pub(super) settings: Settings,
}

impl<'a> HostConfig<'a> {
    pub(super) fn read(
        programs: &'a HostPrograms,
        repository: Option<ProjectRepository>,
    ) -> Result<Self, Error> {
        let caller = &programs.caller;
        if let Some(found) = &repository {
            let config = Printable(&found.config);
            let objection = if found.authorship.is_config_suspect()? {
                Some("a sandbox may have written it; read it, then run: orka-run trust --remotes")
            } else if found
                .config
                .metadata()
                .is_ok_and(|file| file.uid() != caller.uid)
                && !Self::read(programs, None)?.is_declared_safe(&found.config)
            {
                Some(
                    "it is another user's; if you trust them, add the repository to safe.directory",
                )
            } else {
                None
            };
            if let Some(objection) = objection {
                (caller.notify)(&format!(
                    "no remote or key in {config} is used with your credentials, because {objection}"
                ));
                return Self::read(programs, None);
            }
        }
        let mut config = Self {
            programs,
            repository,
            settings: Vec::new(),
        };
        config.settings = config.list()?;
        Ok(config)
    }

    /// Whether `safe.directory` covers the repository that has the file `config`.
    fn is_declared_safe(&self, config: &Path) -> bool {
        self.values("safe.directory").any(|value| {
            let path = self.programs.path(value);
            let is_below =
                value.ends_with(b"/*") && path.parent().is_some_and(|top| config.starts_with(top));
            value == b"*" || is_below || config.ancestors().take(3).any(|own| own == path)
        })
    }

    fn list(&self) -> Result<Settings, Error> {
        let mut git = self.git();
        git.args(["config", "--list", "--null", "--show-origin"]);
        let output = host_programs::run(&mut git, b"", None)
            .map_err(|error| Error::Git(format!("cannot run git: {}", describe(&error))))?;
        if output.status != 0 {
            let message = OsStr::from_bytes(output.stderr.trim_ascii());
            return Err(Error::Git(Printable(message).to_string()));
        }
        let (mut fields, mut settings) = (output.stdout.split(|&byte| byte == 0), Vec::new());
        let mut checked = None;
        while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
            if checked.replace(origin) != Some(origin)
                && let Some(file) = origin.strip_prefix(b"file:")
            {
                self.check_author(Path::new(OsStr::from_bytes(file)))?;
            }
            let mut parts = setting.splitn(2, |&byte| byte == b'\n').map(<[u8]>::to_vec);
            settings.push((
                parts.next().unwrap_or_default(),
                parts.next().unwrap_or(b"true".into()),
            ));
        }
        Ok(settings)
    }

    /// The git directory has records of its own. Other files, such as included ones, go by their times.
    fn check_author(&self, file: &Path) -> Result<(), Error> {
        let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        let common_dir = self
            .repository
            .as_ref()
            .and_then(|found| found.config.parent());
        let is_in_git_dir = common_dir.is_some_and(|directory| real.starts_with(directory));
        match !is_in_git_dir && self.programs.caller.records().may_have_planted(file) {
            true => Err(Error::Planted(real)),
            false => Ok(()),
        }
    }

    /// The host's git, with these settings.
    pub(super) fn git(&self) -> Command {
        let mut git = self.programs.command("git");
        git.envs(
            self.repository
                .iter()
                .map(|found| ("GIT_DIR", &found.git_dir)),
        );
        git
    }

    pub(super) fn values(&self, name: &'a str) -> impl Iterator<Item = &[u8]> {
        let named = self
            .settings
            .iter()
            .filter(move |(own, _)| own == name.as_bytes());
        named.map(|(_, value)| &value[..])
    }

    /// The value that counts, among the settings with one of these `names`, unless it is empty.
    pub(super) fn last(&self, names: &[&str]) -> Option<&[u8]> {
        let is_named = |own: &[u8]| names.iter().any(|name| own == name.as_bytes());
        let (_, value) = self.settings.iter().rfind(|(own, _)| is_named(own))?;
        Some(&value[..]).filter(|value| !value.is_empty())
    }
}

/// The subsections and values of the settings `section.*.key`.
pub(super) fn with_subsection<'a>(
    settings: &'a [(Vec<u8>, Vec<u8>)],
    section: &str,
    key: &str,
) -> Vec<(&'a [u8], &'a [u8])> {
    let (start, end) = (format!("{section}."), format!(".{key}"));
    let found = settings.iter().filter_map(|(name, value)| {
        let rest = name.strip_prefix(start.as_bytes())?;
        Some((rest.strip_suffix(end.as_bytes())?, &value[..]))
    });
    found.collect()
}
