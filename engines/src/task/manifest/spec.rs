//! From a Task's document to a [`Task`].

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use serde_saphyr::Spanned;

use super::document::{self, Metadata, Spec, Text, ValueFrom};
use super::field::{Fault, checked, duration, fault, namespace, object_name, parsed, unsupported};
use super::resources;
use super::workspace::workspace;
use crate::task::schedule::Schedule;
use crate::task::times::Times;
use crate::task::variables::Source;
use crate::task::{Process, Retry, SecretRef, Task, is_image_name};

const MOST_RETRIES: u32 = 1000;
const USUAL_PRIORITY: u16 = 500;
const HIGHEST_PRIORITY: u16 = 1000;

pub(super) fn task(
    origin: String,
    name: String,
    metadata: Metadata,
    written_spec: Spanned<Spec>,
) -> Result<Task, Fault> {
    let namespace = metadata.namespace.map(|text| text.value);
    let no_image = fault(
        &written_spec,
        "a Task without an image is not supported, since there is no default one; add image",
    );
    let spec = written_spec.value;
    let sources = sources(&spec)?;
    let passed_over = needing_controller(&spec);
    let written = written_process(&spec)?;
    let schedule = schedule(&spec)?;
    let timeout = spec
        .timeout
        .as_ref()
        .map(|text| match duration("timeout", text)? {
            Duration::ZERO => Err(fault(
                text,
                "timeout cannot be zero; leave it out for no limit",
            )),
            time => Ok(time),
        });
    let (requests, limits) = resources::read(spec.resources.unwrap_or_default())?;
    let execution = spec.execution.unwrap_or_default();
    let remedy = "remove it, and give the Tasks one directory as their workspace";
    unsupported("priorTaskRef", &spec.prior_task_ref, remedy)?;
    let is_wanted = |asked: &Spanned<Value>| {
        asked.value["enabled"] == true || asked.value["classRef"].is_object()
    };
    let lasting = execution.workspace.clone().filter(is_wanted);
    unsupported("execution.workspace", &lasting, remedy)?;
    if let Some(priority) = spec
        .priority
        .as_ref()
        .filter(|given| given.value > HIGHEST_PRIORITY)
    {
        return Err(fault(
            priority,
            format!("priority must be from 0 to {HIGHEST_PRIORITY}"),
        ));
    }
    let secret = spec.secret_ref.map(|reference| {
        let named = reference
            .namespace
            .as_ref()
            .map(self::namespace)
            .transpose()?;
        Ok(SecretRef {
            name: object_name("secretRef.name", &reference.name)?,
            namespace: named.or(namespace.clone()),
        })
    });
    Ok(Task {
        origin,
        name,
        secret: secret.transpose()?,
        namespace,
        labels: metadata.labels.unwrap_or_default(),
        annotations: metadata.annotations.unwrap_or_default(),
        image: checked(
            "image",
            &spec.image.ok_or(no_image)?,
            "name an image, such as golang:1.26",
            is_image_name,
        )?,
        written,
        sources,
        passed_over,
        priority: spec.priority.map_or(USUAL_PRIORITY, |given| given.value),
        timeout: timeout.transpose()?,
        retry: spec
            .retry_policy
            .map(retry)
            .transpose()?
            .unwrap_or_default(),
        requests,
        limits,
        placement: execution.placement(),
        runtime_class: execution
            .runtime_class_name
            .map(|text| object_name("runtimeClassName", &text))
            .transpose()?,
        workspace: spec.workspace.map(workspace).transpose()?,
        schedule,
    })
}

/// The fields that are passed over although their author expects something of them.
fn needing_controller(spec: &Spec) -> Vec<&'static str> {
    let fields = [
        spec.agent_ref.map(|_| "agentRef"),
        spec.session_ref.map(|_| "sessionRef"),
        spec.webhook_url.map(|_| "webhookURL"),
    ];
    fields.into_iter().flatten().collect()
}

fn sources(spec: &Spec) -> Result<BTreeMap<usize, Source>, Fault> {
    let mut sources = BTreeMap::new();
    for (index, variable) in spec.env.iter().flatten().enumerate() {
        let Some(from) = &variable.value_from else {
            continue;
        };
        if variable
            .value
            .as_ref()
            .is_some_and(|text| !text.value.is_empty())
        {
            return Err(fault(
                from,
                "a variable cannot have both value and valueFrom; remove one",
            ));
        }
        sources.insert(index, source(from)?);
    }
    Ok(sources)
}

fn source(written: &Spanned<ValueFrom>) -> Result<Source, Fault> {
    let from = &written.value;
    let remedy = "a Task has no volume for it, so use value or secretKeyRef";
    unsupported("valueFrom.fileKeyRef", &from.file_key_ref, remedy)?;
    let given = [
        from.secret_key_ref.clone().map(Source::SecretKeyRef),
        from.config_map_key_ref.clone().map(Source::ConfigMapKeyRef),
        from.field_ref.clone().map(Source::FieldRef),
        from.resource_field_ref
            .clone()
            .map(Source::ResourceFieldRef),
    ];
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(source), None) => Ok(source),
        _ => Err(fault(
            written,
            "valueFrom needs exactly one of secretKeyRef, configMapKeyRef, fieldRef and resourceFieldRef",
        )),
    }
}

fn written_process(spec: &Spec) -> Result<Process, Fault> {
    let word = |text: &Text| match text.value.contains('\0') {
        true => Err(fault(
            text,
            "a program cannot be given a NUL character; remove it",
        )),
        false => Ok(text.value.clone()),
    };
    let words = |list: &Option<Vec<Text>>| {
        list.iter()
            .flatten()
            .map(word)
            .collect::<Result<Vec<_>, _>>()
    };
    let variables = spec.env.iter().flatten().map(|variable| {
        let is_name = |text: &str| {
            !text.is_empty()
                && text
                    .bytes()
                    .all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=')
        };
        // Not quoted, since NAME=VALUE is the likely mistake.
        if !is_name(&variable.name.value) {
            return Err(fault(
                &variable.name,
                "a variable's name must be printable ASCII without '='; put its value in `value`",
            ));
        }
        Ok((
            variable.name.value.clone(),
            variable
                .value
                .as_ref()
                .map(word)
                .transpose()?
                .unwrap_or_default(),
        ))
    });
    if let Some(program) = spec.command.iter().flatten().next() {
        checked(
            "command",
            program,
            "its first word names the program",
            |text| !text.is_empty(),
        )?;
    }
    Ok(Process {
        command: words(&spec.command)?,
        args: words(&spec.args)?,
        env: variables.collect::<Result<_, _>>()?,
    })
}

fn retry(policy: document::RetryPolicy) -> Result<Retry, Fault> {
    let mut retry = Retry::default();
    if let Some(count) = policy.max_retries {
        if count.value > MOST_RETRIES {
            return Err(fault(
                &count,
                format!("maxRetries cannot be more than {MOST_RETRIES}"),
            ));
        }
        retry.most = count.value;
    }
    if let Some(factor) = policy.backoff_multiplier {
        if !(1.0..f64::INFINITY).contains(&factor.value) {
            return Err(fault(
                &factor,
                "backoffMultiplier must be a number of at least 1",
            ));
        }
        retry.multiplier = factor.value;
    }
    if let Some(text) = policy.initial_delay {
        retry.initial_delay = duration("initialDelay", &text)?;
    }
    Ok(retry)
}

fn schedule(spec: &Spec) -> Result<Option<Schedule>, Fault> {
    let Some(text) = &spec.schedule else {
        let strays = [
            spec.time_zone
                .as_ref()
                .map(|field| fault(field, "timeZone")),
            spec.suspend
                .as_ref()
                .filter(|field| field.value)
                .map(|field| fault(field, "suspend")),
        ];
        return match strays.into_iter().flatten().next() {
            Some(Fault(line, field)) => Err(Fault(
                line,
                format!("{field} needs a schedule; add one, or remove it"),
            )),
            None => Ok(None),
        };
    };
    let times = Times::parse(&text.value).map_err(|cause| {
        fault(
            text,
            format!("schedule cannot be {:.200?}: {cause}", text.value),
        )
    })?;
    let zone = spec.time_zone.as_ref().map(|name| {
        let wanted = "name a zone that this machine's tzdata has, such as Europe/Paris or Etc/UTC";
        parsed("timeZone", name, wanted, |name| {
            jiff::tz::TimeZone::get(name)
                .ok()
                .filter(|zone| !zone.is_unknown())
        })
    });
    Ok(Some(Schedule {
        text: text.value.clone(),
        times,
        zone: zone.transpose()?,
        concurrency: spec
            .concurrency_policy
            .as_ref()
            .map(|policy| policy.value)
            .unwrap_or_default(),
        suspend: spec.suspend.as_ref().is_some_and(|suspend| suspend.value),
        starting_deadline: spec.starting_deadline_seconds,
        successes_kept: spec.successful_runs_history_limit,
        failures_kept: spec.failed_runs_history_limit,
    }))
}
