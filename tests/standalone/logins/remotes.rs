//! Which remotes count as the project's own: none that a command has chosen, in this run or before.

use super::fixture::with_sshd;
use super::ssh::{GRANT, REFUSAL, user};
use crate::cases;
use crate::support::{Case, World};

pub fn cases() -> Vec<Case> {
    with_sshd(cases![
        a_remote_from_a_sandbox_waits_for_trust,
        submodules_count_once_the_user_has_set_them_up,
        a_repository_from_a_sandbox_is_not_obeyed,
        a_planted_pointer_or_include_gains_nothing,
        a_projects_settings_cannot_grant_credentials,
    ])
}

const ADVICE: &str = "orka-run trust --remotes";

fn a_remote_from_a_sandbox_waits_for_trust(world: &World) {
    let user = user(world);
    let add =
        "git remote rename origin own; git remote add other forge:srv/other.git; git fetch other";
    user.sandbox(GRANT, add).fails(128, &[REFUSAL]);
    // Neither a later change on the host nor a rename makes it the user's.
    user.host(
        "git fetch -q other; git config color.ui never; mv ~/project ~/moved; mkdir ~/project",
    );
    let moved = world.at(world.home.clone(), world.path("~/moved"));
    let run = |script: &str| moved.host(&format!("export SSH_AUTH_SOCK=~/agent; {script}"));
    run("orka-run --git-credentials -- git fetch -q own").fails(0, &["URL of other", ADVICE]);
    run("orka-run --git-credentials -- git fetch -q other").fails(128, &[REFUSAL]);
    assert!(
        run(ADVICE)
            .ok()
            .ends_with("config\ntrusted the remote forge:srv/other.git")
    );
    let ran = run("orka-run --git-credentials -- git fetch -q other");
    assert_eq!((ran.status, &*ran.stderr), (0, ""));

    run("orka-run -- git remote set-url --push own forge:srv/module.git").ok();
    run("orka-run --git-credentials -- git push own main:new").fails(128, &[REFUSAL]);
}

fn submodules_count_once_the_user_has_set_them_up(world: &World) {
    let user = user(world);
    user.host(
        "git submodule -q add ../module.git module; git commit -qm two
        git submodule -q deinit module; rm -rf .git/modules; git submodule -q init",
    );
    user.sandbox(GRANT, "git submodule -q update").ok();
    let ran = user.sandbox(GRANT, "git -C module push -q origin HEAD:refs/heads/new");
    assert_eq!((ran.status, &*ran.stderr), (0, ""));

    user.sandbox(
        &[],
        "git config -f .gitmodules submodule.module.url ../other.git; git submodule sync",
    )
    .ok();
    user.sandbox(GRANT, "git -C module fetch")
        .fails(128, &[REFUSAL, ADVICE]);
}

fn a_repository_from_a_sandbox_is_not_obeyed(world: &World) {
    let user = user(world);
    let ran = world.text("~/ran");
    user.host("rm -rf .git");
    let plant = format!(
        "git init -q; git remote add origin forge:srv/other.git
        git config core.sshCommand 'touch {ran}; ssh'"
    );
    user.sandbox(&[], &plant).ok();
    user.host("git config color.ui never");
    for _ in 0..2 {
        user.sandbox(GRANT, "git fetch")
            .fails(128, &["a sandbox may have written it", ADVICE]);
    }
    assert!(!world.path("~/ran").exists());
    user.host(ADVICE);
    user.sandbox(GRANT, "git fetch -q").ok();
    assert!(world.path("~/ran").exists());
}

fn a_planted_pointer_or_include_gains_nothing(world: &World) {
    let user = user(world);
    user.host("git config include.path ../shared");
    user.sandbox(
        &[],
        "git config -f shared remote.other.url forge:srv/other.git",
    )
    .ok();
    user.host("git fetch -q other");
    user.sandbox(GRANT, "true")
        .fails(125, &["shared", "touch it"]);

    user.host("git config --unset include.path; mkdir ~/library; mv .git ~/library");
    user.sandbox(&[], "echo gitdir: ../library/.git >.git").ok();
    let options = ["--git-credentials", "--ro", "../library"];
    user.sandbox(&options, "git remote get-url origin; git ls-remote")
        .fails(128, &["no repository of yours"]);
}

fn a_projects_settings_cannot_grant_credentials(world: &World) {
    let user = user(world);
    world.write(".orka.yaml", "git-credentials: true\n");
    user.sandbox(&[], "git fetch")
        .fails(128, &["could widen the sandbox: git-credentials"]);
    user.host("orka-run trust");
    user.sandbox(&[], "git fetch -q").ok();
}
