//! Reading and validating Task manifests. All that can be wrong with one is found here, with its
//! line, before anything runs.

mod document;
mod field;
mod secret;
mod spec;

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use orka_host::{Printable, user_file};

use super::{Secret, Task};
use crate::Error;
use document::{Document, Kind};
use field::{Fault, checked, fault, namespace, object_name};
use orka_config::yaml;

pub(crate) const API_VERSION: &str = "core.orka.ai/v1alpha1";

const MOST_BYTES: u64 = 4 << 20;
/// With aliases written out. The parser has this limit too, but only for each document by itself.
const MOST_TEXT_MIB: usize = 64;

/// The documents of one or more files.
#[derive(Debug, Default)]
pub struct Manifests {
    pub tasks: Vec<Task>,
    secrets: Vec<Secret>,
    /// With the kind and the namespace of each.
    names: HashSet<(Kind, Option<String>, String)>,
}

impl Manifests {
    /// Adds the documents in `source`, which messages call `file`.
    pub fn read(&mut self, file: &Path, source: impl Read) -> Result<(), Error> {
        let bytes =
            user_file::read_to_limit(source, 0, MOST_BYTES).map_err(Error::io("read", file))?;
        let mut text_bytes = 0;
        for document in serde_saphyr::read::<_, Document>(&mut &bytes[..]) {
            let document = document.map_err(|error| yaml::explain(file, &error))?;
            text_bytes += document.listed_bytes();
            if text_bytes > MOST_TEXT_MIB << 20 {
                let problem = format!(
                    "the file's aliases stand for over {MOST_TEXT_MIB} MiB of text; split it"
                );
                return Err(yaml::at(file, document.kind.referenced.line(), problem).into());
            }
            self.add(file, document)
                .map_err(|Fault(line, text)| yaml::at(file, line, text))?;
        }
        Ok(())
    }

    fn add(&mut self, file: &Path, document: Document) -> Result<(), Fault> {
        let (api_version, kind, metadata) =
            (&document.api_version, &document.kind, &document.metadata);
        let version = match kind.value {
            Kind::Task => API_VERSION,
            Kind::Secret => "v1",
        };
        checked(
            "apiVersion",
            api_version,
            &format!("write {version}"),
            |text| text == version,
        )?;
        let name = object_name("metadata.name", &metadata.name)?;
        let namespace = metadata.namespace.as_ref().map(namespace).transpose()?;
        if !self
            .names
            .insert((kind.value, namespace.clone(), name.clone()))
        {
            return Err(fault(
                &metadata.name,
                format!("the name {name} is used twice; rename one"),
            ));
        }
        match kind.value {
            Kind::Task => {
                let strays = [
                    document.data.as_ref().map(|field| fault(field, "data")),
                    document
                        .string_data
                        .as_ref()
                        .map(|field| fault(field, "stringData")),
                    document.r#type.as_ref().map(|field| fault(field, "type")),
                    document
                        .immutable
                        .as_ref()
                        .map(|field| fault(field, "immutable")),
                ];
                if let Some(Fault(line, field)) = strays.into_iter().flatten().next() {
                    return Err(Fault(
                        line,
                        format!("a Task has no field `{field}` beside spec"),
                    ));
                }
                let spec = document
                    .spec
                    .ok_or_else(|| fault(kind, "a Task needs a spec"))?;
                let origin = format!("{}:{}", Printable(file), metadata.name.referenced.line());
                self.tasks
                    .push(spec::task(origin, document.metadata, spec.value)?);
            }
            Kind::Secret => {
                if let Some(spec) = &document.spec {
                    return Err(fault(spec, "a Secret has no spec; use data or stringData"));
                }
                let files = secret::files(document.data, document.string_data)?;
                self.secrets.push(Secret {
                    name,
                    namespace,
                    files,
                });
            }
        }
        Ok(())
    }

    /// The Secret that `task` names. A document without a namespace matches any.
    pub fn secret_of(&self, task: &Task) -> Option<&Secret> {
        let wanted = task.secret.as_ref()?;
        let named = || {
            self.secrets
                .iter()
                .filter(|secret| secret.name == wanted.name)
        };
        let exact = named().find(|secret| secret.namespace == wanted.namespace);
        exact.or_else(|| {
            named().find(|secret| secret.namespace.is_none() || wanted.namespace.is_none())
        })
    }
}
