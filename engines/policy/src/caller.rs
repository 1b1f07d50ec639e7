//! Who is asking: the user, their directories and their environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, is_within};

use crate::Error;
use crate::trust::Records;

#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub user: OsString,
    pub group: OsString,
    /// Absolute, but it may not exist.
    pub home: PathBuf,
    /// The home that /etc/passwd gives.
    pub account_home: Option<PathBuf>,
    /// The shell that /etc/passwd gives.
    pub account_shell: Option<PathBuf>,
    /// A real path.
    pub current_directory: PathBuf,
    /// Gets each line that the user should read, as soon as it is known. It is also called from
    /// other threads. By default it does nothing. The watcher, which is a process of its own, writes
    /// to standard error instead.
    pub notify: fn(&str),
    /// Borrowed, so that values which are not passed on are never copied.
    environment: Vec<(&'static OsStr, &'static OsStr)>,
}

impl Caller {
    /// This process's user, directory and environment.
    pub fn current() -> Result<Self, Error> {
        let directory = std::env::current_dir().map_err(Error::CurrentDirectory)?;
        Self::new(directory, orka_host::program::environment())
    }

    /// As [`Caller::current`], with the real path `directory` as the project.
    pub fn in_directory(directory: PathBuf, notify: fn(&str)) -> Result<Self, Error> {
        Ok(Self {
            notify,
            ..Self::new(directory, orka_host::program::environment())?
        })
    }

    /// This process's user in the real path `current_directory`. The variables also say where the home and our own files are.
    pub fn new(
        current_directory: PathBuf,
        environment: Vec<(&'static OsStr, &'static OsStr)>,
    ) -> Result<Self, Error> {
        let (uid, gid) = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        let mut caller = Self {
            uid,
            gid,
            user: format!("user{uid}").into(),
            group: OsString::new(),
            home: PathBuf::new(),
            account_home: None,
            account_shell: None,
            current_directory,
            notify: |_| {},
            environment,
        };
        // The files are read directly: a static program cannot load the C library's name services,
        // and their users are known here by what the login put in the environment.
        let account = database_entry("/etc/passwd", uid)?;
        let from_login = ["USER", "LOGNAME"]
            .into_iter()
            .filter_map(|name| caller.variable(name));
        let mut names = account
            .first()
            .map(OsString::as_os_str)
            .into_iter()
            .chain(from_login.filter(|&name| name != "root" || uid == 0));
        if let Some(name) = names.find(|name| fits_in_database(name)) {
            caller.user = name.to_owned();
        }
        caller.group = database_entry("/etc/group", gid)?
            .into_iter()
            .next()
            .unwrap_or_else(|| caller.user.clone());
        caller.account_shell = account
            .get(6)
            .map(PathBuf::from)
            .filter(|shell| shell.is_absolute());
        caller.account_home = account
            .get(5)
            .map(PathBuf::from)
            .filter(|home| home.is_absolute());
        let home = caller
            .variable("HOME")
            .map(Path::new)
            .filter(|home| home.is_absolute())
            .or(caller.account_home.as_deref());
        caller.home = home.map_or_else(
            || Path::new("/home").join(&caller.user),
            |home| home.components().collect(),
        );
        Ok(caller)
    }

    /// Makes `directory` the project, unless a link on the way to it may be a sandbox's.
    pub fn work_in(&mut self, directory: &Path) -> Result<(), Error> {
        self.current_directory = self.find(directory)?.real;
        Ok(())
    }

    /// Finds a path that the user named. A link that a sandbox may have planted could lead anywhere,
    /// so it is followed only within its own directory.
    pub fn find(&self, path: &Path) -> Result<Resolved, Error> {
        let found = host_path::resolve(&self.current_directory.join(path));
        let found = found.map_err(|source| Error::Share {
            path: path.to_owned(),
            source,
        })?;
        self.refuse_planted(path, found)
    }

    /// The check that [`Caller::find`] makes, for a `path` that has been resolved to `found`.
    pub fn refuse_planted(&self, path: &Path, found: Resolved) -> Result<Resolved, Error> {
        let records = self.records();
        let leads_away = |link: &Path| {
            !link
                .parent()
                .is_some_and(|directory| is_within(&found.real, directory))
        };
        match found
            .links
            .iter()
            .find(|link| leads_away(&link.path) && records.suspects(&link.path))
        {
            Some(link) => Err(Error::PlantedLink {
                path: path.to_owned(),
                link: link.path.clone(),
                target: found.real,
            }),
            None => Ok(found),
        }
    }

    pub fn variable(&self, name: impl AsRef<OsStr>) -> Option<&'static OsStr> {
        self.variables()
            .find(|(other, _)| *other == name.as_ref())
            .map(|(_, value)| value)
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static OsStr, &'static OsStr)> {
        self.environment.iter().copied()
    }

    pub fn config_home(&self) -> PathBuf {
        self.base_directory("XDG_CONFIG_HOME", ".config")
    }

    pub fn cache_home(&self) -> PathBuf {
        self.base_directory("XDG_CACHE_HOME", ".cache")
    }

    pub fn data_directory(&self) -> PathBuf {
        self.base_directory("XDG_DATA_HOME", ".local/share")
            .join("orka")
    }

    pub fn state_directory(&self) -> PathBuf {
        self.base_directory("XDG_STATE_HOME", ".local/state")
            .join("orka")
    }

    pub fn records(&self) -> Records {
        Records::new(self.state_directory())
    }

    /// The XDG specification has a relative or empty value ignored.
    fn base_directory(&self, variable: &str, default: &str) -> PathBuf {
        let chosen = self
            .variable(variable)
            .map(Path::new)
            .filter(|path| path.is_absolute());
        chosen.map_or_else(|| self.home.join(default), Path::to_owned)
    }
}

/// Whether `text` can be a field of passwd(5) or group(5).
pub fn fits_in_database(text: &OsStr) -> bool {
    !text.is_empty() && !text.as_bytes().iter().any(|byte| b":\n".contains(byte))
}

/// The fields of the line for `id` in a passwd(5) or group(5) file; none if there is no such line.
fn database_entry(file: &str, id: u32) -> Result<Vec<OsString>, Error> {
    let content = host_path::if_reachable(Path::new(file), std::fs::read(file))?;
    let (content, id) = (content.unwrap_or_default(), id.to_string());
    let mut lines = content
        .split(|&byte| byte == b'\n')
        .map(|line| line.split(|&byte| byte == b':'));
    let line = lines.find(|fields| fields.clone().nth(2) == Some(id.as_bytes()));
    let fields = line.into_iter().flatten();
    Ok(fields
        .map(|field| OsStr::from_bytes(field).to_owned())
        .collect())
}
