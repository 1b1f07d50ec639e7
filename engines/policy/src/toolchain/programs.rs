//! From the directories on `PATH` to their programs, and from each program to what it needs.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, is_within};

use super::executable::{self, Executable};
use super::finder::Finder;
use super::layouts::{
    CODE_DIRECTORIES, CODE_EXTENSIONS, DISTRIBUTION_DIRECTORIES, PROJECT_ENVIRONMENTS,
};
use crate::credentials::{has_literal_credential, is_credential_file};

/// The kernel follows at most five interpreters, and `env` or a wrapper may stand between any two.
const MOST_INTERPRETERS: usize = 10;

fn is_executable(found: &Metadata) -> bool {
    found.is_file() && found.permissions().mode() & 0o111 != 0
}

fn is_from_distribution(real: &Path) -> bool {
    DISTRIBUTION_DIRECTORIES
        .split(' ')
        .any(|directory| is_within(real, Path::new(directory)))
}

impl Finder<'_> {
    pub(super) fn add_all_on_path(&mut self) {
        for entry in std::env::split_paths(self.search.path).filter(|entry| entry.is_absolute()) {
            // What the system directories hold is shown even if this fails, credentials included.
            if self.is_system(&entry) {
                self.examine(&entry, entry.metadata());
            }
            if self.status_on_path(&entry).is_none() && self.is_incomplete.get() {
                continue;
            }
            match self.resolve(&entry) {
                Some(directory)
                    if self.is_writable(&entry) || self.is_writable(&directory.real) =>
                {
                    self.add_project_python(&entry)
                }
                Some(directory)
                    if !self.is_redirected(&directory) && self.is_directory(&directory.real) =>
                {
                    self.show_links(&directory);
                    if !self.path.contains(&directory.real) {
                        self.path.push(directory.real);
                    }
                }
                _ => {}
            }
        }
        for directory in self.path.clone() {
            self.depend_on(&directory);
            if !is_from_distribution(&directory) {
                self.add_directory(&directory);
            }
        }
        for name in PROJECT_ENVIRONMENTS.split(' ') {
            self.add_project_python(&self.search.project.join(name).join("bin"));
        }
    }

    /// Shows the interpreter behind a Python environment that is part of the project.
    fn add_project_python(&mut self, bin: &Path) {
        self.add_program(&bin.join("python"), &[]);
    }

    /// Shows a directory of programs, and what each of them needs.
    fn add_directory(&mut self, directory: &Path) {
        let entries = self.list(directory);
        // Only a program of the user's own makes an installation of a directory that has no known layout.

        let is_trusted = !self.is_system(directory)
            && entries
                .iter()
                .any(|entry| self.is_program(entry) && self.has_marker(entry));
        let is_installation = self
            .add_installation_of(&directory.join("program"), is_trusted)
            .is_some()
            && self.is_shown(directory);
        // In a directory such as the home, each program gets a mount of its own. So it does beside a package cache.
        let is_collection = !is_installation
            && !self.is_system(directory)
            && !self.is_shared(directory)
            && !self.is_directory(&directory.join("store"));
        if is_collection {
            self.show(directory);
        }
        self.protect_credentials_in(directory.parent().unwrap_or(directory));
        for entry in entries {
            let kind = self
                .look(&entry, entry.symlink_metadata())
                .map(|found| found.file_type());
            let is_link = kind.is_some_and(|kind| kind.is_symlink());
            if !is_link && !is_installation && kind.is_some_and(|kind| kind.is_file()) {
                self.depend_on(&entry);
            }
            if is_link || self.is_program(&entry) {
                self.add_program(&entry, &[]);
            } else if is_collection
                && !self.is_code(&entry)
                && !self.path.iter().any(|other| is_within(other, &entry))
                || is_installation
                    && is_credential_file(entry.file_name().unwrap_or_default().as_bytes())
                    && self.is_file(&entry)
            {
                self.found.hide(
                    entry,
                    "it is beside the programs on PATH, and is no program",
                );
            }
        }
    }

    /// Whether a program may load `path`, which lies beside it.
    fn is_code(&mut self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_bytes();
        if self.is_directory(path) {
            return CODE_DIRECTORIES
                .split(' ')
                .any(|listed| listed.as_bytes() == name);
        }
        let mut extensions = name.split(|&byte| byte == b'.').skip(1);
        extensions.any(|extension| {
            CODE_EXTENSIONS
                .split(' ')
                .any(|listed| listed.as_bytes() == extension)
        }) && !is_credential_file(name)
            && !matches!(self.read_executable(path), Executable::Script(text) if has_literal_credential(&text))
    }

    /// Shows the program at `path`, with its installation and its interpreters. `scripts` are those
    /// that have led here.
    pub(super) fn add_program(&mut self, path: &Path, scripts: &[&Resolved]) {
        let Some(program) = self
            .resolve(path)
            .filter(|program| self.is_file(&program.real))
        else {
            return;
        };
        let steps = [scripts, &[&program]].concat();
        // Asked only where it matters, since it reads the journals.
        let is_trusted = |finder: &Self| steps.iter().all(|step| finder.is_users(step));

        // Python finds its environment beside the link that it was started through.
        let first_link = program
            .links
            .iter()
            .find(|link| link.path.parent().is_some_and(|bin| bin.ends_with("bin")));
        if let Some(link) =
            first_link.filter(|link| !self.is_shown(&link.path) && !self.is_writable(&link.path))
            && is_trusted(self)
        {
            self.add_installation_of(&link.path, true);
        }
        if is_from_distribution(&program.real) || self.visited.contains(&program.real) {
            return self.show_links(&program);
        }

        let executable = self.read_executable(&program.real);
        let is_private = !self.is_system(&program.real) && !self.is_writable(&program.real);
        let trusted =
            (is_private || matches!(executable, Executable::Elf { .. })) && is_trusted(self);
        if is_private {
            let is_in_installation = self.add_installation_of(&program.real, trusted).is_some()
                && self.is_shown(&program.real);
            let is_harmless =
                matches!(executable, Executable::Elf { .. }) || self.is_shown(&program.real);
            if !(is_harmless || trusted && self.is_program(&program.real)) {
                return;
            }
            if !is_in_installation
                && matches!(&executable, Executable::Script(text) if has_literal_credential(text))
            {
                self.found.hide(
                    program.real.clone(),
                    "it is a script with a credential written in it",
                );
            }
            if trusted {
                self.found.reveal_parents_of(&program.real);
            }
        }
        self.show_resolved(program.clone());
        if scripts.len() >= MOST_INTERPRETERS {
            return;
        }
        // Another way to the same program may be trusted, and so show more.
        if trusted || !is_private {
            self.visited.insert(program.real.clone());
        }
        match executable {
            Executable::Script(text) => {
                let interpreters = Vec::from_iter(
                    executable::interpreters(&text).filter_map(|name| self.locate(name)),
                );
                let mut started = executable::programs_started_by(&text, self.search.home);
                started.retain(|path| self.is_program(path));
                interpreters
                    .into_iter()
                    .chain(started)
                    .for_each(|next| self.add_program(&next, &steps));
            }
            Executable::Elf { loader, run_path } => {
                loader.inspect(|loader| self.add_program(loader, &steps));
                let origin = program.real.parent().unwrap_or(&program.real);
                for directory in executable::library_directories(&run_path, origin)
                    .iter()
                    .filter(|_| trusted)
                {
                    self.add_libraries(directory);
                }
            }
        }
    }

    /// Shows the shared libraries in `directory`, which a program's run path names.
    fn add_libraries(&mut self, directory: &Path) {
        let Some(found) = self.look(directory, host_path::resolve(directory)) else {
            return;
        };
        self.add_installation_of(&found.real.join("library"), !self.is_redirected(&found));
        if self.is_shown(&found.real) || self.is_redirected(&found) {
            self.show_links(&found);
        } else if found.real.ends_with("lib") || found.real.ends_with("lib64") {
            self.show(directory);
        } else {
            // It may be a directory of sources, in which the program was built.
            let is_library = |path: &PathBuf| {
                path.file_name().is_some_and(|name| {
                    name.as_bytes()
                        .split(|&byte| byte == b'.')
                        .skip(1)
                        .any(|part| part == b"so")
                })
            };
            self.show_links(&found);
            self.list(&found.real)
                .into_iter()
                .filter(is_library)
                .for_each(|library| _ = self.show(&library));
        }
    }

    /// The file that execvp(3) would run for `name`, or else the first that it would be refused.
    pub(super) fn locate(&self, name: &OsStr) -> Option<PathBuf> {
        let workdir = self.search.workdir;
        if name.as_bytes().contains(&b'/') {
            return Some(workdir.join(name));
        }
        let mut files = std::env::split_paths(self.search.path)
            .map(|directory| workdir.join(directory).join(name))
            .filter_map(|path| Some((self.status_on_path(&path).filter(Metadata::is_file)?, path)));
        let first = files.next()?;
        let chosen = if is_executable(&first.0) {
            first
        } else {
            files
                .find(|(found, _)| is_executable(found))
                .unwrap_or(first)
        };
        Some(chosen.1)
    }

    fn is_program(&self, path: &Path) -> bool {
        self.status(path).is_some_and(|found| is_executable(&found))
    }

    /// A file that we may not read counts as an empty script.
    fn read_executable(&self, path: &Path) -> Executable {
        self.look(path, Executable::read(path))
            .unwrap_or(Executable::Script(Vec::new()))
    }
}
