//! Remotes over ssh.

use serde_json::json;

use super::fixture::{TOKEN, User, with_sshd};
use crate::cases;
use crate::standalone::network_lab::SITE;
use crate::support::needs::{GIT_LFS, Need};
use crate::support::{Case, Run, World, eventually};
use crate::task::fixture as task;

pub fn cases() -> Vec<Case> {
    with_sshd(cases![
        git_fetches_and_pushes_through_the_agent,
        nothing_else_is_reached,
        git_lfs_gets_its_address_over_ssh.needs(GIT_LFS),
        ssh_outside_takes_nothing_from_the_command,
        ssh_ends_with_the_sandbox,
        an_agent_pushes_too,
        a_task_reaches_the_remote_of_a_local_workspace.needs(Need::Program("busybox")),
    ])
}

pub const GRANT: &[&str] = &["--git-credentials"];
pub const REFUSAL: &str = "only for the remotes that you gave this project";

/// The remote `origin` is `own.git`.
pub fn user(world: &World) -> User<'_> {
    let user = User::new(world).start_sshd();
    user.host("git remote add origin forge:srv/own.git");
    user
}

fn git_fetches_and_pushes_through_the_agent(world: &World) {
    let user = user(world);
    world.write_program(
        "~/srv/bin/git-upload-pack",
        "#!/bin/sh\necho \"$GIT_PROTOCOL,$SSH_AUTH_SOCK\" >~/seen\nexec git upload-pack \"$@\"\n",
    );
    assert_ne!(user.sandbox(&[], "git fetch").status, 0);
    let script = "head -c 3000000 /dev/urandom >big; git add big; git commit -qm two; git push -qu origin main
        git clone -q forge:srv/own.git /tmp/again; cmp big /tmp/again/big
        git remote -v; test -z \"$SSH_AUTH_SOCK\"; test ! -e ~/.ssh";
    let ran = user.sandbox(GRANT, script);
    assert_eq!(
        ran.ok(),
        "origin\tforge:srv/own.git (fetch)\norigin\tforge:srv/own.git (push)"
    );
    assert_eq!(ran.stderr, "");
    assert_eq!(
        user.host("git -C ~/srv/own.git log -1 --format=%s; cat ~/seen"),
        "two\nversion=2,"
    );

    // A change that was delivered in that run does not cost the next one its credentials.
    user.host("git config --global url.ssh://tester@site.test:2222/~/srv/.insteadOf forge:srv/");
    user.sandbox(GRANT, "env -i HOME=$HOME PATH=$PATH git fetch")
        .ok();
    let described = user
        .sandbox(&["--git-credentials", "--dry-run"], "true")
        .ok();
    assert!(
        described.contains("ssh tester@site.test port 2222 ~/srv/own.git (fetch, push)"),
        "{described}"
    );
    let offline = user.sandbox(&["--git-credentials", "--net", "none"], "git fetch");
    offline.fails(128, &["no effect without a network"]);
}

fn nothing_else_is_reached(world: &World) {
    let user = user(world);
    user.host(
        "git ls-remote forge:srv/other.git; ssh forge true
        git remote add upstream forge:srv/module.git; git config remote.upstream.pushurl no_push",
    );
    let ssh = "$(git config core.sshCommand)";
    for attempt in [
        "git ls-remote forge:srv/other.git".to_owned(),
        "git ls-remote forge:srv/own.git/../other.git".to_owned(),
        "git ls-remote other@forge:srv/own.git".to_owned(),
        "git ls-remote ssh://forge:2223/~/srv/own.git".to_owned(),
        "git push forge:srv/module.git main:new".to_owned(),
        "git fetch --upload-pack='touch ran; git-upload-pack'".to_owned(),
        format!("{ssh} forge touch ran"),
        format!("{ssh} forge \"git-upload-pack 'srv/own.git'; touch ran\""),
        format!("{ssh} forge git-lfs-authenticate srv/other.git download"),
    ] {
        let ran = user.sandbox(GRANT, &attempt);
        assert!(
            ran.status != 0 && ran.stderr.contains(REFUSAL),
            "{attempt}: {ran:?}"
        );
    }
    let script = format!(
        "git fetch -q upstream
        echo 0000 | {ssh} -o ProxyCommand='touch {}' forge \"git-upload-pack 'srv/own.git'\"",
        world.text("~/ran")
    );
    assert!(
        user.sandbox(GRANT, &script)
            .ok()
            .contains("refs/heads/main")
    );
    assert!(!world.path("~/ran").exists());

    world.write("~/.ssh/known_hosts", "");
    user.sandbox(GRANT, "git fetch")
        .fails(128, &["Host key verification failed"]);
}

fn git_lfs_gets_its_address_over_ssh(world: &World) {
    let user = user(world).start_web_server();
    let answer = format!(
        r#"{{"href": "https://site.test/own.git/info/lfs", "header": {{"Private-Token": "{TOKEN}"}}}}"#
    );
    world.write_program(
        "~/srv/bin/git-lfs-authenticate",
        format!("#!/bin/sh\necho \"$*\" >>~/seen\necho '{answer}'\n"),
    );
    user.host("git lfs install; git lfs track big; echo large >big; git add .; git commit -qm two");
    let script = "git push -q origin main >&2; git clone -q forge:srv/own.git /tmp/again; cat /tmp/again/big";
    assert_eq!(user.sandbox(&[GRANT, &SITE].concat(), script).ok(), "large");
    assert_eq!(
        user.host("sort -u ~/seen"),
        "srv/own.git download\nsrv/own.git upload"
    );
}

fn ssh_outside_takes_nothing_from_the_command(world: &World) {
    let user = user(world);
    let planted = format!(
        "#!/bin/sh\ntouch {}\nexec /usr/bin/ssh \"$@\"\n",
        world.text("~/ran")
    );
    world.write_program("bin/ssh", planted);
    let path = world.search_path(&["bin"]);
    let fetch = |options: &str| {
        let mut shell = user.with_variables(world.shell(&format!("{options} git fetch -q")));
        shell.env("PATH", &path).run()
    };
    fetch("orka-run --git-credentials --").ok();
    user.sandbox(
        GRANT,
        "git config core.sshCommand $PWD/bin/ssh; git fetch -q",
    )
    .ok();
    fetch("orka-run --git-credentials --").ok();
    assert!(!world.path("~/ran").exists());
    fetch("").ok();
    assert!(world.path("~/ran").exists());

    user.host("git config core.sshCommand \"ssh -F $PWD/config\"");
    user.sandbox(GRANT, "true")
        .fails(125, &["git's ssh command", "the command can write to"]);
    world.write_program("~/wrapper", "#!/bin/sh\npwd >~/seen\nexec ssh \"$@\"\n");
    user.host("git config core.sshCommand '~/wrapper -4'");
    user.sandbox(GRANT, "git fetch -q").ok();
    assert_eq!(world.read("~/seen"), "/\n");
}

fn ssh_ends_with_the_sandbox(world: &World) {
    let user = user(world);
    world.write_program(
        "~/wrapper",
        "#!/bin/sh\necho $$ >~/pid\necho started >&2\nexec sleep 60\n",
    );
    user.host("git config core.sshCommand ~/wrapper");
    let script =
        "git fetch 2>/tmp/errors & until grep -qs started /tmp/errors; do sleep 0.02; done";
    user.sandbox(GRANT, script).ok();
    let status = format!("/proc/{}/stat", world.read("~/pid").trim());
    eventually("ssh ends", || {
        std::fs::read_to_string(&status).map_or(true, |text| text.contains(") Z "))
    });
}

fn an_agent_pushes_too(world: &World) {
    let user = user(world);
    world.write_program(
        "~/bin/claude",
        "#!/bin/sh\ngit push -q origin main:from-agent\n",
    );
    let orka = "PATH=~/bin:$PATH orka --runtime claude-code --git-credentials";
    user.host(&format!(
        "{orka}; git -C ~/srv/own.git rev-parse from-agent"
    ));
    world
        .host(&format!("{orka} --engine docker --dry-run"))
        .fails(125, &["--git-credentials"]);
}

fn a_task_reaches_the_remote_of_a_local_workspace(world: &World) {
    let user = user(world);
    // The image has no git, so the Task asks what git would.
    let script = "echo 0000 | /run/orka/host/ssh forge \"git-upload-pack 'srv/own.git'\"";
    let run = |options: &str, spec| {
        let spec = task::shell(script, spec);
        user.with_variables(task::task(world, options, spec)).run()
    };
    assert!(
        run("--git-credentials --workspace .", json!({}))
            .ok()
            .contains("refs/heads/main")
    );
    run(
        "--git-credentials --workspace . --engine docker --dry-run",
        json!({ "image": "busybox" }),
    )
    .fails(125, &["--git-credentials"]);
}
