//! Package caches that last from run to run, apart from the host's and from other projects'.
//!
//! Most tools are pointed at theirs by a variable. cargo and pnpm note their cache's path in the
//! project, and start afresh if it differs, so theirs are linked from where the host has them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::{host_path, user_file};
use orka_policy::toolchain::Toolchains;
use orka_policy::{Caller, PackageCache, PendingWrite, View};
use orka_runtime::sandbox::{Action, Bind, Source};

use super::layout::{Layout, PACKAGE_CACHE};

/// The variable that each tool takes its cache from, and the subdirectory that it gets.
const TOOLS: [(&str, &str); 8] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOCACHE", "go-build"),
    ("GOMODCACHE", "go-mod"),
];

/// For each package manager: a directory in the home, and the subdirectory that it is linked to.
const IN_HOME: [(&str, &str, &str); 6] = [
    ("go", "go/pkg", "go-pkg"),
    ("maven", ".m2/repository", "maven"),
    ("maven", ".m2/wrapper", "maven-wrapper"),
    ("gradle", ".gradle/caches", "gradle"),
    ("gradle", ".gradle/wrapper", "gradle-wrapper"),
    ("gradle", ".gradle/jdks", "gradle-jdks"),
];
const CARGO_DIRECTORIES: [&str; 2] = ["registry", "git"];
/// Its locks and its record of use, which runs at the same time have to share.
const CARGO_FILES: [&str; 3] = [".package-cache", ".package-cache-mutate", ".global-cache"];

/// Mounts the project's cache, and returns the variables that point tools at it. Where the caller
/// has nowhere to keep one, tools use their defaults in the private home.
pub(super) fn add_to(
    layout: &mut Layout,
    caller: &Caller,
    home: &Path,
    cargo_home: &Path,
    found: &mut Toolchains,
    view: &mut View,
) -> Vec<(OsString, OsString)> {
    let (cache, pending_writes) = (PackageCache::of(caller), &mut view.pending_writes);
    let existing = host_path::resolve(&cache.directory).ok();
    let is_new = existing.is_none();
    let to_be_made = || {
        host_path::resolve_as_far_as_it_exists(&cache.directory)
            .ok()
            .filter(|found| user_file::can_make_files_in(&found.real))
    };
    let real = existing.or_else(to_be_made).map(|found| found.real);
    pending_writes.extend(
        real.clone()
            .filter(|_| is_new)
            .map(PendingWrite::OptionalDirectory),
    );
    let bind = real.clone().map(|real| Bind {
        source: Source::Resolved(real),
        // If the disk is too full to make it, this run's caches are in memory.
        optional: is_new,
        ..Bind::of("", true)
    });
    if !bind.is_some_and(|bind| layout.add(PACKAGE_CACHE, Action::Bind(bind))) {
        return Vec::new();
    }
    view.package_cache = Some(cache);
    let inside = |name: &str| Path::new(PACKAGE_CACHE).join(name);
    let mut variables =
        Vec::from_iter(TOOLS.map(|(variable, name)| (variable.into(), inside(name).into())));
    // uv cannot link from one mount to another, and would warn of that at each install.
    variables.push(("UV_LINK_MODE".into(), "copy".into()));
    // Projects bring these three with them, through a wrapper script or corepack.
    let project = &caller.current_directory;
    let signs = [
        ("maven", home.join(".m2")),
        ("maven", project.join("pom.xml")),
        ("gradle", home.join(".gradle")),
        ("gradle", project.join("gradlew")),
        ("pnpm", project.join("package.json")),
    ];
    let in_use = Vec::from_iter(
        signs
            .into_iter()
            .filter(|(_, path)| path.exists())
            .map(|(name, _)| name),
    );
    let has = |program: &str| {
        in_use.contains(&program) || found.package_managers.iter().any(|name| name == program)
    };
    let mut link = |dest: PathBuf, name: &str, is_directory: bool| {
        if layout.can_make(&dest) && !found.shown.iter().any(|shown| dest.starts_with(shown)) {
            layout.add(
                dest,
                Action::Symlink {
                    target: inside(name),
                },
            );
            pending_writes.extend(
                real.iter()
                    .filter(|_| is_directory)
                    .map(|real| PendingWrite::OptionalSubdirectory(real.join(name))),
            );
        }
    };
    IN_HOME
        .into_iter()
        .filter(|(program, ..)| has(program))
        .for_each(|(_, dest, name)| link(home.join(dest), name, true));
    for name in CARGO_DIRECTORIES
        .into_iter()
        .chain(CARGO_FILES)
        .filter(|_| has("cargo"))
    {
        link(
            cargo_home.join(name),
            &format!("cargo/{name}"),
            CARGO_DIRECTORIES.contains(&name),
        );
    }
    if has("pnpm") {
        let store = pnpm_store(caller, home, found);
        link(store.clone(), "pnpm", true);
        // Left to itself, pnpm would pick a place in the project, since it cannot link across mounts.
        let (file, line) = (
            home.join(".config/pnpm/rc"),
            [b"\nstore-dir=", store.as_os_str().as_bytes(), b"\n"].concat(),
        );
        match found.settings.iter_mut().find(|(dest, _)| *dest == *file) {
            Some((_, settings)) => settings.extend(line),
            None => found.settings.push((file.into(), line)),
        }
        variables.push(("pnpm_config_store_dir".into(), store.into()));
    }
    variables
}

/// Where pnpm keeps its store on the host.
fn pnpm_store(caller: &Caller, home: &Path, found: &Toolchains) -> PathBuf {
    let variable = |name| caller.variable(name).map(PathBuf::from);
    let lines = found
        .settings
        .iter()
        .flat_map(|(_, settings)| settings.split(|&byte| byte == b'\n'));
    let value_of = |line: &[u8]| {
        let rest = line
            .strip_prefix(b"store-dir")
            .or(line.strip_prefix(b"storeDir"))?
            .trim_ascii();
        let path = Path::new(OsStr::from_bytes(rest.get(1..)?.trim_ascii()));
        Some(
            path.strip_prefix("~")
                .map_or_else(|_| path.to_owned(), |rest| home.join(rest)),
        )
    };
    let chosen = [
        variable("pnpm_config_store_dir"),
        variable("npm_config_store_dir"),
        lines.filter_map(value_of).next(),
    ];
    let usual = [
        variable("PNPM_HOME").map(|root| root.join("store")),
        variable("XDG_DATA_HOME").map(|data| data.join("pnpm/store")),
    ];
    let store = chosen
        .into_iter()
        .chain(usual)
        .flatten()
        .find(|path| path.is_absolute());
    store
        .unwrap_or_else(|| home.join(".local/share/pnpm/store"))
        .components()
        .collect()
}
