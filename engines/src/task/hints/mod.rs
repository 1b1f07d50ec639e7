//! The known mistakes in a Task, each with its fix: those that its text shows, and those that the
//! output of a failed run shows.

mod places;
mod script;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::{HOME, Process, WORKSPACE};
use places::{PLACES, Place, REFUSALS, SYSTEM_PACKAGE_SIGNS, installs_system_packages};
use script::{Script, Simple, assignment};

const SYSTEM_PACKAGES: &str = "a Task is not root and its root is read-only, so it cannot install system packages; use an image that has them";

/// Who reads the hints, which may name only what that reader can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// The user of `orka task`.
    Manifest,
    /// An agent, which has only the tool's arguments.
    Agent,
}

/// What a Task has besides its process.
#[derive(Debug)]
pub struct Surroundings {
    pub reader: Reader,
    pub has_workspace: bool,
    /// The directories that it can write to, besides `/tmp`, its home and its workspace.
    pub writable: Vec<PathBuf>,
}

impl Surroundings {
    fn can_write(&self, path: &str) -> bool {
        let is_in = |directory: &Path| Path::new(path).starts_with(directory);
        // What a relative path or a variable stands for is not known.
        !path.starts_with('/')
            || ["/tmp", HOME].map(Path::new).into_iter().any(is_in)
            || (self.has_workspace && is_in(WORKSPACE.as_ref()))
            || self.writable.iter().any(|directory| is_in(directory))
    }

    fn can_use(&self, place: &Place, variables: &HashMap<&str, &str>) -> bool {
        let chosen = place
            .variables
            .iter()
            .find_map(|name| variables.get(name).copied());
        chosen
            .or(place.default)
            .is_none_or(|path| self.can_write(path))
    }

    fn move_to_tmp(&self, place: &Place) -> String {
        let how = match self.reader {
            Reader::Manifest => {
                format!("add --env {}", place.fix.join(" --env "))
            }
            Reader::Agent => format!(
                "run it with sh -c, after `export {} &&`",
                place.fix.join(" ")
            ),
        };
        let or_in_env = if self.reader == Reader::Manifest {
            ", or set the same in env"
        } else {
            ""
        };
        let programs = place
            .programs
            .map(|directory| format!("; what it installs is then in {directory}"));
        format!(
            "{} is read-only; {how}{or_in_env}{}",
            place.what,
            programs.unwrap_or_default()
        )
    }

    fn missing_workspace(&self) -> String {
        let how = match self.reader {
            Reader::Manifest => "add spec.workspace or --workspace DIR",
            Reader::Agent => "give the argument workspace",
        };
        format!("{WORKSPACE} exists only with a workspace; {how}, or work in /tmp")
    }
}

/// `output` is the end of what a failed run wrote, or empty if that is not known.
pub fn find(process: &Process, surroundings: &Surroundings, output: &str) -> Vec<String> {
    let words = process.words(&[], &[]);
    let mentions = |text: &str| {
        let mut paths = text.split(|c: char| !(c.is_alphanumeric() || "/-_.".contains(c)));
        paths.any(|path| Path::new(path).starts_with(WORKSPACE))
    };
    let values = process.env.iter().map(|(_, value)| value);
    let uses_workspace = words.iter().chain(values).any(|text| mentions(text)) || mentions(output);
    let script = Script::of(words);

    let (mut hints, foreseen) = in_commands(process, &script.commands, surroundings);
    // A failure has many causes, so what the tools have said counts for more than our guesses.
    hints.extend(match output {
        "" => foreseen,
        _ => in_output(output, surroundings),
    });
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
    if uses_workspace && !surroundings.has_workspace {
        hints.insert(surroundings.missing_workspace());
    }
    hints.into_iter().collect()
}

fn in_output(output: &str, surroundings: &Surroundings) -> BTreeSet<String> {
    let (mut hints, output) = (BTreeSet::new(), output.to_lowercase());
    for line in output.lines() {
        let has = |parts: &[&str]| parts.iter().any(|part| line.contains(part));
        let refused = PLACES
            .iter()
            .filter(|place| has(&REFUSALS) && has(place.signs));
        hints.extend(refused.map(|place| surroundings.move_to_tmp(place)));
        hints.extend(has(&SYSTEM_PACKAGE_SIGNS).then(|| SYSTEM_PACKAGES.to_owned()));
    }
    if output.contains("/.local/bin' which is not on path") && output.contains("not found") {
        hints.insert("pip has put its programs in ~/.local/bin; run them after `export PATH=$HOME/.local/bin:$PATH &&`".into());
    }
    hints
}

/// Returns the mistakes in the commands, and the hints for the writes that are likely to fail.
fn in_commands(
    process: &Process,
    commands: &[Simple],
    surroundings: &Surroundings,
) -> (BTreeSet<String>, BTreeSet<String>) {
    /// Each command is compared with the prefixes before it.
    const MOST_COMMANDS: usize = 500;
    const MOST_PREFIXES: usize = 100;
    let (mut hints, mut foreseen) = (BTreeSet::new(), BTreeSet::new());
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
        let is_used = |place: &&Place| (place.is_used_by)(command, surroundings.has_workspace);
        let used = Vec::from_iter(PLACES.iter().filter(is_used));
        for (name, program) in lapsed
            .iter()
            .filter(|(name, _)| !variables.contains_key(*name))
        {
            let (plain, braced) = (format!("${name}"), format!("${{{name}"));
            let is_read = |word: &String| word.contains(&plain) || word.contains(&braced);
            let is_place = PLACES.iter().any(|place| place.variables[0] == *name);
            if (is_place && *program == command.program())
                || used.iter().any(|place| place.variables[0] == *name)
                || command.words.iter().any(is_read)
            {
                hints.insert(format!("`{name}=... {program}` sets {name} for that one command, not for the rest of the chain; write `export {name}=... && {program} ...`"));
            }
        }
        let unwritable = used.iter().filter(|place| {
            !surroundings.can_use(place, &variables) && !lapsed.contains_key(place.variables[0])
        });
        foreseen.extend(unwritable.map(|place| surroundings.move_to_tmp(place)));
        if installs_system_packages(command) {
            foreseen.insert(SYSTEM_PACKAGES.to_owned());
        }
        let prefix = prefix.take(MOST_PREFIXES - lapsed.len());
        lapsed.extend(prefix.map(|(name, _)| (name, command.program())));
    }
    (hints, foreseen)
}

#[cfg(test)]
mod tests;
