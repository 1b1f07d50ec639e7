//! `config.yaml`. Its keys are the names of options, so the command line's parser judges them.

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::yaml;
use crate::{Caller, Error};

/// The keys that take a list. The type must be known before a value is read, or `1.10` would be a number.
const LISTS: [&str; 9] = [
    "preset",
    "env",
    "volume",
    "file",
    "shadow",
    "allow-host",
    "allow-port",
    "publish",
    "device",
];

#[derive(Debug, Default)]
pub struct Config {
    pub file: PathBuf,
    pub settings: Vec<Setting>,
    /// Keyed by agent.
    pub harness_args: Vec<Setting>,
}

#[derive(Debug)]
pub struct Setting {
    pub key: String,
    pub line: u64,
    /// Each with its line. None for a key that is left empty.
    pub values: Vec<(String, u64)>,
}

impl Config {
    /// The values of `key`, each with its line.
    pub fn values(&self, key: &str) -> impl Iterator<Item = &(String, u64)> {
        let settings = self
            .settings
            .iter()
            .filter(move |setting| setting.key == key);
        settings.flat_map(|setting| &setting.values)
    }

    pub fn load(caller: &Caller) -> Result<Self, Error> {
        let file = caller.config_home().join("orka/config.yaml");
        Ok(Self {
            file: file.clone(),
            ..yaml::read(&file)?
        })
    }
}

impl Setting {
    fn new(key: Spanned<String>, values: impl IntoIterator<Item = Spanned<String>>) -> Self {
        let values = values
            .into_iter()
            .map(|text| (text.value, text.referenced.line()));
        Self {
            line: key.referenced.line(),
            key: key.value,
            values: values.collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Config {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("lines of the form KEY: VALUE")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let values: Vec<_> = if key.value == "harness-args" {
                let agents: Option<Entries<Option<Vec<Spanned<String>>>>> = map.next_value()?;
                let agents = agents.into_iter().flat_map(|agents| agents.0);
                self.harness_args.extend(
                    agents.map(|(agent, words)| Setting::new(agent, words.unwrap_or_default())),
                );
                continue;
            } else if LISTS.contains(&key.value.as_str()) {
                map.next_value::<Option<_>>()?.unwrap_or_default()
            } else {
                map.next_value::<Option<Spanned<String>>>()?
                    .into_iter()
                    .collect()
            };
            self.settings.push(Setting::new(key, values));
        }
        Ok(self)
    }
}

/// A mapping, in order and with the place of each key.
pub(super) struct Entries<T>(pub(super) Vec<(Spanned<String>, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<T> {
            type Value = Entries<T>;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a mapping of names")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entries<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Entries)
            }
        }
        deserializer.deserialize_map(Reader(PhantomData))
    }
}
