//! A Task whose image is present, against `podman run` on crun.

use serde_json::json;

use crate::cases;
use crate::measure::{Contender, compare};
use crate::support::needs::Need;
use crate::support::podman::{BUSYBOX, IMAGE, PODMAN, Podman};
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        warm.root_only()
            .enclosed()
            .needs(PODMAN)
            .needs(BUSYBOX)
            .needs(Need::Program("crun"))
            .seconds(900)
    ]
}

/// 1 GB in 20,000 files, beside busybox.
const ENLARGE: &str = "mkdir image/data && head -c 1000000000 /dev/zero | split -b 50000 -a 4 - image/data/ && \
    tar -cf image.tar --remove-files -C image .";

/// Both run rootless, as the same user.
fn warm(world: &World) {
    let podman = Podman::new(world, true);
    let with_crun = |words: &str| podman.with_runtime("crun", words);
    let orka = |words: &str| {
        let mut command = world.command("setpriv");
        command.args(
            with_crun("")
                .get_args()
                .take_while(|word| word.as_encoded_bytes().starts_with(b"--")),
        );
        command
            .arg(world.programs.join("orka"))
            .args(words.split(' '));
        command
    };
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
        orka("task run task.yaml").run().ok();
        world.host("sync").ok();
        compare(
            &format!("A Task that runs true, in {title}"),
            vec![
                Contender::new("orka task run", [orka("task run task.yaml")]),
                Contender::new(
                    "podman run, crun",
                    [with_crun(&format!("run --rm --network=host {image} true"))],
                ),
            ],
        );
    }
}
