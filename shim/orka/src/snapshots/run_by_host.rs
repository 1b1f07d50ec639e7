//! Telling which files programs on the host take code or commands from, outside any sandbox.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use orka_policy::snapshot::{Entry, Kind};
use orka_policy::undo::Change;

/// What the files are, and their patterns in the syntax of `.gitignore`. The first that fits counts.
const KINDS: [(&str, &str); 11] = [
    ("Makefile", "Makefile GNUmakefile Makefile.* *.mk *.make"),
    (
        "package scripts",
        "package.json package.yaml .npmrc .yarnrc .yarnrc.yml .yarn .pnpmfile.cjs pnpm-workspace.yaml \
        bunfig.toml deno.json deno.jsonc composer.json setup.py setup.cfg pyproject.toml Pipfile Gemfile *.gemspec \
        Cargo.toml Package.swift mix.exs binding.gyp",
    ),
    (
        "shell environment",
        ".envrc .envrc.* mise.toml .mise.toml mise.*.toml .mise .tool-versions flake.nix shell.nix \
        default.nix devenv.nix devbox.json .autoenv* sitecustomize.py *.pth activate",
    ),
    (
        "editor tasks",
        ".vscode *.code-workspace .idea .run .zed .devcontainer .devcontainer.json .dir-locals.el \
        .exrc .vimrc .nvim.lua .nvimrc .lazy.lua .helix *.sublime-project",
    ),
    (
        "CI",
        "**/.github/workflows **/.github/actions action.yml action.yaml .gitlab-ci.yml .gitlab .circleci .buildkite .ci \
        **/.forgejo/workflows **/.gitea/workflows .woodpecker* .drone.yml .travis.yml azure-pipelines.yml \
        bitbucket-pipelines.yml cloudbuild.yaml Jenkinsfile",
    ),
    (
        "git hooks",
        ".husky .githooks .pre-commit-config.yaml lefthook* .lefthook* .lintstagedrc* .overcommit.yml",
    ),
    ("git settings", ".gitattributes .gitmodules .lfsconfig"),
    (
        "agent settings",
        ".claude .codex .pi .gemini .opencode .cursor .mcp.json opencode.json* .aider.conf.yml .orka.yaml .orkashadow",
    ),
    (
        "build script",
        "justfile .justfile Taskfile.y*ml Rakefile *.rake build.rs .cargo rust-toolchain* build.zig CMakeLists.txt *.cmake \
        meson.build configure configure.ac *.gradle *.gradle.kts gradlew **/gradle/wrapper pom.xml mvnw .mvn build.sbt *.csproj *.targets \
        BUILD.bazel MODULE.bazel *.bzl .bazelrc SConstruct tox.ini noxfile.py conftest.py magefile.go gulpfile.* Gruntfile.* \
        *.config.js *.config.cjs *.config.mjs *.config.ts *.config.mts .*rc.js .*rc.cjs",
    ),
    (
        "container or machine setup",
        "Dockerfile Dockerfile.* *.Dockerfile Containerfile compose.y*ml docker-compose*.y*ml \
        Vagrantfile Tiltfile Procfile Brewfile *.tf",
    ),
    ("script", "*.sh *.bash *.zsh *.fish *.ps1"),
];

#[derive(Debug)]
pub struct RunByHost(Vec<(&'static str, Gitignore)>);

impl RunByHost {
    pub fn new() -> Result<Self, ignore::Error> {
        let compile = |(kind, patterns): (&'static str, &str)| {
            let mut builder = GitignoreBuilder::new(".");
            // Some filesystems and some tools take a name in any case.
            builder.case_insensitive(true)?;
            for pattern in patterns.split_whitespace() {
                builder.add_line(None, pattern)?;
            }
            Ok((kind, builder.build()?))
        };
        KINDS
            .into_iter()
            .map(compile)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// What the changed path is, if the host may run it.
    pub fn kind_of(&self, change: &Change) -> Option<&'static str> {
        let is_executable = |entry: &Entry| entry.kind == Kind::File && entry.mode & 0o111 != 0;
        let by_mode = || {
            change
                .now
                .as_ref()
                .is_some_and(is_executable)
                .then_some("executable")
        };
        self.kind_by_name(&change.path).or_else(by_mode)
    }

    fn kind_by_name(&self, path: &Path) -> Option<&'static str> {
        let fits =
            |matcher: &Gitignore| matcher.matched_path_or_any_parents(path, false).is_ignore();
        self.0
            .iter()
            .find(|(_, matcher)| fits(matcher))
            .map(|(kind, _)| *kind)
    }
}
