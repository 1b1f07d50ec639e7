//! `orka shell`.

use super::{join, orka};
use crate::cases;
use crate::support::needs::{Need, find_program};
use crate::support::{Case, Run, Terminal, World, eventually};

pub fn cases() -> Vec<Case> {
    let all = cases![
        each_shells_prompt_says_so
            .needs(Need::Program("bash"))
            .needs(Need::Program("zsh"))
            .needs(Need::Program("fish")),
        it_takes_the_sandbox_options_and_settings,
        what_cannot_apply_is_refused,
    ];
    all.into_iter().map(Case::user_only).collect()
}

fn each_shells_prompt_says_so(world: &World) {
    // Each sets its prompt anew every time, as themes do.
    let themes = [
        ("bash", ".bashrc", "PROMPT_COMMAND='PS1=\"theme $?>\"'"),
        ("zsh", ".zshrc", "precmd() { PS1='theme %?>' }"),
        (
            "fish",
            ".config/fish/config.fish",
            "function fish_prompt; echo \"theme $status>\"; end",
        ),
    ];
    let open = |name: &str, words: &str| {
        let mut command = orka(world, &format!("shell {words}"));
        command.env("SHELL", find_program(name).unwrap());
        command.env("TERM", "dumb");
        let terminal = Terminal::start(command);
        terminal.resize(24, 200);
        terminal
    };
    let ended = || eventually("it had ended", || super::listed(world).is_empty());
    for name in ["bash", "zsh", "fish", "sh"] {
        let mut terminal = open(name, "");
        terminal.expect("(orka) ");
        terminal.type_text("cat /proc/1/comm\n");
        terminal.expect("sandbox-init");
        terminal.expect("(orka) ");
        eventually("it was listed", || !super::listed(world).is_empty());
        join(world, "").ok();
        terminal.type_text("exit\n");
        ended();
    }
    for (name, file, theme) in themes {
        let file = format!("~/{file}");
        world.write(&file, theme);
        let mut terminal = open(name, &format!("--volume {}:ro", world.text(&file)));
        terminal.expect("(orka) theme 0>");
        terminal.type_text("false\n");
        assert!(!terminal.expect("(orka) theme 1>").contains("(orka) (orka)"));
        terminal.type_text("exit\n");
        ended();
        assert_eq!(world.read(&file), theme);
    }
    let written = "find ~ -type f ! -path '*/orka/*' | wc -l";
    assert_eq!(world.host(written).ok(), "3");
}

fn it_takes_the_sandbox_options_and_settings(world: &World) {
    world.write(
        "~/.config/orka/config.yaml",
        "runtime: codex\ntasks: true\nenv: [FROM=config]\n",
    );
    world.write(".orka.yaml", "shadow: [key]\n");
    world.write("key", "hunter2");
    world.write("~/.codex/auth.json", "{}");
    world.write("~/library/file", "shared ");
    let script =
        "cat key /library/file ~/.codex/auth.json; echo $FROM $OPENAI_API_KEY; touch new; exit 6";
    let mut command = orka(
        world,
        "shell --read-only --volume ../library:/library:ro -- -c",
    );
    let ran = command.arg(script).env("OPENAI_API_KEY", "hunter2").run();
    ran.fails(6, &["Read-only file system"]);
    assert_eq!(ran.stdout, "shared config\n");
    let dry = orka(world, "shell --dry-run --net none").run().ok();
    assert!(dry.ends_with("\n/bin/sh"), "{dry}");
}

fn what_cannot_apply_is_refused(world: &World) {
    (orka(world, "shell --engine docker").run()).fails(125, &["--engine native"]);
    (orka(world, "shell --runtime codex").run()).fails(125, &["--runtime cannot apply"]);
    let missing = orka(world, "shell").env("SHELL", "/no/such/shell").run();
    missing.fails(127, &["/no/such/shell"]);
    let help = orka(world, "shell --help").run().ok();
    assert!(
        help.contains("--volume") && !help.contains("--runtime"),
        "{help}"
    );
}
