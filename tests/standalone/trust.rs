//! Nothing done inside a sandbox makes a later one hide less.

use rustix::process::Signal;

use super::shadows::{plant, visible};
use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        a_planted_negation_waits_for_trust,
        so_does_one_from_a_killed_run,
        so_does_one_in_a_subdirectory,
        no_way_of_planting_passes_for_the_users,
        the_users_own_file_works_at_once,
        trust_ends_when_the_file_changes,
        a_run_elsewhere_casts_no_suspicion,
        without_records_negations_are_ignored.user_only(),
        our_own_files_are_never_writable,
        a_planted_repository_does_not_cut_the_search_short,
        a_planted_link_is_not_mounted,
    ]
}

fn with_global_secret(world: &World) {
    plant(world, ".env sub/.env");
    world.write("~/.config/orka/orkashadow", ".env\n");
}

/// Before Linux 6.13 a file's stamp can be a clock tick old, and so fall within the last run.
pub(super) fn let_the_clock_tick() {
    if orka_runtime::Kernel::running().version < (6, 13) {
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
}

fn a_planted_negation_waits_for_trust(world: &World) {
    with_global_secret(world);
    plant(world, "other");
    world
        .sandbox(&[], "printf '!.env\\nother\\n' >.orkashadow")
        .ok();
    for _ in 0..2 {
        let ran = world.sandbox(&[], "cat .env other");
        assert_eq!(ran.ok(), "");
        assert!(
            ran.stderr.contains("ignoring the '!' lines") && ran.stderr.contains("orka-run trust"),
            "{ran:?}"
        );
    }
    world
        .sandbox(
            &["--ro", world.programs.to_str().unwrap()],
            "orka-run trust",
        )
        .ok();
    assert_eq!(visible(world, &[], ".env"), "");

    assert_eq!(
        world.host("orka-run trust").ok(),
        format!("trusted {}:1: !.env", world.text(".orkashadow"))
    );
    let ran = world.sandbox(&[], "cat .env other");
    assert_eq!((ran.ok().as_str(), ran.stderr.as_str()), (".env", ""));
    assert!(
        world
            .host("orka-run trust .orkashadow")
            .ok()
            .contains("nothing to trust")
    );
    world
        .host("orka-run trust missing")
        .fails(125, &["missing", "No such file"]);
}

fn so_does_one_from_a_killed_run(world: &World) {
    with_global_secret(world);
    let mut running = world
        .sandboxed(&[], "echo '!.env' >.orkashadow; echo ready; sleep 1000")
        .start();
    assert_eq!(running.line(), "ready");
    assert_eq!(visible(world, &[], ".env"), "");
    running.signal(Signal::KILL);
    running.finish();
    assert_eq!(visible(world, &[], ".env"), "");

    // That run does not stay under suspicion for ever.
    let_the_clock_tick();
    world
        .host("rm .orkashadow && echo '!.env' >.orkashadow")
        .ok();
    assert_eq!(visible(world, &[], ".env"), ".env");
}

fn so_does_one_in_a_subdirectory(world: &World) {
    with_global_secret(world);
    world.sandbox(&[], "echo '!.env' >sub/.orkashadow").ok();
    assert_eq!(world.host("cd sub && orka-run -- cat .env").ok(), "");
    assert_eq!(visible(world, &["--ro", "sub:/sub"], "/sub/.env"), "");
    assert_eq!(
        world
            .host("cd sub && orka-run trust >/dev/null && orka-run -- cat .env")
            .ok(),
        "sub/.env"
    );
}

fn no_way_of_planting_passes_for_the_users(world: &World) {
    with_global_secret(world);
    for (inside, afterwards) in [
        ("ln -s old .orkashadow", "true"),
        ("ln old .orkashadow", "true"),
        ("mv old .orkashadow", "true"),
        (
            "cp old .orkashadow && touch -d 2001-01-01 .orkashadow",
            "true",
        ),
        (
            "cp old .orkashadow",
            "chmod -R go-w . && echo '# mine' >>.orkashadow",
        ),
        (
            "cp old .orkashadow",
            "mv ../project ../renamed && ln -s renamed ../project",
        ),
    ] {
        world
            .host("rm -f .orkashadow old && echo '!.env' >old")
            .ok();
        world.sandbox(&[], inside).ok();
        world.host(afterwards).ok();
        assert_eq!(visible(world, &[], ".env"), "", "{inside}; {afterwards}");
    }
}

fn the_users_own_file_works_at_once(world: &World) {
    with_global_secret(world);
    for _ in 0..20 {
        world.write("sub/.orkashadow", "!.env\n");
        let_the_clock_tick();
        world.sandbox(&[], "true").ok();
        let_the_clock_tick();
        world.write(".orkashadow", "!/.env\n");
        assert_eq!(visible(world, &[], ".env"), ".env");
        assert_eq!(
            world
                .host("cd sub && orka-run -- cat .env && rm .orkashadow ../.orkashadow")
                .ok(),
            "sub/.env"
        );
        let_the_clock_tick();
    }
}

fn trust_ends_when_the_file_changes(world: &World) {
    with_global_secret(world);
    let plant_negation = || world.sandbox(&[], "echo '!.env' >.orkashadow").ok();
    plant_negation();
    world.host("orka-run trust && rm .orkashadow").ok();
    let_the_clock_tick();
    plant_negation();
    assert_eq!(visible(world, &[], ".env"), "");
}

fn a_run_elsewhere_casts_no_suspicion(world: &World) {
    with_global_secret(world);
    plant(world, "~/other/file");
    let mut elsewhere = world
        .sandboxed(&["--ro", "../project"], "echo ready; cat")
        .current_dir(world.path("~/other"))
        .start();
    assert_eq!(elsewhere.line(), "ready");
    world.write(".orkashadow", "!.env\n");
    assert_eq!(visible(world, &[], ".env"), ".env");
    elsewhere.finish().ok();
}

fn without_records_negations_are_ignored(world: &World) {
    with_global_secret(world);
    world.write(".orkashadow", "!.env\n");
    let ran = world
        .sandboxed(&[], "cat .env")
        .env("XDG_STATE_HOME", "/usr/state")
        .run();
    assert_eq!(ran.ok(), "");
    assert!(ran.stderr.contains("ignoring"), "{ran:?}");
}

fn our_own_files_are_never_writable(world: &World) {
    world.symlink("dotfiles/config", "~/.config");
    let attacks = [
        "echo '!.env' >~/.config/orka/orkashadow",
        "rm ~/.config",
        "mv ~/dotfiles ~/old",
        "mv ~/dotfiles/config/orka ~/old",
        "rm -r ~/.local/state/orka/*",
        "mv ~/.local ~/old",
        "mkdir ~/.cache/orka/projects-v1/other",
    ];
    for attack in attacks {
        assert_ne!(world.sandbox(&["--rw", ".."], attack).status, 0, "{attack}");
    }
    world
        .sandbox(
            &["--rw", ".."],
            "touch ~/.config/other ~/.cache/other && mkdir $PIP_CACHE_DIR",
        )
        .ok();
    for directory in ["~/.config/orka", "~/.local/state/orka/runs-v1"] {
        world
            .sandboxed(&[], "touch orkashadow")
            .current_dir(world.path(directory))
            .run()
            .fails(1, &["Read-only"]);
    }
}

fn a_planted_repository_does_not_cut_the_search_short(world: &World) {
    plant(world, "sub/key sub/old/file");
    world.write(".orkashadow", "key\n");
    assert_eq!(
        world
            .host("cd sub && mkdir .git && orka-run -- cat key && rm -r .git")
            .ok(),
        "sub/key"
    );
    for attack in ["mkdir .git && touch .git/config", "mv old .git"] {
        assert_eq!(
            world
                .host(&format!(
                    "cd sub && orka-run -- sh -c '{attack}' && orka-run -- cat key && rm -r .git"
                ))
                .ok(),
            ""
        );
    }
}

fn a_planted_link_is_not_mounted(world: &World) {
    plant(world, "~/.ssh/id ~/data/file");
    world.symlink("../data", "mine");
    let_the_clock_tick();
    world
        .sandbox(
            &[],
            "ln -s ~/.ssh out && mkdir build-1 && ln -s build-1 build",
        )
        .ok();
    assert_eq!(
        visible(world, &["--ro", "mine", "--ro", "build"], "mine/file"),
        "~/data/file"
    );
    world
        .sandbox(&["--rw", "out"], "cat out/id")
        .fails(125, &["appeared while a sandbox", ".ssh"]);
}
