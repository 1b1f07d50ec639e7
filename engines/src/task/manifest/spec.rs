//! From a Task's document to a [`Task`].

use std::time::Duration;

use serde_saphyr::Spanned;

use super::document::{self, Metadata, Spec, Text};
use super::field::{Fault, checked, duration, fault, namespace, object_name, parsed};
use crate::task::clone::PROTOCOLS;
use crate::task::schedule::Schedule;
use crate::task::times::Times;
use crate::task::{Process, Quantities, Retry, SecretRef, Task, Workspace, is_image_name, units};

const MOST_RETRIES: u32 = 1000;

pub(super) fn task(origin: String, metadata: Metadata, spec: Spec) -> Result<Task, Fault> {
    let namespace = metadata.namespace.map(|text| text.value);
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
    let resources = spec.resources.unwrap_or_default();
    let limits = quantities(resources.limits.unwrap_or_default(), Quantities::default())?;
    // A limit of zero is none. A request of zero is not: none would mean as much as the limit.
    let limits = Quantities {
        millicpus: limits.millicpus.filter(|&count| count > 0),
        memory: limits.memory.filter(|&bytes| bytes > 0),
    };
    let runtime_class = spec
        .execution
        .and_then(|execution| execution.runtime_class_name);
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
        name: metadata.name.value,
        secret: secret.transpose()?,
        namespace,
        labels: metadata.labels.unwrap_or_default(),
        annotations: metadata.annotations.unwrap_or_default(),
        image: checked(
            "image",
            &spec.image,
            "name an image, such as golang:1.26",
            is_image_name,
        )?,
        written,
        timeout: timeout.transpose()?,
        retry: spec
            .retry_policy
            .map(retry)
            .transpose()?
            .unwrap_or_default(),
        requests: quantities(resources.requests.unwrap_or_default(), limits)?,
        limits,
        runtime_class: runtime_class
            .map(|text| object_name("runtimeClassName", &text))
            .transpose()?,
        workspace: spec.workspace.map(workspace).transpose()?,
        schedule,
    })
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

/// No quantity may exceed its counterpart in `most`.
fn quantities(written: document::Quantities, most: Quantities) -> Result<Quantities, Fault> {
    let read =
        |field, text: Option<Text>, wanted, parse: fn(u64) -> Option<u64>, most: Option<u64>| {
            let Some(text) = text else { return Ok(None) };
            let amount = parsed(field, &text, wanted, |text| {
                parse(units::thousandths(text)?)
            })?;
            if most.is_some_and(|most| amount > most) {
                return Err(fault(
                    &text,
                    format!("the {field} request is above its limit; lower it"),
                ));
            }
            Ok(Some(amount))
        };
    // In 512m, which Docker takes as megabytes, the m means thousandths.
    let bytes =
        |amount: u64| Some(amount.div_ceil(1000)).filter(|bytes| !(1..1 << 20).contains(bytes));
    let millicpus = |amount: u64| Some(amount).filter(|amount| *amount <= 100_000_000);
    Ok(Quantities {
        millicpus: read(
            "cpu",
            written.cpu,
            "write a number of processors, such as 2, 0.5 or 500m",
            millicpus,
            most.millicpus,
        )?,
        memory: read(
            "memory",
            written.memory,
            "write at least 1Mi, as in 512Mi, 2Gi or 500M",
            bytes,
            most.memory,
        )?,
    })
}

fn workspace(written: Spanned<document::Workspace>) -> Result<Workspace, Fault> {
    let given = |text: &Option<Text>| text.clone().filter(|text| !text.value.is_empty());
    let fields = &written.value;
    let revision = |field, text: &Option<Text>| {
        let Some(text) = given(text) else {
            return Ok(None);
        };
        if given(&fields.git_repo).is_none() {
            return Err(fault(&text, format!("{field} needs a gitRepo beside it")));
        }
        // Git would read more than a name in these: an option, a refspec, a pattern or an expression.
        let is_name = |text: &str| {
            !text.starts_with(['-', '+'])
                && !text.contains("..")
                && !text.contains("@{")
                && !text.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        };
        checked(field, &text, "name a branch, a tag or a commit", is_name).map(Some)
    };
    let sub_path = given(&fields.sub_path).map(|text| {
        let stays_inside = |text: &str| {
            !text.starts_with('/')
                && !text.contains('\0')
                && !text.split('/').any(|part| part == "..")
        };
        checked(
            "subPath",
            &text,
            "write a relative path without '..'",
            stays_inside,
        )
    });
    Ok(Workspace {
        repository: given(&fields.git_repo)
            .map(|text| repository(&text))
            .transpose()?,
        branch: revision("branch", &fields.branch)?,
        revision: revision("ref", &fields.r#ref)?,
        sub_path: sub_path.transpose()?,
    })
}

fn repository(text: &Text) -> Result<String, Fault> {
    let url = text.value.split_once("://");
    let login = url.and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    if login.is_some_and(|(login, _)| login.contains(':')) {
        return Err(fault(
            text,
            "gitRepo cannot hold a password, which process lists would show; use a git credential helper",
        ));
    }
    let is_location = |text: &str| {
        let first = text.split(['/', '[']).next().unwrap_or_default();
        !text.starts_with('-')
            && !text.contains(char::is_control)
            && !first.contains("::")
            && url.is_none_or(|(scheme, _)| PROTOCOLS.split(':').any(|known| known == scheme))
    };
    checked(
        "gitRepo",
        text,
        "write an https, http, ssh, git or file URL, USER@HOST:PATH, or a path",
        is_location,
    )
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
    }))
}
