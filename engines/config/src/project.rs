//! A project's `.orka.yaml`: finding the files that apply, and the user's trust in each.
//!
//! Anyone may have written such a file, since it comes with a clone. It is trusted only after
//! `orka-run trust`, and only until it changes.
//!
//! The files above the current directory apply too, so one in a subdirectory hides none. In
//! `~/app/web`, with a repository at `~/app`, first `~/app/.orka.yaml` applies and then
//! `~/app/web/.orka.yaml`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orka_host::{Printable, host_path, user_file};
use orka_policy::Caller;
use orka_policy::shadow::keep_within_repository;

use crate::keys::{self, Role, Shape};
use crate::{Config, Error, Setting, yaml};

pub const FILE_NAME: &str = ".orka.yaml";

/// The most that is read of a file that a setting names. An OCI runtime fits.
const LARGEST_NAMED_FILE: u64 = 256 << 20;

#[derive(Debug)]
pub struct ProjectFile {
    /// All its keys are known, and have values of the right shape.
    pub config: Config,
    pub is_trusted: bool,
    /// The files in the project that the settings name and that the host reads or runs. Changing one
    /// would change the sandbox, so they are trusted and guarded together with the settings.
    pub named_files: Vec<PathBuf>,
    /// All that the user's trust is given to.
    trusted_content: Vec<u8>,
}

/// The files that apply in the real path `directory`, outermost first.
///
/// Without any, this costs one failed stat(2) for each directory below the home, and one more.
pub fn find(directory: &Path, caller: &Caller) -> Result<Vec<ProjectFile>, Error> {
    let above = directory.ancestors().skip(1);
    let above = above.take_while(|above| *above != caller.home && above.parent().is_some());
    let mut directories = Vec::new();
    for candidate in [directory].into_iter().chain(above) {
        directories.extend(host_path::status(&candidate.join(FILE_NAME))?.map(|_| candidate));
    }
    if directories.first() != Some(&directory) {
        yaml::refuse_misnamed(&directory.join(FILE_NAME))?;
    }
    if directories.iter().any(|found| *found != directory) {
        keep_within_repository(&mut directories, directory, &caller.records())?;
    }
    let outermost_first = directories.into_iter().rev();
    outermost_first
        .map(|directory| ProjectFile::load(directory, caller))
        .collect()
}

impl ProjectFile {
    /// Reads the file in the real path `directory`.
    pub fn load(directory: &Path, caller: &Caller) -> Result<Self, Error> {
        let file = directory.join(FILE_NAME);
        let text = yaml::read(&file)?;
        let config = Config {
            base: Some(directory.to_owned()),
            ..Config::parse(file, &text)?
        };
        config
            .settings
            .iter()
            .try_for_each(|setting| check(&config, setting))?;

        let named_files = named_files(&config, directory, caller);
        // A pattern file holds no NUL, so its approval can never pass for this one.
        let mut trusted_content = [
            b"settings 1",
            config.file.as_os_str().as_bytes(),
            text.as_bytes(),
        ]
        .join(&0);
        for file in &named_files {
            // One that cannot be read fails the run that uses it.
            let content = user_file::read(file, LARGEST_NAMED_FILE).map(|(content, _)| content);
            let content = content.unwrap_or_default();
            trusted_content.extend(format!("\0{}\0", content.len()).bytes().chain(content));
        }
        Ok(Self {
            is_trusted: caller.records().is_approved(&config.file, &trusted_content),
            config,
            named_files,
            trusted_content,
        })
    }

    /// Trusts the file as it was when it was read.
    pub fn trust(&self, caller: &Caller) -> Result<(), Error> {
        Ok(caller
            .records()
            .approve(&self.config.file, &self.trusted_content)?)
    }

    /// Each value on a line of its own, as it was understood: comments, anchors and escapes can hide none.
    pub fn describe(&self) -> String {
        let lines = |prefix: &str, settings: &[Setting]| {
            let mut text = String::new();
            for Setting { key, values, .. } in settings {
                for (value, _) in values {
                    text += &format!("  {prefix}{}: {}\n", Printable(key), Printable(value));
                }
            }
            text
        };
        let named = self.named_files.iter();
        let named = named.map(|file| format!("  with the content of {}\n", Printable(file)));
        lines("", &self.config.settings)
            + &lines("harness-args: ", &self.config.harness_args)
            + &named.collect::<String>()
    }

    /// Its settings, each with the role of its key.
    pub fn settings(&self) -> impl Iterator<Item = (&Setting, Role)> {
        let settings = self.config.settings.iter();
        settings.filter_map(|setting| Some((setting, keys::find(&setting.key)?.role)))
    }
}

fn check(config: &Config, setting: &Setting) -> Result<(), Error> {
    let Some(key) = keys::find(&setting.key) else {
        let known = keys::all()
            .map(|key| key.name)
            .chain([keys::AGENT_ARGUMENTS]);
        let problem = yaml::unknown("key", &setting.key, known);
        return Err(yaml::at(&config.file, setting.line, problem));
    };
    config.check_shape(setting, key.shape == Shape::List)?;
    config.check_allow_list(setting)?;
    if key.shape == Shape::Switch {
        config.is_on(setting)?;
    }
    match setting.values.iter().find(|(value, _)| value.is_empty()) {
        Some((_, line)) => Err(config.invalid(
            key.name,
            *line,
            "the value is empty; give one, or remove it",
        )),
        None => Ok(()),
    }
}

/// Whether the `value` of `key` is a path, as opposed to the name of something built in or on `PATH`.
pub fn is_path(key: &str, value: &str) -> bool {
    match key {
        "seccomp-profile" => !matches!(value, "default" | "minimal"),
        "oci-runtime" => value.contains('/'),
        _ => matches!(
            key,
            "workdir" | "device" | "file" | "pi-path" | "claude-path" | "codex-path"
        ),
    }
}

fn named_files(config: &Config, directory: &Path, caller: &Caller) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for key in ["seccomp-profile", "oci-runtime"] {
        for (value, _) in config.values(key).filter(|(value, _)| is_path(key, value)) {
            let path = config.path(value, caller).ok();
            files.extend(path.filter(|path| path.starts_with(directory) && path.is_file()));
        }
    }
    files
}
