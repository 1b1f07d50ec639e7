//! The known mistakes in a Task, each with its fix: those that its text shows, and those that the
//! output of a failed run shows.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::script::{Script, Simple, assignment};
use super::{HOME, Process, WORKSPACE};

struct Cache {
    variable: &'static str,
    fix: &'static str,
    /// Whether its default is in the home. The Go images put the module cache in `/go`.
    in_home: bool,
    /// Whether a command writes to it, given whether there is a workspace.
    is_used_by: fn(&Simple, bool) -> bool,
    /// Parts of the tool's complaints about it.
    signs: &'static [&'static str],
}

fn runs(command: &Simple, program: &str, verbs: &[&str]) -> bool {
    command.program() == program
        && command
            .arguments()
            .first()
            .is_some_and(|verb| verbs.contains(&verb.as_str()))
}

const GO_BUILDS: [&str; 6] = ["build", "test", "run", "vet", "install", "generate"];

const CACHES: [Cache; 4] = [
    Cache {
        variable: "GOCACHE",
        fix: "/tmp/gocache",
        in_home: true,
        is_used_by: |command, _| runs(command, "go", &GO_BUILDS),
        signs: &["build cache", "go-build"],
    },
    Cache {
        variable: "GOMODCACHE",
        fix: "/tmp/gomodcache",
        in_home: false,
        // Without a workspace, a build has no go.mod that could need modules.
        is_used_by: |command, workspace| {
            runs(command, "go", &["get", "install", "mod"])
                || (workspace && runs(command, "go", &GO_BUILDS))
        },
        signs: &["module cache", "/pkg/mod", "mkdir /go"],
    },
    Cache {
        variable: "npm_config_cache",
        fix: "/tmp/npm-cache",
        in_home: true,
        is_used_by: |command, _| {
            command.program() == "npx"
                || runs(command, "npm", &["ci", "install", "i", "exec", "update"])
        },
        signs: &["/.npm", "_cacache"],
    },
    Cache {
        variable: "PIP_CACHE_DIR",
        fix: "/tmp/pip-cache",
        in_home: true,
        is_used_by: |command, _| {
            let has = |wanted: &[&str]| {
                command
                    .arguments()
                    .iter()
                    .any(|word| wanted.contains(&word.as_str()))
            };
            let is_pip = command.program().starts_with("pip")
                || (command.program().starts_with("python") && has(&["pip"]));
            is_pip
                && has(&["install", "download", "wheel"])
                && !has(&["--no-cache-dir", "--cache-dir"])
        },
        signs: &["/.cache/pip"],
    },
];

const REFUSALS: [&str; 6] = [
    "read-only file system",
    "erofs",
    "permission denied",
    "not writable",
    "enoent",
    "could not be located",
];

impl Cache {
    fn hint(&self) -> String {
        let Self { variable, fix, .. } = self;
        format!(
            "{variable} is outside /tmp, and the root is read-only; set {variable}={fix} in env, or export it"
        )
    }

    fn is_writable(&self, variables: &HashMap<&str, &str>, workspace: bool) -> bool {
        let is_writable = |path: &&str| {
            let is_in = |directory| Path::new(path).starts_with(directory);
            // What a relative path or a variable stands for is not known.
            !path.starts_with('/')
                || is_in("/tmp")
                || (workspace && (is_in(WORKSPACE) || is_in(HOME)))
        };
        let upper = self.variable.to_uppercase();
        let bases: &[&str] = match self.variable {
            "GOMODCACHE" => &["GOPATH"],
            "npm_config_cache" => &["HOME"],
            _ => &["XDG_CACHE_HOME", "HOME"],
        };
        let mut names = [self.variable, &upper]
            .into_iter()
            .chain(bases.iter().copied());
        names
            .find_map(|name| variables.get(name))
            .map_or(workspace && self.in_home, is_writable)
    }
}

/// `output` is the end of what a failed run wrote, or empty.
pub fn find(process: &Process, workspace: bool, output: &str) -> Vec<String> {
    let words = process.words(&[], &[]);
    let mentions = |text: &str| {
        let mut paths = text.split(|c: char| !(c.is_alphanumeric() || "/-_.".contains(c)));
        paths.any(|path| Path::new(path).starts_with(WORKSPACE))
    };
    let values = process.env.iter().map(|(_, value)| value);
    let uses_workspace = words.iter().chain(values).any(|text| mentions(text)) || mentions(output);
    let script = Script::of(words);

    let mut hints = in_commands(process, &script.commands, workspace);
    for line in output.to_lowercase().lines() {
        let has = |parts: &[&str]| parts.iter().any(|part| line.contains(part));
        hints.extend(
            CACHES
                .iter()
                .filter(|cache| has(&REFUSALS) && has(cache.signs))
                .map(Cache::hint),
        );
    }
    let sets_path = |command: &Simple| {
        command.words.iter().any(|word| word.starts_with("PATH="))
            || command.prefix.iter().any(|(name, _)| name == "PATH")
    };
    if let Some(shell) = script
        .login_shell
        .filter(|_| !script.commands.iter().any(sets_path))
    {
        hints.insert(format!(
            "`{shell} -lc` reads /etc/profile, which resets the image's PATH; use `{shell} -c`"
        ));
    }
    if uses_workspace && !workspace {
        hints.insert(format!("{WORKSPACE} exists only with a workspace; add spec.workspace or --workspace DIR, or work in /tmp"));
    }
    hints.into_iter().collect()
}

fn in_commands(process: &Process, commands: &[Simple], workspace: bool) -> BTreeSet<String> {
    /// Each command is compared with the prefixes before it.
    const MOST_COMMANDS: usize = 500;
    const MOST_PREFIXES: usize = 100;
    let mut hints = BTreeSet::new();
    let mut exported: HashMap<&str, &str> = process
        .env
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .collect();
    let mut unexported = HashMap::new();
    // The variables that a prefix has set, and for which program.
    let mut lapsed: HashMap<&str, &str> = HashMap::new();
    for command in commands.iter().take(MOST_COMMANDS) {
        let prefix = command
            .prefix
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        if command.words.is_empty() {
            unexported.extend(prefix);
            continue;
        }
        if command.program() == "export" {
            let named = |word: &str| {
                unexported
                    .get_key_value(word)
                    .map(|(name, value)| (*name, *value))
            };
            exported.extend(
                command
                    .arguments()
                    .iter()
                    .filter_map(|word| assignment(word).or_else(|| named(word))),
            );
            continue;
        }
        let mut variables = exported.clone();
        variables.extend(prefix.clone());
        let caches = CACHES
            .iter()
            .filter(|cache| (cache.is_used_by)(command, workspace));
        let unwritable: Vec<&Cache> = caches
            .filter(|cache| !cache.is_writable(&variables, workspace))
            .collect();
        for (name, program) in lapsed
            .iter()
            .filter(|(name, _)| !variables.contains_key(*name))
        {
            let (plain, braced) = (format!("${name}"), format!("${{{name}"));
            let is_read = |word: &String| word.contains(&plain) || word.contains(&braced);
            let is_cache = CACHES.iter().any(|cache| cache.variable == *name);
            if (is_cache && *program == command.program())
                || unwritable.iter().any(|cache| cache.variable == *name)
                || command.words.iter().any(is_read)
            {
                hints.insert(format!("`{name}=... {program}` sets {name} for that one command, not for the rest of the chain; write `export {name}=... && {program} ...`"));
            }
        }
        hints.extend(
            unwritable
                .iter()
                .filter(|cache| !lapsed.contains_key(cache.variable))
                .map(|cache| cache.hint()),
        );
        let prefix = prefix.take(MOST_PREFIXES - lapsed.len());
        lapsed.extend(prefix.map(|(name, _)| (name, command.program())));
    }
    hints
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn hints(shell: &str, script: &str, workspace: bool, output: &str) -> Vec<String> {
        let process = Process {
            command: shell.split(' ').map(Into::into).collect(),
            args: vec![script.into()],
            env: Vec::new(),
        };
        find(&process, workspace, output)
    }

    #[test]
    fn each_mistake_gets_its_one_hint() {
        for (shell, script, workspace, output, part) in [
            ("sh -c", "go test fmt", false, "", "GOCACHE=/tmp"),
            ("sh -c", "go test ./...", true, "", "GOMODCACHE=/tmp"),
            (
                "sh -c",
                "export GOCACHE=/tmpx; go vet fmt",
                false,
                "",
                "GOCACHE=/tmp",
            ),
            (
                "sh -c",
                "GOCACHE=/tmp/c; go vet fmt",
                false,
                "",
                "GOCACHE=/tmp",
            ),
            ("npm", "ci", false, "", "npm_config_cache=/tmp"),
            (
                "bash -euo pipefail -c",
                "python3 -m pip install x 2>&1",
                false,
                "",
                "PIP_CACHE_DIR=/tmp",
            ),
            (
                "sh -c",
                "GOCACHE=/tmp/c go vet fmt && go test fmt",
                false,
                "",
                "export GOCACHE=",
            ),
            (
                "sh -c",
                "GOCACHE=/tmp/c cd /tmp && go test fmt",
                false,
                "",
                "export GOCACHE=",
            ),
            ("sh -c", "A=1 true; echo $A", false, "", "export A="),
            ("/bin/bash -lc", "true", false, "", "use `bash -c`"),
            ("bash --login -c", "true", false, "", "use `bash -c`"),
            ("sh -c", "cd /workspace/app", false, "", "--workspace DIR"),
            (
                "make",
                "all",
                true,
                "go: could not create module cache: mkdir /go/pkg: read-only file system",
                "GOMODCACHE=/tmp",
            ),
        ] {
            let found = hints(shell, script, workspace, output);
            assert!(
                found.len() == 1 && found[0].contains(part),
                "{script}: {found:?}"
            );
        }
    }

    #[test]
    fn sound_tasks_get_none() {
        for (script, workspace) in [
            ("export GOCACHE=/tmp/gocache && go test fmt", false),
            (
                "GOCACHE=$(mktemp -d); export GOCACHE; go test fmt | tee /tmp/log",
                false,
            ),
            (
                "CGO_ENABLED=0 GOCACHE=/tmp/c go build fmt && echo done",
                false,
            ),
            ("cd /workspace && npm ci && pip install x", true),
            (
                "ls -l /tmp/workspace /workspaces; echo 'a; go test' # ; go test",
                false,
            ),
            ("go version", false),
        ] {
            assert_eq!(
                hints("sh -c", script, workspace, "FAIL"),
                [""; 0],
                "{script}"
            );
        }
    }

    #[test]
    fn only_the_first_prefixes_are_followed() {
        let prefixes: String = (0..1000).map(|index| format!("A{index}_=1 ")).collect();
        let found = hints(
            "sh -c",
            &format!("{prefixes} true; echo $A0_ $A999_"),
            false,
            "",
        );
        assert!(found.len() == 1 && found[0].contains("A0_"), "{found:?}");
    }

    proptest! {
        #[test]
        fn quoted_text_is_no_command(text in "[a-c=$;&|()#\"\\\\ \n]{0,20}") {
            prop_assert_eq!(hints("sh -c", &format!("echo '{text}; go test'"), false, ""), [""; 0]);
            hints("sh -c", &text, false, &text);
        }
    }
}
