//! Image references and Task manifests.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use orka_engines::task::Manifests;
use orka_image::Reference;

use super::harness::Fuzzer;
use crate::cases;
use crate::support::{Case, World, amount};

pub fn cases() -> Vec<Case> {
    cases![image_references, task_manifests]
}

fn image_references(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let pinned = format!(
        "registry.example:5000/a/b_c__d--e:v1@sha256:{}",
        "0a".repeat(32)
    );
    let seeds = [
        "alpine",
        "docker://library/golang:1.26",
        "[::1]:5000/a",
        &pinned,
        "oci:layout:name",
        "docker-archive:/a/b.tar",
    ];
    let words = ": @ / // ? # % [ ] localhost sha512: oci-archive: LOCALHOST";
    assert!(Reference::parse("OCI:5000/name").is_err());
    fuzzer.run(amount(5000, 3_000_000), &seeds, words, |input| {
        let reference =
            Reference::parse(OsStr::from_bytes(input)).map_err(|error| error.to_string())?;
        if let Reference::Remote(remote) = &reference {
            // It becomes part of a URL.
            let text = reference.to_string();
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte);
            assert!(text.bytes().all(is_plain), "{text}");
            assert!(
                !remote
                    .repository
                    .split('/')
                    .any(|part| matches!(part, "" | "." | ".."))
            );
            // A name at the limit grows past it when the default registry is spelt out.
            if text.len() < 255 {
                assert_eq!(Reference::parse(&text).unwrap(), reference);
            }
        }
        Ok(())
    });
}

const TASK: &str = r#"apiVersion: core.orka.ai/v1alpha1
kind: Task
metadata:
  name: unit-tests
  namespace: ci
  labels: &labels {app: one}
  annotations: *labels
spec:
  type: container
  image: golang:1.26
  command: ["sh", "-c"]
  args:
    - |
      echo $(NAME) $$
  env:
    - {name: NAME, value: "a$(OTHER)"}
  timeout: 1h20m3.5s
  retryPolicy: {maxRetries: 3, initialDelay: 10s, backoffMultiplier: 1.5}
  resources:
    requests: {cpu: 500m, memory: 1e8}
    limits: {cpu: "1.5", memory: 128Mi}
  workspace: {gitRepo: "https://git.example/a.git", branch: main, subPath: a/b}
  secretRef: {name: token}
  schedule: "*/5 1-3 * JAN MON"
  timeZone: UTC
  concurrencyPolicy: Forbid
  suspend: false
"#;

const SECRET: &str = "apiVersion: v1
kind: Secret
metadata: {name: token}
type: Opaque
data:
  key: aHVudGVyMg==
stringData:
  other: text
";

fn task_manifests(world: &World) {
    let Some(fuzzer) = Fuzzer::enter(world) else {
        return;
    };
    let seeds = [TASK, SECRET, &format!("{SECRET}---\n{TASK}")];
    let words = "null ~ [] {} [ { &a *a <<: !!binary !tag > ? .inf .nan @every @daily L W # ../ Ei ns ref --upload-pack";
    fuzzer.run(amount(600, 300_000), &seeds, words, |input| {
        let mut manifests = Manifests::default();
        let read = manifests.read(Path::new("task.yaml"), input);
        read.map_err(|error| error.to_string())
            .inspect_err(|message| assert!(message.contains("task.yaml"), "{message}"))?;
        // These become names of files.
        for task in &manifests.tasks {
            let files = manifests
                .secret_of(task)
                .into_iter()
                .flat_map(|secret| secret.files.iter());
            for name in files.map(|(name, _)| name).chain([&task.name]) {
                assert!(!matches!(&**name, "" | "." | "..") && !name.contains(['/', '\0']));
            }
        }
        Ok(())
    });
}
