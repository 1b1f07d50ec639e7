//! The command lines and files that users of kzsh/orka have.

use super::{agent, install_stand_ins, orka};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        its_command_lines_work.user_only(),
        its_settings_work.user_only()
    ]
}

fn its_command_lines_work(world: &World) {
    install_stand_ins(world);
    assert_eq!(
        agent(
            world,
            "--env A=1 scratch notes --env B=2",
            "echo $A $B ${PWD##*/}"
        )
        .ok(),
        "1 2 notes"
    );
    assert_eq!(orka(world, "scratchpad -l").run().ok(), "notes");
    assert!(
        orka(world, "tmp --print-license")
            .run()
            .ok()
            .contains("Permission is hereby granted")
    );
    let paths = orka(world, "config path").run().ok();
    let names = Vec::from_iter(paths.lines().map(|line| line.split(' ').next().unwrap()));
    assert_eq!(
        names,
        [
            "defaults",
            "environments",
            "shadow",
            "dockerfile",
            "scratchpads"
        ]
    );
    assert!(paths.contains(&format!(
        "shadow       {}\n",
        world.text("~/.config/orka/orkashadow")
    )));
    for option in ["-v 1.2.3", "--no-cache", "--preserve-container"] {
        agent(world, option, "").fails(125, &["add --engine docker"]);
    }
    let commands = agent(world, "--engine podman -v 1.2.3 --dry-run", "").ok();
    for word in ["VERSION=1.2.3", " --detach-keys= ", "label=disable"] {
        assert!(commands.contains(word), "{commands}");
    }
}

fn its_settings_work(world: &World) {
    install_stand_ins(world);
    world.write_program("~/.tool/bin/tool", "#!/bin/sh\necho tool");
    world.write("~/data/file", "data\n");
    world.write(
        "~/.config/orka/environments.yaml",
        "environments:\n  tool:\n    volumes:\n      - ~/.tool/:~/.tool/:ro\n    env:\n      - PATH=/opt/none:~/.tool/bin:$PATH\n",
    );
    world.write(
        "~/.config/orka/config.yaml",
        "engine: bubblewrap\nharness: claude\nharness-version: latest\nno-cache: false\nharness-args:\n  claude: [first]\n  pi: []\npreset: [tool]\nvolume: [~/data:/mnt/data]\n",
    );
    assert_eq!(
        agent(world, "--preset tool", "echo $1; tool; cat /mnt/data/file").ok(),
        "first\ntool\ndata"
    );
}
