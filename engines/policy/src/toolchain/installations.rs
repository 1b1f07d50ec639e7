//! Recognising the installation that a program belongs to, and showing its parts.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::{host_path, user_file};

use super::finder::Finder;
use super::layouts::{
    CREDENTIAL_FILES, LAYOUTS, LIBRARY_PARTS, Layout, PREFIX_PARTS, SETTINGS_FILES,
};
use super::settings::LARGEST_FILE;
use crate::credentials::settings_without_credentials;

impl Finder<'_> {
    /// Shows the installation that the real path `program` lies in, and returns its root. Unless
    /// the way to `program` is `trusted`, that has to be a toolchain of a known kind.
    pub(super) fn add_installation_of(&mut self, program: &Path, trusted: bool) -> Option<PathBuf> {
        let bin = program.parent()?;
        if self.is_system(bin) {
            return None;
        }
        if let Some(known) = self
            .found
            .roots
            .iter()
            .find(|root| program.starts_with(root) && self.is_shown(program))
        {
            return Some(known.clone());
        }
        let roots = Vec::from_iter(bin.ancestors().take_while(|root| !self.is_shared(root)));
        for &root in roots.iter().rev() {
            if let Some(layout) = LAYOUTS.iter().find(|layout| self.fits(root, layout)) {
                self.add_layout(root, layout);
                // A conda environment lies inside the base installation, but in none of its parts.
                if self.is_shown(program) || root == bin {
                    return Some(root.to_owned());
                }
            }
        }
        if let Some(modules) = roots.iter().rfind(|root| root.ends_with("node_modules")) {
            let is_global = modules.ends_with("lib/node_modules")
                || modules.iter().any(|name| name == "global");
            return ((trusted || is_global) && self.show(modules)).then(|| modules.to_path_buf());
        }
        let prefix = bin
            .parent()
            .filter(|_| bin.ends_with("bin") || bin.ends_with("sbin"))?;
        if prefix == self.search.home.join(".local") {
            // Where `pip install --user` puts packages.
            let libraries = if trusted {
                self.list(&prefix.join("lib"))
            } else {
                Vec::new()
            };
            let is_python = |path: &&PathBuf| {
                path.file_name()
                    .is_some_and(|name| name.as_bytes().starts_with(b"python"))
            };
            libraries
                .iter()
                .filter(is_python)
                .for_each(|packages| _ = self.show(packages));
            return None;
        }
        let is_python = program
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"python"))
            && !self.history.may_have_planted(program);
        let has_libraries = || {
            LIBRARY_PARTS
                .split(' ')
                .any(|part| self.has_marker(&prefix.join(part)))
        };
        ((trusted || is_python) && !self.is_shared(prefix) && has_libraries()).then(|| {
            self.add_parts(prefix, PREFIX_PARTS);
            prefix.to_owned()
        })
    }

    fn fits(&self, root: &Path, layout: &Layout) -> bool {
        let has_name = layout.names.is_empty()
            || layout.names.split(' ').any(|name| root.ends_with(name)) && self.has_marker(root);
        has_name
            && layout
                .markers
                .split_ascii_whitespace()
                .all(|marker| self.has_marker(&root.join(marker)))
    }

    fn add_layout(&mut self, root: &Path, layout: &Layout) {
        if !self.visited.insert(root.to_owned()) {
            return;
        }
        self.add_parts(root, layout.parts);
        if layout.is_prefix {
            self.add_parts(root, PREFIX_PARTS);
        }
        if let Some(name) = layout.variable {
            self.found.set(name, root);
        }
        for pattern in layout.inner.split_ascii_whitespace() {
            self.expand(root, pattern)
                .iter()
                .for_each(|inner| self.protect_credentials_in(inner));
        }
        if self.is_file(&root.join("pyvenv.cfg")) {
            self.add_program(&root.join("bin/python"), &[]);
        }
    }

    fn add_parts(&mut self, root: &Path, parts: &str) {
        self.depend_on(root);
        for part in parts.split_ascii_whitespace() {
            self.expand(root, part)
                .iter()
                .for_each(|path| _ = self.show(path));
        }
        self.protect_credentials_in(root);
        if !self.found.roots.iter().any(|known| known == root) {
            self.found.roots.push(root.to_owned());
        }
    }

    /// The paths below `root` that `pattern` stands for. A part that starts with `*` is any name with that ending.
    fn expand(&mut self, root: &Path, pattern: &str) -> Vec<PathBuf> {
        let mut paths = vec![root.to_owned()];
        for part in pattern.split('/').filter(|part| *part != ".") {
            paths = match part.strip_prefix('*') {
                None => paths.iter().map(|path| path.join(part)).collect(),
                Some(ending) => {
                    let all = Vec::from_iter(paths.iter().flat_map(|path| self.list(path)));
                    all.into_iter()
                        .filter(|path| {
                            path.as_os_str().as_bytes().ends_with(ending.as_bytes())
                                && self.is_directory(path)
                        })
                        .collect()
                }
            };
        }
        paths
    }

    /// Hides the credentials that toolchains keep in `root`, as far as that shows.
    pub(super) fn protect_credentials_in(&mut self, root: &Path) {
        for name in CREDENTIAL_FILES.split(' ').chain(SETTINGS_FILES.split(' ')) {
            let path = root.join(name);
            let directory = path.parent().unwrap_or(root);
            let real_directory = host_path::resolve(directory).map(|found| found.real);
            if !self.is_shown(root)
                && !real_directory
                    .as_ref()
                    .is_ok_and(|real| self.is_shown(real))
            {
                continue;
            }
            self.depend_on(if real_directory.is_ok() {
                directory
            } else {
                root
            });
            let Some(file) = self
                .examine(&path, host_path::resolve(&path))
                .filter(|file| self.is_file(&file.real))
            else {
                continue;
            };
            self.depend_on(&file.real);
            let content = user_file::read(&file.real, LARGEST_FILE)
                .ok()
                .map(|(content, _)| content);
            let is_settings = !CREDENTIAL_FILES.split(' ').any(|listed| listed == name);
            match content
                .as_deref()
                .filter(|_| is_settings)
                .and_then(|content| settings_without_credentials(&path, content))
            {
                Some(cleaned) if Some(&cleaned) == content.as_ref() => {}
                Some(cleaned) => self.found.replace(file.real, cleaned),
                None => self
                    .found
                    .hide(file.real, "it holds a toolchain's credentials"),
            }
        }
    }
}
