//! `orka-run init`.

use crate::cases;
use crate::support::{Case, Run, World};

pub fn cases() -> Vec<Case> {
    cases![
        it_hides_the_secrets_and_nothing_that_builds_need,
        each_comment_is_a_working_setting.user_only(),
        it_overwrites_nothing.user_only(),
    ]
}

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n-----END PRIVATE KEY-----\n";

fn it_hides_the_secrets_and_nothing_that_builds_need(world: &World) {
    let secrets = [
        ".env",
        "web/.env.local",
        "my certs/[a].pem",
        "deploy/id_rsa",
    ];
    let others = [".env.example", "node_modules/x/test.pem"];
    secrets
        .iter()
        .chain(&others)
        .for_each(|name| world.write(name, KEY));
    world.write("ca.pem", "-----BEGIN CERTIFICATE-----\n");
    world.write(".npmrc", "save-exact=true\n");

    let report = world.orka_run(&["init"]).run().ok();
    assert!(
        report.starts_with("wrote .orka.yaml\nwrote .orkashadow\n"),
        "{report}"
    );
    assert_eq!(report.lines().count(), 3 + secrets.len(), "{report}");
    assert!(
        secrets
            .iter()
            .all(|name| report.contains(&format!("  {name}: "))),
        "{report}"
    );
    let ran = world.sandbox(&[], "find . -type f -empty | LC_ALL=C sort");
    assert_eq!(
        ran.ok(),
        "./.env\n./deploy/id_rsa\n./my certs/[a].pem\n./web/.env.local"
    );
    assert_eq!(ran.stderr, "");
}

fn each_comment_is_a_working_setting(world: &World) {
    world.write("Cargo.toml", "");
    world.write("~/library/file", "");
    assert!(
        world
            .orka_run(&["init"])
            .run()
            .ok()
            .contains("nothing here will be hidden")
    );
    // Limits need cgroups, which this user may not have.
    world.host("sed -i 's/^#//' .orka.yaml && orka-run trust && sed -i /^memory/d .orka.yaml && orka-run trust").ok();
    let plan = world.sandbox(&["--dry-run"], "true").ok();
    assert!(
        plan.contains("static.crates.io") && plan.contains("library") && !plan.contains("pypi"),
        "{plan}"
    );
}

fn it_overwrites_nothing(world: &World) {
    world.write("mine", "secret");
    world.write(".orka.yaml", "shadow: [mine]\n");
    world.write(".orkashadow", "# Mine\n");
    let report = world.orka_run(&["init"]).run().ok();
    assert!(
        report.starts_with("kept .orka.yaml\nkept .orkashadow\n") && report.contains("  mine: "),
        "{report}"
    );
    assert_eq!(
        world.read(".orka.yaml") + &world.read(".orkashadow"),
        "shadow: [mine]\n# Mine\n"
    );

    world
        .host("rm .orka.yaml && ln -s ../elsewhere .orka.yaml && orka-run init")
        .fails(125, &["leads nowhere"]);
    assert!(!world.path("~/elsewhere").exists());
    world
        .host("cd && orka-run init")
        .fails(125, &["in a project"]);
}
