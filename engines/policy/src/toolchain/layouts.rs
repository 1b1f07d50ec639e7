//! How each kind of toolchain lays itself out. Every list here has spaces between its entries.

/// A kind of installation, whose root is a directory above its programs.
pub(super) struct Layout {
    /// What the root's path ends with, if that matters. One of them is enough.
    pub(super) names: &'static str,
    /// What the root has in it. All of them must be there.
    pub(super) markers: &'static str,
    /// What to show of the root. `.` is all of it, and a leading `*` stands for any start of a name.
    pub(super) parts: &'static str,
    /// Whether the usual parts of a prefix are shown as well.
    pub(super) is_prefix: bool,
    /// The directories that hold further installations, whose credentials must be looked for. `*` is any name.
    pub(super) inner: &'static str,
    /// The variable that tells the toolchain where its root is.
    pub(super) variable: Option<&'static str>,
}

const PLAIN: Layout = Layout {
    names: "",
    markers: "",
    parts: "",
    is_prefix: false,
    inner: "",
    variable: None,
};
const PREFIX: Layout = Layout {
    is_prefix: true,
    ..PLAIN
};

/// The parts of an installation prefix that hold programs and their data. `etc` is not among them.
pub(super) const PREFIX_PARTS: &str = "bin sbin lib lib64 libexec include share man";
/// A `bin` with none of these beside it is somebody's collection of scripts, not an installation.
pub(super) const LIBRARY_PARTS: &str = "lib libexec share";

/// The outermost root that fits any of these is a program's installation.
pub(super) const LAYOUTS: [Layout; 22] = [
    // pyenv, rbenv and their relatives.
    Layout {
        markers: "shims versions",
        parts: ".",
        inner: "versions/*",
        ..PLAIN
    },
    Layout {
        names: "mise",
        markers: "installs",
        parts: ".",
        inner: "installs/*/*",
        variable: Some("MISE_DATA_DIR"),
        ..PLAIN
    },
    // asdf.
    Layout {
        markers: "shims installs",
        parts: ".",
        inner: "installs/*/*",
        ..PLAIN
    },
    Layout {
        markers: "bin/sdkman-init.sh",
        parts: "candidates",
        inner: "candidates/*/*",
        variable: Some("SDKMAN_DIR"),
        ..PLAIN
    },
    Layout {
        names: ".sdkman",
        markers: "candidates",
        parts: "candidates",
        inner: "candidates/*/*",
        ..PLAIN
    },
    Layout {
        markers: "bin/volta-shim",
        parts: "bin tools layout.v2 layout.v3 layout.v4",
        inner: "tools/image/*/*",
        variable: Some("VOLTA_HOME"),
        ..PLAIN
    },
    Layout {
        names: "pipx",
        markers: "venvs",
        parts: "venvs shared py",
        inner: "venvs/*",
        ..PLAIN
    },
    Layout {
        names: "uv/tools",
        parts: ".",
        inner: "*",
        ..PLAIN
    },
    Layout {
        names: "uv/python",
        parts: ".",
        inner: "*",
        variable: Some("UV_PYTHON_INSTALL_DIR"),
        ..PLAIN
    },
    // Homebrew.
    Layout {
        markers: "Cellar",
        parts: "Cellar Caskroom Homebrew opt etc/ca-certificates etc/fonts etc/openssl@3 etc/ld.so.cache",
        inner: "Cellar/*/*/libexec",
        variable: Some("HOMEBREW_PREFIX"),
        ..PREFIX
    },
    // Its store is left out, as all package caches are.
    Layout {
        names: "pnpm .pnpm",
        markers: "global",
        parts: "global .tools nodejs nodejs_current package-manager-store",
        ..PLAIN
    },
    Layout {
        markers: "bin/bun",
        parts: "bin install/global",
        ..PLAIN
    },
    Layout {
        names: ".deno",
        parts: "bin",
        ..PLAIN
    },
    Layout {
        markers: "bin/rustup",
        parts: "bin",
        ..PLAIN
    },
    // rustup's own home.
    Layout {
        markers: "toolchains settings.toml",
        parts: ".",
        variable: Some("RUSTUP_HOME"),
        ..PLAIN
    },
    Layout {
        markers: "conda-meta",
        parts: "condabin ssl go fonts plugins compiler_compat *-linux-gnu etc/fonts etc/profile.d",
        ..PREFIX
    },
    Layout {
        markers: "pyvenv.cfg",
        parts: "pyvenv.cfg",
        ..PREFIX
    },
    // Node, or npm's global prefix.
    Layout {
        markers: "lib/node_modules",
        ..PREFIX
    },
    // Go.
    Layout {
        markers: "pkg/tool",
        parts: "pkg src api misc go.env VERSION",
        ..PREFIX
    },
    // A Java runtime.
    Layout {
        markers: "release bin/java",
        parts: "conf jmods jre release",
        ..PREFIX
    },
    // Maven.
    Layout {
        markers: "bin/m2.conf",
        parts: "boot conf",
        ..PREFIX
    },
    // Ruby's gems.
    Layout {
        markers: "specifications gems",
        parts: "bin gems specifications extensions",
        ..PLAIN
    },
];

/// Files that hold nothing but credentials, relative to an installation's root. They are hidden.
pub(super) const CREDENTIAL_FILES: &str = "credentials.toml credentials";
/// Settings that may hold some, relative to an installation's root. They are cut out.
pub(super) const SETTINGS_FILES: &str =
    "config.toml etc/npmrc pip.conf conf/settings.xml pipx_metadata.json uv-receipt.toml";

/// Directories whose programs the distribution has installed, with all that they need beside them.
pub(super) const DISTRIBUTION_DIRECTORIES: &str =
    "/usr/bin /usr/sbin /usr/games /usr/lib /bin /sbin /nix/store /gnu/store";
/// Directories in the home that hold much more of the user's than one installation.
pub(super) const SHARED_IN_HOME: &str =
    ".local .local/share .local/state .config .cache Desktop Documents Downloads";
/// Where a project keeps its Python environment.
pub(super) const PROJECT_ENVIRONMENTS: &str = ".venv venv";

/// In a directory of programs, the files that are not executable but that a program may load.
pub(super) const CODE_EXTENSIONS: &str =
    "awk bash cjs fish jar js lua mjs php pl pm py rb sh so ts zsh";
/// And the subdirectories.
pub(super) const CODE_DIRECTORIES: &str = "lib libexec __pycache__ node_modules";
