//! A Task whose image is present, against `podman run` on crun.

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
