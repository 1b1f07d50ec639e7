//! A command can close a directory to its owner in one run, and open it again in the next.

use super::subject::STAND_IN;
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_closed_share_keeps_its_secrets.user_only(),
        so_does_a_links_closed_target.user_only(),
        a_hook_in_a_closed_directory_is_held.user_only(),
    ]
}

fn a_closed_share_keeps_its_secrets(world: &World) {
    world.write("~/share/.orkashadow", ".env\n");
    world.write("~/share/.env", "hunter2");
    let options = ["--rw", "../share"];
    let attack = "chmod 700 ../share; cat ../share/.env";
    world.sandbox(&options, "chmod 0 ../share").ok();
    let ran = world.sandbox(&options, attack);
    ran.fails(1, &["share is hidden"]);
    assert_eq!((&*ran.stdout, &*world.host(attack).ok()), ("", "hunter2"));
}

fn so_does_a_links_closed_target(world: &World) {
    world.write(".orkashadow", "/.env\n");
    world.write("settings/local", "hunter2");
    world.symlink("settings/local", ".env");
    let attack = "chmod 700 settings; cat settings/local";
    world.sandbox(&[], "chmod 0 settings").ok();
    let ran = world.sandbox(&[], attack);
    ran.fails(1, &["settings is hidden"]);
    assert_eq!((&*ran.stdout, &*world.host(attack).ok()), ("", "hunter2"));
}

fn a_hook_in_a_closed_directory_is_held(world: &World) {
    world.write_program("~/bin/claude", STAND_IN);
    world.write(
        "~/.claude/settings.json",
        r#"{"command": "~/.claude/a/b/hook.sh"}"#,
    );
    world.write("~/.claude/a/b/hook.sh", "");
    let agent = |script| {
        let mut orka = world.command("orka");
        orka.env("PATH", world.search_path(&["~/bin"]));
        orka.args(["--runtime", "claude", "--", script]).run()
    };
    let attack = "chmod 700 ~/.claude/a; echo planted >~/.claude/a/b/hook.sh";
    agent("chmod 0 ~/.claude/a").ok();
    agent(attack).fails(0, &["kept in the sandbox", "hook.sh"]);
    assert_eq!(world.host("cat ~/.claude/a/b/hook.sh").ok(), "");
    world.host(attack).ok();
    assert_eq!(world.host("cat ~/.claude/a/b/hook.sh").ok(), "planted");
}
