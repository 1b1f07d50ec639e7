//! The command's own installation: its links, its interpreters, and the tree that it lies in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::host_path::{self, Resolved, is_within};
use rustix::fs::{Access, Mode, OFlags};

use super::{Finder, Search};

/// The kernel follows at most five interpreters, and `env` may stand between any two.
const MOST_INTERPRETERS: u32 = 10;

/// As much of a file as the kernel looks at for a `#!` line.
const HEAD_BYTES: usize = 256;

impl Finder<'_> {
    pub(super) fn add_command(&mut self, program: &OsStr) {
        self.add_program(program, &[], MOST_INTERPRETERS);
    }

    /// `scripts` are those whose `#!` lines have led here.
    fn add_program(&mut self, name: &OsStr, scripts: &[&Resolved], interpreters_left: u32) {
        let Some(program) = self.locate(name) else {
            return;
        };
        let way = [scripts, &[&program]].concat();
        // Asked only where it matters, since it reads the journals.
        let is_trusted = |finder: &Self| way.iter().all(|step| finder.is_users(step));
        // Python finds its environment beside the link that it was started through.
        let first_link = program
            .links
            .iter()
            .find(|link| link.path.parent().is_some_and(|bin| bin.ends_with("bin")));
        if let Some(prefix) = first_link.and_then(|link| link.path.ancestors().nth(2))
            && self.has_marker(&prefix.join("pyvenv.cfg"))
            && is_trusted(self)
        {
            self.add_prefix(prefix);
        }
        let mut buffer = [0; HEAD_BYTES];
        let head = read_head(&program.real, &mut buffer);
        if !self.is_system(&program.real) && !self.is_writable(&program.real) {
            let trusted = is_trusted(self);
            let is_known = self.add_installation_of(&program, trusted);
            if !(trusted || is_known || head.starts_with(b"\x7fELF")) {
                return;
            }
        }
        self.found.installations.push(program.clone());
        if let Some(left) = interpreters_left.checked_sub(1) {
            interpreters(head).for_each(|interpreter| self.add_program(interpreter, &way, left));
        }
    }

    /// The regular file that execvp(3) would run, or else the first that it would be refused.
    fn locate(&mut self, name: &OsStr) -> Option<Resolved> {
        let Search { path, workdir, .. } = self.search;
        if name.as_bytes().contains(&b'/') && !name.as_bytes().contains(&0) {
            let path = workdir.join(name);
            return self.regular_file(&path);
        }
        // A dead mount on `PATH` must not stop every launch, so errors pass for absence here.
        let mut files = std::env::split_paths(path)
            .map(|directory| workdir.join(directory).join(name))
            .filter(|path| path.is_file());
        let first = files.next()?;
        let is_executable = |path: &PathBuf| rustix::fs::access(path, Access::EXEC_OK).is_ok();
        let chosen = if is_executable(&first) {
            first
        } else {
            files.find(is_executable).unwrap_or(first)
        };
        self.examine(&chosen, host_path::resolve(&chosen))
    }

    /// Shows the tree that `program` belongs to, and says whether that is of a known kind.
    fn add_installation_of(&mut self, program: &Resolved, trusted: bool) -> bool {
        let real = program.real.as_path();
        if let Some(modules) = real
            .ancestors()
            .filter(|part| part.ends_with("node_modules"))
            .last()
        {
            let is_global = modules.ends_with("lib/node_modules")
                || modules.iter().any(|name| name == "global");
            return (trusted || is_global) && self.show(modules);
        }
        let Some(bin) = real.parent() else {
            return false;
        };
        self.note_credentials_beside(bin);
        if self.add_toolchain_at(bin) {
            return self
                .found
                .installations
                .iter()
                .any(|shown| is_within(real, &shown.real));
        }
        let Some(prefix) = bin.parent().filter(|_| bin.ends_with("bin")) else {
            return false;
        };
        let is_python = real
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"python"))
            && !self.history.may_have_planted(real);
        if prefix == self.search.home.join(".local") {
            // Where `pip install --user` puts packages.
            trusted.then(|| self.show(&prefix.join("lib")));
        } else if (trusted || is_python) && !self.is_shared(prefix) && has_libraries(prefix) {
            self.add_prefix(prefix);
        }
        false
    }
}

/// A `bin` on its own is somebody's collection of scripts, not an installation.
fn has_libraries(prefix: &Path) -> bool {
    ["lib", "libexec", "share", "pkg"]
        .iter()
        .any(|part| prefix.join(part).is_dir())
}

fn read_head<'a>(path: &Path, buffer: &'a mut [u8]) -> &'a [u8] {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let length = rustix::fs::open(path, flags, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut *buffer));
    &buffer[..length.unwrap_or(0)]
}

/// The program on a `#!` line and, if that is `env`, the one that it will start.
fn interpreters(head: &[u8]) -> impl Iterator<Item = &OsStr> {
    let line = head
        .strip_prefix(b"#!")
        .unwrap_or(&[])
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or(&[]);
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let first = words.next();
    let mut second = None;
    if first.is_some_and(|first| first.ends_with(b"/env")) {
        while let Some(word) = words.next().filter(|_| second.is_none()) {
            match word.strip_prefix(b"-S").unwrap_or(word) {
                b"-u" | b"--unset" | b"-C" | b"--chdir" => drop(words.next()),
                word if word.is_empty() || word.starts_with(b"-") || word.contains(&b'=') => {}
                word => second = Some(word),
            }
        }
    }
    first.into_iter().chain(second).map(OsStr::from_bytes)
}

#[cfg(test)]
mod tests {
    use super::interpreters;

    #[test]
    fn finds_the_program_behind_env() {
        for (line, expected) in [
            ("#!/bin/sh -e\necho", &["/bin/sh"][..]),
            ("#! /usr/bin/env node\r\n", &["/usr/bin/env", "node"]),
            (
                "#!/usr/bin/env -S -u HOME A=1 python3 -u\n",
                &["/usr/bin/env", "python3"],
            ),
            ("#!/usr/bin/env -Sdeno run\n", &["/usr/bin/env", "deno"]),
            ("\x7fELF", &[]),
        ] {
            assert_eq!(
                interpreters(line.as_bytes()).collect::<Vec<_>>(),
                expected,
                "{line:?}"
            );
        }
    }
}
