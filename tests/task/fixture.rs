//! A small image, and Tasks that run in it.

use std::process::Command;

use serde_json::{Value, json};
use tar::EntryType;

use crate::image::fixture::{Image, Layer};
use crate::support::needs::find_program;
use crate::support::{Ran, Run, World};

pub const DELIVER: &str = "ORKA_AGENT_DIRECT_SECRET_MOUNTS";

pub const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\ndata: {raw: AP8=, token: b2xk}\nstringData: {token: hunter2}\n";

pub fn busybox(world: &World) -> Layer {
    let program = std::fs::read(find_program("busybox").unwrap()).unwrap();
    let layer = Layer::new()
        .entry(EntryType::Regular, 0o755, "bin/busybox", "", &program)
        .directory("work");
    let names = world.host("busybox --list").ok();
    names
        .lines()
        .filter(|name| *name != "busybox")
        .fold(layer, |layer, name| {
            layer.symlink(&format!("bin/{name}"), "busybox")
        })
}

/// Saves the image that Tasks use by default, with `config` over the fixture's.
pub fn save(world: &World, layer: Layer, config: Value) {
    let mut image = Image::of_archives([layer.tar()], <[u8]>::to_vec);
    merge(&mut image.config["config"], config);
    image.save(world, &world.text("~/image"));
}

fn merge(base: &mut Value, more: Value) {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
}

/// A manifest with `spec` over the defaults.
pub fn manifest(world: &World, name: &str, spec: Value) -> String {
    if spec.get("image").is_none() && !world.path("~/image").exists() {
        save(world, busybox(world), json!({}));
    }
    let mut all = json!({ "type": "container", "image": format!("oci:{}", world.text("~/image")) });
    merge(&mut all, spec);
    json!({ "apiVersion": "core.orka.ai/v1alpha1", "kind": "Task", "metadata": { "name": name }, "spec": all }).to_string()
}

/// `spec`, with a command that runs `script` as it is.
pub fn shell(script: &str, mut spec: Value) -> Value {
    merge(
        &mut spec,
        json!({ "command": ["sh", "-c"], "args": [script.replace('$', "$$")] }),
    );
    spec
}

/// `words` are split at spaces. Temporary files go to `~/tmp`.
pub fn orka(world: &World, words: &str) -> Command {
    std::fs::create_dir_all(world.path("~/tmp")).unwrap();
    let mut command = world.command(world.programs.join("orka"));
    command
        .args(words.split_whitespace())
        .env("TMPDIR", world.path("~/tmp"));
    command
}

pub fn task(world: &World, options: &str, spec: Value) -> Command {
    world.write("~/task.yaml", manifest(world, "probe", spec));
    orka(
        world,
        &format!("task run {options} {}", world.text("~/task.yaml")),
    )
}

pub fn run(world: &World, options: &str, script: &str, spec: Value) -> Ran {
    task(world, options, shell(script, spec)).run()
}

/// The one record that `--json` has printed.
pub fn record(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"))
}

/// Says who it runs as, and where it can write. Every engine must give [`CONFINED`].
pub const PROBE: &str = r#"echo $(id -u):$(id -g) $(awk '/^(CapEff|CapBnd):/ { print $2 }' /proc/self/status)
for place in / /bin /etc /run /var/tmp /tmp /workspace /home/worker; do touch $place/probe 2>/dev/null && rm $place/probe && echo $place; done; true"#;
pub const CONFINED: &str = "1000:1000 0000000000000000 0000000000000000\n/tmp\n/home/worker";

pub const FILTERS: &str = "echo $(awk '/^(NoNewPrivs|Seccomp):/ { print $2 }' /proc/self/status)";

/// A repository at `~/origin`. `file` says `one` at the tag `v1`, `two` on `main`, `side` on the
/// branch `side` and `pull` at `refs/pull/1/head`.
pub fn origin(world: &World) -> String {
    let script = "git init -q -b main ~/origin && cd ~/origin && mkdir sub && echo inner >sub/file && ln -s / out &&
        save() { echo $1 >file && git add -A && git -c user.name=T -c user.email=t@example.com commit -qm $1; } &&
        echo 'file filter=trap' >.gitattributes && save one && git tag v1 && save two &&
        git checkout -qb side && save side && git checkout -q --detach && save pull && git update-ref refs/pull/1/head HEAD &&
        git checkout -q main";
    world.host(script).ok();
    world.text("~/origin")
}
