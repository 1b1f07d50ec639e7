//! `cargo install`. Each case compiles the programs, so they exist only among the long forms.

use std::process::Command;

use super::jobs;
use super::machine::SOURCE;
use crate::cases;
use crate::docs::{as_starter, example};
use crate::support::needs::GIT;
use crate::support::podman::BUSYBOX;
use crate::support::{Case, Run, World, amount};

pub fn cases() -> Vec<Case> {
    let all = cases![
        from_a_checkout,
        from_git.needs(GIT),
        from_git_with_no_settings.needs(GIT)
    ];
    let wanted = all.into_iter().filter(|_| amount(0, 1) == 1);
    wanted
        .map(|case| as_starter(case).needs(BUSYBOX).seconds(3600))
        .collect()
}

/// Runs `command` in `directory`, and returns what `doctor` then says.
fn install(world: &World, directory: &str, command: &str) -> String {
    let ran = Command::new("sh")
        .args(["-c", &command.replace("URL", &format!("file://{SOURCE}"))])
        .current_dir(directory)
        .env("CARGO_INSTALL_ROOT", world.path("~/.cargo"))
        .env("CARGO_TARGET_DIR", format!("{SOURCE}/target"))
        .run();
    ran.ok();
    // A newer regex would put Unicode tables into the programs: see Cargo.toml.
    assert!(
        !ran.stderr
            .lines()
            .any(|line| line.contains("Compiling regex v") && !line.contains("regex v1.8.")),
        "{ran:#?}"
    );
    jobs::assert_done_by(world, &world.text("~/.cargo/bin"));
    jobs::unprivileged(world, "~/.cargo/bin/orka-run doctor")
        .run()
        .ok()
}

fn from_a_checkout(world: &World) {
    let report = install(world, SOURCE, &example("install.md", "--path .\n"));
    assert!(report.contains("statically linked"), "{report}");
}

fn from_git(world: &World) {
    let report = install(world, "/", &example("install.md", "--git URL"));
    assert!(report.contains("statically linked"), "{report}");
}

fn from_git_with_no_settings(world: &World) {
    let report = install(world, "/", "cargo install --locked --git URL");
    assert!(
        report.contains("warn  program: dynamically linked"),
        "{report}"
    );
}
