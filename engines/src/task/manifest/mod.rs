//! Reading and validating Task manifests. All that can be wrong with one is found here, with its
//! line, before anything runs.

mod document;
mod field;
mod resources;
mod secret;
mod spec;
mod workspace;

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use orka_host::{Printable, user_file};
use serde_saphyr::Spanned;

use super::variables::{KeyRef, Source};
use super::{DIRECT_SECRETS, Secret, Task};
use crate::Error;
use document::{Document, Kind, Metadata};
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
    config_maps: Vec<Secret>,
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
                return Err(yaml::at(file, document.line(), problem).into());
            }
            self.add(file, document)
                .map_err(|Fault(line, text)| yaml::at(file, line, text))?;
        }
        Ok(())
    }

    fn add(&mut self, file: &Path, document: Document) -> Result<(), Fault> {
        // Upstream's own client takes a document that names neither for a Task.
        let kind = document.kind.as_ref().map_or(Kind::Task, |kind| kind.value);
        let version = if kind == Kind::Task {
            API_VERSION
        } else {
            "v1"
        };
        if let Some(text) = &document.api_version {
            checked("apiVersion", text, &format!("write {version}"), |text| {
                text == version
            })?;
        }
        let (line, (name, name_line)) = (document.line(), name_of(&document.metadata)?);
        let namespace = document
            .metadata
            .value
            .namespace
            .as_ref()
            .map(namespace)
            .transpose()?;
        if !self.names.insert((kind, namespace.clone(), name.clone())) {
            return Err(Fault(
                name_line,
                format!("the name {name} is used twice; rename one"),
            ));
        }
        match kind {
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
                    .ok_or_else(|| Fault(line, "a Task needs a spec".into()))?;
                let origin = format!("{}:{}", Printable(file), name_line);
                self.tasks
                    .push(spec::task(origin, name, document.metadata.value, spec)?);
            }
            Kind::Secret | Kind::ConfigMap => {
                if let Some(spec) = &document.spec {
                    return Err(fault(spec, format!("a {kind:?} has no spec; use data")));
                }
                let (list, files) = match kind {
                    Kind::Secret => (
                        &mut self.secrets,
                        secret::files(document.data, document.string_data)?,
                    ),
                    _ => (&mut self.config_maps, secret::files(None, document.data)?),
                };
                list.push(Secret {
                    name,
                    namespace,
                    files,
                });
            }
        }
        Ok(())
    }

    /// The Secret that `task` names.
    pub fn secret_of(&self, task: &Task) -> Option<&Secret> {
        let wanted = task.secret.as_ref()?;
        find(&self.secrets, &wanted.name, &wanted.namespace)
    }

    /// Gives the Tasks' variables the values that they take from these files' Secrets and ConfigMaps.
    pub fn look_up_variables(&mut self, delivers_secrets: bool) -> Result<(), Error> {
        for task in &mut self.tasks {
            for (index, source) in &mut task.sources {
                let refuse = |problem: &str| {
                    let name = &task.written.env[*index].0;
                    Error::Refused(format!("{}: the variable {name} {problem}", task.origin))
                };
                let (list, wanted) = match &*source {
                    Source::SecretKeyRef(_) if !delivers_secrets => {
                        return Err(refuse(&format!(
                            "comes from a Secret; to deliver it, set {DIRECT_SECRETS}=true"
                        )));
                    }
                    Source::SecretKeyRef(wanted) => (&self.secrets, wanted),
                    Source::ConfigMapKeyRef(wanted) => (&self.config_maps, wanted),
                    _ => continue,
                };
                if let Some(found) = find(list, &wanted.name, &task.namespace) {
                    *source = value_in(found, wanted).map_err(|problem| refuse(&problem))?;
                }
            }
        }
        Ok(())
    }
}

/// A document without a namespace matches any.
fn find<'a>(list: &'a [Secret], name: &str, namespace: &Option<String>) -> Option<&'a Secret> {
    let named = || list.iter().filter(|found| found.name == name);
    let exact = named().find(|found| found.namespace == *namespace);
    exact.or_else(|| named().find(|found| found.namespace.is_none() || namespace.is_none()))
}

fn value_in(found: &Secret, wanted: &KeyRef) -> Result<Source, String> {
    let (key, name) = (Printable(&wanted.key), &found.name);
    match found
        .files
        .get(&wanted.key)
        .map(|bytes| str::from_utf8(bytes))
    {
        Some(Ok(text)) if !text.contains('\0') => Ok(Source::Private(text.into())),
        Some(_) => Err(format!(
            "needs text, and the key {key} of {name} holds other bytes; use secretRef for a file"
        )),
        None if wanted.optional => Ok(Source::Unset),
        None => Err(format!(
            "needs the key {key}, which {name} lacks; add it, or write optional: true"
        )),
    }
}

/// With its line. Each run gets a suffix of its own anyway, so `generateName` is as good as a name.
fn name_of(metadata: &Spanned<Metadata>) -> Result<(String, u64), Fault> {
    let prefix = metadata.value.generate_name.clone().map(|mut text| {
        text.value = text.value.trim_end_matches('-').to_owned();
        text
    });
    let text = metadata.value.name.clone().or(prefix);
    let text = text.ok_or_else(|| fault(metadata, "metadata needs a name"))?;
    Ok((object_name("metadata.name", &text)?, text.referenced.line()))
}
