//! What `orka` adds to `orka-run --`, with `true` in the agent's place, and what `orka exec` takes.

use crate::cases;
use crate::measure::{Contender, compare};
use crate::standalone::make_project;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![agent_start_up.user_only(), joining.user_only()]
}

fn agent_start_up(world: &World) {
    make_project(world);
    world
        .host(
            "mkdir ~/bin && for name in pi claude codex; do ln -s /usr/bin/true ~/bin/$name; done",
        )
        .ok();
    let start = |program: &str, arguments: &[&str]| {
        let mut command = world.command(world.programs.join(program));
        command
            .env("PATH", world.search_path(&["~/bin"]))
            .args(arguments);
        [command]
    };
    let contenders = vec![
        Contender::new("`orka-run -- pi`", start("orka-run", &["--", "pi"])),
        Contender::new("`orka`", start("orka", &[])),
        Contender::new(
            "`orka --runtime claude-code`",
            start("orka", &["--runtime", "claude-code"]),
        ),
        Contender::new(
            "`orka --runtime codex`",
            start("orka", &["--runtime", "codex"]),
        ),
    ];
    compare("An agent that is `true`, in a 30-file project", contenders);
}

fn joining(world: &World) {
    make_project(world);
    let mut sandbox = world.sandboxed(&[], "echo ready; cat").start();
    assert_eq!(sandbox.line(), "ready");
    let mut exec = world.command(world.programs.join("orka"));
    exec.args(["exec", "--", "true"]);
    let contenders = vec![
        Contender::new("`true` alone", [world.command("true")]),
        Contender::new("`orka exec -- true`", [exec]),
        Contender::new("`orka-run -- true`", [world.orka_run(&["--", "true"])]),
    ];
    compare(
        "Joining a running sandbox, and starting a new one",
        contenders,
    );
    sandbox.finish().ok();
}
