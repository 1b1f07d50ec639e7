//! Finding what the programs on `PATH` need, so that it can be mounted read-only.
//!
//! Each program is followed through its links, its `#!` line and its ELF loader. Each file on that way
//! is shown with its installation, which `layouts.rs` describes. For a tool from pipx:
//!
//! ```text
//! ~/.local/bin/black                         a link, in a directory on PATH
//! ~/.local/share/pipx/venvs/black/bin/black  a script, so pipx's `venvs` is shown
//! ~/.local/share/pipx/venvs/black/bin/python its interpreter, which is a link
//! ~/miniforge3/bin/python3.13                so the parts of that conda prefix are shown
//! ```
//!
//! What a sandbox can write to, or may have written in an earlier run, does not steer the search. Such
//! a link or `#!` line can lead only to a compiled program or to a toolchain of a known kind, and
//! such a name does not make a directory a toolchain.
//!
//! The result is kept in the cache, and used again while the files that it rests on are unchanged.

mod executable;
mod finder;
mod installations;
mod layouts;
mod programs;
mod search;
mod settings;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use orka_host::host_path;

use crate::PendingWrite;
use crate::files::Stamps;
use crate::files::record::{self, Name};
use finder::Finder;

pub use search::{Search, Toolchains};

pub(crate) const CACHE_DIRECTORY: &str = "toolchains-v1";

/// The programs whose presence decides which package caches a sandbox needs.
const PACKAGE_MANAGERS: [&str; 3] = ["cargo", "go", "pnpm"];

/// What `command`, and the programs on `PATH`, need besides the system directories.
pub fn find(
    search: Search<'_>,
    command: &OsStr,
    pending_writes: &mut Vec<PendingWrite>,
) -> Result<Toolchains, host_path::Error> {
    let file = search
        .caller
        .cache_home()
        .join("orka")
        .join(CACHE_DIRECTORY)
        .join(cache_name(search));
    let content = orka_host::user_file::read(&file, 64 << 20).ok();
    let cached = content.and_then(|(content, _)| record::decode::<(Toolchains, Stamps)>(&content));
    let on_path = match cached.filter(|(_, stamps)| stamps.are_unchanged()) {
        Some((found, _)) => found,
        None => {
            let mut finder = Finder::new(search, Toolchains::default());
            finder.add_all_on_path();
            finder.add_settings();
            finder.found.package_managers = PACKAGE_MANAGERS
                .into_iter()
                .filter(|name| finder.has_program(name))
                .map(Into::into)
                .collect();
            let is_complete = !finder.is_incomplete.get();
            let result = finder.finish()?;
            pending_writes.extend(
                record::encode(&result)
                    .ok()
                    .filter(|_| is_complete)
                    .map(|content| PendingWrite::CacheFile(file, content)),
            );
            result.0
        }
    };
    // A command that is given by its path, or that the project provides, may need more.
    let mut directories = std::env::split_paths(search.path);
    let is_in_project = |directory: std::path::PathBuf| {
        directory.is_relative()
            || search
                .writable
                .iter()
                .any(|tree| directory.starts_with(tree))
    };
    if !command.as_bytes().contains(&b'/') && !directories.any(is_in_project) {
        return Ok(on_path);
    }
    let mut finder = Finder::new(search, on_path);
    finder
        .locate(command)
        .inspect(|program| finder.add_program(program, &[]));
    Ok(finder.finish()?.0)
}

/// A name for all that the search depends on, apart from files.
fn cache_name(search: Search<'_>) -> String {
    let mut name = Name::of(env!("CARGO_PKG_VERSION"));
    let places = [search.home, search.project]
        .into_iter()
        .chain(search.writable.iter().copied());
    for text in places.map(|path| path.as_os_str()).chain([search.path]) {
        name.add(text.as_bytes());
    }
    let files = settings::FILE_VARIABLES.map(|(variable, _)| variable);
    for variable in settings::VARIABLES
        .into_iter()
        .chain(files)
        .chain(settings::DATA.map(|(variable, ..)| variable))
    {
        name.add(
            search
                .caller
                .variable(variable)
                .unwrap_or_default()
                .as_bytes(),
        );
    }
    name.finish()
}
