//! The variables of a Task whose values are not in its manifest: `valueFrom`, and `--env`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::process::literal;
use super::{Process, Task};
use crate::Error;

/// Where a variable's value comes from. The first four serialize as Kubernetes has them.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    SecretKeyRef(KeyRef),
    ConfigMapKeyRef(KeyRef),
    FieldRef(FieldRef),
    ResourceFieldRef(ResourceFieldRef),
    #[serde(skip)]
    Private(PrivateValue),
    /// An optional key that is missing.
    #[serde(skip)]
    Unset,
}

/// A value that no dry run, message or Job may show.
#[derive(Clone)]
pub struct PrivateValue(pub String);

impl From<&str> for PrivateValue {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl std::fmt::Debug for PrivateValue {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("PrivateValue(..)")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FieldRef {
    field_path: String,
    api_version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ResourceFieldRef {
    resource: String,
    divisor: Option<String>,
    /// There is only the Task's own container to mean.
    #[serde(skip_serializing)]
    _container_name: Option<String>,
}

impl Task {
    /// Sets the variables of `--env`. They come first, so that the manifest can refer to them, and
    /// replace those of the manifest that have the same name.
    pub fn give_variables(&mut self, given: &[(String, String)]) {
        let is_given = |name: &str| given.iter().any(|(given, _)| given == name);
        let (written, mut sources) = (
            std::mem::take(&mut self.written.env),
            std::mem::take(&mut self.sources),
        );
        let first = given.iter().map(|(name, value)| {
            (
                (name.clone(), String::new()),
                Some(Source::Private(value.as_str().into())),
            )
        });
        let rest = (written.into_iter().enumerate())
            .filter(|(_, (name, _))| !is_given(name))
            .map(|(index, variable)| (variable, sources.remove(&index)));
        for (index, (variable, source)) in first.chain(rest).enumerate() {
            self.written.env.push(variable);
            self.sources.extend(source.map(|source| (index, source)));
        }
    }

    /// The same Task for a dry run, whose words could otherwise show a private value.
    pub(crate) fn without_private_values(&self) -> Self {
        let mut task = self.clone();
        for (index, source) in &mut task.sources {
            if let Source::Private(value) = source {
                value.0 = format!("$({})", task.written.env[*index].0);
            }
        }
        task
    }

    /// The written process, with what `value_of` gives for each variable that has a source. With
    /// `None` the variable is left out.
    pub(crate) fn with_values(
        &self,
        mut value_of: impl FnMut(usize, &Source) -> Option<String>,
    ) -> Process {
        let variables = self.written.env.iter().enumerate();
        let env = variables.filter_map(|(index, (name, text))| match self.sources.get(&index) {
            Some(source) => Some((name.clone(), literal(&value_of(index, source)?))),
            None => Some((name.clone(), text.clone())),
        });
        Process {
            env: env.collect(),
            ..self.written.clone()
        }
    }

    /// What `source` stands for on this machine. The error is the remedy.
    pub(super) fn local_value(&self, source: &Source) -> Result<Option<String>, String> {
        const NEEDS_POD: &str = "describes a pod, which is not supported on this machine; give it a value, or use --engine kubernetes";
        let in_map = |path: &str, field: &str, map: &BTreeMap<String, String>| {
            let key = path
                .strip_prefix(field)?
                .strip_prefix("['")?
                .strip_suffix("']")?;
            Some(map.get(key).cloned().unwrap_or_default())
        };
        let missing = |kind: &str, wanted: &KeyRef| match wanted.optional {
            true => Ok(None),
            false => Err(format!(
                "comes from the {kind} {:?}, which no file holds; add its manifest",
                wanted.name
            )),
        };
        match source {
            Source::Private(value) => Ok(Some(value.0.clone())),
            Source::Unset => Ok(None),
            Source::SecretKeyRef(wanted) => missing("Secret", wanted),
            Source::ConfigMapKeyRef(wanted) => missing("ConfigMap", wanted),
            Source::FieldRef(field) => match field.field_path.as_str() {
                "metadata.name" => Some(self.name.clone()),
                "metadata.namespace" => self.namespace.clone().or(Some("default".into())),
                path => in_map(path, "metadata.labels", &self.labels)
                    .or_else(|| in_map(path, "metadata.annotations", &self.annotations)),
            }
            .filter(|value| !value.contains('\0'))
            .map(Some)
            .ok_or_else(|| NEEDS_POD.into()),
            Source::ResourceFieldRef(_) => Err(NEEDS_POD.into()),
        }
    }

    /// Refuses the variables whose values only a cluster has.
    pub(crate) fn require_local_values(&self) -> Result<(), Error> {
        self.sources.iter().try_for_each(|(index, source)| {
            let name = &self.written.env[*index].0;
            let refuse = |problem| Error::Refused(format!("the variable {name} {problem}"));
            self.local_value(source).map(drop).map_err(refuse)
        })
    }
}
