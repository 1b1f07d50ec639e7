//! The shape of a manifest's documents. Each value keeps its line.
//!
//! Every field of the Task type of orka-agents/orka is here. Those whose names start with `_` mean
//! nothing without that project's controller, or to a Task of type `container`, and are passed over.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::task::schedule::Concurrency;
use crate::task::variables::{FieldRef, KeyRef, ResourceFieldRef};

pub(super) type Text = Spanned<String>;
type PassedOver = Option<IgnoredAny>;
/// A field that is accepted only while it asks for nothing.
pub(super) type Unsupported = Option<Spanned<Value>>;

/// A Task, a Secret or a ConfigMap: one type, since the kind may come last.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Document {
    pub api_version: Option<Text>,
    pub kind: Option<Spanned<Kind>>,
    pub metadata: Spanned<Metadata>,
    pub spec: Option<Spanned<Spec>>,
    pub data: Option<Spanned<SecretData>>,
    pub string_data: Option<Spanned<SecretData>>,
    pub r#type: Option<Text>,
    pub immutable: Option<Spanned<bool>>,
    _status: PassedOver,
}

impl Document {
    /// The line for a fault of the document as a whole.
    pub fn line(&self) -> u64 {
        let kind = self.kind.as_ref().map(|kind| kind.referenced);
        kind.unwrap_or(self.metadata.referenced).line()
    }

    /// The text in its lists and maps, where an alias can repeat it any number of times.
    pub fn listed_bytes(&self) -> usize {
        let mut texts: Vec<&String> = Vec::new();
        for map in [
            &self.metadata.value.labels,
            &self.metadata.value.annotations,
        ] {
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
        let execution = self.spec.iter().flat_map(|spec| &spec.value.execution);
        let placement = execution.map(|execution| execution.placement().to_string().len());
        texts.into_iter().map(String::len).chain(placement).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(super) enum Kind {
    Task,
    Secret,
    ConfigMap,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: Option<Text>,
    pub generate_name: Option<Text>,
    pub namespace: Option<Text>,
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    // A cluster adds these, so they are in what `kubectl get` prints.
    _creation_timestamp: PassedOver,
    _deletion_grace_period_seconds: PassedOver,
    _deletion_timestamp: PassedOver,
    _finalizers: PassedOver,
    _generation: PassedOver,
    _managed_fields: PassedOver,
    _owner_references: PassedOver,
    _resource_version: PassedOver,
    _self_link: PassedOver,
    _uid: PassedOver,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Spec {
    #[serde(rename = "type")]
    pub _type: Container,
    pub image: Option<Text>,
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
    pub priority: Option<Spanned<u16>>,
    pub starting_deadline_seconds: Option<u32>,
    pub successful_runs_history_limit: Option<u32>,
    pub failed_runs_history_limit: Option<u32>,
    pub prior_task_ref: Unsupported,
    #[serde(rename = "webhookURL")]
    pub webhook_url: PassedOver,
    pub session_ref: PassedOver,
    pub agent_ref: PassedOver,
    _agent_runtime: PassedOver,
    _ai: PassedOver,
    _prompt: PassedOver,
    _requested_by: PassedOver,
    _transaction: PassedOver,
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
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Variable {
    pub name: Text,
    pub value: Option<Text>,
    pub value_from: Option<Spanned<ValueFrom>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ValueFrom {
    pub secret_key_ref: Option<KeyRef>,
    pub config_map_key_ref: Option<KeyRef>,
    pub field_ref: Option<FieldRef>,
    pub resource_field_ref: Option<ResourceFieldRef>,
    pub file_key_ref: Unsupported,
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
    pub claims: Unsupported,
}

/// By the resource's name, which a cluster's devices may choose.
pub(super) type Quantities = BTreeMap<String, Text>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Execution {
    pub runtime_class_name: Option<Text>,
    pub workspace: Unsupported,
    node_selector: Option<BTreeMap<String, String>>,
    tolerations: Option<Vec<Value>>,
    affinity: Option<BTreeMap<String, Value>>,
}

impl Execution {
    /// The fields of a pod that choose its node. The cluster judges what is in them.
    pub fn placement(&self) -> Value {
        serde_json::json!({ "nodeSelector": self.node_selector, "tolerations": self.tolerations, "affinity": self.affinity })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Workspace {
    pub git_repo: Option<Text>,
    pub branch: Option<Text>,
    pub r#ref: Option<Text>,
    pub sub_path: Option<Text>,
    pub intent: Option<Intent>,
    pub read_credential_ref: PassedOver,
    pub push_branch: Unsupported,
    pub publication_git_repo: Unsupported,
    #[serde(rename = "createPR")]
    pub create_pr: Unsupported,
    #[serde(rename = "expectedRemoteSHA")]
    pub expected_remote_sha: Unsupported,
    pub max_changed_files: Unsupported,
    pub allowed_paths: Unsupported,
    pub deny_repository_control_paths: Unsupported,
    pub reject_binary_files: Unsupported,
    pub reject_secret_like_content: Unsupported,
    _source_repository: PassedOver,
    _publication_repository: PassedOver,
    _publication_credential_ref: PassedOver,
    _publication_read_credential_ref: PassedOver,
    _forge_credential_ref: PassedOver,
    _pr_base_branch: PassedOver,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Intent {
    Read,
    Write,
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
