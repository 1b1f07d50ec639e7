//! `environments.yaml`: named sets of volumes and variables.

use std::path::{Path, PathBuf};

use orka_host::Printable;
use orka_policy::{Caller, Job, Share, Variable};
use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::expansion::expand;
use crate::settings::Entries;
use crate::{Config, Error, Setting, yaml};

/// Volumes and variables; later ones win.
#[derive(Debug, Default)]
pub struct Access {
    pub shares: Vec<Share>,
    pub variables: Vec<Variable>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    environments: Option<Entries<Option<Preset>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Preset {
    volumes: Option<Vec<Spanned<String>>>,
    env: Option<Vec<Spanned<String>>>,
}

#[derive(Debug, Default)]
pub struct Presets {
    file: PathBuf,
    presets: Vec<(String, Preset)>,
}

impl Presets {
    pub fn load(caller: &Caller) -> Result<Self, Error> {
        let file = caller.config_home().join("orka/environments.yaml");
        let document: Document = yaml::parse(&file, &yaml::read(&file)?)?;
        let presets = document
            .environments
            .into_iter()
            .flat_map(|entries| entries.0);
        let presets = presets.map(|(name, preset)| (name.value, preset.unwrap_or_default()));
        Ok(Self {
            file,
            presets: presets.collect(),
        })
    }

    /// The names, one on each line, for `--preset list`.
    pub fn listing(&self) -> String {
        self.names()
            .map(|name| format!("{}\n", Printable(name)))
            .collect()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.presets.iter().map(|(name, _)| name.as_str())
    }

    fn find(&self, name: &str) -> Result<&Preset, String> {
        let found = self.presets.iter().find(|(other, _)| other == name);
        found.map(|(_, preset)| preset).ok_or_else(|| {
            let problem = yaml::unknown("preset", name, self.names());
            format!(
                "{problem}; presets are defined in {}",
                Printable(&self.file)
            )
        })
    }

    fn add(&self, preset: &Preset, access: &mut Access, caller: &Caller) -> Result<(), Error> {
        for (key, entries) in [("volume", &preset.volumes), ("env", &preset.env)] {
            for entry in entries.iter().flatten() {
                access.add(
                    key,
                    &entry.value,
                    caller,
                    &self.file,
                    entry.referenced.line(),
                )?;
            }
        }
        Ok(())
    }
}

impl Access {
    /// The keys of config.yaml that [`Access::gather`] applies.
    pub const KEYS: [&str; 3] = ["preset", "volume", "env"];

    /// For each of `configs` those of its presets and then its own, and last those of the `chosen` presets.
    pub fn gather(configs: &[&Config], chosen: &[String], caller: &Caller) -> Result<Self, Error> {
        let names_preset = |config: &&Config| config.values("preset").next().is_some();
        let presets = if !chosen.is_empty() || configs.iter().any(names_preset) {
            Presets::load(caller)?
        } else {
            Presets::default()
        };
        let mut access = Self::default();
        for config in configs {
            for (name, line) in config.values("preset") {
                let preset = presets
                    .find(name)
                    .map_err(|problem| yaml::at(&config.file, *line, problem))?;
                presets.add(preset, &mut access, caller)?;
            }
            let first_own = access.shares.len();
            for Setting { key, values, .. } in &config.settings {
                if matches!(key.as_str(), "volume" | "ro" | "rw" | "env") {
                    for (text, line) in values {
                        access.add(key, text, caller, &config.file, *line)?;
                    }
                }
            }
            if let Some(base) = &config.base {
                for share in &mut access.shares[first_own..] {
                    share.host = base.join(&share.host);
                }
            }
        }
        for name in chosen {
            presets.add(
                presets.find(name).map_err(Error::Invalid)?,
                &mut access,
                caller,
            )?;
        }
        Ok(access)
    }

    /// Puts these before the job's own, which therefore win.
    pub fn add_to(self, job: &mut Job) {
        job.variables.splice(..0, self.variables);
        job.shares.splice(..0, self.shares);
    }

    fn add(
        &mut self,
        key: &str,
        text: &str,
        caller: &Caller,
        file: &Path,
        line: u64,
    ) -> Result<(), Error> {
        let text = expand(text, caller).map_err(|problem| yaml::at(file, line, problem))?;
        let added = match key {
            "env" => Variable::parse(&text).map(|variable| self.variables.push(variable)),
            "ro" | "rw" => Share::parse(&text, key == "rw").map(|share| self.shares.push(share)),
            _ => Share::parse_volume(&text).map(|share| self.shares.push(share)),
        };
        added.map_err(|problem| yaml::at(file, line, problem))
    }
}
