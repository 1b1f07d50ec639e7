//! `orka task check`: what is refused, and on which line.

use super::fixture::orka;
use crate::cases;
use crate::support::{Case, Ran, Run, World, for_each_sample, text_of};

pub fn cases() -> Vec<Case> {
    let all = cases![
        each_fault_names_its_line,
        upstreams_fields_are_known,
        errors_never_quote_a_secret,
        files_may_be_saved_in_any_usual_way,
        check_finds_known_mistakes,
        aliases_cannot_multiply_a_file_without_limit,
        damaged_files_are_refused_cleanly,
    ];
    all.into_iter().map(Case::user_only).collect()
}

const TASK: &str = r#"apiVersion: core.orka.ai/v1alpha1
kind: Task
metadata: {name: unit-tests, namespace: orka-system}
spec:
  type: container
  image: golang:1.26
  command: ["sh", "-c"]
  args: ["export GOCACHE=/tmp/gocache && go test fmt"]
"#;

fn check(world: &World, content: impl AsRef<[u8]>) -> Ran {
    world.write("task.yaml", content);
    orka(world, "task check task.yaml").run()
}

fn each_fault_names_its_line(world: &World) {
    check(world, TASK).ok();
    for (line, word) in [
        ("timout: 20m", "the nearest is 'timeout'"),
        ("image: other", "image"),
        ("timeout: 20", "Go duration"),
        ("timeout: 0s", "zero"),
        ("env: [{name: A, valueFrom: {}}]", "valueFrom"),
        ("env: [{name: A=b}]", "variable's name"),
        ("env: [{name: A, value: \"\\0\"}]", "NUL"),
        ("retryPolicy: {maxRetries: -1}", ""),
        ("retryPolicy: {backoffMultiplier: 0.5}", "at least 1"),
        ("resources: {limits: {memory: 512m}}", "512Mi"),
        ("resources: {limits: {memory: 1GB}}", "512Mi"),
        (
            "resources: {limits: {memroy: 1}}",
            "the nearest is 'memory'",
        ),
        ("resources: {limits: {ephemeral-storage: lots}}", "quantity"),
        ("priority: 1001", "from 0 to 1000"),
        ("env: [{name: A, value: b, valueFrom: {}}]", "both"),
        (
            "execution: {nodeSelectr: {}}",
            "the nearest is 'nodeSelector'",
        ),
        (
            "resources: {limits: {cpu: 1}, requests: {cpu: 1001m}}",
            "above its limit",
        ),
        ("execution: {runtimeClassName: ../x}", "runtimeClassName"),
        ("schedule: 61 * * * *", "schedule"),
        ("schedule: 0 0 * * 7", "from 0 to 6"),
        ("suspend: true", "needs a schedule"),
        ("concurrencyPolicy: Never", "Forbid"),
        ("timeZone: Mars/Base\n  schedule: '@daily'", "tzdata"),
        ("workspace: {gitRepo: --upload-pack=x}", "gitRepo"),
        ("workspace: {gitRepo: 'ext::sh -c x'}", "gitRepo"),
        ("workspace: {gitRepo: a, branch: --orphan}", "branch"),
        ("workspace: {gitRepo: a, ref: 'a:refs/heads/b'}", "ref"),
        ("workspace: {branch: main}", "needs a gitRepo"),
        ("workspace: {subPath: a/../..}", "subPath"),
        ("workspace: {subPath: /etc}", "subPath"),
    ] {
        check(world, format!("{TASK}  {line}\n")).fails(125, &["task.yaml:9: ", word]);
    }
    for (from, to, line, word) in [
        ("container", "ai", 5, "the only type is container"),
        ("kind: Task", "kind: Pod", 2, "Pod"),
        ("v1alpha1", "v1", 1, "v1alpha1"),
        ("unit-tests", "Unit_Tests", 3, "lower-case"),
        ("golang:1.26", "--privileged", 6, "image"),
        ("[\"sh\", \"-c\"]", "sh -c", 7, ""),
        ("spec:", "type: container\nspec:", 4, "type"),
    ] {
        check(world, TASK.replace(from, to)).fails(125, &[&format!("task.yaml:{line}: "), word]);
    }
    check(world, format!("{TASK}---\n{TASK}")).fails(125, &["task.yaml:12: ", "twice"]);
    check(world, "# nothing\n").fails(125, &["no Task"]);
    orka(world, "task check /dev/zero")
        .run()
        .fails(125, &["limit"]);
}

fn upstreams_fields_are_known(world: &World) {
    for line in [
        "priority: 0",
        "startingDeadlineSeconds: 100\n  successfulRunsHistoryLimit: 3\n  failedRunsHistoryLimit: 1",
        "webhookURL: https://example.com/done",
        "prompt: a\n  agentRef: {name: a}\n  sessionRef: {name: a, create: true}\n  ai: {}\n  agentRuntime: {}",
        "requestedBy: {subject: a}\n  transaction: {id: a}",
        "env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1, containerName: a}}}]",
        "resources: {requests: {ephemeral-storage: 1Gi}, limits: {example.com/gpu: 1, hugepages-2Mi: 4Mi}}",
        "execution: {nodeSelector: {a: b}, tolerations: [{operator: Exists}], affinity: {nodeAffinity: {}}}",
        "execution: {workspace: {enabled: false, reusePolicy: none}}",
        "workspace: {intent: read, createPR: false, prBaseBranch: a, readCredentialRef: {name: a}, sourceRepository: {id: a}}",
        "workspace: {publicationRepository: {}, publicationCredentialRef: {}, publicationReadCredentialRef: {}, forgeCredentialRef: {}}",
    ] {
        check(
            world,
            format!("{}  {line}\n", TASK.replace("go test", "echo")),
        )
        .ok();
    }
    for (parent, field) in [
        ("", "priorTaskRef: {name: a}"),
        ("resources", "claims: [{name: a}]"),
        ("execution", "workspace: {enabled: true}"),
        ("workspace", "pushBranch: a"),
        ("workspace", "publicationGitRepo: a"),
        ("workspace", "createPR: true"),
        ("workspace", "expectedRemoteSHA: a"),
        ("workspace", "maxChangedFiles: 1"),
        ("workspace", "allowedPaths: [a]"),
        ("workspace", "denyRepositoryControlPaths: true"),
        ("workspace", "rejectBinaryFiles: true"),
        ("workspace", "rejectSecretLikeContent: true"),
    ] {
        let line = if parent.is_empty() {
            field.into()
        } else {
            format!("{parent}: {{{field}}}")
        };
        let refusal = format!("{} is not supported", field.split(':').next().unwrap());
        check(world, format!("{TASK}  {line}\n")).fails(125, &["task.yaml:9: ", &refusal]);
    }
    let exported = "metadata: {generateName: a-, uid: b, generation: 1, finalizers: [c], managedFields: []}\nstatus: {phase: Failed}";
    check(
        world,
        format!("{exported}\nspec: {{type: container, image: box}}"),
    )
    .ok();
    check(world, TASK.replace("image: golang:1.26", "")).fails(125, &["add image"]);
}

fn errors_never_quote_a_secret(world: &World) {
    let secret =
        |line: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: keys}}\n{line}\n");
    let lines = [
        "data: {a: hunter2}",
        "data: hunter2",
        "stringData: {a: *hunter2}",
        "stringData: {a: [hunter2]}",
        "stringData: {a: \"hunter2}",
        "stringData: {../a: hunter2}",
        "stringdata: {a: hunter2}",
    ];
    let url = format!("{TASK}  workspace: {{gitRepo: 'https://me:hunter2@example.com/a'}}");
    for content in lines.map(secret).into_iter().chain([url]) {
        let ran = check(world, &content);
        ran.fails(125, &["task.yaml:"]);
        assert!(!ran.stderr.contains("hunter2"), "{ran:#?}");
    }
}

fn files_may_be_saved_in_any_usual_way(world: &World) {
    let describe = |content: &[u8]| {
        world.write("task.yaml", content);
        orka(world, "task run --dry-run task.yaml").run().ok()
    };
    let windows = format!("\u{feff}\n{TASK}\n").replace('\n', "\r\n");
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let plain = describe(TASK.as_bytes());
    assert!(plain.contains("go test fmt"), "{plain}");
    for content in [
        windows.as_bytes(),
        &wide,
        format!("---\n# first\n---\n{TASK}---\n").as_bytes(),
    ] {
        assert_eq!(describe(content), plain);
    }
}

fn check_finds_known_mistakes(world: &World) {
    for (from, to, word) in [
        ("/tmp/gocache", "/cache", "GOCACHE=/tmp/gocache"),
        (
            "export GOCACHE=/tmp/gocache",
            "GOCACHE=/tmp/gocache go vet fmt",
            "export GOCACHE=",
        ),
        ("\"sh\", \"-c\"", "bash, -lc", "resets the image's PATH"),
        ("go test fmt", "cd /workspace", "spec.workspace"),
    ] {
        let ran = check(world, TASK.replace(from, to));
        assert!(
            ran.status == 1
                && ran.stdout.starts_with("task.yaml:3: unit-tests: ")
                && ran.stdout.contains(word),
            "{ran:#?}"
        );
    }
    orka(world, "task check --workspace . task.yaml").run().ok();
}

fn damaged_files_are_refused_cleanly(world: &World) {
    for_each_sample(
        60,
        (
            0..TASK.len(),
            text_of(
                &[
                    "-", ":", "{", "}", "[", "]", "&", "*", "!", "|", ">", "'", "\"", "#", "%",
                    "\0", "\t", "\n", " ",
                ],
                1..4,
            ),
        ),
        |(place, noise)| {
            let mut content = TASK.to_owned();
            content.insert_str(place, &noise);
            let ran = check(world, &content);
            assert!(
                matches!(ran.status, 0 | 1)
                    || (ran.status == 125 && ran.stderr.contains("task.yaml:")),
                "{content}\n{ran:#?}"
            );
        },
    );
}

fn aliases_cannot_multiply_a_file_without_limit(world: &World) {
    let word = "x".repeat(10_000);
    let file = |documents: usize| -> String {
        let document = |number| {
            format!(
                "---\napiVersion: core.orka.ai/v1alpha1\nkind: Task\nspec: {{type: container, image: box}}\n\
             metadata: {{name: t{number}, annotations: {{first: &a {word}{}}}}}\n",
                (0..90)
                    .map(|key| format!(", key{key}: *a"))
                    .collect::<String>()
            )
        };
        (0..documents).map(document).collect()
    };
    check(world, file(2)).ok();
    check(world, file(80)).fails(125, &[":368: ", "over 64 MiB"]);
}
