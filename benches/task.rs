//! A Task whose image is present, against `podman run` on crun, and a cached build against the host's.

use std::process::Command;

use nix::unistd::{Gid, Uid, setresgid, setresuid};
use serde_json::json;

use crate::cases;
use crate::measure::{Contender, compare};
use crate::support::needs::Need;
use crate::support::podman::{BUSYBOX, IMAGE, PODMAN, Podman, USER_ID};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        warm.root_only()
            .enclosed()
            .needs(PODMAN)
            .needs(BUSYBOX)
            .needs(Need::Program("crun"))
            .seconds(900),
        cached_build
            .user_only()
            .needs(BUSYBOX)
            .needs(Need::Program("go"))
            .seconds(900),
    ]
}

/// 1 GB in 20,000 files, beside busybox.
const ENLARGE: &str = "mkdir image/data && head -c 1000000000 /dev/zero | split -b 50000 -a 4 - image/data/ && \
    tar -cf image.tar --remove-files -C image .";

/// Both run rootless, as the same user.
fn warm(world: &World) {
    let podman = Podman::new(world, true);
    let with_crun = |words: &str| podman.with_runtime("crun", words);
    for (title, image) in [
        ("a small image", IMAGE),
        ("a 1 GB image", "localhost/large"),
    ] {
        if image != IMAGE {
            world.host(ENLARGE).ok();
            with_crun(&format!(
                "import -q --change ENV=PATH=/bin image.tar {image}"
            ))
            .run()
            .ok();
        }
        world.host("rm -f image.tar saved.tar").ok();
        with_crun(&format!("save -q -o saved.tar {image}"))
            .run()
            .ok();
        let spec = json!({ "type": "container", "image": "docker-archive:saved.tar", "command": ["true"] });
        let task = json!({ "apiVersion": "core.orka.ai/v1alpha1", "kind": "Task", "metadata": { "name": "true" }, "spec": spec });
        world.write("task.yaml", task.to_string());

        let mut orka = world.command(world.programs.join("orka"));
        orka.args(["task", "run", "--net", "host", "task.yaml"]);
        let podman = without_setpriv(
            world,
            &with_crun(&format!("run --rm --network=host {image} true")),
        );
        become_user(USER_ID);
        orka.run().ok();
        rustix::fs::sync();
        compare(
            &format!("A Task that runs true, in {title}"),
            vec![
                Contender::new("orka task run", [orka]),
                Contender::new("podman run, crun", [podman]),
            ],
        );
        let mut as_root = world.command(world.programs.join("orka"));
        as_root.args(
            "image run --net host --writable --user 0 docker-archive:saved.tar true".split(' '),
        );
        as_root.run().ok();
        let podman = without_setpriv(
            world,
            &with_crun(&format!("run --rm --network=host {image} true")),
        );
        compare(
            &format!("true as root with a writable root, in {title}"),
            vec![
                Contender::new("orka image run", [as_root]),
                Contender::new("podman run, crun", [podman]),
            ],
        );
        become_user(0);
    }
}

/// The image has the host's own Go, so that only the sandbox differs.
const GO_IMAGE: &str = r#"set -e
    mkdir -p ~/image/bin ~/image/usr/local && cd ~/image
    cp $(command -v busybox) bin && cp -rL $(go env GOROOT) usr/local/go
    for library in $(ldd usr/local/go/bin/go | grep -o '/[^ ]*'); do cp -L --parents $library .; done
    tar -cf ../layer.tar . && cd .. && rm -rf image
    architecture=$(go env GOARCH) digest=$(sha256sum layer.tar | cut -d' ' -f1)
    printf '{"architecture":"%s","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' $architecture $digest >config.json
    echo '[{"Config":"config.json","Layers":["layer.tar"]}]' >manifest.json
    tar -cf go.tar --remove-files manifest.json config.json layer.tar"#;

fn cached_build(world: &World) {
    const SETTINGS: [(&str, &str); 1] = [("CGO_ENABLED", "0")];
    world.host(GO_IMAGE).ok();
    for project in ["inside", "outside"] {
        world.write(format!("{project}/go.mod"), "module server\ngo 1.19\n");
    }
    let write_source = |project: &str, version: u64| {
        let main = format!("func main() {{ http.ListenAndServe(\":{version}\", nil) }}");
        world.write(
            format!("{project}/main.go"),
            format!("package main\nimport \"net/http\"\n{main}\n"),
        );
    };
    let spec = json!({
        "type": "container",
        "image": format!("docker-archive:{}", world.text("~/go.tar")),
        "command": ["/usr/local/go/bin/go", "build"],
        "env": SETTINGS.map(|(name, value)| json!({ "name": name, "value": value })),
    });
    world.write(
        "task.yaml",
        json!({ "metadata": { "name": "build" }, "spec": spec }).to_string(),
    );
    let in_task = || {
        let mut orka = world.command(world.programs.join("orka"));
        orka.args("task run --workspace inside --cache ~/.cache/go-build task.yaml".split(' '));
        orka
    };
    let on_host = || {
        let mut go = world.command("go");
        go.arg("build")
            .envs(SETTINGS)
            .current_dir(world.path("outside"));
        go
    };
    for (project, mut first_build) in [("inside", in_task()), ("outside", on_host())] {
        write_source(project, 0);
        first_build.run().ok();
    }
    for (title, is_edited) in [("after an edit", true), ("with nothing changed", false)] {
        let edit = |project: &'static str| {
            let mut version = 0;
            move || {
                version += 1;
                if is_edited {
                    write_source(project, version);
                }
            }
        };
        compare(
            &format!("A second go build of a web server, {title}"),
            vec![
                Contender::new("orka task run --cache", [in_task()]).preparing(edit("inside")),
                Contender::new("on the host", [on_host()]).preparing(edit("outside")),
            ],
        );
    }
}

/// Starting the programs through setpriv(1) would add its time to theirs. Root stays the saved id,
/// which no program inherits.
fn become_user(id: u32) {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    setresgid(group, group, Gid::from_raw(0)).unwrap();
    setresuid(user, user, Uid::from_raw(0)).unwrap();
}

fn without_setpriv(world: &World, wrapped: &Command) -> Command {
    let mut words = wrapped
        .get_args()
        .skip_while(|word| word.as_encoded_bytes().starts_with(b"--"));
    let mut command = world.command(words.next().unwrap());
    command.args(words).envs(
        wrapped
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command
}
