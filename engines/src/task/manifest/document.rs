//! The shape of a manifest's documents. Each value keeps its line.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{Deserializer, Error};
use serde_saphyr::Spanned;

use crate::task::schedule::Concurrency;

pub(super) type Text = Spanned<String>;

/// A Task or a Secret: one type, since the kind may come last.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Document {
    pub api_version: Text,
    pub kind: Spanned<Kind>,
    pub metadata: Metadata,
    pub spec: Option<Spanned<Spec>>,
    pub data: Option<Spanned<SecretData>>,
    pub string_data: Option<Spanned<SecretData>>,
    pub r#type: Option<Text>,
    pub immutable: Option<Spanned<bool>>,
}

impl Document {
    /// The text in its lists and maps, where an alias can repeat it any number of times.
    pub fn listed_bytes(&self) -> usize {
        let mut texts: Vec<&String> = Vec::new();
        for map in [&self.metadata.labels, &self.metadata.annotations] {
            texts.extend(map.iter().flatten().map(|(_, value)| value));
        }
        for data in [&self.data, &self.string_data].into_iter().flatten() {
            texts.extend(data.value.0.values().map(|text| &text.value));
        }
        if let Some(Spanned { value: spec, .. }) = &self.spec {
            let variables = spec.env.iter().flatten();
            let variables =
                variables.flat_map(|variable| variable.value.iter().chain([&variable.name]));
            let words = spec.command.iter().chain(&spec.args).flatten();
            texts.extend(words.chain(variables).map(|text| &text.value));
        }
        texts.into_iter().map(String::len).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(super) enum Kind {
    Task,
    Secret,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: Text,
    pub namespace: Option<Text>,
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    /// `kubectl create secret --dry-run` writes it.
    #[serde(rename = "creationTimestamp")]
    pub _created: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Spec {
    #[serde(rename = "type")]
    pub _type: Container,
    pub image: Text,
    pub command: Option<Vec<Text>>,
    pub args: Option<Vec<Text>>,
    pub env: Option<Vec<Variable>>,
    pub timeout: Option<Text>,
    pub retry_policy: Option<RetryPolicy>,
    pub resources: Option<Resources>,
    pub execution: Option<Execution>,
    pub workspace: Option<Spanned<Workspace>>,
    pub secret_ref: Option<SecretRef>,
    pub schedule: Option<Text>,
    pub time_zone: Option<Text>,
    pub concurrency_policy: Option<Spanned<Concurrency>>,
    pub suspend: Option<Spanned<bool>>,
}

pub(super) struct Container;

impl<'de> Deserialize<'de> for Container {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        match String::deserialize(source)?.as_str() {
            "container" => Ok(Self),
            other => Err(D::Error::custom(format!(
                "a Task of type {other:?} cannot run here; the only type is container"
            ))),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Variable {
    pub name: Text,
    pub value: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct RetryPolicy {
    pub max_retries: Option<Spanned<u32>>,
    pub initial_delay: Option<Text>,
    pub backoff_multiplier: Option<Spanned<f64>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resources {
    pub requests: Option<Quantities>,
    pub limits: Option<Quantities>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Quantities {
    pub cpu: Option<Text>,
    pub memory: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Execution {
    pub runtime_class_name: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Workspace {
    pub git_repo: Option<Text>,
    pub branch: Option<Text>,
    pub r#ref: Option<Text>,
    pub sub_path: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SecretRef {
    pub name: Text,
    pub namespace: Option<Text>,
}

/// A Secret's keys and values. The parser's own errors would quote them.
pub(super) struct SecretData(pub BTreeMap<String, Text>);

impl<'de> Deserialize<'de> for SecretData {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let refusal = "a Secret's data must map each key, once, to text; put the values in quotes";
        BTreeMap::deserialize(source)
            .map(Self)
            .map_err(|_| D::Error::custom(refusal))
    }
}
