//! How each kind of toolchain lays itself out.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use orka_host::{host_path, user_file};

use super::Finder;

/// The parts of an installation prefix that hold programs and their data. `etc` is not among them.
const PREFIX_PARTS: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "share"];

/// Further parts, of the prefixes that have the marker: Go, Java, Python environments, conda.
const MARKED_PARTS: [(&str, &[&str]); 4] = [
    ("pkg/tool", &["pkg", "src", "go.env", "VERSION"]),
    ("release", &["conf", "jmods"]),
    ("pyvenv.cfg", &["pyvenv.cfg"]),
    ("conda-meta", &["ssl"]),
];

/// Where cargo, npm and pip keep tokens, relative to a prefix.
const CREDENTIALS: [&str; 5] = [
    "credentials.toml",
    "credentials",
    "config.toml",
    "etc/npmrc",
    "pip.conf",
];

fn is_named(path: &Path, names: &[&str]) -> bool {
    path.file_name()
        .is_some_and(|name| names.iter().any(|wanted| name == OsStr::new(wanted)))
}

impl Finder<'_> {
    /// Shows the toolchain whose programs are in `bin`, if it is of a known kind.
    pub(super) fn add_toolchain_at(&mut self, bin: &Path) -> bool {
        let Some(prefix) = bin.parent().filter(|_| !self.is_system(bin)) else {
            return false;
        };
        if let Some(root) = self.version_manager_of(bin) {
            self.add_version_manager(root);
        } else if self.has_marker(&prefix.join("lib/node_modules")) {
            self.add_node_prefix(prefix, bin);
        } else if prefix
            .parent()
            .is_some_and(|toolchains| is_named(toolchains, &["toolchains"]))
        {
            self.add_prefix(prefix);
        } else if self.has_marker(&bin.join("rustup")) || self.has_marker(&bin.join("bun")) {
            if self.is_shared(prefix) {
                self.add_links_in(bin, &["rustup", "bun"]);
            } else {
                self.show(bin);
                self.show(&prefix.join("install/global"));
            }
        } else {
            return false;
        }
        true
    }

    /// pyenv, mise and their relatives: shims, and the versions that they choose from.
    fn add_version_manager(&mut self, root: &Path) {
        let is_new = !self
            .found
            .installations
            .iter()
            .any(|shown| shown.real == root);
        if !(is_new && self.show(root)) {
            return;
        }
        let tools = self.list(&root.join("installs"));
        for tool in tools.into_iter().chain([root.join("versions")]) {
            for version in self.list(&tool) {
                self.note_credentials_beside(&version.join("bin"));
            }
        }
        if !root.join("installs").is_dir() {
            return;
        }
        self.show(&self.search.home.join(".tool-versions"));
        // Each of mise's shims is a link to mise itself.
        let mut shims = std::fs::read_dir(root.join("shims"))
            .into_iter()
            .flatten()
            .flatten();
        if let Some(shim) = shims.find(|shim| shim.file_type().is_ok_and(|kind| kind.is_symlink()))
        {
            self.show(&shim.path());
        }
        let settings = self.search.config_home.join("mise/config.toml");
        if let Ok((content, _)) = user_file::read(&settings, 1024 * 1024) {
            self.found.settings.push((
                self.search.home.join(".config/mise/config.toml"),
                tools_tables(&content),
            ));
        }
        // mise asks before it uses a project's settings, which can do no harm in here.
        self.found
            .variables
            .push(("MISE_TRUSTED_CONFIG_PATHS", "/".into()));
        self.found.variables.push(("MISE_DATA_DIR", root.into()));
    }

    /// A Node version, or npm's global prefix.
    fn add_node_prefix(&mut self, prefix: &Path, bin: &Path) {
        if self.is_shared(prefix) {
            self.show(&prefix.join("lib/node_modules"));
            self.add_links_in(bin, &["node", "node_modules"]);
        } else {
            self.add_prefix(prefix);
        }
    }

    /// From a directory that also holds the user's own scripts, shows only the entries that are,
    /// or lead through, something with one of these names.
    fn add_links_in(&mut self, bin: &Path, names: &[&str]) {
        for path in self.list(bin) {
            if host_path::resolve(&path)
                .is_ok_and(|entry| entry.real.ancestors().any(|part| is_named(part, names)))
            {
                self.show(&path);
            }
        }
    }

    pub(super) fn add_prefix(&mut self, prefix: &Path) {
        let marked: Vec<_> = MARKED_PARTS
            .iter()
            .filter(|(marker, _)| self.has_marker(&prefix.join(marker)))
            .collect();
        for part in PREFIX_PARTS
            .iter()
            .chain(marked.into_iter().flat_map(|(_, parts)| *parts))
        {
            self.show(&prefix.join(part));
        }
    }

    /// rustup's proxies, wherever they are installed, run the toolchains in its home.
    pub(super) fn add_rustup_home(&mut self) {
        let default = self.search.home.join(".rustup");
        let home = self.search.rustup_home.unwrap_or(&default);
        if home.join("toolchains").is_dir()
            && self.path.iter().any(|bin| bin.join("rustup").exists())
        {
            self.show(home);
            self.found.variables.push(("RUSTUP_HOME", home.into()));
        }
    }

    pub(super) fn note_credentials_beside(&mut self, bin: &Path) {
        let prefix = bin.parent().unwrap_or(bin);
        for file in CREDENTIALS.map(|name| prefix.join(name)) {
            let file = self.regular_file(&file);
            self.found.credentials.extend(file.map(|file| file.real));
        }
    }

    fn list(&mut self, directory: &Path) -> Vec<PathBuf> {
        let paths = std::fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        self.examine(directory, paths).unwrap_or_default()
    }

    /// The root that `bin` lies in, if that has `shims` beside `versions` (pyenv) or `installs` (mise).
    fn version_manager_of<'p>(&self, bin: &'p Path) -> Option<&'p Path> {
        let part = bin
            .ancestors()
            .find(|part| is_named(part, &["shims", "versions", "installs"]))?;
        let root = part.parent()?;
        let has = |name| self.has_marker(&root.join(name));
        ((has("shims") && (has("versions") || has("installs")))
            || (is_named(root, &["mise"]) && has("installs")))
        .then_some(root)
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
