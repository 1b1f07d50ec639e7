//! The completion scripts, in the shells themselves.

use crate::cases;
use crate::support::needs::Need;
use crate::support::{Case, Run, Terminal, World};

pub fn cases() -> Vec<Case> {
    cases![
        in_bash.user_only(),
        in_bash_with_its_library
            .needs(Need::File(BASH_COMPLETION))
            .user_only(),
        in_zsh.needs(Need::Program("zsh")).user_only(),
        in_fish.needs(Need::Program("fish")).user_only(),
        an_unknown_shell_is_refused.user_only(),
    ]
}

const BASH_COMPLETION: &str = "/usr/share/bash-completion/bash_completion";

/// What is typed, and what a tab then adds.
const COMPLETIONS: [(&str, &str); 20] = [
    ("orka-run doc", "tor"),
    ("orka-run ini", "t"),
    ("orka-run cache pru", "ne"),
    ("orka-run cache prune --old", "er-than"),
    ("orka-run --prese", "t"),
    ("orka-run --disc", "ard-writes"),
    ("orka-run --net n", "one"),
    ("orka-run --ro some-f", "ile"),
    ("orka-run --die-w", "ith-parent"),
    ("orka-run doctor --app", "armor-profile"),
    ("orka-run run --no-pi", "vot"),
    ("orka-run --root /x delete --fo", "rce"),
    ("orka-run completions --he", "lp"),
    ("orka-run --net none -- some-p", "rogram"),
    ("orka-run -- cat some-f", "ile"),
    ("orka scr", "atchpad"),
    ("orka --runtime cod", "ex"),
    ("orka task ch", "eck"),
    ("orka task run --no-li", "mits"),
    ("orka -- some-f", "ile"),
];

fn prepare(world: &World, shell: &str, names: [&str; 2]) {
    world.write("some-file", "");
    world.write_program("~/bin/some-program", "");
    for (command, name) in ["orka-run", "orka config"].into_iter().zip(names) {
        world.write(
            name,
            world.host(&format!("{command} completions {shell}")).ok(),
        );
    }
}

/// Types each line, a tab and Ctrl-T, which the shell has bound to showing the line in brackets.
fn assert_completes(world: &World, shell: &[&str]) {
    let mut command = world.command(shell[0]);
    command
        .args(&shell[1..])
        .env("TERM", "dumb")
        .env("PATH", world.search_path(&["~/bin"]));
    let mut terminal = Terminal::start(command);
    terminal.expect("ready>");
    for (typed, added) in COMPLETIONS {
        terminal.type_text(&format!("{typed}\t\x14"));
        terminal.expect("[[");
        let line = terminal.expect("]]");
        assert_eq!(
            line.trim_end_matches([']', ' ', '=']),
            [typed, added].concat()
        );
    }
}

fn in_bash(world: &World) {
    bash_with(world, "");
}

fn in_bash_with_its_library(world: &World) {
    bash_with(world, &format!(". {BASH_COMPLETION}"));
}

fn bash_with(world: &World, first: &str) {
    prepare(world, "bash", ["~/one", "~/two"]);
    let rest = r#". ~/one; . ~/two; PS1='ready>'; bind -x '"\C-t": echo "[[$READLINE_LINE]]"; READLINE_LINE='"#;
    world.write("~/.bashrc", format!("{first}\n{rest}"));
    assert_completes(world, &["bash", "-i"]);
}

fn in_zsh(world: &World) {
    prepare(world, "zsh", ["~/functions/_orka-run", "~/functions/_orka"]);
    let settings = r#"fpath=(~/functions $fpath); autoload compinit; compinit -uD; PS1='ready>'
        show() { print -r "[[$BUFFER]]"; BUFFER= }; zle -N show; bindkey -e; bindkey '^T' show"#;
    world.write("~/.zshrc", settings);
    assert_completes(world, &["zsh", "-di"]);
}

fn in_fish(world: &World) {
    prepare(world, "fish", ["~/one", "~/two"]);
    for (typed, added) in COMPLETIONS {
        let ran = world
            .command("fish")
            .env("PATH", world.search_path(&["~/bin"]))
            .args([
                "-c",
                "source ~/one; source ~/two; complete -C $argv[1]",
                typed,
            ])
            .run();
        let offered = ran.ok();
        let word = [typed.rsplit(' ').next().unwrap(), added].concat();
        assert_eq!(
            (offered.split(['\t', '\n']).next(), ran.stderr.as_str()),
            (Some(word.as_str()), ""),
            "{typed}"
        );
    }
}

fn an_unknown_shell_is_refused(world: &World) {
    world
        .host("orka-run completions csh")
        .fails(125, &["csh", "bash", "zsh"]);
}
