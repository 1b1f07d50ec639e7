//! The settings that tools keep in the home, and the data that they download there.

use std::path::{Path, PathBuf};

use orka_host::user_file;

use super::finder::Finder;
use crate::credentials::settings_without_credentials;

pub(super) const LARGEST_FILE: u64 = 1024 * 1024;

/// Each is copied into the sandbox without its credentials. A path starts at the home, or at the
/// directory that [`Finder::locate_setting`] knows by that name. `*` is every file in a directory.
const FILES: &str = ".npmrc .yarnrc .yarnrc.yml .bunfig.toml CONFIG/pnpm/rc CONFIG/pnpm/config.yaml \
    .pip/pip.conf CONFIG/pip/pip.conf CONFIG/uv/uv.toml .condarc CARGO/config.toml CARGO/config CONFIG/go/env \
    .m2/settings.xml .m2/toolchains.xml GRADLE/gradle.properties GRADLE/init.gradle GRADLE/init.gradle.kts GRADLE/init.d/* \
    .inputrc .tool-versions CONFIG/mise/config.toml";

/// Variables that name a settings file elsewhere, each with where the sandbox gets the copy.
pub(super) const FILE_VARIABLES: [(&str, &str); 5] = [
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("npm_config_userconfig", ".npmrc"),
    ("PIP_CONFIG_FILE", ".config/pip/pip.conf"),
    ("UV_CONFIG_FILE", ".config/uv/uv.toml"),
    ("GOENV", ".config/go/env"),
];

/// Directories that hold only public data, and are shown read-only. Each has the variable that
/// moves it, its usual place, and whether the variable has to be set inside in any case.
pub(super) const DATA: [(&str, &str, bool); 4] = [
    ("TERMINFO", ".terminfo", false),
    ("PLAYWRIGHT_BROWSERS_PATH", "CACHE/ms-playwright", true),
    ("PUPPETEER_CACHE_DIR", ".cache/puppeteer", false),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", true),
];

/// What Debian's packages generate when they are installed, and cannot work without.
const GENERATED_DATA: &str = "/var/lib/aspell /var/lib/dictionaries-common /var/lib/dpkg /var/lib/ghc /var/lib/ghostscript /var/lib/texmf";

/// The further variables that the search depends on.
pub(super) const VARIABLES: [&str; 7] = [
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "GRADLE_USER_HOME",
    "JAVA_HOME",
    "SHELL",
];

impl Finder<'_> {
    fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.search
            .caller
            .variable(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    }

    /// Where the host has `name`, and where the sandbox gets it.
    fn locate_setting(&self, name: &str) -> (PathBuf, PathBuf) {
        let home = self.search.home;
        let (variable, usual, rest) = match name.split_once('/') {
            Some(("CONFIG", rest)) => ("XDG_CONFIG_HOME", ".config", rest),
            Some(("CACHE", rest)) => ("XDG_CACHE_HOME", ".cache", rest),
            Some(("GRADLE", rest)) => ("GRADLE_USER_HOME", ".gradle", rest),
            Some(("CARGO", rest)) => {
                return (
                    self.search.cargo_home().join(rest),
                    self.search.cargo_home().join(rest),
                );
            }
            _ => return (home.join(name), home.join(name)),
        };
        (
            self.path_in(variable)
                .unwrap_or(home.join(usual))
                .join(rest),
            home.join(usual).join(rest),
        )
    }

    pub(super) fn add_settings(&mut self) {
        for name in FILES.split_ascii_whitespace() {
            let (host, dest) = self.locate_setting(name.trim_end_matches("/*"));
            if name.ends_with('*') {
                for file in self.list(&host) {
                    self.copy_setting(&file, dest.join(file.file_name().unwrap_or_default()));
                }
            } else {
                self.copy_setting(&host, dest);
            }
        }
        for (variable, dest) in FILE_VARIABLES {
            self.path_in(variable)
                .inspect(|host| self.copy_setting(host, self.search.home.join(dest)));
        }
        for (variable, usual, is_always_set) in DATA {
            let chosen = self.path_in(variable);
            let directory = chosen
                .clone()
                .unwrap_or_else(|| self.locate_setting(usual).0);
            if self.show(&directory) && (chosen.is_some() || is_always_set) {
                self.found.set(variable, &directory);
            }
        }
        self.depend_on(Path::new("/var/lib"));
        for directory in GENERATED_DATA.split(' ').map(Path::new) {
            if self.is_directory(directory) {
                self.found.shown.push(directory.to_owned());
            }
        }
        // These are found through a variable, and need not be on `PATH`.
        let java = self.path_in("JAVA_HOME").map(|home| home.join("bin/java"));
        java.into_iter()
            .chain(self.path_in("SHELL"))
            .chain(self.search.caller.account_shell.clone())
            .for_each(|program| self.add_program(&program, &[]));
        // rustup's proxies, wherever they are installed, run the toolchains in its home.
        let rustup = self
            .path_in("RUSTUP_HOME")
            .unwrap_or(self.search.home.join(".rustup"));
        if self.has_program("rustup")
            && self.is_directory(&rustup.join("toolchains"))
            && self.show(&rustup)
        {
            self.found.set("RUSTUP_HOME", &rustup);
        }
        if self
            .found
            .variables
            .iter()
            .any(|(name, _)| name == "MISE_DATA_DIR")
        {
            // mise asks before it uses a project's settings, which can do no harm in here.
            self.found.set("MISE_TRUSTED_CONFIG_PATHS", Path::new("/"));
        }
    }

    pub(super) fn has_program(&self, name: &str) -> bool {
        self.path
            .iter()
            .any(|bin| self.status(&bin.join(name)).is_some())
    }

    fn copy_setting(&mut self, host: &Path, dest: PathBuf) {
        // A link that a sandbox has planted could lead to any file.
        let Some(file) = self
            .resolve(host)
            .filter(|file| file.links.is_empty() || !self.is_redirected(file))
        else {
            return;
        };
        self.depend_on(&file.real);
        let content = self
            .look(&file.real, user_file::read(&file.real, LARGEST_FILE))
            .map(|(content, _)| content);
        let content = content.map(|content| {
            if dest.ends_with("mise/config.toml") {
                tools_tables(&content)
            } else {
                content
            }
        });
        if let Some(cleaned) =
            content.and_then(|content| settings_without_credentials(&dest, &content))
        {
            self.found.settings.retain(|(earlier, _)| *earlier != *dest);
            self.found.settings.push((dest.into(), cleaned));
        }
    }
}

/// The `[tools]` tables of mise's settings. Its `[env]` table often holds tokens.
fn tools_tables(settings: &[u8]) -> Vec<u8> {
    let mut in_tools = false;
    let lines = settings
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| {
            if let Some(header) = line.trim_ascii_start().strip_prefix(b"[") {
                in_tools = header.starts_with(b"tools]") || header.starts_with(b"tools.");
            }
            in_tools
        });
    lines.flatten().copied().collect()
}
