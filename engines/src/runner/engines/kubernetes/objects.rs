//! A Task as Kubernetes objects that meet the `restricted` Pod Security level.

use std::collections::BTreeMap;

use base64::Engine;
use serde_json::{Value, json};

use super::variables;
use crate::runner::request::Settings;
use crate::task::{
    Cloning, HOME, ID, Process, Quantities, Reach, Retry, SECRETS, Secret, Task, WORKSPACE,
};

/// Its value is the Job's name, on the Job and on its pods.
pub(super) const RUN_LABEL: &str = "core.orka.ai/run";
pub(super) const TASK_CONTAINER: &str = "task";
pub(super) const CLONE_CONTAINER: &str = "clone";

/// The clone is a directory of the volume, since git distrusts one that root owns.
const CLONE: [&str; 2] = ["/clone", "repository"];
/// Here no host process can look at the clone before the Task does.
const SUB_PATH_CHECK: &str = r#"cd -P "./$5" && case "$PWD/" in "$1"/*) ;; *) false ;; esac || { echo "subPath is no directory within the workspace" >&2; exit 1; }
"#;

pub(super) struct Objects<'a> {
    pub(super) task: &'a Task,
    /// The manifest of the Secret to deliver, unless the cluster has it.
    pub(super) secret: Option<&'a Secret>,
    pub(super) settings: &'a Settings,
    /// Of the Job or CronJob.
    pub(super) name: String,
}

impl Objects<'_> {
    /// The Job, or the CronJob if the Task has a schedule.
    pub(super) fn workload(&self) -> Value {
        let job = json!({
            "backoffLimit": if retries_itself(self.task) { self.task.retry.most } else { 0 },
            "activeDeadlineSeconds": self.task.timeout.map(|timeout| timeout.as_nanos().div_ceil(1_000_000_000) as u64),
            "ttlSecondsAfterFinished": self.task.schedule.is_none().then_some(600),
            "template": { "metadata": { "labels": self.labels(), "annotations": self.task.annotations }, "spec": self.pod() },
        });
        let (kind, spec) = match &self.task.schedule {
            None => ("Job", job),
            Some(schedule) => (
                "CronJob",
                json!({
                    "schedule": schedule.text,
                    "timeZone": schedule.zone.as_ref().and_then(|zone| zone.iana_name()),
                    "concurrencyPolicy": schedule.concurrency,
                    "suspend": schedule.suspend,
                    "startingDeadlineSeconds": schedule.starting_deadline,
                    "successfulJobsHistoryLimit": schedule.successes_kept,
                    "failedJobsHistoryLimit": schedule.failures_kept,
                    "jobTemplate": { "spec": job },
                }),
            ),
        };
        let metadata = json!({ "name": self.name, "namespace": self.task.namespace, "labels": self.labels(), "annotations": self.task.annotations });
        pruned(
            json!({ "apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec }),
        )
    }

    /// The Secrets to make beside the workload, with their names.
    pub(super) fn own_secrets(&self) -> Vec<(String, BTreeMap<String, Vec<u8>>)> {
        let files = self.secret.map(|secret| secret.files.clone());
        let values = Some(variables::private_values(self.task)).filter(|values| !values.is_empty());
        let values = values.map(|values| (variables_secret(&self.name), values));
        self.secret_name()
            .zip(files)
            .into_iter()
            .chain(values)
            .collect()
    }

    /// A Secret that is deleted with `owner`, the workload as the cluster has made it.
    pub(super) fn owned_secret(
        &self,
        name: &str,
        data: &BTreeMap<String, Vec<u8>>,
        owner: &Value,
    ) -> Value {
        let encoded = |(key, content): (&String, &Vec<u8>)| {
            (
                key.clone(),
                base64::engine::general_purpose::STANDARD
                    .encode(content)
                    .into(),
            )
        };
        let owner = json!({ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": self.name, "uid": owner["metadata"]["uid"] });
        pruned(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "namespace": self.task.namespace, "ownerReferences": [owner] },
            "data": Value::Object(data.iter().map(encoded).collect()),
        }))
    }

    fn secret_name(&self) -> Option<String> {
        let wanted = self
            .task
            .secret
            .as_ref()
            .filter(|_| self.settings.delivers_secrets)?;
        Some(self.secret.map_or_else(
            || wanted.name.clone(),
            |_| format!("{}.orka-task", self.name),
        ))
    }

    fn labels(&self) -> Value {
        let mut labels = json!(self.task.labels);
        labels[RUN_LABEL] = self.name.clone().into();
        labels
    }

    fn pod(&self) -> Value {
        let (task, workspace) = (self.task, self.task.workspace.as_ref());
        let mut volumes =
            Vec::from(["tmp", "home"].map(|name| json!({ "name": name, "emptyDir": {} })));
        let mut mounts = vec![
            json!({ "name": "tmp", "mountPath": "/tmp" }),
            json!({ "name": "home", "mountPath": HOME }),
        ];
        let cloned = workspace.filter(|workspace| workspace.repository.is_some());
        let clone = cloned.map(|workspace| {
            let cloning = Cloning {
                workspace,
                directory: &CLONE.join("/"),
                options: self.settings.cloning,
                reach: Reach::Network,
            };
            cloning.clone_command(SUB_PATH_CHECK)
        });
        if workspace.is_some() {
            volumes.push(json!({ "name": "workspace", "emptyDir": {} }));
            mounts.push(json!({ "name": "workspace", "mountPath": WORKSPACE, "subPath": clone.as_ref().map(|_| CLONE[1]) }));
        }
        if let Some(name) = self.secret_name() {
            volumes.push(
                json!({ "name": "secret", "secret": { "secretName": name, "defaultMode": 0o444 } }),
            );
            mounts.push(json!({ "name": "secret", "mountPath": SECRETS, "readOnly": true }));
        }
        let mut main = self.container(TASK_CONTAINER, &task.image, &task.written, mounts);
        main["env"] = variables::env(task, &variables_secret(&self.name)).into();
        main["workingDir"] = json!(task.workdir(workspace.is_some()));
        let cloner = clone.map(|clone| {
            let process = Process::verbatim(&clone.command, &clone.env);
            [self.container(
                CLONE_CONTAINER,
                &self.settings.git_image,
                &process,
                vec![
                    json!({ "name": "workspace", "mountPath": CLONE[0] }),
                    json!({ "name": "tmp", "mountPath": "/tmp" }),
                ],
            )]
        });
        json!({
            "restartPolicy": "Never",
            "runtimeClassName": task.runtime_class,
            "nodeSelector": task.placement["nodeSelector"],
            "tolerations": task.placement["tolerations"],
            "affinity": task.placement["affinity"],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            "securityContext": { "runAsNonRoot": true, "runAsUser": ID, "runAsGroup": ID, "fsGroup": ID, "seccompProfile": { "type": "RuntimeDefault" } },
            "initContainers": cloner,
            "containers": [main],
            "volumes": volumes,
        })
    }

    fn container(&self, name: &str, image: &str, process: &Process, mounts: Vec<Value>) -> Value {
        let quantities = |amounts: &Quantities| {
            let mut all = json!(amounts.others);
            all["cpu"] = json!(amounts.millicpus.map(|count| format!("{count}m")));
            all["memory"] = json!(amounts.memory.map(|bytes| bytes.to_string()));
            all
        };
        let resources = json!({ "requests": quantities(&self.task.requests), "limits": quantities(&self.task.limits) });
        json!({
            "name": name,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": process.command,
            "args": process.args,
            "env": process.env.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect::<Vec<_>>(),
            "resources": Some(resources).filter(|_| !self.settings.ignores_resources),
            "securityContext": { "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } },
            "volumeMounts": mounts,
        })
    }
}

/// The name of the Secret that holds the private variables of the Job or CronJob `workload`.
pub(super) fn variables_secret(workload: &str) -> String {
    format!("{workload}.orka-env")
}

/// Without the fields that say nothing.
fn pruned(value: Value) -> Value {
    let says_something = |(key, value): &(String, Value)| {
        key == "emptyDir" || ![Value::Null, json!([]), json!({})].contains(value)
    };
    match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => Value::Object(
            fields
                .into_iter()
                // There an empty selector matches everything, and a missing one nothing.
                .map(|(key, value)| match key.as_str() {
                    "affinity" => (key, value),
                    _ => (key, pruned(value)),
                })
                .filter(says_something)
                .collect(),
        ),
        other => other,
    }
}

/// A Job's own delays are the default ones. For others, each attempt is a Job of its own.
pub(super) fn retries_itself(task: &Task) -> bool {
    task.retry.most == 0
        || task.retry
            == Retry {
                most: task.retry.most,
                ..Retry::default()
            }
}
