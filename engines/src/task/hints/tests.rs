//! Which scripts and outputs get which hint.

use proptest::prelude::*;

use super::*;

fn hints(shell: &str, script: &str, workspace: bool, output: &str) -> Vec<String> {
    let process = Process {
        command: shell.split(' ').map(Into::into).collect(),
        args: vec![script.into()],
        env: Vec::new(),
    };
    let surroundings = Surroundings {
        reader: Reader::Manifest,
        has_workspace: workspace,
        writable: vec!["/cache".into()],
    };
    find(&process, &surroundings, output)
}

#[test]
fn each_mistake_gets_its_one_hint() {
    for (shell, script, workspace, output, part) in [
        ("sh -c", "HOME=/root go test fmt", false, "", "GOCACHE=/tmp"),
        ("sh -c", "go install a@latest", true, "", "GOPATH=/tmp"),
        ("sh -c", "npm i -g a", false, "", "npm_config_prefix=/tmp"),
        (
            "sh -c",
            "apt-get update && apt-get -y install a",
            false,
            "",
            "an image that has them",
        ),
        (
            "make",
            "all",
            false,
            "E: Could not open lock file /var/lib/dpkg/lock-frontend",
            "an image that has them",
        ),
        (
            "make",
            "all",
            false,
            "error: externally-managed-environment",
            "PIP_TARGET=/tmp",
        ),
        ("sh -c", "go test ./...", true, "", "GOMODCACHE=/tmp"),
        (
            "sh -c",
            "export GOCACHE=/tmpx; go vet fmt",
            false,
            "",
            "GOCACHE=/tmp",
        ),
        (
            "sh -c",
            "export HOME=/; GOCACHE=/tmp/c; go vet fmt",
            false,
            "",
            "GOCACHE=/tmp",
        ),
        ("sh -c", "HOME=/ npm ci", false, "", "npm_config_cache=/tmp"),
        (
            "bash -euo pipefail -c",
            "PIP_CACHE_DIR=/c python3 -m pip install x 2>&1",
            false,
            "",
            "PIP_CACHE_DIR=/tmp",
        ),
        (
            "sh -c",
            "GOCACHE=/tmp/c go vet fmt && go test fmt",
            false,
            "",
            "export GOCACHE=",
        ),
        (
            "sh -c",
            "GOCACHE=/tmp/c cd /tmp && go test fmt",
            false,
            "",
            "export GOCACHE=",
        ),
        ("sh -c", "A=1 true; echo $A", false, "", "export A="),
        ("/bin/bash -lc", "true", false, "", "use `bash -c`"),
        ("bash --login -c", "true", false, "", "use `bash -c`"),
        ("sh -c", "cd /workspace/app", false, "", "--workspace DIR"),
        (
            "make",
            "all",
            true,
            "go: could not create module cache: mkdir /go/pkg: read-only file system",
            "GOMODCACHE=/tmp",
        ),
    ] {
        let found = hints(shell, script, workspace, output);
        assert!(
            found.len() == 1 && found[0].contains(part),
            "{script}: {found:?}"
        );
    }
}

#[test]
fn sound_tasks_get_none() {
    for (script, workspace) in [
        ("export GOCACHE=/tmp/gocache && go test fmt", false),
        (
            "GOCACHE=$(mktemp -d); export GOCACHE; go test fmt | tee /tmp/log",
            false,
        ),
        (
            "CGO_ENABLED=0 GOCACHE=/tmp/c go build fmt && echo done",
            false,
        ),
        ("cd /workspace && npm ci && pip install x", true),
        (
            "ls -l /tmp/workspace /workspaces; echo 'a; go test' # ; go test",
            false,
        ),
        ("go version", false),
        (
            "export GOPATH=/cache/go; go install a@latest; go test ./...",
            true,
        ),
    ] {
        assert_eq!(hints("sh -c", script, workspace, ""), [""; 0], "{script}");
    }
}

#[test]
fn only_the_first_prefixes_are_followed() {
    let prefixes: String = (0..1000).map(|index| format!("A{index}_=1 ")).collect();
    let found = hints(
        "sh -c",
        &format!("{prefixes} true; echo $A0_ $A999_"),
        false,
        "",
    );
    assert!(found.len() == 1 && found[0].contains("A0_"), "{found:?}");
}

proptest! {
    #[test]
    fn quoted_text_is_no_command(text in "[a-c=$;&|()#\"\\\\ \n]{0,20}") {
        prop_assert_eq!(hints("sh -c", &format!("echo '{text}; go test'"), false, ""), [""; 0]);
        hints("sh -c", &text, false, &text);
    }
}
