//! The option itself: mistakes, the dry run and settings files.

use super::*;
use crate::cases;

pub fn cases() -> Vec<Case> {
    let all = cases![
        mistakes_stop_the_launch,
        orka_must_lie_beside_orka_run,
        a_dry_run_names_the_secret,
        a_projects_secret_needs_trust,
        a_value_in_the_arguments_is_pointed_out,
    ];
    all.into_iter().map(Case::user_only).collect()
}

fn mistakes_stop_the_launch(world: &World) {
    for (options, words) in [
        ("--secret TOKEN", "NAME@HOST"),
        ("--secret TOKEN=hunter2@site.test", "NAME@HOST"),
        ("--secret TOKEN@", "not a host name"),
        ("--secret TOKEN@*.site.test", "wildcard"),
        ("--secret TOKEN@site.test:0", "port"),
        ("--secret TOKEN@ftp://site.test", "https://"),
        ("--secret TOKEN@https://me:hunter2@site.test", "password"),
        ("--secret UNSET@site.test", "UNSET: the variable is not set"),
        ("--secret EMPTY@site.test", "is empty"),
        ("--secret TWO@site.test", "line break"),
        (
            "--secret TOKEN@site.test --net host",
            "leave out --net host",
        ),
        (
            "--secret TOKEN@site.test --net none",
            "leave out --net none",
        ),
    ] {
        let mut command = sandboxed(world, options, "echo ran");
        let ran = command
            .envs([("EMPTY", ""), ("TWO", "hunter2\r\nHost: a")])
            .run();
        ran.fails(125, &[words]);
        assert!(
            ran.stdout.is_empty() && !ran.stderr.contains("hunter2"),
            "{ran:#?}"
        );
    }
}

fn orka_must_lie_beside_orka_run(world: &World) {
    world
        .host("mkdir ~/alone && cp $(command -v orka-run) ~/alone")
        .ok();
    let launch = || world.host(&format!("TOKEN=a ~/alone/orka-run {SECRET} -- true"));
    launch().fails(125, &["alone/orka;", "in one directory"]);
    world.write_program("~/alone/orka", "#!/bin/sh\n");
    launch().fails(125, &["of the same version"]);
    world.host("ln -sf $(command -v orka) ~/alone").ok();
    launch().ok();
}

fn a_dry_run_names_the_secret(world: &World) {
    for (format, words) in [
        ("", "secret: TOKEN, for https://site.test:443"),
        ("--json", r#""sent_to": "https://site.test:443""#),
    ] {
        let plan = sandboxed(world, &format!("{SECRET} --dry-run {format}"), "")
            .run()
            .ok();
        assert!(plan.contains(words) && !plan.contains(VALUE), "{plan}");
    }
}

fn a_projects_secret_needs_trust(world: &World) {
    world.write(
        ".orka.yaml",
        "secret: [TOKEN@site.test]\nallow-host: [site.test]\n",
    );
    let mut command = sandboxed(world, "", "echo ${TOKEN-none}");
    let ran = command.run();
    ran.fails(0, &["could widen the sandbox: secret"]);
    assert_eq!(ran.ok(), "none");
    world.host("orka-run trust .orka.yaml").ok();
    assert_eq!(command.run().ok(), PLACEHOLDER);
}

fn a_value_in_the_arguments_is_pointed_out(world: &World) {
    with_secret(world, &format!(": {VALUE}")).fails(0, &["the value of TOKEN is also in"]);
}
