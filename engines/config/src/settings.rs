//! The format of `config.yaml` and `.orka.yaml`: the names of options, each with its values.

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use orka_policy::Caller;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use crate::expansion::expand;
use crate::{Error, keys, yaml};

#[derive(Debug, Default)]
pub struct Config {
    pub file: PathBuf,
    /// What its paths are relative to, if not to the current directory.
    pub base: Option<PathBuf>,
    pub settings: Vec<Setting>,
    /// Keyed by agent.
    pub harness_args: Vec<Setting>,
    /// The whole of `config.yaml` if it defines agents, for the crate that knows their format.
    pub text_with_agents: String,
}

#[derive(Debug)]
pub struct Setting {
    pub key: String,
    pub line: u64,
    /// Each with its line. None for a key that is left empty.
    pub values: Vec<(String, u64)>,
    /// No option takes one, but an unknown key is the better complaint.
    pub is_mapping: bool,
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
        let text = yaml::read(&file)?;
        let mut config = Self::parse(file, &text)?;
        if config
            .settings
            .extract_if(.., |setting| setting.key == keys::AGENTS)
            .count()
            > 0
        {
            config.text_with_agents = text;
        }
        Ok(config)
    }

    /// Expands a value that is a path, and makes it relative to [`Config::base`].
    pub fn path(&self, text: &str, caller: &Caller) -> Result<PathBuf, String> {
        let path = PathBuf::from(expand(text, caller)?);
        Ok(match &self.base {
            Some(base) => base.join(path).components().collect(),
            None => path,
        })
    }

    /// An error in the setting `key`, at `line`.
    pub fn invalid(&self, key: &str, line: u64, problem: impl fmt::Display) -> Error {
        yaml::at(&self.file, line, format_args!("{key}: {problem}"))
    }

    /// Refuses a `setting` that has another shape than its option takes.
    pub fn check_shape(&self, setting: &Setting, takes_list: bool) -> Result<(), Error> {
        let problem = match takes_list {
            true if setting.is_mapping => "give a list, such as [a, b]",
            false if setting.is_mapping || setting.values.len() > 1 => "give one value",
            _ => return Ok(()),
        };
        Err(self.invalid(&setting.key, setting.line, problem))
    }

    /// Refuses an empty `allow-host`. It would be as good as none, which means the host's whole network.
    pub fn check_allow_list(&self, setting: &Setting) -> Result<(), Error> {
        if setting.key == "allow-host" && setting.values.is_empty() {
            let problem = "the list is empty; for no network write net: none, and for the host's remove this line";
            return Err(self.invalid(&setting.key, setting.line, problem));
        }
        Ok(())
    }

    /// The value of a `setting` whose option takes none. One that is left empty is off.
    pub fn is_on(&self, setting: &Setting) -> Result<bool, Error> {
        let Some((value, line)) = setting.values.last() else {
            return Ok(false);
        };
        match value.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.invalid(&setting.key, *line, "write true or false")),
        }
    }

    pub(crate) fn parse(file: PathBuf, text: &str) -> Result<Self, Error> {
        let shapes: Map<String, Value> = yaml::parse(&file, text)?;
        let mut config = Self {
            file,
            ..Self::default()
        };
        if !shapes.is_empty() {
            let reader = Reader {
                config: &mut config,
                shapes,
            };
            let read = serde_saphyr::with_deserializer_from_str(text, |document| {
                document.deserialize_map(reader)
            });
            read.map_err(|error| yaml::explain(&config.file, &error))?;
        }
        Ok(config)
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
            is_mapping: false,
        }
    }
}

/// The second pass, which takes each scalar as it was written: in the first, `1.10` is a number.
struct Reader<'a> {
    config: &'a mut Config,
    shapes: Map<String, Value>,
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("lines of the form KEY: VALUE")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            if key.value == "harness-args" {
                let agents: Option<Entries<Option<Vec<Spanned<String>>>>> = map.next_value()?;
                let agents = agents.into_iter().flat_map(|agents| agents.0);
                self.config.harness_args.extend(
                    agents.map(|(agent, words)| Setting::new(agent, words.unwrap_or_default())),
                );
                continue;
            }
            let setting = match self.shapes.get(&key.value) {
                Some(Value::Array(_)) => Setting::new(key, map.next_value::<Vec<_>>()?),
                Some(Value::Object(_)) => {
                    map.next_value::<IgnoredAny>()?;
                    Setting {
                        is_mapping: true,
                        ..Setting::new(key, None)
                    }
                }
                _ => Setting::new(key, map.next_value::<Option<_>>()?),
            };
            self.config.settings.push(setting);
        }
        Ok(())
    }
}

/// A mapping, in order and with the place of each key.
pub(crate) struct Entries<T>(pub(crate) Vec<(Spanned<String>, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for InOrder<T> {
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
        deserializer.deserialize_map(InOrder(PhantomData))
    }
}
