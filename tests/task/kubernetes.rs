//! The Kubernetes engine against a real API server and Job controller. The test plays the kubelet.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::fixture::*;
use crate::cases;
use crate::support::needs::Need;
use crate::support::{Case, Run, Running, World, eventually};

/// Where `fetch` installs etcd, kube-apiserver, kube-controller-manager and kubectl.
const PROGRAMS: &str = "/var/cache/orka-tests/kubernetes/bin";

pub fn cases() -> Vec<Case> {
    let all = cases![
        a_restricted_namespace_runs_tasks,
        a_pod_runs_tasks_beside_sidecars_and_is_refused
    ];
    let prepared = |case: Case| {
        case.root_only()
            .enclosed()
            .needs(Need::File(PROGRAMS))
            .seconds(300)
    };
    all.into_iter().map(prepared).collect()
}

struct Cluster<'a>(&'a World);

impl<'a> Cluster<'a> {
    fn start(world: &'a World) -> Self {
        let cluster = Self(world);
        world.write_program("~/control-plane", include_str!("control-plane"));
        cluster.host("~/control-plane ~/cluster").ok();
        cluster
    }

    fn with(&self, mut command: Command) -> Command {
        let path = self.0.search_path(&[PROGRAMS]);
        command
            .env("PATH", path)
            .env("KUBECONFIG", self.0.path("~/cluster/kubeconfig"))
            .env(DELIVER, "true");
        command
    }

    fn host(&self, script: &str) -> crate::support::Ran {
        self.with(self.0.shell(script)).run()
    }

    fn task(&self, options: &str, mut spec: Value) -> Command {
        spec["image"] = "busybox".into();
        self.with(task(
            self.0,
            &format!("--engine kubernetes {options}"),
            spec,
        ))
    }

    /// Waits for the controller to make a pod, and returns it.
    fn pending_pod(&self) -> Value {
        let mut pod = Value::Null;
        eventually("a pod is admitted", || {
            let pods = self
                .host("kubectl get pods --field-selector=status.phase=Pending -o json")
                .ok();
            pod = serde_json::from_str::<Value>(&pods).unwrap()["items"][0].clone();
            !pod.is_null()
        });
        pod
    }

    /// Fails the `first` pod of the Task that is `running`, and then its one retry.
    fn fail_twice(&self, first: &Value, running: Running) {
        self.end(first, 1);
        self.end(&self.pending_pod(), 7);
        let ran = running.finish();
        assert_eq!(
            (ran.status, &record(&ran)["attempts"]),
            (7, &json!(2)),
            "{ran:#?}"
        );
    }

    fn end(&self, pod: &Value, code: u8) {
        let container = |name, state| json!({ "name": name, "image": "busybox", "imageID": "", "ready": false, "restartCount": 0, "state": state });
        let task = container("task", json!({ "terminated": { "exitCode": code } }));
        let (phase, containers) = match pod["spec"]["containers"].get(1) {
            Some(_) => (
                "Running",
                vec![container("proxy", json!({ "running": {} })), task],
            ),
            None => (if code == 0 { "Succeeded" } else { "Failed" }, vec![task]),
        };
        let status = json!({ "status": { "phase": phase, "containerStatuses": containers } });
        self.host(&format!(
            "kubectl patch pod {} --subresource=status --type=merge -p '{status}'",
            pod["metadata"]["name"]
        ))
        .ok();
    }
}

fn a_restricted_namespace_runs_tasks(world: &World) {
    let cluster = Cluster::start(world);
    cluster
        .host("kubectl run plain --image=busybox")
        .fails(1, &["violates PodSecurity \"restricted"]);

    world.write("~/secret.yaml", SECRET);
    let words = json!([
        "on",
        "1e3",
        "0777",
        "null",
        "a: b",
        "two\nlines\n",
        "2001-01-01",
        "$(A)",
        ""
    ]);
    let spec = json!({
        "args": words,
        "env": [{ "name": "A", "value": "$$(HOME)" }, { "name": "A", "value": "$(A):$(HOME)" }],
        "workspace": { "gitRepo": "https://example.com/app", "ref": "v1", "subPath": "sub" },
        "secretRef": { "name": "keys" },
        "resources": { "requests": { "cpu": "0.1", "memory": 0 }, "limits": { "cpu": 2, "memory": "1Gi" } },
        "retryPolicy": { "maxRetries": 1, "initialDelay": "0s" },
        "timeout": "10m",
    });
    world.write(
        "job.yaml",
        cluster
            .task("--dry-run ../secret.yaml", spec.clone())
            .run()
            .ok(),
    );
    let job: Value = serde_json::from_str(
        &cluster
            .host("kubectl create --dry-run=server --validate=strict -o json -f job.yaml")
            .ok(),
    )
    .unwrap();
    assert_eq!(
        (
            &job["spec"]["template"]["spec"]["containers"][0]["args"],
            &job["spec"]["activeDeadlineSeconds"]
        ),
        (&words, &json!(600))
    );

    let running = cluster.task("--json ../secret.yaml", spec).start();
    let pod = cluster.pending_pod();
    let container = &pod["spec"]["containers"][0];
    assert_eq!(
        (&container["workingDir"], &container["resources"]["limits"]),
        (
            &json!("/workspace/sub"),
            &json!({ "cpu": "2", "memory": "1073741824" })
        )
    );
    assert_eq!(
        container["resources"]["requests"],
        json!({ "cpu": "100m", "memory": "0" })
    );
    assert_eq!(
        container["env"][0],
        json!({ "name": "A", "value": "$$(HOME):/home/worker" })
    );
    let secret = &pod["spec"]["volumes"][3]["secret"]["secretName"];
    eventually("the Secret is there", || {
        cluster
            .host(&format!(
                "kubectl get secret {secret} -o jsonpath={{.data.token}}"
            ))
            .stdout
            == "aHVudGVyMg=="
    });
    cluster.fail_twice(&pod, running);
    cluster.host("kubectl delete jobs --all").ok();
    eventually("the Secrets go with their Jobs", || {
        cluster.host("kubectl get secrets -o name").ok().is_empty()
    });

    let running = cluster.task("", json!({})).start();
    cluster.pending_pod();
    running.signal(Signal::INT);
    assert_eq!(running.finish().status, 130);
    cluster
        .task("", json!({ "timeout": "1s" }))
        .run()
        .fails(124, &["timed out"]);
    cluster
        .task("", json!({ "execution": { "runtimeClassName": "gvisor" } }))
        .run()
        .fails(125, &["RuntimeClass \"gvisor\" not found"]);
    assert_eq!(cluster.host("kubectl get jobs -o name").ok(), "");

    let scheduled = json!({ "schedule": "0 3 * * *", "timeZone": "Asia/Tokyo", "suspend": true, "startingDeadlineSeconds": 30, "successfulRunsHistoryLimit": 0, "failedRunsHistoryLimit": 5, "retryPolicy": { "maxRetries": 2 } });
    assert_eq!(
        record(&cluster.task("--json", scheduled).run())["phase"],
        "Scheduled"
    );
    let fields = "{.spec.timeZone} {.spec.concurrencyPolicy} {.spec.suspend} {.spec.jobTemplate.spec.backoffLimit} \
        {.spec.startingDeadlineSeconds} {.spec.successfulJobsHistoryLimit} {.spec.failedJobsHistoryLimit}";
    assert_eq!(
        cluster
            .host(&format!("kubectl get cronjob probe -o 'jsonpath={fields}'"))
            .ok(),
        "Asia/Tokyo Forbid true 2 30 0 5"
    );
    cluster
        .host("kubectl create job --from=cronjob/probe by-hand")
        .ok();
    eventually("the CronJob's pod is admitted", || {
        cluster
            .host("kubectl get pods -o name")
            .ok()
            .contains("by-hand")
    });
}

/// What a pod has in place of a kubeconfig, for an account with the rights that the manual lists.
const AS_IN_A_POD: &str = "set -e
    kubectl create serviceaccount runner
    kubectl create role writer --verb=create,patch,delete --resource=jobs,cronjobs,secrets
    kubectl create role reader --verb=get,list --resource=jobs,pods,pods/log,events
    for role in writer reader; do kubectl create rolebinding $role --role=$role --serviceaccount=strict:runner; done
    kubectl apply -f ~/admission.yaml
    account=/var/run/secrets/kubernetes.io/serviceaccount
    mkdir -p $account && cd $account
    kubectl create token runner >token && cp ~/cluster/certs/apiserver.crt ca.crt && printf strict >namespace";

fn a_pod_runs_tasks_beside_sidecars_and_is_refused(world: &World) {
    let cluster = Cluster::start(world);
    world.write("~/admission.yaml", include_str!("admission.yaml"));
    cluster.host(AS_IN_A_POD).ok();
    let task = |options: &str, spec: Value| {
        let mut command = cluster.task(options, spec);
        let server = [
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            ("KUBERNETES_SERVICE_PORT", "6443"),
        ];
        command.env_remove("KUBECONFIG").envs(server);
        command
    };
    let on_node = |kind: &str| json!({ "execution": { "nodeSelector": { "kind": kind } } });
    eventually("the admission policies apply", || {
        let try_pod = |kind| {
            let spec = json!({ "spec": { "nodeSelector": { "kind": kind } } });
            cluster.host(&format!(
                "kubectl run x -n open --image=x --dry-run=server -o json --overrides='{spec}'"
            ))
        };
        try_pod("meshed").stdout.contains("proxy")
            && try_pod("constrained").stderr.contains("constraint")
    });

    let mut spec = on_node("meshed");
    spec["execution"]["tolerations"] = json!([{ "key": "ci", "operator": "Exists" }]);
    spec["resources"] = json!({ "limits": { "ephemeral-storage": "1Gi" } });
    spec["retryPolicy"] = json!({ "maxRetries": 1, "initialDelay": "0s" });
    spec["env"] = json!([
        { "name": "NODE", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } },
        { "name": "A", "value": "$(NODE) $(TOKEN) $$" },
    ]);
    let running = task("--json --env TOKEN=hunter2", spec).start();
    let pod = cluster.pending_pod();
    let container = &pod["spec"]["containers"][0];
    assert_eq!(pod["spec"]["tolerations"][0]["key"], "ci");
    assert_eq!(container["resources"]["limits"]["ephemeral-storage"], "1Gi");
    assert_eq!(
        container["env"][2],
        json!({ "name": "A", "value": "$(NODE) $(TOKEN) $$" })
    );
    assert!(!pod.to_string().contains("hunter2"));
    let secret = &container["env"][0]["valueFrom"]["secretKeyRef"]["name"];
    eventually("the value is in a Secret", || {
        cluster
            .host(&format!("kubectl get secret {secret} -o json"))
            .stdout
            .contains("aHVudGVyMg==")
    });
    cluster.fail_twice(&pod, running);
    let running = task("", on_node("meshed")).start();
    cluster.end(&cluster.pending_pod(), 0);
    running.finish().ok();

    task("", on_node("constrained"))
        .run()
        .fails(125, &["refuses the pod", "nonroot-v2"]);
    task("--start-timeout 1s", json!({}))
        .run()
        .fails(125, &["has not started", "--start-timeout"]);
    assert_eq!(cluster.host("kubectl get jobs -o name").ok(), "");
}
