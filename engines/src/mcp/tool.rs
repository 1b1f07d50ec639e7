//! The MCP tool `create_container_task`.

use std::path::Path;

use serde_json::{Value, json};

use super::confine;
use crate::Error;
use crate::runner::{Output, Phase, Runner, Stop};
use crate::task::{API_VERSION, Manifests, Task};

pub(super) const NAME: &str = "create_container_task";

const DEFAULT_TIMEOUT: &str = "20m";

const DESCRIPTION: &str = "\
Run one build, test or lint command in a container image, wait for it, and return its status, its output \
(the first 4 KiB and the last 28 KiB) and hints.

Rules:
- The root filesystem is read-only. /tmp is writable, and is lost afterwards. The user is uid 1000 with no \
capabilities, so system packages cannot be installed: pick an image that has the tools.
- /workspace (the working directory) exists only with `workspace`. HOME is then /home/worker, which is writable.
- Point caches and installs into /tmp: GOPATH, GOMODCACHE, GOCACHE, npm_config_cache, npm_config_prefix, PIP_CACHE_DIR.
- `VAR=x a && b` sets VAR for `a` alone. Write `export VAR=x && a && b`.
- No shell is added. For one, use command [\"sh\", \"-c\"] and the script as the one element of args. Do not use \
`bash -lc`, which resets the image's PATH.
- As in Kubernetes, `command` replaces the image's ENTRYPOINT and CMD, `args` replaces only CMD, and `$$` stands for `$`.
- The Task has your network policy and your hidden files, no other host paths, and no secrets or credentials. \
An image must be public, or offered by the user. If your network is restricted, a public one must already be present.";

pub(super) fn definition() -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let words = |description: &str| json!({ "type": "array", "items": { "type": "string" }, "description": description });
    json!({
        "name": NAME,
        "title": "Run a container Task",
        "description": DESCRIPTION,
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": text("Lower-case letters, digits and '-', such as unit-tests"),
                "image": text("An image in a registry, such as golang:1.26"),
                "command": words("The program and its first arguments"),
                "args": words("Further arguments"),
                "workspace": {
                    "type": "object",
                    "description": "{} is the current project, and changes to it last. With gitRepo, a fresh clone, with its submodules and LFS files, that is thrown away",
                    "properties": {
                        "gitRepo": text("The https, http or git URL of a public repository"),
                        "branch": text("The branch to clone"),
                        "ref": text("A commit, tag or other ref to check out"),
                        "subPath": text("The working directory, relative to /workspace"),
                    },
                    "additionalProperties": false,
                },
                "timeout": text(&format!("A Go duration; the default is {DEFAULT_TIMEOUT}")),
            },
            "required": ["name", "image"],
            "additionalProperties": false,
        },
        "outputSchema": {
            "type": "object",
            "properties": {
                "name": { "type": "string" },
                "phase": { "type": "string", "enum": ["Succeeded", "Failed", "Cancelled"] },
                "attempts": { "type": "integer" },
                "exitCode": { "type": "integer", "description": "124 after a timeout; 125 if the Task could not start" },
                "durationSeconds": { "type": "number" },
                "message": { "type": "string" },
                "hints": words("Fixes for known mistakes"),
                "output": text("Standard output and standard error together"),
                "truncated": { "type": "boolean" },
            },
            "required": ["phase", "exitCode", "output", "truncated", "hints"],
        },
    })
}

pub(super) fn refusal(why: impl ToString) -> Value {
    json!({ "content": [{ "type": "text", "text": why.to_string() }], "isError": true })
}

pub(super) fn call(runner: &Runner<'_>, arguments: &Value, stop: &Stop) -> Value {
    let admit = |mut task: Task| {
        task.image = confine::image(&task.image, runner)?;
        Ok::<_, Error>((confine::settings(&task, runner)?, task))
    };
    let (settings, task) = match task(arguments).map_err(Error::Refused).and_then(admit) {
        Ok(admitted) => admitted,
        Err(why) => return refusal(why),
    };
    let mut output = Output::default();
    let record = Runner {
        settings: &settings,
        ..*runner
    }
    .run(&task, None, &mut output, stop);
    let mut result = json!(record);
    (result["output"], result["truncated"]) = (output.text().into(), output.is_truncated().into());
    json!({
        "content": [{ "type": "text", "text": result.to_string() }],
        "structuredContent": result,
        "isError": record.phase != Phase::Succeeded,
    })
}

/// The arguments become a manifest, and so meet the same checks as any other.
fn task(arguments: &Value) -> Result<Task, String> {
    const FILE: &str = "arguments";
    let mut spec = json!({ "type": "container", "timeout": DEFAULT_TIMEOUT });
    let mut metadata = json!({});
    for (key, value) in arguments
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        match key.as_str() {
            "name" => metadata[key] = value.clone(),
            "image" | "command" | "args" | "workspace" | "timeout" => spec[key] = value.clone(),
            _ => {
                return Err(format!(
                    "there is no argument {key:.80?}; use name, image, command, args, workspace and timeout"
                ));
            }
        }
    }
    let manifest =
        json!({ "apiVersion": API_VERSION, "kind": "Task", "metadata": metadata, "spec": spec });
    // JSON may hold these as they are, and YAML may not.
    let mut text = String::new();
    for letter in manifest.to_string().chars() {
        match letter {
            '\x7f'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => {
                text += &format!("\\u{:04x}", letter as u32)
            }
            _ => text.push(letter),
        }
    }
    let mut manifests = Manifests::default();
    let read = manifests.read(Path::new(FILE), text.as_bytes());
    read.map_err(|error| error.to_string().replacen(&format!("{FILE}:1"), FILE, 1))?;
    manifests
        .tasks
        .pop()
        .ok_or_else(|| "name and image are required".to_owned())
}
