//! The user's own git configuration, as the sandbox gets it: all of it but the credentials.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use orka_host::host_path::{Resolved, is_within};
use orka_host::{Printable, user_file};

use super::format::config::{Config, DEEPEST_INCLUDE, Setting};
use super::repository::Repository;
use super::shadow_rules;
use crate::Caller;
use crate::files::{self, LARGEST_TEXT, bytes_of};
use crate::shadow::Shadows;

/// Where the copies of the files that the configuration names show.
const COPIES: &str = "/run/orka/git";
const MOST_FILES: usize = 1000;

/// Settings that name a file for git to read, with the name that git tries by default in its
/// directory in `XDG_CONFIG_HOME`.
const FILE_SETTINGS: [(&str, &str, &str); 6] = [
    ("core", "excludesfile", "ignore"),
    ("core", "attributesfile", "attributes"),
    ("commit", "template", ""),
    ("blame", "ignorerevsfile", ""),
    ("diff", "orderfile", ""),
    ("mailmap", "file", ""),
];

/// What an engine has to show for git to find the user's configuration.
#[derive(Debug, Default)]
pub struct UserFiles {
    /// The content of the system-wide file and of the user's. Either may be empty.
    pub system: Vec<u8>,
    pub global: Vec<u8>,
    /// Further files, each with its place in the sandbox.
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    /// Directories of hooks and templates, to show read-only at their own places.
    pub directories: Vec<Resolved>,
    pub(crate) signs_commits: bool,
    pub(crate) notices: Vec<String>,
}

pub(crate) struct UserConfig<'a> {
    home: &'a Path,
    /// The project, if it shows at another place than the one that conditions name.
    moved_project: Option<&'a Repository>,
    shadows: &'a Shadows,
    can_sign: bool,
    result: UserFiles,
    /// Rules to add to the user's own ignore and attributes files.
    rules: &'a shadow_rules::ShadowRules,
    /// The host's files that exist or are included.
    files: Vec<PathBuf>,
    /// Every `core.hooksPath`, whatever the condition that it is included under.
    hooks: Vec<Setting>,
}

impl<'a> UserConfig<'a> {
    /// Returns what to show, the host's files that git reads, and the settings that name hooks.
    /// `extra` goes at the end of the system-wide file.
    pub(crate) fn read(
        caller: &'a Caller,
        moved_project: Option<&'a Repository>,
        shadows: &'a Shadows,
        rules: &'a shadow_rules::ShadowRules,
        extra: &[Setting],
        can_sign: bool,
    ) -> io::Result<(UserFiles, Vec<PathBuf>, Vec<Setting>)> {
        let (result, files, hooks) = Default::default();
        let mut config = Self {
            home: &caller.home,
            moved_project,
            shadows,
            rules,
            can_sign,
            result,
            files,
            hooks,
        };
        let (mut system, mut global) = (Config::default(), Config::default());
        let own = caller.config_home().join("git");
        let has_own = own.is_dir();
        for (section, key, name) in FILE_SETTINGS
            .into_iter()
            .filter(|(.., name)| !name.is_empty())
        {
            if has_own || !rules.are_empty() {
                let default = Setting::new(section, None, key, bytes_of(&own.join(name)));
                system
                    .settings
                    .extend(config.with_copy(&default, &own.join(name))?);
            }
        }
        if let Some(file) = system_file(caller) {
            system.settings.extend(config.add(file, 0)?.settings);
        }
        for file in global_files(caller, has_own) {
            global.settings.extend(config.add(&file, 0)?.settings);
        }
        system.settings.extend_from_slice(extra);
        (config.result.system, config.result.global) = (system.render(), global.render());
        Ok((config.result, config.files, config.hooks))
    }

    /// Follows links, which people use for their configuration.
    pub(crate) fn content_of(file: &Path) -> io::Result<Option<Vec<u8>>> {
        let read =
            user_file::read(file, LARGEST_TEXT).map_err(|error| files::error_at(file, error));
        Ok(files::usable(read)?.map(|(content, _)| content))
    }

    /// The settings in `file`, as the sandbox gets them.
    fn add(&mut self, file: &Path, depth: usize) -> io::Result<Config> {
        let (content, home) = (Self::content_of(file)?, self.home);
        self.files
            .extend((content.is_some() || depth > 0).then(|| file.to_owned()));
        let mut settings = Vec::new();
        let parsed = Config::parse(&content.unwrap_or_default());
        self.result.notices.extend(parsed.is_none().then(|| format!("{0} has a line that git cannot read, so none of its settings apply; to find it, run: git config --list --file {0}", Printable(file))));
        for setting in parsed.unwrap_or_default().without_credentials().settings {
            let path = setting
                .path(Path::new(""), home)
                .filter(|path| path.is_absolute());
            if let Some(included) = setting.included(file, home) {
                if depth < DEEPEST_INCLUDE && self.files.len() < MOST_FILES {
                    let inner = self.add(&included, depth + 1)?;
                    settings.extend(self.include(&setting, file, inner));
                }
            } else if setting.needs_missing_key(self.can_sign) {
                // The key is a credential, and without it git would refuse to commit.
                self.result.signs_commits |= setting.section == "commit" && setting.is_true();
            } else if setting.is("core", "hookspath") || setting.is("init", "templatedir") {
                self.hooks
                    .extend(setting.is("core", "hookspath").then(|| setting.clone()));
                let found = path.as_deref().map(files::resolve).transpose()?.flatten();
                let found =
                    found.filter(|found| found.real.is_dir() && !is_within(home, &found.real));
                // By its real path, since not every engine can make the links on the way.
                let real = found
                    .as_ref()
                    .map(|found| setting.with_value(Some(bytes_of(&found.real).to_vec())));
                settings.push(real.unwrap_or(setting));
                self.result.directories.extend(found);
            } else if let Some(path) = path.filter(|_| {
                FILE_SETTINGS
                    .iter()
                    .any(|(section, key, _)| setting.is(section, key))
            }) {
                settings.push(self.with_copy(&setting, &path)?.unwrap_or(setting));
            } else {
                settings.push(setting);
            }
        }
        Ok(Config::from_iter(settings))
    }

    /// What takes the place of `setting` in `file`, which includes the settings `inner`.
    fn include(&mut self, setting: &Setting, file: &Path, inner: Config) -> Vec<Setting> {
        let Some(condition) = &setting.subsection else {
            return inner.settings;
        };
        let (home, mut include) = (self.home, self.copy(setting, inner.render()));
        let mut parts = condition.splitn(2, |&byte| byte == b':');
        if let (Some(kind @ (b"gitdir" | b"gitdir/i")), Some(pattern)) =
            (parts.next(), parts.next())
        {
            include.subsection = Some([kind, b":", &whole_pattern(pattern, file, home)].concat());
        }
        match self.moved_project {
            Some(project) if meets_condition(condition, file, home, project) => inner.settings,
            _ => vec![include],
        }
    }

    /// `setting` with the path of a copy of `file`; `None` if there is nothing to copy.
    fn with_copy(&mut self, setting: &Setting, file: &Path) -> io::Result<Option<Setting>> {
        let found = files::exists(file)?
            .then(|| files::resolve(file))
            .transpose()?
            .flatten();
        let found = found.filter(|found| self.shadows.covering(&found.real).is_none());
        let mut content = found
            .map(|found| Self::content_of(&found.real))
            .transpose()?
            .flatten();
        let ours = match &*setting.key {
            "excludesfile" => self.rules.exclusions(),
            "attributesfile" => self.rules.attributes(),
            _ => Vec::new(),
        };
        if !ours.is_empty() {
            content
                .get_or_insert_default()
                .extend([b"\n", &ours[..]].concat());
        }
        Ok(content.map(|content| self.copy(setting, content)))
    }

    fn copy(&mut self, setting: &Setting, content: Vec<u8>) -> Setting {
        let path = Path::new(COPIES).join(format!("{}-{}", setting.key, self.result.copies.len()));
        let setting = setting.with_value(Some(bytes_of(&path).to_vec()));
        self.result.copies.push((path, content));
        setting
    }
}

/// The settings that the host's git obeys in `repository`, or outside any, in rising precedence.
/// Of the conditional includes, only those with a `gitdir` condition can count.
pub(crate) fn host_config(caller: &Caller, repository: Option<&Repository>) -> io::Result<Config> {
    let add = |file: &Path, depth: usize, pending: &mut Vec<(Setting, PathBuf, usize)>| {
        let parsed = Config::parse(&UserConfig::content_of(file)?.unwrap_or_default());
        let settings = parsed.unwrap_or_default().settings.into_iter().rev();
        pending.extend(settings.map(|setting| (setting, file.to_owned(), depth)));
        io::Result::Ok(())
    };
    let mut files = Vec::from_iter(system_file(caller).map(Path::to_owned));
    files.extend(global_files(caller, true));
    files.extend(repository.map(|own| own.common_dir.join("config")));
    files.extend(repository.map(|own| own.git_dir.join("config.worktree")));
    let (mut pending, mut settings, mut budget) = (Vec::new(), Vec::new(), 0..MOST_FILES);
    for file in files.iter().rev() {
        add(file, 0, &mut pending)?;
    }
    while let Some((setting, file, depth)) = pending.pop() {
        let Some(included) = setting.included(&file, &caller.home) else {
            settings.push(setting);
            continue;
        };
        let applies = setting.subsection.as_ref().is_none_or(|condition| {
            repository.is_some_and(|own| meets_condition(condition, &file, &caller.home, own))
        });
        if applies && depth < DEEPEST_INCLUDE && budget.next().is_some() {
            add(&included, depth + 1, &mut pending)?;
        }
    }
    Ok(Config::from_iter(settings))
}

/// The user's own configuration files. `has_own` says whether git has a directory in `XDG_CONFIG_HOME`.
fn global_files(caller: &Caller, has_own: bool) -> impl Iterator<Item = PathBuf> {
    let files = match caller.variable("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file.into()],
        None => has_own
            .then(|| caller.config_home().join("git/config"))
            .into_iter()
            .chain([caller.home.join(".gitconfig")])
            .collect(),
    };
    files.into_iter().filter(|file| file.is_absolute())
}

/// The system-wide configuration file, unless the caller has told git to skip it.
fn system_file(caller: &Caller) -> Option<&Path> {
    let is_true = |value: &OsStr| !["", "0", "false"].iter().any(|no| value == *no);
    let is_skipped = caller.variable("GIT_CONFIG_NOSYSTEM").is_some_and(is_true);
    let file = caller.variable("GIT_CONFIG_SYSTEM");
    (!is_skipped).then_some(file.map_or(Path::new("/etc/gitconfig"), Path::new))
}

/// The pattern of a `gitdir` condition in `file`, with the directory that `~` or `.` stands for.
fn whole_pattern(pattern: &[u8], file: &Path, home: &Path) -> Vec<u8> {
    let real = |path: &Path| bytes_of(&path.canonicalize().unwrap_or_default()).to_vec();
    match pattern {
        [b'~', rest @ ..] => [&real(home), rest].concat(),
        [b'.', b'/', rest @ ..] => [&real(file.parent().unwrap_or(file)), &b"/"[..], rest].concat(),
        [b'/', ..] => pattern.to_vec(),
        _ => [b"**/", pattern].concat(),
    }
}

/// Whether `condition` in `file` is a `gitdir` condition that `project` meets.
fn meets_condition(condition: &[u8], file: &Path, home: &Path, project: &Repository) -> bool {
    let any_case = condition.strip_prefix(b"gitdir/i:");
    let Some(pattern) = any_case.or(condition.strip_prefix(b"gitdir:")) else {
        return false;
    };
    let mut pattern = whole_pattern(pattern, file, home);
    if pattern.ends_with(b"/") {
        pattern.extend(b"**");
    }
    let git_dir = bytes_of(&project.git_dir);
    match any_case {
        Some(_) => matches_glob(&pattern.to_ascii_lowercase(), &git_dir.to_ascii_lowercase()),
        None => matches_glob(&pattern, git_dir),
    }
}

/// Matches `*`, `**` and `?`. Compiling a glob library's matcher would take a tenth of a launch.
fn matches_glob(pattern: &[u8], text: &[u8]) -> bool {
    match pattern {
        [] => text.is_empty(),
        [b'*', b'*', rest @ ..] => {
            rest.strip_prefix(b"/")
                .is_some_and(|rest| matches_glob(rest, text))
                || (0..=text.len()).any(|skipped| matches_glob(rest, &text[skipped..]))
        }
        [b'*', rest @ ..] => {
            let name = text
                .iter()
                .position(|&byte| byte == b'/')
                .unwrap_or(text.len());
            (0..=name).any(|skipped| matches_glob(rest, &text[skipped..]))
        }
        [wanted, rest @ ..] => text.split_first().is_some_and(|(byte, text)| {
            (byte == wanted || *wanted == b'?' && *byte != b'/') && matches_glob(rest, text)
        }),
    }
}
